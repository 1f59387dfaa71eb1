"""The interface of a rule that can keep due runs from starting."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any

from jobshape._job import Job
from jobshape._queue.catalog import Catalog
from jobshape._queue.rules import limits
from jobshape._queue.rules.lifecycle import RunState
from jobshape._queue.rules.starting import Capabilities
from jobshape._queue.rules.turns import Rooms, within
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.queue.changes import Changes
from jobshape._queue.store.waiting import parking


def park(transaction: Transaction, keys: Mapping[str, str]) -> None:
    """Park locked runs. `keys` has the key of each, by handle."""
    changes = Changes(transaction)
    for handle, key in keys.items():
        changes.move(transaction.runs[handle]._replace(parked=key, sent_at=None))
    changes.save()
    transaction.keys_to_review.update(keys.values())


class Rule(ABC):
    """One kind of limit, as a worker's own code states it. An instance serves one transaction.

    A rule holds back whole jobs in `rooms`, or single runs in `admit`. It is given only the jobs
    that it applies to, and their runs and keys.
    """

    def __init__(self, transaction: Transaction, catalog: Catalog, capabilities: Capabilities):
        self.transaction, self.catalog, self.capabilities = transaction, catalog, capabilities
        self.met_a_lock = False

    @staticmethod
    @abstractmethod
    def prefix(job: Job[Any, Any], capabilities: Capabilities) -> str | None:
        """Return how the rule's keys for a job begin, or None if it does not apply to the job."""

    def try_lock(self, keys: Collection[str]) -> set[str]:
        """Lock the keys that no other transaction has locked, and return those."""
        locked = parking.try_lock(self.transaction, keys)
        self.met_a_lock |= len(locked) < len(keys)
        return locked

    def rooms(self, jobs: Collection[str], *, lock: bool) -> Rooms:
        """Return how many more runs of these jobs may start. Without `lock`, that is a guess."""
        return {}

    def admit(self, due: Sequence[RunState]) -> Collection[str]:
        """Return the handles of the locked runs that may start together, and park the others.

        A run whose key another worker has locked is neither admitted nor parked.
        """
        return {run.handle for run in due}

    def note_started(self, started: Sequence[RunState]) -> Collection[datetime]:
        """Record that admitted runs start. Return any times at which that will free room again."""
        return ()

    @abstractmethod
    def review(self, keys: Collection[str]) -> None:
        """Unpark as many runs as these keys have room for."""


class Rules:
    """Asks each rule about the jobs that it applies to, within one transaction."""

    def __init__(
        self,
        prefixes: dict[type[Rule], dict[str, str]],
        catalog: Catalog,
        capabilities: Capabilities,
        transaction: Transaction,
    ):
        self._transaction, self._capabilities = transaction, capabilities
        self._rules = [(r(transaction, catalog, capabilities), own) for r, own in prefixes.items()]
        self._rooms: dict[str, int] = {}
        self._asked: set[str] = set()

    @property
    def met_a_lock(self) -> bool:
        return any(rule.met_a_lock for rule, _ in self._rules)

    def rooms(self, jobs: Collection[str], *, extra: int = 0, lock: bool = True) -> Rooms:
        """Return the room of each of these jobs that has a limit, plus `extra` if it has any."""
        new = set(jobs) - self._asked
        self._asked |= new
        for rule, own in self._rules:
            if limited := new & own.keys():
                for job, room in rule.rooms(limited, lock=lock).items():
                    self._rooms[job] = min(room, self._rooms.get(job, room))
        return {job: room and room + extra for job, room in self._rooms.items() if job in jobs}

    def fitting(self, found: list[RunState]) -> list[RunState]:
        """Return the runs for which their jobs have room."""
        rooms = self._rules and self.rooms({run.job for run in found})
        return within(found, rooms) if rooms else found

    def admit(self, due: list[RunState]) -> list[RunState]:
        """Return the runs that every rule admits. One that needs an upgrade is not judged yet."""
        current, stored = self._capabilities.current, self._transaction.runs
        for rule, own in self._rules:
            if judged := [run for run in due if run.job in own and run.digest in current]:
                refused = {run.handle for run in judged}.difference(rule.admit(judged))
                due = [stored[run.handle] for run in due if run.handle not in refused]
        return due

    def note_started(self, started: Sequence[RunState]) -> list[datetime]:
        times = list[datetime]()
        for rule, own in self._rules:
            if limited := [run for run in started if run.job in own]:
                times += rule.note_started(limited)
        return times

    def review(self, keys: set[str]) -> None:
        """Have each rule review its keys, and unpark a batch of the runs under any other keys."""
        for rule, own in self._rules:
            if known := {k for k in keys if own.get(limits.job_of(k)) == limits.prefix_of(k)}:
                rule.review(known)
                keys = keys - known
        # Those keys come from other options. A claim gives such a run its present key.
        counts = {key: max(1, parking.BATCH // len(keys)) for key in keys}
        parking.unpark_first(self._transaction, counts, self._capabilities.digests)
