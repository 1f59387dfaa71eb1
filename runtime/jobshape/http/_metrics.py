"""GET /metrics and /healthz. Figures come from the database, so every server gives the same."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from types import SimpleNamespace
from typing import get_args

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import GaugeMetricFamily
from starlette.responses import PlainTextResponse, Response

from jobshape import Ending, Summary
from jobshape.http._endpoint import Call
from jobshape.http._operating import summary

_UNFINISHED = ("pending", "running")


def health(call: Call) -> Response:
    call.app.paused()  # This is the cheapest call that reads the database.
    return PlainTextResponse("ok\n")


def metrics(call: Call) -> Response:
    collector = SimpleNamespace(collect=lambda: _gauges(call, summary(call)))
    return Response(generate_latest(collector), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _gauges(call: Call, summary: Summary) -> Iterator[GaugeMetricFamily]:
    runs, stranded, unserved = Counter[tuple[str, str]](), Counter[str](), Counter[str]()
    # Jobs without runs get zeros, since an alert cannot test an absent series.
    jobs = {*call.site.jobs, *(each.job for each in summary.tallies)}
    waited = dict.fromkeys(sorted(jobs), 0.0)
    for count in summary.tallies:
        runs[count.job, count.status] += count.runs
        unserved[count.job] += count.without_worker
        seconds = (summary.at - (count.due_since or summary.at)).total_seconds()
        waited[count.job] = max(waited[count.job], seconds)
    for group in summary.stranded:
        stranded[group.job] += group.unfinished

    yield _gauge(
        "unfinished_runs",
        "The depth of the queue.",
        ["job_name", "status"],
        {(job, status): runs[job, status] for job in waited for status in _UNFINISHED},
    )
    yield _gauge(
        "oldest_waiting_seconds",
        "How long the longest-due pending run has been due.",
        ["job_name"],
        {(job,): seconds for job, seconds in waited.items()},
    )
    yield _gauge(
        "ended_runs",
        "Stored runs by their ending. Pruning lowers it.",
        ["job_name", "ending"],
        {(job, ending): runs[job, ending] for job in waited for ending in get_args(Ending)},
    )
    yield _gauge(
        "stranded_runs",
        "Unfinished runs whose input cannot be read or upgraded.",
        ["job_name"],
        {(job,): stranded[job] for job in waited},
    )
    yield _gauge(
        "runs_without_worker",
        "Pending runs that no live worker has a handler for, or can read.",
        ["job_name"],
        {(job,): unserved[job] for job in waited},
    )
    if call.sees_callbacks:
        yield _gauge(
            "callback_events",
            "Events that a callback has not handled.",
            ["callback", "state"],
            {
                (each.name, state): getattr(each, state)
                for each in summary.callbacks
                for state in ("waiting", "retrying", "failed")
            },
        )
    if call.is_operator:
        yield _gauge(
            "abandoned_threads",
            "Calls that live workers have given up on, and that are still running.",
            [],
            {(): summary.abandoned_threads},
        )


def _gauge(
    name: str, description: str, labels: list[str], values: dict[tuple[str, ...], float]
) -> GaugeMetricFamily:
    """Build one gauge. Do not name a label `job`, which Prometheus reserves for the scrape."""
    family = GaugeMetricFamily(f"jobshape_{name}", description, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family
