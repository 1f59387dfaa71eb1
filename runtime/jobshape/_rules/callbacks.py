"""Decides when a callback that failed on an event is tried again, and when it is given up."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import NamedTuple

FIRST_BACKOFF, MAX_BACKOFF = timedelta(seconds=1), timedelta(minutes=10)
RETRY_PERIOD = timedelta(days=1)
MAX_CRASHES = 3
AWAITED_TRIES = 3  # `until_idle` and `drain` wait for this many tries at an event, and no more.


class Delivery(NamedTuple):
    """One event that a callback has yet to handle."""

    sequence: int
    handle: str
    added_at: datetime
    retry_at: datetime | None = None  # None if it has failed, or waits behind an event of its run.
    tries: int = 0
    crashes: int = 0  # Calls in a row that began and never ended.
    failed: bool = False
    error: str | None = None


def begin(delivery: Delivery, now: datetime) -> Delivery:
    """Count a call as a crash in advance, since a worker that dies cannot count it afterwards."""
    if delivery.crashes >= MAX_CRASHES:
        error = "RuntimeError: its worker was lost during each try"
        return delivery._replace(retry_at=None, failed=True, error=error)
    return delivery._replace(retry_at=delivery.retry_at or now, crashes=delivery.crashes + 1)


def fail(delivery: Delivery, error: str, now: datetime, *, ignore_delays: bool) -> Delivery:
    """Schedule the next try after an error, or give up if the retry period is over."""
    delivery = delivery._replace(tries=delivery.tries + 1, crashes=0, error=error)
    if now - delivery.added_at >= RETRY_PERIOD:
        return delivery._replace(retry_at=None, failed=True)
    if ignore_delays and delivery.tries < AWAITED_TRIES:
        return delivery._replace(retry_at=now)
    backoff = min(FIRST_BACKOFF * 2 ** min(delivery.tries - 1, 20), MAX_BACKOFF)
    return delivery._replace(retry_at=now + backoff)
