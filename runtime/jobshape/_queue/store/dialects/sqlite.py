"""SQLite's side of each difference. Its one writer needs no locks, and nobody is notified."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite
from sqlalchemy.types import NullType

from jobshape._queue.store.dialects.base import Dialect, Shape, Write
from jobshape.table._alteration import SqliteTable

_MIN_EXPONENT, _MAX_EXPONENT = -1074, 971  # The range when a double is integer * 2**exponent.
_MAX_SHIFT = 62  # SQLite shifts signed 64-bit integers.


class _Sqlite(Dialect):
    name = "sqlite"
    has_one_writer, has_notifications, has_conditional_ddl = True, False, False
    create_view = "CREATE VIEW IF NOT EXISTS"
    now_sql, random_id_sql = "strftime('%Y-%m-%d %H:%M:%f', 'now')", "hex(randomblob(16))"
    # With its fraction, a time would be rounded.
    minute_ended_sql = "CAST(strftime('%s', substr(ended_at, 1, 19)) AS INTEGER) / 60"
    json_type, find_function = "text", "instr"
    foreign_keys_query = """
        SELECT printf('"%w"', m.name), k.id, k."from", coalesce(k."to", '_handle')
        FROM sqlite_master AS m, pragma_foreign_key_list(m.name) AS k
        WHERE k."table" = :table COLLATE NOCASE ORDER BY 1, 2"""
    columns_query = "SELECT name FROM pragma_table_info(:table)"
    feed_end_query = "SELECT max(seq) FROM sqlite_sequence WHERE name = 'jobshape_events'"
    # Reading a table fixes the snapshot, which must not be newer than the time.
    clock_query = f"SELECT {now_sql}, (SELECT 1 FROM sqlite_master)"

    def insert(self, table: sa.Table) -> sqlite.Insert:
        return sqlite.insert(table)

    def items(self, parameter: str = "among") -> sa.TableValuedAlias:
        return self.pairs(parameter)

    def pairs(self, parameter: str) -> sa.TableValuedAlias:
        given = sa.bindparam(parameter, type_=sa.Text)
        return sa.func.json_each(given).table_valued("key", "value")

    def rows(self, parameter: str, /, **types: sa.types.TypeEngine[Any]) -> sa.FromClause:
        row = self.items(parameter).c.value
        cells = (sa.func.json_extract(row, f"$.{n}", type_=t).label(n) for n, t in types.items())
        return sa.select(*cells).subquery()

    def is_among(
        self, column: sa.ColumnElement[Any], parameter: str = "among"
    ) -> sa.ColumnElement[bool]:
        return column.in_(sa.select(self.items(parameter).c.value))

    def is_in_packed(self, left: sa.ColumnElement[Any], cells: list[Any]) -> sa.ColumnElement[bool]:
        """Send JSON arrays, and bind separately the rare values that SQLite's JSON would change."""
        plain, floats, others = [], [], set()
        for cell in cells:
            if isinstance(cell, float) and math.isfinite(cell):
                floats.append(cell)
            elif isinstance(cell, int) or (isinstance(cell, str) and "\0" not in cell):
                plain.append(cell)
            else:
                others.add(cell)
        parts = [left.in_(sa.select(_json_items(plain)))] if plain else []
        if floats:
            parts.append(left.in_(_select_floats(floats)))
        if others:
            parts.append(left.in_([sa.literal(cell, NullType()) for cell in others]))
        return sa.or_(*parts)

    def join_each(
        self, outer: sa.FromClause, query: sa.Select[*tuple[Any, ...]], table: sa.Table
    ) -> tuple[sa.Join, sa.FromClause]:
        found, ids = table.alias(), query.correlate(outer).with_only_columns(table.c.id)
        return outer.join(found, found.c.id.in_(ids)), found

    def size_in_bytes(self, text: sa.ColumnElement[Any]) -> sa.ColumnElement[int]:
        return sa.func.length(sa.cast(text, sa.LargeBinary))

    def write(
        self, connection: sa.Connection, writes: Sequence[Write], codec: str | None, *, notify: bool
    ) -> None:
        for shape, rows, _ in writes:
            sql, converters = _writing(shape)
            columns: list[Any] = list(zip(*rows, strict=True))
            for index, convert in converters.items():
                columns[index] = map(convert, columns[index])
            connection.exec_driver_sql(sql, list(zip(*columns, strict=True)))

    def try_lock(self, connection: sa.Connection, names: Collection[str]) -> set[str]:
        return set(names)

    @contextmanager
    def enforcing_foreign_keys(self, connection: sa.Connection) -> Iterator[None]:
        run = connection.exec_driver_sql
        run("COMMIT")  # SQLite ignores the pragma inside a transaction. This one is still empty.
        try:
            run("PRAGMA foreign_keys = ON")
            run("BEGIN IMMEDIATE")
            yield
            run("COMMIT")
        finally:
            connection.rollback()
            run("PRAGMA foreign_keys = OFF")  # Otherwise a later rebuild of a table would cascade.

    def stop_if(self, condition: str, message: str) -> list[str]:
        name = message.replace('"', '""')
        return [
            "DROP TABLE IF EXISTS temp.jobshape_guard",
            f'CREATE TEMP TABLE jobshape_guard (stop CONSTRAINT "{name}" CHECK (NOT stop))',
            f"INSERT INTO jobshape_guard SELECT {condition}",
            "DROP TABLE jobshape_guard",
        ]

    def has_table(self, name: str) -> str:
        return f"EXISTS (SELECT 1 FROM pragma_table_info({self.text(name)}))"

    def join_texts(self, texts: Sequence[str], each: str, where: str) -> str:
        listed = self.text(json.dumps(texts))
        return f"SELECT group_concat({each}, '') FROM json_each({listed}) WHERE {where}"

    def has_layout(self, record: str, layout: Mapping[str, Any]) -> str:
        columns = [{k: v for k, v in each.items() if k != "comment"} for each in layout["columns"]]
        return (
            "(SELECT json_group_array(json_remove(value, '$.comment')) "
            f"FROM json_each({record}, '$.layout.columns')) "
            f"= json({self.text(json.dumps(columns))}) "
            f"AND json_extract({record}, '$.layout.indexes') "
            f"= json({self.text(json.dumps(layout['indexes']))})"
        )

    def describe_for_rebuild(self, connection: sa.Connection, name: str) -> SqliteTable:
        query = "SELECT name, sql FROM sqlite_master WHERE tbl_name = ? COLLATE NOCASE"
        rows = connection.exec_driver_sql(f"{query} AND sql NOT NULL ORDER BY rowid", (name,))
        objects = {row.name: row.sql for row in rows}
        columns = connection.scalars(sa.text(self.columns_query), {"table": name}).all()
        return SqliteTable(objects.pop(name, ""), columns, objects)


