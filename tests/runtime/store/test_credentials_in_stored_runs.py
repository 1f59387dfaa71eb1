"""A credential stays out of database errors, and out of what was stored without redaction."""

import json
import traceback

import pytest
import sqlalchemy as sa
from jobshape import App
from jobshape.model._builder import restore
from jobshape.model._redaction import redact
from jobshape.openapi import Interface, document
from support.documents import as_served
from support.projects import closed

TEXT, UUID = {"type": "string"}, "6f1c2a9e-3b7d-4c58-9a10-52e4d8b7c3f1"


@pytest.mark.parametrize("data", [{"password": "hunter2"}, {"config": {"password": "hunter2"}}])
def test_a_database_error_does_not_quote_a_credential(url, job_of, data):
    job, engine = job_of(closed({key: {} for key in data})), sa.create_engine(url)
    with engine.begin() as connection:
        columns = (f'"{c.name}" {c.type.compile(engine.dialect)}' for c in job.storage.table.c)
        connection.exec_driver_sql(f"CREATE TABLE job_v1 ({', '.join(columns)}, CHECK (1 = 0))")
    with pytest.raises(sa.exc.IntegrityError) as raised, engine.begin() as connection:
        App(engine).enqueue(job, data, connection=connection)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))
    engine.dispose()


LOGINS = {
    "oneOf": [
        closed({"password": TEXT | {"minLength": 12}}, "password"),
        closed({"api_key": TEXT | {"format": "uuid"}}, "api_key"),
    ]
}


@pytest.mark.parametrize("login", [{"password": "hunter2-hunter2"}, {"api_key": UUID}])
def test_a_credential_whose_schema_rejects_the_placeholder_leaves_its_model_typed(
    memory, job_of, login
):
    job = job_of(closed({"login": LOGINS}), result=closed({"login": LOGINS}))
    memory.handler(job)(lambda given, ctx: {"login": login})
    handle = memory.enqueue(job, {"login": login})[0].handle
    memory.work(until_idle=True)
    run = memory.get(handle)
    assert str(getattr(run.assignments[0].result.login, *login)) == "<redacted>"
    assert redact(restore(job.model, run.input.model_dump(mode="json"))) == run.input


@pytest.mark.parametrize("options", [{}, {"result": closed({"other": TEXT}, "other")}])
def test_a_result_that_was_stored_unredacted_is_read_without_its_credential(
    memory, job_of, options
):
    memory.handler(job := job_of(closed({}), **options))(
        lambda given, ctx: ctx.set_result({"other": "a"})
    )
    handle = memory.enqueue(job, {})[0].handle
    memory.work(until_idle=True)
    with memory.engine.begin() as connection:
        connection.exec_driver_sql(
            """UPDATE jobshape_targets SET result = '{"token": "hunter2"}'"""
        )
    assert str(memory.get(handle).assignments[0].result["token"]) == "<redacted>"
    assert memory.get(handle, reveal=True).assignments[0].result == {"token": "hunter2"}


def test_the_generated_document_lists_an_indexed_credential_as_a_filter(project, job_of):
    job = job_of(closed({"session_id": TEXT, "password": TEXT}), index=[["session_id"]])
    text = project.read("generated/openapi.json")
    assert ("job.session_id" in text, "job.password" in text) == (True, False)
    assert as_served(text) == json.loads(json.dumps(document([Interface.of(job)])))
