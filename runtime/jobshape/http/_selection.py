"""Turns a query's filter into calls of the App, within the caller's scope and the served jobs."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from itertools import islice
from typing import Any, TypeVar, get_args

from jobshape import FailureGroup, Job, Page, RunEntry, Status
from jobshape._operate.filters import FILTERS, NotNarrowed, checked, narrows
from jobshape.http._endpoint import Call
from jobshape.http._parameters import scalar
from jobshape.http._problems import Problem, as_conflict, value_errors_as_invalid

T = TypeVar("T")

_BEFORE_ALL, _AFTER_ALL = "9" * 18, "0"  # These cursors come before and after every run.


class Selection:
    """The runs that validated query values select.

    The App filters by one job at a time. So a site that serves only some jobs asks about each of
    them, and combines the results.
    """

    def __init__(self, call: Call, values: Mapping[str, Any]):
        self._call, self._app, self._values, site = call, call.app, values, call.site
        self._scope = values.get("scope", call.scope)
        only = _as_filter(values, site.jobs)
        # The App cannot tell this for a site that serves only some jobs, since each call names one.
        self.is_filtered = only is None or narrows(only, datetime.now(UTC))
        self._filters: list[dict[str, Any]]
        if only is None or (isinstance(call.scope, str) and self._scope != call.scope):
            self._filters = []
        elif "job" in only:
            self._filters = [only] if site.serves(getattr(only["job"], "name", only["job"])) else []
        else:
            self._filters = (
                [only | {"job": job} for job in site.jobs] if site.hides_jobs else [only]
            )

    def page(self) -> Page[RunEntry]:
        """Return the page of the runs that the query asks for, newest first."""
        after, limit = self._values.get("after"), self._values["limit"]
        with value_errors_as_invalid("query"):
            if len(self._filters) == 1:
                return self._page_of(self._filters[0], after, limit)
            return self._merged_page(after, limit) if self._filters else Page([], None)

    def counts(self) -> dict[Status, int]:
        """Count the runs by status."""
        found = self._each(self._app.run_counts)
        return {status: sum(each[status] for each in found) for status in get_args(Status)}

    def failures(self, limit: int) -> list[FailureGroup]:
        """Group the failures by job and error, with the largest group first."""
        groups = [each for found in self._each(self._app.failures, limit=limit) for each in found]
        return sorted(groups, key=lambda each: (each.runs, each.last_at), reverse=True)[:limit]

    def versions_left_out(self) -> list[int]:
        """Return the job's versions that lack a field which the filter names."""
        return [
            version
            for only in self._filters
            if "where" in only
            for version in self._app.versions_left_out(only["job"], only["where"])
        ]

    def change(self, action: str, *, dry_run: bool) -> list[Any]:
        """Return what the App's method for an action does, or raise a 403 Problem with no filter.

        Of the follow-ups that are cancelled with the runs, only those that are served are returned.
        """
        try:
            if not self.is_filtered:
                raise NotNarrowed
            with as_conflict():
                found = self._each(getattr(self._app, action), dry_run=dry_run)
        except NotNarrowed:  # The App raises this too, by a clock that a test may have moved.
            detail = "No caller may change every run; give a filter, such as job."
            raise Problem(403, detail) from None
        changed = [each for of_job in found for each in of_job]
        if action != "cancel":
            return changed
        if dry_run and len(found) > 1:  # A follow-up may wait for runs of several jobs.
            changed = self._app.cancel(changed, scope=self._scope, dry_run=True)
        return self._call.served(changed)

    def _each(self, method: Callable[..., T], **options: Any) -> list[T]:
        with value_errors_as_invalid("query"):
            return [method(scope=self._scope, **options, **only) for only in self._filters]

    def _page_of(self, only: dict[str, Any], after: str | None, limit: int) -> Page[RunEntry]:
        return self._app.runs(scope=self._scope, after=after, limit=limit, **only)

    def _merged_page(self, after: str | None, limit: int) -> Page[RunEntry]:
        """Merge the jobs' listings. The cursor has each job's own cursor, joined by dots."""
        cursors = after.split(".") if after else [_BEFORE_ALL] * len(self._filters)
        if len(cursors) != len(self._filters):
            raise ValueError("after should be the cursor of an earlier page")
        starts = list(zip(self._filters, cursors, strict=True))
        pages = [self._page_of(only, cursor, limit) for only, cursor in starts]
        newest = islice(heapq.merge(*pages, key=_age, reverse=True), limit)
        taken = Counter(run.job for run in newest)
        for index, (only, cursor) in enumerate(starts):
            if (number := taken[only["job"]]) < len(pages[index]):
                # Only a page that ends at a run gives that run's cursor.
                pages[index] = self._page_of(only, cursor, number) if number else Page([], cursor)
        items = list(heapq.merge(*pages, key=_age, reverse=True))
        if not any(page.cursor for page in pages):
            return Page(items, None)
        return Page(items, ".".join(page.cursor or _AFTER_ALL for page in pages))


def _age(run: RunEntry) -> tuple[datetime, str]:
    return run.created_at, run.handle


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
