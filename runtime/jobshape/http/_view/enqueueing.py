"""The page that enqueues a job from a form."""

from __future__ import annotations

import re
from secrets import token_hex
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from jobshape import IdempotencyConflict, Job
from jobshape.http._endpoint import Call
from jobshape.http._enqueueing import own_scope
from jobshape.http._responses import Problem, as_problem
from jobshape.http._view.form import Form, Submission
from jobshape.http._view.run import to_run
from jobshape.http._view.submitting import (
    beside_fields,
    form_page,
    is_final,
    leave_form,
    read_controls,
    read_form,
)


def show(job: Job[Any, Any], call: Call) -> Response:
    own_scope(call)
    return form_page(call, "enqueue", job, Form(job.schema), token=token_hex(16))


async def submit(job: Job[Any, Any], call: Call) -> Response:
    own_scope(call)
    return await run_in_threadpool(_submit, job, call, await read_controls(call))


def _submit(job: Job[Any, Any], call: Call, controls: dict[str, str]) -> Response:
    if not re.fullmatch("[0-9a-f]{32}", token := controls.get("token", "")):
        raise Problem(422, "The form is incomplete. Open it again.")
    submission, problem = read_form(job, Form(job.schema), controls), None
    try:
        if is_final(job, controls):
            return leave_form(controls, to_run(call, _enqueue(job, call, submission, token)))
    except IdempotencyConflict:
        detail = "This form has already enqueued another input. Submit again to add this one."
        problem, token = Problem(409, detail), token_hex(16)
    except Exception as error:  # noqa: BLE001
        problem = as_problem(error)  # The form keeps its token, so resending it is safe.
    return form_page(call, "enqueue", job, submission, problem, token=token)


def _enqueue(job: Job[Any, Any], call: Call, submission: Submission, token: str) -> str:
    """Enqueue the input and return its run's handle, or mark its errors and raise a Problem."""
    with beside_fields(submission):
        model = job.model.model_validate(submission.input())
        if job.targets is not None and not model.model_dump(mode="json")[job.targets]:
            submission.add_error((job.targets,), "Give at least one item, or nothing would run")
        if not submission.has_errors:
            scope, key = own_scope(call), f"form {token}"
            return call.app.enqueue(job, model, scope=scope, idempotency_key=key)[0].handle
    raise Problem(422, "Nothing was enqueued. Correct the fields that are marked.")
