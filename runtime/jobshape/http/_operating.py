"""The operations on jobs, workers, callbacks and schedules. The view calls the same functions."""

from __future__ import annotations

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from starlette.responses import Response

from jobshape import Callback, Enqueued, Job, Schedule, Summary, WorkerInfo
from jobshape.http._endpoint import Call
from jobshape.http._problems import Problem
from jobshape.http._responses import json_response
from jobshape.openapi import (
    Accepted,
    Callbacks,
    EndingCounts,
    JobState,
    Overview,
    Paused,
    Replayed,
    Schedules,
    Workers,
)

_BUCKETS = 24


def summary(call: Call) -> Summary:
    """Return the App's summary of the caller's scope, without the jobs that are not served."""
    whole, serves = call.app.summary(scope=call.scope), call.site.serves
    return replace(
        whole,
        tallies=tuple(each for each in whole.tallies if serves(each.job)),
        stranded=tuple(each for each in whole.stranded if serves(each.job)),
    )


def overview(call: Call, hours: int) -> Overview:
    """Return each job's state, with its endings over the last hours."""
    counted, paused = summary(call), call.app.paused()
    since = datetime.now(UTC) - timedelta(hours=hours)
    endings = call.app.endings(scope=call.scope, since=since, buckets=_BUCKETS)
    jobs = []
    for name in sorted({*call.site.jobs, *(each.job for each in counted.tallies)}):
        own = [each for each in counted.tallies if each.job == name]
        buckets = endings.get(name) or [{}] * _BUCKETS
        jobs.append(
            JobState(
                job=name,
                paused=name in paused,
                pending=sum(each.runs for each in own if each.status == "pending"),
                running=sum(each.runs for each in own if each.status == "running"),
                due_since=min((each.due_since for each in own if each.due_since), default=None),
                endings=[EndingCounts(**each) for each in buckets],
            )
        )
    return Overview(counted.at, since, jobs)


def get_overview(call: Call) -> Response:
    return json_response(overview(call, call.values["hours"]))


def set_job_paused(job: Job[Any, Any], paused: bool, call: Call) -> Response:
    _require_operator(call)
    (call.app.pause if paused else call.app.resume)(job)
    return json_response(Paused(paused))


def workers(call: Call) -> list[WorkerInfo]:
    """Return the live workers, without those that only run jobs which are not served."""
    _require_operator(call)
    found = (
        replace(each, jobs=tuple(filter(call.site.serves, each.jobs)))
        for each in call.app.workers()
    )
    return [each for each in found if each.jobs or not call.site.hides_jobs]


def list_workers(call: Call) -> Response:
    return json_response(Workers(workers(call)))


def callbacks(call: Call) -> list[Callback]:
    _require_callbacks(call)
    return call.app.callbacks()


def list_callbacks(call: Call) -> Response:
    return json_response(Callbacks(callbacks(call)))


def replay_callback(call: Call) -> Response:
    if all(each.name != call.values["name"] for each in callbacks(call)):
        raise Problem(404, "There is no such callback.")
    return json_response(Replayed(call.app.replay_callback(call.values["name"])))


def _require_operator(call: Call) -> None:
    if not call.is_operator:
        raise Problem(403, "All scopes share this, so only an operator may use it.")


def _require_callbacks(call: Call) -> None:
    _require_operator(call)
    if not call.sees_callbacks:
        raise Problem(403, "A callback handles every job's events, and only some jobs are served.")


def schedules(call: Call) -> list[Schedule]:
    return [each for each in call.app.schedules(scope=call.scope) if call.site.serves(each.job)]


def list_schedules(call: Call) -> Response:
    return json_response(Schedules(schedules(call)))


def named_schedule(call: Call) -> Schedule:
    """Return the schedule that the query names, or raise 404 if the caller may not see it."""
    for each in schedules(call):
        if each.name == call.values["name"]:
            return each
    raise Problem(404, "There is no such schedule.")


def set_schedule_paused(paused: bool, call: Call) -> Response:
    (call.app.pause_schedule if paused else call.app.resume_schedule)(named_schedule(call).name)
    return json_response(Paused(paused))


def trigger(call: Call, **options: bool) -> list[Enqueued[Any]]:
    """Run the schedule that the query names, or raise a 409 Problem that says why not."""
    name = named_schedule(call).name
    try:
        return call.app.trigger(name, **options)
    except ValueError as error:  # The backfill rule was broken, or the input could not be made.
        raise Problem(409, str(error)) from None


def run_schedule(call: Call) -> Response:
    options = {name: call.values[name] for name in ("backfill", "force_full", "dry_run")}
    return json_response(Accepted(trigger(call, **options)), 202)
