"""Transactions, and the few statements that differ between the databases."""

from __future__ import annotations

import copy
import logging
import math
import os
import sqlite3
import time
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from jobshape._store import engines, tables

T = TypeVar("T")

log = logging.getLogger("jobshape")

CHANNEL = "jobshape"
_CLOCK_GOOD_FOR_SECONDS = 1.0
_DEADLOCK, _TRIES = "40P01", 5
_PREFER_INDEXES = "; ".join(
    f"SET LOCAL {name} = off"
    for name in (
        "enable_seqscan",
        "enable_bitmapscan",
        "enable_sort",
        "enable_hashjoin",
        "enable_mergejoin",
        "jit",
    )
)


def chunks(items: Iterable[T], size: int = 500) -> Iterator[list[T]]:
    """Both databases limit how many parameters a statement has."""
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


def storable(text: str | None, limit: int = 20_000) -> str | None:
    """Text that neither database refuses. If it is too long, both its ends are kept."""
    if text is None:
        return None
    if len(text) > limit:
        text = f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def is_outage(error: Exception) -> bool:
    """Whether the same work may succeed once the database is back."""
    if not isinstance(error, sa.exc.DBAPIError):
        return isinstance(error, sa.exc.TimeoutError)
    if isinstance(error.orig, sqlite3.Error):  # SQLite calls even a missing table operational.
        return getattr(error.orig, "sqlite_errorcode", 0) & 0xFF in (
            sqlite3.SQLITE_FULL,
            sqlite3.SQLITE_IOERR,
        )
    return error.connection_invalidated or isinstance(error, sa.exc.OperationalError)


