"""The page that lists schedules, and the page that runs one."""

from __future__ import annotations

from dataclasses import replace

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from jobshape._operate.operations import SCHEDULE_OPTIONS
from jobshape.http import _operating
from jobshape.http._endpoint import Call
from jobshape.http._view.enqueueing import read_controls
from jobshape.http._view.rendering import page, redirect
from jobshape.http._view.run import to_run


def show(call: Call) -> Response:
    return page(call, "schedules", schedules=_operating.schedules(call))


def ask(call: Call) -> Response:
    return page(call, "run_schedule", schedule=_operating.named_schedule(call))


async def run(call: Call) -> Response:
    controls = await read_controls(call)
    values = {**call.values, **{name: name in controls for name in SCHEDULE_OPTIONS}}
    assignments = await run_in_threadpool(_operating.run_schedule, replace(call, values=values))
    return to_run(call, assignments[0].handle) if assignments else redirect(call, "/schedules")
