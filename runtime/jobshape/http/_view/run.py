"""A run's page, and its buttons."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal, TypeAlias

from starlette.responses import Response

from jobshape import Assignment, Run
from jobshape.http import _operating, _retrying
from jobshape.http._endpoint import Call
from jobshape.http._view.filtering import PAGE_ROWS, page_start
from jobshape.http._view.rendering import page, redirect, worst_first

_MAX_EVENTS = 200

_Obstacle: TypeAlias = Literal["retired", "pruned predecessor", "outdated input"]


def show(call: Call) -> Response:
    # Read the events before the run. The script takes the page to be as new as its last event.
    events = call.app.events(call.handle, scope=call.scope)
    run, query = call.run(), call.request.query_params
    status = query.get("status") or None
    listed = [i for i in _in_order(run.assignments) if status in (None, run.assignments[i].status)]
    start = page_start(call, len(listed))
    positions = _in_kept_order(listed[start : start + PAGE_ROWS], query.get("keep", ""))
    targets = {run.assignments[position].target for position in positions}
    timeline = [each for each in events if each.target in targets or each.kind == "cancelling"]
    job = call.site.jobs.get(run.job)
    versions = [each for each in job.versions if each.version == run.version] if job else []
    is_delayed = run.status == "pending" and run.run_at > datetime.now(UTC)
    obstacle = _obstacle_to_retry(call, run)
    return page(
        call,
        "run",
        run=run,
        actions=set() if call.site.read_only else _actions(run, is_delayed, obstacle),
        is_delayed=is_delayed,
        was_resent="resent" in query,
        obstacle=obstacle,
        shows_tracebacks=call.site.shows_tracebacks,
        counts=Counter(run.assignments[i].status for i in worst_first(run.assignments)),
        status=status,
        positions=positions,
        listed=len(listed),
        start=start,
        step=PAGE_ROWS,
        events=timeline[-_MAX_EVENTS:],
        earlier=max(len(timeline) - _MAX_EVENTS, 0),
        sequence=events[-1].sequence if events else 0,
        comments={c.property_name: c.comment for each in versions for c in each.storage.columns},
    )


def _in_order(targets: Sequence[Assignment]) -> list[int]:
    """Return the positions of a run's targets in the order in which they are listed.

    If they need several pages, whatever happened last must be on the first. So the target that is
    under way, or was when the run was cancelled, comes first, and then the latest problems.
    """
    if len(targets) <= PAGE_ROWS:
        return worst_first(targets)

    def key(position: int) -> tuple[int, int]:
        status = targets[position].status
        if status in ("failed", "degraded"):
            return (1 if status == "failed" else 2), -position
        if status != "delivered" and targets[position].attempts:
            return 0, position
        return (3 if status == "cancelled" else 4), position

    return sorted(range(len(targets)), key=key)


def _in_kept_order(positions: list[int], keep: str) -> list[int]:
    """Order a page's targets so that those which a live page already shows do not swap places.

    That page sends its positions as `keep`. New targets go between those that remain.
    """
    shown = map(int, re.findall("[0-9]{1,9}", keep))
    kept = dict.fromkeys(each for each in shown if each in positions)
    in_old_order = iter(kept)
    return [next(in_old_order) if each in kept else each for each in positions]


def _obstacle_to_retry(call: Call, run: Run) -> _Obstacle | None:
    """Return what prevents the retry of an undelivered run, where its record does not show that."""
    if run.can_retry or _retrying.why_not_retried(run):
        return None
    schedules = _operating.schedules(call) if run.schedule and not run.overrode else []
    if any(each.name == run.schedule and each.retired for each in schedules):
        return "retired"
    if run.after and _retrying.retry_input(call) is not None:
        return "pruned predecessor"
    return "outdated input"


def _actions(run: Run, is_delayed: bool, obstacle: _Obstacle | None) -> set[str]:
    """Return the actions that can succeed."""
    may_retry = not _retrying.why_not_retried(run)
    is_undelivered = run.ended_at is not None and run.status != "delivered"
    offered = {
        "retry": may_retry and obstacle is None,
        "correct": may_retry and obstacle in (None, "outdated input"),
        "dismiss": is_undelivered and not run.dismissed and not run.retried_as,
        "run-now": is_delayed,
        "cancel": not run.ended_at and not run.cancelling,
    }
    return {name for name, is_offered in offered.items() if is_offered and not run.archived}


def retry(call: Call) -> Response:
    """Retry the run, and go to the new run's page."""
    return to_run(call, _retrying.retry(call)[0].handle)


def run_now(call: Call) -> Response:
    """End the delay that the page showed. A repeated request must not end the next backoff too."""
    seen, run = call.request.query_params.get("attempts"), call.run()
    if seen in (None, str(sum(len(each.attempts) for each in run.assignments))):
        call.app.run_now(run.handle, scope=call.scope)
    return to_run(call, run.handle)


def to_run(call: Call, handle: str) -> Response:
    """Redirect to a run's page, so that reloading does not repeat the action."""
    return redirect(call, f"/runs/{handle}")
