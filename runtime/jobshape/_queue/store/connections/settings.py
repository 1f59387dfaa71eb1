"""Gives jobshape's statements the PostgreSQL settings that they rely on.

Every setting is local to one transaction. So it holds through a pooler, and users who share the
connection never see it.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

import sqlalchemy as sa

from jobshape._log import log
from jobshape._queue.store.connections import failures
from jobshape._queue.store.connections.deadlines import Watch
from jobshape._queue.store.connections.servers import Server, quoted
from jobshape.table._expressions import text

CLOCK = "CAST(clock_timestamp() AT TIME ZONE 'UTC' AS timestamp)"
# Any value but off already waits for the disk, and some also wait for a standby.
DURABLE = (
    "set_config('synchronous_commit', CASE current_setting('synchronous_commit')"
    " WHEN 'off' THEN 'on' ELSE current_setting('synchronous_commit') END, true)"
)
_IDENTITY = "pg_backend_pid(), CAST(extract(epoch FROM now()) AS text)"
# A writer takes its id when it reads the clock, so that a `Bookmark` can allow for its runs.
_TAKE_ID = "pg_current_xact_id()"
_IDLE_READ = timedelta(minutes=10)
_SLOW_PLANS = ("seqscan", "bitmapscan", "sort", "hashjoin", "mergejoin")
_FOR_INDEXES = dict.fromkeys(["jit", *(f"enable_{each}" for each in _SLOW_PLANS)], "off")
PREFER_INDEXES = "; ".join(f"SET LOCAL {name} = off" for name in _FOR_INDEXES)
# With this setting, PostgreSQL reuses a prepared statement's plan whatever its parameters are.
_PLAN_ONCE = {"plan_cache_mode": "force_generic_plan"}
_AS_TEXT = {"no_parameters": True}


def _for_values(server: Server, driver: str) -> dict[str, str]:
    """Return the settings that decide which rows a statement finds, and how values travel."""
    wanted = {
        "search_path": ", ".join(map(quoted, server.path)),
        "extra_float_digits": "1",
        "DateStyle": "ISO",
        "IntervalStyle": "postgres",
        "standard_conforming_strings": "on",
    }
    # Other drivers do not notice when the encoding changes.
    return wanted | ({"client_encoding": server.client_encoding} if driver == "psycopg" else {})


def _set(values: dict[str, str]) -> str:
    return ", ".join(
        f"set_config('{name}', {text(value, 'postgresql')}, true)" for name, value in values.items()
    )


@lru_cache(maxsize=256)
def _opening(
    server: Server, driver: str, idle_timeout: timedelta | None, prefer_indexes: bool
) -> str:
    # Without the idle limit, a process that is stopped midway would keep its locks for good.
    idle = min(int((idle_timeout or _IDLE_READ).total_seconds() * 1000), 2**31 - 1)
    limits = {"statement_timeout": "0", "lock_timeout": "0"}
    limits |= {"transaction_timeout": "0"} if server.version >= 17 else {}
    limits["idle_in_transaction_session_timeout"] = str(idle)
    planning = _FOR_INDEXES | _PLAN_ONCE if prefer_indexes else {}
    changes = _set(_for_values(server, driver) | limits | planning)
    changes += f", {DURABLE}, {_TAKE_ID}" if idle_timeout else ""
    # The time is text in a fixed format, since the driver learns the DateStyle only afterwards.
    clock = f"to_char({CLOCK}, 'YYYY-MM-DD HH24:MI:SS.US')"
    return f"SELECT {clock}, {_IDENTITY}, concat({changes}) IS NULL"


def _isolation(idle_timeout: timedelta | None) -> str:
    return "READ COMMITTED" if idle_timeout else "REPEATABLE READ"


def begin(connection: sa.Connection, idle_timeout: timedelta | None) -> None:
    """Begin a transaction in SQLAlchemy's way, which runs the Engine's `begin` hooks."""
    connection.execution_options(isolation_level=_isolation(idle_timeout))
    connection.begin()


def open_transaction(
    connection: sa.Connection,
    server: Server,
    idle_timeout: timedelta | None,
    watch: Watch,
    *,
    prefer_indexes: bool,
) -> datetime:
    """Apply the settings, beginning a transaction if need be, and return the time in UTC."""
    sql = _opening(server, connection.dialect.driver, idle_timeout, prefer_indexes)
    driver: Any = connection.connection.driver_connection
    has_hooks = connection.dispatch.begin or connection.dialect.driver != "psycopg"
    if has_hooks or connection.in_transaction() or driver.autocommit or driver.read_only:
        if not connection.in_transaction():
            begin(connection, idle_timeout)
        row = connection.exec_driver_sql(sql, execution_options=_AS_TEXT).one()
    else:
        connection.begin()
        try:
            row = _begin_with(driver, f"BEGIN ISOLATION LEVEL {_isolation(idle_timeout)}; {sql}")
        except connection.dialect.loaded_dbapi.Error as error:
            # Running the statement through SQLAlchemy reports a lost connection in its usual way.
            log.info("Could not begin a transaction: %s", failures.first_line(error))
            if not driver.closed:
                connection.rollback()
                begin(connection, idle_timeout)
            row = connection.exec_driver_sql(sql, execution_options=_AS_TEXT).one()
    watch.backend, watch.began = int(row[1]), row[2]
    return datetime.fromisoformat(row[0])


def _begin_with(driver: Any, sql: str) -> Any:
    """Send BEGIN and a query in one round trip. psycopg's cursors would send their own BEGIN."""
    from psycopg import errors, generators, pq

    driver.pgconn.send_query(sql.encode(driver.info.encoding))
    result = driver.wait(generators.execute(driver.pgconn))[-1]
    if result.status != pq.ExecStatus.TUPLES_OK:
        raise errors.error_from_result(result, encoding=driver.info.encoding)
    return [result.get_value(0, column).decode() for column in range(3)]


