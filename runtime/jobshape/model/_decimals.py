"""Decides what a Decimal becomes in JSON, from the type of the field that it is given for."""

from __future__ import annotations

from decimal import Decimal
from functools import cache
from typing import Any, get_args, get_origin

from typing_extensions import TypeAliasType

from ._builder import _variants
from ._errors import Path
from ._properties import declared_properties, is_model, resolve_alias


class InexactDecimal(Exception):
    """A Decimal would not be read back as the same value. The message says what to do."""


def decimal_as_json(value: Decimal, annotation: Any, path: Path) -> float:
    """Convert a Decimal that is at `path` in a value of the type `annotation`.

    With an annotation of None, a Decimal counts as a number wherever it is.

    Raises:
        InexactDecimal: The field is not a number, or a float cannot hold the value.
    """
    if not value.is_finite():
        raise InexactDecimal("Input is not a finite number")
    types = {float} if annotation is None else _types_at(annotation, path)
    if Any in types:
        raise InexactDecimal(
            "Input is a Decimal where no type is declared, so it would be read back as a float; "
            "pass str(value) to keep its digits, or float(value)"
        )
    if str in types and types.isdisjoint((int, float)):
        raise InexactDecimal("Input is a Decimal, but the field is a string; pass str(value)")
    if Decimal(repr(float(value))) != value and not types.isdisjoint((int, float)):
        raise InexactDecimal(
            "Input is a Decimal that a float cannot hold exactly; round it with float(value)"
        )
    return float(value)


def _types_at(annotation: Any, path: Path) -> set[Any]:
    """Return the types that a value can have at a path, in any member of the unions on the way."""
    types = _members(annotation)
    for step in path:
        types = {
            member for each in types for inner in _below(each, step) for member in _members(inner)
        }
    return types


@cache
def _members(annotation: Any) -> set[Any]:
    return {
        member
        for each in _variants(annotation)
        for member in (_members(resolve_alias(each)) if isinstance(each, TypeAliasType) else [each])
    }


def _below(annotation: Any, step: str | int) -> tuple[Any, ...]:
    """Return the types of what a value of one type holds under a key or an index."""
    if annotation is Any:
        return (Any,)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if isinstance(step, int):
        if origin is tuple and ... not in arguments:
            return arguments[step : step + 1]
        return arguments[:1] if origin in (list, tuple) else ()
    if is_model(annotation):
        members = declared_properties(annotation)
        return (members.by_wire[step].annotation if step in members.by_wire else members.extras,)
    return arguments[1:] if origin is dict else ()
