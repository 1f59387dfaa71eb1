"""Runs what calls users' own code apart from the worker's thread, which must renew its lease."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable


class BackgroundTask:
    """One call at a time. Only the worker's thread uses it."""

    def __init__(self, wake: Callable[[], None]):
        self._wake = wake
        self._thread: threading.Thread | None = None
        self._error: BaseException | None = None
        self._is_busy, self.began = False, 0.0

    def is_busy(self) -> bool:
        """Raises what the last call raised."""
        is_busy = self._is_busy
        if (error := self._error) is not None:
            self._error = None
            raise error
        return is_busy

    def start(self, work: Callable[[], bool]) -> None:
        """Does nothing if it is busy. `work` returns whether the worker should look again."""

        def run() -> None:
            has_news = False
            try:
                has_news = work()
            except BaseException as error:  # noqa: BLE001 - The worker's thread decides.
                self._error = error
            self._is_busy = False
            if has_news:
                self._wake()

        if not self.is_busy():
            self._is_busy, self.began = True, time.monotonic()
            self._thread = threading.Thread(target=run, name="jobshape-chore", daemon=True)
            self._thread.start()

    def finish(self) -> None:
        """What it leaves undone, another worker does."""
        if self._thread:
            self._thread.join(1)
