"""Makes a database ready on first use, and migrates it on request."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeVar

from jobshape._errors import TableMismatch
from jobshape._job import Job
from jobshape._log import log
from jobshape._queue.catalog import Catalog
from jobshape._queue.rules.callbacks import moved_error
from jobshape._queue.rules.revisions import Prover, Revision, covers
from jobshape._queue.store.db.database import Database
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.events import callbacks, feed
from jobshape._queue.store.migrate import (
    formats,
    guards,
    job_tables,
    records,
    repair,
    reset,
    scripts,
)
from jobshape._queue.store.observer import Observer
from jobshape._queue.store.queue import inputs
from jobshape._records import Migrated

T = TypeVar("T")


def _plans(
    transaction: Transaction, jobs: Sequence[Job[Any, Any]], prove: Prover = covers
) -> list[job_tables.Plan]:
    revisions, dialect = list(map(Revision.of, jobs)), transaction.dialect
    pairs = zip(revisions, job_tables.find(transaction, revisions), strict=True)
    return [job_tables.plan(mine, found, dialect, prove) for mine, found in pairs]


def _recover_digests(transaction: Transaction, job: Job[Any, Any], plan: job_tables.Plan) -> None:
    """After a migration to a newer revision, record the digests that only stored runs have."""
    is_newer = plan.start is not None and plan.start.digests != plan.revision.digests
    if is_newer and (lost := repair.lost_digests(transaction, job, plan.revision)):
        revision = records.with_branch(plan.revision, lost)
        job_tables.execute(transaction, [records.write(revision, transaction.dialect)])


class Setup:
    """Remembers what one database already has, so that only a first use pays for the check."""

    def __init__(
        self, database: Database, catalog: Catalog, paths: callbacks.Paths, *, create_tables: bool
    ):
        self._database, self._catalog, self._may_create = database, catalog, create_tables
        self._paths = paths
        self._done: set[Hashable] = set()
        self._learnt: dict[Hashable, str | None] = {}  # The record last read for each version.

    def ensure(
        self,
        jobs: Sequence[Job[Any, Any]],
        wants: callbacks.Wants,
        joined: Transaction | None = None,
    ) -> None:
        """Check or create the tables, and register the callbacks, unless that was done before.

        With a caller's `joined` transaction, the result is not remembered, since it may be rolled
        back.
        """
        needed = {None, *(job.storage for job in jobs), *wants.items()}
        if needed <= self._done:
            return
        database, versions = self._database, job_tables.versions_of(jobs)
        database.recheck_server()

        def run(work: Callable[[Transaction], T], otherwise: Callable[[Any], T]) -> T:
            return otherwise(work) if joined is None else work(joined)

        def complete(transaction: Transaction) -> None:
            transaction.lock_setup()
            job_tables.execute(transaction, self._missing(transaction, versions))

        # On PostgreSQL a snapshot can be older than the tables that it sees. So a mismatch is only
        # believed once it is seen under the lock.
        try:
            is_complete = not run(lambda t: self._missing(t, versions), database.read)
        except TableMismatch as error:
            log.debug("Checking the tables again under the lock: %s", error)
            is_complete = False
        if not is_complete:
            database.note_setup()
            run(complete, database.write)
        self._register(wants, joined)
        if joined is None and not database.may_lose_setup:
            self._done |= needed

    def require_callbacks(self, wants: callbacks.Wants) -> None:
        """Register a worker's callbacks. Raise ValueError for one that may have moved."""
        for name, stored in self._register(wants, None).items():
            raise moved_error(name, self._paths[name], stored)

    def _register(self, wants: callbacks.Wants, joined: Transaction | None) -> dict[str, str]:
        """Register callbacks, and return what `callbacks.register` does."""
        database, check = self._database, partial(callbacks.unregistered, wants=wants)
        missing = (check(joined) if joined else database.read(check)) if wants else {}
        if not missing:
            return {}
        database.note_setup()
        feed.assign_positions(database)
        register = partial(callbacks.register, wants=wants, paths=self._paths)
        return register(joined) if joined else database.write(register)

    def _missing(self, transaction: Transaction, versions: Sequence[Job[Any, Any]]) -> list[str]:
        """Return the SQL for what may be created on first use. Raise if a migration is needed."""
        remedy = "run `jobshape migrate`" + ("" if self._may_create else ", or apply its --sql")
        statements = formats.missing(transaction, remedy)
        if statements and not self._may_create:
            raise TableMismatch(f"jobshape's own tables are missing; {remedy}")
        for plan in self._learn(transaction, versions):
            if plan.can_wait:
                continue
            if plan.alter or (plan.create and not self._may_create):
                state = "behind its schema" if plan.alter else "missing"
                raise TableMismatch(f"the table {plan.revision.layout.name} is {state}; {remedy}")
            statements += plan.statements
        return statements

    def _learn(
        self, transaction: Transaction, versions: Sequence[Job[Any, Any]]
    ) -> list[job_tables.Plan]:
        """Plan each version's table, and tell the catalog which earlier revisions it can read."""
        plans = _plans(transaction, versions)
        for version, plan in zip(versions, plans, strict=True):
            self._catalog.inherit(version, records.readable_by(version.digest, plan.revision))
        return plans

    def learn_revisions(self, transaction: Transaction) -> None:
        """Tell the catalog the recorded revisions of every known job, without creating tables.

        Planning a table takes several statements, so it is repeated only if its record has changed.
        """
        stored = job_tables.stored_records(transaction)
        for version in job_tables.versions_of(list(self._catalog.jobs.values())):
            key = version.name, version.version, version.digests
            record = stored.get(key[:2])
            if key in self._learnt and self._learnt[key] == record:
                continue
            try:
                self._learn(transaction, [version])
                self._learnt[key] = record
            except TableMismatch as error:
                log.info("The revisions of %s are unknown: %s", version.name, error)

    def migrate(
        self, jobs: Sequence[Job[Any, Any]], *, dry_run: bool, prove: Prover = covers
    ) -> Migrated:
        """Create and alter tables in one transaction. `prove` decides what is compatible."""
        versions = job_tables.versions_of(jobs)

        def migrate(transaction: Transaction) -> Migrated:
            transaction.lock_setup()
            runtime = formats.pending(transaction, dry_run=dry_run)
            plans = _plans(transaction, versions, prove)
            statements = [*runtime, *(each for plan in plans for each in plan.statements)]
            for version, plan in zip(versions, plans, strict=True):
                inputs.require_indexable(transaction, version, plan.to_index)
            moved = 0
            if dry_run:
                dialect = transaction.dialect
                statements = [*runtime, *guards.script(scripts.for_plans(plans, dialect), dialect)]
            else:
                job_tables.execute(transaction, statements)
                for version, plan in zip(versions, plans, strict=True):
                    _recover_digests(transaction, version, plan)
                    if plan.revision.digests[1:] and plan.revision.digests[-1] == version.digest:
                        moved += inputs.move_extras(transaction, version)
            return Migrated(
                created=tuple(plan.revision.layout.name for plan in plans if plan.create),
                altered=tuple(plan.revision.layout.name for plan in plans if plan.alter),
                moved=moved,
                runtime=bool(runtime),
                statements=tuple(statements),
            )

        self._database.note_setup()
        self._database.recheck_server()
        return (self._database.read if dry_run else self._database.write)(migrate)

    def reset(
        self, jobs: Sequence[Job[Any, Any]], observers: Sequence[Observer], most: int | None = None
    ) -> int:
        """Start these jobs' tables afresh in one transaction. Return how many runs it deleted."""

        def start_afresh(transaction: Transaction) -> int:
            transaction.lock_setup()
            job_tables.execute(transaction, formats.pending(transaction, dry_run=False))
            deleted = reset.erase(transaction, [job.name for job in jobs], observers, most)
            for plan in _plans(transaction, job_tables.versions_of(jobs)):
                job_tables.execute(transaction, plan.statements)
            return deleted

        self._database.recheck_server()
        return self._database.write(start_afresh)
