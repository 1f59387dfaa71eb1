"""The API's operations, with their paths, parameters and responses."""

from __future__ import annotations

from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

from jobshape.openapi._interface import Interface
from jobshape.openapi._responses import Schema, ref

ERROR_RESPONSES = {
    401: "The token is missing or wrong.",
    403: "The caller may not do this, or the request came from another site.",
    404: "There is no such run, schedule or callback in the caller's scope.",
    409: "The request conflicts with what is stored.",
    413: "The body is past the job's max_input_bytes.",
    415: "The body is not declared as JSON.",
    422: "The request is not valid. Each error is in `errors`, with its path.",
    503: "The database is unreachable, or its tables need a migration.",
}

_MAX_VALUES = 100  # One filter takes at most this many values.
MAX_PREDECESSORS = 10_000
_TEXT = {"type": "string"}
_TIME = {"type": "string", "format": "date-time"}
_FLAG = {"type": "boolean", "default": False}
_HANDLE_END = {"type": "string", "pattern": "^[0-9a-f]{4,32}$"}
_GROUP_KEY = {"type": "string", "pattern": "^[0-9a-f]{16}$"}
_SCOPE = {"type": "string", "maxLength": 255, "pattern": "^[^\\x00]*$"}
_FRAMES = {"snapshot": "Run", "event": "Event", "progress": "TargetState", "done": "Run"}


def _parameter(name: str, description: str | None, schema: Schema, where: str = "query") -> Schema:
    described = {"description": description} if description else {}
    return {"name": name, "in": where, **described, "schema": schema}


def _any_of(value: Schema) -> Schema:
    return {"type": "array", "items": value, "maxItems": _MAX_VALUES}


def filters(jobs: Sequence[Interface]) -> dict[str, Schema]:
    """Return the parameters that filter runs, by component name.

    The filter on a field has its job in its name, so that it depends on no other parameter.
    """
    statuses = ref("Status") | {"type": "string"}
    common = (
        _parameter("job", "Only this job.", {"type": "string"}),
        _parameter("status", "The run's own status; any of these.", _any_of(statuses)),
        _parameter(
            "version", "Only this version.", {"type": "integer", "minimum": 1, "maximum": 2**31 - 1}
        ),
        _parameter("stranded", "Only stranded runs, or only the others.", {"type": "boolean"}),
        _parameter("stranded_reason", "Only runs that are stranded for this reason.", _TEXT),
        _parameter(
            "since", "Only runs that ended, or else were created, from this time on.", _TIME
        ),
        _parameter("until", "Only runs that ended, or else were created, before this time.", _TIME),
        _parameter("handle", "Only the run whose handle is, or ends with, this.", _HANDLE_END),
        _parameter("scope", "Only this scope, for a caller who has them all.", _SCOPE),
        _parameter(
            "unresolved",
            "Only failures that are neither dismissed nor retried, or only the others.",
            {"type": "boolean"},
        ),
        _parameter("error", "Only the failures in the group that has this key.", _GROUP_KEY),
        _parameter("unset", "Match a null or absent value of each JOB.FIELD too.", _any_of(_TEXT)),
    )
    found = {each["name"]: each for each in common}
    for job in jobs:
        for column, value in job.filters.items():
            field = "".join(c if c.isascii() else f"U{ord(c):04X}" for c in column.name)
            key = f"{job.component(job.version)}.{field}"
            while key in found:  # Two versions may give one column's name to different fields.
                key += "_"
            found[key] = _parameter(
                f"{job.name}.{column.property_name}", column.comment, _any_of(value)
            )
    return found


def _operation(
    name: str,
    summary: str,
    parameters: Sequence[Schema],
    response: Schema,
    *errors: int,
    status: int = 200,
    media: str = "application/json",
) -> Schema:
    success = {"description": HTTPStatus(status).phrase, "content": {media: {"schema": response}}}
    return {
        "operationId": name,
        "summary": summary,
        "parameters": list(parameters),
        "responses": {
            str(status): success,
            **{
                str(each): {"$ref": f"#/components/responses/{each}"}
                for each in sorted({401, 403, 422, 503, *errors})
            },
        },
    }


