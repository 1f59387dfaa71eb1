"""The core's own services, which listen for work, upgrade inputs and prune old runs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial

from jobshape._clock import monotonic
from jobshape._log import log
from jobshape._queue.store import Exchange, is_outage
from jobshape._queue.store.migrate.upgrades import upgrade_runs
from jobshape._queue.store.query import stranded
from jobshape._queue.store.queue import prune
from jobshape._queue.worker.services import Service, WorkerView
from jobshape._records import ALL_SCOPES

_UPGRADE_SECONDS = 5  # How long an upgrade may keep a worker from claiming anything else.
_MIN_RETRY_SECONDS = 30  # The shortest rest between two tries at the stranded runs.
_MIN_PRUNE_SECONDS, _MAX_PRUNE_SECONDS = 1, 600  # Bounds on the rest, which is a tenth of `keep`.
_PRUNE_PAUSE_SECONDS = 0.05  # The pause between batches lets other writers take SQLite's one lock.


class Listener(Service):
    """Calls `wake`, or else wakes the worker, when the database announces new work."""

    is_endless, seconds_to_finish = True, 0

    def __init__(self, wake: Callable[[], None] | None = None):
        self._wake = wake

    def run(self, worker: WorkerView) -> None:
        self.due_at = math.inf  # If it returns early, this database cannot be listened to.
        worker.store.database.listen(self._wake or worker.wake, worker.closed)


class Upgrader(Service):
    """Upgrades the inputs of the runs that are next in the queue."""

    _handles: Sequence[str] = ()

    def poll(self, worker: WorkerView, exchange: Exchange | None) -> float:
        if exchange and exchange.admitted.outdated and not self._handles:
            self._handles = exchange.admitted.outdated
            # A claim would overtake these runs while the upgrade has them locked.
            worker.claim_after = monotonic() + _UPGRADE_SECONDS
        return 0 if self._handles else math.inf

    def run(self, worker: WorkerView) -> bool:
        try:
            for counts in upgrade_runs(worker.store, worker.capabilities.outdated, self._handles):
                for (job, reason), number in counts.items():
                    if reason:
                        log.warning("Stranded %d of %s: %s", number, job, reason)
        finally:
            worker.claim_after, self._handles = 0, ()
        return True


class StrandedRetrier(Service):
    """Tries to upgrade the stranded runs again, since this worker's code may be newer."""

    def __init__(self) -> None:
        self._warned: set[str] = set()

    def run(self, worker: WorkerView) -> bool:
        store, began, has_moved = worker.store, monotonic(), False
        for each in store.read(
            stranded.unknown_and_due, store.catalog, worker.capabilities.policies
        ):
            if (message := f"{each.job} that wait: {each.reason}") not in self._warned:
                self._warned.add(message)
                log.warning("This worker leaves %d runs of %s", each.runs, message)
        for counts in upgrade_runs(store, worker.capabilities.digests):
            has_moved |= not all(reason for _, reason in counts)
            if worker.closed.is_set():
                break
        now = monotonic()
        self.due_at = now + max(_MIN_RETRY_SECONDS, 20 * (now - began))
        return has_moved


class Pruner(Service):
    """Deletes the runs of every scope that ended longer ago than `keep`."""

    def __init__(self, keep: timedelta):
        self._keep = keep

    def run(self, worker: WorkerView) -> None:
        keep, began = self._keep, monotonic()
        try:
            stop = partial(worker.closed.wait, _PRUNE_PAUSE_SECONDS)
            pruned = prune.prune(worker.store, None, ALL_SCOPES, keep, (), dry_run=False, stop=stop)
            if pruned.runs:
                log.info("Pruned %d runs that ended more than %s ago", pruned.runs, keep)
        except Exception as error:  # noqa: BLE001 - Pruning must not stop the jobs.
            cause, trace = getattr(error, "orig", error), None if is_outage(error) else error
            log.warning("Pruning failed, and will be tried again: %s", cause, exc_info=trace)
        rest = min(max(keep.total_seconds() / 10, _MIN_PRUNE_SECONDS), _MAX_PRUNE_SECONDS)
        now = monotonic()
        self.due_at = now + max(rest, min(20 * (now - began), _MAX_PRUNE_SECONDS))
