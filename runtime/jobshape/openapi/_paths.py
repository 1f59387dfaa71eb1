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
    404: "There is no such run in the caller's scope.",
    409: "The request conflicts with what is stored.",
    413: "The body is past the job's max_input_bytes.",
    415: "The body is not declared as JSON.",
    422: "The request is not valid. Each error is in `errors`, with its path.",
    503: "The database is unreachable, or its tables need a migration.",
}

_MAX_VALUES = 100  # One filter takes at most this many values.
MAX_PREDECESSORS = 10_000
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
    )
    found = {each["name"]: each for each in common}
    for job in jobs:
        for column, value in job.filters.items():
            field = "".join(c if c.isascii() else f"U{ord(c):04X}" for c in column.name)
            found[f"{job.component(job.version)}.{field}"] = _parameter(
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


def paths(jobs: Sequence[Interface]) -> dict[str, dict[str, Any]]:
    """Return the document's paths. A fixed path comes before any template that would match it."""
    only = [{"$ref": f"#/components/parameters/{name}"} for name in filters(jobs)]
    limit = {"type": "integer", "minimum": 1, "maximum": 200, "default": 50}
    cursor = {"type": "string", "pattern": "^[0-9]{1,18}$"}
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
    retry = "Make a new run of an ended run's undelivered targets"
    return {
        **{path: item for job in jobs for path, item in _enqueueing(job).items()},
        "/runs": {"get": _operation("list_runs", "List runs", [*only, *paging], ref("Page"))},
        "/runs/cancel": {
            "post": _operation(
                "cancel_runs", "Cancel runs by a filter; with none, 403", [*only, dry_run], changed
            )
        },
        "/runs/{handle}": {"get": _operation("get_run", "Read a run", [handle], ref("Run"), 404)},
        "/runs/{handle}/cancel": {
            "post": _operation(
                "cancel_run", "Cancel a run, unless it has ended", [handle], changed, 404
            )
        },
        "/runs/{handle}/retry": {
            "post": _operation("retry_run", retry, [handle], ref("Accepted"), 404, 409, status=202)
        },
        "/runs/{handle}/run-now": {
            "post": _operation("run_now", "End a run's delay or backoff", [handle], changed, 404)
        },
        "/runs/{handle}/events": {"get": _follow(handle)},
        "/healthz": {"get": health | {"security": []}},
        "/metrics": {
            "get": _operation(
                "metrics", "Measure the queue, for Prometheus", [], text, media="text/plain"
            )
        },
    }
