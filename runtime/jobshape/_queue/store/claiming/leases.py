"""Stores workers' leases. One covers all of a worker's claims, so no run's lock delays renewal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta

import sqlalchemy as sa

from jobshape._log import log
from jobshape._queue.rules import lifecycle
from jobshape._queue.rules.leases import CLOCK_TOLERANCE, Renewal
from jobshape._queue.rules.lifecycle import NewEvent, RunState
from jobshape._queue.store.db.tables import IS_DELAYED, callbacks, events, runs, workers
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.queue.changes import SELECT_RUNS, Changes, load_runs
from jobshape._queue.store.waiting import followups, parking

_RENEW = workers.update().where(workers.c.id == sa.bindparam("worker"))


def open_lease(
    transaction: Transaction,
    worker: str,
    lease: timedelta,
    callbacks: Collection[str] = (),
    digests: Collection[str] = (),
    jobs: Mapping[str, int | None] | None = None,
    slots: int | None = None,
) -> None:
    """Record a new worker, with its callbacks, its revisions, and each handler's `max_running`."""
    now = transaction.now
    times = {"started_at": now, "renewed_at": now, "expires_at": now + lease}
    abilities = {
        "callbacks": sorted(callbacks),
        "digests": sorted(digests),
        "max_running": dict(jobs or {}),
        "slots": slots,
    }
    transaction.execute(
        workers.insert(), {"id": worker, "abandoned_threads": 0, **times, **abilities}
    )


def renew_lease(transaction: Transaction, renewal: Renewal, now: datetime) -> bool:
    """Extend a lease, or return False if it was ended. No worker can end it during this write."""
    values = {"worker": renewal.worker, "abandoned_threads": renewal.abandoned_threads}
    times = {"renewed_at": now, "expires_at": now + renewal.length}
    return bool(transaction.execute(_RENEW, values | times).rowcount)


def recover(transaction: Transaction, renewal: Renewal) -> list[tuple[RunState, NewEvent]]:
    """Repair what a clock change or a lost worker left behind, and return the reclaimed runs."""
    now = transaction.now
    if renewal.may_be_set_back(now) and (number := end_backoffs_from_the_future(transaction)):
        log.warning("The clock was set back, so %d backoffs were ended early", number)
    return reclaim(transaction) if renewal.reclaim and not renewal.was_interrupted(now) else []


def abandoned_threads(transaction: Transaction) -> int:
    """Return how many hung threads the live workers have in all."""
    total = sa.select(sa.func.sum(workers.c.abandoned_threads))
    return int(
        transaction.execute(total.where(workers.c.expires_at > transaction.now)).scalar() or 0
    )


def end_backoffs_from_the_future(transaction: Transaction) -> int:
    """End the backoffs that began while the clock was ahead. Return how many there were."""
    is_future = events.c.at > transaction.read_clock() + CLOCK_TOLERANCE
    began_later = sa.exists().where(events.c.handle == runs.c.handle, is_future)
    waiting = sa.select(runs.c.id).where(IS_DELAYED, runs.c.claims > 0, began_later)
    update = runs.update().where(runs.c.id.in_(waiting.with_for_update(skip_locked=True, of=runs)))
    return transaction.execute(update.values(run_at=transaction.now)).rowcount


def close_lease(transaction: Transaction, worker: str) -> None:
    """End a worker's lease, and wake the others to take over from it."""
    transaction.execute(workers.delete().where(workers.c.id == worker))
    transaction.notify()


def reclaim(transaction: Transaction) -> list[tuple[RunState, NewEvent]]:
    """End expired leases, and record a crash for each run without one. Return runs and events."""
    _end_lost_leases(transaction)
    orphaned = SELECT_RUNS.where(
        runs.c.worker.is_not(None), runs.c.worker.not_in(sa.select(workers.c.id))
    )
    in_progress = Counter(run.worker for run in load_runs(transaction, orphaned))
    if not in_progress:
        return []
    found = load_runs(
        transaction, parking.for_claim(orphaned.where(runs.c.worker.in_(in_progress)))
    )
    in_progress.update(
        transaction.execute(sa.select(callbacks.c.worker).where(callbacks.c.is_calling)).scalars()
    )
    moves = [lifecycle.crash(r, transaction.now, alone=in_progress[r.worker] == 1) for r in found]
    followups.conclude(Changes(transaction), moves)
    return [(run, events[0]) for run, (_, events) in zip(found, moves, strict=True)]


def _end_lost_leases(transaction: Transaction) -> None:
    """Delete the leases that have expired, or were renewed before the clock was set back."""

    def is_lost(latest: datetime) -> sa.ColumnElement[bool]:
        is_future = workers.c.renewed_at > latest + CLOCK_TOLERANCE
        return (workers.c.expires_at < transaction.now) | is_future

    query = sa.select(workers.c.id).where(is_lost(transaction.now))
    if ids := transaction.execute(query.with_for_update(skip_locked=True)).scalars().all():
        # A live worker may have renewed since `now` was read, so judge by the time after the lock.
        lost = workers.c.id.in_(ids), is_lost(transaction.read_clock())
        transaction.execute(workers.delete().where(*lost))
