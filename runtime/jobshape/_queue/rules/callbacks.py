"""Decides when a callback's failed event is tried again, and whether a new callback is new."""

from __future__ import annotations

from collections.abc import Collection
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
    return delivery._replace(retry_at=now + backoff(delivery.tries))


def backoff(tries: int) -> timedelta:
    """Return how long an event waits after this many failed tries."""
    return min(FIRST_BACKOFF * (1 << min(tries - 1, 20)), MAX_BACKOFF)


def may_have_been(name: str, paths: Collection[str], stored: str) -> bool:
    """Return whether a new callback may be a stored one whose function was moved or renamed.

    `paths` has the dotted paths of its functions. A path is also a callback's default name.
    """
    if name not in paths:  # It may have just been given its name.
        return stored in paths
    module, _, function = name.rpartition(".")
    stored_module, _, stored_function = stored.rpartition(".")
    return function == stored_function or module == stored_module


def moved_error(name: str, paths: Collection[str], stored: str) -> ValueError:
    """Return the error for a new callback that `may_have_been` a stored one."""
    if_different = " If it is a different callback, give it another name=." if name in paths else ""
    return ValueError(
        f"the callback {name} is new, and the database has {stored}, which this App lacks. "
        f'If they are the same, give it name="{stored}", so that it misses no event.{if_different} '
        f'To drop the old one and its waiting events, call app.forget_callback("{stored}")'
    )
