"""The statements that create a layout's table, for the `.sql` files and for migrations.

They equal what SQLAlchemy compiles from `define_table`. Building that table for every job is
slow, so SQLAlchemy is asked only for the columns' types and defaults.
"""

from __future__ import annotations

import json
from functools import lru_cache

from sqlalchemy.schema import CreateColumn

from jobshape.table._column import HANDLE, REST, Column, Kind
from jobshape.table._definition import (
    check_conditions,
    compiled,
    define_column,
    index_name,
    named_checks,
    storable,
)
from jobshape.table._expressions import text
from jobshape.table._layout import Layout


def create_statements(layout: Layout, dialect: str) -> list[str]:
    """Return the statements that create a table and its indexes on "postgresql" or "sqlite"."""
    return [
        table_statement(layout, dialect),
        *index_statements(layout).values(),
        *(f"COMMENT ON {each} IS {sql}" for each, sql in comments_of(layout, dialect).items()),
    ]


def all_columns(layout: Layout) -> tuple[Column, ...]:
    """Return a layout's columns between the two that every job's table has."""
    return (Column(HANDLE, "text", not_null=True), *layout.columns, Column(REST, "json"))


def table_statement(layout: Layout, dialect: str) -> str:
    """Return the CREATE TABLE statement."""
    clauses = [column_clause(each, dialect) for each in all_columns(layout)]
    clauses.append(f'PRIMARY KEY ("{HANDLE}")')
    clauses += (check for each in layout.columns for check in _check_clauses(each, dialect))
    return f'CREATE TABLE "{layout.name}" (\n    ' + ",\n    ".join(clauses) + "\n)"


def _check_clauses(column: Column, dialect: str) -> list[str]:
    """Return a column's checks in the order that its SQLAlchemy table has them."""
    own = named_checks(column, dialect)
    order = check_conditions(column) if len(own) > 1 else own
    return [check_clause(name, own[name]) for name in order if name in own]


def column_clause(column: Column, dialect: str) -> str:
    """Return a column's definition, as CREATE TABLE and ADD COLUMN take it."""
    default = "null" if column.default is None else json.dumps(column.default)
    return f'"{column.name}" {_after_name(column.kind, column.not_null, default, dialect)}'


def check_clause(name: str, condition: str) -> str:
    """Return a CHECK constraint's definition."""
    return f'CONSTRAINT "{name}" CHECK ({condition})'


@lru_cache(maxsize=1024)
def _after_name(kind: Kind, not_null: bool, default: str, dialect: str) -> str:
    """Return what follows a column's name. `default` is JSON text, which tells 1 from true."""
    column = define_column(Column("any", kind, not_null=not_null, default=json.loads(default)))
    return compiled(CreateColumn(column), dialect).partition(" ")[2]


def index_statements(layout: Layout) -> dict[str, str]:
    """Return the CREATE INDEX statement of each index, by the index's name."""
    found = {}
    for index in layout.indexes:
        name, columns = index_name(layout.name, index), ", ".join(f'"{each}"' for each in index)
        found[name] = f'CREATE INDEX "{name}" ON "{layout.name}" ({columns})'
    return dict(sorted(found.items()))


def comments_of(layout: Layout, dialect: str) -> dict[str, str]:
    """Map each subject of a `COMMENT ON` statement to its comment, as a SQL literal."""
    if dialect != "postgresql":
        return {}
    comments = {f'TABLE "{layout.name}"': layout.comment} | {
        f'COLUMN "{layout.name}"."{column.name}"': column.comment for column in layout.columns
    }
    return {
        subject: text(stored, dialect)
        for subject, comment in comments.items()
        if (stored := storable(comment))
    }
