"""Records each write's changes to the counts, and later adds those changes to the totals.

A change is stored in the same transaction as its runs, and moves to the totals in one statement.
So the totals and the remaining changes always add up to the exact count.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from functools import cache
from operator import attrgetter
from typing import Any, Literal

import sqlalchemy as sa

from jobshape._log import log
from jobshape._queue.store.connections import failures
from jobshape._queue.store.db.database import Database
from jobshape._queue.store.db.tables import ASSIGNMENTS, TARGET_STATUS, count_changes, counts, runs
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.dialects.base import Dialect, Shape, Write
from jobshape.table._definition import compiled

Kind = Literal["runs", "assignments", "endings"]
Key = tuple[str, str, int, str, str]
"""A scope, a job, a version, a digest, and an ending or STORED."""

STORED = "stored"
EPOCH, MINUTE = datetime(1970, 1, 1, tzinfo=UTC), timedelta(minutes=1)

_MOST_AT_ONCE = 20_000
_MOST_UNADDED = 1000  # A reader that finds more changes than this adds them up after its read.
_KEY = ("scope", "job", "version", "digest", "status")
_NEW_CHANGE = Shape(count_changes, (*_KEY, "minute", "runs", "assignments"))
_COUNTED = (*_KEY, "ended_at", "size")
_counted = attrgetter(*_COUNTED)
# These are the keys of each kind of total, besides the scope, the job and the status.
_OWN_KEYS: dict[Kind, tuple[str, ...]] = {
    "runs": ("digest", "version"),
    "assignments": (),
    "endings": ("minute",),
}
_TRY_LOCK = sa.text("SELECT pg_try_advisory_xact_lock(hashtext(current_schema()), -1)")
_MAY_MERGE = sa.text(
    "current_setting('transaction_read_only') = 'off'"
    f" AND has_table_privilege('{count_changes.name}', 'DELETE')"
)
_IS_BEHIND = sa.select(count_changes.c.id).where(_MAY_MERGE).offset(_MOST_UNADDED).limit(1)


def minute_of(moment: datetime) -> int:
    return (moment - EPOCH) // MINUTE


def difference(
    before: Iterable[Any], after: Iterable[Any], endings: Iterable[Key], now: datetime
) -> Write:
    """Return the changes for runs as they were and as they are, and for newly ended assignments."""
    states = Counter(map(_counted, after))
    states.subtract(Counter(map(_counted, before)))
    return _changes(states, Counter(endings), now)


def _changes(states: Counter[tuple[Any, ...]], endings: Counter[Key], now: datetime) -> Write:
    changed: dict[tuple[Any, ...], list[int]] = {}

    def add(key: tuple[Any, ...], runs: int, assignments: int) -> None:
        sums = changed.setdefault(key, [0, 0])
        sums[0] += runs
        sums[1] += assignments

    for (scope, job, version, digest, status, ended_at, size), number in states.items():
        add((scope, job, version, digest, STORED, 0), number, number * size)
        if ended_at:
            add((scope, job, version, digest, status, minute_of(ended_at)), number, 0)
    # Using the current minute lets an assignment's ending share a row with its run's.
    for key, number in endings.items():
        add((*key, minute_of(now)), 0, number)
    return Write(_NEW_CHANGE, [(*key, *sums) for key, sums in changed.items() if any(sums)])


def write(transaction: Transaction, writes: Sequence[Write], *, notify: bool = False) -> None:
    """Run writes that may change the counts. A sole writer usually updates the totals at once."""
    transaction.write(writes, notify=notify)
    if transaction.merges_counts and any(w.rows and w.shape is _NEW_CHANGE for w in writes):
        merge_changes(transaction)


def remove(transaction: Transaction, handles: Sequence[str]) -> None:
    """Take ended runs out of the counts. Call this before deleting them."""
    states, endings = Counter[tuple[Any, ...]](), Counter[Key]()
    which = runs.c.handle.in_(handles)
    states.subtract(map(tuple, transaction.execute(sa.select(*runs.c[_COUNTED]).where(which))))
    ended = sa.select(*runs.c[_KEY[:-1]], TARGET_STATUS).select_from(ASSIGNMENTS).where(which)
    rows = ended.subquery()
    for *key, number in transaction.execute(sa.select(rows, sa.func.count()).group_by(*rows.c)):
        endings[tuple(key)] -= number
    write(transaction, [_changes(states, endings, transaction.now)])


def as_totals(changes: sa.FromClause, kind: Kind) -> sa.Select[*tuple[Any, ...]]:
    """Select changes in the form of one kind's rows of `counts`."""
    used = ("scope", "job", "status", *_OWN_KEYS[kind])
    unused = {"kind": f"'{kind}'", "digest": "''", "version": "0", "minute": "0"}
    keys = [
        changes.c[key.name]
        if key.name in used
        else sa.literal_column(unused[key.name], key.type).label(key.name)
        for key in counts.primary_key
    ]
    number = changes.c.assignments if kind == "assignments" else changes.c.runs
    query = sa.select(*keys, number.label("number")).where(number != sa.literal_column("0"))
    is_ending = changes.c.status != sa.literal_column(f"'{STORED}'")
    return query.where(is_ending) if kind == "endings" else query


@cache
def _adding(dialect: Dialect) -> sa.Executable:
    changes: sa.FromClause = count_changes
    if not dialect.has_one_writer:  # Only the changes that this statement deletes may be added.
        first = sa.select(count_changes.c.id).limit(sa.literal_column(str(_MOST_AT_ONCE)))
        deleted = count_changes.delete().where(count_changes.c.id.in_(first.correlate(None)))
        changes = deleted.returning(count_changes).cte("deleted")
    rows = sa.union_all(*(as_totals(changes, kind) for kind in _OWN_KEYS)).subquery()
    keys = rows.c[tuple(key.name for key in counts.primary_key)]
    sums = sa.select(*keys, sa.func.sum(rows.c.number)).group_by(*keys)
    insert = dialect.insert(counts).from_select(list(counts.c), sums)
    added = {"number": counts.c.number + insert.excluded.number}
    upsert = insert.on_conflict_do_update(index_elements=list(counts.primary_key), set_=added)
    # SQLAlchemy would compile an ON CONFLICT clause again for each execution.
    return sa.text(compiled(upsert, dialect.name))


def merge_changes(transaction: Transaction) -> bool:
    """Move a batch of changes to the totals. Return False if another transaction is doing that."""
    is_alone = transaction.dialect.has_one_writer
    if not (is_alone or transaction.execute(_TRY_LOCK).scalar()):
        return False
    transaction.execute(_adding(transaction.dialect))
    if is_alone:
        transaction.connection.exec_driver_sql(f"DELETE FROM {count_changes.name}")
    return True


def drop_zeros(transaction: Transaction) -> None:
    """Delete the totals whose runs are all gone."""
    if merge_changes(transaction):
        transaction.execute(counts.delete().where(counts.c.number == 0))


def is_behind(transaction: Transaction) -> bool:
    """Return whether many changes have yet to be added to the totals, and this role may do that."""
    return not transaction.dialect.has_one_writer and bool(transaction.execute(_IS_BEHIND).first())


def merge_all_changes(database: Database) -> None:
    """Add up the changes for the sake of later readers. The caller's own read does not need it."""
    try:
        while database.write(
            lambda transaction: merge_changes(transaction) and is_behind(transaction)
        ):
            pass
    except sa.exc.DBAPIError as error:
        log.info("Could not add up the counts: %s", failures.first_line(error))
