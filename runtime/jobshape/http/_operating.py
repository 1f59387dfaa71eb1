"""The operations on jobs, workers, callbacks and schedules. The view calls the same functions."""

from __future__ import annotations

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from jobshape import Callback, Enqueued, IdempotencyConflict, Job, Schedule, Summary, WorkerInfo
from jobshape._operate.operations import SCHEDULE_OPTIONS
from jobshape.http._endpoint import Call
from jobshape.http._responses import Problem
from jobshape.openapi import EndingCounts, JobState, Overview

_BUCKETS = 24


def summary(call: Call) -> Summary:
    """Return the App's summary of the caller's scope, without the jobs that are not served."""
    whole, serves = call.app.summary(scope=call.scope), call.site.serves
    return replace(
        whole,
        tallies=tuple(each for each in whole.tallies if serves(each.job)),
        stranded=tuple(each for each in whole.stranded if serves(each.job)),
    )


def overview(call: Call) -> Overview:
    """Return each job's state, with its endings over the last hours."""
    counted, paused = summary(call), call.app.paused()
    since = datetime.now(UTC) - timedelta(hours=call.values["hours"])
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
                without_worker=sum(each.without_worker for each in own),
                due_since=min((each.due_since for each in own if each.due_since), default=None),
                endings=[EndingCounts(**each) for each in buckets],
            )
        )
    return Overview(counted.at, since, jobs)


def set_job_paused(paused: bool, job: Job[Any, Any], call: Call) -> bool:
    _require_operator(call)
    (call.app.pause if paused else call.app.resume)(job)
    return paused


def workers(call: Call) -> list[WorkerInfo]:
    """Return the live workers, without those that only run jobs which are not served."""
    _require_operator(call)
    found = (
        replace(each, jobs=tuple(filter(call.site.serves, each.jobs)))
        for each in call.app.workers()
    )
    return [each for each in found if each.jobs or not call.site.hides_jobs]


def callbacks(call: Call) -> list[Callback]:
    _require_operator(call)
    if not call.sees_callbacks:
        raise Problem(403, "A callback handles every job's events, and only some jobs are served.")
    return call.app.callbacks()


def callback_name(call: Call) -> str:
    """Return the name of the callback in the query, or raise if the caller may not use it."""
    if all(each.name != call.values["name"] for each in callbacks(call)):
        raise Problem(404, "There is no such callback.")
    return str(call.values["name"])


def _require_operator(call: Call) -> None:
    if not call.is_operator:
        raise Problem(403, "All scopes share this, so only an operator may use it.")


def schedules(call: Call) -> list[Schedule]:
    return [each for each in call.app.schedules(scope=call.scope) if call.site.serves(each.job)]


def named_schedule(call: Call) -> Schedule:
    """Return the schedule that the query names, or raise 404 if the caller may not see it."""
    for each in schedules(call):
        if each.name == call.values["name"]:
            return each
    raise Problem(404, "There is no such schedule.")


def set_schedule_paused(paused: bool, call: Call) -> bool:
    (call.app.pause_schedule if paused else call.app.resume_schedule)(named_schedule(call).name)
    return paused


def run_schedule(call: Call) -> list[Enqueued[Any]]:
    """Run the schedule that the query names, or raise a 409 Problem that says why not."""
    name, options = named_schedule(call).name, {k: call.values[k] for k in SCHEDULE_OPTIONS}
    try:
        return call.app.trigger(name, idempotency_key=call.values.get("Idempotency-Key"), **options)
    except IdempotencyConflict:
        raise Problem(409, "This request has already been made, with other options.") from None
    except ValueError as error:  # The backfill rule was broken, or the input could not be made.
        raise Problem(409, str(error)) from None
