"""Gives up on a PostgreSQL connection that has gone silent.

Keepalives miss a hung proxy, which still acknowledges packets, and a plain time limit would kill
honest long statements. So a thread looks out for statements that wait. After some silence, a second
connection asks the server whether it is still working. If it is not, the first one's socket is shut
down, which the driver reports as a lost connection.
"""

from __future__ import annotations

import os
import selectors
import socket
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from inspect import iscoroutinefunction
from pathlib import Path
from typing import Any, Self

import sqlalchemy as sa

from jobshape._clock import monotonic
from jobshape._log import log
from jobshape._queue.store.connections import failures

SILENT_SECONDS = 5.0
CONNECT_SECONDS = 10
OWN_LOCK_SECONDS = 30.0  # How long a thread may wait for a transaction that it has open itself.
_IN_FLIGHT_SECONDS = 1.0  # How long a response that was just sent may take to arrive.
_MAX_FAILED_CHECKS = 60
_KEEPALIVES = {"keepalives_idle": 15, "keepalives_interval": 5, "keepalives_count": 4}

# An assumed role can neither see nor signal the sessions of the user that logged in.
_AS_LOGIN = "SET LOCAL SESSION AUTHORIZATION DEFAULT; SET LOCAL ROLE NONE"
_IS_OURS = "CAST(extract(epoch FROM xact_start) AS text) = %(began)s"
_SESSION = "FROM pg_catalog.pg_stat_activity WHERE pid = %(backend)s AND pid <> pg_backend_pid()"
# Whether the session is working, and when it last began or ended one of our statements. The first
# is null for another user's session, unless that is waiting for a lock.
_ACTIVITY = f"""
    SELECT CASE
        WHEN backend_start IS NOT NULL THEN wait_event_type IS DISTINCT FROM 'Client'
        WHEN cardinality(pg_blocking_pids(pid)) > 0 THEN true END,
    CASE WHEN {_IS_OURS} THEN CAST(state_change AS text) END {_SESSION}"""
_END_TRANSACTION = f"SELECT pg_terminate_backend(pid) {_SESSION} AND {_IS_OURS}"
_IS_BLOCKED_BY_OWN = """
    SELECT true FROM pg_catalog.pg_stat_activity
    WHERE pid = ANY(pg_blocking_pids(%(backend)s)) AND backend_xid = xid(CAST(%(xid)s AS xid8))"""
_CANCEL = "SELECT pg_cancel_backend(%(backend)s)"

current: ContextVar[Watch | None] = ContextVar("jobshape_watch", default=None)
this_thread = threading.local()  # `xid` is the id of the last transaction that a caller lent us.
# The drivers' connections that nobody has checked out, each with its Engine's dialect.
_pooled: weakref.WeakKeyDictionary[Any, sa.Dialect] = weakref.WeakKeyDictionary()


class Watch:
    """A deadline for silence on one use of a connection. Users' own statements have none.

    Args:
        engine: The App's Engine, which opens the second connection.
        is_callers: Whether the transaction belongs to the caller of `enqueue`.
        may_ask: Whether to ask the server. Otherwise silence alone decides.
    """

    def __init__(self, engine: sa.Engine, *, is_callers: bool = False, may_ask: bool = True):
        self.engine, self.is_callers, self.may_ask = engine, is_callers, may_ask
        self.driver: Any = None  # The driver's connection, once the pool has given one.
        self.backend: int | None = None  # The server's process, which a pooler hides.
        self.began: str | None = None  # When the transaction began, which tells it from later ones.
        self.own_xid = None if is_callers else getattr(this_thread, "xid", None)
        self.is_followed = self.went_silent = self.waits_for_itself = False

    def __enter__(self) -> Self:
        self._token, self._lookout = current.set(self), _lookout_of(os.getpid())
        self._lookout.add(self)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        """End the watch, and explain an error that it caused."""
        self._lookout.watches.discard(self)
        current.reset(self._token)
        if not isinstance(error, sa.exc.DBAPIError):
            return
        if self.waits_for_itself:  # The new error has no SQLSTATE, so it is not an outage.
            cause = RuntimeError(
                "this call is waiting for a lock that your own open transaction holds; commit "
                "that first, or give it to enqueue as connection="
            )
            raise sa.exc.OperationalError(error.statement, None, cause) from None
        if self.went_silent and error.connection_invalidated:
            cause = RuntimeError("the connection to the database went silent")
            raise sa.exc.OperationalError(
                error.statement, None, cause, connection_invalidated=True
            ) from None

    def waiting(self) -> list[Any]:
        """Return the connections on which this use may be waiting for the server.

        A pool tests or sets up a connection before it says which one, so at first that may be any.
        """
        drivers = [self.driver]
        if self.driver is None:
            pooled = filter(None, (each() for each in _pooled.keyrefs()))
            drivers = [each for each in pooled if _pooled.get(each) is self.engine.dialect]
        return [each for each in drivers if _is_waiting(each) and self in self._lookout.watches]


