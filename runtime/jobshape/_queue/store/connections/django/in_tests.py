# mypy: disable-error-code="import-untyped"
"""Runs the queue on Django's own connection while Django is testing.

A test's rows are uncommitted, or in memory, so no other connection could see them. Other
connections would also keep Django from copying or dropping its test database.
"""

from __future__ import annotations

import asyncio
import copy
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import sqlalchemy as sa
from django import db
from django.db import models  # noqa: F401 - Without this, the next import would be circular.
from django.db.backends.base.operations import BaseDatabaseOperations

from jobshape._queue.store.connections import encodings, servers, settings
from jobshape._queue.store.connections.deadlines import Watch
from jobshape._queue.store.connections.django import joining
from jobshape._queue.store.connections.django.urls import DjangoURL
from jobshape._queue.store.db import tables
from jobshape._queue.store.db.database import Database
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.dialects import guests

T = TypeVar("T")

_SECONDS_TO_END = 10  # How long the end of a loan waits for a call that is still running.
_loans: list[Loan] = []
_real_names: dict[str, object] = {}  # The NAME of each App's alias, as it was outside the tests.
_followed: set[str] = set()  # The aliases that an App has followed into the tests.


def is_testing() -> bool:
    """Return whether Django's test runner or pytest-django is running tests in this process."""
    # Django has no public way to tell. `setup_test_environment` sets this, but a shell may call it.
    state = getattr(sys.modules.get("django.test.utils"), "_TestState", None)
    has_runner = "django.test.runner" in sys.modules or "pytest_django" in sys.modules
    return has_runner and hasattr(state, "saved_data")


def database_for(url: DjangoURL) -> DjangoDatabase | None:
    """Return the database that takes the URL's place now, or None outside Django's tests."""
    alias = str(url.django_alias)
    name = db.connections.settings[alias]["NAME"]
    if is_testing():
        _empty_queues_on_flush()
        _followed.add(alias)
        return _database(alias, name)
    _real_names.setdefault(alias, name)
    return _database(alias, name) if name != url.django_name or _is_in_memory(name) else None


@cache
def _empty_queues_on_flush() -> None:
    """Empty the queue whenever a test empties Django's tables, which not every test signals."""
    flush = BaseDatabaseOperations.execute_sql_flush

    def flush_with_queue(operations: Any, statements: list[str]) -> None:
        flush(operations, statements)
        if is_testing() and (django := operations.connection).alias in _followed:
            database = _database(django.alias, django.settings_dict["NAME"])
            database.write(_empty)
            database.reset_clock()

    BaseDatabaseOperations.execute_sql_flush = flush_with_queue


def _empty(transaction: Transaction) -> None:
    """Delete all that a test may have left, but keep the tables and the callbacks' positions."""
    known = tables.input_tables
    if not sa.inspect(transaction.connection).has_table(known.name):
        return
    used = sa.select(known.c.name).where(known.c.job.in_(sa.select(tables.runs.c.job)))
    for name in transaction.execute(used).scalars().all():
        transaction.execute(sa.table(sa.quoted_name(name, True)).delete())
    for table in reversed(tables.metadata.sorted_tables):
        if table not in (tables.store, known, tables.callbacks):
            transaction.execute(table.delete())


def _refuse_real_database(django: Any) -> None:
    """Raise if a test would commit to the database that the project uses outside its tests."""
    name = django.settings_dict["NAME"]
    if name != _real_names.get(django.alias) or _is_in_memory(name) or not is_testing():
        return
    if name != django.settings_dict["TEST"]["NAME"] and not _test_blocks(django):
        raise RuntimeError(
            f"Django has not set up a test database for {django.alias!r}, so the queue would use "
            f"the real one; use the App only in a test that has this database, or if {name} is "
            "for tests, make it the TEST NAME too"
        )


def _test_blocks(django: Any) -> list[Any]:
    """Return the open `atomic` blocks that a test case will roll back."""
    return [each for each in django.atomic_blocks if getattr(each, "_from_testcase", False)]


def is_private(url: DjangoURL) -> bool:
    """Return whether only Django's connection can see the present state of a database."""
    is_uncommitted = is_testing() and db.connections[url.django_alias].in_atomic_block
    return is_uncommitted or _is_in_memory(url.django_name)


def _is_in_memory(name: object) -> bool:
    return isinstance(name, str) and (name == ":memory:" or "mode=memory" in name)


@cache
def _database(alias: str, name: object) -> DjangoDatabase:
    return DjangoDatabase(alias)


def lock_of(django: Any) -> threading.RLock:
    """Return the lock that keeps other threads' statements out of a transaction of the queue's."""
    lock: threading.RLock = vars(django).setdefault("_jobshape_lock", threading.RLock())
    return lock


class Loan:
    """A test's connections, while a worker's threads take turns to use them.

    A turn is one of the worker's transactions, or a whole call of a handler or callback. Otherwise
    a handler's rollback or failed statement would take the worker's writes with it.
    """

    def __init__(self, connections: Sequence[Any]):
        self.connections = {each.alias: each for each in connections}
        self._turn, self._is_over = threading.RLock(), False

    @contextmanager
    def turn(self) -> Iterator[None]:
        with self._turn:
            if self._is_over:
                raise RuntimeError("the worker has given the test's connections back")
            yield

    @contextmanager
    def lasting(self) -> Iterator[None]:
        """Share the connections with other threads until the block ends."""
        with ExitStack() as stack:
            for each in self.connections.values():
                each.validate_no_broken_transaction()
                each.inc_thread_sharing()
                stack.callback(each.dec_thread_sharing)
                stack.enter_context(each.execute_wrapper(_execute_locked))
                stack.callback(_close_unless, each.connection is not None, each)
            _loans.append(self)
            stack.callback(_loans.remove, self)
            try:
                yield
            finally:
                self._is_over = True
                if self._turn.acquire(timeout=_SECONDS_TO_END):
                    self._turn.release()


