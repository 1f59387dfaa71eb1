"""Creates missing tables and registers callbacks on first use. It never changes a table."""

from __future__ import annotations

import uuid
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa

from jobshape._errors import TableMismatch
from jobshape._job import Job
from jobshape._store import cursors, feed, tables
from jobshape._store.database import Database, Transaction

T = TypeVar("T")


def _is_complete(
    transaction: Transaction, jobs: Iterable[Job[Any, Any]], wants: cursors.Wants
) -> bool:
    inspector = sa.inspect(transaction.connection)
    if not inspector.has_table(tables.VIEW_NAME):
        return False
    known = set(transaction.execute(sa.select(tables.input_tables.c.name)).scalars())
    has_tables = all(_has_table(inspector, job) and job.storage.table.name in known for job in jobs)
    return has_tables and not cursors.unregistered(transaction, wants)


def _has_table(inspector: sa.Inspector, job: Job[Any, Any]) -> bool:
    table = job.storage.table
    if not inspector.has_table(table.name):
        return False
    if missing := set(table.c.keys()) - {
        each["name"] for each in inspector.get_columns(table.name)
    }:
        raise TableMismatch(
            f"the table {table.name} has no column {', '.join(sorted(missing))}; "
            "raise x-job.version to get a new table, or add the column"
        )
    return True


def _create_missing(transaction: Transaction, jobs: Iterable[Job[Any, Any]]) -> None:
    transaction.lock_setup()
    connection = transaction.connection
    inspector = sa.inspect(connection)
    if not inspector.has_table(tables.VIEW_NAME):  # Made last, in the same transaction.
        tables.metadata.create_all(connection)
        transaction.execute(tables.store.insert().values(id=uuid.uuid4().hex, published=0))
        connection.exec_driver_sql(tables.VIEW)
    for job in jobs:
        if not _has_table(inspector, job):
            job.storage.table.create(connection)
        row = {"job": job.name, "version": job.version, "name": job.storage.table.name}
        transaction.execute(transaction.insert(tables.input_tables).on_conflict_do_nothing(), row)


def _identity(connection: sa.Connection) -> object:
    """What tells one database from another, however its URL is spelled."""
    if connection.dialect.name == "sqlite":
        file = connection.exec_driver_sql("PRAGMA database_list").all()[0].file
        return Path(file).resolve() if file and Path(file).exists() else connection.engine.url
    if connection.dialect.name == "postgresql" and sa.inspect(connection).has_table(
        tables.store.name
    ):
        return connection.scalar(sa.select(tables.store.c.id))
    return None


class Setup:
    """Remembers what one database already has, so that only a first use pays for the check."""

    def __init__(self, database: Database):
        self._database = database
        self._done: set[Hashable] = set()
        self._same = weakref.WeakSet([database.engine])

    def ensure(
        self, jobs: Sequence[Job[Any, Any]], wants: cursors.Wants, joined: Transaction | None = None
    ) -> None:
        """A `joined` transaction is used instead of a new one, and may yet be rolled back."""
        needed = {None, *(job.storage for job in jobs), *wants.items()}
        if needed <= self._done:
            return

        def run(work: Callable[[Transaction], T], otherwise: Callable[[Any], T]) -> T:
            return otherwise(work) if joined is None else work(joined)

        database = self._database
        if not run(lambda transaction: _is_complete(transaction, jobs, wants), database.read):
            run(lambda transaction: _create_missing(transaction, jobs), database.write)
            if wants:
                feed.publish(database)
                run(lambda transaction: cursors.register(transaction, wants), database.write)
        if joined is None:
            self._done |= needed

    def _identity(self) -> object:
        url = self._database.engine.url
        if self._database.is_sqlite and "uri" not in url.query:  # Connecting might wait for a lock.
            return Path(str(url.database)).resolve()
        if self._database.is_in_memory:
            return url
        return self._database.read(lambda transaction: _identity(transaction.connection))

    def require_same(self, connection: sa.Connection) -> None:
        """A run stored in another database would be answered for, and never run."""
        if connection.engine in self._same:
            return
        database = self._database
        if _identity(connection) != self._identity():
            theirs, ours = connection.engine.url, database.engine.url
            raise ValueError(f"the connection is to {theirs}, but the App's database is {ours}")
        self._same.add(connection.engine)
