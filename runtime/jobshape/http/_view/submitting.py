"""Reads a submitted form, and shows it again if it cannot be used."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qsl

from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from jobshape import IdempotencyConflict, Job, UnstorableValue
from jobshape.http._endpoint import Call
from jobshape.http._enqueueing import read_body
from jobshape.http._responses import Problem
from jobshape.http._view.form import Form, Submission, TooManyFields
from jobshape.http._view.rendering import page

_ENCODING = "application/x-www-form-urlencoded"
_MAX_GROWTH = 3  # Percent-encoding makes each byte of an input at most this many.
_NAMES_BYTES = 4 * 1024 * 1024  # The names of a form's controls may take this much besides.
_MAX_CONTROLS = 100_000
_TOO_MANY = "The form has too many fields. Enter long lists as JSON."


async def read_controls(call: Call) -> dict[str, str]:
    """Return the texts of a submitted form by name, or raise a Problem."""
    if call.request.headers.get("content-type", "").partition(";")[0].strip().lower() != _ENCODING:
        raise Problem(415, f"Send the form with Content-Type: {_ENCODING}.")
    largest = max(job.max_input_bytes for job in call.site.jobs.values())
    body = await read_body(call.request, _MAX_GROWTH * largest + _NAMES_BYTES)
    if body.count(b"&") >= _MAX_CONTROLS:
        raise Problem(413, _TOO_MANY)
    try:
        text = body.decode()
        return dict(await run_in_threadpool(parse_qsl, text, True, errors="strict"))
    except UnicodeDecodeError:
        raise Problem(422, "The form is not encoded as UTF-8.") from None


def read_form(job: Job[Any, Any], form: Form, controls: dict[str, str]) -> Submission:
    """Read a submitted form, or raise a 413 Problem if it has too many fields."""
    try:
        return form.read(controls, is_outdated=controls.get("revision") != job.digest)
    except TooManyFields:
        raise Problem(413, _TOO_MANY) from None


def is_final(job: Job[Any, Any], controls: dict[str, str]) -> bool:
    """Return whether the form's input is to be used, rather than shown again for more editing.

    Raises:
        Problem: The form was made from another schema.
    """
    if controls.get("revision") != job.digest:
        raise Problem(409, "The job's schema has changed. Check the fields, and submit again.")
    return "add" not in controls and "switch" not in controls


def leave_form(controls: dict[str, str], redirect: Response) -> Response:
    """Redirect away from a form. A script gets a 201, since it cannot read a redirect's address."""
    redirect.status_code = 201 if "script" in controls else redirect.status_code
    return redirect


@contextmanager
def beside_fields(submission: Submission) -> Iterator[None]:
    """Catch the errors of an input, and add each to its field of the form."""
    try:
        yield
    except ValidationError as error:
        for each in error.errors():
            submission.add_error(each["loc"], each["msg"])
    except IdempotencyConflict:
        raise
    except ValueError as error:
        submission.add_error(error.path if isinstance(error, UnstorableValue) else (), str(error))


def form_page(
    call: Call,
    template: str,
    job: Job[Any, Any],
    form: Form | Submission,
    problem: Problem | None = None,
    **values: Any,
) -> Response:
    """Render a page that has a new form, or one that was submitted."""
    left_over = form.left_over if isinstance(form, Submission) else {}
    values |= {"job": job, "root": form.fields(), "problem": problem, "left_over": left_over}
    return page(call, template, problem.status if problem else 200, **values)
