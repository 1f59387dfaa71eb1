"""What the store asks of a kind of database. `sqlite.py` and `postgres.py` each answer it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from jobshape.table._alteration import SqliteTable
from jobshape.table._expressions import text

CHANNEL = "jobshape"  # Workers listen to this for news of runs.
ROWS_AT_ONCE = 500  # One statement's limit for each table. With 1 MiB inputs, more may be too much.


class Shape(NamedTuple):
    """A table and the columns that one kind of write sets."""

    table: sa.Table
    columns: tuple[str, ...]
    keys: int = 0  # How many of the last columns find the row to update. With none, it inserts.


class Write(NamedTuple):
    """Rows to insert or update. With `has_secrets`, a database error does not quote them."""

    shape: Shape
    rows: Sequence[Sequence[Any]]
    has_secrets: bool = False


class Dialect(ABC):
    """A kind of database. Each kind has one instance, so statements can be cached by dialect."""

    name: str  # SQLAlchemy's name for it.
    # Whether write transactions take turns. Nothing then commits out of order, or needs a lock.
    has_one_writer: bool
    has_notifications: bool  # Whether a commit can wake the workers.
    has_conditional_ddl: bool  # Whether a script can skip the changes that a database has.
    create_view: str  # The start of a statement that creates a view, and is safe to run twice.
    now_sql: str  # The present time, as the runtime's tables hold a time.
    random_id_sql: str
    minute_ended_sql: str  # A run's `ended_at`, in whole minutes since 1970.
    json_type: str  # The type of a column that holds JSON.
    find_function: str  # The function that gives the position of one text in another.
    # This lists the column pairs of each foreign key that refers to `:table`. A row has the other
    # table's name as SQL, the key's id, the other table's column and the column that it refers to.
    foreign_keys_query: str
    columns_query: str  # This lists the columns of `:table`, except generated ones.
    feed_end_query: str  # This gives the last position that has been given out in the feed.
    clock_query: str  # This gives the time at this moment, in UTC but without a zone.
    # The methods of Transaction with these names run these. Each is empty if it is not needed.
    prefer_indexes_sql = lock_setup_sql = check_constraints_sql = ""

    # Parts of statements

    @abstractmethod
    def insert(self, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
        """Return this database's own kind of INSERT, which supports `on_conflict_...`."""

    @abstractmethod
    def items(self, parameter: str = "among") -> sa.TableValuedAlias:
        """Return a parameter that holds a JSON array of texts as a table with a column `value`."""

    @abstractmethod
    def pairs(self, parameter: str) -> sa.TableValuedAlias:
        """Return a parameter that holds a JSON object as a table with `key` and `value`."""

    @abstractmethod
    def rows(self, parameter: str, /, **types: sa.types.TypeEngine[Any]) -> sa.FromClause:
        """Return a parameter that holds a JSON array of objects as a table with these columns."""

    @abstractmethod
    def is_among(
        self, column: sa.ColumnElement[Any], parameter: str = "among"
    ) -> sa.ColumnElement[bool]:
        """Match a column against the texts of `items`. Unlike IN, the SQL never varies."""

    @abstractmethod
    def is_in_packed(self, left: sa.ColumnElement[Any], cells: list[Any]) -> sa.ColumnElement[bool]:
        """Return the equivalent of IN for any number of cells, with few parameters."""

    @abstractmethod
    def join_each(
        self, outer: sa.FromClause, query: sa.Select[*tuple[Any, ...]], table: sa.Table
    ) -> tuple[sa.Join, sa.FromClause]:
        """Join each row of `outer` to the rows that a query of `table` finds for it.

        The query must select `table.c.id`, and may have a LIMIT. This returns the join, and the
        side of it that has the query's columns.
        """

    @abstractmethod
    def size_in_bytes(self, text: sa.ColumnElement[Any]) -> sa.ColumnElement[int]:
        """Return how many bytes a text has."""

    # Steps of a transaction

    @abstractmethod
    def write(
        self, connection: sa.Connection, writes: Sequence[Write], codec: str | None, *, notify: bool
    ) -> None:
        """Do the work of `Transaction.write`, for writes that all have rows."""

    @abstractmethod
    def try_lock(self, connection: sa.Connection, names: Collection[str]) -> set[str]:
        """Lock the names that are free until the transaction ends, and return those."""

    def enforcing_foreign_keys(self, connection: sa.Connection) -> AbstractContextManager[None]:
        """Enforce users' foreign keys in a block, which must be a write transaction's only work."""
        return nullcontext()

    # Migrations, whose SQL is text because it may be printed and run later

    def text(self, value: str) -> str:
        """Return a text as a SQL literal."""
        return text(value, self.name)

    @abstractmethod
    def stop_if(self, condition: str, message: str) -> list[str]:
        """Return statements for a script that fail with the message if the condition is true."""

    @abstractmethod
    def has_table(self, name: str) -> str:
        """Return a condition that is true if the App's schema has this table."""

    @abstractmethod
    def join_texts(self, texts: Sequence[str], each: str, where: str) -> str:
        """Return a query that joins `each`, an expression of `value`, for the matching texts."""

    @abstractmethod
    def has_layout(self, record: str, layout: Mapping[str, Any]) -> str:
        """Return a condition that a recorded revision has this layout, apart from comments."""

    def describe_for_rebuild(self, connection: sa.Connection, name: str) -> SqliteTable | None:
        """Return what a rebuild of a table must keep, or None if tables are altered in place."""
        return None
