"""Chooses each top-level property's column, with limits no stricter than the schema's."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from jobshape.codegen import INT64
from jobshape.table import Column, Kind
from pydantic import TypeAdapter, ValidationError

from jobshape_gen.describe.alternatives import Alternative, Terms, alternatives
from jobshape_gen.describe.members import Properties
from jobshape_gen.describe.nodes import Node, in_place
from jobshape_gen.description import (
    ANY,
    NULL,
    TYPED_STRINGS,
    Alias,
    Anything,
    Array,
    Field,
    Literals,
    Record,
    Scalar,
    Shape,
    Variant,
    unaliased,
)
from jobshape_gen.names import column_names

MAX_COLUMNS = 200

_KINDS: dict[str, Kind] = {
    "string": "text",
    "integer": "integer",
    "number": "number",
    "boolean": "boolean",
    "date-time": "date-time",
    "date": "date",
    "uuid": "uuid",
    "decimal": "decimal",
    "timedelta": "timedelta",
    "time": "time",
}
# A column of these kinds returns one spelling for each value, such as P1D for PT24H.
_RESPELLED: dict[Kind, type] = {"decimal": Decimal, "timedelta": timedelta, "time": time}
_WHOLE_OBJECT_KEYWORDS = {"const", "enum", "maxProperties", "propertyNames"}
_ANY_PROPERTY_KEYWORDS = {
    "additionalProperties",
    "minProperties",
    "patternProperties",
    "unevaluatedProperties",
}


def describe_columns(
    record: Record,
    properties: Properties,
    types: Mapping[str, Record | Alias],
    indexed: Collection[str],
) -> dict[str, Column]:
    """Return the column for each top-level property, by the property's JSON name.

    If there are more properties than columns allowed, the indexed ones are chosen first, and then
    the required ones.
    """
    ranked = sorted(
        record.fields, key=lambda field: (field.wire not in indexed, not field.required)
    )
    names = column_names(field.wire for field in ranked[:MAX_COLUMNS])
    interdependent = _interdependent_names(properties)
    columns = {}
    for field in record.fields:
        if field.wire in names:
            shape = unaliased(field.shape, types)
            terms = properties.terms(field.wire)
            column = _column(names[field.wire], field, shape, terms)
            if field.default and interdependent is not None and field.wire not in interdependent:
                column = _with_default(column, field.default.value, terms)
            columns[field.wire] = column
    return columns


def _column(name: str, field: Field, shape: Shape, terms: Terms) -> Column:
    variants = [each for each in shape if each != NULL]
    kind = _kind(variants)
    types = map(_json_type, shape or (NULL,)) if kind == "json" and shape != ANY else ()
    column = Column(
        name,
        kind,
        wire=None if field.wire == name else field.wire,
        not_null=field.required and NULL not in shape and Anything() not in shape,
        json_types=tuple(dict.fromkeys(types)) or None,
        comment=field.description,
    )
    listed = [each for each in variants if isinstance(each, Literals)]
    values = tuple(value for each in listed for value in each.values)
    # JSON text can spell a number in many ways, so a CHECK cannot list the allowed ones. Only small
    # integers are always stored with the same spelling.
    has_spellings = column.kind == "json" and any(
        each.kind == "number" or (each.kind == "integer" and max(map(abs, each.values)) >= 2**53)
        for each in listed
    )
    if listed and len(listed) == len(variants) and not has_spellings:
        is_wide = column.kind == "integer" and any(value not in INT64 for value in values)
        return replace(column, kind="wide integer" if is_wide else column.kind, enum=values)
    if column.kind == "integer":
        return _bound_integer(column, terms, field)
    if column.kind == "number":
        return _bound_number(column, terms)
    if column.kind == "text":
        return _bound_length(column, terms, "string", "Length")
    if variants and all(isinstance(each, Array) for each in variants):
        return _bound_length(column, terms, "array", "Items")
    return column


def _json_type(variant: Variant) -> str:
    if not isinstance(variant, Scalar | Literals):
        return "array" if isinstance(variant, Array) else "object"
    if variant.kind in ("integer", "number"):
        return "number"
    return variant.kind if variant.kind in ("boolean", "null") else "string"


def _kind(variants: list[Any]) -> Kind:
    kinds = {
        _KINDS[each.kind] if isinstance(each, Scalar | Literals) else "json" for each in variants
    }
    if len(kinds) == 1:
        return kinds.pop()
    if kinds == {"integer", "number"}:
        return "number"
    return "text" if kinds and kinds <= {"text", *TYPED_STRINGS} else "json"


class _Limit(NamedTuple):
    """An upper bound on a number. A lower bound is held as an upper bound on its negation."""

    value: float
    inclusive: bool


def _limit(terms: Terms, kinds: tuple[str, ...], sign: int) -> _Limit | None:
    """Return the upper (`sign` 1) or lower (`sign` -1) bound that every valid number meets."""
    inclusive, exclusive = (
        ("maximum", "exclusiveMaximum") if sign > 0 else ("minimum", "exclusiveMinimum")
    )

    def limits(alternative: Alternative, kind: str) -> Iterator[_Limit]:
        if values := alternative.values(kind):
            yield _Limit(max(sign * value for value in values), True)
        for atom in alternative.atoms:
            for keyword in (inclusive, exclusive):
                if keyword in atom.schema:
                    yield _Limit(sign * atom.schema[keyword], keyword == inclusive)

    tightest = [
        min(limits(alternative, kind), default=_Limit(math.inf, True))
        for kind in kinds
        for alternative in alternatives(terms, kind)
        if alternative.values(kind) != []
    ]
    loosest = max(tightest, default=None)
    return None if loosest is None or loosest.value == math.inf else loosest


def _bound_integer(column: Column, terms: Terms, field: Field) -> Column:
    def bound(sign: int) -> int | None:
        limit = _limit(terms, ("integer",), sign)
        if limit is None:
            return None
        value = limit.value
        return sign * (math.floor(value) if limit.inclusive else math.ceil(value) - 1)

    least, most = bound(-1), bound(1)
    asked = (least, most, field.default.value if field.default else None)
    is_wide = any(each is not None and int(each) not in INT64 for each in asked)
    return replace(
        column, kind="wide integer" if is_wide else "integer", minimum=least, maximum=most
    )


def _bound_number(column: Column, terms: Terms) -> Column:
    for sign, keyword in ((-1, "minimum"), (1, "maximum")):
        if limit := _limit(terms, ("integer", "fraction"), sign):
            # As a float, a large integer just inside an exclusive bound may round to the bound.
            inclusive = limit.inclusive or abs(limit.value) >= 2**53
            changes: dict[str, Any] = {
                keyword if inclusive else f"exclusive_{keyword}": sign * limit.value
            }
            column = replace(column, **changes)
    return column


def _bound_length(column: Column, terms: Terms, kind: str, suffix: str) -> Column:
    """Add length limits to a column. `suffix` is "Length" for strings and "Items" for arrays."""
    spans = []
    for alternative in alternatives(terms, kind):
        schemas = [atom.schema for atom in alternative.atoms]
        values = alternative.values(kind)
        if values is None:
            least = max((each.get(f"min{suffix}", 0) for each in schemas), default=0)
            most = min((each.get(f"max{suffix}", math.inf) for each in schemas), default=math.inf)
            spans.append((least, most))
        spans += ((len(value), len(value)) for value in values or ())
    least = min((span[0] for span in spans), default=0)
    most = max((span[1] for span in spans), default=math.inf)
    if (least, most) == (0, math.inf):
        return column
    return replace(
        column, min_length=int(least) or None, max_length=int(most) if most < 2**31 else None
    )


def _with_default(column: Column, value: Any, terms: Terms) -> Column:
    """Give a column a DEFAULT, unless the column would return another value or an invalid one."""
    read_back = column.decode(column.encode(value))
    round_trips = column.kind in ("date-time", "uuid") or read_back == value
    if not round_trips and column.kind in _RESPELLED:
        read = TypeAdapter[Any](_RESPELLED[column.kind]).validate_python
        with suppress(ValidationError):  # The default is past Python's range.
            round_trips = read(read_back) == read(value) and any(
                all(node.accepts(read_back) for node in term) for term in terms
            )
    return replace(column, default=value) if round_trips else column


def _interdependent_names(properties: Properties) -> set[str] | None:
    """Return the properties whose presence or value can make another property invalid.

    None means that any property can. Such properties get no DEFAULT in the table, because filling
    one in could make a stored input invalid.
    """
    conditional: dict[Node, None] = {}
    waiting = [node for atom in properties.atoms for node in atom.maybe + atom.under("not")]
    while waiting:
        fresh = [node for node in in_place(waiting) if node not in conditional]
        conditional |= dict.fromkeys(fresh)
        waiting = [negated for node in fresh for negated in node.under("not")]

    names: set[str] = set()
    for node in (*in_place(properties.atoms), *conditional):
        schema, sometimes = node.schema, node in conditional
        if schema.keys() & (
            _WHOLE_OBJECT_KEYWORDS | _ANY_PROPERTY_KEYWORDS if sometimes else _WHOLE_OBJECT_KEYWORDS
        ):
            return None
        names.update(schema.get("dependentRequired", ()), schema.get("dependentSchemas", ()))
        if sometimes:
            names.update(schema.get("properties", ()), schema.get("required", ()))
            names.update(*schema.get("dependentRequired", {}).values())
    return names