def _execute_locked(execute: Any, sql: str, params: Any, many: bool, context: Any) -> Any:
    with lock_of(context["connection"]):
        return execute(sql, params, many, context)


def _close_unless(was_open: bool, django: Any) -> None:
    """Close a connection that only the queue needed. Django forbids that on an event loop."""
    if not (was_open or django.connection is None or asyncio._get_running_loop()):
        django.close()


class DjangoDatabase(Database):
    """A database whose transactions run on Django's connection, as savepoints if need be."""

    def __init__(self, alias: str):
        django = db.connections[alias]
        # This Engine is only for `app.engine`. It keeps no connection open.
        engine = sa.create_engine(joining.engine_of(django).url, poolclass=sa.NullPool)
        is_in_memory = _is_in_memory(django.settings_dict["NAME"])
        super().__init__(engine, guests.BY_NAME[engine.name], is_in_memory=is_in_memory)
        self._alias = alias
        self._loan: Loan | None = None  # Only a worker's copy has one.
        self._server: servers.Server | None = None
        # Each of these holds only while an `atomic` block of a connection is open.
        self._unsettled: list[Callable[[], bool]] = []
        self._advances: list[tuple[Callable[[], bool], timedelta]] = []

    def _django(self) -> Any:
        """Return the connection that the ORM would use in this thread, or else the lent one."""
        own = db.connections[self._alias]
        loan = self._loan or (_loans[-1] if _loans and not own.in_atomic_block else None)
        return loan.connections[self._alias] if loan else own

    def skew(self) -> timedelta:
        return sum((by for holds, by in self._advances if holds()), timedelta(0))

    def advance_clock(self, by: timedelta) -> None:
        """Move the clock until the test's transaction ends, or else until `reset_clock`."""
        blocks, tests = self._django().atomic_blocks, _test_blocks(self._django())
        self._advances.append((lambda: not tests or tests[-1] in blocks, by))

    def reset_clock(self) -> None:
        self._advances.clear()

    def note_setup(self) -> None:
        if blocks := self._django().atomic_blocks:
            outermost = blocks[0]
            self._unsettled[:] = [lambda: outermost in blocks]

    @property
    def may_lose_setup(self) -> bool:
        return any(holds() for holds in self._unsettled)

    async def in_thread(self, call: Callable[[], T]) -> T:
        from asgiref.sync import sync_to_async

        return await sync_to_async(call)()  # That is the thread of the ORM's async calls.

    def with_own_pool(self) -> AbstractContextManager[Database]:
        twin = copy.copy(self)
        twin._loan = _loans[-1] if _loans else None
        return nullcontext(twin)

    def _run(
        self, work: Callable[[Transaction], T], idle_timeout: timedelta | None, prefer_indexes: bool
    ) -> T:
        django = self._django()
        with self._loan.turn() if self._loan else nullcontext(), ExitStack() as stack:
            stack.enter_context(lock_of(django))
            if not _loans:
                stack.callback(_close_unless, django.connection is not None, django)
            if django.connection is None or not asyncio._get_running_loop():
                django.cursor().close()  # This connects, or raises if the test may not.
            django.validate_no_broken_transaction()
            connection = stack.enter_context(joining.lent(django))
            stack.enter_context(_transaction(django, connection, is_write=bool(idle_timeout)))
            transaction = stack.enter_context(self._join(connection))
            if transaction.codec:
                encodings.fit_parameters(connection, transaction.codec)
            return work(transaction)

    @contextmanager
    def _join(self, connection: sa.Connection) -> Iterator[Transaction]:
        self._require_same(connection)
        _refuse_real_database(self._django())
        with lock_of(self._django()):
            if self.dialect.name == "sqlite":
                yield Transaction(connection, self.dialect, self.skew)
                return
            server = self._server = self._server or servers.examine(connection, None)
            with settings.borrowed(connection, server, Watch(self.engine)) as now:
                yield Transaction(connection, self.dialect, self.skew, now, server.codec)

    def _is_same(self, connection: sa.Connection) -> bool:
        return bool(connection.engine.url == self.engine.url)


@contextmanager
def _transaction(django: Any, connection: sa.Connection, *, is_write: bool) -> Iterator[None]:
    """Do what `atomic` does, but unseen by `assertNumQueries`, and in any thread."""
    if django.autocommit:
        begin = "BEGIN IMMEDIATE" if is_write and django.vendor == "sqlite" else "BEGIN"
        commit, rollback = "COMMIT", ["ROLLBACK"]
    else:
        begin, commit = "SAVEPOINT jobshape", "RELEASE jobshape"
        rollback = ["ROLLBACK TO jobshape", commit]
    connection.exec_driver_sql(begin)
    try:
        yield
        connection.exec_driver_sql(commit)
    except BaseException:
        for statement in () if connection.invalidated else rollback:
            connection.exec_driver_sql(statement)
        raise
