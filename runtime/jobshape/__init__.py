"""Typed background jobs, each with exactly one recorded ending."""

import importlib
from typing import TYPE_CHECKING, Any

from jobshape._context import Cancelled, Context, Degraded, Fail, GiveUp, RetryAfter
from jobshape._errors import (
    ArchiveRefused,
    ArchiveUnavailable,
    GateRefused,
    IdempotencyConflict,
    RetryRefused,
    TableMismatch,
    UnstorableValue,
    WorkerExhausted,
)
from jobshape._job import Job, import_lazily
from jobshape._log import LogFilter
from jobshape._records import (
    ALL_SCOPES,
    REMOVE,
    Assignment,
    Attempt,
    Callback,
    Ending,
    Enqueued,
    Entry,
    Event,
    FailureGroup,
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
    Waiting,
    WorkerInfo,
    is_scope,
)

if TYPE_CHECKING:
    from jobshape._app import App
    from jobshape._queue.store import is_outage
else:
    _LAZY = {"App": "jobshape._app", "is_outage": "jobshape._queue.store"}

    def __getattr__(name: str) -> Any:
        """Import the App on first use, so that importing a model does not load SQLAlchemy."""
        if name not in _LAZY:
            raise AttributeError(f"module 'jobshape' has no attribute {name!r}")
        return getattr(importlib.import_module(_LAZY[name]), name)


__all__ = [
    "ALL_SCOPES",
    "REMOVE",
    "App",
    "ArchiveRefused",
    "ArchiveUnavailable",
    "Assignment",
    "Attempt",
    "Callback",
    "Cancelled",
    "Context",
    "Degraded",
    "Ending",
    "Enqueued",
    "Entry",
    "Event",
    "Fail",
    "FailureGroup",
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
    "RetryRefused",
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
    "Waiting",
    "WorkerExhausted",
    "WorkerInfo",
    "import_lazily",
    "is_outage",
    "is_scope",
]
