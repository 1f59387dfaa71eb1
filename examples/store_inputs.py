"""Validates each job's examples, stores them in SQLite and reads them back."""

from typing import Any

import sqlalchemy as sa
from jobshape import Job
from pydantic import ValidationError

from generated.jobs import harvest, ingest, translate
from generated.translate.models import TranslateInput


def store_examples(connection: sa.Connection, job: Job[Any, Any]) -> None:
    storage, table = job.storage, job.storage.table
    table.create(connection)
    print(f"\n{table.name}: {', '.join(column.name for column in table.columns)}")
    for number, example in enumerate(job.model.model_json_schema()["examples"]):
        model = job.model.model_validate(example)
        connection.execute(table.insert(), {"_handle": str(number), **storage.to_row(model)})
        found = connection.execute(table.select().where(table.c["_handle"] == str(number)))
        stored = storage.from_row(found.mappings().one())
        assert stored == model.with_defaults()
        print(f"  {stored!r}")


def main() -> None:
    engine = sa.create_engine("sqlite://")
    with engine.begin() as connection:
        for job in (translate, ingest, harvest):
            store_examples(connection, job)

        print("\nThe model reports each fault of a bad input:")
        try:
            TranslateInput.model_validate(
                {
                    "collection": "pages",
                    "document_id": 7,
                    "target_locales": ["de"],
                    "publish": "yes",
                }
            )
        except ValidationError as error:
            for fault in error.errors():
                print(f"  {'.'.join(map(str, fault['loc']))}: {fault['msg']}")

        print("\nThe table refuses SQL that goes around the model:")
        try:
            connection.exec_driver_sql("UPDATE translate_v1 SET strategy = 'merge'")
        except sa.exc.IntegrityError as error:
            print(f"  {error.orig}")
    engine.dispose()


if __name__ == "__main__":
    main()
