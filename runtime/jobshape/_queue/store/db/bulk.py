"""Writes many rows of several tables at little more than the database's own cost.

PostgreSQL gets them in one statement, since each statement costs a round trip and a plan. They
travel as JSON with an array for each column, or a single value where all rows have the same.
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

from jobshape._queue.store.connections import encodings
from jobshape._queue.store.db import tables
from jobshape._queue.store.db.transaction import CHANNEL, Transaction
from jobshape.table._column import in_utc, interval_text
from jobshape.table._types import json_text

ROWS_AT_ONCE = 500  # The limit for each table. With 1 MiB inputs, more could be too much.
_POSTGRESQL = postgresql.dialect(paramstyle="pyformat")  # type: ignore[no-untyped-call]
_CELLS: dict[str, Callable[[Any], Any]] = {
    "JSON": lambda value: None if value is None else json_text(value),
    "TIMESTAMP WITH TIME ZONE": lambda value: value and in_utc(value),
    "INTERVAL": lambda value: None if value is None else interval_text(value),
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
    notify = notify and transaction.may_notify
    longest, codec = max((len(each.rows) for each in writes), default=0), transaction.codec
    batches = [
        [(w.shape, rows) for w in writes if (rows := w.rows[start : start + ROWS_AT_ONCE])]
        for start in range(0, longest, ROWS_AT_ONCE)
    ]
    if codec:  # Refuse before writing, since a caller may go on to commit.
        for some in batches[1:]:
            _as_json(some, codec)
    try:
        for some in batches:
            if transaction.is_sqlite:
                _to_sqlite(transaction, some)
            else:
                forms, parameters = _as_json(some, codec)
                transaction.execute(_statement(forms, notify), parameters)
    except sa.exc.DBAPIError as error:
        if not any(each.has_secrets for each in writes):
            raise
        # The parameters, and PostgreSQL's "Failing row contains", would show the secret.
        error.params, error.args = None, (str(error.args[0]).partition("\n")[0],)
        raise error from None


Converters = dict[int, Callable[[Any], Any]]  # By the column's index.
Batch = Sequence[tuple[Shape, Sequence[Sequence[Any]]]]
Form = tuple[Shape, tuple[bool, ...]]  # A shape, and whether each column's cells are an array.


def _varies(column: Sequence[Any]) -> bool:
    first = column[0]
    if type(first) is str:  # Only texts can be compared safely, since 1 == 1.0 == True.
        return column[-1] != first or column.count(first) < len(column)
    return any(map(is_not, column, repeat(first)))


def _to_sqlite(transaction: Transaction, batch: Batch) -> None:
    for shape, rows in batch:
        sql, converters = _for_sqlite(shape)
        columns: list[Any] = list(zip(*rows, strict=True))
        for index, convert in converters.items():
            column = columns[index]
            columns[index] = (
                map(convert, column) if _varies(column) else [convert(column[0])] * len(rows)
            )
        transaction.connection.exec_driver_sql(sql, list(zip(*columns, strict=True)))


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
    return sql, {index: each for index, each in enumerate(found) if each}


def _as_json(batch: Batch, codec: str | None) -> tuple[tuple[Form, ...], dict[str, str]]:
    """Return the form of each write, and the parameters that hold their cells."""
    forms, parameters = [], {}
    for number, (shape, rows) in enumerate(batch):
        if len(rows) == 1:
            cells, is_array = list(rows[0]), (False,) * len(shape.columns)
        else:  # The first column is always an array, which gives the number of rows.
            columns = list(zip(*rows, strict=True))
            # A job's columns vary freely, and each combination would be another statement.
            is_own = shape.table.metadata is tables.metadata
            is_array = (True, *(not is_own or _varies(each) for each in columns[1:]))
            cells = [
                each if many else each[0] for each, many in zip(columns, is_array, strict=True)
            ]
        for index, convert in _converters(shape, codec):
            cell = cells[index]
            cells[index] = list(map(convert, cell)) if is_array[index] else convert(cell)
        forms.append((shape, is_array))
        parameters[f"cells{number}"] = to_json(dict(enumerate(cells))).decode()
    return tuple(forms), parameters


def _types(shape: Shape) -> list[str]:
    return [shape.table.c[name].type.compile(_POSTGRESQL) for name in shape.columns]


@lru_cache(maxsize=1024)
def _converters(shape: Shape, codec: str | None) -> list[tuple[int, Callable[[Any], Any]]]:
    """Return the functions to apply to a write's cells, in order, each with its column's index."""
    types = _types(shape)
    found = [(index, _CELLS[each]) for index, each in enumerate(types) if each in _CELLS]
    if codec:
        fit = partial(encodings.fit_cell, codec=codec)
        for index, name in enumerate(shape.columns):
            found.append(
                (index, partial(fit, column=shape.table.c[name], is_json=types[index] == "JSON"))
            )
    return found


@lru_cache(maxsize=1024)
def _statement(forms: tuple[Form, ...], notify: bool) -> sa.TextClause:
    """Join the writes into one statement.

    The last write is the statement proper, since one that returns no row costs less to run.
    """
    *others, last = (_for_postgresql(form, n) for n, form in enumerate(forms))
    first = ", ".join(f"w{n} AS ({sql})" for n, sql in enumerate(others))
    if notify:
        last = last.replace(" FROM ", f" FROM pg_notify('{CHANNEL}', ''), ", 1)
    return sa.text(f"WITH {first} {last}" if others else last)


def _for_postgresql(form: Form, number: int) -> str:
    """Return a write's SQL. JSON cells travel as text, in which PostgreSQL accepts U+0000."""
    shape, is_array = form
    fields, values = [], []
    for index, kind in enumerate(_types(shape)):
        field, many = f'"{index}"', is_array[index]
        fields.append(f"{field} {'TEXT' if kind == 'JSON' else kind}{'[]' if many else ''}")
        value = f"unnest(v.{field})" if many else f"v.{field}"
        # The SQL is kept short, since psycopg parses one of over 4 kB again on each execution.
        value = f"CAST({value} AS JSON)" if kind == "JSON" else value
        values.append(f"{value} AS {field}" if shape.keys else value)
    cells = f"json_to_record(CAST(CAST(:cells{number} AS TEXT) AS JSON)) AS v({', '.join(fields)})"
    rows = f"SELECT {', '.join(values)} FROM {cells}"
    table, names = f'"{shape.table.name}"', [f'"{name}"' for name in shape.columns]
    if not (keys := shape.keys):
        return f"INSERT INTO {table} ({', '.join(names)}) {rows}"
    pairs = [f'{name} = given."{index}"' for index, name in enumerate(names)]
    return (
        f"UPDATE {table} AS t SET {', '.join(pairs[:-keys])}"
        f" FROM ({rows}) AS given"
        f" WHERE {' AND '.join(f't.{each}' for each in pairs[-keys:])}"
    )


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


def listed(texts: Sequence[str]) -> dict[str, Any]:
    """Return the parameter that `is_among` and `as_table` read."""
    return {"among": to_json(texts).decode()}
