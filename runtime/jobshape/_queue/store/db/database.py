"""Runs transactions on SQLite and PostgreSQL, and hides the differences between the two."""

from __future__ import annotations

import copy
import math
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import islice
from typing import Any, TypeVar

import sqlalchemy as sa

from jobshape._log import log
from jobshape._queue.store.connections import (
    deadlines,
    encodings,
    failures,
    postgres,
    servers,
    settings,
)
from jobshape._queue.store.connections.sqlite import Sqlite
from jobshape._queue.store.connections.urls import is_in_memory, parse
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.dialects.postgres import POSTGRES
from jobshape._queue.store.dialects.sqlite import SQLITE

T = TypeVar("T")

IN_SCHEMA = "\0"  # Put before a table's name in the SQL for `try_at_once`. No name can contain it.
_CLOCK_GOOD_FOR_SECONDS = 1.0
_TRIES = 5


def chunks(items: Iterable[T], size: int = 500) -> Iterator[list[T]]:
    """Split items into lists that stay below both databases' limits on parameters."""
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


@dataclass
class _Known:
    """What a Database has learned about its server, which its copies share."""

    server: servers.Server | None = None
    is_fresh: bool = False


class Database:
    """An Engine, and the way to run a function in a transaction on it."""

    def __init__(self, given: str | sa.URL | sa.Engine):
        self._skews: list[timedelta] = []  # Added to the clock, so that tests need not sleep.
        self._known = _Known()
        # The database's time and when that was read. It is kept only where `try_at_once` can work.
        self._clock = datetime.min, -math.inf
        url = parse(given)
        backend = url.get_backend_name()
        self.is_sqlite, self.is_in_memory = backend in ("memory", "sqlite"), is_in_memory(url)
        self.dialect = SQLITE if self.is_sqlite else POSTGRES
        if isinstance(given, sa.Engine) and self.is_in_memory:
            raise ValueError('an in-memory Engine cannot be shared by threads; use "memory://"')
        if not self.is_sqlite and backend not in ("postgres", "postgresql"):
            raise ValueError(f"jobshape runs on SQLite and PostgreSQL, not on {backend}")

        # A caller's Engine may have hooks that set up each transaction.
        self._is_own_postgresql = not (self.is_sqlite or isinstance(given, sa.Engine))
        # On SQLite, a caller's Engine is never used, since it may begin transactions in any way.
        self._sqlite = Sqlite(url) if self.is_sqlite else None
        self.close: Callable[[], object] = lambda: None
        if self._sqlite:
            self.engine = self._sqlite.engine
            self.close = weakref.finalize(self, self._sqlite.close)
        elif isinstance(given, sa.Engine):
            self.engine = given
        else:
            self.engine = postgres.create_engine(url)
            self.close = weakref.finalize(self, self.engine.dispose)
        if not self.is_sqlite:
            postgres.adopt(self.engine)

    def skew(self) -> timedelta:
        return sum(self._skews, timedelta(0))

    def advance_clock(self, by: timedelta) -> None:
        self._skews.append(by)  # Copies of this Database share the list.

    @contextmanager
    def with_own_pool(self) -> Iterator[Database]:
        """Yield a copy with its own connection pool. SQLite's unlimited pool is shared."""
        twin = copy.copy(self)
        own = nullcontext(self.engine) if self.is_sqlite else postgres.with_own_pool(self.engine)
        with own as twin.engine:
            yield twin

    def read(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` in a transaction that sees one snapshot, and return its result."""
        return self._run(work, None, False)

    def write(
        self,
        work: Callable[[Transaction], T],
        idle_timeout: timedelta = timedelta(minutes=2),
        *,
        prefer_indexes: bool = False,
    ) -> T:
        """Run `work` in a write transaction, and return its result.

        `work` may run again, but only after a try that certainly committed nothing. PostgreSQL ends
        the transaction if it stays idle for `idle_timeout`. `prefer_indexes` does what that method
        of the Transaction does, without a round trip of its own, and also forces generic plans.
        """
        return self._run(work, idle_timeout, prefer_indexes)

    def recheck_server(self) -> None:
        """Have the next transaction check which other schemas hold a queue of their own."""
        self._known.is_fresh = False

    def recent_time(self) -> datetime | None:
        """Estimate the database's time from the last write, without ever running ahead of it.

        Returns None if that write was long ago, or if `try_at_once` cannot be used.
        """
        then, when = self._clock
        passed = time.monotonic() - when
        if passed >= _CLOCK_GOOD_FOR_SECONDS:
            return None
        return then + timedelta(seconds=passed) + self.skew()

    def try_at_once(self, sql: str, parameters: Mapping[str, Any]) -> bool:
        """Run one INSERT in a single round trip, and return whether that surely succeeded.

        After a failure, the caller uses a transaction, which reports the error properly.
        """
        assert self._known.server is not None
        qualified = _in_schema(sql, self._known.server.path[0])
        try:
            with deadlines.watching(self.engine):
                return self._execute_alone(qualified, parameters)
        except self.engine.dialect.loaded_dbapi.Error as error:
            cause = failures.sqlstate(error) or failures.first_line(error)
            log.info("Enqueueing in one statement failed (%s); trying a transaction", cause)
            return False

    def _execute_alone(self, sql: str, parameters: Mapping[str, Any]) -> bool:
        pooled = self.engine.raw_connection()
        driver: Any = pooled.driver_connection
        try:
            if is_usable := driver.info.encoding == "utf-8":
                driver.autocommit = True
                if "is_direct" not in pooled.info:
                    pooled.info["is_direct"] = settings.is_direct(driver)
                driver.prepare_threshold = 0 if pooled.info["is_direct"] else None
                driver.execute(sql, parameters)
                driver.autocommit, driver.prepare_threshold = False, None
        except BaseException:
            pooled.invalidate()
            raise
        pooled.close()
        return bool(is_usable)

    @contextmanager
    def borrow(self, connection: sa.Connection, check: Callable[[], None]) -> Iterator[Transaction]:
        """Work in a caller's transaction, and leave its settings as they were.

        `check` runs first, while the connection still has the caller's own search_path.
        """
        with ExitStack() as stack:
            is_postgresql = connection.dialect.name == "postgresql"
            if is_postgresql:
                postgres.guard_borrowed(connection)
                watch = stack.enter_context(deadlines.watching(self.engine, is_callers=True))
                stack.enter_context(settings.unprepared(connection, watch))
                stack.enter_context(_explaining_errors(watch))
            check()
            transaction = self.join(connection)
            if mapping := connection.get_execution_options().get("schema_translate_map"):
                connection.execution_options(schema_translate_map=None)
                stack.callback(connection.execution_options, schema_translate_map=mapping)
            if is_postgresql and (server := self._known.server):
                now = stack.enter_context(settings.borrowed(connection, server, watch))
                transaction = Transaction(connection, self.skew, now, server.codec)
            yield transaction

    def join(self, connection: sa.Connection) -> Transaction:
        """Return a caller's transaction, begun if need be. `borrow` also applies the settings."""
        transaction = Transaction(connection, self.skew)
        if not connection.in_transaction():
            connection.begin()
        driver: Any = connection.connection.dbapi_connection
        is_autocommit = not self._sqlite.join(connection) if self._sqlite else driver.autocommit
        if is_autocommit:
            raise ValueError(
                "the connection autocommits, so a run could be half stored; leave it out"
            )
        return transaction

    def _run(
        self, work: Callable[[Transaction], T], idle_timeout: timedelta | None, prefer_indexes: bool
    ) -> T:
        if self._sqlite:
            wait = self._sqlite.write if idle_timeout else self._sqlite.wait
            return wait(lambda: self._try_on_sqlite(work, is_write=bool(idle_timeout)))
        for tried in range(_TRIES - 1):
            committing: list[bool] = []
            try:
                return self._try_on_postgresql(work, idle_timeout, prefer_indexes, committing)
            except sa.exc.DBAPIError as error:
                state = failures.sqlstate(error)
                was_stale = error.connection_invalidated and not committing
                if not (
                    was_stale or state in (*failures.CONFLICTS, failures.FEATURE_NOT_SUPPORTED)
                ):
                    raise
                if state == failures.READ_ONLY and tried:  # A new connection found no primary.
                    raise
                log.debug("Trying a transaction again: %s", failures.first_line(error))
        return self._try_on_postgresql(work, idle_timeout, prefer_indexes, [])

    def _try_on_sqlite(self, work: Callable[[Transaction], T], *, is_write: bool) -> T:
        with self.engine.connect() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE" if is_write else "BEGIN")
            result = work(Transaction(connection, self.skew))
            connection.commit()
            return result

    def _try_on_postgresql(
        self,
        work: Callable[[Transaction], T],
        idle_timeout: timedelta | None,
        prefer_indexes: bool,
        committing: list[bool],
    ) -> T:
        with (
            deadlines.watching(self.engine) as watch,
            _explaining_errors(watch),
            self.engine.connect() as connection,
            settings.unprepared(connection, watch),
        ):
            server = self._known.server
            if server is None or not self._known.is_fresh:
                settings.begin(connection, idle_timeout)
                server = self._known.server = servers.examine(connection, server)
                self._known.is_fresh = True
            began = settings.open_transaction(
                connection, server, idle_timeout, watch, prefer_indexes=prefer_indexes
            )
            if connection.get_execution_options().get("schema_translate_map"):
                connection.execution_options(schema_translate_map=None)  # The path does its job.
            if server.codec:
                encodings.fit_parameters(connection, server.codec)
            transaction = Transaction(connection, self.skew, began, server.codec)
            if idle_timeout and self._is_own_postgresql and not server.codec:
                self._clock = transaction.now - self.skew(), time.monotonic()
            if self._is_own_postgresql:
                driver: Any = connection.connection.driver_connection
                transaction.is_direct = watch.backend == driver.info.backend_pid
            result = work(transaction)
            committing.append(True)
            connection.commit()
            return result


@lru_cache(maxsize=1024)
def _in_schema(sql: str, schema: str) -> str:
    return sql.replace(IN_SCHEMA, servers.quoted(schema).replace("%", "%%") + ".")


@contextmanager
def _explaining_errors(watch: deadlines.Watch) -> Iterator[None]:
    try:
        yield
    except sa.exc.DBAPIError as error:
        if watch.waits_for_itself:  # The new error has no SQLSTATE, so it is not an outage.
            cause = RuntimeError(
                "this call is waiting for a lock that your own open transaction holds; commit "
                "that first, or give it to enqueue as connection="
            )
            raise sa.exc.OperationalError(error.statement, None, cause) from None
        if failures.sqlstate(error) != failures.UNTRANSLATABLE:
            raise
        raise encodings.unstorable("a name or value") from None
