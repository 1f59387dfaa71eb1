"""A run's page, and its buttons."""

from __future__ import annotations

import re
from collections import Counter
from datetime import UTC, datetime
from urllib.parse import quote

from starlette.responses import RedirectResponse, Response

from jobshape.http import _runs
from jobshape.http._endpoint import Call
from jobshape.http._view.rendering import page

_MAX_TARGETS = 50  # A page shows at most this many targets.
_MAX_EVENTS = 200


def show(call: Call) -> Response:
    # Read the events before the run. The script takes the page to be as new as its last event.
    events = call.app.events(call.handle, scope=call.scope)
    run = call.run()
    assignments, asked = run.assignments, call.request.query_params.get("from", "")
    if re.fullmatch("[0-9]{1,9}", asked):
        position = min(int(asked), len(assignments) - 1)
    else:
        unfinished = (i for i, a in enumerate(assignments) if a.status in ("pending", "running"))
        position = next(unfinished, 0)
    start = position - position % _MAX_TARGETS
    shown = assignments[start : start + _MAX_TARGETS]
    targets = {each.target for each in shown}
    timeline = [each for each in events if each.target in targets]
    job = call.site.jobs.get(run.job)
    versions = [each for each in job.versions if each.version == run.version] if job else []
    return page(
        call,
        "run",
        run=run,
        is_delayed=run.status == "pending" and run.run_at > datetime.now(UTC),
        counts=Counter(each.status for each in assignments),
        assignments=shown,
        start=start,
        step=_MAX_TARGETS,
        events=timeline[-_MAX_EVENTS:],
        earlier=max(len(timeline) - _MAX_EVENTS, 0),
        sequence=events[-1].sequence if events else 0,
        comments={c.property_name: c.comment for each in versions for c in each.storage.columns},
    )


def cancel(call: Call) -> Response:
    _runs.cancel_run(call)
    return to_run(call, call.handle)


def run_now(call: Call) -> Response:
    _runs.run_now(call)
    return to_run(call, call.handle)


def retry(call: Call) -> Response:
    return to_run(call, _runs.retry_or_conflict(call)[0].handle)


def to_run(call: Call, handle: str) -> Response:
    """Redirect to a run's page, so that reloading does not repeat the action."""
    return RedirectResponse(quote(f"{call.site.base(call.request)}/queue/runs/{handle}"), 303)
