"""Sources tell a worker which runs to claim. The built-in one polls; Celery brings another."""

from __future__ import annotations

from collections.abc import Collection
from typing import Protocol

from jobshape._queue.store import Demand, Exchange


class RunSource(Protocol):
    """Decides what a worker asks the store for. Only the worker's thread calls these methods."""

    description: str  # Ends the line that the worker logs when it starts.
    slots: int | None  # How many attempts may run at once, or None if a broker decides that.

    def demand(self, running: int) -> Demand:
        """Return what to claim next, given how many attempts are running."""

    def update(self, exchange: Exchange | None, held: Collection[str]) -> None:
        """Take note of a step's exchange, if it had one, and of the runs that are now held."""


class Polling:
    """Fills a fixed number of slots in queue order. With None, it claims nothing."""

    def __init__(self, slots: int | None, description: str = ""):
        self.slots, self.description = slots, description or f"{slots} at a time"

    def demand(self, running: int) -> Demand:
        return Demand(self.slots - running) if self.slots else Demand()

    def update(self, exchange: Exchange | None, held: Collection[str]) -> None:
        """Do nothing, since nobody waits for a particular run."""
