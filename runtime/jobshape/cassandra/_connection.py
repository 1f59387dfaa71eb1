"""Runs statements on the host's Session, whatever its defaults are, and reports outages."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from cassandra import ConsistencyLevel, DriverException
from cassandra.cluster import NoHostAvailable, Session
from cassandra.connection import ConnectionException
from cassandra.protocol import ErrorMessage
from cassandra.query import SimpleStatement

from jobshape import ArchiveUnavailable
from jobshape.cassandra._schema import TABLES

Statement: TypeAlias = tuple[str, Sequence[Any]]  # CQL with {} for the keyspace, and its values.
Row: TypeAlias = tuple[Any, ...]

_IN_FLIGHT = 32
_ROWS_PER_FETCH = 500
_TIMEOUT_SECONDS, _SCHEMA_TIMEOUT_SECONDS = 10, 60
_DRIVER_ERRORS = (DriverException, NoHostAvailable, ConnectionException, ErrorMessage, OSError)


@contextmanager
def _reporting_outages() -> Iterator[None]:
    try:
        yield
    except _DRIVER_ERRORS as error:
        cause = str(error).partition("\n")[0][:300]
        message = f"the archive in Cassandra is unreachable: {type(error).__name__}: {cause}"
        raise ArchiveUnavailable(message) from error


class Connection:
    """One keyspace, reached through the Session of the present process. Threads may share it."""

    def __init__(self, session: Session | Callable[[], Session], keyspace: str):
        self.keyspace, self._given, self._given_in = keyspace, session, os.getpid()
        self._by_process: dict[int, _ProcessState] = {}

    def open(self) -> _ProcessState:
        """Connect and create the missing tables, unless this process has done that."""
        state = self._by_process.get(os.getpid()) or self._by_process.setdefault(
            os.getpid(), _ProcessState()
        )
        if not state.has_tables:
            with state.lock, _reporting_outages():
                state.session = state.session or self._connect()
                if not state.has_tables:
                    self._create_tables(state.session)
                    state.has_tables = True
        return state

    def _connect(self) -> Session:
        if not isinstance(self._given, Session):
            return self._given()
        if os.getpid() != self._given_in:
            raise ArchiveUnavailable(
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
        waiting: deque[Any] = deque()
        with _reporting_outages():
            for cql, values in statements:
                if len(waiting) == _IN_FLIGHT:
                    results.append(_rows(waiting.popleft()))
                prepared = self._prepared(state, cql)
                waiting.append(
                    state.session.execute_async(prepared, values, timeout=_TIMEOUT_SECONDS)
                )
            return results + list(map(_rows, waiting))

    def rows(self, cql: str, *values: Any) -> list[Row]:
        """Run one statement, and return its rows."""
        return self.run([(cql, values)])[0]

    def _prepared(self, state: _ProcessState, cql: str) -> Any:
        if cql not in state.prepared:
            prepared = state.session.prepare(cql.format(f'"{self.keyspace}"'))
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


def _rows(future: Any) -> list[Row]:
    """Wait for a result, and return its rows as tuples, even if the Session makes dicts."""
    return [tuple(row.values() if isinstance(row, dict) else row) for row in future.result()]
