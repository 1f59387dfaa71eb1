"""Classifies the functions in a Pydantic core schema as constraints, helpers or validators."""

from __future__ import annotations

import math
from collections import Counter, OrderedDict
from functools import partial
from inspect import getclosurevars
from operator import attrgetter
from typing import Any

import annotated_types

BOUNDS = {
    "ge": "minimum",
    "gt": "exclusiveMinimum",
    "le": "maximum",
    "lt": "exclusiveMaximum",
    "multiple_of": "multipleOf",
}
LENGTHS = {"min_length": "min", "max_length": "max"}

_TEXT_STEP = "apply_known_metadata.<locals>._apply_constraint_with_incompatibility_info"
# These functions of Pydantic's check nothing beyond the JSON Schema. Any other function counts as a
# validator.
_HARMLESS = {
    "GenerateSchema._literal_schema.<locals>.<lambda>",
    "GenerateSchema._path_schema.<locals>.path_validator",
    "Secret.__get_pydantic_core_schema__.<locals>.<lambda>",
    "SecretBytes",
    "SecretStr",
    "_BaseMultiHostUrl.__get_pydantic_core_schema__.<locals>.wrap_val",
    "_BaseUrl.__get_pydantic_core_schema__.<locals>.wrap_val",
    "defaultdict_validator",
    "deque_validator",
    "forbid_inf_nan_check",
    "ip_v4_address_validator",
    "ip_v6_address_validator",
    _TEXT_STEP,
}


def late_constraints(schema: Any) -> dict[str, Any]:
    """Return the constraints that a core schema checks with a function instead of an option.

    Pydantic does this for a constraint that follows a validator or applies to a union.
    """
    function = _function(schema)
    if isinstance(function, partial) and _pydantic_name(function).endswith("_validator"):
        return {} if is_harmless(schema) else function.keywords
    return {}


def is_number(value: object) -> bool:
    return isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))


def is_text_step(schema: Any) -> bool:
    """Return whether a step of a chain schema applies a string constraint, such as a pattern."""
    return _pydantic_name(_function(schema)) == _TEXT_STEP


def is_harmless(schema: Any) -> bool:
    """Return whether a core schema's function checks nothing that the JSON Schema does not."""
    function = _function(schema)
    if isinstance(function, attrgetter):  # Pydantic adds this function for `use_enum_values`.
        return repr(function) == repr(attrgetter("value"))
    # Older versions of Pydantic call these two classes to convert a validated dict.
    return function in (Counter, OrderedDict) or _pydantic_name(function) in _HARMLESS


def describe(function: Any, role: str = "validator") -> str:
    """Name a function for a message, using its author's name for it and not a wrapper's."""
    if _pydantic_name(function) == "fraction_validator":  # Newer versions have a core type for it.
        return "the check that it is a valid fraction value"
    if _pydantic_name(function).startswith(
        ("make_generic_v1_", "make_v1_", "apply_known_metadata.")
    ):
        for wrapped in getclosurevars(function).nonlocals.values():
            if isinstance(wrapped, annotated_types.Predicate):
                return f"the predicate {_name(wrapped.func)}"
            if isinstance(wrapped, annotated_types.Not):
                return f"the predicate {_name(wrapped)}"
            if callable(wrapped):
                function = wrapped
    return f"the {role} {_name(function)}"


def is_from_pydantic(function: Any) -> bool:
    return str(getattr(_unwrapped(function), "__module__", "")).startswith("pydantic.")


def _function(schema: Any) -> Any:
    return schema["function"]["function"] if schema["type"].startswith("function-") else None


def _unwrapped(function: Any) -> Any:
    return function.func if isinstance(function, partial) else function


def _pydantic_name(function: Any) -> str:
    """Return the qualified name of one of Pydantic's own functions, or "" for any other."""
    return getattr(_unwrapped(function), "__qualname__", "") if is_from_pydantic(function) else ""


def _name(function: Any) -> str:
    function = _unwrapped(function)
    if isinstance(function, annotated_types.Not):
        return f"Not({_name(function.func)})"
    name: str = getattr(function, "__qualname__", type(function).__qualname__)
    return name.rpartition("<locals>.")[2]
