"""The pages for operators: each job's state, the workers, the callbacks and the schedules."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from datetime import datetime
from typing import NamedTuple

from starlette.responses import Response

from jobshape.http import _operating
from jobshape.http._endpoint import Call
from jobshape.http._view.rendering import page
from jobshape.openapi import EndingCounts

_CHART_HEIGHT = 36
_MIN_HEIGHT = 2  # One failure among thousands of deliveries must still be visible.


class Bar(NamedTuple):
    """The part of a chart that shows one ending in one period."""

    period: int
    start: datetime
    ending: str
    runs: int
    top: float
    height: float


def overview(call: Call) -> Response:
    state = _operating.overview(call)
    return page(
        call,
        "overview",
        at=state.at,
        hours=call.values["hours"],
        jobs=[(each, list(_bars(each.endings, state.since, state.at))) for each in state.jobs],
        served=call.site.jobs,
        workers=_operating.workers(call) if call.is_operator else None,
        callbacks=_operating.callbacks(call) if call.sees_callbacks else None,
    )


def _bars(endings: Sequence[EndingCounts], since: datetime, until: datetime) -> Iterator[Bar]:
    periods = [asdict(each) for each in endings]
    most = max(sum(each.values()) for each in periods)
    for period, counts in enumerate(periods):
        start, top = since + (until - since) * period / len(periods), float(_CHART_HEIGHT)
        for ending, runs in counts.items():
            if runs:
                height = _MIN_HEIGHT + (_CHART_HEIGHT - _MIN_HEIGHT * len(counts)) * runs / most
                top -= height
                yield Bar(period, start, ending, runs, top, height)


def schedules(call: Call) -> Response:
    return page(call, "schedules", schedules=_operating.schedules(call))
