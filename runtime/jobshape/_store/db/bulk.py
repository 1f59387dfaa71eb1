"""Writes many rows of several tables at little more than the database's own cost.

PostgreSQL gets them as JSON in one statement, since each statement costs a round trip and a plan.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import repeat
from operator import is_not
from typing import Any, NamedTuple

import sqlalchemy as sa
from pydantic_core import to_json
from sqlalchemy.dialects import postgresql, sqlite

from jobshape._store.connections import encodings, settings
from jobshape._store.db.database import CHANNEL, IN_SCHEMA, Transaction
from jobshape.table._column import in_utc
from jobshape.table._types import json_text

ROWS_AT_ONCE = 500  # The limit for each table. With 1 MiB inputs, more could be too much.
_POSTGRESQL = postgresql.dialect(paramstyle="pyformat")  # type: ignore[no-untyped-call]
_CELLS: dict[str, Callable[[Any], Any]] = {
    "JSON": lambda value: None if value is None else json_text(value),
    "TIMESTAMP WITH TIME ZONE": lambda value: value and in_utc(value),
}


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


def write(transaction: Transaction, writes: Sequence[Write], *, notify: bool = False) -> None:
    """Run the writes in batches, and with `notify` wake workers. No two may touch the same row."""
    longest = max((len(each.rows) for each in writes), default=0)
    batches = [
        [(w.shape, rows) for w in writes if (rows := w.rows[start : start + ROWS_AT_ONCE])]
        for start in range(0, longest, ROWS_AT_ONCE)
    ]
    if transaction.codec:  # Refuse before writing, since a caller may go on to commit.
        for some in batches[1:]:
            _parameters(some, transaction.codec)
    try:
        for some in batches:
            if transaction.is_sqlite:
                _to_sqlite(transaction, some)
            else:
                statement = _statement(tuple(shape for shape, _ in some), notify)
                transaction.execute(statement, _parameters(some, transaction.codec))
    except sa.exc.DBAPIError as error:
        if not any(each.has_secrets for each in writes):
            raise
        # The parameters, and PostgreSQL's "Failing row contains", would show the secret.
        error.params, error.args = None, (str(error.args[0]).partition("\n")[0],)
        raise error from None


Converters = list[tuple[int, Callable[[Any], Any]]]
Batch = Sequence[tuple[Shape, Sequence[Sequence[Any]]]]


def _converted(rows: Sequence[Sequence[Any]], converters: Converters) -> list[tuple[Any, ...]]:
    if len(rows) == 1:
        row = list(rows[0])
        for index, convert in converters:
            row[index] = convert(row[index])
        return [tuple(row)]
    columns: list[Any] = list(zip(*rows, strict=True))
    for index, convert in converters:
        column, first = columns[index], columns[index][0]
        is_constant = not any(map(is_not, column, repeat(first)))
        columns[index] = [convert(first)] * len(column) if is_constant else map(convert, column)
    return list(zip(*columns, strict=True))


def _to_sqlite(transaction: Transaction, batch: Batch) -> None:
    for shape, rows in batch:
        sql, converters = _for_sqlite(shape)
        transaction.connection.exec_driver_sql(sql, _converted(rows, converters))


@lru_cache(maxsize=1024)
def _for_sqlite(shape: Shape) -> tuple[str, Converters]:
    table, columns, keys = shape
    dialect, names = sqlite.dialect(), [f'"{name}"' for name in columns]
    sql = f'INSERT INTO "{table.name}" ({", ".join(names)}) VALUES ({", ".join("?" * len(names))})'
    if keys:
        pairs = [f"{name} = ?" for name in names]
        changed, found_by = ", ".join(pairs[:-keys]), " AND ".join(pairs[-keys:])
        sql = f'UPDATE "{table.name}" SET {changed} WHERE {found_by}'
    types = (table.c[name].type.dialect_impl(dialect) for name in columns)
    found = (None if isinstance(t, sa.Boolean) else t.bind_processor(dialect) for t in types)
    return sql, [(index, each) for index, each in enumerate(found) if each]


def as_one_statement(writes: Sequence[Write]) -> tuple[str, dict[str, Any]]:
    """Return the writes as SQL and parameters for psycopg, for up to ROWS_AT_ONCE rows each."""
    batch = [(w.shape, w.rows) for w in writes if w.rows]
    return _for_psycopg(tuple(shape for shape, _ in batch)), _parameters(batch, None)


@lru_cache(maxsize=1024)
def _for_psycopg(shapes: tuple[Shape, ...]) -> str:
    statement = _statement(shapes, notify=True, is_alone=True)
    return str(statement.compile(dialect=_POSTGRESQL))


def _parameters(batch: Batch, codec: str | None) -> dict[str, Any]:
    parameters: dict[str, Any] = {}
    for number, (shape, rows) in enumerate(batch):
        _, names, converters = _for_postgresql(shape, number)
        plain = _converted(rows, converters) if converters else rows
        if codec:
            plain = _fitted(shape, plain, codec)
        parameters[f"rows{number}"] = to_json(
            [dict(zip(names, r, strict=True)) for r in plain]
        ).decode()
        if shape.keys:
            parameters[f"count{number}"] = len(rows)
    return parameters


def _fitted(shape: Shape, rows: Sequence[Sequence[Any]], codec: str) -> list[tuple[Any, ...]]:
    columns = [shape.table.c[name] for name in shape.columns]
    fitters: list[Callable[[Any], Any]] = [
        partial(
            encodings.fit_cell, column=c, codec=codec, is_json=c.type.compile(_POSTGRESQL) == "JSON"
        )
        for c in columns
    ]
    return _converted(rows, list(enumerate(fitters)))


@lru_cache(maxsize=1024)
def _statement(shapes: tuple[Shape, ...], notify: bool, is_alone: bool = False) -> sa.TextClause:
    """Join the writes into one statement. With `is_alone`, it relies on no transaction's settings.

    The last write is the statement proper, since one that returns no row costs less to run.
    """
    prefix = IN_SCHEMA if is_alone else ""
    *others, last = (_for_postgresql(shape, n, prefix)[0] for n, shape in enumerate(shapes))
    first = ", ".join(f"w{n} AS ({sql})" for n, sql in enumerate(others))
    if is_alone:
        last = last.replace(" FROM ", f" FROM {settings.DURABLE}, ", 1)
    if notify:
        last = last.replace(" FROM ", f" FROM pg_notify('{CHANNEL}', ''), ", 1)
    return sa.text(f"WITH {first} {last}" if others else last)


@lru_cache(maxsize=1024)
def _for_postgresql(
    shape: Shape, number: int, prefix: str = ""
) -> tuple[str, list[str], Converters]:
    """Return a write's SQL, its JSON field names and its cell converters.

    JSON cells travel as text, in which PostgreSQL accepts an escaped U+0000.
    """
    table, columns, keys = shape
    types = {f"c{n}": table.c[name].type.compile(_POSTGRESQL) for n, name in enumerate(columns)}
    values = [
        f"CAST(v.{name} AS JSON)" if t == "JSON" else f"v.{name}" for name, t in types.items()
    ]
    fields = ", ".join(f"{name} {'TEXT' if t == 'JSON' else t}" for name, t in types.items())
    source = f"json_to_recordset(CAST(CAST(:rows{number} AS TEXT) AS JSON)) AS v({fields})"
    names = [f'"{name}"' for name in columns]
    sql = (
        f'INSERT INTO {prefix}"{table.name}" ({", ".join(names)})'
        f" SELECT {', '.join(values)} FROM {source}"
    )
    if keys:  # The LIMIT tells the planner how few rows there are.
        pairs = [f"{name} = {value}" for name, value in zip(names, values, strict=True)]
        sql = (
            f'UPDATE {prefix}"{table.name}" AS t SET {", ".join(pairs[:-keys])}'
            f" FROM (SELECT * FROM {source} LIMIT :count{number}) AS v"
            f" WHERE {' AND '.join(f't.{each}' for each in pairs[-keys:])}"
        )
    return sql, list(types), [(n, _CELLS[t]) for n, t in enumerate(types.values()) if t in _CELLS]


def is_among(column: sa.ColumnElement[Any], *, is_sqlite: bool) -> sa.ColumnElement[bool]:
    """Match a column against the parameter from `listed`. Unlike IN, the SQL never varies."""
    items = sa.select(as_table(is_sqlite=is_sqlite).c.value)
    if is_sqlite:
        return column.in_(items)
    return column == sa.any_(sa.func.array(items.scalar_subquery()))


def as_table(*, is_sqlite: bool) -> sa.TableValuedAlias:
    """Return the parameter from `listed` as a table with one column, `value`."""
    given = sa.bindparam("among", type_=sa.Text)
    if is_sqlite:
        return sa.func.json_each(given).table_valued("value")
    return sa.func.json_array_elements_text(sa.cast(sa.cast(given, sa.Text), sa.JSON)).table_valued(
        "value"
    )


def listed(texts: Sequence[str]) -> dict[str, str]:
    """Return the parameter that `is_among` and `as_table` read."""
    return {"among": to_json(texts).decode()}
