"""The schemas of what the server answers. A record's field that is not here is never sent."""

from __future__ import annotations

from typing import Any, get_args

from jobshape._records import Disposition, EventKind, Status, Trigger

Schema = dict[str, Any]


def ref(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def array(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _nullable(schema: Schema) -> Schema:
    if "$ref" in schema:
        return {"anyOf": [schema, {"type": "null"}]}
    return schema | {"type": [schema["type"], "null"]}


def _words(description: str, literal: Any) -> Schema:
    return {"description": description, "type": "string", "enum": list(get_args(literal))}


def _record(description: str, /, **properties: Schema) -> Schema:
    return {
        "description": description,
        "type": "object",
        "properties": properties,
        "required": list(properties),
    }


_TEXT, _INTEGER, _NUMBER = ({"type": each} for each in ("string", "integer", "number"))
_TIME = _TEXT | {"format": "date-time"}
_INPUT = {
    "description": "In the run's own version, with writeOnly values redacted; null if unreadable.",
    "type": ["object", "null"],
}
_OF_A_RUN: dict[str, Schema] = {
    "handle": _TEXT,
    "job": _TEXT,
    "version": _INTEGER,
    "scope": _TEXT,
    "status": ref("Status"),
    "input": _INPUT,
    "created_at": _TIME,
    "ended_at": _nullable(_TIME),
    "stranded": _nullable(_TEXT) | {"description": "Why its input cannot be upgraded."},
}
_OF_A_TARGET: dict[str, Schema] = {
    "target": ref("Target"),
    "status": ref("Status"),
    "reason": _nullable(_TEXT) | {"description": "Its latest error, or why it did not deliver."},
    "progress": _nullable(ref("Progress")),
}

ANSWERS: dict[str, Schema] = {
    "Status": _words("Pending, running, or one of the four endings.", Status),
    "EventKind": _words("What happened to an assignment.", EventKind),
    "Target": {"description": "Null if the job has none.", "type": ["string", "integer", "null"]},
    "Enqueued": _record(
        "The assignment that answers one requested target.",
        target=ref("Target"),
        handle=_TEXT,
        disposition=_words("Whether it has a new run, or joined one.", Disposition),
    ),
    "Accepted": _record("One answer for each distinct target.", assignments=array(ref("Enqueued"))),
    "Changed": _record("The runs that a request changed.", handles=array(_TEXT)),
    "Progress": _record(
        "What a handler last reported.",
        done=_NUMBER,
        total=_nullable(_NUMBER),
        message=_nullable(_TEXT),
    ),
    "Attempt": _record(
        "One try at one target.",
        number=_INTEGER,
        started_at=_TIME,
        ended_at=_nullable(_TIME),
        outcome=_nullable(ref("EventKind")),
        error=_nullable(_TEXT),
    ),
    "Assignment": _record(
        "One target of a run, with its history.",
        **_OF_A_TARGET,
        attempts=array(ref("Attempt")),
        result={},
        published=_INTEGER,
        unchanged=_INTEGER,
    ),
    "Run": _record(
        "A run in full.",
        **_OF_A_RUN,
        run_at=_TIME,
        priority=_INTEGER,
        trigger=_words("What asked for it.", Trigger),
        schedule=_nullable(_TEXT),
        dry_run={"type": "boolean"},
        retry_of=_nullable(_TEXT),
        retried_as=_nullable(_TEXT),
        assignments=array(ref("Assignment")),
    ),
    "TargetState": _record("How one target stands.", **_OF_A_TARGET, attempts=_INTEGER),
    "RunEntry": _record("A run in a listing.", **_OF_A_RUN, targets=array(ref("TargetState"))),
    "Page": _record(
        "Runs, newest first.",
        items=array(ref("RunEntry")),
        cursor=_nullable(_TEXT) | {"description": "Pass it as `after` to go on; null at the end."},
    ),
    "Event": _record(
        "One entry of a run's log.",
        sequence=_INTEGER,
        handle=_TEXT,
        target=ref("Target"),
        kind=ref("EventKind"),
        at=_TIME,
        attempt=_nullable(_INTEGER),
        reason=_nullable(_TEXT),
    ),
    "Fault": _record(
        "One thing that is wrong with a request.",
        source={"type": "string", "enum": ["body", "query", "header"]},
        path=array({"type": ["string", "integer"]}),
        type=_TEXT,
        message=_TEXT,
    ),
    "Problem": _record(
        "A refusal, as in RFC 9457.",
        type=_TEXT,
        title=_TEXT,
        status=_INTEGER,
        detail=_TEXT,
        errors=array(ref("Fault")),
    ),
}
