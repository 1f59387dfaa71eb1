"""Loads locked runs, and saves the moves that the rules make together with their events."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from operator import is_not
from typing import Any

import sqlalchemy as sa

from jobshape._queue.rules.lifecycle import ENDINGS, Move, NewEvent, RunState
from jobshape._queue.rules.limits import uses_room
from jobshape._queue.store.counts import changes as counts
from jobshape._queue.store.db.tables import events, runs, targets
from jobshape._queue.store.db.transaction import Query, Transaction
from jobshape._queue.store.dialects.base import Shape, Write
from jobshape._queue.store.waiting import parking
from jobshape._records import Target
from jobshape._text import storable

SELECT_RUNS = sa.select(*runs.c[RunState._fields])

_CLEARED = {"progress": None, "result": None, "exact_result": None, "unchanged": 0, "withheld": 0}
_NEW_RUN = Shape(runs, RunState._fields)
_NEW_TARGET = Shape(
    targets, ("handle", "position", "target", "label", "written_status", "attempts")
)
_NEW_EVENT = Shape(events, ("handle", "at", *NewEvent._fields))


def load_runs(
    transaction: Transaction, query: Query, parameters: Mapping[str, Any] | None = None
) -> list[RunState]:
    """Run a query for runs, and remember their state so that only changes are written back."""
    return remember_runs(transaction, transaction.execute(query, parameters).all())


def remember_runs(transaction: Transaction, rows: Iterable[Any]) -> list[RunState]:
    """Do what `load_runs` does, for rows of SELECT_RUNS that were just read."""
    found = list(map(RunState._make, rows))
    transaction.runs.update((run.handle, run) for run in found)
    return found


def _target_columns(kind: str, attempt: int | None, reason: str | None) -> dict[str, Any]:
    """Return what an event changes in its target's row."""
    if kind == "started":
        return {"written_status": "running", "attempts": attempt, **_CLEARED}
    if kind in ("crashed", "released"):  # The progress was that of the lost attempt.
        return {"written_status": "pending", "reason": reason, "progress": None}
    return {"written_status": "pending" if kind == "retrying" else kind, "reason": reason}


class Changes:
    """Collects changes to runs, targets and events, so that they can be written together.

    Its runs must be new, or come from `load_runs`.
    """

    def __init__(self, transaction: Transaction):
        self.transaction, self.now, self._stored = transaction, transaction.now, transaction.runs
        self._runs: dict[str, RunState] = {}
        self._new_targets: list[tuple[Any, ...]] = []
        self._targets: dict[tuple[str, int], dict[str, Any]] = {}
        self._events: list[tuple[Any, ...]] = []
        self._endings: list[counts.Key] = []  # One for each assignment that has ended.

    def append(self, run: RunState, wanted: Sequence[Target]) -> RunState:
        """Add targets to a new or existing run, each with its `queued` event."""
        new_events = []
        for position, target in enumerate(wanted, run.size):
            label = None if target is None else storable(str(target))
            self._new_targets.append((run.handle, position, target, label, "pending", 0))
            new_events.append(NewEvent(position, "queued"))
        return self.move(run._replace(size=run.size + len(new_events)), new_events)

    def move(self, run: RunState, new_events: Iterable[NewEvent] = ()) -> RunState:
        """Record a run's new state and its events. Only `record_endings` may end a run."""
        assert not run.ended_at or self._stored[run.handle].ended_at
        return self._record(run, new_events)

    def record_endings(self, moves: Iterable[Move]) -> list[RunState]:
        """Record moves that may end runs, and return the runs that ended.

        Only `followups.conclude` and its `pass_on` call this, so every ending is passed on.
        """
        recorded = [self._record(run, new_events) for run, new_events in moves]
        return [run for run in recorded if run.ended_at]

    def _record(self, run: RunState, new_events: Iterable[NewEvent]) -> RunState:
        if run.status == "pending" and run.is_due != (run.run_at <= self.now):
            run = run._replace(is_due=not run.is_due, sent_at=None, parked=None)
        handle = run.handle
        self._runs[handle] = run
        for position, kind, attempt, reason, traceback, worker in new_events:
            if reason or traceback:
                reason, traceback = storable(reason, 4000), storable(traceback)
            self._events.append(
                (handle, self.now, position, kind, attempt, reason, traceback, worker)
            )
            if kind in ENDINGS:
                self._endings.append((run.scope, run.job, run.version, run.digest, kind))
            if kind in ("queued", "cancelling"):
                continue
            # `tables.TARGET_STATUS` explains why these moves leave the target's row as it is.
            is_first = run.claims == 1 and attempt is not None
            if is_first and (
                kind == "started" or (kind == "delivered" and run.size == 1 and not reason)
            ):
                continue
            columns = _target_columns(kind, attempt, reason)
            self.set(handle, position, columns | {"attempts": 1} if is_first else columns)
        return run

    def set(self, handle: str, position: int, columns: Mapping[str, Any]) -> None:
        """Set columns of one assignment."""
        self._targets.setdefault((handle, position), {}).update(columns)

    def writes(self) -> list[Write]:
        """Return the collected writes. Only changed columns are set, to spare the indexes."""
        stored, new_runs = self._stored, []
        by_mask: dict[tuple[bool, ...], list[tuple[Any, ...]]] = {}
        for handle, run in self._runs.items():
            if handle not in stored:
                new_runs.append(run)
            elif any(mask := tuple(map(is_not, stored[handle], run))):
                by_mask.setdefault(mask, []).append((*compress(run, mask), handle))
        recounted = counts.difference(
            [stored[h] for h in self._runs if h in stored],
            self._runs.values(),
            self._endings,
            self.now,
        )
        stored |= self._runs
        by_columns: dict[tuple[str, ...], list[tuple[Any, ...]]] = {}
        for key, columns in self._targets.items():
            by_columns.setdefault(tuple(columns), []).append((*columns.values(), *key))
        return [
            Write(_NEW_RUN, new_runs),
            *(
                Write(Shape(runs, (*compress(RunState._fields, mask), "handle"), 1), rows)
                for mask, rows in by_mask.items()
            ),
            Write(_NEW_TARGET, self._new_targets),
            *(
                Write(
                    Shape(targets, (*names, "handle", "position"), 2),
                    rows,
                    has_secrets="exact_result" in names,
                )
                for names, rows in by_columns.items()
            ),
            recounted,
            Write(_NEW_EVENT, self._events),
        ]

    def save(self, *others: Write, notify: bool = False) -> None:
        """Write the collected changes with the given rows, and unpark the runs that gain room."""
        left = Counter[str]()
        for handle, run in self._runs.items():
            if (old := self._stored.get(handle)) and (key := old.concurrency_key):
                left[key] += uses_room(old) and not uses_room(run)
        counts.write(self.transaction, [*others, *self.writes()], notify=notify)
        if left := +left:
            parking.make_room(self.transaction, left)