def _is_waiting(driver: Any) -> bool:
    """Return whether a synchronous psycopg connection has sent a statement and has no answer."""
    is_psycopg = hasattr(driver, "pgconn") and not iscoroutinefunction(driver.commit)
    return is_psycopg and driver.info.transaction_status.name == "ACTIVE"


def add_hooks(engine: sa.Engine) -> None:
    """Give an Engine's new connections time limits, and note which ones its pools hold."""
    dialect = engine.dialect

    def note(driver: Any, _: object) -> None:
        if hasattr(driver, "pgconn"):
            _pooled[driver] = dialect

    def forget(driver: Any, *_: object) -> None:
        if hasattr(driver, "pgconn"):
            _pooled.pop(driver, None)
        if (watch := current.get()) and watch.driver is None:
            watch.driver = driver  # An `engine_connect` hook may use it before jobshape does.

    sa.event.listen(dialect, "do_connect", _add_connect_defaults, insert=True)
    sa.event.listen(engine.pool, "connect", note, insert=True)
    sa.event.listen(engine.pool, "checkin", note)
    sa.event.listen(engine.pool, "checkout", forget)


def _add_connect_defaults(dialect: sa.Dialect, _: object, arguments: Any, options: Any) -> None:
    """Add a time limit and keepalives to a new connection, unless the user has chosen them."""
    if dialect.driver not in ("psycopg", "psycopg2"):
        return
    limit = {} if "PGCONNECT_TIMEOUT" in os.environ else {"connect_timeout": CONNECT_SECONDS}
    for name, value in (limit | _KEEPALIVES).items():
        if not any(name in str(each) for each in arguments):
            options.setdefault(name, value)


@contextmanager
def spare_connection(engine: sa.Engine, *, may_ask: bool = True) -> Iterator[Any]:
    """Yield a watched psycopg connection that autocommits, and takes no slot of the pool."""
    with Watch(engine, may_ask=may_ask) as watch:
        pooled = engine.pool.recreate().connect()
        try:
            driver = watch.driver = pooled.driver_connection
            assert driver is not None
            driver.rollback()  # An Engine's hooks may have begun a transaction.
            driver.autocommit, driver.prepare_threshold = True, None
            yield driver
        finally:
            pooled.invalidate()


class _Lookout:
    """The one thread that notices waiting statements. It starts a thread to follow each."""

    def __init__(self) -> None:
        self.watches: set[Watch] = set()
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None

    def add(self, *watches: Watch) -> None:
        self.watches.update(watches)
        if self._thread is None and self.watches:
            # While Python exits, no thread can start.
            with self._lock, suppress(RuntimeError):
                self._thread = self._thread or _start(self._look)

    def _look(self) -> None:
        earlier: set[Watch] = set()
        while not self._stop.wait(SILENT_SECONDS / 10):
            present = self.watches.copy()
            for watch in present & earlier:
                if not watch.is_followed and (drivers := watch.waiting()):
                    with suppress(RuntimeError):  # The system may have no thread to spare just now.
                        _start(_follow, watch, drivers[0])
            earlier = present

    def end_if_idle(self) -> None:
        """End the thread before a fork. Python warns about forking a process that has threads."""
        with self._lock:
            if not self._thread or self.watches:
                return
            self._stop.set()
            self._thread.join()
            # Python counts the system's threads, and this one outlasts `join` by a moment.
            task, until = Path(f"/proc/self/task/{self._thread.native_id}"), monotonic() + 0.1
            while task.exists() and monotonic() < until:
                time.sleep(0.0001)
            self._stop.clear()
            self._thread = None
        self.add()  # Another thread may have begun a watch meanwhile.


