"""A worker's lease, as the worker sees it."""

from __future__ import annotations

import math
import os
import secrets
import socket
import time
from collections.abc import Callable, Collection
from datetime import datetime, timedelta
from typing import TypeVar

from jobshape._store.db.database import Database, Transaction, log
from jobshape._store.queue import leases

T = TypeVar("T")

_MOST_SECONDS_BETWEEN_RENEWALS = 1.0
_LEAST_PATIENCE = timedelta(seconds=5)


class LeaseLost(Exception):
    """Another worker found it expired, and has taken its runs."""


class Lease:
    def __init__(self, database: Database, length: timedelta):
        self._database, self._length = database, length
        self._interval = min(length.total_seconds() / 3, _MOST_SECONDS_BETWEEN_RENEWALS)
        self._renewed_at = self._reclaim_at = -math.inf
        self._last_time: datetime | None = None  # The database's, at the last renewal.
        self.abandoned_threads = 0  # Stored with each renewal.
        self.worker = ""  # The id, new with each lease; empty while there is none.

    @property
    def renew_at(self) -> float:
        return self._renewed_at + self._interval

    def open(self, callbacks: Collection[str], digests: Collection[str]) -> None:
        worker = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(4)}"
        self._database.write(
            lambda t: leases.open_lease(t, worker, self._length, callbacks, digests)
        )
        self.worker = worker
        # If the database has just come back, live workers need a moment to renew.
        self._reclaim_at = max(self._reclaim_at, time.monotonic() + self._interval)

    def close(self) -> None:
        worker, self.worker = self.worker, ""
        if worker:
            self._database.write(lambda transaction: leases.close_lease(transaction, worker))

    def fenced(self, work: Callable[[Transaction], T]) -> T:
        """Renews the lease and does the work in one transaction, or raises LeaseLost."""

        def renewed(transaction: Transaction) -> T:
            if not leases.renew_lease(
                transaction, self.worker, self._length, self.abandoned_threads
            ):
                self.worker = ""
                raise LeaseLost
            self._reclaim(transaction)
            transaction.prefer_indexes()
            return work(transaction)

        result = self._database.write(renewed, max(self._length, _LEAST_PATIENCE))
        self._renewed_at = time.monotonic()
        return result

    def _reclaim(self, transaction: Transaction) -> None:
        now, seconds = time.monotonic(), self._length.total_seconds()
        if 0.6 * seconds < now - self._renewed_at < math.inf:
            # Whatever kept this worker from the database may have kept the others too.
            self._reclaim_at = now + seconds
        last, self._last_time = self._last_time, transaction.now
        if last and abs(transaction.now - last) > self._length:
            self._reclaim_at = now + seconds  # The clock has jumped, so every lease looks expired.
        is_set_back = last is None or transaction.now < last - self._length
        if is_set_back and (number := leases.end_backoffs_from_the_future(transaction)):
            log.warning("The clock was set back, so %d backoffs were ended early", number)
        if now >= self._reclaim_at:
            self._reclaim_at = now + self._interval
            for run in leases.reclaim(transaction):
                log.warning(
                    "Reclaimed %s %s from the lost worker %s", run.job, run.handle, run.worker
                )
