"""The rule for a handler's `max_running`, which limits a job's running runs in all scopes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from jobshape._job import Job
from jobshape._queue.rules import limits
from jobshape._queue.rules.starting import Capabilities
from jobshape._queue.rules.turns import Rooms
from jobshape._queue.store.admission.rule import Rule
from jobshape._queue.store.db.tables import IS_DUE, runs
from jobshape._queue.store.waiting import parking


class MaxRunning(Rule):
    """Keeps a full job out of the search. Only a run that a message names is ever parked."""

    @staticmethod
    def prefix(job: Job[Any, Any], capabilities: Capabilities) -> str | None:
        return limits.job_key(job.name) if capabilities.policies[job.name].max_running else None

    def rooms(self, jobs: Collection[str], *, lock: bool) -> Rooms:
        keys = set(map(limits.job_key, jobs))
        free = self.try_lock(keys) if lock else keys
        running = Counter(row.job for row in parking.running(self.transaction, jobs))
        rooms = dict.fromkeys(jobs, 0)
        for job in map(limits.job_of, free):
            rooms[job] = max(0, (self.capabilities.policies[job].max_running or 0) - running[job])
        return rooms

    def review(self, keys: Collection[str]) -> None:
        digests, counts = self.capabilities.digests, {}
        for job, room in self.rooms(list(map(limits.job_of, keys)), lock=False).items():
            if room := min(room, parking.BATCH):
                due = sa.select(runs.c.id).where(IS_DUE, runs.c.digest.in_(digests))
                in_line = self.transaction.execute(due.filter_by(job=job).limit(room)).all()
                counts[limits.job_key(job)] = room - len(in_line)
        parking.unpark_first(self.transaction, counts, digests)
