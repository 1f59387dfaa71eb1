"""Stores the runs that a person is asked about, and reads what has become of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from jobshape._queue.store.db.membership import is_one_of
from jobshape._queue.store.db.tables import runs
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.queue import answers
from jobshape._records import Enqueued, Status

# Whether each action has had its effect. A handler may deliver in spite of being told to stop.
_IS_DONE = {
    "retry": runs.c.retried_as.is_not(None),
    "dismiss": runs.c.dismissed,
    "cancel": runs.c.cancelled & (runs.c.status != "delivered"),
}


class Member(NamedTuple):
    """The present state of one run of a confirmation."""

    is_done: bool
    handle: str
    job: str
    status: str  # A Status, or "cancelling".
    was_cancelled: bool
    retried_as: str | None
    retry_status: Status | None


def save(transaction: Transaction, key: str, handles: Sequence[str]) -> None:
    """Store a dry run's handles as the answer for a key, unless the key has one."""
    transaction.lock([key])
    if not answers.load(transaction, key):
        answers.save(transaction, key, (), [[Enqueued(None, each, "queued") for each in handles]])


def members(transaction: Transaction, action: str, handles: Sequence[str]) -> list[Member]:
    """Return the runs that are still stored, with those that the action has yet to change first."""
    retry = runs.alias()
    is_stopping = runs.c.cancelled & runs.c.ended_at.is_(None)
    query = sa.select(
        _IS_DONE[action],
        *runs.c["handle", "job"],
        sa.case((is_stopping, "cancelling"), else_=runs.c.status),
        *runs.c["cancelled", "retried_as"],
        retry.c.status,
    ).outerjoin_from(runs, retry, retry.c.handle == runs.c.retried_as)
    rows = transaction.execute(query.where(is_one_of(runs.c.handle, handles)))
    return sorted(map(Member._make, rows))
