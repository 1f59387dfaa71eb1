"""PostgreSQL's side of each difference."""

from __future__ import annotations

import json
from collections.abc import Collection
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from jobshape._queue.store.connections import settings
from jobshape._queue.store.dialects.base import Dialect

# Names share 1,024 locks, since PostgreSQL has room for only a few thousand.
_TRY_LOCK = sa.text(
    "SELECT value FROM json_array_elements_text(CAST(CAST(:names AS TEXT) AS JSON))"
    " WHERE pg_try_advisory_xact_lock(hashtext(current_schema()), hashtext(value) & 1023)"
)


def _json(parameter: str) -> sa.ColumnElement[Any]:
    return sa.cast(sa.cast(sa.bindparam(parameter, type_=sa.Text), sa.Text), sa.JSON)


class _Postgres(Dialect):
    name = "postgresql"
    has_one_writer = False

    def insert(self, table: sa.Table) -> postgresql.Insert:
        return postgresql.insert(table)

    def items(self, parameter: str = "among") -> sa.TableValuedAlias:
        return sa.func.json_array_elements_text(_json(parameter)).table_valued("value")

    def pairs(self, parameter: str) -> sa.TableValuedAlias:
        return sa.func.json_each_text(_json(parameter)).table_valued("key", "value")

    def is_among(
        self, column: sa.ColumnElement[Any], parameter: str = "among"
    ) -> sa.ColumnElement[bool]:
        items = sa.select(self.items(parameter).c.value)
        return column == sa.any_(sa.func.array(items.scalar_subquery()))

    def join_each(
        self, outer: sa.FromClause, query: sa.Select[*tuple[Any, ...]], table: sa.Table
    ) -> tuple[sa.Join, sa.FromClause]:
        found = query.correlate(outer).lateral()
        return outer.join(found, sa.true()), found

    def size_in_bytes(self, text: sa.ColumnElement[Any]) -> sa.ColumnElement[int]:
        return sa.func.octet_length(text)

    def read_clock(self, connection: sa.Connection) -> datetime:
        now: datetime = connection.exec_driver_sql(f"SELECT {settings.CLOCK}").scalar_one()
        return now

    def prefer_indexes(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql(settings.PREFER_INDEXES)

    def try_lock(self, connection: sa.Connection, names: Collection[str]) -> set[str]:
        if not names:
            return set()
        return set(connection.execute(_TRY_LOCK, {"names": json.dumps(list(names))}).scalars())

    def lock_setup(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext('jobshape setup'))")

    def check_constraints(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("SET CONSTRAINTS ALL IMMEDIATE")

    def may_notify(self, connection: sa.Connection) -> bool:
        # A two-phase transaction could not be prepared after a NOTIFY.
        return not isinstance(connection.get_transaction(), sa.TwoPhaseTransaction)


POSTGRES: Dialect = _Postgres()
