"""One SELECT over the tables of all a job's versions, as plain SQL and for SQLAlchemy."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.types import TypeDecorator, TypeEngine

from jobshape.table._column import HANDLE, Kind
from jobshape.table._definition import DIALECTS, DialectSql, define_table
from jobshape.table._layout import Layout
from jobshape.table._types import TYPES, DecimalNumeric

VERSION = "_version"

Sources = Mapping[str, Mapping[int, str]]
"""Maps each column of the query over all versions to its source column, by version number."""

Conversions = Mapping[str, tuple[Kind, Mapping[Kind, tuple[str, str]]]]
"""Maps each column whose kind differs between versions to its kind in the result and its casts.

A cast converts one other kind. It is a pair of SQL templates, for PostgreSQL and for SQLite, in
which `{}` stands for the column.
"""


class _SqliteNumeric(TypeDecorator[Decimal]):
    """A Decimal that SQLite holds as an integer or a float."""

    impl = sa.types.NullType
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> Any:
        return float(value) if isinstance(value, Decimal) else value

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> Decimal | None:
        return None if value is None else Decimal(str(value))


class _Cell(NamedTuple):
    """One column of one version's SELECT."""

    name: str
    type: TypeEngine[Any]
    sql: dict[str, str]  # By dialect.


def cells_by_version(
    layouts: Mapping[int, Layout], sources: Sources, conversions: Conversions
) -> Iterator[tuple[Layout, list[_Cell]]]:
    """Yield each version's cells. The latest is first, since it gives NULLs their types."""
    kinds = {v: {each.name: each.kind for each in layouts[v].columns} for v in layouts}
    for version, layout in sorted(layouts.items(), reverse=True):
        # Unless its table is named, SQLite reads the quoted name of a missing column as a string.
        table = f'"{layout.name}"'
        cells = [
            _Cell(HANDLE, sa.Text(), dict.fromkeys(DIALECTS, f'{table}."{HANDLE}"')),
            _Cell(VERSION, sa.Integer(), dict.fromkeys(DIALECTS, str(version))),
        ]
        for name, columns in sources.items():
            latest = max(columns)
            common, forms = conversions.get(name, (kinds[latest][columns[latest]], {}))
            kind = TYPES[common]
            if name in conversions and common == "decimal":
                kind = _SqliteNumeric().with_variant(DecimalNumeric(), "postgresql")
            sql = dict.fromkeys(DIALECTS, "NULL")
            if own := columns.get(version):
                pair = zip(DIALECTS, forms.get(kinds[version][own], ("{}", "{}")), strict=True)
                sql = {dialect: form.format(f'{table}."{own}"') for dialect, form in pair}
            cells.append(_Cell(name, kind, sql))
        yield layout, cells


def select_versions(
    layouts: Mapping[int, Layout], sources: Sources, conversions: Conversions | None = None
) -> sa.Subquery:
    """Combine the tables of a job's versions into one subquery. Generated code calls this.

    Args:
        layouts: The table of each version, by the version's number.
        sources: For each column of the result, its name in each version that has it.
        conversions: How to convert each column whose type has changed.

    Returns:
        A subquery with the columns `_handle`, `_version` and those of `sources`. A column whose
        type has changed gets one that holds the values of every version.
    """
    selects = (
        sa.select(
            *(
                sa.type_coerce(DialectSql(cell.sql), cell.type).label(
                    sa.quoted_name(cell.name, True)
                )
                for cell in cells
            )
        ).select_from(define_table(layout))
        for layout, cells in cells_by_version(layouts, sources, conversions or {})
    )
    return sa.union_all(*selects).subquery()
