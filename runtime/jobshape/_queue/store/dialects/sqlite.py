"""SQLite's side of each difference. Its one writer needs no locks, and nobody is notified."""

from __future__ import annotations

from collections.abc import Collection
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from jobshape._queue.store.dialects.base import Dialect


class _Sqlite(Dialect):
    name = "sqlite"
    has_one_writer = True

    def insert(self, table: sa.Table) -> sqlite.Insert:
        return sqlite.insert(table)

    def items(self, parameter: str = "among") -> sa.TableValuedAlias:
        return self.pairs(parameter)

    def pairs(self, parameter: str) -> sa.TableValuedAlias:
        given = sa.bindparam(parameter, type_=sa.Text)
        return sa.func.json_each(given).table_valued("key", "value")

    def is_among(
        self, column: sa.ColumnElement[Any], parameter: str = "among"
    ) -> sa.ColumnElement[bool]:
        return column.in_(sa.select(self.items(parameter).c.value))

    def join_each(
        self, outer: sa.FromClause, query: sa.Select[*tuple[Any, ...]], table: sa.Table
    ) -> tuple[sa.Join, sa.FromClause]:
        found, ids = table.alias(), query.correlate(outer).with_only_columns(table.c.id)
        return outer.join(found, found.c.id.in_(ids)), found

    def size_in_bytes(self, text: sa.ColumnElement[Any]) -> sa.ColumnElement[int]:
        return sa.func.length(sa.cast(text, sa.LargeBinary))

    def read_clock(self, connection: sa.Connection) -> datetime:
        # Reading a table fixes the snapshot, which must not be newer than the time.
        sql = "SELECT strftime('%Y-%m-%d %H:%M:%f', 'now'), (SELECT 1 FROM sqlite_master)"
        return datetime.fromisoformat(connection.exec_driver_sql(sql).scalar_one())

    def prefer_indexes(self, connection: sa.Connection) -> None:
        pass

    def try_lock(self, connection: sa.Connection, names: Collection[str]) -> set[str]:
        return set(names)

    def lock_setup(self, connection: sa.Connection) -> None:
        pass

    def check_constraints(self, connection: sa.Connection) -> None:
        pass  # Only foreign keys can be deferred, and jobshape's connections turn those off.

    def may_notify(self, connection: sa.Connection) -> bool:
        return False


SQLITE: Dialect = _Sqlite()
