"""Converts Python values to wire form, and checks the limits on an input's size and depth.

Wire form is plain JSON data, with properties under the names that the schema gives them.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from datetime import date, datetime
from enum import Enum
from typing import Any, NamedTuple
from uuid import UUID

from pydantic import BaseModel

from ._conversions import FIELD_DEPENDENT, InexactValue, as_json_for
from ._errors import InputError, Path
from ._patterns import MAX_PATTERN_STEPS
from ._properties import declared_properties
from ._spelling import spell

MAX_DEPTH = 64
MAX_DIGITS = 4300  # Python's json.loads could not read a longer integer back.

_TOO_LONG = 10**MAX_DIGITS
_LONG_NUMBER = re.compile(rb"[:,\[]-?[0-9]{%d}" % (MAX_DIGITS + 1))
_WRITTEN_AS_TEXT = (datetime, UUID, date)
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


class _Conversion(NamedTuple):
    """The errors found so far, and the type of the value that is `depth` steps from the root."""

    errors: list[InputError]
    annotation: Any
    depth: int


def to_wire(value: Any, annotation: Any = None) -> tuple[Any, list[InputError]]:
    """Return a copy of the value in wire form, and an error for each part that is not JSON.

    `annotation` is the type that the value is for, which decides what a Decimal, timedelta or time
    becomes. A generated model gives the types of its own fields. Elsewhere, without an annotation,
    a Decimal becomes a number.
    """
    errors: list[InputError] = []
    try:
        return _convert(value, (), _Conversion(errors, annotation, 0)), errors
    except _TooDeep:
        return None, [TOO_DEEP]


def _convert(value: Any, path: Path, state: _Conversion) -> Any:
    exact = type(value)
    if value is None or exact is bool or (exact is str and value.isascii()):
        return value
    if exact is int and -_TOO_LONG < value < _TOO_LONG:
        return value
    if exact in _WRITTEN_AS_TEXT:
        return spell(value)
    if exact is float and math.isfinite(value):
        return value
    if exact is list or exact is dict:
        return _convert_container(value, path, state)
    if isinstance(value, Enum):
        return _convert(value.value, path, state)

    if isinstance(value, str):
        if value.isascii() or not _SURROGATE.search(value):
            return str.__str__(value)
        kind, message = "string_unicode", "Input has a lone surrogate, which is not Unicode text"
    elif isinstance(value, float):
        if math.isfinite(value):
            return float(value)
        kind, message = "finite_number", "Input is not a finite number"
    elif isinstance(value, FIELD_DEPENDENT):
        try:
            return as_json_for(value, state.annotation, path[state.depth :])
        except InexactValue as error:
            kind, message = "not_json", str(error)
    elif isinstance(value, int) and abs(value) >= _TOO_LONG:
        kind, message = "too_large", f"Input is past the limit of {MAX_DIGITS} digits"
    elif isinstance(value, (int, date, UUID)):
        return spell(value)
    elif isinstance(value, (list, tuple)):
        return _convert_container(value, path, state)
    elif isinstance(value, BaseModel):
        if hasattr(value, "__schema__"):
            state = _Conversion(state.errors, type(value), len(path))
        return _convert(properties_of(value), path, state)
    elif isinstance(value, Mapping):
        return _convert_container(value, path, state)
    else:
        kind, message = "not_json", f"Input is a {type(value).__name__}, which JSON cannot hold"
    state.errors.append(InputError(path, kind, message))
    return None


def _convert_container(items: Any, path: Path, state: _Conversion) -> Any:
    if len(path) >= MAX_DEPTH:
        raise _TooDeep
    if isinstance(items, (list, tuple)):
        return [_convert(item, (*path, index), state) for index, item in enumerate(items)]
    try:
        "".join(items).encode()  # This checks all the keys at once.
    except (TypeError, UnicodeEncodeError):
        state.errors.append(
            InputError(path, "invalid_key", "Input has a key that is not Unicode text")
        )
        return None
    return {
        key if type(key) is str else str.__str__(key): _convert(item, (*path, key), state)
        for key, item in items.items()
    }


def properties_of(model: BaseModel) -> dict[str, Any]:
    """Return a model's present properties, keyed by wire name."""
    if not hasattr(model, "__schema__"):
        return model.model_dump(by_alias=True)
    members = declared_properties(type(model)).by_attribute
    declared = {members[name].wire: item for name, item in vars(model).items() if name in members}
    return declared | extras if (extras := model.__pydantic_extra__) else declared


def within_limits(data: Any, text: bytes, max_bytes: float, *, check_depth: bool = True) -> bool:
    """Return True if the data is certainly within the limits on size, digits and depth.

    `text` is the data as compact JSON.
    """
    if len(text) > max_bytes or (len(text) > MAX_DIGITS and _LONG_NUMBER.search(text)):
        return False
    return not check_depth or within_depth(data, text)


def within_depth(data: Any, text: str | bytes | bytearray) -> bool:
    """Return whether data is within the depth limit. It is walked only if its JSON looks deep."""
    if len(text) <= 2 * MAX_DEPTH:
        return True
    if isinstance(text, str):
        brackets = text.count("{") + text.count("[")
    else:
        brackets = text.count(b"{") + text.count(b"[")
    if brackets <= MAX_DEPTH or not isinstance(data, (dict, list)):
        return True
    level = [data]
    for _ in range(MAX_DEPTH):
        level = [
            item
            for each in level
            for item in (each.values() if isinstance(each, dict) else each)
            if isinstance(item, (dict, list))
        ]
        if not level:
            return True
    return False
