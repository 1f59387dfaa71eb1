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
"""For each column of the result, the column that holds its values in each version that has one."""

_NUMBERS = {"integer", "wide integer", "number", "decimal"}
_CAST = "CAST({} AS TEXT)"
_BOOLEAN = "CASE WHEN {0} THEN 'true' WHEN NOT {0} THEN 'false' END"
# How each kind of cell becomes text, on PostgreSQL and on SQLite, whatever the session's settings.
_AS_TEXT: dict[Kind, tuple[str, str]] = {
    "text": ("{}", "{}"),
    "boolean": (_BOOLEAN, _BOOLEAN),
    "decimal": (_CAST, "trim({}, char(9, 32))"),
    "date": ("to_char(CAST({} AS TIMESTAMP), 'YYYY-MM-DD')", _CAST),
    "time": ("to_char({}, 'HH24:MI:SS.US')", _CAST),
    "date-time": (
        "to_char({} AT TIME ZONE 'UTC', 'YYYY-MM-DD\"T\"HH24:MI:SS.US\"Z\"')",
        "replace({}, ' ', 'T') || 'Z'",
    ),
    "timedelta": (
        (
            "CASE WHEN {0} < INTERVAL '0' THEN '-' ELSE '' END"
            " || 'PT' || abs(extract(epoch FROM {0})) || 'S'"
        ),
        (
            "CASE WHEN {0} < 0 THEN '-' ELSE '' END"
            " || 'PT' || (abs({0}) / 1000000) || printf('.%06dS', abs({0}) % 1000000)"
        ),
    ),
}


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


def _common(kinds: set[Kind]) -> Kind:
    """Return the kind of a column that can hold the values of columns of these kinds."""
    if len(kinds) == 1:
        return next(iter(kinds))
    if kinds <= _NUMBERS:
        return "number" if kinds == {"integer", "number"} else "decimal"
    return "json" if "json" in kinds else "text"


def _conversion(kind: Kind, kinds: set[Kind]) -> tuple[str, str]:
    """Return the SQL that gives a cell the common kind, on PostgreSQL and on SQLite."""
    common = _common(kinds)
    if len(kinds) == 1 or kind == "json":
        return "{}", "{}"
    if common == "number":
        return "CAST({} AS DOUBLE PRECISION)", "CAST({} AS REAL)"
    if common == "decimal":  # PostgreSQL rounds a double to 15 digits, unless it goes through text.
        return f"CAST({_CAST if kind == 'number' else '{}'} AS NUMERIC)", "CAST({} AS NUMERIC)"
    postgresql, sqlite = _AS_TEXT.get(kind, (_CAST, _CAST))
    if common == "text":
        return postgresql, sqlite
    if kind in ("boolean", "integer", "wide integer", "number"):
        return f"CAST({postgresql} AS JSON)", sqlite
    return f"to_json({postgresql})", f"nullif(json_quote({sqlite}), 'null')"


def _selects(
    layouts: Mapping[int, Layout], sources: Sources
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
            every = {kinds[each][column] for each, column in columns.items()}
            kind = TYPES[_common(every)]
            if len(every) > 1 and _common(every) == "decimal":
                kind = _SqliteNumeric().with_variant(DecimalNumeric(), "postgresql")
            sql = dict.fromkeys(DIALECTS, "NULL")
            if version in columns:
                forms = zip(
                    DIALECTS, _conversion(kinds[version][columns[version]], every), strict=True
                )
                sql = {each: form.format(f'{table}."{columns[version]}"') for each, form in forms}
            cells.append(_Cell(name, kind, sql))
        yield layout, cells


def versions_sql(
    layouts: Mapping[int, Layout], sources: Sources, dialect: str
) -> dict[str, list[str]]:
    """Map each table of `select_versions` to its SELECT list, for "postgresql" or "sqlite"."""
    return {
        f'"{layout.name}"': [f'{cell.sql[dialect]} AS "{cell.name}"' for cell in cells]
        for layout, cells in _selects(layouts, sources)
    }


def select_versions(layouts: Mapping[int, Layout], sources: Sources) -> sa.Subquery:
    """Combine the tables of a job's versions into one subquery. Generated code calls this.

    Args:
        layouts: The table of each version, by the version's number.
        sources: For each column of the result, its name in each version that has it.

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
        for layout, cells in _selects(layouts, sources)
    )
    return sa.union_all(*selects).subquery()