def _enqueueing(job: Interface) -> dict[str, Any]:
    """Return the two paths that enqueue a job. They differ only in where `after` is given."""
    versions = sorted(job.schemas, reverse=True)
    options = [
        _parameter(
            "version",
            "The version of the schema that validates the input.",
            {"type": "integer", "enum": versions, "default": job.version},
        ),
        _parameter(
            "Idempotency-Key",
            "A repeat gets the first response; with another input, 409.",
            {"type": "string", "maxLength": 255, "pattern": "[^ \\t]"},
            "header",
        ),
        _parameter(
            "when",
            "How the runs in `after` must end. The default is `delivered`.",
            ref("When") | {"type": "string"},
        ),
        _parameter(
            "expires_at",
            "Cancel the run if it has not started by then.",
            {"type": "string", "format": "date-time"},
        ),
    ]
    inputs = [ref(job.component(each)) for each in versions]
    input = {"anyOf": inputs} if len(inputs) > 1 else inputs[0]
    after, handles = "The handles of the runs to wait for.", _any_of({"type": "string"})
    follow_up = {
        "type": "object",
        "properties": {
            "after": handles | {"maxItems": MAX_PREDECESSORS, "description": after},
            "input": input,
        },
        "required": ["after", "input"],
        "additionalProperties": False,
    }

    def post(name: str, summary: str, parameters: list[Schema], body: Schema) -> Schema:
        operation = _operation(
            name, summary, parameters, ref("Accepted"), 409, 413, 415, status=202
        )
        content = {"application/json": {"schema": body}}
        return {"post": operation | {"requestBody": {"required": True, "content": content}}}

    return {
        f"/jobs/{job.name}": post(
            f"enqueue_{job.name}",
            f"Enqueue {job.name}",
            [*options, _parameter("after", after, handles)],
            input,
        ),
        f"/jobs/{job.name}/follow-up": post(
            f"follow_up_{job.name}",
            f"Enqueue {job.name} after more runs than a URL can name",
            options,
            follow_up,
        ),
    }


def _follow(handle: Schema) -> Schema:
    seen = _parameter(
        "Last-Event-ID",
        "Leaves out the events up to this one.",
        {"type": "string", "pattern": "^[0-9]{0,18}$"},
        "header",
    )
    frames = [
        {
            "title": name,  # Client generators name the class by this.
            "type": "object",
            "properties": {
                "event": {"const": name},
                "data": {"contentMediaType": "application/json", "contentSchema": ref(record)},
            },
            "required": ["event", "data"],
        }
        for name, record in _FRAMES.items()
    ]
    summary = "Follow a run: a snapshot, each of its events with progress between, then done"
    each = {"description": "One server-sent event.", "oneOf": frames}
    return _operation("follow_run", summary, [handle, seen], each, 404, media="text/event-stream")


def _retry(handle: Schema) -> Schema:
    summary = "Make a new run of an ended run's undelivered targets"
    operation = _operation(
        "retry_run", summary, [handle], ref("Accepted"), 404, 409, 413, 415, status=202
    )
    fields = {
        "changes": "New values by field, such as `source.path`. All else is kept, secrets too.",
        "input": "The whole new input. A secret that is left as `<redacted>` is carried over.",
    }
    correction = {
        "title": "Correction",
        "description": "A corrected input, in the job's present version.",
        "type": "object",
        "properties": {
            name: {"description": text, "type": "object", "additionalProperties": True}
            for name, text in fields.items()
        },
        "additionalProperties": False,
        "maxProperties": 1,
    }
    return operation | {"requestBody": {"content": {"application/json": {"schema": correction}}}}


