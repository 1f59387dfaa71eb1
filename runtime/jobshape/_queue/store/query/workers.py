"""Reads the live workers, and with them why pending runs wait."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from jobshape._queue.catalog import Catalog
from jobshape._queue.rules import waiting
from jobshape._queue.store.db.tables import pauses, runs, workers
from jobshape._queue.store.db.transaction import Transaction
from jobshape._records import Waiting, WorkerInfo

# The columns of a run that `why_waiting` reads, besides its handle.
WAITING_COLUMNS = (
    *runs.c["job", "digest", "stranded", "waiting_for", "run_at", "parked", "concurrency_key"],
    runs.c.status.label("run_status"),
)

_LIVE = workers.select().where(workers.c.expires_at > sa.bindparam("now"))
_PAUSED = sa.select(pauses.c.job)
_RUNNING = sa.select(*runs.c["worker", "job", "concurrency_key"]).where(runs.c.worker.is_not(None))


def _live(transaction: Transaction) -> Sequence[Any]:
    return transaction.execute(_LIVE, {"now": transaction.now}).all()


def describe(transaction: Transaction) -> list[WorkerInfo]:
    """Return the workers whose lease has not expired, by host and process."""
    running, found = Counter(transaction.execute(_RUNNING).scalars()), []
    for row in _live(transaction):
        host, _, pid = row.id.rpartition(":")[0].rpartition(":")
        found.append(
            WorkerInfo(
                id=row.id,
                host=host,
                pid=int(pid) if pid.isdecimal() else 0,
                jobs=tuple(sorted(row.max_running or ())),
                slots=row.slots,
                running=running[row.id],
                abandoned_threads=row.abandoned_threads,
                started_at=row.started_at or row.renewed_at,
                renewed_at=row.renewed_at,
            )
        )
    return sorted(found, key=lambda each: (each.host, each.pid, each.started_at))


def readable_digests(transaction: Transaction) -> set[str]:
    """Return the digests of the revisions that some live worker can read."""
    return {digest for row in _live(transaction) for digest in row.digests}


def why_waiting(
    transaction: Transaction, catalog: Catalog, rows: Sequence[Any]
) -> dict[str, Waiting | None]:
    """Return why each pending run among the rows waits, by handle."""
    if not (pending := {row.handle: row for row in rows if row.run_status == "pending"}):
        return {}
    live = [
        waiting.LiveWorker(row.max_running or {}, set(row.digests)) for row in _live(transaction)
    ]
    running = Counter[str]()
    has_job_limit = any(most for worker in live for most in worker.jobs.values())
    if has_job_limit or any(row.concurrency_key for row in pending.values()):
        for row in transaction.execute(_RUNNING):
            running.update(filter(None, (row.job, row.concurrency_key)))
    paused = set(transaction.execute(_PAUSED).scalars())
    queue = waiting.QueueState(transaction.now, paused, live, running)
    return {
        handle: waiting.reason(row, catalog.reader(row.job, row.digest), queue)
        for handle, row in pending.items()
    }
