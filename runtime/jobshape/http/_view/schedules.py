"""The page that lists schedules, and the buttons that pause, resume and run one."""

from __future__ import annotations

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from jobshape.http import _operating
from jobshape.http._endpoint import Call
from jobshape.http._view.enqueueing import read_controls
from jobshape.http._view.rendering import page, redirect
from jobshape.http._view.run import to_run


def show(call: Call) -> Response:
    return page(call, "schedules", schedules=_operating.schedules(call))


def set_paused(paused: bool, call: Call) -> Response:
    _operating.set_schedule_paused(paused, call)
    return redirect(call, "/schedules")


def ask(call: Call) -> Response:
    return page(call, "run_schedule", schedule=_operating.named_schedule(call))


async def run(call: Call) -> Response:
    controls = await read_controls(call)
    options = {name: name in controls for name in ("backfill", "force_full", "dry_run")}
    assignments = await run_in_threadpool(_operating.trigger, call, **options)
    return to_run(call, assignments[0].handle) if assignments else redirect(call, "/schedules")
