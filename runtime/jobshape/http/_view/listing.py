"""The pages that list runs, failures and stranded runs."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

from starlette.responses import Response

from jobshape import FailureGroup, Job, Page, RunEntry
from jobshape._operate.confirmations import changeable
from jobshape._operate.filters import narrows
from jobshape._operate.operations import ACTIONS
from jobshape.http._endpoint import Call
from jobshape.http._operating import summary
from jobshape.http._parameters import Parameters
from jobshape.http._responses import Problem
from jobshape.http._selection import Selection
from jobshape.http._view import filtering
from jobshape.http._view.rendering import page, redirect
from jobshape.openapi import Interface

_MAX_COLUMNS = 12  # A run's own page shows all of its fields.
_MAX_GROUPS = 100
_MAX_PAGE = 1000  # The most groups that the App returns.


class Control(NamedTuple):
    """The form control that filters on one field."""

    name: str
    label: str
    description: str | None
    options: list[str] | None


def runs(filters: Parameters, call: Call) -> Response:
    asked = filtering.asked(call)
    job = _named_job(call.site.jobs, asked)
    shown: dict[str, Any] = {"runs": Page([], None), "counts": {}, "left_out": [], "actions": []}
    problem = error_shown = None
    try:
        values = filtering.read(filters, asked)
        selection = Selection(call, values)
        shown["runs"] = selection.page()
        shown["counts"] = Selection(call, values | {"status": None}).apply(call.app.run_counts)
        error_shown = group_error(call, values | {"status": None})
        if where := selection.only.get("where"):
            shown["left_out"] = call.app.versions_left_out(selection.only["job"], where)
        if narrows(selection.only, datetime.now(UTC)) and not call.site.read_only:
            shown["actions"] = _actions(call, values, shown["runs"], shown["counts"])
    except Problem as error:  # The form is still shown, so that it can be corrected.
        problem = error
    return page(
        call,
        "runs",
        problem.status if problem else 200,
        problem=problem,
        error=error_shown,
        jobs=call.site.jobs,
        job=job,
        asked={name: texts for name, texts in asked.items() if name != "after"},
        is_first="after" not in asked,
        controls=_controls(job) if job else [],
        columns=_columns(job, shown["runs"]) if job else [],
        paused=list(filter(call.site.serves, call.app.paused())),
        **shown,
    )


def _named_job(
    jobs: Mapping[str, Job[Any, Any]], asked: Mapping[str, list[str]]
) -> Job[Any, Any] | None:
    named = asked.get("job") or [name.partition(".")[0] for name in asked if "." in name]
    if named:
        return jobs.get(named[0])
    return next(iter(jobs.values())) if len(jobs) == 1 else None


def group_error(call: Call, values: Mapping[str, Any]) -> str | None:
    """Return the error of the group of failures that a filter names, if it matches any run."""
    groups = (
        Selection(call, values).apply(call.app.failures, limit=1) if values.get("error") else []
    )
    return groups[0].error if groups else None


def _actions(
    call: Call, values: dict[str, Any], shown: Page[RunEntry], counts: Mapping[str, int]
) -> list[str]:
    """Return the bulk actions that could change one of the listed runs."""
    listed = {status for status in values.get("status") or counts if counts[status]}
    # The runs on this page usually decide it, and a large group of failures is slow to select.
    on_page = values | {"handle": frozenset(each.handle for each in shown)}
    selections = Selection(call, on_page), Selection(call, values)
    return [
        name
        for name, action in ACTIONS.items()
        if not listed.isdisjoint(action.statuses)  # This spares most queries.
        and any(s.apply(partial(changeable, call.app, name), is_sample=True) for s in selections)
    ]


def _columns(job: Job[Any, Any], runs: Page[RunEntry]) -> list[Any]:
    """Return the present version's columns, and those of any older version on this page."""
    versions = {job.version, *(run.version for run in runs)}
    stored = {
        column.property_name
        for each in job.versions
        if each.version in versions
        for column in each.storage.columns
        if column.property_name != each.targets
    }
    present = {column.property_name for column in job.storage.columns}
    columns = [each for each in Interface.of(job).columns if each.property_name in stored]
    return [
        *[each for each in columns if each.property_name in present][:_MAX_COLUMNS],
        *[each for each in columns if each.property_name not in present][:_MAX_COLUMNS],
    ]


def _controls(job: Job[Any, Any]) -> list[Control]:
    controls = []
    for column, value in Interface.of(job).filters.items():
        name, label = column.property_name, column.property_name
        having = [
            each.version
            for each in job.versions
            if any(other.property_name == name for other in each.storage.columns)
        ]
        if job.version not in having:
            label += f" (v{max(having)})"
        options = ["true", "false"] if value["type"] == "boolean" else value.get("enum")
        if options and not column.not_null and "null" not in options:
            options = [*options, "null"]
        controls.append(Control(f"{job.name}.{name}", label, column.comment, options))
    return controls


def without_slash(call: Call) -> Response:
    return redirect(call, "", filtering.asked(call))


def failures(filters: Parameters, call: Call) -> Response:
    asked = filtering.asked(call)
    with_resolved = asked.pop("resolved", None) is not None
    asked |= {} if with_resolved else {"unresolved": ["true"]}
    groups, offered, problem = [], {}, None
    try:
        values = filtering.read(filters, asked)
        groups = Selection(call, values).apply(call.app.failures, limit=_MAX_GROUPS)
        if groups and not call.site.read_only:
            for action in ("retry", "dismiss"):
                offered[action] = _changeable_groups(call, values, groups, action)
    except Problem as error:
        problem = error
    return page(
        call,
        "failures",
        problem.status if problem else 200,
        problem=problem,
        groups=groups,
        offered=offered,
        is_cut=len(groups) == _MAX_GROUPS,
        asked=asked,
        with_resolved=with_resolved,
        jobs=call.site.jobs,
    )


def _changeable_groups(
    call: Call, values: dict[str, Any], groups: list[FailureGroup], action: str
) -> set[str]:
    """Return the keys of the groups in which an action could change a run."""
    failed = Selection(call, values | {"target_status": ["failed"]})
    handles = frozenset(failed.apply(partial(changeable, call.app, action)))
    # Grouping again is slow, and needless if the action could change each group's latest run.
    if any(each.handle not in handles for each in groups):
        among = Selection(call, values | {"handle": handles})
        groups = among.apply(call.app.failures, limit=_MAX_PAGE)
    return {each.key for each in groups}


def stranded(call: Call) -> Response:
    return page(call, "stranded", groups=summary(call).stranded)
