"""Parks runs that a limit holds back outside the index of due runs, so that claims never read them.

Nothing here waits for a lock. So one transaction may park a run while another, which cannot see
that yet, makes room for it. Both then note the key in `transaction.keys_to_review`, and the one
that commits last finds the room in its worker's next `Admission.review`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any

import sqlalchemy as sa

from jobshape._queue.rules.limits import group_of
from jobshape._queue.store.db.tables import IS_IN_LINE, IS_PARKED, QUEUE_ORDER, runs
from jobshape._queue.store.db.transaction import Query, Transaction, as_json
from jobshape._queue.store.dialects.base import Dialect

BATCH = 1000  # How many keys one review looks at, and about how many runs it unparks.
_MOST_PARKED_AT_ONCE = sa.literal_column("5000", sa.Integer)
_LIMITED_BY = runs.c["handle", "job", "digest", "scope", "concurrency_key"]
_RUNNING = sa.select(*_LIMITED_BY).where(runs.c.worker.is_not(None))
_NEXT = "SELECT min(parked) FROM jobshape_runs WHERE parked IS NOT NULL AND parked > "
_KEYS = sa.text(
    f"WITH RECURSIVE found(name) AS (SELECT ({_NEXT}:after) UNION ALL"
    f" SELECT ({_NEXT}found.name) FROM found WHERE found.name IS NOT NULL)"
    " SELECT name FROM found LIMIT :count"
)


def for_claim(query: Query) -> Query:
    """Lock the free runs that a query finds, with FOR NO KEY UPDATE.

    Callers' transactions use FOR UPDATE, so a worker can tell their locks from another worker's.
    """
    return query.with_for_update(skip_locked=True, key_share=True, of=runs)


def after_workers(query: Query) -> Query:
    """Lock the runs that a query finds, waiting for workers but skipping those of callers.

    Only FOR UPDATE conflicts with the first lock, which then keeps callers off during the wait.
    """
    ids = query.with_only_columns(runs.c.id).order_by(None)
    free = ids.with_for_update(skip_locked=True, read=True, key_share=True).cte()
    is_free = runs.c.id.in_(sa.select(free.prefix_with("MATERIALIZED").c.id))
    return query.where(is_free).with_for_update(key_share=True, of=runs)


def try_lock(transaction: Transaction, keys: Collection[str]) -> set[str]:
    """Lock the keys that are free until the transaction ends, and return those."""
    locked = transaction.dialect.try_lock(transaction.connection, set(map(group_of, keys)))
    return {key for key in keys if group_of(key) in locked}


def running(transaction: Transaction, jobs: Collection[str]) -> Sequence[Any]:
    """Return what the limits need to know of each running run of these jobs."""
    return transaction.select_among(_RUNNING, runs.c.job, jobs)


def parked_keys(transaction: Transaction, after: str) -> list[str]:
    """Return the next batch of keys under which runs are parked, reading one run of each."""
    found = transaction.execute(_KEYS, {"after": after, "count": BATCH}).scalars()
    return [key for key in found if key]


def share(counts: Mapping[str, int]) -> int:
    """Return how many runs of each key a review should read, given how many each has room for."""
    return min(max(counts.values()), max(10, BATCH // len(counts)))


def first_of_each(
    dialect: Dialect, column: sa.Column[Any], *which: Any, shares_lock: bool = False
) -> Query:
    """Select and lock the first `count` runs in queue order for each key in `among`."""
    keys, names = dialect.items(), ("id", "handle", "priority", "run_at", "parked")
    first = sa.select(*runs.c[names]).where(column == keys.c.value, *which).order_by(*QUEUE_ORDER)
    first = first.limit(sa.bindparam("count", type_=sa.Integer))
    first = first.with_for_update(skip_locked=True, key_share=True, read=shares_lock, of=runs)
    join, found = dialect.join_each(keys, first, runs)
    return sa.select(keys.c.value.label("key"), *found.c[names]).select_from(join)


def park_lines(transaction: Transaction, keys: Sequence[str], but: Collection[str]) -> None:
    """Park a batch of the waiting runs that have these concurrency keys, except those in `but`."""
    given = {"among": as_json(keys), "but": as_json(but)}
    transaction.execute(_park_lines(transaction.dialect), given)
    transaction.keys_to_review.update(keys)


def unpark(transaction: Transaction, handles: Sequence[str]) -> None:
    if handles:
        transaction.execute(_unpark(transaction.dialect), {"among": as_json(handles)})
        transaction.notify()


def unpark_first(
    transaction: Transaction, counts: Mapping[str, int], digests: Collection[str] | None = None
) -> None:
    """Unpark the given number of runs of each key, choosing among those with `digests` if given."""
    if left := +Counter(counts):
        given = {"among": as_json(left), "digests": as_json(list(digests or ()))}
        query, handles = _first_parked(transaction.dialect, digests is not None), []
        for key, handle in transaction.execute(query, {**given, "count": max(left.values())}):
            left[key] -= 1
            handles += [handle] if left[key] >= 0 else []
        unpark(transaction, handles)


def make_room(transaction: Transaction, left: Mapping[str, int]) -> None:
    """Unpark a run for each one that has left a key. `left` has their number, by key."""
    transaction.keys_to_review |= left.keys() - try_lock(transaction, left)
    unpark_first(transaction, left)


@cache
def _first_parked(dialect: Dialect, by_digest: bool) -> Query:
    which = [dialect.is_among(runs.c.digest, "digests")] if by_digest else []
    run = first_of_each(dialect, runs.c.parked, IS_PARKED, *which).subquery().c
    return sa.select(run.key, run.handle).order_by(run.priority.desc(), run.run_at, run.id)


def _set_parked(chosen: Query, value: Any) -> sa.Executable:
    # Without MATERIALIZED, the planner might run the selection again for each row.
    free = for_claim(chosen).cte().prefix_with("MATERIALIZED")
    update = runs.update().where(runs.c.id.in_(sa.select(free.c.id)))
    return update.values(parked=value, sent_at=sa.null())


@cache
def _park_lines(dialect: Dialect) -> sa.Executable:
    has_key, is_kept = (
        dialect.is_among(runs.c.concurrency_key),
        sa.select(dialect.items("but").c.value),
    )
    chosen = sa.select(runs.c.id).where(has_key, IS_IN_LINE, runs.c.handle.not_in(is_kept))
    # The order makes the planner use the index of lines, and not that of all due runs.
    chosen = chosen.order_by(runs.c.concurrency_key, *QUEUE_ORDER)
    return _set_parked(chosen.limit(_MOST_PARKED_AT_ONCE), runs.c.concurrency_key)


@cache
def _unpark(dialect: Dialect) -> sa.Executable:
    return _set_parked(sa.select(runs.c.id).where(dialect.is_among(runs.c.handle)), sa.null())
