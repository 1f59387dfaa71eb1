"""Keeps a forked child away from its parent's PostgreSQL connections.

Two processes on one connection share one transaction, so one's rollback undoes the other's work.
Even closing the connection in the child would end the parent's session.

A server written in C may fork without Python's hooks. So each step that could reach the server
also checks which process it is in.
"""

from __future__ import annotations

import os
import weakref
from typing import Any

import sqlalchemy as sa

from jobshape._queue.store.connections import deadlines

_OPENED_BY = "jobshape_opened_by"
_entries: weakref.WeakSet[sa.pool.ConnectionPoolEntry] = weakref.WeakSet()
_owners: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()  # Of guarded drivers.
_engines: weakref.WeakSet[sa.Engine] = weakref.WeakSet()
_used_by_callers: weakref.WeakSet[sa.Engine] = weakref.WeakSet()
# An Engine, its pools and its `execution_options()` copies all share one dialect.
_first_guarded_in: weakref.WeakKeyDictionary[sa.Dialect, int] = weakref.WeakKeyDictionary()


@sa.event.listens_for(sa.Pool, "connect")
def _note_process(_: object, entry: sa.pool.ConnectionPoolEntry) -> None:
    """Note who opens each connection of any Engine, since any may later be given to `enqueue`."""
    entry.info[_OPENED_BY] = os.getpid()
    _entries.add(entry)


def guard(engine: sa.Engine) -> None:
    """Keep an Engine's connections from being used, reset or closed by a forked child."""
    _engines.add(engine)
    if engine.dialect in _first_guarded_in:
        return
    first_process = _first_guarded_in[engine.dialect] = os.getpid()
    reference = weakref.ref(engine)

    def is_inherited(driver: Any, entry: Any) -> bool:
        _track(driver, entry.info.get(_OPENED_BY, first_process) if entry else first_process)
        return _drop_if_inherited(driver)

    def on_checkout(driver: Any, entry: Any, _: object) -> None:
        if is_inherited(driver, entry):
            raise sa.exc.InvalidatePoolError("the connection belongs to the parent process")
        if deadlines.current.get() is None and (its_engine := reference()):
            _guard_transactions(its_engine)

    sa.event.listen(engine.pool, "connect", lambda d, _: _track(d, os.getpid()), insert=True)
    sa.event.listen(engine.pool, "checkout", on_checkout)
    sa.event.listen(engine.pool, "reset", lambda driver, entry, _: is_inherited(driver, entry))
    sa.event.listen(engine.pool, "close", is_inherited)
    # Tracing libraries listen to `before_cursor_execute`, and another thread may be running their
    # hook just now. Adding one to the same event would make that thread fail.
    for event in ("do_execute", "do_executemany", "do_execute_no_params"):
        sa.event.listen(engine.dialect, event, _before_statement)


def guard_borrowed(connection: sa.Connection) -> None:
    """Guard a caller's connection and its Engine. Raise ValueError if it is a parent process's."""
    if connection.info.get(_OPENED_BY, os.getpid()) != os.getpid():
        raise ValueError(
            "the connection was opened before this process was forked, so other processes share "
            "it; use app.engine, or call engine.dispose(close=False) after the fork"
        )
    if not connection.dialect.is_async:
        guard(connection.engine)
        _guard_transactions(connection.engine)
        _track(connection.connection.driver_connection, os.getpid())


def _guard_transactions(engine: sa.Engine) -> None:
    """Keep a child from ending a caller's transaction that was open during the fork.

    These hooks slow every statement, so an Engine that only jobshape uses does without them.
    """
    if engine not in _used_by_callers:
        _used_by_callers.add(engine)
        sa.event.listen(engine, "commit", _before_use)
        sa.event.listen(engine, "rollback", _before_rollback)


def _track(driver: Any, owner: int) -> None:
    """Remember a driver's connection, so that a child can cut itself off from it."""
    if hasattr(driver, "fileno"):
        _owners.setdefault(driver, owner)


def _drop_if_inherited(driver: Any) -> bool:
    """Close a parent's connection without telling the server. Return whether it was a parent's."""
    if not hasattr(driver, "fileno") or _owners.get(driver) in (None, os.getpid()):
        return False
    if not driver.closed:
        nowhere = os.open(os.devnull, os.O_RDWR)
        os.dup2(nowhere, driver.fileno(), inheritable=False)
        os.close(nowhere)
        driver.close()
    return True


def _before_use(connection: sa.Connection) -> bool:
    return not connection.invalidated and _drop_if_inherited(connection.connection.dbapi_connection)


def _before_statement(*arguments: Any) -> None:
    _before_use(arguments[-1].root_connection)  # The last is the statement's context.


def _before_rollback(connection: sa.Connection) -> None:
    if _before_use(connection):  # The child may close an inherited Session without an error.
        connection.invalidate()


def _in_child() -> None:
    for entry in list(_entries):
        if _drop_if_inherited(entry.dbapi_connection):
            entry.close()  # Collecting it would otherwise try a rollback, and log the failure.
    for driver in list(_owners):  # These are older than this module, or have left their pool.
        _drop_if_inherited(driver)
    for engine in list(_engines):
        engine.dispose(close=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
