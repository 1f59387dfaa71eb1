"""Gives up on a PostgreSQL connection that has gone silent.

Keepalives miss a hung proxy, which still acknowledges packets, and a plain time limit would kill
honest long statements. So after some silence, a second connection asks the server whether it is
still working on the statement.
"""

from __future__ import annotations

import os
import selectors
import threading
import time
import weakref
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import sqlalchemy as sa

from jobshape._log import log
from jobshape._queue.store.connections import failures, forks

SILENT_SECONDS = 5.0
CONNECT_SECONDS = 10
OWN_LOCK_SECONDS = 30.0  # How long a thread may wait for a transaction that it has open itself.
_IN_FLIGHT_SECONDS = 1.0  # How long a response that was just sent may take to arrive.
_MAX_FAILED_CHECKS = 60
_KEEPALIVES = {"keepalives_idle": 15, "keepalives_interval": 5, "keepalives_count": 4}

# An assumed role can neither see nor signal the sessions of the user that logged in.
_AS_LOGIN = "SET LOCAL SESSION AUTHORIZATION DEFAULT; SET LOCAL ROLE NONE"
# The answer is null for another user's session, unless that is waiting for a lock.
_IS_WORKING = """
    SELECT CASE
        WHEN backend_start IS NOT NULL THEN wait_event_type IS DISTINCT FROM 'Client'
        WHEN cardinality(pg_blocking_pids(pid)) > 0 THEN true END
    FROM pg_catalog.pg_stat_activity WHERE pid = %s AND pid <> pg_backend_pid()"""
_END_TRANSACTION = """
    SELECT pg_terminate_backend(pid) FROM pg_catalog.pg_stat_activity
    WHERE pid = %s AND CAST(extract(epoch FROM xact_start) AS text) = %s"""
_CANCEL_IF_BLOCKED_BY = """
    SELECT pg_cancel_backend(%(ours)s) FROM pg_catalog.pg_stat_activity
    WHERE pid = ANY(pg_blocking_pids(%(ours)s)) AND backend_xid = xid(CAST(%(theirs)s AS xid8))"""

_thread = threading.local()  # `joined` is the Watch of this thread's last borrowed transaction.


@dataclass
class Watch:
    """One use of a connection by jobshape. Users' own statements have no deadline."""

    engine: sa.Engine | None  # Opens the second connection. With None, silence alone decides.
    is_callers: bool = False  # Whether the transaction belongs to the caller of `enqueue`.
    backend: int | None = None  # The server's process, which a pooler hides from the driver.
    began: str | None = None  # When the transaction began, which tells it from a later one.
    callers_xid: str | None = None  # The id of a caller's transaction, which any user can see.
    # Whether a statement was cancelled for waiting on its own thread.
    waits_for_itself: bool = False
    meanwhile: Callable[[], None] | None = None  # Called once, when a statement has been sent.


current: ContextVar[Watch | None] = ContextVar("jobshape_watch", default=None)


@contextmanager
def watching(engine: sa.Engine | None, *, is_callers: bool = False) -> Iterator[Watch]:
    """Give jobshape's statements within the block a deadline for silence."""
    watch = Watch(engine, is_callers)
    token = current.set(watch)
    if is_callers:
        _thread.joined = watch
    try:
        yield watch
    finally:
        current.reset(token)


def add_connect_defaults(dialect: sa.Dialect, _: object, arguments: Any, options: Any) -> None:
    """Add a time limit and keepalives to a new connection, unless the user has chosen them."""
    if dialect.driver not in ("psycopg", "psycopg2"):
        return
    limit = {} if "PGCONNECT_TIMEOUT" in os.environ else {"connect_timeout": CONNECT_SECONDS}
    for name, value in (limit | _KEEPALIVES).items():
        if not any(name in str(each) for each in arguments):
            options.setdefault(name, value)


def install(driver: Any) -> None:
    """Wrap the one method in which a synchronous psycopg connection talks to its server."""
    if hasattr(driver, "pgconn") and "wait" not in vars(driver):
        driver.wait = partial(_wait, weakref.ref(driver))


