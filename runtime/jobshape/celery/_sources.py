"""Two sources for the built-in worker: one claims what messages name, and one sends messages."""

from __future__ import annotations

import threading
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from queue import SimpleQueue

from jobshape._queue.store import Demand, Exchange
from jobshape._queue.worker.config import POLL_SECONDS
from jobshape._queue.worker.sources import Polling, WorkerView
from jobshape.celery._broker import Broker

_LOCK_SECONDS = 1  # A run that is locked for longer gives up its slot, and is sent again.


@dataclass
class Request:
    """One task's request for an attempt at a run."""

    handle: str
    # Set when the attempt is over, or if there is none to make. Setting it withdraws the request.
    done: threading.Event = field(default_factory=threading.Event)
    has_run_ended: bool = False


class Messages:
    """Claims the runs that Celery's tasks name. All tasks of a process share one worker."""

    description = "as Celery's messages ask"
    slots: int | None = None

    def __init__(self) -> None:
        self._requests: SimpleQueue[Request] = SimpleQueue()
        self._waiting: dict[str, Request] = {}
        self._claimed: list[Request] = []
        self._locked_since: dict[str, float] = {}

    def request(self, handle: str) -> Request:
        """Ask for one attempt. Any thread may call this."""
        self._requests.put(request := Request(handle))
        return request

    def open(self, worker: WorkerView) -> None:
        """Start nothing, since each task wakes the worker itself."""

    def demand(self, running: int) -> Demand:
        while not self._requests.empty():
            request = self._requests.get()
            if self._waiting.setdefault(request.handle, request) is not request:
                request.done.set()
        self._waiting = {h: each for h, each in self._waiting.items() if not each.done.is_set()}
        return Demand(len(self._waiting), list(self._waiting))

    def update(self, exchange: Exchange | None, held: Collection[str]) -> None:
        ended = {run.handle for run in exchange.ended} if exchange else set()
        if exchange:
            now = time.monotonic()
            self._locked_since = {h: self._locked_since.get(h, now) for h in exchange.locked}
            given_up = [h for h, at in self._locked_since.items() if now - at >= _LOCK_SECONDS]
            for handle in (*exchange.unavailable, *given_up):
                self._waiting.pop(handle).done.set()
            self._claimed += (self._waiting.pop(claim.run.handle) for claim in exchange.claims)
        for request in self._claimed:
            if request.handle not in held:
                request.has_run_ended = request.handle in ended
                request.done.set()
        self._claimed = [each for each in self._claimed if each.handle in held]


class Sweep:
    """Sends messages and claims nothing. Its worker reclaims runs and runs all background work."""

    description = "as the sweep for Celery"
    slots: int | None = None

    def __init__(self, broker: Broker):
        self._broker, self._news, self._listening = broker, threading.Event(), Polling(0)
        self._sender: threading.Thread | None = None

    def open(self, worker: WorkerView) -> None:
        self._digests = worker.capabilities.digests
        self._listening.open(worker._replace(wake=self._news.set))
        if self._sender is None:  # A slow broker must not keep the worker from renewing its lease.
            self._sender = threading.Thread(target=self._send, args=[worker], daemon=True)
            self._sender.start()

    def demand(self, running: int) -> Demand:
        return Demand()

    def update(self, exchange: Exchange | None, held: Collection[str]) -> None:
        """Do nothing, since this source claims no runs."""

    def close(self) -> None:
        """Give the sending thread a second to finish, after the worker has stopped."""
        self._news.set()
        if self._sender:
            self._sender.join(1)

    def _send(self, worker: WorkerView) -> None:
        resend_at = 0.0
        while not worker.closed.is_set():
            self._news.clear()
            self._broker.send_due(worker.store)
            if time.monotonic() >= resend_at:
                self._broker.resend_lost(worker.store, self._digests)
                resend_at = time.monotonic() + self._broker.resend_after.total_seconds() / 2
            self._news.wait(POLL_SECONDS)
