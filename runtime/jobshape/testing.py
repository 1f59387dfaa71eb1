"""Helpers for testing your own handlers, with or without a database."""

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
    """Return a Context for calling a handler directly, with no database and no ledger.

    After the call, check the context's `last_progress` and `result`.

    Args:
        target: The value of `ctx.target`.
        attempt: The value of `ctx.attempt`.
        scope: The value of `ctx.scope`.
        cancelled: Whether the attempt has already been asked to stop.
        dry_run: Whether `ctx.publish` should send nothing.
    """
    made = Context(handle="0" * 32, target=target, attempt=attempt, scope=scope, dry_run=dry_run)
    Context._state_of(made).cancelled = cancelled
    return made


@contextmanager
def use_database(app: App, database: str | sa.URL | sa.Engine = "memory://") -> Iterator[App]:
    """Point an App at another database until the block ends, and then close that database.

    Args:
        app: The App, which keeps its handlers, callbacks and schedules.
        database: A URL or an Engine. The default is a new database in memory.

    Yields:
        The same App.
    """
    previous, app._store = app._store, (temporary := app._open_store(database))
    try:
        yield app
    finally:
        app._store = previous
        temporary.close()


def drain(app: App, *, raise_errors: bool = True) -> None:
    """Run everything that is queued, one attempt at a time, without waiting for any delay.

    Args:
        app: The App whose handlers and callbacks to run.
        raise_errors: Stop at the first exception from a handler or callback, and raise it. With
            False, failures are retried and recorded as in production.
    """
    config = app._worker_config(
        concurrency=1, until_idle=True, ignore_delays=True, raise_errors=raise_errors
    )
    with app._worker(config) as worker:
        worker.run()


def advance_clock(app: App, by: timedelta) -> None:
    """Move the database's clock forward, as this App reads it.

    Args:
        app: The App whose clock to move. Other Apps and processes do not see the change.
        by: How far to move the clock.
    """
    app._store.advance_clock(by)
