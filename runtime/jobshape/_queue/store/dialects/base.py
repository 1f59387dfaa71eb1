"""What the store asks of a kind of database. `sqlite.py` and `postgres.py` each answer it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite


class Dialect(ABC):
    """A kind of database. Each kind has one instance, so statements can be cached by dialect."""

    name: str  # SQLAlchemy's name for it.
    # Whether write transactions take turns. Nothing then commits out of order, or needs a lock.
    has_one_writer: bool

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
    def is_among(
        self, column: sa.ColumnElement[Any], parameter: str = "among"
    ) -> sa.ColumnElement[bool]:
        """Match a column against the texts of `items`. Unlike IN, the SQL never varies."""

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
    def read_clock(self, connection: sa.Connection) -> datetime:
        """Return the database's time at this moment, in UTC but without a zone."""

    @abstractmethod
    def prefer_indexes(self, connection: sa.Connection) -> None:
        """Make the planner use indexes. A queue outgrows its statistics, which causes scans."""

    @abstractmethod
    def try_lock(self, connection: sa.Connection, names: Collection[str]) -> set[str]:
        """Lock the names that are free until the transaction ends, and return those."""

    @abstractmethod
    def lock_setup(self, connection: sa.Connection) -> None:
        """Keep other processes from changing the tables until the transaction ends."""

    @abstractmethod
    def check_constraints(self, connection: sa.Connection) -> None:
        """Raise now for a deferred constraint that would make the commit fail."""

    @abstractmethod
    def may_notify(self, connection: sa.Connection) -> bool:
        """Return whether this transaction can wake the workers when it commits."""
