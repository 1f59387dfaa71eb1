"""Interprets what a caller passes to `enqueue` as `connection=`."""

from __future__ import annotations

from inspect import iscoroutinefunction
from typing import Any

import sqlalchemy as sa


def is_async_connection(given: object) -> bool:
    """Recognize SQLAlchemy's async connections and sessions. Importing them would need greenlet."""
    return hasattr(given, "run_sync") or iscoroutinefunction(getattr(given, "connection", None))


def connection_of(given: Any) -> sa.Connection:
    """Return the Connection of a Connection or Session. Raise TypeError for anything else."""
    if is_async_connection(given):
        raise TypeError("an async connection needs `await app.aio.enqueue(...)`")
    is_session = hasattr(given, "get_bind")  # A scoped_session is not a Session, but acts as one.
    connection = given.connection() if is_session else given
    if not isinstance(connection, sa.Connection):
        kind = f"{type(given).__module__}.{type(given).__qualname__}".removeprefix("builtins.")
        raise TypeError(
            f"connection= should be a SQLAlchemy Connection or Session, not {kind}; "
            "get one from `engine.begin()` or `Session(engine)`"
        )
    return connection
