"""Names the groups of runs that share a limit.

A key has three parts: the job, a digest of the fields that the limit groups by, and a digest of the
run's scope and values. The second part shows that a stored key was made under other options.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from jobshape._job import Job
from jobshape._queue.rules.lifecycle import RunState
from jobshape._queue.rules.requests import short_digest
from jobshape.model import Concurrency, Model, Rate
from jobshape.model._wire import to_wire

_RATE = "rate "
_SPELLED = {"uuid", "date-time", "decimal", "timedelta", "time"}  # One value has several texts.


@lru_cache(maxsize=1024)
def prefix(job: str, limit: Concurrency | Rate) -> str:
    """Return the first two parts of a limit's keys. They stay the same if its number changes."""
    kind = _RATE if isinstance(limit, Rate) else ""
    return f"{job}:{kind}{short_digest(list(limit.by))[:8]}:"


def key_of(job: Job[Any, Any], limit: Concurrency | Rate, scope: str, model: Model | None) -> str:
    """Return an input's key under one of its job's limits. An absent value counts as null."""
    wire = to_wire(model)[0] if model is not None and limit.by else {}
    for column in job.storage.columns:
        if column.kind in _SPELLED and (name := column.property_name) in limit.by:
            text = column.decode(column.encode(wire.get(name)))
            # A decimal's cell keeps its trailing zeros.
            wire[name] = text.rstrip("0").rstrip(".") if text and "." in text else text
    return prefix(job.name, limit) + short_digest(scope, [wire.get(name) for name in limit.by])


def concurrency_key(job: Job[Any, Any], scope: str, model: Model | None) -> str | None:
    """Return the key that is stored with a run, or None if its job has no such limit."""
    return key_of(job, job.concurrency, scope, model) if job.concurrency else None


def starts_in_order(job: Job[Any, Any]) -> bool:
    """Return whether a job's concurrency limit never lets a run pass another of its rate key."""
    return not (job.concurrency and job.rate) or set(job.concurrency.by) <= set(job.rate.by)


def is_current(job: Job[Any, Any], key: str | None) -> bool:
    """Return whether a stored key was made under the job's present options."""
    if job.concurrency is None or key is None:
        return job.concurrency is None and key is None
    return key.startswith(prefix(job.name, job.concurrency))


def job_key(job: str) -> str:
    """Return the key under which runs wait for their handler's `max_running`."""
    return f"{job}::"


def job_of(key: str) -> str:
    return key.rsplit(":", 2)[0]


def prefix_of(key: str) -> str:
    return key[: key.rindex(":") + 1]


def is_rate(key: str) -> bool:
    return key.rsplit(":", 2)[1].startswith(_RATE)


def group_of(key: str) -> str:
    """Return the part of a key that stays the same when a field is renamed."""
    job, _, values = key.rsplit(":", 2)
    return f"{job}:{values}"


def uses_room(run: RunState) -> bool:
    """Return whether a run is running, or is in line to start. Parked runs may wait behind it."""
    is_held_back = run.parked or run.stranded or run.waiting_for
    return run.status == "running" or (run.status == "pending" and run.is_due and not is_held_back)
