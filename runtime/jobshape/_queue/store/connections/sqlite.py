"""Runs transactions on SQLite, waits for its write lock, and keeps forks safe."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
import uuid
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import sqlalchemy as sa

from jobshape._clock import monotonic
from jobshape._errors import TableMismatch
from jobshape._log import log
from jobshape._queue.store.connections import failures
from jobshape._queue.store.db.database import Database
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.dialects.sqlite import SQLITE

T = TypeVar("T")

BUSY_SECONDS = 10.0  # How long SQLite itself waits at each try.
LOCK_SECONDS = 30.0  # How long a call goes on trying. Its last try may add BUSY_SECONDS.
_OLDEST = (3, 35)  # The first with RETURNING.
_OLDEST_IN_MEMORY = (3, 36)  # The first whose connections can share a database in memory.
_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "cache_size = -8000",  # KiB; a batch's pages must fit.
    "wal_autocheckpoint = 4000",  # Pages; most are rewritten soon.
    "foreign_keys = OFF",  # A table's rebuild would cascade.
)


class SqliteDatabase(Database):
    """A SQLite database. It never uses a caller's Engine, which may begin transactions any way."""

    def __init__(self, url: sa.URL, *, is_in_memory: bool):
        self._connections = _Connections(url, is_in_memory=is_in_memory)
        super().__init__(self._connections.engine, SQLITE, is_in_memory=is_in_memory)
        self.close = weakref.finalize(self, self._connections.close)

    def with_own_pool(self) -> AbstractContextManager[Database]:
        return nullcontext(self)  # The pool has no limit.

    def _run(
        self, work: Callable[[Transaction], T], idle_timeout: timedelta | None, prefer_indexes: bool
    ) -> T:
        def attempt() -> T:
            with self.engine.connect() as connection:
                connection.exec_driver_sql("BEGIN IMMEDIATE" if idle_timeout else "BEGIN")
                result = work(Transaction(connection, SQLITE, self.skew))
                connection.commit()
                return result

        if not idle_timeout:
            return self._wait(attempt)
        deadline, lock = monotonic() + LOCK_SECONDS, self._connections.one_writer
        if not lock.acquire(timeout=LOCK_SECONDS):
            raise self._locked_error()
        try:
            return self._wait(attempt, deadline)
        finally:
            lock.release()

    def _wait(self, work: Callable[[], T], deadline: float | None = None) -> T:
        """Try `work` until the database is not locked, or until the time limit."""
        warned_at = monotonic()
        deadline = deadline or warned_at + LOCK_SECONDS
        while True:
            try:
                return work()
            except sa.exc.DBAPIError as error:
                if failures.sqlite_code(error) != sqlite3.SQLITE_BUSY:
                    raise
            if monotonic() >= deadline:
                raise self._locked_error()
            if monotonic() - warned_at >= BUSY_SECONDS:
                warned_at = monotonic()
                log.warning(
                    "Still waiting for SQLite. If your own transaction holds it, pass connection=."
                )
            time.sleep(0.005)

    def _join(self, connection: sa.Connection) -> AbstractContextManager[Transaction]:
        self._require_same(connection)
        if not connection.in_transaction():
            connection.begin()
        if not self._take_write_lock(connection):
            raise self._autocommit_error()
        return nullcontext(Transaction(connection, SQLITE, self.skew))

    def _take_write_lock(self, connection: sa.Connection) -> bool:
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
        self._wait(lambda: connection.exec_driver_sql("BEGIN IMMEDIATE"))
        return True

    def _is_same(self, connection: sa.Connection) -> bool:
        url = self.engine.url
        if self.is_in_memory:
            return connection.engine.url == url
        name = str(url.database)
        file = Path(unquote(urlsplit(name).path) if "uri" in url.query else name)
        if "uri" not in url.query or file.exists():  # Connecting might wait for the caller's lock.
            return _identity(connection) == file.resolve()
        return _identity(connection) == self.read(lambda own: _identity(own.connection))

    def _locked_error(self) -> sa.exc.OperationalError:
        cause = sqlite3.OperationalError(
            f"the SQLite database is locked: a write transaction held it for {LOCK_SECONDS:g} "
            "seconds. If that transaction is your own, commit it first, or give it to enqueue "
            "as connection="
        )
        # A thread that waits for itself is not in an outage: trying again would never end.
        me, users = threading.get_ident(), self._connections.users.copy()
        is_mine = any(user == me and each.in_transaction for each, user in users.items())
        cause.sqlite_errorcode = sqlite3.SQLITE_LOCKED if is_mine else sqlite3.SQLITE_BUSY
        cause.sqlite_errorname = "SQLITE_LOCKED" if is_mine else "SQLITE_BUSY"
        return sa.exc.OperationalError(None, None, cause)


