"""Does the work that falls due without a request: delays, expiries and endings to pass on."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from itertools import accumulate

import sqlalchemy as sa

from jobshape._queue.rules import lifecycle
from jobshape._queue.rules.lifecycle import RunState
from jobshape._queue.store.db.tables import HAS_ENDING_TO_PASS_ON, IS_DELAYED, MAY_EXPIRE, runs
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.query.filters import Condition
from jobshape._queue.store.queue.changes import SELECT_RUNS, Changes, load_runs
from jobshape._queue.store.waiting import followups

UNTIL = sa.bindparam("until", type_=runs.c.run_at.type)
_BECAME_DUE = IS_DELAYED & (runs.c.run_at <= UNTIL)
_HAS_EXPIRED = MAY_EXPIRE & (runs.c.expires_at <= sa.bindparam("now", type_=runs.c.run_at.type))
_BECAME_DUE_IDS = (
    sa.select(runs.c.id).where(_BECAME_DUE).order_by(runs.c.run_at).limit(sa.literal_column("5000"))
)
_MARK_DUE = (
    runs.update()
    .where(runs.c.id.in_(_BECAME_DUE_IDS.with_for_update(skip_locked=True)))
    .values(is_due=sa.true())
)
_LOCK_BATCH = SELECT_RUNS.limit(sa.literal_column("1000")).with_for_update(skip_locked=True)


def any_run(*which: Condition) -> Condition:
    return sa.exists(sa.select(runs.c.id).where(*which))


_CHECKS = any_run(_BECAME_DUE), any_run(_HAS_EXPIRED), any_run(HAS_ENDING_TO_PASS_ON)
_WHAT_IS_NEEDED = sa.select(*_CHECKS)
# A statement that uses these conditions must be given `until` and `now`.
IS_NEEDED, HAS_RUNS_TO_END = sa.or_(*_CHECKS), sa.or_(*_CHECKS[1:])


def catch_up(transaction: Transaction, until: datetime) -> None:
    """Do one batch of each kind of work. Runs that are delayed to `until` or earlier become due."""
    times = {"until": until, "now": transaction.now}
    became_due, has_expired, has_endings = transaction.execute(_WHAT_IS_NEEDED, times).one()
    if has_expired:
        late = load_runs(transaction, _LOCK_BATCH.where(_HAS_EXPIRED), times)
        fitting = sum(size <= followups.MOST_ROWS for size in accumulate(r.size for r in late))
        expire(transaction, late[: max(fitting, 1)])
    if has_endings:
        pass_on_endings(transaction, sa.true())
    if became_due:
        transaction.execute(_MARK_DUE, {"until": until})


def pass_on_endings(transaction: Transaction, which: Condition) -> int:
    """Pass on a batch of the endings that were left for later. Return the links counted."""
    ended = load_runs(transaction, _LOCK_BATCH.where(HAS_ENDING_TO_PASS_ON, which))
    return followups.pass_on(transaction, ended)


def expire(transaction: Transaction, expired: Iterable[RunState]) -> None:
    """Cancel locked runs that have not started in time."""
    moves = [lifecycle.expire(run, transaction.now) for run in expired]
    followups.conclude(Changes(transaction), moves, notify=True)
