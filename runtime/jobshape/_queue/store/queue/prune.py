"""Deletes runs that ended long ago, with their inputs and events, a batch at a time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection
from datetime import datetime, timedelta
from functools import partial
from typing import TypeVar

import sqlalchemy as sa

from jobshape._log import log
from jobshape._queue.store.connections import failures
from jobshape._queue.store.counts import changes as counts
from jobshape._queue.store.db import tables
from jobshape._queue.store.db.tables import answers, dependencies, events, runs
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.events import callbacks
from jobshape._queue.store.query.filters import Condition, in_scope
from jobshape._queue.store.query.reads import EVENTS
from jobshape._queue.store.store import Store
from jobshape._records import Pruned, Scope
from jobshape.table import HANDLE

T = TypeVar("T")

_BATCH, _GENTLE_BATCH = 500, 100
# SQLite lets a key refer to columns that are not unique, and then fails each delete with this.
_INVALID_KEY = "foreign key mismatch"


def prune(
    store: Store,
    job: str | None,
    scope: Scope,
    older_than: timedelta,
    ignored: Collection[str],
    *,
    dry_run: bool,
    stop: Callable[[], bool] | None = None,
) -> Pruned:
    """Delete old runs, except those that a callback not in `ignored` still needs.

    With `stop`, the batches are smaller and skip locked runs, and `stop` is asked after each.
    """
    if not isinstance(older_than, timedelta) or older_than < timedelta(0):
        raise ValueError("older_than should be a timedelta that is not negative")
    database = store.database
    which = in_scope(scope, by_index=True) & (sa.true() if job is None else runs.c.job == job)
    cutoff = store.now() - min(older_than, timedelta(days=365_000))
    old, after = which & (runs.c.ended_at <= cutoff), 0
    # Without this bound, the last batch would read all newer runs while it holds SQLite's lock.
    last = database.read(lambda t: t.execute(sa.select(sa.func.max(runs.c.id)).where(old)).scalar())
    pruned, held_back, refused = 0, Counter[str](), Counter[str]()
    size = full_size = _GENTLE_BATCH if stop else _BATCH
    kept = database.read(lambda t: _needed_for_retries(t, old, cutoff)) if last else set()
    prune_some = partial(
        _prune_some,
        cutoff=cutoff,
        ignored=ignored,
        kept=kept,
        dry_run=dry_run,
        is_gentle=bool(stop),
    )
    while last:
        rest = old & (runs.c.id > after) & (runs.c.id <= last)
        try:
            work = partial(prune_some, which=rest, limit=size)
            found = database.write(partial(_with_foreign_keys, work))
        except sa.exc.DBAPIError as error:
            if not (failures.is_rejection(error) or _INVALID_KEY in failures.first_line(error)):
                raise
            # A user's foreign key or trigger protects a run. Smaller batches single that run out.
            if size == 1:
                refused[failures.first_line(error)] += 1
                after = database.read(partial(_first_id, which=rest)) or last
            size = max(1, size // 4)
        else:
            if not found:
                break
            after, number, held = found
            pruned += number
            held_back += held
            size = min(2 * size, full_size)
        if stop and stop():
            break
    if refused:
        message = "Kept %d old runs that the database refuses to delete: %s"
        log.warning(message, refused.total(), refused.most_common(1)[0][0])
    if not dry_run:
        for each in store.observers:
            store.write(each.on_prune, job, scope, cutoff)
        database.write(partial(_sweep, cutoff=cutoff))
    return Pruned(pruned, dict(held_back))


def _with_foreign_keys(work: Callable[[Transaction], T], transaction: Transaction) -> T:
    """Run `work` as a whole transaction, with users' foreign keys enforced on SQLite too."""
    with transaction.dialect.enforcing_foreign_keys(transaction.connection):
        return work(transaction)


def _first_id(transaction: Transaction, which: Condition) -> int | None:
    query = sa.select(runs.c.id).where(which).order_by(runs.c.id).limit(1)
    return transaction.execute(query).scalar()


