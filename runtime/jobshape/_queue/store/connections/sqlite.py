"""Opens SQLite, waits for its write lock, and keeps its connections from crossing a fork."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
import uuid
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import sqlalchemy as sa

from jobshape._log import log
from jobshape._queue.store.connections import failures, servers, urls

T = TypeVar("T")

BUSY_SECONDS = 10.0  # How long SQLite itself waits at each try.
LOCK_SECONDS = 30.0  # How long a call goes on trying. Its last try may add BUSY_SECONDS.


class Sqlite:
    """One SQLite database, with its Engine, its write lock and its handling of forks.

    A child that inherits an open connection believes that it has the parent's file locks, and can
    lose what it commits. So connections are closed before a fork, and a child that still inherits
    one refuses to work.
    """

    def __init__(self, url: sa.URL):
        self.gate = threading.Lock()  # Shut during a fork, so that no connection opens.
        self._one_writer = threading.Lock()  # This is fairer than SQLite's own wait.
        self._users: dict[sqlite3.Connection, int] = {}  # The thread that has each connection.
        self._open: set[int] = set()
        self._is_inherited = False
        self._keeper = None  # A database in memory lasts as long as some connection to it.
        if urls.is_in_memory(url):
            servers.require_sqlite(in_memory=True)
            name = f"file:/jobshape-{uuid.uuid4().hex}"
            url = sa.URL.create("sqlite", database=name, query={"vfs": "memdb", "uri": "true"})
            self._keeper = sqlite3.connect(f"{name}?vfs=memdb", uri=True, check_same_thread=False)
        elif "uri" not in url.query:  # An absolute path survives a later chdir.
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
        sa.event.listen(self.engine, "checkout", self._note_user)
        for event in ("checkin", "close", "detach"):
            sa.event.listen(self.engine, event, lambda driver, _: self._users.pop(driver, None))
        _ALL.add(self)

    def _note_user(self, driver: sqlite3.Connection, *_: object) -> None:
        self._users[driver] = threading.get_ident()

    def write(self, work: Callable[[], T]) -> T:
        """Run `work` after this process's earlier writers, within the same limit as `wait`."""
        deadline, lock = time.monotonic() + LOCK_SECONDS, self._one_writer
        if not lock.acquire(timeout=LOCK_SECONDS):
            raise self._locked()
        try:
            return self.wait(work, deadline)
        finally:
            lock.release()

    def wait(self, work: Callable[[], T], deadline: float | None = None) -> T:
        """Try `work` until the database is not locked, or until the time limit."""
        warned_at = time.monotonic()
        deadline = deadline or warned_at + LOCK_SECONDS
        while True:
            try:
                return work()
            except sa.exc.DBAPIError as error:
                if failures.sqlite_code(error) != sqlite3.SQLITE_BUSY:
                    raise
            if time.monotonic() >= deadline:
                raise self._locked()
            if time.monotonic() - warned_at >= BUSY_SECONDS:
                warned_at = time.monotonic()
                log.warning(
                    "Still waiting for SQLite. If your own transaction holds it, pass connection=."
                )
            time.sleep(0.005)

    def join(self, connection: sa.Connection) -> bool:
        """Take the write lock in a caller's transaction, or return False if it autocommits."""
        adapter: Any = connection.connection.dbapi_connection
        driver: Any = connection.connection.driver_connection
        if driver.in_transaction:
            # This pragma changes no data, but waits for the write lock. SQLite would refuse to
            # wait for that lock once the transaction has read something.
            connection.exec_driver_sql("PRAGMA incremental_vacuum(1)").close()
            return True
        if driver.isolation_level is None:
            return False
        # With `autocommit=True`, sqlite3's commit does nothing. aiosqlite hides that attribute, so
        # an empty transaction is tried instead.
        connection.exec_driver_sql("BEGIN")
        adapter.commit()
        if driver.in_transaction:
            connection.exec_driver_sql("ROLLBACK")
            return False
        self.wait(lambda: connection.exec_driver_sql("BEGIN IMMEDIATE"))
        return True

    def _locked(self) -> sa.exc.OperationalError:
        cause = sqlite3.OperationalError(
            f"the SQLite database is locked: a write transaction held it for {LOCK_SECONDS:g} "
            "seconds. If that transaction is your own, commit it first, or give it to enqueue "
            "as connection="
        )
        # A thread that waits for itself is not in an outage: trying again would never end.
        me = threading.get_ident()
        is_mine = any(
            user == me and each.in_transaction for each, user in self._users.copy().items()
        )
        cause.sqlite_errorcode = sqlite3.SQLITE_LOCKED if is_mine else sqlite3.SQLITE_BUSY
        cause.sqlite_errorname = "SQLITE_LOCKED" if is_mine else "SQLITE_BUSY"
        return sa.exc.OperationalError(None, None, cause)

    def _connect(self, dialect: sa.Dialect, _: object, arguments: Any, options: Any) -> Any:
        if self._is_inherited:
            raise RuntimeError("this process was forked with a SQLite transaction open; use spawn")
        servers.require_sqlite(in_memory=False)
        with self.gate:
            connection: Any = dialect.connect(*arguments, **options)
            self._open.add(id(connection))
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA cache_size = -8000")  # KiB; a batch's pages must fit.
            connection.execute(
                "PRAGMA wal_autocheckpoint = 4000"
            )  # Pages; most are rewritten soon.
            connection.execute("PRAGMA foreign_keys = OFF")  # A table's rebuild would cascade.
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
        self._is_inherited, self._one_writer = bool(self._open), threading.Lock()
        self.engine.dispose(close=False)


def _begin_before_savepoint(connection: sa.Connection, name: str | None) -> None:
    """Begin a transaction before a savepoint, or releasing the savepoint would commit."""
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
