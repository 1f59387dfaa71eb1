"""Retries, cancels or dismisses all the runs that a filter matches, after asking.

Asking stores the runs, and leads to an address that names them. That page shows their present
state, so it is both the question and the outcome, and is true however it is reached.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from typing import Any

from starlette.responses import Response

from jobshape._operate import confirmations
from jobshape._operate.confirmations import Member
from jobshape.http._endpoint import Call
from jobshape.http._parameters import Parameters
from jobshape.http._responses import Problem, as_problem, is_unavailable
from jobshape.http._selection import Selection
from jobshape.http._view import filtering
from jobshape.http._view.listing import group_error
from jobshape.http._view.rendering import page, redirect

_STATUS_FILTERS = {"status", "run_status", "target_status"}


class _Confirmation:
    """The action and the runs that a request's address names."""

    def __init__(self, action: str, filters: Parameters, call: Call):
        self.action, self.call, self.asked = action, call, filtering.asked(call)
        self.token = self.asked.pop("runs", [""])[0]
        self.left_out = self.asked.pop("left_out", [""])[0]  # How many cancelled runs it omits.
        self.asked.pop("from", None)
        self.values = filtering.read(filters, self.asked)

    @property
    def query(self) -> dict[str, Any]:
        return self.asked | {"left_out": self.left_out, "runs": self.token}

    def _question(self) -> object:
        """Return what a token is bound to, so that no other address or caller can use it."""
        scope, site = self.call.scope, self.call.site
        caller = [scope if isinstance(scope, str) else None, site.hides_jobs and sorted(site.jobs)]
        return [self.action, self.asked, self.left_out, caller]

    def store_matching(self) -> None:
        """Store the runs that match now, and set `token` if there are any."""
        handles = self._change(self.values, dry_run=True)
        self.left_out = ""
        if self.action == "retry" and _STATUS_FILTERS.isdisjoint(self.asked):
            wanted = [each.handle for each in self.members(handles) if not each.was_cancelled]
            if 0 < len(wanted) < len(handles):
                handles, self.left_out = sorted(wanted), str(len(handles) - len(wanted))
        if handles:
            self.token = confirmations.save(self.call.app, self._question(), handles)

    def handles(self) -> list[str]:
        """Return the stored runs, or raise a 404 Problem."""
        if not (found := confirmations.load(self.call.app, self._question(), self.token)):
            raise Problem(404, "There is no such confirmation, or its runs have been pruned.")
        return found

    def members(self, handles: list[str]) -> list[Member]:
        return confirmations.members(self.call.app, self.action, handles)

    def change(self, handles: Collection[str], *, dry_run: bool) -> list[str]:
        """Change those of the runs that still match, however much time has passed."""
        # A failure's error never changes, and it is slow to test.
        fixed = {"handle": frozenset(handles), "since": None, "until": None, "error": None}
        return self._change(self.values | fixed, dry_run=dry_run)

    def _change(self, values: dict[str, Any], *, dry_run: bool) -> list[str]:
        changed = Selection(self.call, values).change(self.action, dry_run=dry_run)
        return sorted({str(getattr(each, "handle", each)) for each in changed})

    def redirect(self) -> Response:
        return redirect(self.call, f"/all/{self.action}", self.query)

    def page(self, template: str, code: int = 200, **values: Any) -> Response:
        own = {"action": self.action, "asked": self.asked, "address": self.query}
        return page(self.call, template, code, **own, **values)


def ask(action: str, filters: Parameters, call: Call) -> Response:
    """Show a confirmation as it stands. An address with only a filter leads to a new one."""
    confirmation = _Confirmation(action, filters, call)
    if confirmation.token:
        return _show(confirmation, confirmation.handles())
    confirmation.store_matching()
    return confirmation.redirect() if confirmation.token else _show(confirmation, [])


def _show(confirmation: _Confirmation, handles: list[str]) -> Response:
    # The dry run comes first, so that a run which another request changes meanwhile counts as done.
    changing = set(confirmation.change(handles, dry_run=True))
    members = confirmation.members(handles)
    start = filtering.page_start(confirmation.call, len(members))
    group = {"error": confirmation.values.get("error"), "handle": frozenset(handles)}
    return confirmation.page(
        "confirm",
        total=len(handles),
        done=sum(each.is_done for each in members),
        remaining=sum(each.handle in changing and not each.is_done for each in members),
        later_follow_ups=len(changing.difference(handles)),
        cancelled=sum(each.was_cancelled and each.handle in changing for each in members),
        statuses=Counter(each.status for each in members),
        retries=Counter(each.retry_status for each in members if each.retry_status),
        error=group_error(confirmation.call, group),
        members=members[start : start + filtering.PAGE_ROWS],
        stored=len(members),
        start=start,
        step=filtering.PAGE_ROWS,
    )


def confirm(action: str, filters: Parameters, call: Call) -> Response:
    """Carry out what remains of a confirmation. If that is interrupted, say how far it got."""
    confirmation, handles = _Confirmation(action, filters, call), []
    try:
        confirmation.change(handles := confirmation.handles(), dry_run=False)
    except Exception as error:
        if (problem := as_problem(error)).status not in (409, 503):
            raise
        done = _count_done(confirmation, handles) if handles else None
        shown = {"problem": problem, "done": done, "total": len(handles)}
        return confirmation.page("interrupted", problem.status, **shown)
    return confirmation.redirect()


def _count_done(confirmation: _Confirmation, handles: list[str]) -> int | None:
    """Count the runs that the action has changed, or return None if they cannot be read."""
    try:
        return sum(each.is_done for each in confirmation.members(handles))
    except Exception as error:
        if not is_unavailable(error):
            raise
        return None
