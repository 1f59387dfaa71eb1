"""Follows the feed, and writes the records that have changed to an archive.

One worker at a time does this, as for a callback. That only saves work: writes may be repeated,
and the position never moves back, so two processes that overlap do no harm.
"""

from __future__ import annotations

import atexit
import math
import os
import secrets
import threading
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from jobshape._clock import monotonic
from jobshape._features.archive import sql
from jobshape._features.archive.backend import Backend, SavedAssignment, Update
from jobshape._features.archive.encoding import encode, fields_of
from jobshape._features.archive.reader import Reader
from jobshape._log import log
from jobshape._queue.store import Store, is_outage
from jobshape._queue.store.events import callbacks, feed
from jobshape._queue.worker.services import Service, WorkerView

_POLL_SECONDS, _RETRY_SECONDS, _SECONDS_BETWEEN_WARNINGS = 0.2, 1.0, 30
_PROGRESS_SECONDS = 1.0
_ALIVE_SECONDS = 5  # Too short, and a stalled process's runs look interrupted for a moment.
_MIN_BATCH, _MAX_BATCH = 8, 256  # Batches grow while they stay below _BATCH_CHARACTERS.
_BATCH_CHARACTERS = 8_000_000
_ONLY_IN_QUEUE = "waiting", "held_by", "can_retry"
_NOT_IN_RUN_PART = ("input", "assignments", "archived", "interrupted", *_ONLY_IN_QUEUE)
_EPOCH = datetime.fromtimestamp(0, UTC)