def _json_items(items: list[Any]) -> sa.ColumnElement[Any]:
    text = sa.literal(json.dumps(items, ensure_ascii=False, separators=(",", ":")), sa.Text)
    return sa.func.json_each(text).table_valued("value").c.value


def _select_floats(numbers: list[float]) -> sa.Select[Any]:
    """Rebuild each number from integers, since SQLite can misread a decimal's last digit."""
    triples = []
    for number in numbers:
        exponent = max(math.frexp(number)[1] - 53, _MIN_EXPONENT)
        mantissa = int(math.ldexp(number, -exponent))
        triples.append((mantissa, *divmod(exponent - _MIN_EXPONENT, _MAX_SHIFT)))
    item = _json_items(triples)
    integer, step, shift = (sa.func.json_extract(item, f"$[{index}]") for index in range(3))
    exponents = range(_MIN_EXPONENT, _MAX_EXPONENT + 1, _MAX_SHIFT)
    scale = sa.case({n: math.ldexp(1, each) for n, each in enumerate(exponents)}, value=step)
    return sa.select(sa.cast(integer, sa.Double) * sa.literal(1).bitwise_lshift(shift) * scale)


@lru_cache(maxsize=1024)
def _writing(shape: Shape) -> tuple[str, dict[int, Callable[[Any], Any]]]:
    """Return the SQL that writes one row, and the functions to apply to cells, by their index."""
    table, columns, keys = shape
    dialect, names = sqlite.dialect(), [f'"{name}"' for name in columns]
    sql = f'INSERT INTO "{table.name}" ({", ".join(names)}) VALUES ({", ".join("?" * len(names))})'
    if keys:
        pairs = [f"{name} = ?" for name in names]
        changed, found_by = ", ".join(pairs[:-keys]), " AND ".join(pairs[-keys:])
        sql = f'UPDATE "{table.name}" SET {changed} WHERE {found_by}'
    types = (table.c[name].type.dialect_impl(dialect) for name in columns)
    found = (None if isinstance(t, sa.Boolean) else t.bind_processor(dialect) for t in types)
    return sql, {index: each for index, each in enumerate(found) if each}


SQLITE: Dialect = _Sqlite()
