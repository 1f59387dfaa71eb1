"""Which unfinished run, if any, answers each target of a request."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from jobshape._records import Target
from jobshape._rules.lifecycle import RunState


class Match(NamedTuple):
    run: RunState
    positions: Mapping[Target, int]  # Of every target that it ever held.


class Plan(NamedTuple):
    covered: dict[Target, str]  # By the handle of the run.
    appended: dict[Target, str]
    queued: list[Target]


def plan(
    targets: Sequence[Target],
    matches: Sequence[Match],
    mode: Literal["waiting", "live"] | None,
    has_room: Callable[[str, Sequence[Target]], bool],
) -> Plan:
    """`matches` is oldest first. `has_room` says if a run's input stays valid with more targets."""
    covered = {}
    wanted: dict[str, list[Target]] = {}
    for target in targets:
        if owing := next((m for m in matches if _owes(m, target, mode)), None):
            covered[target] = owing.run.handle
        elif newest := next((m for m in reversed(matches) if target not in m.positions), None):
            wanted.setdefault(newest.run.handle, []).append(target)
    appended = {
        target: handle
        for handle, more in wanted.items()
        for target in _those_that_fit(handle, [], more, has_room)
    }
    return Plan(covered, appended, [t for t in targets if t not in covered and t not in appended])


def _owes(match: Match, target: Target, mode: str | None) -> bool:
    has_begun = mode == "waiting" and match.run.status == "running"
    return match.positions.get(target, -1) >= match.run.position + has_begun


def _those_that_fit(
    handle: str,
    taken: list[Target],
    more: list[Target],
    has_room: Callable[[str, Sequence[Target]], bool],
) -> list[Target]:
    """The longest start of `more` that halving finds, since each try validates the whole input."""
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
