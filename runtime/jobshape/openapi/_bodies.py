"""The response bodies that are not records of the runtime. `_responses.py` describes each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from jobshape import Callback, Enqueued, FailureGroup, Schedule, WorkerInfo


@dataclass(frozen=True)
class Accepted:
    assignments: Sequence[Enqueued[Any]]


@dataclass(frozen=True)
class Changed:
    handles: Sequence[str]


@dataclass(frozen=True)
class ErrorDetail:
    source: Literal["body", "query", "header"]
    path: Sequence[str | int]
    type: str
    message: str


@dataclass(frozen=True)
class Problem:
    type: str
    title: str
    status: int
    detail: str
    errors: Sequence[ErrorDetail]


@dataclass(frozen=True)
class Failures:
    groups: Sequence[FailureGroup]


@dataclass(frozen=True)
class EndingCounts:
    delivered: int = 0
    degraded: int = 0
    cancelled: int = 0
    failed: int = 0


@dataclass(frozen=True)
class JobState:
    job: str
    paused: bool
    pending: int
    running: int
    due_since: datetime | None
    endings: Sequence[EndingCounts]


@dataclass(frozen=True)
class Overview:
    at: datetime
    since: datetime
    jobs: Sequence[JobState]


@dataclass(frozen=True)
class Paused:
    paused: bool


@dataclass(frozen=True)
class Workers:
    workers: Sequence[WorkerInfo]


@dataclass(frozen=True)
class Callbacks:
    callbacks: Sequence[Callback]


@dataclass(frozen=True)
class Replayed:
    events: int


@dataclass(frozen=True)
class Schedules:
    schedules: Sequence[Schedule]
