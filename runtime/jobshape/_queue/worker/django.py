# mypy: disable-error-code="import-untyped"
"""Looks after Django's connections for a worker's handlers and callbacks."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import (
    AbstractContextManager,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from contextvars import ContextVar
from typing import Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django import db
from django.db import transaction

from jobshape._log import log
from jobshape._queue.store.connections.django.in_tests import (
    DjangoDatabase,
    Loan,
    is_testing,
    lock_of,
)
from jobshape._queue.worker.config import WorkerConfig

_is_in_call = ContextVar("jobshape_is_in_call", default=False)  # A call may span several threads.
_NO_HOOK = nullcontext()


class DjangoCalls:
    """Wraps a worker's calls of users' code. With a `loan`, they share a test's connections."""

    def __init__(self, loan: Loan | None):
        self._loan = loan

    def fit_pools(self, config: WorkerConfig) -> None:
        """Let Django's pools grow to a connection for every call, unless their size is chosen."""
        for alias, settings in db.connections.settings.items():
            options = settings["OPTIONS"].get("pool")
            if not options or db.connections[alias].vendor != "postgresql":
                continue
            pool, calls = db.connections[alias].pool, config.concurrency + len(config.callbacks)
            if options is True or options.get("max_size") is None:
                # An async hook, or a handler that has timed out, may hold a second connection.
                pool.resize(pool.min_size, max(pool.max_size, pool.min_size + 2 * calls))
            elif pool.max_size < config.concurrency:
                said = "The pool of Django's database %r has a max_size of %d, so %d slots may wait"
                log.warning(said, alias, pool.max_size, config.concurrency - pool.max_size)

    def loan_for(self, config: WorkerConfig) -> Loan | None:
        """Return this thread's connections, if the worker needs them to see a test's rows."""
        is_uncommitted = is_testing() and any(each.in_atomic_block for each in db.connections.all())
        if is_uncommitted or isinstance(config.store.database, DjangoDatabase):
            return Loan(db.connections.all())
        return None

    async def async_loan_for(self, config: WorkerConfig) -> Loan | None:
        """Return what `loan_for` does in the thread of the ORM's async calls."""
        find = self.loan_for
        return await sync_to_async(find)(config) if is_testing() else find(config)

    @contextmanager
    def around_call(self, *, ends_thread: bool = False) -> Iterator[None]:
        """Close this thread's broken and expired connections before and after the block.

        With `ends_thread`, the thread soon ends, and so must leave no connection open.
        """
        if self._loan is not None:
            with _on_loan(self._loan, ends_thread or _begins_call()):
                yield
            return
        db.reset_queries()
        db.close_old_connections()
        try:
            yield
        finally:
            (db.connections.close_all if ends_thread else db.close_old_connections)()

    @asynccontextmanager
    async def around_async_call(self, hook: Any = _NO_HOOK) -> AsyncIterator[None]:
        """Give the ORM calls of a hook and a block one thread, as ASGI does, and look after it."""
        async with ThreadSensitiveContext():  # type: ignore[no-untyped-call,unused-ignore]
            if self._loan is not None:
                async with self.in_orm_thread(_on_loan(self._loan, _begins_call())), hook:
                    yield
                return
            try:
                async with hook:
                    yield
            finally:
                await sync_to_async(db.connections.close_all)()

    @asynccontextmanager
    async def in_orm_thread(self, manager: AbstractContextManager[Any]) -> AsyncIterator[None]:
        """Enter and leave a plain context manager in the thread of the ORM's async calls."""
        stack = ExitStack()
        try:
            await sync_to_async(stack.enter_context)(manager)
            yield
        except BaseException as error:
            if not await sync_to_async(stack.__exit__)(type(error), error, error.__traceback__):
                raise
        else:
            await sync_to_async(stack.close)()

    def is_atomic(self, manager: object) -> bool:
        return isinstance(manager, transaction.Atomic)


def _begins_call() -> bool:
    """Return whether this is the outermost part of a call, and not a hook or coroutine within."""
    is_outermost = not _is_in_call.get()
    _is_in_call.set(True)  # Each call has a context of its own.
    return is_outermost


@contextmanager
def _on_loan(loan: Loan, is_outermost: bool) -> Iterator[None]:
    """Give this thread the test's connections, and take a turn for the whole call."""
    for alias, django in loan.connections.items():
        db.connections[alias] = django
    with ExitStack() as stack:
        if is_outermost:
            stack.enter_context(loan.turn())
            for django in loan.connections.values():
                if django.in_atomic_block:
                    stack.enter_context(_contained(django))  # An `on_commit` hook can fail too.
                    stack.enter_context(_committing(django))
                    stack.enter_context(_contained(django))
                else:
                    stack.callback(_close_if_lost, django)
        yield


def _close_if_lost(django: Any) -> None:
    if django.connection is not None and not django.is_usable():
        django.close()


@contextmanager
def _committing(django: Any) -> Iterator[None]:
    """Run the block's `on_commit` hooks, which in production would not wait for the test's end."""
    first = len(django.run_on_commit)
    try:
        yield
    finally:
        while django.run_on_commit[first:]:
            _, hook, is_robust = django.run_on_commit.pop(first)
            try:
                hook()
            except Exception:
                if not is_robust:
                    del django.run_on_commit[first:]
                    raise
                log.exception("A robust on_commit hook failed")


@contextmanager
def _contained(django: Any) -> Iterator[None]:
    """Undo the block if a database error breaks the test's transaction. Keep it otherwise."""
    first = len(django.run_on_commit)

    def execute(statement: str) -> None:
        with lock_of(django), django.wrap_database_errors:
            django.connection.execute(statement)

    execute("SAVEPOINT jobshape_call")
    try:
        yield
    finally:
        status = django.connection.info.transaction_status if django.vendor != "sqlite" else None
        if is_broken := django.needs_rollback or (status and status.name == "INERROR"):
            execute("ROLLBACK TO jobshape_call")
            django.set_rollback(False)
            del django.run_on_commit[first:]
        execute("RELEASE jobshape_call")
    if is_broken:
        raise transaction.TransactionManagementError(
            "a database error was caught inside the test's transaction, so the call's writes were "
            "undone; put the statement that may fail in `transaction.atomic()`"
        )