def _prune_some(
    transaction: Transaction,
    which: Condition,
    limit: int,
    cutoff: datetime,
    ignored: Collection[str],
    kept: Collection[str],
    *,
    dry_run: bool,
    is_gentle: bool,
) -> tuple[int, int, Counter[str]] | None:
    """Prune one batch. Return its last id, the number deleted and those held back, or None."""
    known = tables.input_tables
    query = sa.select(runs.c.id, runs.c.handle, known.c.name).join_from(
        runs, known, (known.c.job == runs.c.job) & (known.c.version == runs.c.version)
    )
    query = query.where(which).order_by(runs.c.id).limit(limit)
    rows = transaction.execute(query.with_for_update(of=runs, skip_locked=is_gentle)).all()
    if not rows:
        return None
    doomed = {row.handle: row.name for row in rows if row.handle not in kept}
    for handle in _still_needed(transaction, list(doomed), cutoff):
        del doomed[handle]
    logged = sa.select(events.c.handle).select_from(EVENTS).where(events.c.handle.in_(list(doomed)))
    held_back = Counter[str]()
    for name, unseen in callbacks.unseen(transaction, ignored).items():
        for handle in transaction.execute(logged.where(unseen).distinct()).scalars():
            held_back[name] += 1
            doomed.pop(handle, None)
    if not dry_run:
        for name in set(doomed.values()):
            table = sa.table(sa.quoted_name(name, True), sa.column(HANDLE))
            if sa.inspect(transaction.connection).has_table(name):  # A retired one may be dropped.
                transaction.execute(table.delete().where(table.c[HANDLE].in_(doomed)))
        counts.remove(transaction, list(doomed))
        for own in (events, tables.targets, dependencies, runs):
            transaction.execute(own.delete().where(own.c.handle.in_(doomed)))
    return rows[-1].id, len(doomed), held_back


def _has_follow_up(cutoff: datetime, *which: Condition) -> Condition:
    """Match the links whose follow-up is unfinished, or is recent and could still be retried."""
    can_retry = (runs.c.status != "delivered") & runs.c.retried_as.is_(None)
    needs = runs.c.ended_at.is_(None) | (can_retry & (runs.c.ended_at > cutoff))
    return sa.exists().where(runs.c.handle == dependencies.c.handle, needs, *which)


def _still_needed(transaction: Transaction, handles: list[str], cutoff: datetime) -> set[str]:
    """Return the runs whose follow-up is unfinished, or is recent and could still be retried."""
    query = sa.select(dependencies.c.predecessor).distinct()
    query = query.where(dependencies.c.predecessor.in_(handles), _has_follow_up(cutoff))
    return set(transaction.execute(query).scalars())


def _needed_for_retries(transaction: Transaction, old: Condition, cutoff: datetime) -> set[str]:
    """Return the old runs without which the retry of a recent follow-up could never start.

    That retry waits for each predecessor's latest retry, and a predecessor that has yet to be
    retried needs its own predecessors for that.
    """
    named = sa.select(dependencies.c.predecessor.label("handle"))
    named = named.where(_has_follow_up(cutoff, runs.c.waiting_for > 0))
    needed = named.cte("needed", recursive=True)
    is_own = (dependencies.c.handle == runs.c.handle) & runs.c.retried_as.is_(None)
    further = sa.select(sa.func.coalesce(runs.c.retried_as, dependencies.c.predecessor))
    further = further.join_from(needed, runs, runs.c.handle == needed.c.handle)
    needed = needed.union(
        further.outerjoin(dependencies, is_own).where(runs.c.status != "delivered")
    )
    query = sa.select(runs.c.handle).where(runs.c.handle.in_(sa.select(needed)), old)
    return set(transaction.execute(query).scalars())


def _sweep(transaction: Transaction, cutoff: datetime) -> None:
    """Delete what belongs to no run: counts and idempotency keys of pruned runs, and idle locks."""
    counts.drop_zeros(transaction)
    keys = sa.select(answers.c.key).correlate(None)
    dead = keys.except_(keys.join(runs, runs.c.handle == answers.c.handle))
    transaction.execute(answers.delete().where(answers.c.key.in_(dead)))
    locks = tables.locks
    unused = sa.select(locks.c.key).where(
        locks.c.used_at < min(cutoff, transaction.now - timedelta(days=1))
    )
    transaction.execute(
        locks.delete().where(locks.c.key.in_(unused.with_for_update(skip_locked=True)))
    )
