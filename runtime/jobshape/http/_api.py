"""The function that carries out each operation. The view's buttons call the same functions."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from inspect import iscoroutinefunction
from typing import Any

from jobshape._operate.operations import ACTIONS, Operation
from jobshape.http import _enqueueing, _metrics, _operating, _retrying, _streams
from jobshape.http._endpoint import Call, Respond, Site
from jobshape.http._responses import response_of
from jobshape.http._selection import Selection


def _list_failures(call: Call) -> object:
    return Selection(call, call.values).apply(call.app.failures, limit=call.values["limit"])


def _change_runs(action: str, call: Call) -> list[Any]:
    return Selection(call, call.values).change(action, dry_run=call.values["dry_run"])


def _change_run(action: str, call: Call) -> list[str]:
    if call.site.hides_jobs:
        call.run()  # This raises 404 for a run of a job that is not served.
    if not (handles := getattr(call.app, action)([call.handle], scope=call.scope)):
        call.run()  # This raises 404 for an unknown run, unlike one that needed no change.
    return call.served(handles)


# Each takes the Call, after its job if it has one, and returns the content of its response. Those
# that read a body, or respond with anything but JSON, return the whole response.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "enqueue": _enqueueing.enqueue,
    "follow_up": _enqueueing.follow_up,
    "pause_job": partial(_operating.set_job_paused, True),
    "resume_job": partial(_operating.set_job_paused, False),
    "list_runs": lambda call: Selection(call, call.values).page(),
    "list_failures": _list_failures,
    "get_run": Call.run,
    **{f"{action}_runs": partial(_change_runs, action) for action in ACTIONS},
    **{f"{action}_run": partial(_change_run, action) for action in ACTIONS if action != "retry"},
    "retry_run": _retrying.retry_run,
    "run_now": partial(_change_run, "run_now"),
    "follow_run": _streams.follow_run,
    "get_overview": _operating.overview,
    "list_workers": _operating.workers,
    "list_callbacks": _operating.callbacks,
    "list_schedules": _operating.schedules,
    "try_callback_now": lambda call: call.app.try_callback_now(_operating.callback_name(call)),
    "replay_callback": lambda call: call.app.replay_callback(_operating.callback_name(call)),
    "run_schedule": _operating.run_schedule,
    "pause_schedule": partial(_operating.set_schedule_paused, True),
    "resume_schedule": partial(_operating.set_schedule_paused, False),
    "health": _metrics.health,
    "metrics": _metrics.metrics,
}


def function_of(site: Site, operation: Operation) -> Callable[[Call], Any]:
    """Return the function that carries out an operation on a site."""
    function = _FUNCTIONS[operation.name]
    return partial(function, site.jobs[operation.job]) if operation.job else function


def responder(site: Site, operation: Operation) -> Respond:
    """Return the function that carries out an operation, and gives the API's response."""
    function = function_of(site, operation)
    if iscoroutinefunction(function) or operation.returns == "text":
        return function
    return lambda call: response_of(operation.returns, function(call))