class Archiver(Service):
    """Connects one queue to one archive."""

    is_endless, seconds_to_finish = True, math.inf

    def __init__(self, store: Store, backend: Backend):
        self.store, self.backend, self.reader = store, backend, Reader(backend, store.catalog)
        self.wants = {backend.name: frozenset([callbacks.EVERY_EVENT])}
        self._stamp, self._limit = 0, _MIN_BATCH
        self._progress: Mapping[str, Any] = {}  # The last progress archived, by handle.
        self._progress_at = self._warn_at = 0.0
        self._owner: str | None = None
        self._started: dict[int, object] = {}  # By process id, since threads do not survive a fork.
        self._threads: list[threading.Thread] = []
        self._attached_in = os.getpid()
        self._lock, self._closed = threading.Lock(), threading.Event()

    def start(self) -> None:
        """Get ready in this process. A queue in memory is archived even while no worker runs."""
        mine = object()
        if self._started.setdefault(os.getpid(), mine) is not mine:
            return
        if len(self._started) > 1:
            self._lock, self._closed = threading.Lock(), threading.Event()
        if self.store.database.is_in_memory:
            self._owner = secrets.token_hex(16)
            if os.getpid() != self._attached_in:  # Connect now, since that fails once Python exits.
                self._report_alive(_ALIVE_SECONDS)
            follow = partial(self._follow, self.store, None, self._closed)
            self._threads = [
                threading.Thread(target=each, name="jobshape-archive", daemon=True)
                for each in (follow, self._keep_alive)
            ]
            for thread in self._threads:
                thread.start()
            atexit.register(self.close)

    def close(self) -> None:
        """Archive what a queue in memory still holds, since it is about to be lost."""
        if self._owner and os.getpid() in self._started and not self._closed.is_set():
            self._closed.set()
            atexit.unregister(self.close)
            for thread in self._threads:
                thread.join()

    def run(self, worker: WorkerView) -> None:
        self._follow(worker.store, lambda: worker.lease.worker, worker.closed)

    def _follow(
        self, store: Store, worker: Callable[[], str] | None, stop: threading.Event
    ) -> None:
        """Archive until `stop` is set, and then catch up, unless the archive is unreachable.

        `worker` returns the id of the calling worker's lease, which is empty while it has none.
        """
        last: float = math.inf
        while True:
            is_stopping = stop.is_set()
            try:
                if is_stopping and last == math.inf:
                    feed.assign_positions(store.database)
                    last, self._progress_at = store.read(feed.end), 0
                reached = self._step(store, worker() if worker else None)
            except Exception as error:  # noqa: BLE001 - The archive must not stop the jobs.
                self._warn(error, is_last=is_stopping)
                reached, pause = None, _RETRY_SECONDS
            else:
                pause = _POLL_SECONDS
            if is_stopping and (reached is None or reached >= last):
                return
            if reached is None:
                stop.wait(pause)

    def _step(self, store: Store, worker: str | None) -> int | None:
        """Archive one batch. Return the position reached, or None if there is no more to do."""
        name = self.backend.name
        if worker is not None and not (
            worker and name in callbacks.take_free(store.database, worker, [name])[1]
        ):
            return None
        feed.assign_positions(store.database)
        with self._lock:
            is_progress_due = monotonic() >= self._progress_at
            known = self._progress if is_progress_due else None
            batch = store.read_inputs(sql.unarchived, name, worker, self._limit, known)
            # Stamps must rise even within one tick of the database's clock.
            self._stamp = max(self._stamp + 1, (batch.now - _EPOCH) // timedelta(microseconds=1))
            if updates := list(map(self._update, batch.runs)):
                if self._owner:  # No reader may see a run before it can see that its owner lives.
                    self.backend.keep_alive(self._owner, _ALIVE_SECONDS)
                self.backend.write(updates)
                self._resize(updates)
                if self._warn_at:
                    self._warn_at = 0
                    log.info("Archiving: working again")
            if batch.reached is not None:
                store.write(sql.mark_archived, name, batch.reached)
            if is_progress_due:
                self._progress = batch.progress
                self._progress_at = monotonic() + _PROGRESS_SECONDS
        if worker and batch.unreadable:
            store.write(callbacks.hand_over, worker, name, batch.unreadable)
        return batch.reached.number if batch.reached and batch.is_full else None

    def _update(self, changed: sql.ChangedRun) -> Update:
        run, assignments = changed.run, {}
        for position, (each, attempts) in changed.assignments.items():
            state = fields_of(each, "result") | {"attempts": attempts, "position": position}
            result = None if each.result is None else encode(each.result)
            has_ended = each.status not in ("pending", "running")
            assignments[position] = SavedAssignment(encode(state), result, has_ended)
        stored = {"version": run.version, "input": run.input}
        # After a failover, the archive may hold parts that the queue has lost. Readers omit those.
        extent = {"size": changed.size, "sequences": changed.sequences} if run.ended_at else {}
        return Update(
            handle=run.handle,
            scope=run.scope,
            created_at=run.created_at,
            number=changed.number,
            stamp=self._stamp,
            run=encode(fields_of(run, *_NOT_IN_RUN_PART) | extent),
            has_ended=run.ended_at is not None,
            input=None if run.input is None else encode(stored),
            assignments=assignments,
            events={each["sequence"]: encode(each) for each in changed.events},
            owner=self._owner,
        )

    def _resize(self, updates: list[Update]) -> None:
        size = sum(
            len(update.input or "") + sum(len(a.result or "") for a in update.assignments.values())
            for update in updates
        )
        fitting = self._limit * _BATCH_CHARACTERS // (size + 1)
        self._limit = max(_MIN_BATCH, min(fitting, self._limit * 2, _MAX_BATCH))

    def _warn(self, error: Exception, *, is_last: bool) -> None:
        if is_last or monotonic() >= self._warn_at:
            self._warn_at = monotonic() + _SECONDS_BETWEEN_WARNINGS
            state = "stopped before it had caught up" if is_last else "is behind, and still trying"
            cause, trace = getattr(error, "orig", error), None if is_outage(error) else error
            log.warning("Archiving %s: %s", state, cause, exc_info=trace)

    def _keep_alive(self) -> None:
        """Tell readers that this process lives, until its last records have been written."""
        following, seconds = self._threads[0], _ALIVE_SECONDS
        while seconds:
            following.join(_ALIVE_SECONDS / 4)
            seconds = _ALIVE_SECONDS if following.is_alive() else 0
            self._report_alive(seconds)

    def _report_alive(self, seconds: int) -> None:
        try:
            self.backend.keep_alive(str(self._owner), seconds)
        except Exception as error:  # noqa: BLE001 - The next call may succeed.
            log.debug("The archive was not told whether this process lives: %s", error)
