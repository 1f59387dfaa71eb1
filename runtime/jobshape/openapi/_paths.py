"""Describes each row of the table of operations, with its parameters, body and responses."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from http import HTTPStatus
from typing import Any

from jobshape._operate.operations import Operation
from jobshape.openapi._interface import Interface
from jobshape.openapi._parameters import AFTER, job_parameters
from jobshape.openapi._responses import Schema, ref, status_of

MAX_PREDECESSORS = 10_000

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
# Each job's operations refer to these responses, which keeps a document of many jobs short.
_SHARED = {"Paused": "200-paused", "Accepted": "202"}
_TEXT = {"type": "string"}
_FRAMES = {"snapshot": "Run", "event": "Event", "progress": "TargetState", "done": "Run"}
_CORRECTIONS = {
    "changes": "New values by field, such as `source.path`. All else is kept, secrets too.",
    "input": "The whole new input. A secret that is left as `<redacted>` is carried over.",
}


def paths(
    operations: Iterable[Operation],
    jobs: Mapping[str, Interface],
    parameters: Mapping[str, list[Schema]],
) -> dict[str, dict[str, Any]]:
    """Return the document's paths. `parameters` has the groups that an operation may take."""
    return {
        each.path: {
            each.method: _of_job(each, jobs[each.job]) if each.job else _common(each, parameters)
        }
        for each in operations
    }


def shared_responses() -> dict[str, Schema]:
    """Return the responses that several operations give, by their component names."""
    problem = {"application/problem+json": {"schema": ref("Problem")}}
    errors = {str(status): text for status, text in _ERRORS.items()}
    errors["4XX-5XX"] = "\n".join(f"- {status}: {text}" for status, text in errors.items())
    return {
        **{name: _success(returns) for returns, name in _SHARED.items()},
        **{name: {"description": text, "content": problem} for name, text in errors.items()},
    }


def _common(operation: Operation, parameters: Mapping[str, list[Schema]]) -> Schema:
    is_corrected = operation.name == "retry_run"
    errors = {401, 403, 422, 503, *operation.errors, *((413, 415) if is_corrected else ())}
    return {
        "operationId": operation.id,
        "summary": operation.summary,
        "parameters": [each for group in operation.takes for each in parameters[group]],
        "responses": {
            str(status_of(operation.returns)): _success(operation.returns),
            **{str(each): _response(each) for each in sorted(errors)},
        },
        **({"requestBody": _json(_correction())} if is_corrected else {}),
        **({"security": []} if operation.name == "health" else {}),
    }


def _of_job(operation: Operation, job: Interface) -> Schema:
    """Describe one of a job's operations. They repeat, so they give all errors as one response."""
    found: Schema = {
        "operationId": operation.id,
        "summary": operation.summary.format(job=job.name),
    }
    if operation.takes:
        groups, body = job_parameters(job), _input(job, with_after="after" not in operation.takes)
        found["parameters"] = [each for group in operation.takes for each in groups[group]]
        found["requestBody"] = {"required": True, **_json(body)}
    success = {str(status_of(operation.returns)): _response(_SHARED[operation.returns])}
    return found | {"responses": success | {"default": _response("4XX-5XX")}}


def _json(schema: Schema) -> Schema:
    return {"content": {"application/json": {"schema": schema}}}


def _response(name: object) -> Schema:
    return {"$ref": f"#/components/responses/{name}"}


def _success(returns: str) -> Schema:
    special = {"text": ("text/plain", _TEXT), "events": ("text/event-stream", _EVENT)}
    media, schema = special.get(returns, ("application/json", ref(returns)))
    phrase = HTTPStatus(status_of(returns)).phrase
    return {"description": phrase, "content": {media: {"schema": schema}}}


def _input(job: Interface, *, with_after: bool) -> Schema:
    """Return the body that enqueues a job, which may also hold the runs to wait for."""
    inputs = [ref(job.component(each)) for each in sorted(job.schemas, reverse=True)]
    input = {"anyOf": inputs} if len(inputs) > 1 else inputs[0]
    handles = {"description": AFTER, "type": "array", "items": _TEXT, "maxItems": MAX_PREDECESSORS}
    follow_up = {
        "type": "object",
        "properties": {"after": handles, "input": input},
        "required": ["after", "input"],
        "additionalProperties": False,
    }
    return follow_up if with_after else input


def _correction() -> Schema:
    return {
        "title": "Correction",
        "description": "A corrected input, in the job's present version.",
        "type": "object",
        "properties": {
            name: {"description": text, "type": "object", "additionalProperties": True}
            for name, text in _CORRECTIONS.items()
        },
        "additionalProperties": False,
        "maxProperties": 1,
    }


def _frame(name: str, record: str) -> Schema:
    data = {"contentMediaType": "application/json", "contentSchema": ref(record)}
    return {
        "title": name,  # Client generators name the class by this.
        "type": "object",
        "properties": {"event": {"const": name}, "data": data},
        "required": ["event", "data"],
    }


_EVENT = {"description": "One server-sent event.", "oneOf": [_frame(*f) for f in _FRAMES.items()]}
