"""For testing your own handlers, with or without a database."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar, overload

import sqlalchemy as sa

from jobshape._app import App
from jobshape._context import Context

__all__ = ["advance_clock", "context", "drain", "use_database"]

T = TypeVar("T")


@overload
def context(
    *, attempt: int = ..., scope: str = ..., cancelled: bool = ..., dry_run: bool = ...
) -> Context[None]: ...
@overload
def context(
    target: T, *, attempt: int = ..., scope: str = ..., cancelled: bool = ..., dry_run: bool = ...
) -> Context[T]: ...
def context(
    target: Any = None,
    *,
    attempt: int = 1,
    scope: str = "",
    cancelled: bool = False,
    dry_run: bool = False,
) -> Context[Any]:
    """To call a handler directly, with no ledger. Then look at `last_progress` and `result`."""
    made = Context(handle="0" * 32, target=target, attempt=attempt, scope=scope, dry_run=dry_run)
    Context._state_of(made).cancelled = cancelled
    return made


@contextmanager
def use_database(app: App, database: str | sa.URL | sa.Engine = "memory://") -> Iterator[App]:
    """Points the App, with its handlers and callbacks, at another database for a while."""
    previous, app._store = app._store, (temporary := app._open_store(database))
    try:
        yield app
    finally:
        app._store = previous
        temporary.close()


def drain(app: App, *, raise_errors: bool = True) -> None:
    """Runs all that is queued, one at a time, with no wait for a backoff, run_at or debounce.

    It stops at the first exception of a handler or a callback, and raises it. With
    `raise_errors=False`, they are retried and recorded as in production.
    """
    config = app._worker_config(
        concurrency=1, until_idle=True, ignore_delays=True, raise_errors=raise_errors
    )
    with app._worker(config) as worker:
        worker.run()


def advance_clock(app: App, by: timedelta) -> None:
    """Moves the database's clock forward, as this App reads it."""
    app._store.advance_clock(by)
