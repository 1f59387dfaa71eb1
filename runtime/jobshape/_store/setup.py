"""Creates missing tables and registers callbacks on first use. It never changes a table."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from jobshape._errors import TableMismatch
from jobshape._job import Job
from jobshape._store import cursors, feed, tables
from jobshape._store.database import Database, Transaction


def create_missing(transaction: Transaction, jobs: Iterable[Job[Any, Any]]) -> None:
    transaction.lock_setup()
    connection = transaction.connection
    inspector = sa.inspect(connection)
    if not inspector.has_table(tables.VIEW_NAME):  # Made last, in the same transaction.
        tables.metadata.create_all(connection)
        transaction.execute(tables.feed.insert().values(published=0))
        connection.exec_driver_sql(tables.VIEW)
    for job in jobs:
        table = job.storage.table
        if not inspector.has_table(table.name):
            table.create(connection)
        elif missing := set(table.c.keys()) - {
            c["name"] for c in inspector.get_columns(table.name)
        }:
            raise TableMismatch(
                f"the table {table.name} has no column {', '.join(sorted(missing))}; "
                "raise x-job.version to get a new table, or add the column"
            )
        row = {"job": job.name, "version": job.version, "name": table.name}
        transaction.execute(transaction.insert(tables.input_tables).on_conflict_do_nothing(), row)


class Setup:
    """Remembers what one database already has, so that only a first use pays for the check."""

    def __init__(self, database: Database):
        self._database = database
        self._done: set[Hashable] = set()

    def ensure(
        self,
        jobs: Sequence[Job[Any, Any]],
        wants: Mapping[str, frozenset[cursors.Want]],
        joined: Transaction | None = None,
    ) -> None:
        """A `joined` transaction is used instead of a new one, and may yet be rolled back."""
        needed = {None, *(job.storage for job in jobs), *wants.items()}
        if needed <= self._done:
            return
        run = self._database.write if joined is None else lambda work: work(joined)
        run(lambda transaction: create_missing(transaction, jobs))
        if wants:
            feed.publish(self._database)
            run(lambda transaction: cursors.register(transaction, wants))
        if joined is None:
            self._done |= needed
