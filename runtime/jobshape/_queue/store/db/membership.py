"""SQL's IN for lists of any length. Both databases limit how many parameters a statement has."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql import operators, visitors
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.types import TypeEngine

from jobshape._queue.store import dialects

MAX_PLAIN_VALUES = 500  # A longer list is packed into one parameter.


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

    def get_children(self, **_: Any) -> list[sa.ColumnElement[Any]]:
        return [self.left]


@compiles(_PackedIn)
def _compile(element: _PackedIn, compiler: SQLCompiler, **options: Any) -> str:
    dialect = compiler.dialect
    convert = element.kind.dialect_impl(dialect).bind_processor(dialect)
    cells = list(map(convert, element.values) if convert else element.values)
    packed = dialects.BY_NAME[dialect.name].is_in_packed(element.left, cells)
    return f"({compiler.process(packed, **options)})"
