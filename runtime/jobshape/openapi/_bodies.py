"""The response bodies that are not records of the runtime. `_responses.py` describes each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal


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
