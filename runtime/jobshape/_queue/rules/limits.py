"""Names the groups of runs that share a concurrency limit, and decides which of a group may run.

A concurrency key has three parts: the job, a digest of its `x-job.concurrency`, and a digest of the
run's scope and values. The second part shows that a stored key was made under other options.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple

from jsonschema_rs import canonical

from jobshape._job import Job
from jobshape._queue.rules.lifecycle import RunState
from jobshape.model import Concurrency, Model
from jobshape.model._wire import to_wire


def _digest(*parts: Any) -> str:
    return sha256(canonical.json.to_string(list(parts)).encode()).hexdigest()[:32]


@lru_cache(maxsize=1024)
def _prefix(job: str, concurrency: Concurrency) -> str:
    return f"{job}:{_digest(list(concurrency.by), concurrency.limit)[:8]}:"


def concurrency_key(job: Job[Any, Any], scope: str, model: Model | None) -> str | None:
    """Return an input's key, or None if the job has no limit. An absent value counts as null."""
    if job.concurrency is None:
        return None
    wire = {} if model is None else to_wire(model)[0]
    values = [wire.get(name) for name in job.concurrency.by]
    return _prefix(job.name, job.concurrency) + _digest(scope, values)


def is_current(job: Job[Any, Any], key: str | None) -> bool:
    """Return whether a stored key was made under the job's present options."""
    if job.concurrency is None or key is None:
        return job.concurrency is None and key is None
    return key.startswith(_prefix(job.name, job.concurrency))


def job_key(job: str) -> str:
    """Return the key under which runs wait for their handler's `max_running`."""
    return f"{job}::"


def job_of(key: str) -> str:
    return key.rsplit(":", 2)[0]


def group_of(key: str) -> str:
    """Return the part of a key that stays the same when a limit changes or a field is renamed."""
    job, _, values = key.rsplit(":", 2)
    return f"{job}:{values}"


def uses_room(run: RunState) -> bool:
    """Return whether a run is running, or is in line to start. Parked runs may wait behind it."""
    is_held_back = run.parked == run.concurrency_key or run.stranded or run.waiting_for
    return run.status == "running" or (run.status == "pending" and run.is_due and not is_held_back)


class Division(NamedTuple):
    """How the waiting runs of one key are divided."""

    first: list[str]  # The handles of the runs that may start.
    is_full: bool  # Whether other runs remain, and must be parked.


def divide(waiting: Sequence[str], running: int, limit: int) -> Division:
    """Give a key's free room to its first waiting runs, which are listed in queue order."""
    room = max(0, limit - running)
    return Division(list(waiting[:room]), len(waiting) > room)
