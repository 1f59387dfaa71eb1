"""The operations that read and control runs. The view's buttons call the same functions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from starlette.responses import Response

from jobshape import Enqueued, GateRefused, Page, RunEntry
from jobshape.http._endpoint import Call
from jobshape.http._parameters import as_filter
from jobshape.http._problems import Problem, value_errors_as_invalid
from jobshape.http._responses import json_response
from jobshape.openapi import Accepted, Changed


def list_runs(call: Call) -> Response:
    return json_response(page_of(call, call.values))


def page_of(call: Call, values: Mapping[str, Any]) -> Page[RunEntry]:
    """Return the page of runs that validated query values select."""
    only = as_filter(values, call.site.jobs)
    with value_errors_as_invalid("query"):
        return call.app.runs(
            scope=call.scope, after=values.get("after"), limit=values["limit"], **only
        )


def get_run(call: Call) -> Response:
    return json_response(call.run())


def cancel_runs(call: Call) -> Response:
    only = as_filter(call.values, call.site.jobs)
    if all(value is None for value in only.values()):
        raise Problem(403, "No caller may cancel everything; give a filter, such as job or status.")
    with value_errors_as_invalid("query"):
        handles = call.app.cancel(scope=call.scope, dry_run=call.values["dry_run"], **only)
    return json_response(Changed(handles))


def cancel_run(call: Call) -> Response:
    return _changed(call, call.app.cancel([call.handle], scope=call.scope))


def run_now(call: Call) -> Response:
    return _changed(call, call.app.run_now([call.handle], scope=call.scope))


def _changed(call: Call, handles: list[str]) -> Response:
    if not handles:
        call.run()  # This raises 404 for an unknown run, unlike one that needed no change.
    return json_response(Changed(handles))


def retry_run(call: Call) -> Response:
    return json_response(Accepted(retry_or_conflict(call)), 202)


def retry_or_conflict(call: Call) -> list[Enqueued[Any]]:
    """Retry the run and return the new assignments, or raise a 409 Problem that says why not."""
    try:
        assignments = call.app.retry([call.handle], scope=call.scope)
    except GateRefused as error:
        raise Problem(409, str(error)) from None
    except LookupError as error:
        if call.run().input is None:
            raise Problem(409, "This server cannot read the run's input.") from None
        raise Problem(409, str(error)) from None  # A predecessor has been pruned.
    if not assignments:
        if (run := call.run()).archived:
            raise Problem(409, "The run is only in the archive, so it cannot be retried.")
        raise Problem(409, f"The run is {run.status}; only one that ended undelivered is retried.")
    return assignments
