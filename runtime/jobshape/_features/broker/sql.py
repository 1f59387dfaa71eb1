"""Records which due runs a broker has been told of. A message is only a hint; the claim decides."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import sqlalchemy as sa

from jobshape._queue.rules.starting import in_turns
from jobshape._queue.store.admission.due import may_start
from jobshape._queue.store.db.tables import QUEUE_ORDER, runs
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.query.filters import Condition
from jobshape._queue.store.waiting.parking import for_claim
from jobshape._queue.store.waiting.upkeep import IS_NEEDED, any_run, catch_up

MESSAGE_BATCH = 1000
_AMONG = runs.c.handle.in_(sa.bindparam("handles"))
_MAY_START = may_start(sa.bindparam("digests"))
_SLOTS = sa.bindparam("slots", type_=sa.Integer)
_NOW = sa.bindparam("now", type_=runs.c.sent_at.type)


class Message(NamedTuple):
    """The run that a message names. `claims` tells apart the messages for its attempts."""

    handle: str
    job: str
    digest: str
    claims: int


def _stamping(*which: Condition, order: Sequence[Any] = QUEUE_ORDER) -> sa.Executable:
    """Return the statement that marks a batch of the matching runs as sent."""
    chosen = sa.select(runs.c.id).where(_MAY_START, *which).order_by(*order).limit(_SLOTS)
    # Without MATERIALIZED, the planner might run the selection again for each row.
    locked = for_claim(chosen).cte().prefix_with("MATERIALIZED")
    update = runs.update().where(runs.c.id.in_(sa.select(locked.c.id))).values(sent_at=_NOW)
    return update.returning(*runs.c["priority", "run_at", "id", "scope", *Message._fields])


_IS_OVERDUE = runs.c.sent_at <= sa.bindparam("before", type_=runs.c.sent_at.type)
_IS_UNSENT = runs.c.sent_at.is_(None)
_STAMP_ANY, _STAMP_THESE = _stamping(_IS_UNSENT), _stamping(_IS_UNSENT, _AMONG, order=())
_OF_JOBS = runs.c.job.in_(sa.bindparam("jobs"))
_STAMP_AGAIN = _stamping(_IS_OVERDUE, _OF_JOBS | _AMONG, order=[runs.c.sent_at])
_HAS_NEWS = sa.select(any_run(_IS_UNSENT, _MAY_START) | IS_NEEDED)


def _stamp(transaction: Transaction, statement: sa.Executable, **given: Any) -> list[Message]:
    rows = transaction.execute(statement, {"now": transaction.now, "slots": MESSAGE_BATCH, **given})
    queued = sorted(rows, key=lambda row: (-row.priority, row.run_at, row.id))
    order = in_turns([(row.priority, row.scope) for row in queued])
    return [Message(*queued[index][-len(Message._fields) :]) for index in order]


def has_unsent(transaction: Transaction, digests: Collection[str]) -> bool:
    """Return whether a run needs a message, or `catch_up` has work to do."""
    transaction.prefer_indexes()
    given = {"digests": list(digests), "until": transaction.now, "now": transaction.now}
    return bool(transaction.execute(_HAS_NEWS, given).scalar())


def take_unsent(
    transaction: Transaction, digests: Collection[str], handles: Sequence[str] | None = None
) -> list[Message]:
    """Mark a batch of due runs as sent and return them, choosing among `handles` if given."""
    if handles is not None:
        return _stamp(transaction, _STAMP_THESE, digests=list(digests), handles=handles)
    transaction.prefer_indexes()
    catch_up(transaction, transaction.now)
    return _stamp(transaction, _STAMP_ANY, digests=list(digests))


def outstanding(transaction: Transaction, digests: Collection[str]) -> dict[str, int]:
    """Return how many messages should be waiting in the broker, by job."""
    query = sa.select(runs.c.job, sa.func.count(runs.c.sent_at)).where(_MAY_START)
    rows = transaction.execute(query.group_by(runs.c.job), {"digests": list(digests)})
    return {job: number for job, number in rows if number}


def backlog(transaction: Transaction, digests: Collection[str], jobs: list[str]) -> list[Message]:
    """Return the messages of some jobs that should be waiting in the broker, oldest first."""
    query = sa.select(*runs.c[Message._fields]).where(_MAY_START, _OF_JOBS, ~_IS_UNSENT)
    given = {"digests": list(digests), "jobs": jobs}
    return list(map(Message._make, transaction.execute(query.order_by(runs.c.sent_at), given)))


def take_overdue(
    transaction: Transaction,
    digests: Collection[str],
    jobs: list[str],
    handles: list[str],
    age: timedelta,
    most: int,
) -> list[Message]:
    """Mark as sent again up to `most` runs that were sent `age` ago or more, oldest first.

    The runs are those of `jobs`, and those of other jobs that have these `handles`.
    """
    given = {"digests": list(digests), "jobs": jobs, "handles": handles}
    slots = min(most, MESSAGE_BATCH)
    return _stamp(transaction, _STAMP_AGAIN, **given, before=transaction.now - age, slots=slots)
