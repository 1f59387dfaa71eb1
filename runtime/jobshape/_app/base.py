"""What every part of an App shares: its database, and what it has registered."""

from __future__ import annotations

import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import sqlalchemy as sa

from jobshape._catalog import Catalog
from jobshape._job import Job
from jobshape._records import (
    Scope,
)
from jobshape._registry import Registry
from jobshape._store.db.database import Database, Transaction
from jobshape._store.migrate.setup import Setup
from jobshape._store.query.filters import (
    Condition,
    Filter,
    in_scope,
    matching,
)
from jobshape._worker.worker import Worker

T = TypeVar("T")

DEFAULT_URL = "sqlite:///jobshape.db"


class Base:
    def __init__(
        self,
        database: str | sa.URL | sa.Engine | None = None,
        *,
        lease: timedelta = timedelta(seconds=30),
        create_tables: bool = True,  # False leaves that to `migrate`, or to its SQL.
    ):
        """Connects to nothing until first used.

        `lease` is how long a silent worker keeps its runs. Too short, and a worker that stalls
        has its jobs run twice; too long, and a crashed worker's jobs wait.
        """
        if not isinstance(lease, timedelta) or not timedelta(0) < lease <= timedelta(days=36_500):
            raise ValueError("lease should be a positive timedelta of at most 100 years")
        self._lease, self._registry = lease, Registry()
        self._catalog, self._create_tables = Catalog(), create_tables
        self._workers: set[Worker] = set()
        self._announce: Callable[[list[str]], None] | None = None  # Tells a broker of new runs.
        self._connect(Database(database or os.environ.get("JOBSHAPE_DATABASE_URL") or DEFAULT_URL))

    def _connect(self, database: Database) -> None:
        self._database = database
        self._setup = Setup(database, self._catalog, create_tables=self._create_tables)

    @property
    def engine(self) -> sa.Engine:
        return self._database.engine

    def close(self) -> None:
        """Closes the App's own connections. An Engine that it was given stays open."""
        self._database.close()

    def _matching(self, only: Filter, scope: Scope) -> Condition:
        which = matching(only) & in_scope(scope, by_index=True)
        if isinstance(job := only.get("job"), Job) and only.get("where") is not None:
            self._prepare(self._catalog.know(job))
        return which

    def _prepare(self, *jobs: Job[Any, Any]) -> Database:
        self._setup.ensure(jobs, self._registry.wants())
        return self._database

    def _read(self, work: Callable[[Transaction], T]) -> T:
        return self._prepare().read(work)

    def _change(self, work: Callable[[Transaction], T]) -> T:
        return self._waking(self._prepare().write(work))

    def _waking(self, result: T) -> T:
        for worker in self._workers.copy():
            worker.wake()
        return result
