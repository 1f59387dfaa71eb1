"""Keeps a forked child away from its parent's PostgreSQL connections.

Two processes on one connection share one transaction, so one's rollback undoes the other's work.
Even closing the connection in the child would end the parent's session.
"""

from __future__ import annotations

import os
import weakref
from typing import Any

import sqlalchemy as sa

_OPENED_BY = "jobshape_opened_by"
_owners: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
_engines: weakref.WeakSet[sa.Engine] = weakref.WeakSet()


@sa.event.listens_for(sa.Pool, "connect")
def _note_process(_: object, record: Any) -> None:
    """Note who opens each connection of any Engine, since any may later be given to `enqueue`."""
    record.info[_OPENED_BY] = os.getpid()


def replace_pool_in_children(engine: sa.Engine) -> None:
    _engines.add(engine)


def track(driver: Any, info: dict[Any, Any], presumed_owner: int) -> None:
    """Remember a driver's connection, so that a child can cut itself off from it."""
    if hasattr(driver, "fileno") and driver not in _owners:
        _owners[driver] = info.get(_OPENED_BY, presumed_owner)


def drop_if_inherited(driver: Any) -> bool:
    """Close a parent's connection without telling the server. Return whether it was a parent's."""
    if not hasattr(driver, "fileno") or _owners.get(driver) in (None, os.getpid()):
        return False
    if not driver.closed:
        nowhere = os.open(os.devnull, os.O_RDWR)
        os.dup2(nowhere, driver.fileno(), inheritable=False)
        os.close(nowhere)
        driver.close()
    if hasattr(driver, "__dict__"):  # The child may close an inherited Session without an error.
        driver.rollback = lambda: None
    return True


def require_own(connection: sa.Connection) -> None:
    """Refuse a parent's connection from an Engine that jobshape had not seen before the fork."""
    if connection.info.get(_OPENED_BY, os.getpid()) != os.getpid():
        raise ValueError(
            "the connection was opened before this process was forked, so other processes share "
            "it; use app.engine, or call engine.dispose(close=False) after the fork"
        )


def _in_child() -> None:
    for driver in list(_owners):
        drop_if_inherited(driver)
    for engine in list(_engines):
        engine.dispose(close=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
