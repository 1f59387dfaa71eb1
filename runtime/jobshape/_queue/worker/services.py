"""Runs a worker's background work in other threads, so that it cannot delay a lease's renewal."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from types import MappingProxyType
from typing import Protocol

from jobshape._clock import monotonic
from jobshape._queue.rules.starting import Capabilities
from jobshape._queue.store import Exchange, Store
from jobshape._queue.store.events.callbacks import Wants
from jobshape._queue.worker.lease import Lease
from jobshape._threads import start_thread


@dataclass
class WorkerView:
    """The parts of a worker that its services may use."""

    store: Store
    lease: Lease
    wake: Callable[[], None]
    capabilities: Capabilities  # Replaced with each new lease.
    around_user_code: Callable[[], AbstractContextManager[object]]  # Tends Django's connections.
    closed: threading.Event = field(default_factory=threading.Event)  # Set when it has stopped.
    claim_after: float = 0  # A service may hold back claims until this monotonic time.


class Service(Protocol):
    """Background work in a worker. A subclass needs only `run`; the rest has defaults."""

    due_at: float = 0  # The monotonic time of the next `run`, which should move it on.
    is_endless: bool = False  # Whether `run` lasts until the worker closes, even an idle one.
    seconds_to_finish: float = 1  # How long a closed worker waits for `run`, within its grace.
    wants: Wants = MappingProxyType({})  # The positions that it keeps in the feed, like a callback.

    def poll(self, worker: WorkerView, exchange: Exchange | None) -> float:
        """Return the monotonic time at which `run` is due. This must not block.

        The worker's thread calls it after each step, with the exchange if there was one, and a
        last time when it has closed.
        """
        return self.due_at

    def run(self, worker: WorkerView) -> bool | None:
        """Do the work, in a thread of its own. Return True to wake the worker.

        After an outage of the database it is run again. Any other error stops the worker.
        """


class BackgroundTask:
    """Runs one function at a time in a thread. Only the worker's thread may use it."""

    def __init__(self, name: str, wake: Callable[[], None]):
        self._name, self._wake = name, wake
        self._running: Future[bool | None] | None = None

    def is_busy(self) -> bool:
        """Return whether a function is running. If the last one failed, raise its error instead."""
        if self._running and self._running.done():
            ended, self._running = self._running, None
            ended.result()
        return self._running is not None

    def start(self, work: Callable[[], bool | None]) -> None:
        """Start `work` unless the task is busy. If `work` returns True, the worker is woken."""
        if not self.is_busy():
            self._running = start_thread(f"jobshape-{self._name}", work)
            self._running.add_done_callback(self._wake_for_news)

    def _wake_for_news(self, ended: Future[bool | None]) -> None:
        if not ended.exception() and ended.result():
            self._wake()

    def wait(self, seconds: float = 1) -> bool:
        """Wait for the function for a limited time, and return whether it is still running."""
        return self._running is not None and bool(wait([self._running], seconds).not_done)


class Services:
    """Runs each of a worker's services when it is due. Only the worker's thread may use it."""

    def __init__(self, worker: WorkerView, services: Iterable[Service]):
        self._worker = worker
        self._tasks = {each: BackgroundTask(type(each).__name__, worker.wake) for each in services}
        self.wants = {name: wants for each in self._tasks for name, wants in each.wants.items()}

    def poll(self, exchange: Exchange | None, *, is_stopping: bool) -> float:
        """Start the services that are due, and return the monotonic time when the next will be.

        A stopping worker starts only the endless ones, which serve the attempts that it drains.
        """
        now, next_at = monotonic(), math.inf
        for service, task in self._tasks.items():
            # A busy service may still move its due time, so that is read second.
            is_free = not task.is_busy() and (service.is_endless or not is_stopping)
            due_at = service.poll(self._worker, exchange)
            if is_free and due_at <= now:
                task.start(partial(service.run, self._worker))
            elif is_free:
                next_at = min(next_at, due_at)
        return next_at

    def are_busy(self) -> bool:
        """Return whether a service is doing something that an idle worker should wait for."""
        return any(task.is_busy() for each, task in self._tasks.items() if not each.is_endless)

    def close(self, grace_ends_at: Callable[[], float]) -> None:
        """End the services and wait for them. Another worker will do what they leave undone."""
        self._worker.closed.set()
        for service in self._tasks:
            service.poll(self._worker, None)
        began = monotonic()
        for service, task in self._tasks.items():
            # Even without any grace, a service gets a second to store what it has done.
            ends_at = began + service.seconds_to_finish
            while monotonic() < min(ends_at, max(began + 1, grace_ends_at())):
                if not task.wait(0.1):
                    break
