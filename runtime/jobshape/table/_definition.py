"""The SQLAlchemy table for a list of columns, and the DDL that creates it."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from functools import cache, partial
from hashlib import sha256
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.schema import CreateIndex, CreateTable, conv
from sqlalchemy.sql.compiler import DDLCompiler, SQLCompiler

from jobshape.table._column import HANDLE, REST, Column
from jobshape.table._expressions import checks, literal, text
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
        *map(_define_column, columns),
        sa.Column(REST, TYPES["json"], quote=True),
        *(check for column in columns for check in _define_checks(column)),
        *(sa.Index(_index_name(name, index), *index, quote=True) for index in layout.indexes),
        comment=_storable(layout.comment),
        quote=True,
    )


def _define_column(column: Column) -> sa.Column[Any]:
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
        comment=_storable(column.comment),
        quote=True,
    )


def named_checks(column: Column, dialect: str) -> dict[str, str]:
    """Return the conditions of a column's CHECK constraints, by constraint name."""
    found = checks(column, dialect)
    return {fit_identifier(column.name, f"_{label}"): condition for label, condition in found}


def _define_checks(column: Column) -> list[sa.CheckConstraint]:
    conditions: dict[str, dict[str, str]] = {}
    for dialect in DIALECTS:
        for name, condition in named_checks(column, dialect).items():
            conditions.setdefault(name, {})[dialect] = condition
    # `to_metadata` copies a `_create_rule`, but loses a `ddl_if`. `conv` keeps the copy's naming
    # convention from renaming a check that a later migration must find.
    return [
        sa.CheckConstraint(
            DialectSql(by_dialect),
            name=conv(sa.quoted_name(name, True)),
            _create_rule=partial(_is_among, tuple(by_dialect)),
        )
        for name, by_dialect in conditions.items()
    ]


def _is_among(dialects: Collection[str], compiler: DDLCompiler) -> bool:
    return compiler.dialect.name in dialects


def _index_name(table: str, columns: Sequence[str]) -> str:
    # Joined by underscores alone, (a_b, c) and (a, b_c) would share a name.
    return fit_identifier("_".join([table, *columns]), f"_{_digest(' '.join([table, *columns]))}")


def _storable(comment: str | None) -> str | None:
    return comment and comment.replace("\0", "\ufffd")


@cache
def _dialect(name: str) -> sa.Dialect:
    return sa.make_url(f"{name}://").get_dialect()(paramstyle="named")  # type: ignore[call-arg]


def compiled(element: sa.ClauseElement, dialect_name: str) -> str:
    """Compile to plain SQL, in which no character is escaped for a driver's placeholders."""
    sql = str(element.compile(dialect=_dialect(dialect_name)))
    return sql.strip().replace(" \n", "\n").replace("\n\t", "\n    ")


def index_statements(table: sa.Table, dialect: str) -> dict[str, str]:
    """Return the CREATE INDEX statement of each index, by the index's name."""
    found = {str(index.name): compiled(CreateIndex(index), dialect) for index in table.indexes}
    return dict(sorted(found.items()))


def comments_of(table: sa.Table, dialect: str) -> dict[str, str]:
    """Map each subject of a `COMMENT ON` statement to its comment, as a SQL literal."""
    comments = {f'TABLE "{table.name}"': table.comment} | {
        f'COLUMN "{table.name}"."{column.name}"': column.comment for column in table.columns
    }
    wanted = comments.items() if dialect == "postgresql" else ()
    return {subject: text(comment, dialect) for subject, comment in wanted if comment}


def create_statements(table: sa.Table, dialect: str) -> list[str]:
    """Return the statements that create a table and its indexes on "postgresql" or "sqlite"."""
    return [
        compiled(CreateTable(table), dialect),
        *index_statements(table, dialect).values(),
        *(f"COMMENT ON {each} IS {sql}" for each, sql in comments_of(table, dialect).items()),
    ]
