"""Logs the errors of a loop that keeps trying, without repeating itself on every try."""

from __future__ import annotations

from jobshape._clock import monotonic
from jobshape._log import log
from jobshape._queue.store import is_outage

_SECONDS_BETWEEN_WARNINGS = 30


class ErrorLog:
    """Logs a failing activity at most every 30 seconds, and once when it recovers."""

    def __init__(self, activity: str):
        self._activity = activity
        self._next_warning_at = 0.0

    def failed(self, error: Exception) -> None:
        if monotonic() < self._next_warning_at:
            return
        self._next_warning_at = monotonic() + _SECONDS_BETWEEN_WARNINGS
        if is_outage(error):
            cause = getattr(error, "orig", error)
            log.warning("%s: the database is unavailable; still trying: %s", self._activity, cause)
        else:
            log.error("%s: an unexpected error; still trying", self._activity, exc_info=error)

    def recovered(self) -> None:
        if self._next_warning_at:
            self._next_warning_at = 0
            log.info("%s: working again", self._activity)