@lru_cache(maxsize=1)
def _lookout_of(process: int) -> _Lookout:
    """Return a process's own lookout. A fork copies no thread, and may run no hook of Python's."""
    return _Lookout()


def _start(function: Any, *arguments: object) -> threading.Thread:
    thread = threading.Thread(None, function, "jobshape-deadlines", arguments, daemon=True)
    thread.start()
    return thread


def _follow(watch: Watch, driver: Any) -> None:
    """Follow a waiting statement until there is a sign of life, or else end its connection."""
    import psycopg

    watch.is_followed, began, failed_checks = True, monotonic(), 0
    try:
        while _stays_silent(watch, driver, SILENT_SECONDS):
            is_alive = watch.may_ask and _is_alive(watch, driver, monotonic() - began)
            failed_checks = failed_checks + 1 if is_alive is None else 0
            if is_alive is False or failed_checks >= _MAX_FAILED_CHECKS:
                _hang_up(watch, driver)
    except (OSError, psycopg.Error) as error:  # The connection was closed meanwhile.
        log.debug("Stopped following a statement: %s", failures.first_line(error))
    finally:
        watch.is_followed = False


def _stays_silent(watch: Watch, driver: Any, seconds: float) -> bool:
    """Return whether a connection goes on waiting for this long, and moves no bytes either way."""
    until, descriptor = monotonic() + seconds, driver.fileno()
    with selectors.DefaultSelector() as selector:
        selector.register(descriptor, selectors.EVENT_WRITE)
        is_sending = not selector.select(0)  # A large statement has filled the socket's buffer.
        selector.modify(descriptor, selectors.EVENT_READ | selectors.EVENT_WRITE * is_sending)
        while driver in watch.waiting():
            if monotonic() >= until:
                return True
            if selector.select(seconds / 20):
                break
    return False


def _is_alive(watch: Watch, driver: Any, waited: float) -> bool | None:
    """Return whether a response is still to come, or None if the server cannot say."""
    import psycopg

    backend, other = watch.backend or driver.info.backend_pid, None

    def ask(sql: str) -> Any:
        assert other is not None
        with other.transaction():  # A lasting change of role would reach a pooler's other clients.
            other.execute(_AS_LOGIN)
            given = {"backend": backend, "began": watch.began, "xid": watch.own_xid}
            return other.execute(sql, given).fetchone() or (False,)

    try:
        with spare_connection(watch.engine, may_ask=False) as other:
            if waited >= OWN_LOCK_SECONDS and watch.own_xid and ask(_IS_BLOCKED_BY_OWN)[0]:
                watch.waits_for_itself = True
                ask(_CANCEL)
            activity = ask(_ACTIVITY)
            if activity[0] or not _stays_silent(watch, driver, _IN_FLIGHT_SECONDS):
                return True
            if activity[0] is None:
                return None
            if ask(_ACTIVITY) != activity:  # Quick statements are following one another.
                return True
            try:  # The abandoned transaction's locks would hold up the next try.
                ask(_END_TRANSACTION)
            except psycopg.Error as error:
                log.info("Could not end a silent transaction: %s", failures.first_line(error))
            return False
    except Exception as error:  # noqa: BLE001 - An Engine's own hooks may raise anything.
        log.info("Could not ask about a silent connection: %s", failures.first_line(error))
        if not _stays_silent(watch, driver, _IN_FLIGHT_SECONDS):
            return True
        if other is not None:  # A pooler with no free server connection makes queries wait.
            return None
        is_timeout = isinstance(error, psycopg.errors.ConnectionTimeout)
        return None if not is_timeout and _server_responds(driver) else False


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


def _hang_up(watch: Watch, driver: Any) -> None:
    """Wake the waiting thread with an error. Only that thread may close the connection."""
    with socket.socket(fileno=socket.dup(driver.fileno())) as its_socket:
        if driver in watch.waiting():  # Otherwise the number may be another socket's by now.
            if watch.may_ask:
                log.warning("A connection to the database went silent, so it was closed")
            watch.went_silent = driver is watch.driver
            its_socket.shutdown(socket.SHUT_RDWR)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lambda: _lookout_of(os.getpid()).end_if_idle())
