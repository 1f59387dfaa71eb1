"""Does the work that falls due without a request: delays, expiries, endings and rates."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import accumulate
from typing import NamedTuple

import sqlalchemy as sa

from jobshape._queue.rules import lifecycle
from jobshape._queue.rules.lifecycle import RunState
from jobshape._queue.store.admission import rate
from jobshape._queue.store.db.tables import (
    HAS_ENDING_TO_PASS_ON,
    IS_DELAYED,
    MAY_EXPIRE,
    runs,
    starts,
)
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.query.filters import Condition
from jobshape._queue.store.queue.changes import SELECT_RUNS, Changes, load_runs
from jobshape._queue.store.waiting import followups, parking

NEVER = datetime.max.replace(tzinfo=UTC)
_UNTIL, _NOW = (sa.bindparam(name, type_=runs.c.run_at.type) for name in ("until", "now"))
_BECAME_DUE = IS_DELAYED & (runs.c.run_at <= _UNTIL)
_HAS_EXPIRED = MAY_EXPIRE & (runs.c.expires_at <= _NOW)
# If more runs became due than one batch holds, it must have those that claims will want first.
_LANE = runs.c.job, runs.c.priority, runs.c.scope
_TURN = sa.func.row_number().over(partition_by=_LANE, order_by=(runs.c.run_at, runs.c.id))
_FIRST_DUE = sa.select(runs.c.id).where(_BECAME_DUE).order_by(runs.c.priority.desc(), _TURN)
_FIRST_DUE_IDS = _FIRST_DUE.limit(sa.literal_column("5000")).cte().prefix_with("MATERIALIZED")
_TO_MARK = sa.select(runs.c.id).where(
    runs.c.id.in_(sa.select(_FIRST_DUE_IDS.c.id)),
    # CASE keeps the planner from searching by this part, which is checked again under the lock.
    sa.case((_BECAME_DUE, True), else_=False),
)
_MARK_DUE = runs.update().where(runs.c.id.in_(parking.for_claim(_TO_MARK))).values(is_due=sa.true())
_LOCK_BATCH = SELECT_RUNS.limit(sa.literal_column("1000")).with_for_update(skip_locked=True)


def any_run(*which: Condition) -> Condition:
    return sa.exists(sa.select(runs.c.id).where(*which))


def _earliest(time: sa.Column[datetime], *which: Condition) -> sa.ScalarSelect[datetime]:
    query = sa.select(time).where(*which).order_by(time).limit(sa.literal_column("1"))
    return query.scalar_subquery()


_CHECKS = any_run(_BECAME_DUE), any_run(_HAS_EXPIRED), any_run(HAS_ENDING_TO_PASS_ON)
# A statement that uses these conditions must be given `until` and `now`.
IS_NEEDED = sa.or_(*_CHECKS, sa.exists().where(rate.NEEDS_UPKEEP))
HAS_RUNS_TO_END = sa.or_(*_CHECKS[1:])
_TIMES = sa.select(
    _earliest(runs.c.run_at, IS_DELAYED),
    _earliest(runs.c.expires_at, MAY_EXPIRE),
    _earliest(starts.c.due_at),
    _CHECKS[2],
)


class Times(NamedTuple):
    """When each kind of work is next due, which is NEVER if there is none."""

    delays: datetime
    expiries: datetime
    rates: datetime
    endings: datetime


def next_times(transaction: Transaction, until: datetime) -> Times:
    """Return when there is work. The delays that end by `until` count as ended now."""
    delay, expiry, start, has_endings = transaction.execute(_TIMES).one()
    now = transaction.now
    delay = now if delay and delay <= until else delay
    return Times(delay or NEVER, expiry or NEVER, start or NEVER, now if has_endings else NEVER)


def catch_up(transaction: Transaction, until: datetime) -> Times:
    """Do one batch of each kind of work that `next_times` finds due, and return the times after."""
    times, now = next_times(transaction, until), transaction.now
    if times.expiries <= now:
        late = load_runs(transaction, _LOCK_BATCH.where(_HAS_EXPIRED), {"now": now})
        fitting = sum(size <= followups.MOST_ROWS for size in accumulate(r.size for r in late))
        expire(transaction, late[: max(fitting, 1)])
    if times.endings <= now:
        pass_on_endings(transaction, sa.true())
    if times.rates <= now:
        rate.end_windows(transaction)
    if times.delays <= now:
        transaction.execute(_MARK_DUE, {"until": until})
    return next_times(transaction, until) if min(times) <= now else times


def pass_on_endings(transaction: Transaction, which: Condition) -> int:
    """Pass on a batch of the endings that were left for later. Return the links counted."""
    ended = load_runs(transaction, _LOCK_BATCH.where(HAS_ENDING_TO_PASS_ON, which))
    return followups.pass_on(transaction, ended)


def expire(transaction: Transaction, expired: Iterable[RunState]) -> None:
    """Cancel locked runs that have not started in time."""
    moves = [lifecycle.expire(run, transaction.now) for run in expired]
    followups.conclude(Changes(transaction), moves, notify=True)
