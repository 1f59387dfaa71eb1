"""The pages that list runs, schedules and stranded runs."""

from __future__ import annotations

from typing import Any, NamedTuple

from starlette.responses import Response

from jobshape import Job, Page
from jobshape.http._endpoint import Call
from jobshape.http._parameters import Parameters, as_filter
from jobshape.http._problems import Problem
from jobshape.http._runs import page_of
from jobshape.http._view.rendering import page
from jobshape.openapi import Interface

_MAX_COLUMNS = 12  # A run's own page shows all of its fields.


class Control(NamedTuple):
    """The form control that filters on one field."""

    name: str
    label: str
    description: str | None
    options: list[str] | None


def runs(filters: Parameters, call: Call) -> Response:
    jobs, asked = call.site.jobs, dict[str, list[str]]()
    # A form also sends its blank fields, which are not filters.
    pairs = [(name, text) for name, text in call.request.query_params.multi_items() if text]
    for name, text in pairs:
        asked.setdefault(name, []).append(text)
    try:
        values = filters.read("query", pairs)
        found, problem = page_of(call, values), None
        counts = call.app.run_counts(scope=call.scope, **as_filter(values | {"status": None}, jobs))
    except Problem as error:  # The form is still shown, so that it can be corrected.
        found, counts, problem = Page([], None), {}, error

    named = asked.get("job") or [name.partition(".")[0] for name in asked if "." in name]
    job = jobs.get(named[0]) if named else None
    if not named and len(jobs) == 1:
        [job] = jobs.values()
    return page(
        call,
        "runs",
        problem.status if problem else 200,
        problem=problem,
        jobs=jobs,
        job=job,
        asked={name: texts for name, texts in asked.items() if name != "after"},
        is_first="after" not in asked,
        controls=_controls(job) if job else [],
        columns=_columns(job) if job else [],
        paused=call.app.paused(),
        counts=counts,
        runs=found,
    )


def _columns(job: Job[Any, Any]) -> list[Any]:
    shown = [each for each in Interface.of(job).columns if each.property_name != job.targets]
    return shown[:_MAX_COLUMNS]


def _controls(job: Job[Any, Any]) -> list[Control]:
    return [
        Control(
            f"{job.name}.{column.property_name}",
            column.property_name,
            column.comment,
            ["true", "false"] if value["type"] == "boolean" else value.get("enum"),
        )
        for column, value in Interface.of(job).filters.items()
    ]


def schedules(call: Call) -> Response:
    return page(call, "schedules", schedules=call.app.schedules(scope=call.scope))


def stranded(call: Call) -> Response:
    return page(call, "stranded", groups=call.app.summary(scope=call.scope).stranded)
