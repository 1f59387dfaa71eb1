"""The SQLAlchemy table for a list of columns, and the names of its checks and indexes."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import cache
from hashlib import sha256
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.schema import conv
from sqlalchemy.sql.compiler import SQLCompiler

from jobshape.table._column import HANDLE, REST, Column
from jobshape.table._expressions import checks, literal
from jobshape.table._layout import Layout
from jobshape.table._types import TYPES, json_text

DIALECTS = ("postgresql", "sqlite")
_MAX_IDENTIFIER_BYTES = 63
_COLON = re.compile(r":(?=[\w$]*(?![:\w$]))")  # Where `sa.text` takes a backslash as an escape.


def fit_identifier(name: str, suffix: str = "") -> str:
    """Join a name and a suffix, shortened with a digest if they pass PostgreSQL's 63 bytes.

    PostgreSQL would silently cut a longer name, which could make two names equal.
    """
    if len((name + suffix).encode()) <= _MAX_IDENTIFIER_BYTES:
        return name + suffix
    tail = f"_{_digest(name)}{suffix}"
    return name.encode()[: _MAX_IDENTIFIER_BYTES - len(tail)].decode(errors="ignore") + tail


def _digest(name: str) -> str:
    return sha256(name.encode()).hexdigest()[:8]


class DialectSql(sa.ColumnElement[Any]):
    """Raw SQL for each database. Unlike in `sa.text`, a colon does not start a parameter."""

    inherit_cache = False

    def __init__(self, by_dialect: Mapping[str, str], reflected: str | None = None):
        self.by_dialect = by_dialect
        self.reflected = reflected  # How PostgreSQL spells a default that `=` cannot compare.


@compiles(DialectSql)
def _compile(element: DialectSql, compiler: SQLCompiler, **options: Any) -> str:
    dialect = compiler.dialect.name if compiler.dialect.name in DIALECTS else DIALECTS[0]
    # Alembic writes every check into a revision, even one that only the other database needs.
    sql = element.by_dialect.get(dialect, "1 = 1")
    if compiler.statement is element:  # Alembic compiles the expression alone, outside any DDL.
        # SQLAlchemy 2.0 would take a "%(name)s" inside a string for a parameter, and write "?".
        compiler.positional = False
        if "include_table" in options:  # The result goes into a revision, inside `sa.text`.
            return _COLON.sub(r"\\:", sql)
        if element.reflected and dialect == "postgresql":  # The result is compared as text.
            return element.reflected
    return str(compiler.post_process_text(sql))  # type: ignore[no-untyped-call]


def define_table(layout: Layout) -> sa.Table:
    """Build the SQLAlchemy table for a layout, in a MetaData of its own."""
    name, columns = layout.name, layout.columns
    # Names are always quoted: each database reserves words that SQLAlchemy does not list.
    return sa.Table(
        name,
        sa.MetaData(),
        sa.Column(HANDLE, sa.Text, primary_key=True, quote=True),
        *map(define_column, columns),
        sa.Column(REST, TYPES["json"], quote=True),
        *(check for column in columns for check in _define_checks(column)),
        *(sa.Index(index_name(name, index), *index, quote=True) for index in layout.indexes),
        comment=storable(layout.comment),
        quote=True,
    )


def define_column(column: Column) -> sa.Column[Any]:
    """Build one SQLAlchemy column, without its checks."""
    default = None
    if column.default is not None:
        literals = {dialect: literal(column, column.default, dialect) for dialect in DIALECTS}
        as_json = json_text(column.default).replace("'", "''")
        default = DialectSql(literals, f"'{as_json}'::json" if column.kind == "json" else None)
    return sa.Column(
        column.name,
        TYPES[column.kind],
        nullable=not column.not_null,
        server_default=default,
        comment=storable(column.comment),
        quote=True,
    )


def named_checks(column: Column, dialect: str) -> dict[str, str]:
    """Return the conditions of a column's CHECK constraints, by constraint name."""
    found = checks(column, dialect)
    return {fit_identifier(column.name, f"_{label}"): condition for label, condition in found}


def check_conditions(column: Column) -> dict[str, dict[str, str]]:
    """Return the conditions of a column's checks, by constraint name and then by dialect."""
    conditions: dict[str, dict[str, str]] = {}
    for dialect in DIALECTS:
        for name, condition in named_checks(column, dialect).items():
            conditions.setdefault(name, {})[dialect] = condition
    return conditions


def _define_checks(column: Column) -> list[sa.CheckConstraint]:
    # `conv` keeps a copy's naming convention from renaming a check that a migration must find.
    return [
        sa.CheckConstraint(DialectSql(by_dialect), name=conv(sa.quoted_name(name, True)))
        for name, by_dialect in check_conditions(column).items()
    ]


@sa.event.listens_for(sa.CheckConstraint, "after_parent_attach")
def _limit_to_its_dialects(check: sa.CheckConstraint, _: object) -> None:
    """Create a check only where it is needed. A copy by `to_metadata` would lose its `ddl_if`."""
    if isinstance(check.sqltext, DialectSql):
        check.ddl_if(dialect=tuple(check.sqltext.by_dialect))  # type: ignore[arg-type]


def index_name(table: str, columns: Sequence[str]) -> str:
    """Return the name of a table's index on these columns."""
    # Joined by underscores alone, (a_b, c) and (a, b_c) would share a name.
    return fit_identifier("_".join([table, *columns]), f"_{_digest(' '.join([table, *columns]))}")


def storable(comment: str | None) -> str | None:
    """Replace U+0000 in a comment, since PostgreSQL rejects it."""
    return comment and comment.replace("\0", "\ufffd")


@cache
def _dialect(name: str) -> sa.Dialect:
    return sa.make_url(f"{name}://").get_dialect()(paramstyle="named")  # type: ignore[call-arg]


def compiled(element: sa.ClauseElement, dialect_name: str) -> str:
    """Compile to plain SQL, in which no character is escaped for a driver's placeholders."""
    sql = str(element.compile(dialect=_dialect(dialect_name)))
    return sql.strip().replace(" \n", "\n").replace("\n\t", "\n    ")
