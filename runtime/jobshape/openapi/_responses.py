"""The schemas of the server's responses, derived from the types of their records.

The few bodies that are not records of the runtime are declared here too.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from jobshape import (
    Assignment,
    Attempt,
    Callback,
    Enqueued,
    Event,
    FailureGroup,
    Page,
    Progress,
    Run,
    RunEntry,
    Schedule,
    Status,
    Tick,
    WorkerInfo,
)
from jobshape._records import EventKind, Target, TargetState, Waiting, When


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
    without_worker: int
    due_since: datetime | None
    endings: Sequence[EndingCounts]


@dataclass(frozen=True)
class Overview:
    at: datetime
    since: datetime
    jobs: Sequence[JobState]


Schema = dict[str, Any]


_RUN = (
    "handle job version scope status input created_at ended_at stranded "
    "after when waiting_for expires_at dry_run retried_as dismissed waiting cancelling"
)
_TARGET = "target status reason progress attempts"

# Each record's description, and the only fields of it that the server sends. A field that is added
# to a record stays private until it is listed here. Never list `traceback`.
_RECORDS: dict[Any, tuple[str, str]] = {
    Enqueued: ("The assignment for one requested target.", "target handle disposition"),
    Progress: ("What a handler last reported.", "done total message"),
    Attempt: ("One try at one target.", "number started_at ended_at outcome error host pid"),
    Assignment: (
        "One target of a run, with its history.",
        f"{_TARGET} result published unchanged withheld",
    ),
    Run: (
        "A run in full.",
        (
            f"{_RUN} run_at priority trigger schedule retry_of can_retry archived interrupted "
            "held_by assignments"
        ),
    ),
    TargetState: ("The state of one target, without its history.", _TARGET),
    RunEntry: ("A run in a listing.", f"{_RUN} targets"),
    Page: ("Runs, newest first.", "items cursor"),
    Event: ("One entry of a run's log.", "sequence handle target kind at attempt reason"),
    FailureGroup: (
        "The failures of one job that have the same error.",
        "job error key runs targets last_at handle",
    ),
    EndingCounts: (
        "How many runs had each ending in one period.",
        "delivered degraded cancelled failed",
    ),
    JobState: (
        "One job's runs in the caller's scope.",
        "job paused pending running without_worker due_since endings",
    ),
    Overview: ("The state of each job.", "at since jobs"),
    WorkerInfo: (
        "A live worker.",
        "id host pid jobs slots running abandoned_threads started_at renewed_at",
    ),
    Callback: ("How far a callback is behind.", "name waiting retrying failed last_error next_try"),
    Tick: (
        "One time that a schedule was due or was run by hand.",
        "due trigger outcome handle reason",
    ),
    Schedule: (
        "A schedule and its state.",
        (
            "name job scope cadence timezone retired paused next_fire last_fire last_handle "
            "last_status last_created_at runs skipped errors last_tick"
        ),
    ),
    ErrorDetail: ("One thing that is wrong with a request.", "source path type message"),
    Problem: ("An error response, as in RFC 9457.", "type title status detail errors"),
}
# The responses that only wrap one value: the name of its field, its type and its description.
WRAPPERS: dict[str, tuple[str, Any, str]] = {
    "Accepted": ("assignments", list[Enqueued[Any]], "One assignment for each distinct target."),
    "Changed": ("handles", list[str], "The runs that a request changed."),
    "Failures": ("groups", list[FailureGroup], "Groups of failures, largest first."),
    "Paused": ("paused", bool, "Whether the job or schedule is now paused."),
    "Workers": ("workers", list[WorkerInfo], "The live workers."),
    "Callbacks": ("callbacks", list[Callback], "Every callback that the database knows."),
    "Replayed": ("events", int, "How many events will be tried again."),
    "Schedules": ("schedules", list[Schedule], "The schedules in the caller's scope."),
}
_ALIASES: dict[Any, tuple[str, str]] = {
    Status: ("Status", "Pending, running, or one of the four endings."),
    EventKind: ("EventKind", "What happened to an assignment."),
    When: ("When", "All were delivered, all have ended and one failed, or all have ended."),
    Waiting: ("Waiting", "Why a pending run does not start."),
    Target: ("Target", "The target, or null if the job has none."),
}
# The records declare these fields as generic or as Any, but the server's values are narrower.
_FIELD_TYPES = {
    "target": Target,
    "items": list[RunEntry],
    "input": dict | None,
    "result": Any,
    "timezone": str,
}
_FIELD_DESCRIPTIONS = {
    "after": "The runs that this run follows. A listing has only the first ten.",
    "archived": "Whether the run is only in the archive, where nothing can change it.",
    "can_retry": "Whether a retry with the same input can succeed.",
    "cancelling": "Whether the run was cancelled while a target was running, and has not ended.",
    "dismissed": "Whether the run's failure was marked as dealt with.",
    "due_since": "When the longest-waiting pending run became due.",
    "endings": "The endings in 24 equal periods from `since` until now, oldest first.",
    "held_by": "Up to ten runs in the caller's scope that use up the limit that it waits for.",
    "interrupted": "Whether the run was unfinished when its queue in memory was lost.",
    "key": "Pass this as the filter `error` to select the group's runs.",
    "waiting": "Why a pending run does not start, or null if it is only waiting its turn.",
    "without_worker": "How many pending runs no live worker has a handler for, or can read.",
    "withheld": "How many records a dry run would have published.",
    "cursor": "Pass this as `after` for the next page. It is null on the last page.",
    "disposition": "Whether the target got a new run, or joined one.",
    "expires_at": "When the run is cancelled if it has not started.",
    "host": "The worker's machine. It is null unless the caller is an operator.",
    "input": "The input in the run's own version, with secrets redacted; null if unreadable.",
    "pid": "The worker's process id. It is null unless the caller is an operator.",
    "reason": "The latest error, or why the target was not delivered.",
    "stranded": "Why the run's input cannot be upgraded.",
    "trigger": "What asked for the run.",
    "waiting_for": "How many of the runs in `after` this run still waits for.",
    "when": "How the runs in `after` must end for this run to start.",
}
_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}


def ref(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def status_of(returns: str) -> int:
    """Return the HTTP status of a successful response with this schema."""
    return 202 if returns == "Accepted" else 200


def _schema_of(annotation: Any) -> Schema:
    """Return a reference for a type that has a name in the document, and else its schema."""
    if annotation in _ALIASES:
        return ref(_ALIASES[annotation][0])
    record = get_origin(annotation) or annotation
    return ref(record.__name__) if record in _RECORDS else _expand(annotation)


def _expand(annotation: Any) -> Schema:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return {"type": "string", "enum": list(arguments)}
    if origin in (Sequence, list, tuple):
        return {"type": "array", "items": _schema_of(arguments[0])}
    if origin in (Union, UnionType):
        options = list(map(_schema_of, arguments))
        if any("$ref" in each or "enum" in each for each in options):
            return {"anyOf": options}
        return options[0] | {"type": [each["type"] for each in options]}
    if origin is dict:
        return {"type": "object", "additionalProperties": _schema_of(arguments[1])}
    if annotation is datetime:
        return {"type": "string", "format": "date-time"}
    if annotation is dict:  # Client generators name the class by the title, and else `Type0`.
        return {"title": "Input", "type": "object", "additionalProperties": True}
    return {} if annotation is Any else {"type": _JSON_TYPES[annotation]}


def _object(types: dict[str, Any], description: str, names: str) -> Schema:
    fields = {name: _schema_of(types[name]) for name in names.split()}
    for name in fields.keys() & _FIELD_DESCRIPTIONS.keys():
        fields[name]["description"] = _FIELD_DESCRIPTIONS[name]
    return {
        "description": description,
        "type": "object",
        "properties": fields,
        "required": [*fields],
    }


RESPONSE_SCHEMAS: dict[str, Schema] = {
    **{name: {"description": text} | _expand(alias) for alias, (name, text) in _ALIASES.items()},
    **{r.__name__: _object(get_type_hints(r) | _FIELD_TYPES, *of) for r, of in _RECORDS.items()},
    **{name: _object({field: kind}, text, field) for name, (field, kind, text) in WRAPPERS.items()},
}
