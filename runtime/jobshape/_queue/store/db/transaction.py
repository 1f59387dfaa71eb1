"""An open transaction, with its clock and its locks."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

import sqlalchemy as sa
from pydantic_core import to_json

from jobshape._clock import faked_now
from jobshape._queue.store.db import tables
from jobshape._queue.store.dialects.base import CHANNEL, Dialect, Write

Query = sa.Select[*tuple[Any, ...]]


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
        self.insert = dialect.insert
        self.codec = codec  # Set if the database cannot hold all of Unicode.
        self.runs: dict[str, Any] = {}  # Each RunState as it is stored, by handle.
        self.keys_to_review: set[str] = set()  # See `waiting/parking.py`.
        self.is_direct = False  # Whether this is our own PostgreSQL connection, with no pooler.
        self.merges_counts = dialect.has_one_writer  # Whether each write updates the totals.
        self._skew = skew
        self._now = None if began is None else self._as_tests_set(began)

    @property
    def now(self) -> datetime:
        """The time by the database's clock, which all workers share. It is read once."""
        if self._now is None:  # In Python 3.11, cached_property would lock out every other thread.
            self._now = self.read_clock()
        return self._now

    def read_clock(self) -> datetime:
        """Return the time at this moment, which may be long after `now`."""
        cell = self.connection.exec_driver_sql(self.dialect.clock_query).scalar_one()
        return self._as_tests_set(datetime.fromisoformat(str(cell)))

    def _as_tests_set(self, moment: datetime) -> datetime:
        """Return a time from the database's clock, unless a test has faked or moved the clock."""
        return (faked_now() or moment.replace(tzinfo=UTC)) + self._skew()

    def prefer_indexes(self) -> None:
        """Make PostgreSQL use indexes. A queue outgrows its statistics, which would cause scans."""
        self._run_if_any(self.dialect.prefer_indexes_sql)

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

    def select_among(
        self, query: Query, column: sa.Column[Any], texts: Collection[str], /, **given: Any
    ) -> Sequence[Any]:
        """Return the rows of a query in which a column has one of the texts.

        The query must be a constant, since the statement that is built from it is kept.
        """
        query = _where_among(query, column, self.dialect)
        return self.execute(query, {"among": as_json(texts), **given}).all() if texts else ()

    def write(self, writes: Sequence[Write], *, notify: bool = False) -> None:
        """Write many rows at once, and with `notify` wake workers. No row may be written twice."""
        writes, notify = [each for each in writes if each.rows], notify and self._may_notify()
        try:
            self.dialect.write(self.connection, writes, self.codec, notify=notify)
        except sa.exc.DBAPIError as error:
            if not any(each.has_secrets for each in writes):
                raise
            # The parameters, and PostgreSQL's "Failing row contains", would show the secret.
            error.params, error.args = None, (str(error.args[0]).partition("\n")[0],)
            raise error from None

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
        self._run_if_any(self.dialect.lock_setup_sql)

    def check_constraints(self) -> None:
        """Raise now for a deferred constraint that would make the commit fail.

        SQLite can defer only foreign keys, and jobshape's connections turn those off.
        """
        self._run_if_any(self.dialect.check_constraints_sql)

    def notify(self) -> None:
        """Wake the workers when the transaction commits. Polling would find the work too."""
        if self._may_notify():
            self.connection.exec_driver_sql(f"NOTIFY {CHANNEL}")

    def _may_notify(self) -> bool:
        """Whether NOTIFY is possible. A two-phase transaction could not be prepared after one."""
        is_two_phase = isinstance(self.connection.get_transaction(), sa.TwoPhaseTransaction)
        return self.dialect.has_notifications and not is_two_phase

    def _run_if_any(self, sql: str) -> None:
        if sql:
            self.connection.exec_driver_sql(sql)


def as_json(values: Iterable[Any]) -> str:
    """Return a parameter for a Dialect's `items`, `is_among` or `rows`."""
    return to_json(list(values)).decode()


@cache
def _where_among(query: Query, column: sa.Column[Any], dialect: Dialect) -> Query:
    return query.where(dialect.is_among(column))
