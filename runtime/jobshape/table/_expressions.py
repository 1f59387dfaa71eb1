"""A column's DEFAULT and CHECK expressions, as SQL text for each database."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from jobshape.table._column import Column, interval_text
from jobshape.table._sortable import sortable_check, sortable_text
from jobshape.table._types import json_text

CHECK_LABELS = ("type", "enum", "range", "length")

_CONTROL = re.compile("([\x00-\x1f\x7f\x85\u2028\u2029])")
_DAY = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"
_SQLITE_JSON_TYPES = {
    "string": "'text'",
    "number": "'integer', 'real'",
    "boolean": "'true', 'false'",
}


def literal(column: Column, value: Any, dialect: str) -> str:
    """Return the SQL literal of the cell that stores a JSON value."""
    cell = column.encode(value)
    sqlite = dialect == "sqlite"
    match column.kind:
        case "boolean":
            return str(int(cell)) if sqlite else str(cell).lower()
        case "integer":
            return str(cell)
        case "wide integer":
            return f"'{cell}'" if sqlite else str(cell)
        case "number":
            return _sqlite_double(cell) if sqlite else repr(cell)
        case "decimal":
            return text(sortable_text(cell), dialect) if sqlite else f"{cell:f}"
        case "timedelta":
            return str(cell // timedelta.resolution) if sqlite else f"'{interval_text(cell)}'"
        case "time":
            return f"'{cell.isoformat('microseconds')}'"
        case "json":
            return text(json_text(cell), dialect)
    if isinstance(cell, datetime):
        return f"'{(cell.replace(tzinfo=None) if sqlite else cell).isoformat(' ', 'microseconds')}'"
    return text(str(cell), dialect)


def text(value: str, dialect: str) -> str:
    """Quote a string for SQL. Control characters are escaped, so that no editor can alter them."""
    quoted = value.replace("'", "''")
    if dialect == "sqlite":
        spelled = _CONTROL.sub(lambda found: f"' || char({ord(found[0])}) || '", quoted)
        if spelled.count(" || char(") > 400:  # SQLite limits an expression's depth.
            return f"(CAST(x'{value.encode().hex()}' AS TEXT))"
        return f"'{quoted}'" if spelled == quoted else f"('{spelled}')"
    escaped = _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", quoted.replace("\\", "\\\\"))
    return f"'{quoted}'" if escaped == quoted else f"E'{escaped}'"


def _sqlite_double(number: float) -> str:
    """Write a float as exact arithmetic, since SQLite can misread a long decimal's last bit."""
    if abs(number) < 2**53 and Decimal(repr(number)) % Decimal("0.0001") == 0:
        return repr(number)
    numerator, denominator = Decimal(repr(number)).as_integer_ratio()
    if max(abs(numerator), denominator) < 2**53:
        return f"({numerator}.0 / {denominator})"
    numerator, denominator = number.as_integer_ratio()
    operator, power = "/", denominator.bit_length() - 1
    if denominator == 1:
        operator, power = "*", abs(numerator).bit_length() - 53
        numerator >>= power
    steps = "".join(f" {operator} (1 << {min(62, left)})" for left in range(power, 0, -62))
    return f"({numerator}.0{steps})"


def checks(column: Column, dialect: str) -> Iterator[tuple[str, str]]:
    """Yield the label and the condition of each CHECK constraint of a column."""
    name, sqlite = f'"{column.name}"', dialect == "sqlite"
    if kind := _kind_check(column, name, sqlite):
        yield "type", kind
    if column.enum is not None:
        # Sorting means that reordering an enum does not change its constraint.
        cells = sorted({literal(column, value, dialect) for value in column.enum})
        subject = f"CAST({name} AS TEXT)" if column.kind == "json" and not sqlite else name
        yield "enum", f"{subject} IN ({', '.join(cells)})"

    limits = {
        ">=": column.minimum,
        ">": column.exclusive_minimum,
        "<=": column.maximum,
        "<": column.exclusive_maximum,
    }
    bounds = [
        _compare_digits(name, operator, int(limit))
        if sqlite and column.kind == "wide integer"
        else f"{name} {operator} {literal(column, limit, dialect)}"
        for operator, limit in limits.items()
        if limit is not None
    ]
    if bounds:
        yield "range", " AND ".join(bounds)

    length = f"json_array_length({name})" if column.kind == "json" else f"length({name})"
    lengths = [
        f"{length} {operator} {limit}"
        for operator, limit in ((">=", column.min_length), ("<=", column.max_length))
        if limit is not None
    ]
    if lengths:
        yield "length", " AND ".join(lengths)


def _kind_check(column: Column, name: str, sqlite: bool) -> str | None:
    """Return a condition for what the SQL type does not enforce. In SQLite, even 'abc' >= 1."""
    if column.kind == "json":
        return _json_check(column.json_types, name, sqlite)
    if not sqlite:
        return {
            "number": f"abs({name}) < 'Infinity'",  # NaN counts as greater than Infinity.
            "wide integer": f"{name} = trunc({name})",
            "decimal": f"{name} <> 'NaN' AND CAST({name} AS TEXT) NOT LIKE '%Infinity'",
        }.get(column.kind)
    return {
        "date": f"{name} GLOB '{_DAY}'",
        "date-time": f"{name} GLOB '{_DAY}*'",
        "uuid": f"{name} GLOB '????????-????-????-????-????????????'",
        "decimal": sortable_check(name),
        "timedelta": f"typeof({name}) IN ('integer', 'null')",
        "time": f"{name} GLOB '[0-2][0-9]:[0-5][0-9]:[0-5][0-9].{'[0-9]' * 6}'",
        "boolean": f"{name} IN (0, 1)",
        "integer": f"typeof({name}) IN ('integer', 'null')",
        "number": f"typeof({name}) IN ('real', 'null') AND abs({name}) < 9e999",
        "wide integer": (
            f"{name} = '0' OR (({name} GLOB '[1-9]*' OR {name} GLOB '-[1-9]*')"
            f" AND {name} NOT GLOB '?*[^0-9]*')"
        ),
    }.get(column.kind)


def _json_check(types: tuple[str, ...] | None, name: str, sqlite: bool) -> str | None:
    if types is None:
        return f"{name} IS NULL OR json_valid({name})" if sqlite else None
    names = ", ".join(
        _SQLITE_JSON_TYPES.get(each, f"'{each}'") if sqlite else f"'{each}'"
        for each in sorted(types)
    )
    if sqlite:  # json_type raises on text that is not JSON.
        return f"{name} IS NULL OR (json_valid({name}) AND json_type({name}) IN ({names}))"
    return f"json_typeof({name}) IN ({names})"


def _compare_digits(name: str, operator: str, limit: int) -> str:
    """Compare an integer held as text: by sign, then by length, then digit by digit."""
    negative = limit < 0
    outward = operator.startswith("<") == negative  # The bound keeps values away from zero.
    order = operator.translate(str.maketrans("<>", "><")) if negative else operator
    digits = f"(length({name}), {name}) {order} ({len(str(limit))}, '{limit}')"
    same_sign = f"{name} {'' if negative else 'NOT '}LIKE '-%'"
    return f"({same_sign} AND {digits})" if outward else f"(NOT ({same_sign}) OR {digits})"
