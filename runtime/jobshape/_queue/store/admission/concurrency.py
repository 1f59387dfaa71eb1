"""The rule for `x-job.concurrency`, which limits the running runs that share a key.

A key's line is its waiting runs in queue order, parked or not. The first of them get its room.
Nothing is parked until a claim meets a run beyond those. From then on, each run that leaves the key
unparks the next, in `Changes.save`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import sqlalchemy as sa

from jobshape._job import Job
from jobshape._queue.rules import limits
from jobshape._queue.rules.lifecycle import RunState
from jobshape._queue.rules.starting import Capabilities
from jobshape._queue.store.admission.rule import Rule
from jobshape._queue.store.db.tables import IS_IN_LINE, IS_PARKED, runs
from jobshape._queue.store.db.transaction import as_json
from jobshape._queue.store.dialects.base import Dialect
from jobshape._queue.store.queue import inputs
from jobshape._queue.store.queue.changes import Changes
from jobshape._queue.store.waiting import parking

Lines = dict[str, list[Any]]  # The rows of some waiting runs in queue order, by key.


class Concurrency(Rule):
    """Counts a key's running runs while it holds the key's lock."""

    @staticmethod
    def prefix(job: Job[Any, Any], capabilities: Capabilities) -> str | None:
        return limits.prefix(job.name, job.concurrency) if job.concurrency else None

    def admit(self, due: Sequence[RunState]) -> Collection[str]:
        self._renew_keys(due)
        wanted: dict[str, set[str]] = {}
        for run in due:
            key = self.transaction.runs[run.handle].concurrency_key
            wanted.setdefault(key, set()).add(run.handle)
        rooms = self._rooms(self.try_lock(wanted))
        # These runs are usually the first in their lines, so read further only where they are not.
        lines, unsure = Lines(), [key for key, room in rooms.items() if room]
        depth = max(map(len, wanted.values()))
        while unsure:
            lines |= self._lines(unsure, depth)
            unsure = [
                key
                for key in unsure
                if len(lines[key]) == depth < rooms[key]
                and not wanted[key] <= {row.handle for row in lines[key]}
            ]
            depth *= 4
        allowed = self._give_room(lines, rooms)
        if full := [key for key in rooms if not wanted[key] <= allowed]:
            parking.park_lines(self.transaction, full, but=allowed)
        return allowed

    def review(self, keys: Collection[str]) -> None:
        if rooms := {key: room for key, room in self._rooms(keys).items() if room}:
            self._give_room(self._lines(rooms, parking.share(rooms)), rooms)

    def _give_room(self, lines: Lines, rooms: Mapping[str, int]) -> set[str]:
        """Return the handles of the runs for which their keys have room, and unpark those."""
        first = [row for key, line in lines.items() for row in line[: rooms[key]]]
        parking.unpark(self.transaction, [row.handle for row in first if row.parked == row.key])
        return {row.handle for row in first}

    def _lines(self, keys: Collection[str], depth: int) -> Lines:
        digests = as_json(self.capabilities.digests)
        given = {"among": as_json(keys), "digests": digests, "count": depth}
        lines: Lines = {key: [] for key in keys}
        for row in self.transaction.execute(_select_lines(self.transaction.dialect), given):
            lines[row.key].append(row)
        return {key: line[:depth] for key, line in lines.items()}

    def _rooms(self, keys: Collection[str]) -> dict[str, int]:
        """Return the room of each key. Runs that started under other options count too."""
        if not keys:
            return {}
        running = parking.running(self.transaction, set(map(limits.job_of, keys)))
        held = {row.handle: row.concurrency_key for row in running} | self._new_keys(running)
        used, rooms = Counter(limits.group_of(key) for key in held.values() if key), {}
        for key in keys:
            concurrency = self.catalog.jobs[limits.job_of(key)].concurrency
            assert concurrency is not None
            rooms[key] = max(0, concurrency.limit - used[limits.group_of(key)])
        return rooms

    def _new_keys(self, found: Iterable[Any]) -> dict[str, str | None]:
        """Return a key from the input, for each readable run whose stored key is out of date."""
        jobs, current = self.catalog.jobs, self.capabilities.current
        stale = [
            run
            for run in found
            if run.digest in current and not limits.is_current(jobs[run.job], run.concurrency_key)
        ]
        models = inputs.load_models(self.transaction, self.catalog, stale) if stale else {}
        return {
            run.handle: limits.concurrency_key(jobs[run.job], run.scope, models.get(run.handle))
            for run in stale
        }

    def _renew_keys(self, locked: Sequence[RunState]) -> None:
        if keys := self._new_keys(locked):
            changes = Changes(self.transaction)
            for handle, key in keys.items():
                changes.move(self.transaction.runs[handle]._replace(concurrency_key=key))
            changes.save()


@cache
def _select_lines(dialect: Dialect) -> sa.Executable:
    """Select the first runs of each key's line, without those that a caller's transaction holds.

    FOR KEY SHARE passes over those runs, but not over the ones that another worker is claiming.
    """
    is_readable = dialect.is_among(runs.c.digest, "digests")
    parts = (
        parking.first_of_each(dialect, column, which, is_readable, shares_lock=True)
        for column, which in ((runs.c.concurrency_key, IS_IN_LINE), (runs.c.parked, IS_PARKED))
    )
    line = sa.union_all(*parts).subquery()
    return sa.select(*line.c["key", "handle", "parked"]).order_by(
        line.c.priority.desc(), line.c.run_at, line.c.id
    )
