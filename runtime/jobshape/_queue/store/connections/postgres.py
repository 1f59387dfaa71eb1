"""Runs transactions on PostgreSQL, through poolers, outages and failovers."""

from __future__ import annotations

import copy
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, TypeVar

import sqlalchemy as sa
from pydantic_core import from_json

from jobshape._clock import monotonic
from jobshape._log import log
from jobshape._queue.store.connections import (
    deadlines,
    encodings,
    failures,
    forks,
    servers,
    settings,
    urls,
)
from jobshape._queue.store.db import tables
from jobshape._queue.store.db.database import IDLE_TIMEOUT, Database
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.dialects.base import CHANNEL
from jobshape._queue.store.dialects.postgres import POSTGRES

T = TypeVar("T")

_TRIES = 5
_SECONDS_TO_LISTEN_AGAIN = 1.0


@dataclass
class _Known:
    """What a database has learned about its server, which its copies share."""

    server: servers.Server | None = None
    is_fresh: bool = False
    begins_at_once: bool = False
    has_settings: bool = True  # False once a session has turned out to need jobshape's settings.


class PostgresDatabase(Database):
    """A PostgreSQL database, on a caller's Engine or on one of its own."""

    def __init__(self, given: sa.URL | sa.Engine):
        engine = given if isinstance(given, sa.Engine) else _create_engine(given)
        super().__init__(engine, POSTGRES)
        self._known, self._is_own_engine = _Known(), engine is not given
        self._own_pool: sa.Pool | None = None
        if self._is_own_engine:
            self.close = weakref.finalize(self, engine.dispose)
        forks.guard(engine)
        if not sa.event.contains(engine.dialect, "handle_error", _reconnect_if_read_only):
            sa.event.listen(engine.dialect, "handle_error", _reconnect_if_read_only)
            deadlines.add_hooks(engine)

    def recheck_server(self) -> None:
        self._known.is_fresh = False

    @contextmanager
    def with_own_pool(self) -> Iterator[Database]:
        twin, is_over = copy.copy(self), threading.Event()
        pool = twin._own_pool = self.engine.pool.recreate()
        # A thread that outlasts the block can still connect, but leaves no connection open.
        sa.event.listen(pool, "checkin", lambda _, each: each.close() if is_over.is_set() else None)
        try:
            yield twin
        finally:
            is_over.set()
            pool.dispose()

    def _connect(self) -> sa.Connection:
        """Return a connection that has the Engine's hooks and options, whichever pool gives it."""
        if self._own_pool is None:
            return self.engine.connect()
        try:
            return sa.Connection(self.engine, self._own_pool.connect())
        except self.engine.dialect.loaded_dbapi.Error as error:
            raise sa.exc.OperationalError(None, None, error) from error

    def write_once(self, work: Callable[[Transaction], T]) -> T:
        return self._run(work, IDLE_TIMEOUT, False, autocommit=self._is_own_engine)

    def _run(
        self,
        work: Callable[[Transaction], T],
        idle_timeout: timedelta | None,
        prefer_indexes: bool,
        autocommit: bool = False,
    ) -> T:
        tries = 0
        while True:
            tries, is_committing = tries + 1, False
            try:
                with (
                    deadlines.Watch(self.engine) as watch,
                    self._connect() as connection,
                    settings.in_use(connection, watch),
                ):
                    begun = self._begin(connection, watch, idle_timeout, prefer_indexes, autocommit)
                    is_committing = watch.began is None  # Without BEGIN, the statement commits.
                    result = work(begun)
                    is_committing = True
                    connection.commit()
                    return result
            except sa.exc.DBAPIError as error:
                if error.connection_invalidated and self._own_pool:
                    self._own_pool.dispose()  # SQLAlchemy replaces only the Engine's connections.
                if tries == _TRIES or not _may_try_again(error, tries, is_committing=is_committing):
                    raise
                log.debug("Trying a transaction again: %s", failures.first_line(error))

    def _begin(
        self,
        connection: sa.Connection,
        watch: deadlines.Watch,
        idle_timeout: timedelta | None,
        prefer_indexes: bool,
        autocommit: bool,
    ) -> Transaction:
        known, server, row = self._known, self._known.server, None
        options = connection.dialect.driver, idle_timeout, prefer_indexes
        if server and known.is_fresh and known.begins_at_once:
            if autocommit and known.has_settings:
                row = settings.check_session(connection, server, watch.driver)
                known.has_settings = row is not None
            else:
                opening = settings.opening(server, *options)
                row = settings.begin_at_once(connection, idle_timeout, opening)
        if server is None or row is None:
            known.begins_at_once = settings.begin(connection, idle_timeout)
            if server is None or not known.is_fresh:
                server = known.server = servers.examine(connection, server)
                known.is_fresh = True
            row = settings.apply(connection, settings.opening(server, *options))
        now, watch.backend, watch.began = datetime.fromisoformat(row[0]), row[1], row[2]
        if connection.get_execution_options().get("schema_translate_map"):
            connection.execution_options(schema_translate_map=None)  # The path does its job.
        if server.codec:
            encodings.fit_parameters(connection, server.codec)
        transaction = Transaction(connection, POSTGRES, self.skew, now, server.codec)
        transaction.is_direct = self._is_own_engine and settings.is_direct(watch)
        return transaction

    @contextmanager
    def _join(self, connection: sa.Connection) -> Iterator[Transaction]:
        forks.guard_borrowed(connection)
        watch = deadlines.Watch(self.engine, is_callers=True)
        with watch, settings.in_use(connection, watch):
            self._require_same(connection)  # The connection still has the caller's search_path.
            if not connection.in_transaction():
                connection.begin()
            adapter: Any = connection.connection.dbapi_connection
            if adapter.autocommit:
                raise self._autocommit_error()
            server = self._known.server
            assert server is not None  # The App has checked its tables.
            with settings.borrowed(connection, server, watch) as now:
                yield Transaction(connection, POSTGRES, self.skew, now, server.codec)

    def _is_same(self, connection: sa.Connection) -> bool:
        return _identity(connection) == self.read(lambda own: _identity(own.connection))

    def listen(self, wake: Callable[[], None], closed: threading.Event) -> None:
        if self.engine.dialect.driver != "psycopg":
            log.info("Not listening for notifications, which needs psycopg; polling instead")
            return
        while not closed.is_set():
            try:
                with deadlines.spare_connection(self.engine) as driver:
                    return _listen(driver, wake, closed)
            except Exception as error:  # noqa: BLE001 - The worker reports an outage itself.
                log.debug("Not listening for notifications: %s", failures.first_line(error))
                closed.wait(_SECONDS_TO_LISTEN_AGAIN)


