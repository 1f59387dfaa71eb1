"""The SQLAlchemy table for a list of columns, and the DDL that creates it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.schema import CreateIndex, CreateTable
from sqlalchemy.sql.compiler import SQLCompiler

from jobshape.table._column import HANDLE, REST, Column
from jobshape.table._expressions import checks, literal, text
from jobshape.table._types import TYPES

DIALECTS = ("postgresql", "sqlite")
_MAX_IDENTIFIER_BYTES = 63


def fit_identifier(name: str, suffix: str = "") -> str:
    """PostgreSQL silently cuts a long name, which could make two names one."""
    if len((name + suffix).encode()) <= _MAX_IDENTIFIER_BYTES:
        return name + suffix
    tail = f"_{_digest(name)}{suffix}"
    return name.encode()[: _MAX_IDENTIFIER_BYTES - len(tail)].decode(errors="ignore") + tail


def _digest(name: str) -> str:
    return sha256(name.encode()).hexdigest()[:8]


class _Sql(sa.ColumnElement[Any]):
    """SQL that differs by database, and in which a colon is no parameter."""

    inherit_cache = False

    def __init__(self, by_dialect: Mapping[str, str]):
        self.by_dialect = by_dialect


@compiles(_Sql)
def _compile(element: _Sql, compiler: SQLCompiler, **_: Any) -> str:
    sql = element.by_dialect.get(compiler.dialect.name) or next(iter(element.by_dialect.values()))
    return str(compiler.post_process_text(sql))  # type: ignore[no-untyped-call]


def define_table(
    name: str,
    columns: Sequence[Column],
    indexes: Sequence[Sequence[str]] = (),
    comment: str | None = None,
) -> sa.Table:
    # Names are always quoted: each database reserves words that SQLAlchemy does not list.
    return sa.Table(
        name,
        sa.MetaData(),
        sa.Column(HANDLE, sa.Text, primary_key=True, quote=True),
        *map(_define_column, columns),
        sa.Column(REST, TYPES["json"], quote=True),
        *(check for column in columns for check in _define_checks(column)),
        *(sa.Index(_index_name(name, index), *index, quote=True) for index in indexes),
        comment=_storable(comment),
        quote=True,
    )


def _define_column(column: Column) -> sa.Column[Any]:
    default = None
    if column.default is not None:
        default = _Sql({dialect: literal(column, column.default, dialect) for dialect in DIALECTS})
    return sa.Column(
        column.name,
        TYPES[column.kind],
        nullable=not column.not_null,
        server_default=default,
        comment=_storable(column.comment),
        quote=True,
    )


def _define_checks(column: Column) -> list[sa.CheckConstraint]:
    conditions: dict[str, dict[str, str]] = {}
    for dialect in DIALECTS:
        for label, condition in checks(column, dialect):
            conditions.setdefault(label, {})[dialect] = condition
    return [
        sa.CheckConstraint(
            _Sql(by_dialect), name=sa.quoted_name(fit_identifier(column.name, f"_{label}"), True)
        ).ddl_if(dialect=tuple(by_dialect))  # type: ignore[arg-type]
        for label, by_dialect in conditions.items()
    ]


def _index_name(table: str, columns: Sequence[str]) -> str:
    # Joined by underscores alone, (a_b, c) and (a, b_c) would share a name.
    return fit_identifier("_".join([table, *columns]), f"_{_digest(' '.join([table, *columns]))}")


def _storable(comment: str | None) -> str | None:
    return comment and comment.replace("\0", "\ufffd")


def create_statements(table: sa.Table, dialect_name: str) -> list[str]:
    """The DDL, to be run as it is: no driver's placeholders are escaped in it."""
    dialect = sa.make_url(f"{dialect_name}://").get_dialect()(paramstyle="named")  # type: ignore[call-arg]
    indexes = sorted(table.indexes, key=lambda index: str(index.name))
    creates: list[sa.schema.BaseDDLElement] = [CreateTable(table), *map(CreateIndex, indexes)]
    statements = [
        str(each.compile(dialect=dialect)).strip().replace(" \n", "\n").replace("\n\t", "\n    ")
        for each in creates
    ]
    if dialect.supports_comments:
        comments = {f'TABLE "{table.name}"': table.comment} | {
            f'COLUMN "{table.name}"."{column.name}"': column.comment for column in table.columns
        }
        statements += (
            f"COMMENT ON {subject} IS {text(comment, dialect_name)}"
            for subject, comment in comments.items()
            if comment
        )
    return statements
