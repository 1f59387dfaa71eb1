"""The events that callbacks have failed on, and the later events of the same runs.

Of one run's events in one callback's backlog, only the first has a `retry_at`. The others wait
behind it, which keeps them in order. Every change is made with the callback's row locked.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import Any

import sqlalchemy as sa

from jobshape._queue.rules.callbacks import AWAITED_TRIES, MAX_BACKOFF, Delivery
from jobshape._queue.store.db.tables import callback_backlog as backlog
from jobshape._queue.store.db.tables import callbacks, events, runs
from jobshape._queue.store.db.transaction import Transaction, as_json
from jobshape._queue.store.dialects.base import Dialect
from jobshape._queue.store.query.filters import Condition, in_scope
from jobshape._queue.store.query.reads import SELECT_EVENTS
from jobshape._records import Scope
from jobshape._text import storable

IS_SCHEDULED = backlog.c.retry_at.is_not(None)
WITH_EVENTS = SELECT_EVENTS.join(backlog, backlog.c.sequence == events.c.sequence)


def is_due(now: datetime) -> Condition:
    """Match the deliveries to try now. One that is too far ahead was stamped by a wrong clock."""
    return (backlog.c.retry_at <= now) | (backlog.c.retry_at > now + 2 * MAX_BACKOFF)


def is_awaited(started_at: datetime) -> Condition:
    """Match the deliveries that keep a worker which started at that time from being idle."""
    return IS_SCHEDULED & ((backlog.c.tries < AWAITED_TRIES) | (backlog.c.retry_at <= started_at))


def due(transaction: Transaction, name: str, limit: int) -> Sequence[Any]:
    """Return the rows of the events to try again, each with the fields of its Delivery."""
    query = WITH_EVENTS.add_columns(*backlog.c[Delivery._fields[2:]])
    query = query.where(backlog.c.name == name, is_due(transaction.now))
    return transaction.execute(query.order_by(backlog.c.retry_at).limit(limit)).all()


def blocked_runs(transaction: Transaction, name: str, handles: Collection[str]) -> set[str]:
    """Return those of the handles whose new events must wait behind an earlier one."""
    query = sa.select(backlog.c.handle).filter_by(name=name, failed=False)
    return set(transaction.execute(query.where(backlog.c.handle.in_(handles)).distinct()).scalars())


def save(transaction: Transaction, name: str, changed: Mapping[Delivery, bool]) -> None:
    """Store each delivery that is mapped to True, and remove the others."""
    if not changed:
        return
    sequences = [each.sequence for each in changed]
    transaction.execute(
        backlog.delete().filter_by(name=name).where(backlog.c.sequence.in_(sequences))
    )
    rows = [
        {"name": name, **each._asdict(), "error": storable(each.error, 4000)}
        for each, is_kept in changed.items()
        if is_kept
    ]
    transaction.each(backlog.insert(), rows)
    _schedule_first_events(transaction, name, {each.handle for each in changed})


def _schedule_first_events(transaction: Transaction, name: str, handles: Collection[str]) -> None:
    """Make each run's first waiting event due, unless one of its events is scheduled already."""
    given = {"callback": name, "retry_at": transaction.now, "among": as_json(handles)}
    transaction.execute(_scheduling(transaction.dialect), given)


@cache
def _scheduling(dialect: Dialect) -> sa.Update:
    open_, name = backlog.alias(), sa.bindparam("callback", type_=sa.Text)
    first = sa.select(sa.func.min(open_.c.sequence)).filter_by(name=name, failed=False)
    first = first.where(dialect.is_among(open_.c.handle)).group_by(open_.c.handle)
    first = first.having(sa.func.count(open_.c.retry_at) == 0)
    return backlog.update().filter_by(name=name).where(backlog.c.sequence.in_(first))


def end_backoffs(transaction: Transaction, names: Collection[str]) -> None:
    """Make every scheduled retry of these callbacks due now."""
    update = backlog.update().where(backlog.c.name.in_(names), IS_SCHEDULED)
    transaction.execute(update.values(retry_at=transaction.now))


def try_now(transaction: Transaction, name: str, scope: Scope) -> int:
    """Make a callback's retrying events due now. Return how many there are."""
    retrying = _lock_callback(transaction, name, scope), IS_SCHEDULED, backlog.c.tries > 0
    update = backlog.update().where(*retrying)
    return transaction.execute(update.values(retry_at=transaction.now)).rowcount


def replay(transaction: Transaction, name: str, scope: Scope) -> int:
    """Start the retries of a callback's failed events afresh. Return how many there were."""
    update = backlog.update().where(_lock_callback(transaction, name, scope), backlog.c.failed)
    afresh = update.values(failed=False, tries=0, crashes=0, added_at=transaction.now)
    handles = transaction.execute(afresh.returning(backlog.c.handle)).scalars().all()
    _schedule_first_events(transaction, name, set(handles))
    return len(handles)


def discard(transaction: Transaction, name: str, scope: Scope) -> int:
    """Remove a callback's failed events. Return how many there were."""
    failed = _lock_callback(transaction, name, scope) & backlog.c.failed
    return transaction.execute(backlog.delete().where(failed)).rowcount


def _lock_callback(transaction: Transaction, name: str, scope: Scope) -> Condition:
    """Lock a callback, and match its backlog in a scope. Raise if it is unknown."""
    names = sa.select(callbacks.c.name).order_by(callbacks.c.name)
    if not transaction.execute(names.filter_by(name=storable(name)).with_for_update()).first():
        known = ", ".join(transaction.execute(names).scalars()) or "none"
        raise LookupError(f"there is no callback {name!r}; the database has: {known}")
    is_visible = sa.exists().where(runs.c.handle == backlog.c.handle, in_scope(scope))
    return (backlog.c.name == name) & is_visible
