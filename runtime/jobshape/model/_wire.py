"""Converts Python values to wire form, and checks the limits on an input's size and depth.

Wire form is plain JSON data, with properties under the names that the schema gives them.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import date, datetime
from enum import Enum
from functools import lru_cache
from math import isfinite
from typing import Any, TypeAlias
from uuid import UUID

from pydantic import BaseModel

from ._conversions import FIELD_DEPENDENT, InexactValue, as_json_for
from ._errors import InputError, Path
from ._patterns import MAX_PATTERN_STEPS
from ._properties import Properties, declared_properties, is_model
from ._spelling import spell

MAX_DEPTH = 64
MAX_DIGITS = 4300  # Python's json.loads could not read a longer integer back.

_TOO_LONG = 10**MAX_DIGITS
_LONG_NUMBER = re.compile(rb"[:,\[]-?[0-9]{%d}" % (MAX_DIGITS + 1))
_WRITTEN_AS_TEXT = frozenset({datetime, UUID, date})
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


# The type of a value on the way to the one being converted, and the length of that value's path.
_Owner: TypeAlias = tuple[Any, int]


def to_wire(value: Any, annotation: Any = None) -> tuple[Any, list[InputError]]:
    """Return a copy of the value in wire form, and an error for each part that is not JSON.

    `annotation` is the type that the value is for, which decides what a Decimal, timedelta or time
    becomes. A generated model gives the types of its own fields. Elsewhere, without an annotation,
    a Decimal becomes a number.
    """
    errors: list[InputError] = []
    try:
        return _convert(value, (), errors, (annotation, 0)), errors
    except _TooDeep:
        return None, [TOO_DEEP]


def _convert(value: Any, path: Path, errors: list[InputError], owner: _Owner) -> Any:
    """Convert one value of any type. The types that programs pass most often are tried first."""
    exact: type = type(value)
    if exact is dict:
        return _convert_dict(value, path, errors, owner)
    if exact is list:
        return _convert_items(value.copy(), path, errors, owner)
    if exact in _WRITTEN_AS_TEXT:
        return spell(value)
    if members := _generated_members(exact):
        # Only the keys of undeclared properties need checking.
        convert = _convert_items if members.extras is None else _convert_dict
        return convert(_by_wire_name(value, members), path, errors, (exact, len(path)))
    if isinstance(value, Enum):
        return _convert(value.value, path, errors, owner)

    if isinstance(value, FIELD_DEPENDENT):
        try:
            return as_json_for(value, owner[0], path[owner[1] :])
        except InexactValue as error:
            kind, message = "not_json", str(error)
    elif value is None or exact is bool:
        return value
    elif isinstance(value, str):
        if value.isascii() or not _SURROGATE.search(value):
            return str.__str__(value)
        kind, message = "string_unicode", "Input has a lone surrogate, which is not Unicode text"
    elif isinstance(value, float):
        if isfinite(value):
            return float(value)
        kind, message = "finite_number", "Input is not a finite number"
    elif isinstance(value, int) and abs(value) >= _TOO_LONG:
        kind, message = "too_large", f"Input is past the limit of {MAX_DIGITS} digits"
    elif isinstance(value, (int, date, UUID)):
        return spell(value)
    elif isinstance(value, (list, tuple)):
        return _convert_items(list(value), path, errors, owner)
    elif isinstance(value, BaseModel):
        return _convert(properties_of(value), path, errors, owner)
    elif isinstance(value, Mapping):
        return _convert_dict(dict(value.items()), path, errors, owner)
    else:
        kind, message = "not_json", f"Input is a {type(value).__name__}, which JSON cannot hold"
    errors.append(InputError(path, kind, message))
    return None


def _convert_dict(
    items: dict[Any, Any], path: Path, errors: list[InputError], owner: _Owner
) -> Any:
    for key in items:
        if type(key) is not str or not key.isascii():
            break
    else:  # Every key is plain ASCII text, as is usual.
        return _convert_items(items.copy(), path, errors, owner)
    if len(path) >= MAX_DEPTH:
        raise _TooDeep
    try:
        "".join(items).encode()  # This checks all the keys at once.
    except (TypeError, UnicodeEncodeError):
        errors.append(InputError(path, "invalid_key", "Input has a key that is not Unicode text"))
        return None
    copy = {str.__str__(key): item for key, item in items.items()}
    return _convert_items(copy, path, errors, owner)


def _convert_items(items: Any, path: Path, errors: list[InputError], owner: _Owner) -> Any:
    """Convert the items of a new list or dict in place. Most of them are JSON already."""
    if len(path) >= MAX_DEPTH:
        raise _TooDeep
    for step, item in items.items() if type(items) is dict else enumerate(items):
        exact = type(item)
        if not (
            (exact is str and item.isascii())
            or (exact is int and item.bit_length() <= 64)
            or (exact is float and isfinite(item))
            or exact is bool
            or item is None
        ):
            items[step] = _convert(item, path + (step,), errors, owner)  # noqa: RUF005
    return items


def properties_of(model: BaseModel) -> dict[str, Any]:
    """Return a model's present properties, keyed by wire name."""
    members = _generated_members(type(model))
    return _by_wire_name(model, members) if members else model.model_dump(by_alias=True)


@lru_cache(maxsize=4096)
def _generated_members(kind: type) -> Properties | None:
    """Return the properties of a generated model's class, or None for any other class."""
    return declared_properties(kind) if is_model(kind) and hasattr(kind, "__schema__") else None


def _by_wire_name(model: BaseModel, members: Properties) -> dict[str, Any]:
    """Return a new dict of a generated model's present properties."""
    stored = model.__dict__
    if members.not_renamed.issuperset(stored):
        properties = stored.copy()
    else:
        declared = members.by_attribute
        properties = {declared[k].wire: item for k, item in stored.items() if k in declared}
    if members.extras is not None:
        properties |= model.model_extra or {}
    return properties


def within_limits(data: Any, text: bytes, max_bytes: int, is_shallow: bool = False) -> bool:
    """Return True if the data is certainly within the limits on size, digits and depth.

    `text` is the data as compact JSON. With `is_shallow`, the depth is left to the caller.
    """
    if len(text) > max_bytes or (len(text) > MAX_DIGITS and _has_long_number(text)):
        return False
    return is_shallow or within_depth(data, text)


def _has_long_number(text: bytes) -> bool:
    # Searching is slow, so look first for a block of digits, which such a number has to cover.
    size = MAX_DIGITS // 2
    blocks = (text[start : start + size] for start in range(0, len(text) - size + 1, size))
    return any(map(bytes.isdigit, blocks)) and _LONG_NUMBER.search(text) is not None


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
