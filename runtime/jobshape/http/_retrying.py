"""The operation that retries one run, as it was or with a corrected input."""

from __future__ import annotations

import re
from typing import Any

from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from jobshape import Enqueued, Run
from jobshape.http._endpoint import Call
from jobshape.http._enqueueing import input_errors, read_body, require_json
from jobshape.http._responses import Problem, as_conflict, invalid, response_of
from jobshape.http._secrets import SecretNames
from jobshape.openapi import ErrorDetail

_WRAPPER_BYTES = 1024  # A body may be this much larger than the input that it holds.


class _Correction(BaseModel, extra="forbid", strict=True):
    changes: dict[str, Any] = {}
    input: dict[str, Any] = {}


async def retry_run(call: Call) -> Response:
    """Handle POST /runs/HANDLE/retry, whose optional body corrects the input."""
    limit = max(job.max_input_bytes for job in call.site.jobs.values()) + _WRAPPER_BYTES
    if body := await read_body(call.request, limit):
        require_json(call.request)
    return await run_in_threadpool(_retry_run, call, body)


def _retry_run(call: Call, body: bytearray) -> Response:
    with input_errors():
        correction = _Correction.model_validate_json(body or b"{}").model_dump(exclude_unset=True)
    if len(correction) > 1:
        raise invalid(ErrorDetail("body", [], "value_error", "Give `changes` or `input`, not both"))
    if "changes" in correction:
        _require_whole_secrets(call, correction["changes"])
    with input_errors(*correction):
        return response_of("Accepted", retry(call, **correction))


def _require_whole_secrets(call: Call, changes: dict[str, Any]) -> None:
    """Reject a change to a part of a secret, whose errors would describe the other parts."""
    if (job := call.site.jobs.get(call.run().job)) is None:
        return
    secret_names = SecretNames(job.schema)
    aliases = {name: each.alias or name for name, each in job.model.model_fields.items()}
    for field in changes:
        parents = [step.replace("\\.", ".") for step in re.split(r"(?<!\\)\.", field)[:-1]]
        if any(step in secret_names or aliases.get(step, step) in secret_names for step in parents):
            message = "A secret can only be replaced whole"
            raise invalid(ErrorDetail("body", ["changes", field], "value_error", message))


def retry_input(call: Call) -> Any:
    """Return the redacted input that a retry would have, or None if it cannot be upgraded."""
    try:
        return call.app.retry_input(call.handle, scope=call.scope)
    except LookupError:
        return None


def retry(call: Call, **correction: Any) -> list[Enqueued[Any]]:
    """Retry the run and return the new assignments, or raise a 409 Problem that says why not.

    `correction` is the `input` or the `changes` of `App.retry`, whose ValueErrors are passed on.
    """
    run = call.run()
    if (correction or not run.retried_as) and (reason := why_not_retried(run)):
        raise Problem(409, reason)
    with as_conflict():
        assignments = call.app.retry(call.handle, scope=call.scope, **correction)
    if not assignments:
        raise Problem(409, why_not_retried(call.run()) or "The run cannot be retried.")
    return assignments


def why_not_retried(run: Run) -> str | None:
    """Return why a run cannot have a new retry, if its own record shows a reason."""
    if run.archived:
        return "The run is only in the archive, so it cannot be retried."
    if run.retried_as:
        return f"The run has already been retried, as {run.retried_as}."
    if not run.ended_at or run.status == "delivered":
        return f"The run is {run.status}; only one that ended undelivered is retried."
    return "This server cannot read the run's input." if run.input is None else None
