"""Which unfinished run, if any, answers each target of a request."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from jobshape._records import Target
from jobshape._rules.lifecycle import RunState


class Matches:
    """The unfinished runs whose inputs differ only in their targets, indexed by target."""

    def __init__(self, mode: Literal["waiting", "live"] | None):
        self._mode = mode
        self._handles: list[str] = []  # Oldest first.
        self._owed_by: dict[Target, str] = {}
        self.positions: dict[str, dict[Target, int]] = {}  # Of every target that a run ever held.

    def add(self, run: RunState, positions: Mapping[Target, int]) -> None:
        """Record more targets of a run. A run that is not known yet becomes the newest."""
        if run.handle not in self.positions:
            self._handles.append(run.handle)
        self.positions.setdefault(run.handle, {}).update(positions)
        has_begun = self._mode == "waiting" and run.status == "running"
        for target, position in positions.items():
            if position >= run.position + has_begun:
                self._owed_by.setdefault(target, run.handle)

    def oldest_owing(self, target: Target) -> str | None:
        return self._owed_by.get(target)

    def newest_without(self, target: Target) -> str | None:
        return next((h for h in reversed(self._handles) if target not in self.positions[h]), None)


class Plan(NamedTuple):
    covered: dict[Target, str]  # By the handle of the run.
    appended: dict[Target, str]
    queued: list[Target]


def plan(
    targets: Sequence[Target], matches: Matches, has_room: Callable[[str, Sequence[Target]], bool]
) -> Plan:
    """`has_room` says if a run's input stays valid with more targets."""
    covered = {}
    wanted: dict[str, list[Target]] = {}
    for target in targets:
        if owing := matches.oldest_owing(target):
            covered[target] = owing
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
    """The longest start of `more` that halving finds, since a try may validate the whole input."""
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
    """A run that has begun keeps its time, so that no request cuts a backoff short."""
    if run.claims == 0:
        run = run._replace(run_at=(max if debounce else min)(run.run_at, run_at))
    return run._replace(priority=max(run.priority, priority))
