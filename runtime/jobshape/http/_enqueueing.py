"""The operations that enqueue. Only Pydantic's parser reads an input, as it does in Python."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, Field, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from jobshape import IdempotencyConflict, Job
from jobshape._operate.times import read_iso_time
from jobshape.http._endpoint import Call
from jobshape.http._responses import Problem, Source, invalid, response_of, value_errors_as_invalid
from jobshape.openapi import MAX_PREDECESSORS, ErrorDetail

_JSON = re.compile(r"application/([^;]+\+)?json\s*(;|$)", re.IGNORECASE)
_HANDLES_BYTES = 64 * MAX_PREDECESSORS  # This leaves room to indent each handle.


class _FollowUp(BaseModel, extra="forbid", strict=True):
    after: list[str] = Field(max_length=MAX_PREDECESSORS, fail_fast=True)
    input: Any


async def enqueue(job: Job[Any, Any], call: Call) -> Response:
    """Handle POST /jobs/JOB, whose body is the input."""
    version = _requested_version(job, call)
    body = await read_body(call.request, version.max_input_bytes)
    return await run_in_threadpool(_store_input, call, version, body)


async def follow_up(job: Job[Any, Any], call: Call) -> Response:
    """Handle POST /jobs/JOB/follow-up, whose body holds the input and the runs to wait for."""
    version = _requested_version(job, call)
    body = await read_body(call.request, version.max_input_bytes + _HANDLES_BYTES)
    return await run_in_threadpool(_store_follow_up, call, version, body)


def _requested_version(job: Job[Any, Any], call: Call) -> Job[Any, Any]:
    """Make the checks that need no body, and return the version that validates the input."""
    own_scope(call)
    require_json(call.request)
    return next(each for each in job.versions if each.version == call.values["version"])


def require_json(request: Request) -> None:
    """Raise a 415 Problem unless the request's body is declared as JSON."""
    if not _JSON.match(request.headers.get("content-type", "")):
        raise Problem(415, "Send the input with Content-Type: application/json.")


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


def _store_input(call: Call, job: Job[Any, Any], body: bytearray) -> Response:
    with input_errors():
        model = job.model.model_validate_json(body)
        return _store(call, job, model, call.values.get("after"), "query")


def _store_follow_up(call: Call, job: Job[Any, Any], body: bytearray) -> Response:
    with input_errors():
        given = _FollowUp.model_validate_json(body)
    with input_errors("input"):
        return _store(call, job, job.model.model_validate(given.input), given.after, "body")


@contextmanager
def input_errors(*prefix: str) -> Iterator[None]:
    """Turn the errors of an input, which is at this path of the body, into a 422 Problem."""
    with value_errors_as_invalid("body", *prefix):
        try:
            yield
        except ValidationError as error:
            # Each error's `input` is left out, because it may be a secret.
            errors = (
                ErrorDetail("body", (*prefix, *each["loc"]), each["type"], each["msg"])
                for each in error.errors()
            )
            raise invalid(*errors) from None


def _store(
    call: Call, job: Job[Any, Any], model: Any, after: list[str] | None, source: Source
) -> Response:
    """Enqueue a valid input. `source` is the part of the request that `after` came from."""
    options: dict[str, Any] = {"idempotency_key": call.values.get("Idempotency-Key")}
    if after is not None:
        if call.served(after) != after:  # A hidden run must get the same answer as an unknown one.
            message = "One of these runs does not exist"
            raise invalid(ErrorDetail(source, ["after"], "unknown_run", message))
        options |= {"after": after, "when": call.values.get("when", "delivered")}
    elif "when" in call.values:
        raise invalid(ErrorDetail("query", ["when"], "missing", "Give `after` with `when`"))
    if "expires_at" in call.values:
        options["expires_at"] = _expiry(call.values["expires_at"])
    try:
        assignments = call.app.enqueue(job, model, scope=own_scope(call), **options)
    except IdempotencyConflict:
        raise Problem(409, "This Idempotency-Key was used with a different input.") from None
    except LookupError as error:
        if type(error) is not LookupError:  # A KeyError or an IndexError would be our own fault.
            raise
        raise invalid(ErrorDetail(source, ["after"], "unknown_run", str(error))) from None
    return response_of("Accepted", assignments)


def _expiry(text: str) -> datetime:
    try:
        return read_iso_time(text).astimezone(UTC)
    except (ValueError, OverflowError):
        message = "Give a time in the years 1 to 9999"
        raise invalid(ErrorDetail("query", ["expires_at"], "value_error", message)) from None
