"""Finds the runs that are next. A worker skips a run that is locked, and comes back to it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from jobshape._rules.lifecycle import RunState
from jobshape._rules.starting import Capabilities
from jobshape._store.db import bulk
from jobshape._store.db.database import Transaction
from jobshape._store.db.tables import IS_DELAYED, IS_DUE, QUEUE_ORDER, pauses, runs, workers
from jobshape._store.query.filters import Condition
from jobshape._store.queue.changes import SELECT_RUNS, load_runs

UNTIL = sa.bindparam("until", type_=runs.c.run_at.type)
SLOTS = sa.bindparam("slots", type_=sa.Integer)
IS_PAUSED = runs.c.job.in_(sa.select(pauses.c.job))
_LATE_WHILE_BUSY = timedelta(milliseconds=100)  # How late a busy worker may see a due run.
_NEVER = datetime.max.replace(tzinfo=UTC)
BECAME_DUE = IS_DELAYED & (runs.c.run_at <= UNTIL)
_BECAME_DUE_IDS = (
    sa.select(runs.c.id).where(BECAME_DUE).order_by(runs.c.run_at).limit(sa.literal_column("5000"))
)
_MARK_DUE = (
    runs.update()
    .where(runs.c.id.in_(_BECAME_DUE_IDS.with_for_update(skip_locked=True)))
    .values(is_due=sa.true())
)


def any_run(*which: Condition) -> Condition:
    return sa.exists(sa.select(runs.c.id).where(*which))


def in_queue_order(found: Iterable[RunState]) -> list[RunState]:
    """Sort runs as QUEUE_ORDER does. Runs that tie keep their order."""
    return sorted(found, key=lambda run: (-run.priority, run.run_at))


def mark_due(transaction: Transaction, until: datetime) -> None:
    """Move a batch of delayed runs whose time has come into the index of due runs."""
    transaction.execute(_MARK_DUE, {"until": until})


def is_allowed(digests: Any) -> Condition:
    """Match the runs that nothing but time keeps from a worker which can read these digests."""
    return runs.c.digest.in_(digests) & ~IS_PAUSED


def may_start(digests: Any) -> Condition:
    """Match the runs that may start now. Claims, idle checks and Celery's messages all use this."""
    return IS_DUE & is_allowed(digests)