def _wait(reference: weakref.ref[Any], steps: Any, *arguments: Any, **options: Any) -> Any:
    driver: Any = reference()
    # A child collects other threads' Sessions, and rolls them back, before any fork hook runs.
    forks.drop_if_inherited(driver)
    if watch := current.get():
        steps = _watched(steps, driver, watch)
    # A tracing library's proxy passes on `__class__`, but not `type(driver)`.
    return driver.__class__.wait(driver, steps, *arguments, **options)


def _watched(steps: Generator[Any, Any, Any], driver: Any, watch: Watch) -> Any:
    """Relay psycopg's I/O steps, and close the connection if the server has gone silent."""
    began = heard_at = time.monotonic()
    failed_checks = 0
    try:
        wanted = next(steps)
        while True:
            if wanted == selectors.EVENT_READ and (work := watch.meanwhile):
                watch.meanwhile = None
                work()
                heard_at = time.monotonic()
            if ready := (yield wanted):
                heard_at, failed_checks = time.monotonic(), 0
            elif time.monotonic() - heard_at >= SILENT_SECONDS:
                is_alive = _is_alive(driver, watch, time.monotonic() - began)
                heard_at = time.monotonic()
                failed_checks = failed_checks + 1 if is_alive is None else 0
                if is_alive is False or failed_checks >= _MAX_FAILED_CHECKS:
                    _hang_up(driver, watch)
            wanted = steps.send(ready)
    except StopIteration as end:
        return end.value


def _is_alive(driver: Any, watch: Watch, waited: float) -> bool | None:
    """Return whether a response is still to come, or None if the server cannot say."""
    import psycopg

    if watch.engine is None:
        return False
    pool, pooled = watch.engine.pool.recreate(), None
    backend = watch.backend or driver.info.backend_pid
    with watching(None):
        try:
            pooled = pool.connect()
            other: Any = pooled.driver_connection
            other.rollback()  # An Engine's hooks may have begun a transaction.
            other.autocommit, other.prepare_threshold = True, None
            if waited >= OWN_LOCK_SECONDS and (joined := getattr(_thread, "joined", None)):
                blocker = {"ours": backend, "theirs": joined.callers_xid}
                watch.waits_for_itself |= bool(_ask(other, _CANCEL_IF_BLOCKED_BY, blocker))
            is_working = _ask(other, _IS_WORKING, [backend])
            if is_working or _has_response(driver):
                return True
            if is_working is None:
                return None
        except Exception as error:  # noqa: BLE001 - An Engine's own hooks may raise anything.
            log.info("Could not ask about a silent connection: %s", failures.first_line(error))
            if _has_response(driver):
                return True
            if pooled is not None:  # A pooler with no free server connection makes queries wait.
                return None
            is_timeout = isinstance(error, psycopg.errors.ConnectionTimeout)
            return None if not is_timeout and _server_responds(driver) else False
        else:
            try:  # The abandoned transaction's locks would hold up the next try.
                _ask(other, _END_TRANSACTION, [backend, watch.began])
            except psycopg.Error as error:
                log.info("Could not end a silent transaction: %s", failures.first_line(error))
            return False
        finally:
            if pooled is not None:
                pooled.invalidate()
            pool.dispose()


def _ask(other: Any, sql: str, parameters: Any) -> bool | None:
    """Return a query's one value, or False if it has no row."""
    with other.transaction():  # A lasting change of role would reach a pooler's other clients.
        other.execute(_AS_LOGIN)
        row = other.execute(sql, parameters).fetchone()
    return row[0] if row else False


def _has_response(driver: Any) -> bool:
    with selectors.DefaultSelector() as selector:
        selector.register(driver.fileno(), selectors.EVENT_READ)
        return bool(selector.select(_IN_FLIGHT_SECONDS))


def _server_responds(driver: Any) -> bool:
    """Return whether the server is up, even if it is too full to accept a connection."""
    from psycopg import conninfo, pq

    info = driver.info
    target = conninfo.make_conninfo(
        host=info.host,
        port=info.port,
        user=info.user,
        dbname=info.dbname,
        connect_timeout=CONNECT_SECONDS,
    )
    return pq.PGconn.ping(target.encode()) in (pq.Ping.OK, pq.Ping.REJECT)


def _hang_up(driver: Any, watch: Watch) -> None:
    import psycopg

    if watch.engine is not None:
        log.warning("A connection to the database went silent, so it was closed")
    driver.close()
    raise psycopg.OperationalError("the connection to the database went silent")
