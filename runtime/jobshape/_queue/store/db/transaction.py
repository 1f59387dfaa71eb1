"""An open transaction, with its clock and its locks."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from jobshape._queue.store.db import tables
from jobshape._queue.store.dialects.base import CHANNEL, Dialect


class Transaction:
    """An open transaction, in which a table's plain name means the one in the App's schema."""

    def __init__(
        self,
        connection: sa.Connection,
        dialect: Dialect,
        skew: Callable[[], timedelta] = timedelta,
        began: datetime | None = None,
        codec: str | None = None,
    ):
        self.connection, self.execute, self.dialect = connection, connection.execute, dialect
        self.codec = codec  # Set if the database cannot hold all of Unicode.
        self.runs: dict[str, Any] = {}  # Each RunState as it is stored, by handle.
        self.keys_to_review: set[str] = set()  # See `waiting/parking.py`.
        self.is_direct = False  # Whether this is our own PostgreSQL connection, with no pooler.
        self._skew = skew
        self._now = None if began is None else began.replace(tzinfo=UTC) + skew()

    @property
    def now(self) -> datetime:
        """The time by the database's clock, which all workers share. It is read once."""
        if self._now is None:  # In Python 3.11, cached_property would lock out every other thread.
            self._now = self.read_clock()
        return self._now

    def read_clock(self) -> datetime:
        """Return the time at this moment, which may be long after `now`."""
        return self.dialect.read_clock(self.connection).replace(tzinfo=UTC) + self._skew()

    def prefer_indexes(self) -> None:
        """Make PostgreSQL use indexes. A queue outgrows its statistics, which would cause scans."""
        self.dialect.prefer_indexes(self.connection)

    def prepare_statements(self, *, replan: bool) -> None:
        """Have PostgreSQL prepare the statements that recur, for the rest of this transaction.

        A plan that suits a near-empty queue can be very slow on a full one, so the caller must
        often ask the server to `replan`.
        """
        if self.is_direct:
            if replan:
                self.connection.exec_driver_sql("DISCARD PLANS")
            driver: Any = self.connection.connection.driver_connection
            driver.prepare_threshold = 2

    def each(self, statement: sa.Executable, rows: Sequence[dict[str, Any]]) -> None:
        """Run a statement once for each row, or not at all if there are none."""
        if rows:
            self.execute(statement, rows)

    def insert(self, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
        """Return this database's own kind of INSERT, which supports `on_conflict_...`."""
        return self.dialect.insert(table)

    def lock(self, keys: Collection[str]) -> None:
        """Lock named keys until the transaction ends. This fails if the snapshot is too old."""
        if not keys:
            return
        statement = self.insert(tables.locks).on_conflict_do_update(
            index_elements=["key"], set_={"used_at": self.now}
        )
        self.each(statement, [{"key": key, "used_at": self.now} for key in sorted(set(keys))])

    def lock_setup(self) -> None:
        """Keep other processes from changing the tables until the transaction ends."""
        self.dialect.lock_setup(self.connection)

    @property
    def may_notify(self) -> bool:
        """Whether NOTIFY is possible. A two-phase transaction could not be prepared after one."""
        return self.dialect.may_notify(self.connection)

    def notify(self) -> None:
        """Wake the workers when the transaction commits. Polling would find the work too."""
        if self.may_notify:
            self.connection.exec_driver_sql(f"NOTIFY {CHANNEL}")
