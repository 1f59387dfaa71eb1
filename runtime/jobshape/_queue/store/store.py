"""The Store, which is the runtime's way to the database."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cache, partial
from typing import Any, Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa

from jobshape._clock import is_frozen
from jobshape._queue.catalog import Catalog
from jobshape._queue.rules.leases import Renewal
from jobshape._queue.rules.requests import Request
from jobshape._queue.rules.starting import Capabilities
from jobshape._queue.store.admission.admission import Admission
from jobshape._queue.store.claiming import claims
from jobshape._queue.store.connections.given import connection_of, database_of
from jobshape._queue.store.db.database import Database
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.events import callbacks
from jobshape._queue.store.migrate.setup import Setup
from jobshape._queue.store.observer import Observer
from jobshape._queue.store.queue.enqueue import EnqueueResult, is_one_statement, store_request
from jobshape._queue.store.waiting import followups

P = ParamSpec("P")
T = TypeVar("T")

_MIN_IDLE_TIMEOUT = timedelta(seconds=5)


class Store:
    """A database with the jobs that this process knows. Threads may share it.

    The core's own operations are methods. Any other SQL is a function of a Transaction, which
    `read` or `write` runs. Call `setup.ensure` before anything that needs the tables.
    """

    def __init__(
        self,
        database: str | sa.URL | sa.Engine | Database,
        catalog: Catalog,
        callback_paths: callbacks.Paths,
        observers: Sequence[Observer],
        *,
        create_tables: bool,
    ):
        self.database, self.catalog, self.observers = database_of(database), catalog, observers
        self.setup = Setup(self.database, catalog, callback_paths, create_tables=create_tables)
        self._admission = self._new_admissions()
        self._looked_up: set[tuple[str, str]] = set()  # The catalog's misses at the last look-up.

    @contextmanager
    def with_own_pool(self) -> Iterator[Store]:
        """Yield a copy with its own connection pool, so that handlers cannot starve a worker."""
        twin = copy.copy(self)
        twin._admission = self._new_admissions()
        with self.database.with_own_pool() as twin.database:
            yield twin

    def _new_admissions(self) -> Callable[[Capabilities], Admission]:
        return cache(partial(Admission, self.catalog))

    def read(
        self, work: Callable[Concatenate[Transaction, P], T], /, *args: P.args, **kw: P.kwargs
    ) -> T:
        """Run `work` in a transaction that sees one snapshot, and return its result."""
        return self.database.read(lambda transaction: work(transaction, *args, **kw))

    def write(
        self, work: Callable[Concatenate[Transaction, P], T], /, *args: P.args, **kw: P.kwargs
    ) -> T:
        """Run `work` in a write transaction. After a try that committed nothing, it runs again."""
        return self.database.write(lambda transaction: work(transaction, *args, **kw))

    def read_inputs(
        self,
        work: Callable[Concatenate[Transaction, Catalog, P], T],
        /,
        *args: P.args,
        **kw: P.kwargs,
    ) -> T:
        """Read with the catalog. After meeting an unknown revision, look that up and read again.

        A job without baselines lists no earlier revisions, so only the database knows them.
        """
        looked_up, result = self._looked_up, self.read(work, self.catalog, *args, **kw)
        if (misses := self.catalog.misses.copy()) <= looked_up:
            return result
        self.learn_revisions()
        self._looked_up = misses
        return self.read(work, self.catalog, *args, **kw)

    def learn_revisions(self) -> None:
        """Learn which earlier revisions the database has proved this process able to read."""
        self.read(self.setup.learn_revisions)

    def now(self) -> datetime:
        """Return the time by the database's clock, which all workers share."""
        return self.read(lambda transaction: transaction.now)

    def enqueue(self, request: Request) -> list[EnqueueResult]:
        """Store and commit a request, and return the assignments for each of its inputs."""
        write = self.database.write_once if is_one_statement(request) else self.database.write
        return write(lambda t: store_request(t, self.catalog, request))

    def enqueue_within(
        self, given: Any, request: Request, wants: callbacks.Wants
    ) -> list[EnqueueResult]:
        """Store a request in the transaction of a caller's Connection or Session."""
        with self.database.borrow(connection_of(given)) as transaction:
            self.setup.ensure([request.job], wants, transaction)
            return store_request(transaction, self.catalog, request, is_callers=True)

    def check_children(self, request: Request, unstored: Collection[str] = ()) -> None:
        """Prepare the table for a handler's request, and raise LookupError for an unknown handle.

        `unstored` has the handles of the attempt's earlier children, which `after` may also name.
        """
        self.setup.ensure([request.job], {})
        if named := [handle for handle in request.after or () if handle not in unstored]:
            self.database.read(lambda t: followups.require_stored(t, named, request.scope))

    def exchange(
        self,
        capabilities: Capabilities,
        renewal: Renewal,
        reports: Mapping[str, claims.Report],
        demand: claims.Demand,
    ) -> claims.Exchange | None:
        """Renew a lease, record outcomes and claim runs at once. Return None for a lost lease."""
        arguments = self.catalog, self._admission(capabilities), renewal, reports, demand
        idle_timeout = max(renewal.length, _MIN_IDLE_TIMEOUT)
        return self.database.write(
            lambda t: claims.exchange(t, *arguments), idle_timeout, prefer_indexes=True
        )

    def has_due(self, capabilities: Capabilities) -> bool:
        """Return whether a claim might find a run. Unlike a claim, this writes nothing."""
        return self.database.read(self._admission(capabilities).has_due)

    def look_at(self, capabilities: Capabilities) -> float:
        """Return when a limit may next let a run start, by `_clock.monotonic`."""
        return self._admission(capabilities).look_at

    def is_idle(
        self,
        capabilities: Capabilities,
        worker: str,
        names: Collection[str],
        since: datetime,
        started_at: datetime,
    ) -> bool:
        """Return whether neither runs nor the named callbacks leave a worker anything to await.

        Under a test's frozen clock, only what is already due is awaited.
        """
        admission, only_due = self._admission(capabilities), is_frozen()
        return self.database.read(
            lambda t: (
                not callbacks.any_behind(t, worker, names, since, started_at, only_due=only_due)
                and (admission.is_idle(t, since) or (only_due and not admission.has_due(t)))
            )
        )
