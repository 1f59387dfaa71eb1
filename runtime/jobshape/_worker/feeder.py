"""Feeds callbacks from the log, in its order, and keeps each one's place."""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from jobshape._records import Notice
from jobshape._registry import Function
from jobshape._store import cursors, feed, inputs
from jobshape._store.database import Database, Transaction, is_outage, log
from jobshape._store.reads import as_event
from jobshape._worker.attempts import describe
from jobshape._worker.calls import Call, Caller
from jobshape._worker.lease import Lease
from jobshape.model._redaction import Scrubber

_BATCH = 100  # A crash repeats at most this many events for each callback.
_WAITS = (0.2, 1.0)  # In seconds, after a first and a second failed try.
_TIMEOUT_SECONDS = 60

Functions = Mapping[tuple[str, str | None], Function]


class Feeder:
    """A callback that fails sits out until its next try, and the others go on without it."""

    def __init__(
        self,
        database: Database,
        jobs: inputs.Jobs,
        callbacks: Mapping[str, Functions],
        lease: Lease,
        caller: Caller,
        *,
        ignore_delays: bool,
    ):
        self._database, self._jobs, self._callbacks = database, jobs, callbacks
        self._lease, self._caller, self._ignore_delays = lease, caller, ignore_delays
        self._tries: dict[str, tuple[int, float]] = {}  # Failed so far, and when to try again.
        self.errors: SimpleQueue[BaseException] | None = None
        self.nudge, self.closed = threading.Event(), threading.Event()

    def run(self, poll: float) -> None:
        while not self.closed.is_set():
            is_busy = False
            self.nudge.clear()
            try:
                is_busy = bool(self._lease.worker) and self._pass(self._lease.worker)
            except Exception as error:  # noqa: BLE001 - Callbacks must not stop the jobs.
                if not is_outage(error):
                    log.exception("Callbacks could not be fed")
            if not is_busy:
                self.nudge.wait(poll)

    def _pass(self, worker: str) -> bool:
        """Whether there may be more to do at once."""
        database, names = self._database, list(self._callbacks)
        if database.read(lambda t: cursors.any_free(t, names)):
            database.write(lambda t: cursors.take(t, worker, names))
        stored = database.read(lambda t: cursors.places(t, worker))
        self._tries = {name: tries for name, tries in self._tries.items() if name in stored}
        now = time.monotonic()
        seen = {name: at for name, at in stored.items() if self._tries.get(name, (0, 0))[1] <= now}
        if not seen:
            return False
        feed.publish(database)
        # From each distinct place, so that one callback's backlog does not hold up the others.
        is_busy = False
        for start in sorted(set(seen.values())):
            is_busy |= self._feed(worker, [name for name in seen if seen[name] == start], start)
        return is_busy

    def _feed(self, worker: str, names: list[str], start: int) -> bool:
        def load(transaction: Transaction) -> tuple[list[tuple[int, Notice[Any]]], int]:
            which = cursors.wanted({want for name in names for want in self._callbacks[name]})
            rows, reached = feed.read_rows(transaction, which, start, _BATCH)
            models = inputs.load_models(transaction, self._jobs, rows)
            return [
                (r.place, Notice(**vars(as_event(r)), input=models.get(r.handle))) for r in rows
            ], reached

        notices, reached = self._database.read(load)
        seen, failed = dict.fromkeys(names, reached), list[tuple[str, int, str]]()
        for place, notice in notices:
            for name in names:
                if seen[name] < place:
                    continue
                is_stopping = self.closed.is_set() or self._lease.worker != worker
                if is_stopping or not self._offer(name, notice, failed):
                    seen[name] = place - 1
        if any(place != start for place in seen.values()) or failed:
            self._database.write(lambda t: cursors.advance(t, worker, seen, failed))
        return bool(notices)

    def _offer(self, name: str, notice: Notice[Any], failed: list[tuple[str, int, str]]) -> bool:
        """Whether the callback is done with this event, for better or worse."""
        functions = self._callbacks[name]
        function = functions.get((notice.kind, notice.job)) or functions.get((notice.kind, None))
        if function is None:
            return True
        error = self._call(function, notice)
        tries = self._tries.pop(name, (0, 0))[0] + 1
        if error is None:
            return True
        if self.errors is not None:
            self.errors.put(error)
        summary, trace = describe(error, Scrubber(notice.input))
        if tries <= len(_WAITS):
            log.warning(
                "The callback %s failed on %s, and will be tried again: %s",
                name,
                notice.handle,
                summary,
            )
            self._tries[name] = (
                tries,
                0 if self._ignore_delays else time.monotonic() + _WAITS[tries - 1],
            )
            return False
        log.error("The callback %s failed on %s for the last time:\n%s", name, notice.handle, trace)
        failed.append((name, notice.sequence, summary))
        return True

    def _call(self, function: Function, notice: Notice[Any]) -> BaseException | None:
        ended: SimpleQueue[BaseException | None] = SimpleQueue()
        call = self._caller.start(
            function, Call(partial(function, notice), lambda _, error: ended.put(error))
        )
        try:
            return ended.get(timeout=_TIMEOUT_SECONDS)
        except Empty:
            self._caller.interrupt(call)
            return TimeoutError(f"the callback took more than {_TIMEOUT_SECONDS} s")
