"""SQL's IN for lists of any length. Both databases limit how many parameters a statement has."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql import operators, visitors
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.types import NullType, TypeEngine

MAX_PLAIN_VALUES = 500  # A longer list is packed into one parameter.

_MIN_EXPONENT, _MAX_EXPONENT = -1074, 971  # The range when a double is integer * 2**exponent.
_MAX_SHIFT = 62  # SQLite shifts signed 64-bit integers.


def is_one_of(left: sa.ColumnElement[Any], values: Sequence[Any]) -> sa.ColumnElement[bool]:
    """Return the equivalent of `left.in_(values)`."""
    if len(values) <= MAX_PLAIN_VALUES:
        return left.in_(values)
    return _PackedIn(left, values, left.type)


def with_packed_lists(condition: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
    """Return a copy of a caller's condition in which each long IN or NOT IN list is packed."""

    def replace(element: Any, **_: Any) -> Any:
        if not (
            isinstance(element, sa.BinaryExpression)
            and element.operator in (operators.in_op, operators.not_in_op)
            and isinstance(element.right, sa.BindParameter)
            and not isinstance(element.left, sa.Tuple)
            and len(values := element.right.effective_value or ()) > MAX_PLAIN_VALUES
        ):
            return None
        packed = _PackedIn(element.left, values, element.right.type)
        return packed if element.operator is operators.in_op else ~packed

    copy: sa.ColumnElement[bool] = visitors.replacement_traverse(condition, {}, replace)
    return copy


class _PackedIn(sa.ColumnElement[bool]):
    inherit_cache = False  # The values are bound while the statement is compiled.

    def __init__(self, left: sa.ColumnElement[Any], values: Sequence[Any], kind: TypeEngine[Any]):
        self.left, self.values, self.kind = left, values, kind


@compiles(_PackedIn)
def _compile(element: _PackedIn, compiler: SQLCompiler, **options: Any) -> str:
    dialect = compiler.dialect
    convert = element.kind.dialect_impl(dialect).bind_processor(dialect)
    cells = list(map(convert, element.values) if convert else element.values)
    pack = _for_sqlite if dialect.name == "sqlite" else _for_postgresql
    return f"({compiler.process(pack(element.left, cells), **options)})"


def _for_postgresql(left: sa.ColumnElement[Any], cells: list[Any]) -> sa.ColumnElement[bool]:
    """Send an array literal without a type, which the server reads as the type of `left`."""
    escaped = (
        "NULL" if cell is None else '"' + str(cell).replace("\\", "\\\\").replace('"', '\\"') + '"'
        for cell in cells
    )
    array = sa.bindparam(None, "{" + ",".join(escaped) + "}", type_=NullType())
    return left.bool_op("=")(sa.func.any(array))


def _for_sqlite(left: sa.ColumnElement[Any], cells: list[Any]) -> sa.ColumnElement[bool]:
    """Send JSON arrays, and bind separately the rare values that SQLite's JSON would change."""
    plain, floats, others = [], [], set()
    for cell in cells:
        if isinstance(cell, float) and math.isfinite(cell):
            floats.append(cell)
        elif isinstance(cell, int) or (isinstance(cell, str) and "\0" not in cell):
            plain.append(cell)
        else:
            others.add(cell)
    parts = [left.in_(sa.select(_json_items(plain)))] if plain else []
    if floats:
        parts.append(left.in_(_select_floats(floats)))
    if others:
        parts.append(left.in_([sa.literal(cell, NullType()) for cell in others]))
    return sa.or_(*parts)


def _json_items(items: list[Any]) -> sa.ColumnElement[Any]:
    text = sa.literal(json.dumps(items, ensure_ascii=False, separators=(",", ":")), sa.Text)
    return sa.func.json_each(text).table_valued("value").c.value


def _select_floats(numbers: list[float]) -> sa.Select[Any]:
    """Rebuild each number from integers, since SQLite can misread a decimal's last digit."""
    triples = []
    for number in numbers:
        exponent = max(math.frexp(number)[1] - 53, _MIN_EXPONENT)
        mantissa = int(math.ldexp(number, -exponent))
        triples.append((mantissa, *divmod(exponent - _MIN_EXPONENT, _MAX_SHIFT)))
    item = _json_items(triples)
    integer, step, shift = (sa.func.json_extract(item, f"$[{index}]") for index in range(3))
    exponents = range(_MIN_EXPONENT, _MAX_EXPONENT + 1, _MAX_SHIFT)
    scale = sa.case({n: math.ldexp(1, each) for n, each in enumerate(exponents)}, value=step)
    return sa.select(sa.cast(integer, sa.Double) * sa.literal(1).bitwise_lshift(shift) * scale)
