"""The feed: the events of all runs, in an order in which a reader with a cursor misses nothing.

SQLite has one writer, so there the order is that of `sequence`. PostgreSQL can commit a lower
sequence number after a higher one, so there readers first give each committed event a position, in
the column `place`.

After a failover or a restore, a reader may hold a position that the database has lost. PostgreSQL's
positions follow the clock, so new events still come after it. SQLite uses the numbers again, so its
cursors also hold the time of their event.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import sqlalchemy as sa

from jobshape._queue.rules.selection import checked_limit
from jobshape._queue.store.counts.changes import EPOCH
from jobshape._queue.store.db.database import Database
from jobshape._queue.store.db.tables import IS_PUBLIC, events, store
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.query.filters import Condition, in_scope
from jobshape._queue.store.query.reads import SELECT_EVENTS, as_event
from jobshape._records import Event, Page, Scope

_BATCH = 10_000
_WITHOUT_POSITION = sa.select(events.c.sequence).where(events.c.place.is_(None))
_MICROSECOND = timedelta(microseconds=1)


class Position(NamedTuple):
    """An event's position in the feed. The time tells it from a later event with that number."""

    number: int
    at: datetime | None = None  # None for a position that the database has stored.


def is_intact(transaction: Transaction, position: Position) -> Condition:
    """Match if the database still has the event at a position, and so all that came before it."""
    is_same = position_column(transaction) == position.number, events.c.at == position.at
    return sa.exists().where(*is_same)


def position_column(transaction: Transaction) -> sa.ColumnElement[int]:
    """Return the column that holds an event's position in the feed."""
    return events.c.sequence if transaction.dialect.has_one_writer else events.c.place


def ranges_after(transaction: Transaction, seen: int) -> list[Condition]:
    """Return index ranges for the events after a position, and for those that have none yet."""
    later = position_column(transaction) > seen
    return [later] if transaction.dialect.has_one_writer else [later, events.c.place.is_(None)]


def is_after(transaction: Transaction, seen: int) -> Condition:
    """Match the events in any of `ranges_after`."""
    return sa.or_(*ranges_after(transaction, seen))


def end(transaction: Transaction) -> int:
    """Return the last position that has been given out in the feed."""
    return int(transaction.execute(sa.text(transaction.dialect.feed_end_query)).scalar() or 0)


def assign_positions(database: Database) -> None:
    """Give a position in the feed to each event that was committed before this call."""
    if database.dialect.has_one_writer:
        return
    if database.read(lambda transaction: transaction.execute(_WITHOUT_POSITION.limit(1)).first()):
        while database.write(_position_batch) == _BATCH:
            pass


def _position_batch(transaction: Transaction) -> int:
    last = transaction.execute(sa.select(store.c.last_place).with_for_update()).scalar_one()
    last = max(last, (transaction.now - EPOCH) // _MICROSECOND)
    batch = _WITHOUT_POSITION.order_by(events.c.sequence).limit(_BATCH).subquery()
    number = sa.func.row_number().over(order_by=batch.c.sequence).label("number")
    numbered = sa.select(batch.c.sequence, number).subquery()
    update = events.update().where(events.c.sequence == numbered.c.sequence)
    positions = update.values(place=last + numbered.c.number).returning(events.c.place)
    given = transaction.execute(positions).scalars().all()
    transaction.execute(store.update().values(last_place=max(given, default=last)))
    return len(given)


def read_rows(
    transaction: Transaction, which: Condition, after: int, limit: int
) -> Sequence[sa.Row[*tuple[Any, ...]]]:
    """Return the next matching events, with the number of their position as `in_feed`."""
    order = position_column(transaction)
    query = SELECT_EVENTS.add_columns(order.label("in_feed")).where(which, order > after)
    return transaction.execute(query.order_by(order).limit(limit)).all()


def position_of(row: sa.Row[*tuple[Any, ...]]) -> Position:
    """Return the position of an event from `read_rows`."""
    return Position(row.in_feed, row.at)


def last_event(transaction: Transaction, *which: Condition) -> Position:
    """Return the position of the last matching event, or the feed's start if there is none."""
    order = position_column(transaction)
    query = sa.select(order, events.c.at).where(order.is_not(None), *which)
    return Position(*transaction.execute(query.order_by(order.desc()).limit(1)).first() or [0])


def read_page(database: Database, scope: Scope, after: str | None, limit: int) -> Page[Event]:
    """Return a page of the feed for `App.feed`. Raise ValueError for a bad cursor or limit."""
    cursor = "0" if after is None else after
    if not (parts := re.fullmatch(r"([0-9]{1,18})(?:\.([0-9]{1,17}))?", cursor)):
        raise ValueError("after should be the cursor of an earlier page of the feed")
    checked_limit(limit)
    assign_positions(database)
    has_time = database.dialect.has_one_writer

    def read(transaction: Transaction) -> Page[Event]:
        start = int(parts[1])
        if parts[2] and has_time:  # Any newer event was written after a restore.
            is_old = events.c.at <= EPOCH + int(parts[2]) * _MICROSECOND
            start = last_event(transaction, events.c.sequence <= start, is_old).number
        rows = read_rows(transaction, in_scope(scope) & IS_PUBLIC, start, limit)
        number, at = position_of(rows[-1]) if len(rows) == limit else last_event(transaction)
        if at is None or number < start:
            return Page([], cursor)
        time = f".{(at - EPOCH) // _MICROSECOND}" if has_time else ""
        return Page(list(map(as_event, rows)), f"{number}{time}")

    return database.read(read)