class Transaction:
    def __init__(self, connection: sa.Connection, skew: timedelta, patience: timedelta | None):
        self.connection, self.execute = connection, connection.execute
        self.is_sqlite = connection.dialect.name == "sqlite"
        self._now: datetime | None = None
        self.runs: dict[str, Any] = {}  # Each RunState as it is stored, by handle.
        self._skew, self._patience = skew, patience

    @property
    def now(self) -> datetime:
        """By the database's clock, which all workers share."""
        if self._now is None:  # In Python 3.11, cached_property would lock out every other thread.
            self._now = self._read_clock()
        return self._now

    def _read_clock(self) -> datetime:
        if self.is_sqlite:  # Reading a table fixes the snapshot, which must not be newer.
            sql = "SELECT strftime('%Y-%m-%d %H:%M:%f', 'now'), (SELECT 1 FROM sqlite_master)"
        else:
            sql = "SELECT CAST(clock_timestamp() AT TIME ZONE 'UTC' AS timestamp)"
            if self._patience:  # Or a process stopped midway would keep its locks for good.
                milliseconds = min(int(self._patience.total_seconds() * 1000), 2**31 - 1)
                sql += (
                    f", set_config('idle_in_transaction_session_timeout', '{milliseconds}', true)"
                )
        found = self.connection.exec_driver_sql(sql).scalar_one()
        moment: datetime = datetime.fromisoformat(found) if self.is_sqlite else found
        return moment.replace(tzinfo=UTC) + self._skew

    def prefer_indexes(self) -> None:
        """A queue outgrows its statistics in seconds; PostgreSQL would then scan and sort it."""
        if not self.is_sqlite:
            self.connection.exec_driver_sql(_PREFER_INDEXES)

    def each(self, statement: sa.Executable, rows: Sequence[dict[str, Any]]) -> None:
        if rows:
            self.execute(statement, rows)

    def insert(self, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
        """With `on_conflict_...`."""
        return sqlite.insert(table) if self.is_sqlite else postgresql.insert(table)

    def lock(self, keys: Collection[str]) -> None:
        """Until the transaction ends. A caller whose snapshot is too old fails here."""
        if not keys:
            return
        statement = self.insert(tables.locks).on_conflict_do_update(
            index_elements=["key"], set_={"used_at": self.now}
        )
        self.each(statement, [{"key": key, "used_at": self.now} for key in sorted(set(keys))])

    def lock_setup(self) -> None:
        if not self.is_sqlite:
            self.execute(sa.text("SELECT pg_advisory_xact_lock(hashtext('jobshape setup'))"))

    def notify(self) -> None:
        """Wakes workers on commit. They would find the work anyway, by polling."""
        if not self.is_sqlite:
            self.connection.exec_driver_sql(f"NOTIFY {CHANNEL}")


class Database:
    def __init__(self, given: str | sa.URL | sa.Engine):
        self._skews: list[timedelta] = []  # Added to the clock, so that tests need not sleep.
        self._pid = os.getpid()
        self._clock = datetime.min, -math.inf  # The database's time, and when that was read.
        url = engines.parse(given)
        backend = url.get_backend_name()
        self.is_sqlite, self.is_in_memory = (
            backend in ("memory", "sqlite"),
            engines.is_in_memory(url),
        )
        if isinstance(given, sa.Engine) and self.is_in_memory:
            raise ValueError('an in-memory Engine cannot be shared by threads; use "memory://"')
        if not self.is_sqlite and backend not in ("postgres", "postgresql"):
            raise ValueError(f"jobshape runs on SQLite and PostgreSQL, not on {backend}")

        # A caller's Engine may have hooks that set up each transaction.
        self._is_own_postgresql = not (self.is_sqlite or isinstance(given, sa.Engine))
        # For SQLite never the caller's Engine, whose way of beginning is unknown.
        self._sqlite = engines.Sqlite(url) if self.is_sqlite else None
        self.close: Callable[[], object] = lambda: None
        if self._sqlite:
            self.engine, self.close = (
                self._sqlite.engine,
                weakref.finalize(self, self._sqlite.close),
            )
        elif isinstance(given, sa.Engine):
            self.engine = given
        else:
            self.engine = engines.postgres_engine(url)
            self.close = weakref.finalize(self, _dispose, self.engine, self._pid)

    @property
    def skew(self) -> timedelta:
        return sum(self._skews, timedelta(0))

    def advance_clock(self, by: timedelta) -> None:
        self._skews.append(by)  # A list, so that the twins from `apart` follow.

    @contextmanager
    def apart(self) -> Iterator[Database]:
        """With a pool that users' code cannot empty. SQLite's has no limit."""
        twin = copy.copy(self)
        own = nullcontext(self.engine) if self.is_sqlite else engines.with_own_pool(self.engine)
        with own as twin.engine:
            yield twin

    def read(self, work: Callable[[Transaction], T]) -> T:
        """On one snapshot."""
        return self._run(work, None)

    def write(
        self, work: Callable[[Transaction], T], patience: timedelta = timedelta(minutes=2)
    ) -> T:
        """`work` may be run again, but only after a try that surely committed nothing."""
        with self._sqlite.one_writer if self._sqlite else nullcontext():
            return self._run(work, patience)

    def recent_time(self) -> datetime | None:
        """Reckoned from the last transaction's, and so never ahead of the database's clock.

        None if that was long ago, or if `try_at_once` cannot be used.
        """
        then, when = self._clock
        passed = time.monotonic() - when
        if (
            passed < _CLOCK_GOOD_FOR_SECONDS
            and self._is_own_postgresql
            and self._pid == os.getpid()
        ):
            return then + timedelta(seconds=passed) + self.skew
        return None

    def try_at_once(self, sql: str, parameters: Mapping[str, Any]) -> bool:
        """One INSERT in one round trip, where a transaction takes four and plans it anew.

        It goes straight to the driver. If it fails, a transaction will say why.
        """
        failure = self.engine.dialect.loaded_dbapi.Error
        try:
            pooled = self.engine.raw_connection()
        except failure:
            return False
        connection: Any = pooled.driver_connection
        try:
            connection.autocommit = True
            if "is_direct" not in pooled.info:
                pooled.info["is_direct"] = engines.is_direct(connection)
            connection.prepare_threshold = 0 if pooled.info["is_direct"] else None
            connection.execute(sql, parameters)
            connection.autocommit, connection.prepare_threshold = False, None
        except BaseException as error:
            pooled.invalidate()
            if not isinstance(error, failure):
                raise
            return False
        pooled.close()
        return True

    def join(self, connection: sa.Connection) -> Transaction:
        transaction = Transaction(connection, self.skew, None)
        if not connection.in_transaction():
            connection.begin()
        driver: Any = connection.connection.dbapi_connection
        is_autocommit = connection.dialect.detect_autocommit_setting(driver)
        if self.is_sqlite:
            is_open = getattr(connection.connection.driver_connection, "in_transaction", False)
            if not is_open and not is_autocommit:  # The driver would only begin at the first write.
                _wait_for_lock(lambda: connection.exec_driver_sql("BEGIN IMMEDIATE"))
            is_autocommit = is_autocommit and not is_open
        if is_autocommit:
            raise ValueError(
                "the connection autocommits, so a run could be half stored; leave it out"
            )
        return transaction

    def _run(self, work: Callable[[Transaction], T], patience: timedelta | None) -> T:
        if self.is_sqlite:
            return _wait_for_lock(lambda: self._try_once(work, patience, []))
        if self._pid != os.getpid():  # The parent goes on using the pooled connections.
            self._pid = os.getpid()
            self.engine.dispose(close=False)
        for _ in range(_TRIES - 1):
            committing: list[bool] = []
            try:
                return self._try_once(work, patience, committing)
            except sa.exc.DBAPIError as error:
                was_stale = error.connection_invalidated and not committing
                if not was_stale and getattr(error.orig, "sqlstate", None) != _DEADLOCK:
                    raise
        return self._try_once(work, patience, [])

    def _try_once(
        self, work: Callable[[Transaction], T], patience: timedelta | None, committing: list[bool]
    ) -> T:
        with self.engine.connect() as connection:
            transaction = Transaction(connection, self.skew, patience)
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE" if patience else "BEGIN")
            else:
                level = "READ COMMITTED" if patience else "REPEATABLE READ"
                connection.execution_options(isolation_level=level)
            if patience:  # Before any lock is taken.
                self._clock = transaction.now - self.skew, time.monotonic()
            result = work(transaction)
            committing.append(True)
            connection.commit()
            return result


def _wait_for_lock(work: Callable[[], T]) -> T:
    """SQLite has one writer, and a job must not fail for having to wait its turn."""
    warned_at = time.monotonic()
    while True:
        try:
            return work()
        except sa.exc.OperationalError as error:
            if getattr(error.orig, "sqlite_errorcode", 0) & 0xFF != sqlite3.SQLITE_BUSY:
                raise
        if time.monotonic() - warned_at >= engines.BUSY_SECONDS:
            warned_at = time.monotonic()
            log.warning(
                "Still waiting for SQLite. If your own transaction holds it, pass connection=."
            )
        time.sleep(0.005)


def _dispose(engine: sa.Engine, owner: int) -> None:
    engine.dispose(close=os.getpid() == owner)