class ClaimQuery:
    """One worker's queries for due runs. Building one costs more than running it, so it is kept."""

    def __init__(self, capabilities: Capabilities):
        self.capabilities, self._ignore_delays = capabilities, capabilities.ignore_delays
        # When delayed runs were last marked as due, if every claim since has filled its slots.
        self._full_at: datetime | None = None
        digests = _constants(capabilities.digests)
        self._is_allowed, self._may_start = is_allowed(digests), may_start(digests)
        self._is_handled = runs.c.job.in_(_constants(self.capabilities.policies))
        self._named = SELECT_RUNS.where(self._may_start, runs.c.handle.in_(sa.bindparam("handles")))
        self._lock_named = self._named.with_for_update(skip_locked=True, of=runs)
        of_one_job = SELECT_RUNS.where(self._may_start, runs.c.job == sa.bindparam("job"))
        next_ones = of_one_job.order_by(*QUEUE_ORDER).limit(SLOTS)
        self._lock = next_ones.with_for_update(skip_locked=True, of=runs)
        self._any = sa.select(any_run(self._may_start, self._is_handled) | any_run(BECAME_DUE))

    def _until(self, transaction: Transaction) -> dict[str, Any]:
        return {"until": _NEVER if self._ignore_delays else transaction.now}

    def has_due(self, transaction: Transaction) -> bool:
        """Return whether a run may start, or a delayed run needs to be marked as due."""
        transaction.prefer_indexes()
        return bool(transaction.execute(self._any, self._until(transaction)).scalar())

    def lock_next(self, transaction: Transaction, slots: int) -> list[RunState]:
        """Lock and return the next runs in queue order. Others stay unlocked for other workers."""
        jobs, found = set(self.capabilities.policies), list[RunState]()
        is_busy = self._full_at and transaction.now - self._full_at < _LATE_WHILE_BUSY
        if self._ignore_delays or not is_busy:
            mark_due(transaction, **self._until(transaction))
            self._full_at = transaction.now
        while jobs:
            shares = self._shares(transaction, sorted(jobs), slots - len(found))
            locked = {
                job: load_runs(transaction, self._lock, {"job": job, "slots": share})
                for job, share in shares.items()
            }
            # Others hold the rest of these jobs' runs, so their slots go to the remaining jobs.
            spent = {job for job, share in shares.items() if len(locked[job]) < share}
            found += (run for job in spent or shares for run in locked[job])
            jobs = jobs - spent if spent else set()
        if len(found) < slots:
            self._full_at = None
        return in_queue_order(found)

    def lock_named(
        self, transaction: Transaction, handles: list[str]
    ) -> tuple[list[RunState], set[str], set[str]]:
        """Lock those of the named runs that may start.

        Returns:
            Those runs in queue order, the handles of the runs that another transaction has
            locked, and the handles of the runs that may not start.
        """
        given = {"handles": handles}
        found = load_runs(transaction, self._lock_named, given)
        missed = set(handles) - {run.handle for run in found}
        locked = missed and missed & {row.handle for row in transaction.execute(self._named, given)}
        return in_queue_order(found), locked, missed - locked

    def _shares(self, transaction: Transaction, jobs: list[str], slots: int) -> Mapping[str, int]:
        """Return how many of the next `slots` runs belong to each job."""
        if len(jobs) == 1:
            return {jobs[0]: slots}
        query = self._leading_in_sqlite if transaction.is_sqlite else self._leading_in_postgresql
        given = {**bulk.listed(jobs), "slots": slots}
        return Counter(transaction.execute(query, given).scalars())

    def _heads(self, jobs: Any) -> sa.Select[*tuple[Any, ...]]:
        """Select the first due runs of each job in `jobs`."""
        query = sa.select(*runs.c["id", "job", "priority", "run_at"]).correlate(jobs)
        query = query.where(self._may_start, runs.c.job == jobs.c.value)
        return query.order_by(*QUEUE_ORDER).limit(SLOTS)

    @cached_property
    def _leading_in_sqlite(self) -> sa.Select[str]:
        jobs, own = bulk.as_table(is_sqlite=True), runs.alias()
        heads = own.c.id.in_(self._heads(jobs).with_only_columns(runs.c.id))
        return _leading(own, jobs.join(own, heads))

    @cached_property
    def _leading_in_postgresql(self) -> sa.Select[str]:
        jobs = bulk.as_table(is_sqlite=False)
        heads = self._heads(jobs).lateral()
        return _leading(heads, jobs.join(heads, sa.true()))

    def is_idle(self, transaction: Transaction, since: datetime) -> bool:
        """Return whether nothing is due, backing off or held by a worker silent since `since`."""
        alive = sa.select(workers.c.id).where(workers.c.renewed_at > since)
        busy = (
            any_run(self._may_start, self._is_handled)
            | any_run(IS_DELAYED, self._is_allowed, (runs.c.run_at <= UNTIL) | (runs.c.claims > 0))
            | any_run(runs.c.worker.is_not(None), runs.c.worker.not_in(alive), self._is_allowed)
        )
        return not transaction.execute(sa.select(busy), self._until(transaction)).scalar()


def _leading(heads: Any, source: sa.FromClause) -> sa.Select[str]:
    order = heads.c.priority.desc(), heads.c.run_at, heads.c.id
    return sa.select(heads.c.job).select_from(source).order_by(*order).limit(SLOTS)


def _constants(texts: Iterable[str]) -> list[sa.ColumnElement[str]]:
    """Return texts as SQL literals. A plain list would be expanded again on each execution."""
    return [sa.literal(each, sa.Text) for each in sorted(texts)]
