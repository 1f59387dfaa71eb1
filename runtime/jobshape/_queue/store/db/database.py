"""The way to run a function in a transaction. `connections/` has it for each kind of database."""

from __future__ import annotations

import asyncio
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import timedelta
from itertools import islice
from typing import TypeVar

import sqlalchemy as sa

from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.dialects.base import Dialect

T = TypeVar("T")

IDLE_TIMEOUT = timedelta(minutes=2)


def chunks(items: Iterable[T], size: int = 500) -> Iterator[list[T]]:
    """Split items into lists that stay below both databases' limits on parameters."""
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


class Database(ABC):
    """An Engine, and the way to run a function in a transaction on it."""

    def __init__(self, engine: sa.Engine, dialect: Dialect, *, is_in_memory: bool = False):
        self.engine, self.dialect, self.is_in_memory = engine, dialect, is_in_memory
        self.close: Callable[[], object] = lambda: None
        self._skews: list[timedelta] = []  # Added to the clock, so that tests need not sleep.
        self._same = weakref.WeakSet([engine])  # The Engines that are known to reach this queue.

    def skew(self) -> timedelta:
        return sum(self._skews, timedelta(0))

    def advance_clock(self, by: timedelta) -> None:
        self._skews.append(by)  # Copies of this Database share the list.

    def note_setup(self) -> None:  # noqa: B027 - Most databases have nothing to note.
        """Note that tables or callbacks are being set up, for `may_lose_setup`."""

    @property
    def may_lose_setup(self) -> bool:
        """Whether a test's transaction holds set-up, which its rollback will undo."""
        return False

    async def in_thread(self, call: Callable[[], T]) -> T:
        """Make a call that uses this database, without blocking the event loop."""
        return await asyncio.to_thread(call)

    def read(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` in a transaction that sees one snapshot, and return its result."""
        return self._run(work, None, False)

    def write(
        self,
        work: Callable[[Transaction], T],
        idle_timeout: timedelta = IDLE_TIMEOUT,
        *,
        prefer_indexes: bool = False,
    ) -> T:
        """Run `work` in a write transaction, and return its result.

        `work` may run again, but only after a try that certainly committed nothing. PostgreSQL ends
        the transaction if it stays idle for `idle_timeout`. `prefer_indexes` does what that method
        of the Transaction does, without a round trip of its own, and also forces generic plans.
        """
        return self._run(work, idle_timeout, prefer_indexes)

    def write_once(self, work: Callable[[Transaction], T]) -> T:
        """Do what `write` does, for `work` that runs only one statement, which may then commit."""
        return self.write(work)

    @contextmanager
    def borrow(self, connection: sa.Connection) -> Iterator[Transaction]:
        """Work in a caller's transaction, begun if need be, and leave its settings as they were.

        Raises:
            ValueError: The connection autocommits, or is to another database.
        """
        if connection.dialect.name != self.dialect.name:
            raise self._elsewhere_error(connection)
        with self._join(connection) as transaction, ExitStack() as stack:
            if mapping := connection.get_execution_options().get("schema_translate_map"):
                connection.execution_options(schema_translate_map=None)
                stack.callback(connection.execution_options, schema_translate_map=mapping)
            yield transaction

    @abstractmethod
    def with_own_pool(self) -> AbstractContextManager[Database]:
        """Yield this database with connections that its other users cannot use up."""

    def listen(self, wake: Callable[[], None], closed: threading.Event) -> None:  # noqa: B027
        """Call `wake` on each notification of new work until `closed` is set, if there can be any.

        Nothing depends on this, since workers also poll. It reconnects after any error.
        """

    def recheck_server(self) -> None:  # noqa: B027 - Only PostgreSQL has schemas.
        """Have the next transaction check which other schemas hold a queue of their own."""

    @abstractmethod
    def _run(
        self, work: Callable[[Transaction], T], idle_timeout: timedelta | None, prefer_indexes: bool
    ) -> T:
        """Do what `write` does, or what `read` does if there is no `idle_timeout`."""

    @abstractmethod
    def _join(self, connection: sa.Connection) -> AbstractContextManager[Transaction]:
        """Do what `borrow` does, for a connection to this kind of database."""

    @abstractmethod
    def _is_same(self, connection: sa.Connection) -> bool:
        """Return whether a connection reaches this queue, however its URL is spelled."""

    def _require_same(self, connection: sa.Connection) -> None:
        """Raise ValueError for a connection to another database, where a run would never start."""
        if connection.engine not in self._same:
            if not self._is_same(connection):
                raise self._elsewhere_error(connection)
            self._same.add(connection.engine)

    def _elsewhere_error(self, connection: sa.Connection) -> ValueError:
        has_schemas = connection.dialect.name == self.dialect.name == "postgresql"
        return ValueError(
            f"the connection is to {connection.engine.url}, but the App's database is "
            f"{self.engine.url}" + "; the schema that it finds must also be the App's" * has_schemas
        )

    def _autocommit_error(self) -> ValueError:
        return ValueError("the connection autocommits, so a run could be half stored; leave it out")
