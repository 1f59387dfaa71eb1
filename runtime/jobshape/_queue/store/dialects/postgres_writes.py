"""Sends PostgreSQL the rows of several tables in one statement, since each costs a round trip.

A table's rows travel as one JSON parameter with an array for each column, so the SQL does not vary
with their number.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import sqlalchemy as sa
from pydantic_core import to_json
from sqlalchemy.dialects import postgresql

from jobshape._queue.store.connections import encodings
from jobshape._queue.store.dialects.base import CHANNEL, ROWS_AT_ONCE, Shape, Write
from jobshape.table._column import in_utc, interval_text
from jobshape.table._types import json_text

_POSTGRESQL = postgresql.dialect()  # type: ignore[no-untyped-call]
_CELLS: dict[str, Callable[[Any], Any]] = {
    "JSON": lambda value: None if value is None else json_text(value),
    "TIMESTAMP WITH TIME ZONE": lambda value: value and in_utc(value),
    "INTERVAL": lambda value: None if value is None else interval_text(value),
}


def write(
    connection: sa.Connection, writes: Sequence[Write], codec: str | None, *, notify: bool
) -> None:
    """Run the writes, with one statement for each batch of their rows."""
    batches = [
        [(w.shape, rows) for w in writes if (rows := w.rows[start : start + ROWS_AT_ONCE])]
        for start in range(0, max((len(w.rows) for w in writes), default=0), ROWS_AT_ONCE)
    ]
    if codec:  # Refuse before writing, since a caller may go on to commit.
        for shape, rows in (each for batch in batches[1:] for each in batch):
            _cells(shape, rows, codec)
    for batch in batches:
        shapes = tuple(shape for shape, _ in batch)
        cells = {f"cells{number}": _cells(*each, codec) for number, each in enumerate(batch)}
        connection.execute(_statement(shapes, notify), cells)


def _cells(shape: Shape, rows: Sequence[Sequence[Any]], codec: str | None) -> str:
    """Return the JSON parameter for some rows, whose keys are the columns' indexes."""
    cells: dict[int, Sequence[Any]] = dict(enumerate(zip(*rows, strict=True)))
    for index, convert in _converters(shape, codec):
        cells[index] = list(map(convert, cells[index]))
    return to_json(cells).decode()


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
            column, is_json = shape.table.c[name], types[index] == "JSON"
            found.append((index, partial(fit, column=column, is_json=is_json)))
    return found


@lru_cache(maxsize=1024)
def _statement(shapes: tuple[Shape, ...], notify: bool) -> sa.TextClause:
    """Join writes into one statement.

    The last write is the statement proper, since one that returns no row costs less to run.
    """
    *others, last = (_sql(shape, number) for number, shape in enumerate(shapes))
    first = ", ".join(f"w{number} AS ({sql})" for number, sql in enumerate(others))
    if notify:
        last = last.replace(" FROM ", f" FROM pg_notify('{CHANNEL}', ''), ", 1)
    return sa.text(f"WITH {first} {last}" if others else last)


def _sql(shape: Shape, number: int) -> str:
    """Return one write's SQL. JSON cells travel as text, in which PostgreSQL accepts U+0000."""
    fields, values = [], []
    for index, kind in enumerate(_types(shape)):
        field, value = f'"{index}"', f'unnest(v."{index}")'
        fields.append(f"{field} {'TEXT' if kind == 'JSON' else kind}[]")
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
