"""One lease covers all of a worker's claims, so renewing it never waits for a run's lock."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from datetime import timedelta

import sqlalchemy as sa

from jobshape._rules import lifecycle
from jobshape._rules.lifecycle import RunState
from jobshape._store.db.database import Transaction
from jobshape._store.db.tables import IS_DELAYED, callbacks, events, runs, workers
from jobshape._store.queue.changes import SELECT_RUNS, Changes, load_runs

_CLOCK_TOLERANCE = timedelta(minutes=1)
_RENEW = workers.update().where(workers.c.id == sa.bindparam("worker"))


def open_lease(
    transaction: Transaction,
    worker: str,
    lease: timedelta,
    callbacks: Collection[str] = (),
    digests: Collection[str] = (),
) -> None:
    times = {"renewed_at": transaction.now, "expires_at": transaction.now + lease}
    abilities = {"callbacks": sorted(callbacks), "digests": sorted(digests)}
    transaction.execute(
        workers.insert(), {"id": worker, "abandoned_threads": 0, **times, **abilities}
    )


def renew_lease(
    transaction: Transaction, worker: str, lease: timedelta, abandoned_threads: int = 0
) -> bool:
    """False if another worker has ended it. While this transaction lasts, none can."""
    times = {"renewed_at": transaction.now, "expires_at": transaction.now + lease}
    values = {"worker": worker, "abandoned_threads": abandoned_threads, **times}
    return bool(transaction.execute(_RENEW, values).rowcount)


def abandoned_threads(transaction: Transaction) -> int:
    total = sa.select(sa.func.sum(workers.c.abandoned_threads))
    return int(
        transaction.execute(total.where(workers.c.expires_at > transaction.now)).scalar() or 0
    )


def end_backoffs_from_the_future(transaction: Transaction) -> int:
    """End the backoffs that began while the clock was ahead. Return how many there were."""
    is_future = events.c.at > transaction.now + _CLOCK_TOLERANCE
    began_later = sa.exists().where(events.c.handle == runs.c.handle, is_future)
    waiting = sa.select(runs.c.id).where(IS_DELAYED, runs.c.claims > 0, began_later)
    update = runs.update().where(runs.c.id.in_(waiting.with_for_update(skip_locked=True, of=runs)))
    return transaction.execute(update.values(run_at=transaction.now)).rowcount


def close_lease(transaction: Transaction, worker: str) -> None:
    transaction.execute(workers.delete().where(workers.c.id == worker))
    transaction.notify()


def reclaim(transaction: Transaction) -> list[RunState]:
    """Ends expired leases, and takes back the runs that have no lease any more."""
    expired = sa.select(workers.c.id).where(
        (workers.c.expires_at < transaction.now)
        | (workers.c.renewed_at > transaction.now + _CLOCK_TOLERANCE)  # The clock was set back.
    )
    transaction.execute(
        workers.delete().where(workers.c.id.in_(expired.with_for_update(skip_locked=True)))
    )
    orphaned = SELECT_RUNS.where(
        runs.c.worker.is_not(None), runs.c.worker.not_in(sa.select(workers.c.id))
    )
    company = Counter(run.worker for run in load_runs(transaction, orphaned))
    if not company:
        return []
    found = load_runs(
        transaction, orphaned.where(runs.c.worker.in_(company)).with_for_update(skip_locked=True)
    )
    company.update(
        transaction.execute(sa.select(callbacks.c.worker).where(callbacks.c.is_calling)).scalars()
    )
    changes = Changes(transaction)
    for run in found:
        changes.move(*lifecycle.crash(run, transaction.now, alone=company[run.worker] == 1))
    changes.save()
    return found
