"""The API's operations, with their paths, parameters and responses."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from http import HTTPStatus
from typing import Any

from jobshape.openapi._interface import Interface
from jobshape.openapi._parameters import (
    AFTER,
    ENQUEUE_OPTIONS,
    parameter,
    references,
    version_option,
)
from jobshape.openapi._responses import Schema, ref

_ERRORS = {
    401: "The token is missing or wrong.",
    403: "The caller may not do this, or the request came from another site.",
    404: "There is no such run, schedule or callback in the caller's scope.",
    409: "The request conflicts with what is stored.",
    413: "The body is past the job's max_input_bytes.",
    415: "The body is not declared as JSON.",
    422: "The request is not valid. Each error is in `errors`, with its path.",
    503: "The database is unreachable, or its tables need a migration.",
}

MAX_PREDECESSORS = 10_000
_TEXT = {"type": "string"}
_FLAG = {"type": "boolean", "default": False}
_FRAMES = {"snapshot": "Run", "event": "Event", "progress": "TargetState", "done": "Run"}


def shared_responses() -> dict[str, Schema]:
    """Return the responses that several operations give, by their component names."""
    problem = {"application/problem+json": {"schema": ref("Problem")}}
    errors = {str(status): text for status, text in _ERRORS.items()}
    errors["4XX-5XX"] = "\n".join(f"- {status}: {text}" for status, text in errors.items())
    return {
        "200-paused": _success(200, ref("Paused")),
        "202": _success(202, ref("Accepted")),
        **{name: {"description": text, "content": problem} for name, text in errors.items()},
    }


def _success(status: int, schema: Schema, media: str = "application/json") -> Schema:
    return {"description": HTTPStatus(status).phrase, "content": {media: {"schema": schema}}}


def _response(name: object) -> Schema:
    return {"$ref": f"#/components/responses/{name}"}


def _operation(
    name: str,
    summary: str,
    parameters: Sequence[Schema],
    response: Schema,
    *errors: int,
    status: int = 200,
    media: str = "application/json",
) -> Schema:
    return {
        "operationId": name,
        "summary": summary,
        "parameters": list(parameters),
        "responses": {
            str(status): _success(status, response, media),
            **{str(each): _response(each) for each in sorted({401, 403, 422, 503, *errors})},
        },
    }


def _job_paths(job: Interface) -> dict[str, Any]:
    """Return the paths that each job has. They repeat, so they give all errors as one response."""
    # The two ways to enqueue differ only in where `after` is given.
    *options, after = references(version_option(job) | ENQUEUE_OPTIONS)
    inputs = [ref(job.component(each)) for each in sorted(job.schemas, reverse=True)]
    input = {"anyOf": inputs} if len(inputs) > 1 else inputs[0]
    handles = {"description": AFTER, "type": "array", "items": _TEXT, "maxItems": MAX_PREDECESSORS}
    follow_up = {
        "type": "object",
        "properties": {"after": handles, "input": input},
        "required": ["after", "input"],
        "additionalProperties": False,
    }
    errors = {"default": _response("4XX-5XX")}

    def enqueue(name: str, summary: str, parameters: list[Schema], body: Schema) -> Schema:
        return {
            "operationId": f"{name}_{job.name}",
            "summary": summary,
            "parameters": parameters,
            "requestBody": {"required": True, "content": {"application/json": {"schema": body}}},
            "responses": {"202": _response(202), **errors},
        }

    operations = {
        "": enqueue("enqueue", f"Enqueue {job.name}", [*options, after], input),
        "/follow-up": enqueue(
            "follow_up",
            f"Enqueue {job.name} after more runs than a URL can name",
            options,
            follow_up,
        ),
    }
    for verb in ("pause", "resume"):
        operations[f"/{verb}"] = {
            "operationId": f"{verb}_job_{job.name}",
            "summary": f"{verb.title()} {job.name} in every scope, for an operator",
            "responses": {"200": _response("200-paused"), **errors},
        }
    return {f"/jobs/{job.name}{end}": {"post": each} for end, each in operations.items()}


def _follow(handle: Schema) -> Schema:
    seen = parameter(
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


def _operating() -> dict[str, Any]:
    """Return the paths for the overview, workers, callbacks and schedules.

    A name goes in the query, since it may hold a slash.
    """
    name = parameter("name", None, _TEXT) | {"required": True}
    hours = {"type": "integer", "minimum": 1, "maximum": 24 * 366, "default": 24}
    period = parameter("hours", "How far back the endings are counted.", hours)
    options = [
        parameter("backfill", "Required for a retired schedule, and refused otherwise.", _FLAG),
        parameter("force_full", "Publish every record, whatever the ledger says.", _FLAG),
        parameter("dry_run", "Run the handler, but publish nothing.", _FLAG),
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
    return {
        path: {"get": _operation(operation, summary, parameters, ref(response))}
        for path, (operation, summary, parameters, response) in reads.items()
    } | {path: {"post": operation} for path, operation in changes.items()}


def paths(
    jobs: Sequence[Interface], filters: Iterable[str], hides_jobs: bool
) -> dict[str, dict[str, Any]]:
    """Return the document's paths. A fixed path comes before any template that would match it."""
    only = references(filters)
    limit = {"type": "integer", "minimum": 1, "maximum": 200, "default": 50}
    # A server of only some jobs keeps a position for each of them.
    cursor = {"type": "string", "pattern": "^[0-9.]+$" if hides_jobs else "^[0-9]{1,18}$"}
    groups = parameter("limit", "The most groups to return.", limit)
    paging = (
        parameter("limit", "The most runs in a page.", limit),
        parameter("after", "The cursor of the page before.", cursor),
    )
    dry_run = parameter("dry_run", "Change nothing.", {"type": "boolean", "default": False})
    handle = parameter("handle", None, {"type": "string"}, "path") | {"required": True}
    text, changed = {"type": "string"}, ref("Changed")
    health = _operation(
        "health", "Check that the database is reachable", [], text, media="text/plain"
    )
    return {
        **{path: item for job in jobs for path, item in _job_paths(job).items()},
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
        **_operating(),
        "/healthz": {"get": health | {"security": []}},
        "/metrics": {
            "get": _operation(
                "metrics", "Measure the queue, for Prometheus", [], text, media="text/plain"
            )
        },
    }
