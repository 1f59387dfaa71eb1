"""Runs statements on the host's Session, whatever its defaults are."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeAlias

from cassandra import ConsistencyLevel
from cassandra.cluster import Session
from cassandra.query import SimpleStatement

from jobshape import ArchiveRefused
from jobshape.cassandra._failures import retry_while_busy, translating_errors
from jobshape.cassandra._schema import TABLES

Statement: TypeAlias = tuple[str, Sequence[Any]]  # CQL with {} for the keyspace, and its values.
Row: TypeAlias = tuple[Any, ...]

_IN_FLIGHT = 32
_ROWS_PER_FETCH = 500
_TIMEOUT_SECONDS, _SCHEMA_TIMEOUT_SECONDS = 10, 60


class Connection:
    """One keyspace, reached through the Session of the present process. Threads may share it."""

    def __init__(self, session: Session | Callable[[], Session], keyspace: str):
        self.keyspace, self._given, self._given_in = keyspace, session, os.getpid()
        self._by_process: dict[int, _ProcessState] = {}

    def open(self) -> _ProcessState:
        """Connect and create the missing tables, unless this process has done that."""
        state = self._by_process.setdefault(os.getpid(), _ProcessState())
        if not state.has_tables:
            with state.lock, translating_errors():
                state.session = state.session or self._connect()
                if not state.has_tables:
                    self._create_tables(state.session)
                    state.has_tables = True
        return state

    def _connect(self) -> Session:
        if not isinstance(self._given, Session):
            return self._given()
        if os.getpid() != self._given_in:
            raise ArchiveRefused(
                "the archive's Session was opened before this process was forked, so it cannot be "
                "used here; give archive() a function that returns a new Session"
            )
        return self._given

    def _create_tables(self, session: Session) -> None:
        """Create only what is missing, so that a role without the CREATE permission can attach."""

        def names(column: str, table: str) -> set[str]:
            query = f"SELECT {column} FROM system_schema.{table} WHERE keyspace_name = %s"
            return {row[0] for row in _rows(session.execute_async(query, [self.keyspace]))}

        if not names("keyspace_name", "keyspaces"):
            raise ValueError(f"there is no keyspace {self.keyspace!r}; create it first")
        for name in sorted(TABLES.keys() - names("table_name", "tables")):
            create = f'CREATE TABLE IF NOT EXISTS "{self.keyspace}".{name} {TABLES[name]}'
            statement = SimpleStatement(create, consistency_level=ConsistencyLevel.LOCAL_QUORUM)
            session.execute(statement, timeout=_SCHEMA_TIMEOUT_SECONDS)

    def run(self, statements: Iterable[Statement]) -> list[list[Row]]:
        """Run statements side by side, and return the rows of each."""
        state, results = self.open(), []
        waiting: deque[Callable[[], list[Row]]] = deque()
        with translating_errors():
            # The driver logs an error if it has to prepare a statement while its socket is full.
            ready = [(self._prepared(state, cql), values) for cql, values in statements]
            for prepared, values in ready:
                if len(waiting) == _IN_FLIGHT:
                    results.append(waiting.popleft()())
                waiting.append(_start(state.session, prepared, values))
            return results + [finish() for finish in waiting]

    def rows(self, cql: str, *values: Any) -> list[Row]:
        """Run one statement, and return its rows."""
        return self.run([(cql, values)])[0]

    def _prepared(self, state: _ProcessState, cql: str) -> Any:
        if cql not in state.prepared:
            query = cql.format(f'"{self.keyspace}"')
            prepared = retry_while_busy(partial(state.session.prepare, query))
            # Astra refuses writes at the driver's default level, which is LOCAL_ONE.
            prepared.consistency_level = ConsistencyLevel.LOCAL_QUORUM
            prepared.is_idempotent, prepared.fetch_size = True, _ROWS_PER_FETCH
            state.prepared[cql] = prepared
        return state.prepared[cql]


class _ProcessState:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.session: Any = None
        self.has_tables = False
        self.prepared: dict[str, Any] = {}


def _start(session: Session, prepared: Any, values: Sequence[Any]) -> Callable[[], list[Row]]:
    """Send a statement, and return a function that waits for its rows."""
    send = partial(session.execute_async, prepared, values, timeout=_TIMEOUT_SECONDS)
    unread = [send()]
    return partial(retry_while_busy, lambda: _rows(unread.pop() if unread else send()))


def _rows(future: Any) -> list[Row]:
    """Wait for a result, and return its rows as tuples, even if the Session makes dicts."""
    return [tuple(row.values() if isinstance(row, dict) else row) for row in future.result()]
