"""Says why a pending run does not start."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from jobshape._job import Job
from jobshape._queue.rules.limits import is_rate, job_key
from jobshape._records import Waiting


class LiveWorker(NamedTuple):
    """What one live worker can run."""

    jobs: Mapping[str, int | None]  # The `max_running` of each of its handlers.
    digests: Collection[str]

    def can_run(self, job: str, digest: str) -> bool:
        return job in self.jobs and digest in self.digests


class QueueState(NamedTuple):
    """Everything outside a run that can keep it from starting."""

    now: datetime
    paused: Collection[str]
    workers: Sequence[LiveWorker]
    running: Counter[str]  # The number of running runs, by job and by concurrency key.


def reason(run: Any, reader: Job[Any, Any] | None, queue: QueueState) -> Waiting | None:
    """Return what holds back a pending run, or None if it only waits for a free slot.

    Args:
        run: The run's row.
        reader: The version with which this process reads the run's input, if it has one.
        queue: The state of the queue.
    """
    able = any(worker.can_run(run.job, run.digest) for worker in queue.workers)
    if run.stranded or not (reader or able):
        return "stranded"
    if run.waiting_for:
        return "predecessors"
    if run.job in queue.paused:
        return "paused"
    if run.run_at > queue.now:
        return "delayed"
    if not able:
        return "no worker"
    if run.parked and is_rate(run.parked):
        return "rate"
    return "limit" if full_limit(run, reader, queue) else None


def full_limit(run: Any, reader: Job[Any, Any] | None, queue: QueueState) -> str | None:
    """Return the key of the concurrency limit that holds back a run which a worker could start."""
    concurrency = reader.concurrency if reader else None
    if concurrency and queue.running[run.concurrency_key] >= concurrency.limit:
        return str(run.concurrency_key)
    limits = [w.jobs[run.job] for w in queue.workers if w.can_run(run.job, run.digest)]
    is_job_full = all(most is not None and queue.running[run.job] >= most for most in limits)
    return job_key(run.job) if is_job_full else run.parked or None
