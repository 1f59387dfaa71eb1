"""Locks the runs whose turn it is: look at the first due runs, deal the slots, and lock those."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Sequence

from jobshape._queue.rules import turns
from jobshape._queue.rules.lifecycle import RunState
from jobshape._queue.rules.turns import Candidate, Lane, Rooms, lane_of
from jobshape._queue.store.admission.due import DueRuns
from jobshape._queue.store.db.transaction import Transaction

_MOST_REMEMBERED = 10_000

RoomsOf = Callable[[Collection[str]], Rooms]


class Turns:
    """Remembers which scopes one worker served last, and finds the runs that come next."""

    def __init__(self, due: DueRuns):
        self._due = due
        self._last = Lane("", 0, "")
        # The scope that was served last, by priority. A job with little room is full during most of
        # those turns, so it also has its own, by job and priority.
        self._served: dict[int | tuple[str, int], str] = {}
        self._was_alone = False  # Whether the last lane filled the last claim, and had no rival.

    def lock_next(self, transaction: Transaction, slots: int, rooms_of: RoomsOf) -> list[RunState]:
        """Lock and return the next runs in order, passing over those that others have locked."""
        # With a backlog in a single lane, one statement does the work of the loop below.
        if self._was_alone and rooms_of([self._last.job]).get(self._last.job, slots) >= slots:
            locked = self._due.lock_alone(transaction, self._last, slots)
            if len(locked) == slots:
                return locked
        locked, skipped = [], set[str]()
        while wanted := self._deal(transaction, slots, rooms_of, locked, skipped):
            lanes = defaultdict[Lane, deque[RunState]](deque)
            for run in self._due.lock(transaction, wanted, skipped):
                lanes[lane_of(run)].append(run)
            spent = set()  # The lanes whose other runs are all locked.
            for lane in map(lane_of, wanted):
                if lanes[lane]:
                    locked.append(lanes[lane].popleft())
                else:
                    spent.add(lane.name)
            if not spent:
                break
            skipped.update(spent, (run.handle for run in locked))
        return locked

    def note_served(self, served: Sequence[RunState]) -> None:
        """Record that the scopes of these runs, in this order, have had their turn."""
        if len(self._served) > _MOST_REMEMBERED:
            self._served.clear()
        for run in served:
            self._served[run.priority] = self._served[run.job, run.priority] = run.scope
        if served:
            self._last = lane_of(served[-1])

    def _deal(
        self,
        transaction: Transaction,
        slots: int,
        rooms_of: RoomsOf,
        locked: Sequence[RunState],
        skipped: Collection[str],
    ) -> list[Candidate]:
        """Return the runs that should get the slots which the `locked` runs leave free."""
        slots, taken = slots - len(locked), Counter(run.job for run in locked)
        first = self._due.first(transaction, self._last, slots, skipped)
        rooms = {job: most - taken[job] for job, most in rooms_of({r.job for r in first}).items()}
        levels = turns.contests(first, slots, rooms)
        rivals = {lane_of(run) for run in first if run.priority == levels.get(run.job)}
        self._was_alone = len(rivals) == 1 and rivals == set(map(lane_of, first[:slots]))
        # One scope's backlog may hide other scopes from `first`. It cannot if it is in the default
        # scope, which sorts last, or in the last lane, which is read apart.
        places, heads = {(lane.priority, lane.scope) for lane in rivals}, []
        if any(lane.scope for lane in rivals) and places != {self._last[1:]}:
            after = [
                Lane(job, level, self._served.get((job, level) if job in rooms else level, ""))
                for job, level in levels.items()
            ]
            scope = self._served.get(min(levels.values()), "")
            heads = self._due.heads(transaction, after, scope, slots, skipped)
        return turns.deal(first, heads, slots, rooms)
