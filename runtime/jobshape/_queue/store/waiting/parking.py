"""Parks runs that a limit holds back outside the index of due runs, so that claims never read them.

Nothing here waits for a lock. Whatever is skipped is found again by `Limits.review`.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

import sqlalchemy as sa

from jobshape._queue.rules.limits import group_of
from jobshape._queue.store.db import bulk
from jobshape._queue.store.db.tables import IS_IN_LINE, IS_PARKED, QUEUE_ORDER, runs
from jobshape._queue.store.db.transaction import Transaction

_MOST_AT_ONCE = 5000
_COUNT = sa.bindparam("count", type_=sa.Integer)
_IS_READABLE = runs.c.digest.in_(sa.bindparam("digests", expanding=True))
# Keys share 1,024 locks, since PostgreSQL has room for only a few thousand.
_TRY_LOCK = sa.text(
    "SELECT value FROM json_array_elements_text(CAST(CAST(:among AS TEXT) AS JSON))"
    " WHERE pg_try_advisory_xact_lock(hashtext(current_schema()), hashtext(value) & 1023)"
)
_NEXT = "SELECT min(parked) FROM jobshape_runs WHERE parked IS NOT NULL AND parked > "
_KEYS = sa.text(
    f"WITH RECURSIVE found(name) AS (SELECT ({_NEXT}:after) UNION ALL"
    f" SELECT ({_NEXT}found.name) FROM found WHERE found.name IS NOT NULL)"
    " SELECT name FROM found LIMIT :count"
)


def try_lock(transaction: Transaction, keys: Collection[str]) -> set[str]:
    """Lock the keys that are free until the transaction ends, and return those."""
    if transaction.is_sqlite or not keys:
        return set(keys)
    names = bulk.listed(list({group_of(key) for key in keys}))
    locked = set(transaction.execute(_TRY_LOCK, names).scalars())
    return {key for key in keys if group_of(key) in locked}


def parked_keys(transaction: Transaction, after: str, count: int) -> list[str]:
    """Return the next keys under which runs are parked, reading one run of each."""
    found = transaction.execute(_KEYS, {"after": after, "count": count}).scalars()
    return [key for key in found if key]


def _first_of_each(
    column: sa.Column[Any], *which: Any, is_sqlite: bool
) -> sa.Select[*tuple[Any, ...]]:
    keys, names = bulk.as_table(is_sqlite=is_sqlite), ("id", "handle", "priority", "run_at")
    first = sa.select(*runs.c[(*names, "parked")]).where(column == keys.c.value, *which)
    first = first.order_by(*QUEUE_ORDER).limit(_COUNT).correlate(keys)
    found: Any = runs.alias() if is_sqlite else first.lateral()
    joined = found.c.id.in_(first.with_only_columns(runs.c.id)) if is_sqlite else sa.true()
    columns = keys.c.value.label("key"), *found.c[(*names, "parked")]
    return sa.select(*columns).select_from(keys.join(found, joined))


@cache
def _first_parked(is_sqlite: bool, *, only_readable: bool) -> sa.Select[*tuple[Any, ...]]:
    which = [IS_PARKED, _IS_READABLE] if only_readable else [IS_PARKED]
    return _first_of_each(runs.c.parked, *which, is_sqlite=is_sqlite)


@cache
def _first_waiting(is_sqlite: bool) -> sa.Executable:
    in_line = _first_of_each(runs.c.concurrency_key, IS_IN_LINE, _IS_READABLE, is_sqlite=is_sqlite)
    return sa.union_all(in_line, _first_parked(is_sqlite, only_readable=True))


def first_waiting(
    transaction: Transaction, keys: Collection[str], digests: Collection[str], count: int
) -> dict[str, dict[str, bool]]:
    """Return each key's first waiting runs in queue order, and whether the key has parked each."""
    given = {**bulk.listed(list(keys)), "digests": list(digests), "count": count}
    rows = transaction.execute(_first_waiting(transaction.is_sqlite), given)
    found: dict[str, dict[str, bool]] = {key: {} for key in keys}
    for row in sorted(rows, key=lambda row: (-row.priority, row.run_at, row.id)):
        if len(found[row.key]) < count:
            found[row.key][row.handle] = row.parked == row.key
    return found


def _set_parked(transaction: Transaction, chosen: sa.Select[Any], value: Any) -> None:
    # Without MATERIALIZED, the planner might run the selection again for each row.
    free = chosen.with_for_update(skip_locked=True, of=runs).cte().prefix_with("MATERIALIZED")
    update = runs.update().where(runs.c.id.in_(sa.select(free.c.id)))
    transaction.execute(update.values(parked=value, sent_at=None))
    if value is None:
        transaction.notify()


def park(transaction: Transaction, keys: Sequence[str], but: Sequence[str]) -> None:
    """Park a batch of the waiting runs that have these concurrency keys, except those in `but`."""
    which = runs.c.concurrency_key.in_(keys), IS_IN_LINE, runs.c.handle.not_in(but)
    chosen = sa.select(runs.c.id).where(*which).limit(_MOST_AT_ONCE)
    _set_parked(transaction, chosen, runs.c.concurrency_key)


def unpark(transaction: Transaction, handles: Sequence[str]) -> None:
    if handles:
        _set_parked(transaction, sa.select(runs.c.id).where(runs.c.handle.in_(handles)), None)


def unpark_replaced(transaction: Transaction, keys: Collection[str]) -> None:
    """Unpark a batch of the runs of keys that no longer apply. Claiming one unparks the next."""
    if keys:
        first = sa.select(runs.c.id).where(runs.c.parked.in_(keys))
        first = first.order_by(runs.c.parked, *QUEUE_ORDER).limit(_MOST_AT_ONCE)
        _set_parked(transaction, first, None)


def unpark_first(
    transaction: Transaction,
    keys: Collection[str],
    count: int = 1,
    digests: Collection[str] | None = None,
) -> None:
    """Unpark the first runs of each key, choosing among those with `digests` if given."""
    query = _first_parked(transaction.is_sqlite, only_readable=digests is not None)
    given = {**bulk.listed(list(keys)), "count": count, "digests": list(digests or ())}
    unpark(transaction, [row.handle for row in transaction.execute(query, given)])


def make_room(transaction: Transaction, keys: Collection[str]) -> None:
    """Unpark the next run of each key, because another run has left it.

    Whoever holds a key's lock may be parking runs that this transaction cannot see yet. Such keys
    are noted in `transaction.contested_keys`, for a worker to look at again.
    """
    if keys:
        transaction.contested_keys |= set(keys) - try_lock(transaction, keys)
        unpark_first(transaction, keys)
