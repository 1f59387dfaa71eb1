"""Which due runs a broker has been told of. Its messages are only hints: the claim decides."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from jobshape._rules.lifecycle import Policy, RunState
from jobshape._store.db.database import Transaction
from jobshape._store.db.tables import IS_DUE, IS_UNSENT, QUEUE_ORDER, runs
from jobshape._store.query.filters import Condition
from jobshape._store.queue.changes import SELECT_RUNS, load_runs
from jobshape._store.queue.due import (
    HAS_COME,
    IS_PAUSED,
    SLOTS,
    ClaimQuery,
    any_run,
    in_queue_order,
    mark_due,
)

BATCH = 1000
_LOCK_SECONDS = 1  # A run that is locked for longer gives up its slot, and is sent again.

_AMONG = runs.c.handle.in_(sa.bindparam("handles"))
_IS_KNOWN = runs.c.digest.in_(sa.bindparam("digests")) & ~IS_PAUSED
_NOW = sa.bindparam("now", type_=runs.c.sent_at.type)

Message = tuple[str, str]
"""A handle, and the job whose queue it goes to."""


def _stamping(*which: Condition, order: Sequence[Any] = QUEUE_ORDER) -> sa.Executable:
    chosen = sa.select(runs.c.id).where(_IS_KNOWN, *which).order_by(*order).limit(SLOTS)
    # Materialised, since the planner might otherwise run it again for each row.
    locked = chosen.with_for_update(skip_locked=True, of=runs).cte().prefix_with("MATERIALIZED")
    update = runs.update().where(runs.c.id.in_(sa.select(locked.c.id))).values(sent_at=_NOW)
    return update.returning(*runs.c["priority", "run_at", "id", "handle", "job"])


_IS_OVERDUE = IS_DUE & (runs.c.sent_at <= sa.bindparam("before", type_=runs.c.sent_at.type))
_STAMP_ANY, _STAMP_THESE = _stamping(IS_UNSENT), _stamping(IS_UNSENT, _AMONG, order=())
_STAMP_AGAIN = _stamping(_IS_OVERDUE, runs.c.job.in_(sa.bindparam("jobs")), order=[runs.c.sent_at])
_HAS_NEWS = sa.select(any_run(IS_UNSENT, _IS_KNOWN) | any_run(HAS_COME))


def _stamp(transaction: Transaction, statement: sa.Executable, **given: Any) -> list[Message]:
    rows = transaction.execute(statement, {"now": transaction.now, "slots": BATCH, **given})
    return [(r.handle, r.job) for r in sorted(rows, key=lambda r: (-r.priority, r.run_at, r.id))]


def has_unsent(transaction: Transaction, digests: Collection[str]) -> bool:
    transaction.prefer_indexes()
    given = {"digests": list(digests), "until": transaction.now}
    return bool(transaction.execute(_HAS_NEWS, given).scalar())


def take_unsent(
    transaction: Transaction, digests: Collection[str], handles: Sequence[str] | None = None
) -> list[Message]:
    """A batch of these runs or of any, now counted as sent."""
    if handles is not None:
        return _stamp(transaction, _STAMP_THESE, digests=list(digests), handles=handles)
    transaction.prefer_indexes()
    mark_due(transaction, transaction.now)
    return _stamp(transaction, _STAMP_ANY, digests=list(digests))


def outstanding(transaction: Transaction, digests: Collection[str]) -> dict[str, int]:
    """By job, how many messages should be on their way."""
    query = sa.select(runs.c.job, sa.func.count(runs.c.sent_at)).where(IS_DUE, _IS_KNOWN)
    rows = transaction.execute(query.group_by(runs.c.job), {"digests": list(digests)})
    return {job: number for job, number in rows if number}


def take_overdue(
    transaction: Transaction, digests: Collection[str], jobs: list[str], age: timedelta, most: int
) -> list[Message]:
    """Those that were sent longest ago."""
    given = {"digests": list(digests), "jobs": jobs, "before": transaction.now - age}
    return _stamp(transaction, _STAMP_AGAIN, **given, slots=min(most, BATCH))


def unsend(transaction: Transaction, handles: Sequence[str], *which: Condition) -> None:
    free = sa.select(runs.c.id).where(runs.c.handle.in_(handles), *which)
    free = free.with_for_update(skip_locked=True, of=runs)
    transaction.execute(runs.update().where(runs.c.id.in_(free)).values(sent_at=None))


class Invitations(ClaimQuery):
    """An offer to run only what messages have named."""

    def __init__(
        self, policies: Mapping[str, Policy], present: frozenset[str], older: frozenset[str]
    ):
        super().__init__(policies, present, older)
        self.handles: list[str] = []
        self.unclaimable: set[str] = set()  # Of those, as the last claim found them.
        self._locked_since: dict[str, float] = {}

    @cached_property
    def _named(self) -> sa.Select[*tuple[Any, ...]]:
        return SELECT_RUNS.where(self._is_next, _AMONG)

    @cached_property
    def _lock_named(self) -> sa.Select[*tuple[Any, ...]]:
        return self._named.with_for_update(skip_locked=True, of=runs)

    def has_due(self, transaction: Transaction) -> bool:
        return bool(self.handles)

    def lock_next(self, transaction: Transaction, slots: int) -> list[RunState]:
        given = {**self._until(transaction), "handles": self.handles}
        found = load_runs(transaction, self._lock_named, given)
        missed, now = set(self.handles) - {run.handle for run in found}, time.monotonic()
        locked = missed and missed & {row.handle for row in transaction.execute(self._named, given)}
        self._locked_since = {each: self._locked_since.get(each, now) for each in locked}
        waited_for = (k for k, since in self._locked_since.items() if now - since < _LOCK_SECONDS)
        self.unclaimable = missed.difference(waited_for)
        if self.unclaimable:
            unsend(transaction, list(self.unclaimable), IS_PAUSED)  # So that resuming sends it.
        return in_queue_order(found)[:slots]
