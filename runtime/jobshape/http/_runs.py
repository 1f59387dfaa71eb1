"""The operations that read and control runs. The view's buttons do what they do."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from starlette.responses import Response

from jobshape import Enqueued, GateRefused, Page, RunEntry
from jobshape.http._answers import answer
from jobshape.http._endpoint import Call
from jobshape.http._parameters import as_filter
from jobshape.http._problems import Problem, blaming


def list_runs(call: Call) -> Response:
    return answer(page_of(call, call.values))


def page_of(call: Call, values: Mapping[str, Any]) -> Page[RunEntry]:
    only = as_filter(values, call.site.jobs)
    with blaming("query"):
        return call.app.runs(
            scope=call.scope, after=values.get("after"), limit=values["limit"], **only
        )


def get_run(call: Call) -> Response:
    return answer(call.run())


def cancel_runs(call: Call) -> Response:
    only = as_filter(call.values, call.site.jobs)
    if all(value is None for value in only.values()):
        raise Problem(403, "No caller may cancel everything; give a filter, such as job or status.")
    with blaming("query"):
        handles = call.app.cancel(scope=call.scope, dry_run=call.values["dry_run"], **only)
    return answer({"handles": handles})


def cancel_run(call: Call) -> Response:
    return _changed(call, call.app.cancel([call.handle], scope=call.scope))


def run_now(call: Call) -> Response:
    return _changed(call, call.app.run_now([call.handle], scope=call.scope))


def _changed(call: Call, handles: list[str]) -> Response:
    if not handles:
        call.run()  # To tell one that needed no change from one that is not found.
    return answer({"handles": handles})


def retry_run(call: Call) -> Response:
    return answer({"assignments": retried(call)}, 202)


def retried(call: Call) -> list[Enqueued[Any]]:
    try:
        assignments = call.app.retry([call.handle], scope=call.scope)
    except GateRefused as refusal:
        raise Problem(409, str(refusal)) from None
    except LookupError:
        raise Problem(409, "This server cannot read the run's input.") from None
    if not assignments:
        status = call.run().status
        raise Problem(409, f"The run is {status}; only one that ended undelivered is retried.")
    return assignments
