"""Sends a message for each run that may start, and again for those that the broker has lost."""

from __future__ import annotations

import threading
from collections.abc import Collection
from datetime import timedelta
from typing import Protocol

from jobshape._clock import monotonic
from jobshape._queue.store import Exchange, Store
from jobshape._queue.worker.config import POLL_SECONDS
from jobshape._queue.worker.services import Service, WorkerView


class Sender(Protocol):
    """A broker's side of the sweep. It logs its own failures, which a later sweep repairs."""

    resend_after: timedelta

    def send_due(self, store: Store) -> None: ...
    def resend_lost(self, store: Store, digests: Collection[str]) -> None: ...


class Sweep(Service):
    """Keeps a broker told of the due runs. `wake` has it look now, instead of at its next poll."""

    is_endless = True

    def __init__(self, sender: Sender):
        self._sender, self._news = sender, threading.Event()
        self.wake = self._news.set

    def poll(self, worker: WorkerView, exchange: Exchange | None) -> float:
        if worker.closed.is_set():
            self.wake()
        return 0

    def run(self, worker: WorkerView) -> None:
        resend_at = 0.0
        while not worker.closed.is_set():
            self._news.clear()
            self._sender.send_due(worker.store)
            if monotonic() >= resend_at:
                self._sender.resend_lost(worker.store, worker.capabilities.digests)
                resend_at = monotonic() + self._sender.resend_after.total_seconds() / 2
            self._news.wait(POLL_SECONDS)
