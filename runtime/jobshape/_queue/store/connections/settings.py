"""Gives jobshape's statements the PostgreSQL settings that they rely on.

Every setting is local to one transaction. So it holds through a pooler, and users who share the
connection never see it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

import sqlalchemy as sa

from jobshape._log import log
from jobshape._queue.store.connections import encodings, failures
from jobshape._queue.store.connections.deadlines import Watch, this_thread
from jobshape._queue.store.connections.servers import Server, quoted
from jobshape.table._expressions import text

CLOCK = "CAST(clock_timestamp() AT TIME ZONE 'UTC' AS timestamp)"
# Any value but off already waits for the disk, and some also wait for a standby.
_DURABLE = (
    "set_config('synchronous_commit', CASE current_setting('synchronous_commit')"
    " WHEN 'off' THEN 'on' ELSE current_setting('synchronous_commit') END, true)"
)
# This is text in a fixed format, since the driver learns of a new DateStyle only afterwards.
_CLOCK_TEXT = f"to_char({CLOCK}, 'YYYY-MM-DD HH24:MI:SS.US')"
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
_IDLE = 0  # libpq's status for a connection with no transaction.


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


def _no_time_limits(server: Server) -> dict[str, str]:
    kinds = ["statement", "lock", *["transaction"] * (server.version >= 17)]
    return {f"{kind}_timeout": "0" for kind in kinds}


def _set(values: dict[str, str]) -> str:
    return ", ".join(
        f"set_config('{name}', {text(value, 'postgresql')}, true)" for name, value in values.items()
    )


@lru_cache(maxsize=256)
def opening(
    server: Server, driver: str, idle_timeout: timedelta | None, prefer_indexes: bool
) -> str:
    """Return the query that applies the settings in a transaction of jobshape's own.

    Its row starts with the time in UTC, the server's process, and when the transaction began.
    """
    # Without the idle limit, a process that is stopped midway would keep its locks for good.
    idle = min(int((idle_timeout or _IDLE_READ).total_seconds() * 1000), 2**31 - 1)
    limits = _no_time_limits(server) | {"idle_in_transaction_session_timeout": str(idle)}
    planning = _FOR_INDEXES | _PLAN_ONCE if prefer_indexes else {}
    changes = _set(_for_values(server, driver) | limits | planning)
    changes += f", {_DURABLE}, {_TAKE_ID}" if idle_timeout else ""
    return f"SELECT {_CLOCK_TEXT}, {_IDENTITY}, concat({changes}) IS NULL"


def check_session(connection: sa.Connection, server: Server, driver: Any) -> Sequence[Any] | None:
    """Return an `opening`'s row without beginning a transaction, so that statements autocommit.

    This returns None unless the session has the settings already, and is not behind a pooler.
    """
    driver.prepare_threshold = 2  # A pooler is found out at the first execution.
    row = _run_first(connection, _check(server, driver.info.backend_pid))
    driver.prepare_threshold = None
    return row


@lru_cache(maxsize=256)
def _check(server: Server, backend: int) -> str:
    wanted = _for_values(server, "psycopg") | _no_time_limits(server)
    wanted["transaction_isolation"] = "read committed"
    del wanted["search_path"]
    path = ", ".join(text(each, "postgresql") for each in server.path)
    checks = (f"split_part(current_setting('{k}'), ',', 1) = '{v}'" for k, v in wanted.items())
    return (
        f"SELECT {_CLOCK_TEXT}, {backend}, NULL WHERE pg_backend_pid() = {backend}"
        f" AND CAST(current_schemas(false) AS text[]) = ARRAY[{path}]"
        f" AND current_setting('synchronous_commit') <> 'off' AND {' AND '.join(checks)}"
    )


def _isolation(idle_timeout: timedelta | None) -> str:
    return "READ COMMITTED" if idle_timeout else "REPEATABLE READ"


def begin(connection: sa.Connection, idle_timeout: timedelta | None) -> bool:
    """Begin a transaction in SQLAlchemy's way, and return whether `begin_at_once` would do."""
    connection.execution_options(isolation_level=_isolation(idle_timeout))
    connection.begin()
    return _is_untouched(connection)


def _is_untouched(connection: sa.Connection) -> bool:
    """Return whether psycopg has yet to send BEGIN. An Engine's `begin` hook can make it do so."""
    driver: Any = connection.connection.driver_connection
    is_psycopg = connection.dialect.driver == "psycopg"
    return is_psycopg and driver.pgconn.transaction_status == _IDLE and not driver.read_only


