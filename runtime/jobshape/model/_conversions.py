"""Decides what a Decimal, timedelta or time becomes in JSON, from the type of its field."""

from __future__ import annotations

from datetime import time, timedelta
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any, get_args, get_origin

from typing_extensions import TypeAliasType

from ._errors import Path
from ._properties import declared_properties, is_model, resolve_alias, variants_of
from ._spelling import spell

FIELD_DEPENDENT = (Decimal, timedelta, time)
_NUMBER = frozenset({float})


class InexactValue(Exception):
    """A value would not be read back as the same value. The message says what to do."""


def as_json_for(value: Decimal | timedelta | time, annotation: Any, path: Path) -> Any:
    """Convert a value that is at `path` in a value of the type `annotation`.

    With an annotation of None, a Decimal counts as a number wherever it is, and the other two types
    are rejected. Ledger fingerprints depend on that.

    Raises:
        InexactValue: The field does not have the value's type, and is not a number that holds it.
    """
    kind: type = Decimal
    if not isinstance(value, Decimal):
        kind = time if isinstance(value, time) else timedelta
    elif not value.is_finite():
        raise InexactValue("Input is not a finite number")
    types = _NUMBER if annotation is None else _types_at(annotation, path)
    if kind in types:
        if isinstance(value, time) and value.tzinfo and value.utcoffset() is None:
            raise InexactValue("Input has a time zone with no fixed offset; use datetime.timezone")
        return spell(value)

    given, x_type = f"Input is a {kind.__name__}", f'"x-type": "{kind.__name__.lower()}"'
    as_text = "str(value)" if kind is Decimal else "text"
    if Any in types:
        raise InexactValue(
            f"{given} where no type is declared, so it would not be read back as one; "
            f"declare a string with {x_type}, or pass {as_text}"
        )
    is_number = kind is Decimal and not types.isdisjoint((int, float))
    if str in types and not is_number:
        raise InexactValue(
            f"{given}, but the field is a plain string; add {x_type} to it, or pass {as_text}"
        )
    if not isinstance(value, Decimal):
        if annotation is None:
            raise InexactValue(f"{given}, which JSON cannot hold")
        raise InexactValue(f"{given}, which needs a string field with {x_type}")
    if is_number and Decimal(repr(float(value))) != value:
        raise InexactValue(
            f"{given} that a float cannot hold exactly; round it with float(value), "
            f"or make the field a string with {x_type}"
        )
    return float(value)


@lru_cache(maxsize=4096)
def _types_at(annotation: Any, path: Path) -> frozenset[Any]:
    """Return the types that a value can have at a path, in any member of the unions on the way."""
    if not path:
        return _members(annotation)
    held = (inner for each in _types_at(annotation, path[:-1]) for inner in _below(each, path[-1]))
    return frozenset(member for inner in held for member in _members(inner))


@cache
def _members(annotation: Any) -> frozenset[Any]:
    return frozenset(
        member
        for each in variants_of(annotation)
        for member in (_members(resolve_alias(each)) if isinstance(each, TypeAliasType) else [each])
    )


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
