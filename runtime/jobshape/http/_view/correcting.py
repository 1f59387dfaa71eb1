"""The page that retries a run with a corrected input. Secrets never leave the server."""

from __future__ import annotations

from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from jobshape import Job, Run
from jobshape.http._endpoint import Call
from jobshape.http._responses import Problem, as_problem
from jobshape.http._retrying import retry, retry_input, why_not_retried
from jobshape.http._view.form import Form, Submission, redacted_paths
from jobshape.http._view.rendering import redirect
from jobshape.http._view.run import to_run
from jobshape.http._view.submitting import (
    beside_fields,
    form_page,
    is_final,
    leave_form,
    read_controls,
    read_form,
)


def show(call: Call) -> Response:
    run, job = _run_and_job(call)
    if reason := why_not_retried(run):
        raise Problem(409, reason)
    shown = retry_input(call)
    return _page(call, job, _form(job, shown), None, run, is_blank=shown is None)


async def submit(call: Call) -> Response:
    return await run_in_threadpool(_submit, call, await read_controls(call))


def _submit(call: Call, controls: dict[str, str]) -> Response:
    try:
        run, job = _run_and_job(call)
        shown = retry_input(call)
    except Exception as error:  # The form names its job, so it can be shown without its run.
        if (named := call.site.jobs.get(controls.get("job", ""))) is None:
            raise
        return _page(call, named, read_form(named, Form(named.schema), controls), as_problem(error))
    submission, problem = read_form(job, _form(job, shown), controls), None
    try:
        if run.retried_as or is_final(job, controls):
            return leave_form(controls, _retry(call, submission, has_script="script" in controls))
    except Exception as error:  # noqa: BLE001
        problem = as_problem(error)
    return _page(call, job, submission, problem, run, is_blank=shown is None)


def _retry(call: Call, submission: Submission, *, has_script: bool) -> Response:
    """Retry with the input and go to the new run, or mark its errors and raise a Problem.

    If the run already has a retry, the input is not compared with that one's, which would let a
    caller guess a secret. With its script, the form then stays open and keeps what was typed.
    Without, it leads to the existing retry.
    """
    input = submission.input()
    try:
        with beside_fields(submission):
            # Even if some fields cannot be read, a dry run finds the errors of the others.
            [first, *_] = retry(call, input=input, dry_run=submission.has_errors)
            if not submission.has_errors:
                return to_run(call, first.handle)
    except Problem:
        if not has_script and (handle := call.run().retried_as):
            return redirect(call, f"/runs/{handle}", {"resent": "true"})
        raise
    raise Problem(422, "Nothing was retried. Correct the fields that are marked.")


def _run_and_job(call: Call) -> tuple[Run, Job[Any, Any]]:
    if (job := call.site.jobs.get((run := call.run()).job)) is None:
        raise Problem(409, "This server does not know the run's job.")
    return run, job


def _form(job: Job[Any, Any], shown: Any) -> Form:
    if shown is None:
        return Form(job.schema)
    return Form(job.schema, shown.model_dump(mode="json"), redacted_paths(shown))


def _page(
    call: Call,
    job: Job[Any, Any],
    form: Form | Submission,
    problem: Problem | None,
    run: Run | None = None,
    *,
    is_blank: bool = False,
) -> Response:
    values = {"run": run, "handle": call.handle, "is_blank": is_blank}
    return form_page(call, "correct", job, form, problem, **values)