def apply(connection: sa.Connection, opening: str) -> Sequence[Any]:
    """Run an `opening` after `begin`, and return its row."""
    return connection.exec_driver_sql(opening, execution_options=_AS_TEXT).one()


def begin_at_once(
    connection: sa.Connection, idle_timeout: timedelta | None, opening: str
) -> Sequence[Any] | None:
    """Do what `begin` and `apply` do in one round trip, or else return None with nothing begun."""
    return _run_first(connection, f"BEGIN ISOLATION LEVEL {_isolation(idle_timeout)}; {opening}")


def _run_first(connection: sa.Connection, sql: str) -> Sequence[Any] | None:
    """Run SQL without the driver's own BEGIN. Return its row, or else None with nothing begun."""
    driver: Any = connection.connection.driver_connection
    if driver.autocommit:  # What the Engine's hooks set would not last.
        return None
    connection.begin()
    if _is_untouched(connection):
        try:
            driver.autocommit = True  # `in_use` undoes this.
            cursor = driver.execute(sql)
            cursor.nextset()
            if row := cursor.fetchone():
                return tuple(row)
        except connection.dialect.loaded_dbapi.Error as error:
            log.info("Could not begin a transaction: %s", failures.first_line(error))
    connection.rollback()  # If the connection is lost, SQLAlchemy reports that in its usual way.
    return None


@contextmanager
def borrowed(connection: sa.Connection, server: Server, watch: Watch) -> Iterator[datetime]:
    """Apply the settings within a caller's transaction, and put the caller's back afterwards.

    The caller's time limits and durability stay as they are. This yields the time in UTC.
    """
    wanted = _for_values(server, connection.dialect.driver)
    present = ", ".join(f"current_setting('{name}')" for name in wanted)
    now, watch.backend, watch.began, visible, this_thread.xid, *values = connection.exec_driver_sql(
        f"SELECT {CLOCK}, {_IDENTITY}, CAST(current_schemas(false) AS text[]),"
        f" CAST({_TAKE_ID} AS text), {present}"
    ).one()
    theirs = dict(zip(wanted, values, strict=True))
    is_as_good = {
        "search_path": tuple(visible) == server.path,
        "extra_float_digits": int(theirs["extra_float_digits"]) > 0,
        "DateStyle": theirs["DateStyle"].startswith("ISO"),
    }
    changed = [name for name in wanted if not is_as_good.get(name, theirs[name] == wanted[name])]

    def set_changed(source: dict[str, str]) -> None:
        if changed:
            sql = f"SELECT concat({_set({name: source[name] for name in changed})}) IS NULL"
            connection.exec_driver_sql(sql, execution_options=_AS_TEXT)

    set_changed(wanted)
    try:
        yield now
    except BaseException:
        try:
            set_changed(theirs)
        except sa.exc.SQLAlchemyError as error:  # The caller's rollback will restore them.
            log.debug("Left settings to a failed transaction: %s", failures.first_line(error))
        raise
    set_changed(theirs)


def is_direct(watch: Watch) -> bool:
    """Return whether a connection reaches the server itself, and not a pooler with its own ids."""
    return bool(watch.backend == watch.driver.info.backend_pid)


@contextmanager
def in_use(connection: sa.Connection, watch: Watch) -> Iterator[None]:
    """Watch a connection while jobshape uses it, and explain an error about its encoding.

    Meanwhile psycopg prepares no statements, which a pooler would send to the wrong session.
    """
    driver: Any = connection.connection.driver_connection
    watch.driver, may_prepare = driver, hasattr(driver, "prepare_threshold")
    if may_prepare:
        threshold, autocommit = driver.prepare_threshold, driver.autocommit
        driver.prepare_threshold = None
    try:
        yield
    except sa.exc.DBAPIError as error:
        if failures.sqlstate(error) != failures.UNTRANSLATABLE:
            raise
        raise encodings.unstorable("a name or value") from None
    finally:
        # Behind a pooler it stays off, or the pool's own ping would be prepared and fail.
        if may_prepare and not driver.closed:
            is_safe = watch.is_callers or watch.backend is None or is_direct(watch)
            driver.prepare_threshold = threshold if is_safe else None
            if driver.autocommit and not autocommit:
                connection.rollback()  # psycopg allows the change only between transactions.
                driver.autocommit = False
