"""Decides whether code that was generated from an older result schema can read newer results."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from jobshape.codegen import RESULT, rewrite

from jobshape_gen.compare.compatibility import SchemaPair, Verdict
from jobshape_gen.describe.nodes import CLOSING

ANY_RESULT = {"type": "object", "required": [RESULT]}
"""The holder of a result that has no schema."""

# A branch that has only these keywords cannot be, or hold, a closed object.
_TESTS = {"required", "const", "enum", "minimum", "maximum", "multipleOf", "pattern", "format"}


def reader_verdict(old: Mapping[str, Any], new: Mapping[str, Any]) -> Verdict:
    """Search for a value of the `new` holder that a reader of the `old` one cannot give its type.

    A reader drops the fields that it does not know, so those break nothing.
    """
    if SchemaPair(new, old).verdict().kind == "compatible":
        return Verdict("compatible")
    return SchemaPair(new, rewrite(old, _opened)).verdict()


def _opened(schema: dict[str, Any]) -> dict[str, Any]:
    opened = {k: v for k, v in schema.items() if not (k in CLOSING and v is False)}
    for keyword in opened.keys() & {"properties", "patternProperties"}:
        opened[keyword] = {k: True if v is False else v for k, v in opened[keyword].items()}
    # Once they are open, several branches may accept one object.
    if any(isinstance(each, dict) and each.keys() - _TESTS for each in opened.get("oneOf", ())):
        branches = {"anyOf": opened.pop("oneOf")}
        opened |= {"allOf": [*opened.get("allOf", ()), branches]} if "anyOf" in opened else branches
    return opened
