"""Keeps a worker's lease, and decides when the worker looks for expired ones."""

from __future__ import annotations

import math
import os
import secrets
import socket
from collections.abc import Callable, Collection, Mapping
from datetime import datetime, timedelta

from jobshape._clock import monotonic
from jobshape._log import LogFields, log
from jobshape._queue.rules.leases import LeaseLost, Renewal
from jobshape._queue.rules.lifecycle import Outcome
from jobshape._queue.rules.starting import Capabilities
from jobshape._queue.store import Demand, Exchange, Report, Store
from jobshape._queue.store.claiming import claims, leases
from jobshape._queue.worker import sentry
from jobshape._secrets.scrubber import Scrubber

_MOST_SECONDS_BETWEEN_RENEWALS = 1.0


class Lease:
    """One worker's lease, which covers all of its claims."""

    def __init__(self, store: Store, length: timedelta):
        self._store, self._length = store, length
        self._interval = min(length.total_seconds() / 3, _MOST_SECONDS_BETWEEN_RENEWALS)
        self.renew_at = self._reclaim_at = -math.inf
        self._last_time: datetime | None = None  # The database's time at the last renewal.
        self.worker = ""  # Each lease has a new id. It is empty while there is no lease.

    def open(
        self,
        callbacks: Collection[str],
        digests: Collection[str],
        jobs: Mapping[str, int | None],
        slots: int | None,
    ) -> None:
        """Take a new lease, and record this worker's callbacks, revisions, handlers and slots."""
        worker = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(4)}"
        self._store.write(leases.open_lease, worker, self._length, callbacks, digests, jobs, slots)
        self.worker = worker
        # If the database has just come back, live workers need a moment to renew.
        self._reclaim_at = max(self._reclaim_at, monotonic() + self._interval)

    def close(self) -> None:
        worker, self.worker = self.worker, ""
        if worker:
            self._store.write(leases.close_lease, worker)

    def exchange(
        self,
        capabilities: Capabilities,
        reports: Mapping[str, Report],
        demand: Demand,
        abandoned: int,
    ) -> Exchange:
        """Renew the lease, record the reports and claim runs in one transaction.

        Raises:
            LeaseLost: Another worker has ended this lease.
        """
        reclaim = monotonic() >= self._reclaim_at
        renewal = Renewal(self.worker, self._length, self._last_time, reclaim, abandoned)
        if (result := self._store.exchange(capabilities, renewal, reports, demand)) is None:
            self.worker = ""
            raise LeaseLost
        self.renew_at = monotonic() + self._interval
        if renewal.is_due(result.now):
            self._last_time = result.now
        if renewal.was_interrupted(result.now):  # Give the other workers time to renew too.
            self._reclaim_at = monotonic() + self._length.total_seconds()
        elif reclaim:
            self._reclaim_at = self.renew_at
        for run, event in result.reclaimed:
            log.warning("Reclaimed %s %s from the lost worker %s", run.job, run.handle, run.worker)
            if event.kind == "failed" and sentry.is_set_up():
                fields = LogFields(run.job, run.handle, None, run.failures + 1)
                sentry.SentryAttempt(fields, Scrubber()).report("crashed", event.reason or "")
        return result

    def prepare_settling(
        self,
        capabilities: Capabilities,
        report: Report,
        abandoned: int,
        close: Callable[[Outcome], None],
    ) -> Callable[[], bool]:
        """Return a function with which another thread records an outcome under this lease."""
        renewal = Renewal(self.worker, self._length, abandoned_threads=abandoned)

        def settle() -> bool:
            try:
                recorded = self._store.write(claims.settle_alone, capabilities, renewal, report)
            except LeaseLost:  # The next exchange finds that out too.
                return True
            if recorded:
                close(recorded)
            return recorded is not None

        return settle
