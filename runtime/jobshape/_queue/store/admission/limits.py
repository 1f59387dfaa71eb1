"""Applies `x-job.concurrency` and `max_running` to one worker's claims.

A run starts only while its key is locked, and only if it is among the key's first waiting runs.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from jobshape._queue.catalog import Catalog
from jobshape._queue.rules import limits
from jobshape._queue.rules.lifecycle import RunState
from jobshape._queue.rules.starting import Capabilities
from jobshape._queue.store.db.tables import IS_DUE, TURN_ORDER, runs
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.queue import inputs
from jobshape._queue.store.queue.changes import SELECT_RUNS, Changes, load_runs
from jobshape._queue.store.waiting import parking

_BATCH = 500  # How many keys are reviewed, or runs given new keys or unparked, at a time.
_LOOK_AHEAD = 100  # How far down a key's line a claim looks, beyond its own runs.
_RUNNING = sa.select(*runs.c["handle", "job", "digest", "scope", "concurrency_key"]).where(
    runs.c.worker.is_not(None), runs.c.job == sa.bindparam("job")
)


class Limits:
    """The limits as one worker's code states them. They also apply to runs stored under others."""

    def __init__(self, catalog: Catalog, capabilities: Capabilities):
        self._catalog, self._capabilities = catalog, capabilities
        self._reviewed_to = ""
        self.contested_keys: set[str] = set()  # These are reviewed in the next exchange.

    def room(self, transaction: Transaction, job: str) -> int | None:
        """Lock a job, and return how many more of its runs may start. None means no limit."""
        if (most := self._capabilities.policies[job].max_running) is None:
            return None
        if not parking.try_lock(transaction, [limits.job_key(job)]):
            return 0
        return max(0, most - len(self._running(transaction, job)))

    def full_jobs(self, transaction: Transaction) -> list[str]:
        """Return the jobs that are at their `max_running`, without locking them."""
        return [
            job
            for job, policy in self._capabilities.policies.items()
            if policy.max_running and len(self._running(transaction, job)) >= policy.max_running
        ]

    def admit(self, transaction: Transaction, due: list[RunState]) -> list[RunState]:
        """Return the locked runs that their concurrency keys allow to start, and park the rest."""
        jobs, current = self._catalog.jobs, self._capabilities.current
        limited = {job for job in {run.job for run in due} if jobs[job].concurrency}
        affected = [
            run
            for run in due
            if (run.job in limited or run.concurrency_key) and run.digest in current
        ]
        if not affected:
            return due
        stale = self._renew_keys(transaction, affected)
        latest = [transaction.runs[run.handle] for run in affected]
        keys = {run.concurrency_key for run in latest if run.concurrency_key}
        allowed = self._divide(transaction, keys, len(due))
        refused = {r.handle for r in latest if r.concurrency_key and r.handle not in allowed}
        if behind := next((run for run in stale if run.handle in refused), None):
            self._renew_keys(transaction, self._lock_stale(transaction, behind))
        return [transaction.runs[run.handle] for run in due if run.handle not in refused]

    def admit_named(self, transaction: Transaction, due: list[RunState]) -> list[RunState]:
        """Apply both limits to runs that messages name. Parked runs get a new message later."""
        due = self.admit(transaction, due)
        rooms = {job: self.room(transaction, job) for job in {run.job for run in due}}
        admitted, changes, seen = [], Changes(transaction), Counter[str]()
        for run in due:
            seen[run.job] += 1
            if (room := rooms[run.job]) is None or seen[run.job] <= room:
                admitted.append(run)
            else:
                changes.move(run._replace(parked=limits.job_key(run.job), sent_at=None))
                transaction.contested_keys.add(limits.job_key(run.job))
        changes.save()
        return admitted

    def review(self, transaction: Transaction, ended: Iterable[str], *, sweep: bool) -> None:
        """Unpark runs that have room. With `sweep`, also look at the next batch of parked keys.

        The sweep is what frees runs after a crash, a change of options or a rollback.

        Args:
            transaction: The worker's exchange.
            ended: The jobs of the attempts that have just ended.
            sweep: Whether it is time for the periodic sweep.
        """
        policies = self._capabilities.policies
        keys, self.contested_keys = self.contested_keys, set()
        keys |= {limits.job_key(job) for job in ended if policies[job].max_running}
        if sweep:
            found = parking.parked_keys(transaction, self._reviewed_to, _BATCH)
            self._reviewed_to = found[-1] if len(found) == _BATCH else ""
            keys.update(found)
        current = set()
        for key in keys:
            if (job := limits.job_of(key)) not in policies:
                continue
            if key == limits.job_key(job):
                self._refill(transaction, job)
            elif limits.is_current(self._catalog.jobs[job], key):
                current.add(key)
            else:  # Claiming this run replaces its key, which unparks the rest.
                parking.unpark_first(transaction, [key], digests=self._capabilities.digests)
        self._divide(transaction, current, 0)

    def _running(self, transaction: Transaction, job: str) -> Sequence[Any]:
        return transaction.execute(_RUNNING, {"job": job}).all()

    def _refill(self, transaction: Transaction, job: str) -> None:
        """Unpark as many of a job's runs as `max_running` has room for."""
        count, digests = _BATCH, self._capabilities.digests
        if most := self._capabilities.policies[job].max_running:
            due = sa.select(runs.c.id).where(IS_DUE, runs.c.job == job, runs.c.digest.in_(digests))
            count = min(count, most - len(self._running(transaction, job)))
            count -= len(transaction.execute(due.limit(max(count, 0))).all())
        if count > 0:
            parking.unpark_first(transaction, [limits.job_key(job)], count, digests)

    def _divide(self, transaction: Transaction, keys: Collection[str], claiming: int) -> set[str]:
        """Leave unparked only the runs that these keys have room for, and return their handles."""
        by_job: dict[str, list[str]] = {}
        for key in parking.try_lock(transaction, keys):
            by_job.setdefault(limits.job_of(key), []).append(key)
        allowed = set[str]()
        for job, own in by_job.items():
            concurrency = self._catalog.jobs[job].concurrency
            assert concurrency is not None
            running = self._running_by_group(transaction, job)
            count = min(concurrency.limit, claiming + _LOOK_AHEAD) + 1
            lines = parking.first_waiting(transaction, own, self._capabilities.digests, count)
            full, kept, waking = list[str](), list[str](), list[str]()
            for key, line in lines.items():
                used = running[limits.group_of(key)]
                first, is_full = limits.divide(list(line), used, concurrency.limit)
                allowed.update(first)
                waking += filter(line.__getitem__, first)
                if is_full:
                    full.append(key)
                    kept += first
            if full:
                parking.park(transaction, full, but=kept)
            parking.unpark(transaction, waking)
        return allowed

    def _running_by_group(self, transaction: Transaction, job: str) -> Counter[str]:
        """Count a job's running runs, including those that were started under other options."""
        running = self._running(transaction, job)
        keys = {run.handle: run.concurrency_key for run in running}
        keys |= self._new_keys(transaction, running)
        return Counter(limits.group_of(key) for key in keys.values() if key)

    def _new_keys(self, transaction: Transaction, found: Iterable[Any]) -> dict[str, str | None]:
        """Return a key from the input, for each readable run whose stored key is out of date."""
        jobs, current = self._catalog.jobs, self._capabilities.current
        stale = [
            run
            for run in found
            if run.digest in current and not limits.is_current(jobs[run.job], run.concurrency_key)
        ]
        models = inputs.load_models(transaction, self._catalog, stale)
        return {
            run.handle: limits.concurrency_key(jobs[run.job], run.scope, models.get(run.handle))
            for run in stale
        }

    def _renew_keys(self, transaction: Transaction, locked: list[RunState]) -> list[RunState]:
        """Replace the keys that are out of date, and return the runs that had one."""
        keys, changes = self._new_keys(transaction, locked), Changes(transaction)
        stale = [run for run in locked if run.handle in keys]
        for run in stale:
            changes.move(run._replace(concurrency_key=keys[run.handle]))
        changes.save()
        return stale

    def _lock_stale(self, transaction: Transaction, like: RunState) -> list[RunState]:
        """Lock a batch of the next runs with outdated keys, so that they can be parked together."""
        job = self._catalog.jobs[like.job]
        query = sa.select(runs.c.id, runs.c.concurrency_key).where(IS_DUE)
        query = query.filter_by(job=like.job, priority=like.priority, scope=like.scope)
        rows = transaction.execute(query.order_by(*TURN_ORDER).limit(_BATCH))
        stale = [row.id for row in rows if not limits.is_current(job, row.concurrency_key)]
        locking = SELECT_RUNS.where(runs.c.id.in_(stale)).with_for_update(skip_locked=True)
        return [run for run in load_runs(transaction, locking) if limits.uses_room(run)]
