"""Typed background jobs, each with exactly one recorded ending."""

from typing import TYPE_CHECKING, Any

from jobshape._context import Cancelled, Context, Degraded, GiveUp
from jobshape._errors import (
    GateRefused,
    IdempotencyConflict,
    TableMismatch,
    UnstorableValue,
    WorkerExhausted,
)
from jobshape._job import Job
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

    def __getattr__(name: str) -> Any:
        """Import the App on first use, so that importing a model does not load SQLAlchemy."""
        if name == "is_outage":
            from jobshape._store import is_outage

            return is_outage
        if name != "App":
            raise AttributeError(f"module 'jobshape' has no attribute {name!r}")
        from jobshape._app import App

        return App


__all__ = [
    "ALL_SCOPES",
    "App",
    "Assignment",
    "Attempt",
    "Callback",
    "Cancelled",
    "Context",
    "Degraded",
    "Enqueued",
    "Entry",
    "Event",
    "GateRefused",
    "GiveUp",
    "IdempotencyConflict",
    "Job",
    "Migrated",
    "News",
    "Notice",
    "Page",
    "Progress",
    "Pruned",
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