@contextmanager
def borrowed(connection: sa.Connection, server: Server, watch: Watch) -> Iterator[datetime]:
    """Apply the settings within a caller's transaction, and put the caller's back afterwards.

    The caller's time limits and durability stay as they are. This yields the time in UTC.
    """
    wanted = _for_values(server, connection.dialect.driver)
    present = ", ".join(f"current_setting('{name}')" for name in wanted)
    now, watch.backend, watch.began, visible, watch.callers_xid, *values = (
        connection.exec_driver_sql(
            f"SELECT {CLOCK}, {_IDENTITY}, CAST(current_schemas(false) AS text[]),"
            f" CAST({_TAKE_ID} AS text), {present}"
        ).one()
    )
    theirs = dict(zip(wanted, values, strict=True))
    is_as_good = {
        "search_path": tuple(visible) == server.path,
        "extra_float_digits": int(theirs["extra_float_digits"]) > 0,
        "DateStyle": theirs["DateStyle"].startswith("ISO"),
    }
    changed = [name for name in wanted if not is_as_good.get(name, theirs[name] == wanted[name])]

    def apply(source: dict[str, str]) -> None:
        if changed:
            sql = f"SELECT concat({_set({name: source[name] for name in changed})}) IS NULL"
            connection.exec_driver_sql(sql, execution_options=_AS_TEXT)

    apply(wanted)
    try:
        yield now
    except BaseException:
        try:
            apply(theirs)
        except sa.exc.SQLAlchemyError as error:  # The caller's rollback will restore them.
            log.debug("Left settings to a failed transaction: %s", failures.first_line(error))
        raise
    apply(theirs)


def is_direct(driver: Any) -> bool:
    """Return whether a connection reaches the server itself, and not a pooler with its own ids."""
    [backend] = driver.execute("SELECT pg_backend_pid()", prepare=False).fetchone()
    return bool(backend == driver.info.backend_pid)


@contextmanager
def unprepared(connection: sa.Connection, watch: Watch) -> Iterator[None]:
    """Stop psycopg from preparing statements, which a pooler would send to the wrong session."""
    driver: Any = connection.connection.driver_connection
    if not hasattr(driver, "prepare_threshold") or driver.closed:
        yield
        return
    threshold, own_backend = driver.prepare_threshold, driver.info.backend_pid
    driver.prepare_threshold = None
    try:
        yield
    finally:
        # Behind a pooler it stays off, or the pool's own ping would be prepared and fail.
        if watch.is_callers or watch.backend in (None, own_backend):
            driver.prepare_threshold = threshold
