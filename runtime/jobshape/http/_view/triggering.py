"""The page that runs a schedule now. Its address holds a token, under which it enqueues once."""

from __future__ import annotations

from dataclasses import replace
from secrets import token_hex

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from jobshape._operate import confirmations
from jobshape._operate.operations import SCHEDULE_OPTIONS
from jobshape.http import _operating
from jobshape.http._endpoint import Call
from jobshape.http._responses import Problem
from jobshape.http._view.rendering import page, redirect
from jobshape.http._view.run import to_run
from jobshape.http._view.submitting import read_controls


def begin(call: Call) -> Response:
    """Go to a new form, to which Back and a reload will return."""
    name = _operating.named_schedule(call).name
    return redirect(call, f"/schedules/run/{token_hex(16)}", {"name": name})


def show(call: Call, problem: Problem | None = None) -> Response:
    schedule = _operating.named_schedule(call)
    handles = confirmations.triggered(call.app, schedule.name, _key(call))
    status = problem.status if problem else 200
    return page(call, "run_schedule", status, schedule=schedule, handles=handles, problem=problem)


async def submit(call: Call) -> Response:
    return await run_in_threadpool(_submit, call, await read_controls(call))


def _submit(call: Call, controls: dict[str, str]) -> Response:
    options = {name: name in controls for name in SCHEDULE_OPTIONS}
    values = {**call.values, **options, "Idempotency-Key": _key(call)}
    try:
        if assignments := _operating.run_schedule(replace(call, values=values)):
            return to_run(call, assignments[0].handle)
    except Problem as problem:
        return show(call, problem)
    return show(call, Problem(409, "The schedule made no run: it has no input or no targets now."))


def _key(call: Call) -> str:
    return f"form {call.request.path_params['token']}"
