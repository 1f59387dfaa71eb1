"""Runs a worker's slow tasks in other threads, so that they cannot delay its lease's renewal."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from datetime import timedelta
from functools import partial

from jobshape._features.schedules.ticker import Ticker
from jobshape._log import log
from jobshape._queue.rules.starting import Capabilities
from jobshape._queue.store import Store, is_outage
from jobshape._queue.worker.config import WorkerConfig
from jobshape._threads import start_thread

_UPGRADE_SECONDS = 5  # How long an upgrade may keep a worker from claiming anything else.
_MIN_RETRY_SECONDS = 30  # The shortest rest between two tries at the stranded runs.
_MIN_PRUNE_SECONDS, _MAX_PRUNE_SECONDS = 1, 600  # Bounds on the rest, which is a tenth of `keep`.
_PRUNE_PAUSE_SECONDS = 0.05  # The pause between batches lets other writers take SQLite's one lock.


class BackgroundTask:
    """Runs one function at a time in a thread. Only the worker's thread may use it."""

    def __init__(self, wake: Callable[[], None]):
        self._wake = wake
        self._running: Future[bool] | None = None
        self.began = 0.0

    def is_busy(self) -> bool:
        """Return whether a function is running. If the last one failed, raise its error instead."""
        if self._running and self._running.done():
            ended, self._running = self._running, None
            ended.result()
        return self._running is not None

    def start(self, work: Callable[[], bool]) -> None:
        """Start `work` unless the task is busy. If `work` returns True, the worker is woken."""
        if not self.is_busy():
            self.began, self._running = time.monotonic(), start_thread("jobshape-background", work)
            self._running.add_done_callback(self._wake_for_news)

    def _wake_for_news(self, ended: Future[bool]) -> None:
        if not ended.exception() and ended.result():
            self._wake()

    def finish(self) -> None:
        """Wait up to a second for the function. Another worker will do what it leaves undone."""
        if self._running:
            wait([self._running], 1)


class Maintenance:
    """A worker's background tasks: firing schedules, and upgrading and pruning runs."""

    def __init__(
        self, store: Store, config: WorkerConfig, wake: Callable[[], None], closed: threading.Event
    ):
        self._store, self._closed = store, closed
        self._ticker = Ticker(store, config.schedules)
        self._tasks = [BackgroundTask(wake) for _ in range(4)]
        self._ticking, self._upgrading, self._retrying, self._pruning = self._tasks
        self._keep, self._prune_at = config.keep, 0.0
        self._retry_at = 0.0 if config.retry_stranded else math.inf
        self._warned: set[str] = set()

    def start_due(self, capabilities: Capabilities) -> None:
        """Start firing schedules, retrying stranded runs and pruning, if it is time for each."""
        if time.monotonic() >= self._ticker.poll_at:
            self._ticking.start(self._ticker.tick)
        if time.monotonic() >= self._retry_at:
            self._retrying.start(partial(self._retry_stranded, capabilities))
        if self._keep is not None and time.monotonic() >= self._prune_at:
            self._pruning.start(partial(self._prune, self._keep))

    def start_upgrade(self, handles: Sequence[str], capabilities: Capabilities) -> None:
        """Start upgrading these runs, unless another upgrade is in progress."""

        def upgrade() -> bool:
            for counts in self._store.upgrade_runs(capabilities.outdated, handles):
                for (job, reason), number in counts.items():
                    if reason:
                        log.warning("Stranded %d of %s: %s", number, job, reason)
            return True

        self._upgrading.start(upgrade)

    def blocks_claims(self) -> bool:
        """Return whether a claim would overtake the runs that an upgrade has just locked."""
        upgrading = self._upgrading
        return upgrading.is_busy() and time.monotonic() - upgrading.began < _UPGRADE_SECONDS

    def next_tick_at(self) -> float:
        return math.inf if self._ticking.is_busy() else self._ticker.poll_at

    def is_busy(self) -> bool:
        return any(each.is_busy() for each in self._tasks)

    def finish(self) -> None:
        for each in self._tasks:
            each.finish()

    def _retry_stranded(self, capabilities: Capabilities) -> bool:
        """Try stranded runs again, as this code may be newer. Return whether any was upgraded."""
        began, has_moved = time.monotonic(), False
        for each in self._store.unreadable_runs(capabilities.policies):
            if (message := f"{each.job} that wait: {each.reason}") not in self._warned:
                self._warned.add(message)
                log.warning("This worker leaves %d runs of %s", each.runs, message)
        for counts in self._store.upgrade_runs(capabilities.digests):
            has_moved |= not all(reason for _, reason in counts)
            if self._closed.is_set():
                break
        now = time.monotonic()
        self._retry_at = now + max(_MIN_RETRY_SECONDS, 20 * (now - began))
        return has_moved

    def _prune(self, keep: timedelta) -> bool:
        """Delete the runs of every scope that ended longer ago than `keep`."""
        began = time.monotonic()
        try:
            stop = partial(self._closed.wait, _PRUNE_PAUSE_SECONDS)
            if number := self._store.prune_gently(keep, stop):
                log.info("Pruned %d runs that ended more than %s ago", number, keep)
        except Exception as error:  # noqa: BLE001 - Pruning must not stop the jobs.
            cause, trace = getattr(error, "orig", error), None if is_outage(error) else error
            log.warning("Pruning failed, and will be tried again: %s", cause, exc_info=trace)
        rest = min(max(keep.total_seconds() / 10, _MIN_PRUNE_SECONDS), _MAX_PRUNE_SECONDS)
        now = time.monotonic()
        self._prune_at = now + max(rest, min(20 * (now - began), _MAX_PRUNE_SECONDS))
        return False