def _create_engine(url: sa.URL) -> sa.Engine:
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


def _may_try_again(error: sa.exc.DBAPIError, tries: int, *, is_committing: bool) -> bool:
    """Return whether a transaction certainly committed nothing, and may do better next time."""
    state = failures.sqlstate(error)
    if state == failures.READ_ONLY and tries > 1:  # A new connection found no primary.
        return False
    was_stale = error.connection_invalidated and (state == failures.READ_ONLY or not is_committing)
    return was_stale or state in (*failures.CONFLICTS, failures.FEATURE_NOT_SUPPORTED)


def _reconnect_if_read_only(context: sa.engine.ExceptionContext) -> None:
    """Replace the pool's connections after a failover, or they would stay with the old primary."""
    watch, state = deadlines.current.get(), failures.sqlstate(context.original_exception)
    if watch and not watch.is_callers and state == failures.READ_ONLY:
        context.is_disconnect = True


def _identity(connection: sa.Connection) -> object:
    """Return a value that tells one queue from another, however its URL is spelled."""
    if not sa.inspect(connection).has_table(tables.store.name, servers.mapped_schema(connection)):
        return None
    # A database that was copied from another has the same id.
    return connection.execute(sa.select(tables.store.c.id, sa.func.current_database())).first()


def _listen(driver: Any, wake: Callable[[], None], closed: threading.Event) -> None:
    if driver.execute("SELECT pg_backend_pid()").fetchone() != (driver.info.backend_pid,):
        return  # A pooler would hand the notifications to its other clients.
    check_at = 0.0
    while not closed.is_set():
        if monotonic() >= check_at:  # Repeating LISTEN reveals a silent connection.
            driver.execute(f"LISTEN {CHANNEL}")
            check_at = monotonic() + deadlines.SILENT_SECONDS
        if list(driver.notifies(timeout=0.5, stop_after=1)):
            wake()
