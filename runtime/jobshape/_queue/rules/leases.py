"""Decides when a worker may trust that the leases of other workers have really expired."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import NamedTuple

# If the clock goes back by no more than this, leases and schedules wait for it to catch up.
CLOCK_TOLERANCE = timedelta(minutes=1)
_JUST_NOW = timedelta(milliseconds=100)


class LeaseLost(Exception):
    """Another worker found this worker's lease expired, and has taken its runs."""


class Renewal(NamedTuple):
    """A worker's request to extend its lease."""

    worker: str
    length: timedelta
    previous: datetime | None = None  # The database's time at the previous renewal.
    reclaim: bool = False  # Whether to take back the runs of workers whose lease has expired.
    abandoned_threads: int = 0

    def is_due(self, now: datetime) -> bool:
        """Return whether to extend the lease. A busy worker has usually just done so."""
        recent = min(self.length / 30, _JUST_NOW)
        return self.reclaim or not (self.previous and self.previous <= now < self.previous + recent)

    def was_interrupted(self, now: datetime) -> bool:
        """Return whether an outage or a clock jump may have made live leases look expired."""
        return not -self.length <= now - (self.previous or now) <= 0.6 * self.length

    def may_be_set_back(self, now: datetime) -> bool:
        """Return whether the clock may have gone back since the previous renewal."""
        return self.previous is None or now < self.previous - self.length
