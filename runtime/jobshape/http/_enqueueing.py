"""POST /jobs/JOB. The job's model validates the raw body, so no other parser can alter it."""

from __future__ import annotations

import re
from typing import Any

from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from jobshape import IdempotencyConflict, Job
from jobshape.http._endpoint import Call
from jobshape.http._problems import Problem, invalid, value_errors_as_invalid
from jobshape.http._responses import json_response
from jobshape.openapi import Accepted, ErrorDetail

_JSON = re.compile(r"application/([^;]+\+)?json\s*(;|$)", re.IGNORECASE)


async def enqueue(job: Job[Any, Any], call: Call) -> Response:
    scope = own_scope(call)
    if not _JSON.match(call.request.headers.get("content-type", "")):
        raise Problem(415, "Send the input with Content-Type: application/json.")
    [version] = (each for each in job.versions if each.version == call.values["version"])
    body = await read_body(call.request, version.max_input_bytes)
    return await run_in_threadpool(_store, call, version, body, scope)


def own_scope(call: Call) -> str:
    """Return the scope that the caller enqueues in, or raise a 403 Problem if it has all scopes."""
    if not isinstance(call.scope, str):
        raise Problem(403, "A run belongs to one scope, and this caller has all of them.")
    return call.scope


async def read_body(request: Request, limit: int) -> bytearray:
    """Read the request's body, and raise a 413 Problem as soon as it passes `limit` bytes."""
    too_large = Problem(413, f"The body is past the limit of {limit:,} bytes.")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and float(declared) > limit:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    return body


def _store(call: Call, job: Job[Any, Any], body: bytearray, scope: str) -> Response:
    key = call.values.get("Idempotency-Key")
    with value_errors_as_invalid("body"):
        try:
            model = job.model.model_validate_json(body)
            assignments = call.app.enqueue(job, model, scope=scope, idempotency_key=key)
        except ValidationError as error:
            # Each error's `input` is left out, because it may be a secret.
            errors = (ErrorDetail("body", e["loc"], e["type"], e["msg"]) for e in error.errors())
            raise invalid(*errors) from None
        except IdempotencyConflict:
            raise Problem(409, "This Idempotency-Key was used with a different input.") from None
    return json_response(Accepted(assignments), 202)
