"""Converts Python values to wire form, and checks the limits on an input's size and depth.

Wire form is plain JSON data, with properties under the names that the schema gives them.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from ._errors import InputError, Path
from ._patterns import MAX_PATTERN_STEPS
from ._properties import attributes_of, declared_properties
from ._spelling import spell

MAX_DEPTH = 64
MAX_DIGITS = 4300  # Python's json.loads could not read a longer integer back.

_TOO_LONG = 10**MAX_DIGITS
_LONG_NUMBER = re.compile(rb"[:,\[]-?[0-9]{%d}" % (MAX_DIGITS + 1))
_SURROGATE = re.compile("[\ud800-\udfff]")

TOO_DEEP = InputError((), "too_deep", f"Input is nested past the limit of {MAX_DEPTH} levels")


def too_large(limit: int) -> InputError:
    message = f"Input is past the limit of {limit:,} bytes (the max_input_bytes setting)"
    return InputError((), "too_large", message)


def too_complex(check: str) -> InputError:
    message = (
        f"Input is past the limit of {MAX_PATTERN_STEPS:,} steps for matching patterns, "
        f"which was reached in {check}"
    )
    return InputError((), "too_complex", message)


class _TooDeep(Exception):
    pass


def to_wire(value: Any) -> tuple[Any, list[InputError]]:
    """Return a copy of the value in wire form, and an error for each part that is not JSON."""
    errors: list[InputError] = []
    try:
        return _convert(value, (), errors), errors
    except _TooDeep:
        return None, [TOO_DEEP]


def _convert(value: Any, path: Path, errors: list[InputError]) -> Any:
    exact = type(value)
    if value is None or exact is bool or (exact is str and value.isascii()):
        return value
    if exact is int and -_TOO_LONG < value < _TOO_LONG:
        return value
    if isinstance(value, Enum):
        return _convert(value.value, path, errors)
    if isinstance(value, Decimal) and value.is_finite() and Decimal(repr(float(value))) == value:
        return float(value)

    if isinstance(value, str):
        if value.isascii() or not _SURROGATE.search(value):
            return str.__str__(value)
        kind, message = "string_unicode", "Input has a lone surrogate, which is not Unicode text"
    elif isinstance(value, float):
        if math.isfinite(value):
            return float(value)
        kind, message = "finite_number", "Input is not a finite number"
    elif isinstance(value, int) and abs(value) >= _TOO_LONG:
        kind, message = "too_large", f"Input is past the limit of {MAX_DIGITS} digits"
    elif isinstance(value, int | date | UUID):
        return spell(value)
    elif isinstance(value, list | tuple | Mapping | BaseModel):
        if len(path) >= MAX_DEPTH:
            raise _TooDeep
        if isinstance(value, list | tuple):
            return [_convert(item, (*path, index), errors) for index, item in enumerate(value)]
        items = properties_of(value) if isinstance(value, BaseModel) else value
        if all(isinstance(key, str) and not _SURROGATE.search(key) for key in items):
            return {
                str.__str__(key): _convert(item, (*path, key), errors)
                for key, item in items.items()
            }
        kind, message = "invalid_key", "Input has a key that is not Unicode text"
    else:
        kind, message = "not_json", f"Input is a {type(value).__name__}, which JSON cannot hold"
    errors.append(InputError(path, kind, message))
    return None


def properties_of(model: BaseModel) -> dict[str, Any]:
    """Return a model's present properties, keyed by wire name."""
    if not hasattr(model, "__schema__"):
        return model.model_dump(by_alias=True)
    members = declared_properties(type(model)).by_attribute
    declared = {members[name].wire: value for name, value in attributes_of(model).items()}
    return declared | (model.__pydantic_extra__ or {})


def has_few_brackets(text: str | bytes | bytearray) -> bool:
    """Return whether the JSON text has too few brackets to be nested past the depth limit."""
    if isinstance(text, str):
        return text.count("{") + text.count("[") <= MAX_DEPTH
    return text.count(b"{") + text.count(b"[") <= MAX_DEPTH


def within_limits(data: Any, text: bytes, max_bytes: float) -> bool:
    """Return True if the data is certainly within the limits on size, depth and digits.

    `text` is the data as compact JSON. The data itself is walked only if the text looks deep.
    """
    if len(text) > max_bytes or (len(text) > MAX_DIGITS and _LONG_NUMBER.search(text)):
        return False
    if has_few_brackets(text):
        return True
    level = [data]
    for _ in range(MAX_DEPTH):
        level = [
            item
            for each in level
            for item in (each.values() if isinstance(each, dict) else each)
            if isinstance(item, (dict, list))
        ]
    return not level
