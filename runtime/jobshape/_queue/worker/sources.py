"""Sources tell a worker which runs to claim. The built-in one polls; Celery brings two more."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection
from typing import NamedTuple, Protocol

from jobshape._queue.rules.starting import Capabilities
from jobshape._queue.store import Demand, Exchange, Store


class WorkerView(NamedTuple):
    """The parts of a worker that its source may use."""

    store: Store
    capabilities: Capabilities
    wake: Callable[[], None]
    closed: threading.Event  # Set when the worker has stopped.


class RunSource(Protocol):
    """Decides what a worker asks the store for. Only the worker's thread calls these methods."""

    description: str  # Ends the line that the worker logs when it starts.
    slots: int | None  # How many attempts may run at once, or None if a broker decides that.

    def open(self, worker: WorkerView) -> None:
        """Start any threads, which must end when the worker does. Each new lease calls this."""

    def demand(self, running: int) -> Demand:
        """Return what to claim next, given how many attempts are running."""

    def update(self, exchange: Exchange | None, held: Collection[str]) -> None:
        """Take note of a step's exchange, if it had one, and of the runs that are now held."""


class Polling:
    """Fills a fixed number of slots in queue order. On PostgreSQL, NOTIFY cuts the wait short."""

    def __init__(self, slots: int):
        self._slots, self.description = slots, f"{slots} at a time"
        self.slots: int | None = slots
        self._listener: threading.Thread | None = None

    def open(self, worker: WorkerView) -> None:
        store, _, wake, closed = worker
        if self._listener is None:
            self._listener = threading.Thread(target=store.listen, args=(wake, closed), daemon=True)
            self._listener.start()

    def demand(self, running: int) -> Demand:
        return Demand(self._slots - running)

    def update(self, exchange: Exchange | None, held: Collection[str]) -> None:
        """Do nothing, since nobody waits for a particular run."""
