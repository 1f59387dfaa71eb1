"""The page that retries a run with a corrected input. Secrets never leave the server."""

from __future__ import annotations

from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from jobshape import Job, Run
from jobshape.http._endpoint import Call
from jobshape.http._responses import Problem, is_unavailable, unavailable
from jobshape.http._retrying import retry, retry_input, why_not_retried
from jobshape.http._view.enqueueing import SCHEMA_CHANGED, beside_fields, read_controls, read_form
from jobshape.http._view.form import Field, Form, Submission, redacted_paths
from jobshape.http._view.rendering import page, redirect
from jobshape.http._view.run import to_run


def show(call: Call) -> Response:
    run, job = _run_and_job(call)
    if reason := why_not_retried(run):
        raise Problem(409, reason)
    shown = retry_input(call, reveal=False)
    return _page(call, run, job, _form(job, shown).fields(), is_blank=shown is None)


async def submit(call: Call) -> Response:
    return await run_in_threadpool(_submit, call, await read_controls(call))


def _submit(call: Call, controls: dict[str, str]) -> Response:
    run, job = _run_and_job(call)
    if run.retried_as:
        return _to_existing_retry(call, run.retried_as)
    shown = retry_input(call, reveal=False)
    submission, problem = read_form(_form(job, shown), controls), None
    if controls.get("revision") != job.digest:
        problem = Problem(409, SCHEMA_CHANGED)
    elif "add" not in controls:
        try:
            if handle := _retry(call, job, submission):
                return to_run(call, handle)
            problem = Problem(422, "Nothing was retried. Correct the fields that are marked.")
        except Problem as refusal:
            if handle := call.run().retried_as:  # Another click was quicker.
                return _to_existing_retry(call, handle)
            problem = refusal
        except Exception as error:
            if not is_unavailable(error):
                raise
            problem = unavailable(error)
    return _page(call, run, job, submission.fields(), problem, is_blank=shown is None)


def _retry(call: Call, job: Job[Any, Any], submission: Submission) -> str | None:
    """Retry with the submitted value and return the new handle, or add errors to the fields."""
    original = retry_input(call, reveal=True)
    value = submission.with_secrets_from(original and original.model_dump(mode="json"))
    with beside_fields(submission):
        model = job.model.model_validate(value)
        if submission.has_errors:
            return None
        return retry(call, input=model)[0].handle
    return None


def _to_existing_retry(call: Call, handle: str) -> Response:
    """Answer a resent form without reading it. Comparing it would let a caller guess a secret."""
    return redirect(call, f"/runs/{handle}", {"resent": "true"})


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
    run: Run,
    job: Job[Any, Any],
    root: Field,
    problem: Problem | None = None,
    *,
    is_blank: bool,
) -> Response:
    status = problem.status if problem else 200
    values = {"job": job, "root": root, "problem": problem, "is_blank": is_blank}
    return page(call, "correct", status, run=run, **values)
