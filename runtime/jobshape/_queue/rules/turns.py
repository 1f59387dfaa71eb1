"""Deals a worker's free slots to the due runs, by priority, with the scopes taking turns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from jobshape._queue.rules.lifecycle import RunState

Rooms = Mapping[str, int]
"""How many more runs of each job may start. A job that is not listed has no such limit."""


class Lane(NamedTuple):
    """A job, priority and scope. The runs of one lane start in the order of their due times."""

    job: str
    priority: int
    scope: str

    @property
    def name(self) -> str:
        return f"{self.job} {self.priority} {self.scope}"


class Candidate(NamedTuple):
    """A due run that has been seen, but not locked."""

    handle: str
    job: str
    priority: int
    scope: str
    step: int = 0  # For the first run of a lane, its scope's place in its job's own turns.


R = TypeVar("R", Candidate, RunState)


def lane_of(run: Candidate | RunState) -> Lane:
    return Lane(run.job, run.priority, run.scope)


def within(found: Iterable[R], rooms: Rooms) -> list[R]:
    """Return the runs in their order, without those for which their job has no room left."""
    seen, kept = Counter[str](), []
    for run in found:
        seen[run.job] += 1
        if run.job not in rooms or seen[run.job] <= rooms[run.job]:
            kept.append(run)
    return kept


def contests(first: Sequence[Candidate], slots: int, rooms: Rooms) -> dict[str, int]:
    """Return the priority at which each job's runs compete, since slots or room run out there.

    Every run above that priority gets a slot, and no run below it does.
    """
    served = within(first, rooms)[:slots]
    levels = {}
    if len(served) == slots:
        lowest = served[-1].priority
        levels = {run.job: lowest for run in first if run.priority == lowest}
    counts = Counter(run.job for run in served)
    levels |= {run.job: run.priority for run in served if counts[run.job] == rooms.get(run.job)}
    return {job: level for job, level in levels.items() if rooms.get(job) != 0}


def deal(
    first: Sequence[Candidate], heads: Sequence[Candidate], slots: int, rooms: Rooms
) -> list[Candidate]:
    """Return the runs that get the slots, in order.

    Within a priority each scope gets one slot, and any that remain go to the scopes in that order.

    Args:
        first: The first runs of each job, by priority and then in the order of turns.
        heads: The first run of each lane that competes, in the order of turns.
        slots: How many runs to return at most.
        rooms: The room of each job that has a limit. Such a job gives it out in its own turns.
    """
    oldest = set(_one_of_each_scope(heads))
    fitting = set(within(sorted(heads, key=lambda run: (run not in oldest, run.step)), rooms))
    turns = _one_of_each_scope(run for run in heads if run in fitting)
    dealt = {run.handle for run in turns}
    queued = [*turns, *(run for run in first if run.handle not in dealt)]
    return within(sorted(queued, key=lambda run: -run.priority), rooms)[:slots]


def _one_of_each_scope(heads: Iterable[Candidate]) -> list[Candidate]:
    first: dict[tuple[int, str], Candidate] = {}
    for run in heads:
        first.setdefault((run.priority, run.scope), run)
    return list(first.values())
