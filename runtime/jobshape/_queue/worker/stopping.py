"""When a worker stops: on request, or because too many of its threads hang."""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import wait
from datetime import timedelta

from jobshape._clock import monotonic
from jobshape._errors import WorkerExhausted
from jobshape._log import log
from jobshape._queue.worker.calls import Caller
from jobshape._queue.worker.config import POLL_SECONDS
from jobshape._threads import start_thread

_FINAL_WRITE_SECONDS = 5  # How long after its grace a stopping worker still tries the database.
_ABANDONED_PER_SLOT = 4  # With this many hung threads for each slot, a worker claims no more.
_SECONDS_TO_RECOVER = 5  # How long the worker then waits for one to return, before it gives up.
_BLOCKED_LOOP_SECONDS = 10  # How long an abandoned async call may block the event loop.


class Shutdown:
    """The state of a worker's stop. It takes no lock, so a signal handler may change it."""

    def __init__(self, grace: timedelta):
        self._grace = grace.total_seconds()
        self.release_at = math.inf  # When the attempts that are still running are handed back.
        self._exhausted: WorkerExhausted | None = None

    @property
    def is_stopping(self) -> bool:
        return self.release_at < math.inf

    @property
    def is_overdue(self) -> bool:
        """Whether the worker should end now, even if it could not store its last outcomes."""
        return monotonic() >= self.release_at + _FINAL_WRITE_SECONDS

    def request(self, *, hurry: bool = True) -> None:
        """Start the grace period. With `hurry`, a second request ends that period at once."""
        if self.is_stopping and not hurry:
            return
        if self._exhausted:  # The worker was already draining, but is no longer to be replaced.
            self._exhausted = None
        else:
            self.release_at = monotonic() + (0 if self.is_stopping else self._grace)

    def give_up(self, why: str) -> None:
        """Start the grace period, and have `supervise` raise WorkerExhausted after it."""
        log.error("This worker needs a new process: %s", why)
        self.request()
        self._exhausted = WorkerExhausted(f"{why}; start a new process")

    def supervise(self, loop: Callable[[], None]) -> None:
        """Run a worker's loop in another thread, so that a hung connection cannot delay a stop."""
        ended = start_thread("jobshape-claims", loop)
        try:
            while not (ended.done() or self.is_overdue):
                wait([ended], POLL_SECONDS)
        finally:
            self.release_at = min(self.release_at, monotonic())
        if ended.done():
            ended.result()
        else:
            log.warning("Stopped without the database; this worker's lease is left to expire")
        if self._exhausted:
            raise self._exhausted


class HungThreads:
    """Counts the calls that a worker has abandoned, and tells when there are too many."""

    def __init__(self, caller: Caller, slots: int):
        self._caller, self._limit = caller, _ABANDONED_PER_SLOT * slots
        self.count, self._at_limit_since = 0, math.inf

    @property
    def is_at_limit(self) -> bool:
        return self.count >= self._limit

    def check(self, now: float) -> str | None:
        """Count the calls again, and return the reason if the process must be replaced."""
        self.count = self._caller.count_abandoned()
        self._at_limit_since = min(self._at_limit_since, now) if self.is_at_limit else math.inf
        if now - self._at_limit_since >= _SECONDS_TO_RECOVER:
            return f"{self.count} abandoned threads are still running"
        if self.count and self._caller.loop_blocked_seconds() >= _BLOCKED_LOOP_SECONDS:
            return "an async function that timed out is still blocking the event loop"
        return None