def _operating(jobs: Sequence[Interface]) -> dict[str, Any]:
    """Return the paths for jobs, workers, callbacks and schedules.

    A name goes in the query, since it may hold a slash.
    """
    name = _parameter("name", None, _TEXT) | {"required": True}
    hours = {"type": "integer", "minimum": 1, "maximum": 24 * 366, "default": 24}
    period = _parameter("hours", "How far back the endings are counted.", hours)
    options = [
        _parameter("backfill", "Required for a retired schedule, and refused otherwise.", _FLAG),
        _parameter("force_full", "Publish every record, whatever the ledger says.", _FLAG),
        _parameter("dry_run", "Run the handler, but publish nothing.", _FLAG),
    ]
    reads = {
        "/overview": ("get_overview", "Read each job's depth and endings", [period], "Overview"),
        "/workers": ("list_workers", "List the live workers, for an operator", [], "Workers"),
        "/callbacks": ("list_callbacks", "List the callbacks, for an operator", [], "Callbacks"),
        "/schedules": ("list_schedules", "List the schedules", [], "Schedules"),
    }
    replay, run = "Try a callback's failed events again", "Enqueue a schedule's input now"
    changes = {
        "/callbacks/replay": _operation("replay_callback", replay, [name], ref("Replayed"), 404),
        "/schedules/run": _operation(
            "run_schedule", run, [name, *options], ref("Accepted"), 404, 409, status=202
        ),
    }
    for verb in ("pause", "resume"):
        changes[f"/schedules/{verb}"] = _operation(
            f"{verb}_schedule", f"{verb.title()} a schedule", [name], ref("Paused"), 404
        )
        for job in jobs:
            summary = f"{verb.title()} {job.name} in every scope, for an operator"
            changes[f"/jobs/{job.name}/{verb}"] = _operation(
                f"{verb}_job_{job.name}", summary, [], ref("Paused")
            )
    return {
        path: {"get": _operation(operation, summary, parameters, ref(response))}
        for path, (operation, summary, parameters, response) in reads.items()
    } | {path: {"post": operation} for path, operation in changes.items()}


def paths(jobs: Sequence[Interface], hides_jobs: bool) -> dict[str, dict[str, Any]]:
    """Return the document's paths. A fixed path comes before any template that would match it."""
    only = [{"$ref": f"#/components/parameters/{name}"} for name in filters(jobs)]
    limit = {"type": "integer", "minimum": 1, "maximum": 200, "default": 50}
    # A server of only some jobs keeps a position for each of them.
    cursor = {"type": "string", "pattern": "^[0-9.]+$" if hides_jobs else "^[0-9]{1,18}$"}
    groups = _parameter("limit", "The most groups to return.", limit)
    paging = (
        _parameter("limit", "The most runs in a page.", limit),
        _parameter("after", "The cursor of the page before.", cursor),
    )
    dry_run = _parameter("dry_run", "Change nothing.", {"type": "boolean", "default": False})
    handle = _parameter("handle", None, {"type": "string"}, "path") | {"required": True}
    text, changed = {"type": "string"}, ref("Changed")
    health = _operation(
        "health", "Check that the database is reachable", [], text, media="text/plain"
    )
    return {
        **{path: item for job in jobs for path, item in _enqueueing(job).items()},
        "/runs": {"get": _operation("list_runs", "List runs", [*only, *paging], ref("Page"))},
        "/runs/cancel": {
            "post": _operation(
                "cancel_runs", "Cancel runs by a filter; with none, 403", [*only, dry_run], changed
            )
        },
        "/runs/retry": {
            "post": _operation(
                "retry_runs",
                "Retry runs by a filter; with none, 403",
                [*only, dry_run],
                ref("Accepted"),
                409,
                status=202,
            )
        },
        "/runs/dismiss": {
            "post": _operation(
                "dismiss_runs",
                "Dismiss runs by a filter; with none, 403",
                [*only, dry_run],
                changed,
            )
        },
        "/failures": {
            "get": _operation(
                "list_failures", "Group failures by job and error", [*only, groups], ref("Failures")
            )
        },
        "/runs/{handle}": {"get": _operation("get_run", "Read a run", [handle], ref("Run"), 404)},
        "/runs/{handle}/cancel": {
            "post": _operation(
                "cancel_run", "Cancel a run, unless it has ended", [handle], changed, 404
            )
        },
        "/runs/{handle}/retry": {"post": _retry(handle)},
        "/runs/{handle}/dismiss": {
            "post": _operation(
                "dismiss_run", "Mark a failure as dealt with", [handle], changed, 404
            )
        },
        "/runs/{handle}/run-now": {
            "post": _operation("run_now", "End a run's delay or backoff", [handle], changed, 404)
        },
        "/runs/{handle}/events": {"get": _follow(handle)},
        **_operating(jobs),
        "/healthz": {"get": health | {"security": []}},
        "/metrics": {
            "get": _operation(
                "metrics", "Measure the queue, for Prometheus", [], text, media="text/plain"
            )
        },
    }
