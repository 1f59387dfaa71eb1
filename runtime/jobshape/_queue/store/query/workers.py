"""Reads the live workers, and with them why pending runs wait."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from jobshape._queue.catalog import Catalog
from jobshape._queue.rules import waiting
from jobshape._queue.rules.limits import job_key
from jobshape._queue.store.counts import totals
from jobshape._queue.store.db.tables import IS_IN_LINE, QUEUE_ORDER, pauses, runs, workers
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.query.filters import in_scope
from jobshape._records import Scope, Waiting, WorkerInfo

# The columns of a run that `why_waiting` reads, besides its handle.
WAITING_COLUMNS = (
    *runs.c["job", "digest", "stranded", "waiting_for", "run_at", "parked", "concurrency_key"],
    runs.c.status.label("run_status"),
)

_MAX_HOLDERS = 10
_LIVE = workers.select().where(workers.c.expires_at > sa.bindparam("now"))
_PAUSED = sa.select(pauses.c.job)
_RUNNING = sa.select(*runs.c["worker", "job", "concurrency_key"]).where(runs.c.worker.is_not(None))


def _live(transaction: Transaction) -> Sequence[Any]:
    return transaction.execute(_LIVE, {"now": transaction.now}).all()


def _abilities(transaction: Transaction) -> list[waiting.LiveWorker]:
    rows = _live(transaction)
    return [waiting.LiveWorker(row.max_running or {}, set(row.digests)) for row in rows]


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
    queue = _queue_state(transaction, pending.values())
    return {
        handle: waiting.reason(row, catalog.reader(row.job, row.digest), queue)
        for handle, row in pending.items()
    }


def _queue_state(transaction: Transaction, pending: Iterable[Any]) -> waiting.QueueState:
    live, running = _abilities(transaction), Counter[str]()
    has_job_limit = any(most for worker in live for most in worker.jobs.values())
    if has_job_limit or any(row.concurrency_key for row in pending):
        for row in transaction.execute(_RUNNING):
            running.update(filter(None, (row.job, row.concurrency_key)))
    paused = set(transaction.execute(_PAUSED).scalars())
    return waiting.QueueState(transaction.now, paused, live, running)


def held_by(transaction: Transaction, catalog: Catalog, run: Any, scope: Scope) -> tuple[str, ...]:
    """Return some of a scope's runs that use up the limit for which a run waits."""
    queue = _queue_state(transaction, [run])
    key = waiting.full_limit(run, catalog.reader(run.job, run.digest), queue)
    is_same = runs.c.job == run.job if key == job_key(run.job) else runs.c.concurrency_key == key
    others = sa.select(runs.c.handle).where(is_same, in_scope(scope))
    running = sorted(transaction.execute(others.where(runs.c.worker.is_not(None))).scalars())
    if running or key == job_key(run.job):
        return tuple(running[:_MAX_HOLDERS])
    # A run that has been given a key's free place keeps it while it waits for a worker's slot.
    in_line = others.where(IS_IN_LINE).order_by(*QUEUE_ORDER).limit(_MAX_HOLDERS)
    return tuple(transaction.execute(in_line).scalars())


def without_worker(transaction: Transaction, scope: Scope) -> Counter[tuple[str, int]]:
    """Count the pending runs that no live worker can run, by job and version."""
    live, found = _abilities(transaction), Counter[tuple[str, int]]()
    counted = totals.by_keys(transaction, "runs", scope, ("job", "version", "digest"))
    for (job, version, digest, status), number in counted.items():
        if status == "pending" and not any(worker.can_run(job, digest) for worker in live):
            found[job, version] += number
    return found
