"""Makes the Engine for a URL, and keeps SQLite's connections from crossing a fork."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

BUSY_SECONDS = 10


def parse(given: object) -> sa.URL:
    if isinstance(given, sa.Engine):
        return given.url
    if not isinstance(given, str | sa.URL):
        raise TypeError(
            f"the database should be a URL or a synchronous Engine, not {type(given).__name__}"
        )
    try:
        return sa.make_url(given)
    except (ValueError, sa.exc.ArgumentError):  # Their text may quote the password.
        raise ValueError(
            "the database's URL is malformed; write it like postgresql://user@host:5432/name"
        ) from None


def postgres_engine(url: sa.URL) -> sa.Engine:
    # A transaction pooler would hand a prepared statement's name to the wrong server connection.
    options = {"prepare_threshold": None, "connect_timeout": url.query.get("connect_timeout", 10)}
    try:
        url = url.set(drivername="postgresql+psycopg")
        return sa.create_engine(url, connect_args=options, hide_parameters=True)
    except ImportError:
        raise ValueError("PostgreSQL needs its driver: install jobshape[postgres]") from None


def is_direct(connection: Any) -> bool:
    """Whether no pooler stands between: one would give psycopg a process id of its own making."""
    [server] = connection.execute("SELECT pg_backend_pid()").fetchone()
    return bool(server == connection.info.backend_pid)


@contextmanager
def with_own_pool(engine: sa.Engine) -> Iterator[sa.Engine]:
    """A thread that outlasts it can still connect, but leaves no connection open."""
    pool, is_over = engine.pool.recreate(), False
    sa.event.listen(pool, "checkin", lambda _, record: record.close() if is_over else None)
    options = engine.get_execution_options()
    try:
        yield sa.Engine(
            pool, engine.dialect, engine.url, execution_options=options, hide_parameters=True
        )
    finally:
        is_over = True
        pool.dispose()


def is_in_memory(url: sa.URL) -> bool:
    backend = url.get_backend_name()
    return backend == "memory" or (backend == "sqlite" and url.database in (None, "", ":memory:"))


class Sqlite:
    """A child that inherits an open connection believes that it has the parent's file locks.

    It can then lose what it commits. So connections are closed before a fork, and a child that
    inherited one all the same refuses to work.
    """

    def __init__(self, url: sa.URL):
        self.gate = threading.Lock()  # Shut during a fork, so that no connection opens.
        self.one_writer = threading.Lock()  # Fairer than SQLite's own wait.
        self._open: set[int] = set()
        self._is_inherited = False
        self._keeper = None  # A database in memory lasts as long as some connection to it.
        if is_in_memory(url):
            name = f"file:/jobshape-{uuid.uuid4().hex}"
            url = sa.URL.create("sqlite", database=name, query={"vfs": "memdb", "uri": "true"})
            self._keeper = sqlite3.connect(f"{name}?vfs=memdb", uri=True, check_same_thread=False)
        elif "uri" not in url.query:  # So that a later chdir changes nothing.
            url = url.set(database=os.path.abspath(str(url.database)))  # noqa: PTH100
        self.engine = sa.create_engine(
            url.set(drivername="sqlite"),
            connect_args={"timeout": BUSY_SECONDS, "check_same_thread": False},
            poolclass=sa.QueuePool,
            max_overflow=-1,
            hide_parameters=True,
        )
        sa.event.listen(self.engine, "do_connect", self._connect)
        sa.event.listen(
            self.engine, "close", lambda connection, _: self._open.discard(id(connection))
        )
        sa.event.listen(self.engine, "savepoint", _begin_before_savepoint)
        _ALL.add(self)

    def _connect(self, dialect: sa.Dialect, _: object, arguments: Any, options: Any) -> Any:
        if self._is_inherited:
            raise RuntimeError("this process was forked with a SQLite transaction open; use spawn")
        with self.gate:
            connection: Any = dialect.connect(*arguments, **options)
            self._open.add(id(connection))
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA cache_size = -8000")  # KiB; a batch's pages must fit.
            connection.execute("PRAGMA foreign_keys = OFF")  # Or a table's rebuild would cascade.
        except BaseException:
            connection.close()
            self._open.discard(id(connection))
            raise
        return connection

    def close(self) -> None:
        self.engine.dispose()
        if self._keeper is not None:
            self._keeper.close()

    def before_fork(self) -> None:
        self.gate.acquire()
        for _ in range(200):  # Other threads get about a second to end their transactions.
            self.engine.pool.dispose()
            if not self._open:
                break
            time.sleep(0.005)

    def in_child(self) -> None:
        self._is_inherited, self.one_writer = bool(self._open), threading.Lock()
        self.engine.dispose(close=False)


def _begin_before_savepoint(connection: sa.Connection, name: str | None) -> None:
    """The driver would not, and releasing the savepoint would then commit."""
    driver: Any = connection.connection.driver_connection
    if not driver.in_transaction:
        connection.exec_driver_sql("BEGIN IMMEDIATE")


_ALL: weakref.WeakSet[Sqlite] = weakref.WeakSet()
_FORKING = threading.Lock()
_paused: list[Sqlite] = []


def _before_fork() -> None:
    _FORKING.acquire()
    _paused[:] = _ALL
    for each in _paused:
        each.before_fork()


def _after_fork(*, is_child: bool) -> None:
    while _paused:
        each = _paused.pop()
        each.gate.release()
        if is_child:
            each.in_child()
    _FORKING.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(is_child=False),
        after_in_child=lambda: _after_fork(is_child=True),
    )
