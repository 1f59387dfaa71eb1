"""Typed background jobs, each with exactly one recorded ending."""

import importlib
from typing import TYPE_CHECKING, Any

from jobshape._context import Cancelled, Context, Degraded, Fail, GiveUp, RetryAfter
from jobshape._errors import (
    ArchiveUnavailable,
    GateRefused,
    IdempotencyConflict,
    TableMismatch,
    UnstorableValue,
    WorkerExhausted,
)
from jobshape._job import Job
from jobshape._log import LogFilter
from jobshape._records import (
    ALL_SCOPES,
    Assignment,
    Attempt,
    Callback,
    Enqueued,
    Entry,
    Event,
    Migrated,
    News,
    Notice,
    Page,
    Progress,
    Pruned,
    Run,
    RunCount,
    RunEntry,
    Schedule,
    Scope,
    Status,
    Stranded,
    Summary,
    TargetState,
    Tick,
    Upgraded,
    is_scope,
)

if TYPE_CHECKING:
    from jobshape._app import App
    from jobshape._store import is_outage
else:
    _LAZY = {"App": "jobshape._app", "is_outage": "jobshape._store"}

    def __getattr__(name: str) -> Any:
        """Import the App on first use, so that importing a model does not load SQLAlchemy."""
        if name not in _LAZY:
            raise AttributeError(f"module 'jobshape' has no attribute {name!r}")
        return getattr(importlib.import_module(_LAZY[name]), name)


__all__ = [
    "ALL_SCOPES",
    "App",
    "ArchiveUnavailable",
    "Assignment",
    "Attempt",
    "Callback",
    "Cancelled",
    "Context",
    "Degraded",
    "Enqueued",
    "Entry",
    "Event",
    "Fail",
    "GateRefused",
    "GiveUp",
    "IdempotencyConflict",
    "Job",
    "LogFilter",
    "Migrated",
    "News",
    "Notice",
    "Page",
    "Progress",
    "Pruned",
    "RetryAfter",
    "Run",
    "RunCount",
    "RunEntry",
    "Schedule",
    "Scope",
    "Status",
    "Stranded",
    "Summary",
    "TableMismatch",
    "TargetState",
    "Tick",
    "UnstorableValue",
    "Upgraded",
    "WorkerExhausted",
    "is_outage",
    "is_scope",
]
