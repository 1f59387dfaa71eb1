"""Turns a query into the App's filter, within the caller's scope and the served jobs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from jobshape import Job, Page, RunEntry
from jobshape._operate.filters import FILTERS, NotNarrowed, checked, within_jobs
from jobshape.http._endpoint import Call
from jobshape.http._parameters import scalar
from jobshape.http._responses import Problem, as_conflict, value_errors_as_invalid

T = TypeVar("T")


class Selection:
    """The runs that validated query values select. `only` is their filter for the App."""

    def __init__(self, call: Call, values: Mapping[str, Any]):
        self._call, self._values, site = call, values, call.site
        only = _as_filter(values, site.jobs)
        self._scope = call.scope if isinstance(call.scope, str) else values.get("scope", call.scope)
        is_hidden = "job" in values and not site.serves(values["job"])
        if only is None or is_hidden or values.get("scope", self._scope) != self._scope:
            only = {"run_status": []}  # This matches no run.
        self.only = within_jobs(only, site.jobs) if site.hides_jobs else only

    def apply(self, method: Callable[..., T], **options: Any) -> T:
        """Call one of the App's methods with the scope and the filter."""
        with value_errors_as_invalid("query"):
            return method(scope=self._scope, **options, **self.only)

    def page(self) -> Page[RunEntry]:
        """Return the page of the runs that the query asks for, newest first."""
        after, limit = self._values.get("after"), self._values["limit"]
        return self.apply(self._call.app.runs, after=after, limit=limit)

    def change(self, action: str, *, dry_run: bool) -> list[Any]:
        """Return what the App's method for an action does, or raise a 403 Problem with no filter.

        Of the follow-ups that are cancelled with the runs, only those that are served are returned.
        """
        try:
            with as_conflict():
                changed: list[Any] = self.apply(getattr(self._call.app, action), dry_run=dry_run)
        except NotNarrowed:
            detail = "No caller may change every run; give a filter, such as job."
            raise Problem(403, detail) from None
        return self._call.served(changed) if action == "cancel" else changed


def _as_filter(
    values: Mapping[str, Any], jobs: Mapping[str, Job[Any, Any]]
) -> dict[str, Any] | None:
    """Convert query values to the App's filter, or return None if no run can match."""
    only = {name: values.get(name) for name in FILTERS}
    fields = {name: list(wanted) for name, wanted in values.items() if "." in name}
    for name in values.get("unset", ()):
        fields.setdefault(name, []).append(None)
    for name, wanted in fields.items():
        job_name, _, field = name.partition(".")
        job = jobs.get(job_name)
        if job is None or (only["job"] not in (None, job_name) and only["job"] is not job):
            return None
        columns = (column for each in job.versions for column in each.storage.columns)
        if not (kinds := [each.kind for each in columns if each.property_name == field]):
            return None
        # A query cannot tell 42 from "42", so where a field takes both, either matches.
        if kinds[-1] == "json":
            wanted += [scalar(each) for each in wanted if each is not None]
        only["job"], only["where"] = job, (only["where"] or {}) | {field: wanted}
    return checked(only)
