"""Works out the type of the values that an `enum` or a `const` lists."""

from __future__ import annotations

from typing import Any

from jobshape_gen.describe.nodes import kind_of
from jobshape_gen.description import NULL, Array, Literals, Map, Shape, Variant, union


def shape_of_values(values: list[Any]) -> Shape:
    """Return the narrowest type that includes all the given JSON values."""
    return union(tuple(map(_variant, values)))


def _variant(value: Any) -> Variant:
    match kind := kind_of(value):
        case "null":
            return NULL
        case "array":
            items = tuple(shape_of_values([item]) for item in value)
            return Array(items, (), len(value), is_fixed=bool(value))
        case "object":
            return Map(shape_of_values(list(value.values())))
        case "fraction":
            return Literals("number", (value,))
    return Literals(kind, (int(value) if kind == "integer" else value,))
