"""Makes Engines for PostgreSQL, and guards any Engine against forks, silence and failovers."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from pydantic_core import from_json

from jobshape._queue.store.connections import deadlines, failures, forks, urls

# An Engine, its pools and its `execution_options()` copies all share one dialect.
_guarded: weakref.WeakKeyDictionary[sa.Dialect, object] = weakref.WeakKeyDictionary()


def create_engine(url: sa.URL) -> sa.Engine:
    """Return a psycopg Engine for a PostgreSQL URL, whichever driver the URL names."""
    # A transaction pooler would hand a prepared statement's name to the wrong server connection.
    options: dict[str, Any] = {"prepare_threshold": None}
    if "client_encoding" not in url.query and "PGCLIENTENCODING" not in os.environ:
        options["client_encoding"] = "UTF8"  # On a SQL_ASCII database, psycopg would return bytes.
    try:
        return sa.create_engine(
            urls.for_psycopg(url),
            connect_args=options,
            hide_parameters=True,
            json_deserializer=from_json,
            pool_use_lifo=True,  # A second try gets the connection whose plans were just dropped.
        )
    except ImportError:
        raise ValueError("PostgreSQL needs its driver: install jobshape[postgres]") from None


def adopt(engine: sa.Engine) -> None:
    """Add the hooks for forks, connection timeouts and failovers to the Engine that an App uses."""
    guard(engine)
    if not sa.event.contains(engine.dialect, "handle_error", _reconnect_if_read_only):
        sa.event.listen(engine.dialect, "handle_error", _reconnect_if_read_only)
        sa.event.listen(engine.dialect, "do_connect", deadlines.add_connect_defaults, insert=True)
        sa.event.listen(engine.pool, "connect", _on_connect, insert=True)


def guard(engine: sa.Engine) -> None:
    """Keep an Engine's connections from being used, reset or closed by a forked child."""
    forks.replace_pool_in_children(engine)
    mine, first_process = object(), os.getpid()
    if _guarded.setdefault(engine.dialect, mine) is not mine:
        return

    def is_inherited(driver: Any, record: Any) -> bool:
        track(driver, record.info if record else {}, first_process)
        return forks.drop_if_inherited(driver)

    def on_checkout(driver: Any, record: Any, _: object) -> None:
        if is_inherited(driver, record):  # A server written in C may fork without Python's hooks.
            raise sa.exc.InvalidatePoolError("the connection belongs to the parent process")

    sa.event.listen(engine.pool, "checkout", on_checkout)
    sa.event.listen(engine.pool, "reset", lambda driver, record, _: is_inherited(driver, record))
    sa.event.listen(engine.pool, "close", is_inherited)


def guard_borrowed(connection: sa.Connection) -> None:
    """Guard a caller's connection and its Engine. Raise ValueError if it is a parent process's."""
    forks.require_own(connection)
    if not connection.dialect.is_async:
        guard(connection.engine)
        track(connection.connection.driver_connection, {}, os.getpid())


def track(driver: Any, info: dict[Any, Any], presumed_owner: int) -> None:
    """Guard one driver connection against forks and silence."""
    forks.track(driver, info, presumed_owner)
    deadlines.install(driver)


def _on_connect(driver: Any, _: object) -> None:
    track(driver, {}, os.getpid())


def _reconnect_if_read_only(context: sa.engine.ExceptionContext) -> None:
    """Replace the pool's connections after a failover, or they would stay with the old primary."""
    watch, state = deadlines.current.get(), failures.sqlstate(context.original_exception)
    if watch and not watch.is_callers and state == failures.READ_ONLY:
        context.is_disconnect = True


@contextmanager
def with_own_pool(engine: sa.Engine) -> Iterator[sa.Engine]:
    """Yield a copy of an Engine, with its hooks and options but another pool.

    A thread that outlasts the block can still connect, but leaves no connection open.
    """
    pool, is_over = engine.pool.recreate(), threading.Event()
    sa.event.listen(pool, "checkin", lambda _, record: record.close() if is_over.is_set() else None)
    options = engine.get_execution_options()
    copy = sa.Engine(
        pool, engine.dialect, engine.url, execution_options=options, hide_parameters=True
    )
    # SQLAlchemy has no public way to share hooks. This is what `execution_options()` does.
    copy.dispatch = copy.dispatch._join(engine.dispatch)
    copy._has_events = engine._has_events
    forks.replace_pool_in_children(copy)
    try:
        yield copy
    finally:
        is_over.set()
        copy.pool.dispose()
