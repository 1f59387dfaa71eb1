"""Converts the public records to JSON and back, guided only by their dataclass fields.

An archive outlives releases, so reading ignores unknown fields and fills in missing ones.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from datetime import datetime
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

from pydantic_core import to_jsonable_python

T = TypeVar("T")

_hints = cache(get_type_hints)


def fields_of(record: Any, *without: str) -> dict[str, Any]:
    return {f.name: getattr(record, f.name) for f in fields(record) if f.name not in without}


def encode(value: Any) -> str:
    """Return a value as JSON text, in which U+0000 and lone surrogates are escaped."""
    text = json.dumps(value, default=_as_plain, ensure_ascii=False, separators=(",", ":"))
    return text.encode("utf-8", "backslashreplace").decode()


def _as_plain(value: Any) -> Any:
    return fields_of(value) if is_dataclass(value) else to_jsonable_python(value)


def decode(kind: type[T], data: Mapping[str, Any], **given: Any) -> T:
    """Make a record from parsed JSON. The fields in `given` are used as they are."""
    hints, values = _hints(kind), {}  # type: ignore[arg-type]
    for field in fields(kind):  # type: ignore[arg-type]
        name = field.name
        if name in given:
            values[name] = given[name]
        elif name in data:
            values[name] = _typed(hints[name], data[name])
        elif field.default is MISSING and field.default_factory is MISSING:
            empty = get_origin(hints[name]) or hints[name]
            values[name] = empty() if empty in (bool, int, float, str, tuple, list, dict) else None
    return kind(**values)


def _typed(hint: Any, value: Any) -> Any:
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if origin in (Union, UnionType):
        options = [each for each in arguments if each is not NoneType]
        return _typed(options[0], value) if len(options) == 1 else value
    if origin is datetime and isinstance(value, str):
        return datetime.fromisoformat(value)
    if origin in (tuple, list) and isinstance(value, list):
        return origin(_typed(arguments[0] if arguments else Any, each) for each in value)
    if isinstance(origin, type) and is_dataclass(origin) and isinstance(value, dict):
        return decode(origin, value)
    return value
