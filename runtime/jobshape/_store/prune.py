"""Deletes runs that ended long ago, with their inputs and events, a batch at a time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from datetime import datetime, timedelta
from functools import partial

import sqlalchemy as sa

from jobshape._records import Pruned
from jobshape._store import cursors, tables
from jobshape._store.database import Database, Transaction
from jobshape._store.filters import Condition
from jobshape._store.reads import EVENTS
from jobshape._store.tables import answers, events, runs
from jobshape.table import HANDLE

_BATCH = 500


def prune(
    database: Database,
    which: Condition,
    older_than: timedelta,
    ignored: Collection[str],
    *,
    dry_run: bool,
) -> Pruned:
    if not isinstance(older_than, timedelta) or older_than < timedelta(0):
        raise ValueError("older_than should be a timedelta that is not negative")
    cutoff = database.read(lambda transaction: transaction.now) - min(
        older_than, timedelta(days=365_000)
    )
    old, after = which & (runs.c.ended_at <= cutoff), 0
    pruned, held_back = 0, Counter[str]()
    while found := database.write(
        partial(_prune_some, which=old & (runs.c.id > after), ignored=ignored, dry_run=dry_run)
    ):
        after, number, held = found
        pruned += number
        held_back += held
    if not dry_run:
        database.write(partial(_sweep, cutoff=cutoff))
    return Pruned(pruned, dict(held_back))


def _prune_some(
    transaction: Transaction, which: Condition, ignored: Collection[str], *, dry_run: bool
) -> tuple[int, int, Counter[str]] | None:
    known = tables.input_tables
    query = sa.select(runs.c.id, runs.c.handle, known.c.name).join_from(
        runs, known, (known.c.job == runs.c.job) & (known.c.version == runs.c.version)
    )
    rows = transaction.execute(
        query.where(which).order_by(runs.c.id).limit(_BATCH).with_for_update(of=runs)
    ).all()
    if not rows:
        return None
    doomed = {row.handle: row.name for row in rows}
    logged = (
        sa.select(events.c.handle)
        .select_from(EVENTS)
        .where(events.c.handle.in_(list(doomed)))
        .distinct()
    )
    held_back = Counter[str]()
    for name, unseen in cursors.unseen(
        transaction, tables.callbacks.c.name.not_in(ignored)
    ).items():
        for handle in transaction.execute(logged.where(unseen)).scalars():
            held_back[name] += 1
            doomed.pop(handle, None)
    if not dry_run:
        for name in set(doomed.values()):
            table = sa.table(sa.quoted_name(name, True), sa.column(HANDLE))
            if sa.inspect(transaction.connection).has_table(name):  # A retired one may be dropped.
                transaction.execute(table.delete().where(table.c[HANDLE].in_(doomed)))
        for own in (events, tables.targets, runs):
            transaction.execute(own.delete().where(own.c.handle.in_(doomed)))
    return rows[-1].id, len(doomed), held_back


def _sweep(transaction: Transaction, cutoff: datetime) -> None:
    """An idempotency key lasts as long as any of the runs that answered it."""
    keys = sa.select(answers.c.key).correlate(None)
    dead = keys.except_(keys.join(runs, runs.c.handle == answers.c.handle))
    transaction.execute(answers.delete().where(answers.c.key.in_(dead)))
    ticks = tables.ticks
    is_gone = ~sa.exists().where(runs.c.handle == ticks.c.handle)
    transaction.execute(ticks.delete().where(ticks.c.due <= cutoff, is_gone))
    locks = tables.locks
    unused = sa.select(locks.c.key).where(
        locks.c.used_at < min(cutoff, transaction.now - timedelta(days=1))
    )
    transaction.execute(
        locks.delete().where(locks.c.key.in_(unused.with_for_update(skip_locked=True)))
    )