def _identity(connection: sa.Connection) -> object:
    file = connection.exec_driver_sql("PRAGMA database_list").all()[0].file
    return Path(file).resolve() if file and Path(file).exists() else connection.engine.url


class _Connections:
    """The Engine of one SQLite database, and what a fork must know about its connections.

    A child that inherits an open connection believes that it has the parent's file locks, and can
    lose what it commits. So connections are closed before a fork, and a child that still inherits
    one refuses to work.
    """

    def __init__(self, url: sa.URL, *, is_in_memory: bool):
        self.gate = threading.Lock()  # Shut during a fork, so that no connection opens.
        self.one_writer = threading.Lock()  # This is fairer than SQLite's own wait.
        self.users: dict[sqlite3.Connection, int] = {}  # The thread that has each connection.
        self._open: set[int] = set()
        self._is_inherited = False
        self._keeper = None  # A database in memory lasts as long as some connection to it.
        if is_in_memory:
            _require_version(_OLDEST_IN_MEMORY)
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
        sa.event.listen(self.engine, "close", lambda driver, _: self._open.discard(id(driver)))
        sa.event.listen(self.engine, "do_execute", _begin_before_savepoint)
        sa.event.listen(self.engine, "checkout", self._note_user)
        for event in ("checkin", "close", "detach"):
            sa.event.listen(self.engine, event, lambda driver, _: self.users.pop(driver, None))
        _ALL.add(self)

    def _note_user(self, driver: sqlite3.Connection, *_: object) -> None:
        self.users[driver] = threading.get_ident()

    def _connect(self, dialect: sa.Dialect, _: object, arguments: Any, options: Any) -> Any:
        if self._is_inherited:
            raise RuntimeError("this process was forked with a SQLite transaction open; use spawn")
        _require_version(_OLDEST)
        with self.gate:
            connection: Any = dialect.connect(*arguments, **options)
            self._open.add(id(connection))
        try:
            for pragma in _PRAGMAS:
                connection.execute(f"PRAGMA {pragma}")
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


def _require_version(oldest: tuple[int, int]) -> None:
    if sqlite3.sqlite_version_info < oldest:
        found = ".".join(map(str, sqlite3.sqlite_version_info))
        raise TableMismatch(
            f"jobshape needs SQLite {oldest[0]}.{oldest[1]} or later, and this Python has {found}; "
            "use a Python with a newer SQLite, or PostgreSQL"
        )


def _begin_before_savepoint(cursor: sqlite3.Cursor, statement: str, *_: object) -> None:
    """Begin a transaction before a savepoint, or releasing the savepoint would commit.

    A hook for the Engine's `savepoint` event would slow every statement far more than this does.
    """
    if statement.startswith("SAVEPOINT") and not cursor.connection.in_transaction:
        cursor.execute("BEGIN IMMEDIATE")


_ALL: weakref.WeakSet[_Connections] = weakref.WeakSet()
_FORKING = threading.Lock()
_paused: list[_Connections] = []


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
    if _FORKING.locked():  # A server written in C may run only the hook for the child.
        _FORKING.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(is_child=False),
        after_in_child=lambda: _after_fork(is_child=True),
    )
