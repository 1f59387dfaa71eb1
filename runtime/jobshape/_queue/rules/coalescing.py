"""Decides which unfinished run, if any, takes each target of a request."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from jobshape._queue.rules.lifecycle import RunState
from jobshape._records import Target


class Matches:
    """The unfinished runs whose inputs differ only in their targets, indexed by target."""

    def __init__(self, mode: Literal["waiting", "live"] | None):
        self._mode = mode
        self._handles: list[str] = []  # Oldest first.
        self._remaining_in: dict[Target, str] = {}
        self.positions: dict[str, dict[Target, int]] = {}  # Every target that each run ever held.

    def add(self, run: RunState, positions: Mapping[Target, int]) -> None:
        """Record more targets of a run. A run that is not known yet becomes the newest."""
        if run.handle not in self.positions:
            self._handles.append(run.handle)
        self.positions.setdefault(run.handle, {}).update(positions)
        has_begun = self._mode == "waiting" and run.status == "running"
        for target, position in positions.items():
            if position >= run.position + has_begun:
                self._remaining_in.setdefault(target, run.handle)

    def oldest_with_remaining(self, target: Target) -> str | None:
        """Return the oldest run that has yet to do the target, or None."""
        return self._remaining_in.get(target)

    def newest_without(self, target: Target) -> str | None:
        """Return the newest run that never had the target, or None."""
        return next((h for h in reversed(self._handles) if target not in self.positions[h]), None)


class Plan(NamedTuple):
    """Where a request's targets go. `covered` and `appended` map each to a run's handle."""

    covered: dict[Target, str]
    appended: dict[Target, str]
    queued: list[Target]


def plan(
    targets: Sequence[Target], matches: Matches, has_room: Callable[[str, Sequence[Target]], bool]
) -> Plan:
    """Divide targets between existing runs and a new one.

    `has_room` says whether a run's input stays valid with more targets.
    """
    covered = {}
    wanted: dict[str, list[Target]] = {}
    for target in targets:
        if covering := matches.oldest_with_remaining(target):
            covered[target] = covering
        elif newest := matches.newest_without(target):
            wanted.setdefault(newest, []).append(target)
    appended = {
        target: handle
        for handle, more in wanted.items()
        for target in _those_that_fit(handle, [], more, has_room)
    }
    return Plan(covered, appended, [t for t in targets if t not in covered and t not in appended])


def _those_that_fit(
    handle: str,
    taken: list[Target],
    more: list[Target],
    has_room: Callable[[str, Sequence[Target]], bool],
) -> list[Target]:
    """Return `taken` and the longest prefix of `more` that fits, found by bisection."""
    if has_room(handle, taken + more):
        return taken + more
    if len(more) == 1:
        return taken
    half = len(more) // 2
    first = _those_that_fit(handle, taken, more[:half], has_room)
    if len(first) < len(taken) + half:
        return first
    return _those_that_fit(handle, first, more[half:], has_room)


def join(run: RunState, run_at: datetime, priority: int, *, debounce: bool) -> RunState:
    """Return a run with the start time and priority that it has after a request joins it.

    A run that has begun keeps its time, so that no request cuts a backoff short.
    """
    if run.claims == 0:
        run = run._replace(run_at=(max if debounce else min)(run.run_at, run_at))
    return run._replace(priority=max(run.priority, priority))
