"""Replacements for the keywords on which the validator can take more than linear time.

The validator compares numbers one pair at a time wherever their hashes collide, as those of large
integers do, and compares a value with each member of an `enum` that is not text. The replacements
give the same results by hashing. They exist only in the copy of the schema that is compiled.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from ._errors import REPLACEMENT_PREFIX, as_json, should_be, wrong_format
from ._patterns import compiled, is_regex

# Up to this many values, comparing them one by one is quicker than a call into Python.
_FEW = 16

# The validator hashes these values well. Larger numbers and nested arrays collide.
_HASHABLE = {
    "type": ["string", "number", "boolean", "null"],
    "minimum": -(2**53),
    "maximum": 2**53,
}
_QUICK_TO_COMPARE = _HASHABLE | {"type": ["string", "integer", "boolean", "null"]}
_FLAT_ITEMS = {
    "items": {"anyOf": [_HASHABLE, {"type": "object", "additionalProperties": _HASHABLE}]}
}
# The `not` keeps `items` from counting as evaluated for `unevaluatedItems`.
_UNIQUE_ITEMS = {
    "if": {"not": {"type": "array", "minItems": _FEW + 1, "not": _FLAT_ITEMS}},
    "then": {"uniqueItems": True},
    "else": {f"{REPLACEMENT_PREFIX}uniqueItems": True},
}


def with_bounded_keywords(schema: dict[str, Any]) -> dict[str, Any]:
    """Return one schema object with its slow keywords replaced. Subschemas keep their pointers."""
    schema = dict(schema)
    if schema.get("uniqueItems") is True:
        del schema["uniqueItems"]
        schema["allOf"] = [*schema.get("allOf", ()), _UNIQUE_ITEMS]
    compared = sum(not isinstance(value, str) for value in schema.get("enum", ()))
    if compared > 2:
        values = schema.pop("enum")
        check: dict[str, Any] = {f"{REPLACEMENT_PREFIX}enum": values}
        if compared <= _FEW:
            check = {"if": _QUICK_TO_COMPARE, "then": {"enum": values}, "else": check}
        schema["allOf"] = [*schema.get("allOf", ()), check]
    if schema.get("format") == "regex":
        schema[f"{REPLACEMENT_PREFIX}format"] = schema.pop("format")
    if "pattern" in schema and not compiled(schema["pattern"]).is_linear:
        schema[f"{REPLACEMENT_PREFIX}pattern"] = schema.pop("pattern")
    return schema


def needs_budget(schema: dict[str, Any]) -> bool:
    """Return whether one schema object has a keyword that uses the pattern budget."""
    patterns = [schema.get("pattern", ""), *schema.get("patternProperties", ())]
    return schema.get("format") == "regex" or not all(compiled(p).is_linear for p in patterns)


def without_budgeted_keywords(schema: dict[str, Any]) -> dict[str, Any]:
    """Return one schema object without anything that can depend on the pattern budget.

    Keywords that negate a subschema go too, so the result accepts all that the original accepts.
    """
    dropped = {"not", "oneOf", "if", "then", "else", "maxContains"}
    dropped |= {"unevaluatedItems", "unevaluatedProperties"}
    if needs_budget(schema):
        dropped |= {"pattern", "format", "patternProperties", "additionalProperties"}
    return {keyword: value for keyword, value in schema.items() if keyword not in dropped}


def equality_key(value: Any) -> Hashable:
    """Return a key that is equal for exactly those values that JSON Schema calls equal.

    Numbers become text, because Python has `True == 1`, and because an input can choose integers
    whose hashes collide.
    """
    if isinstance(value, str | bool) or value is None:
        return value
    if isinstance(value, dict):
        return frozenset([(name, equality_key(item)) for name, item in value.items()])
    if isinstance(value, list | tuple):
        return "array", *map(equality_key, value)
    if isinstance(value, float) and not value.is_integer():
        return "number", value.hex()
    return "number", hex(int(value))


class _UniqueItems:
    def __init__(self, parent_schema: dict[str, Any], value: Any, schema_path: list[str | int]):
        pass

    def validate(self, instance: Any) -> None:
        if len(set(map(equality_key, instance))) < len(instance):
            raise ValueError("Input has non-unique elements")


class _Enum:
    def __init__(self, parent_schema: dict[str, Any], value: Any, schema_path: list[str | int]):
        self._keys = set(map(equality_key, value))
        self._message = should_be(map(as_json, value))

    def validate(self, instance: Any) -> None:
        if equality_key(instance) not in self._keys:
            raise ValueError(self._message)


class _Pattern:
    def __init__(self, parent_schema: dict[str, Any], value: Any, schema_path: list[str | int]):
        self._pattern = compiled(value)
        self._max_length = parent_schema.get("maxLength", float("inf"))

    def validate(self, instance: Any) -> None:
        # A string that is too long already fails this schema, so matching it would be wasted.
        is_checked = isinstance(instance, str) and len(instance) <= self._max_length
        if is_checked and not self._pattern.matches(instance):
            raise ValueError(f'Input does not match "{self._pattern.source}"')


class _RegexFormat:
    def __init__(self, parent_schema: dict[str, Any], value: Any, schema_path: list[str | int]):
        self._max_length = parent_schema.get("maxLength", float("inf"))

    def validate(self, instance: Any) -> None:
        is_checked = isinstance(instance, str) and len(instance) <= self._max_length
        if is_checked and not is_regex(instance):
            raise ValueError(wrong_format("regex"))


BOUNDED_KEYWORDS: dict[str, Any] = {
    f"{REPLACEMENT_PREFIX}format": _RegexFormat,
    f"{REPLACEMENT_PREFIX}uniqueItems": _UniqueItems,
    f"{REPLACEMENT_PREFIX}enum": _Enum,
    f"{REPLACEMENT_PREFIX}pattern": _Pattern,
}
