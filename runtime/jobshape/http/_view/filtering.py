"""Reads the filter that a person typed, which may be looser than what the API accepts."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from jobshape.http._endpoint import Call
from jobshape.http._parameters import Parameters
from jobshape.http._problems import Problem, invalid

_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_EXACT = ("scope", "stranded_reason", "error")  # Spaces around these values are part of them.
_PERIOD = ("since", "until")
_HINTS = {
    "since": "Type a time ago, such as 30m, 1h or 7d, or a time in UTC, such as 2027-01-31 09:30.",
    "handle": "Type a whole handle, or the last eight characters that the list shows.",
    "date-time": "Type a date with its exact time, such as 2027-01-31 09:30 (UTC), or null.",
    "date": "Type a date, such as 2027-01-31, or null.",
    "uuid": "Type a whole UUID, with its hyphens, or null.",
    "decimal": "Type a number, such as 9.99, or null.",
    "timedelta": "Type an ISO 8601 duration, such as PT1H30M or P2D, or null.",
    "time": "Type a time of day, such as 09:30, or null.",
    "integer": "Type a whole number that fits the field, such as 42, or null.",
    "number": "Type a number, such as 42 or -0.5, or null.",
}


def asked(call: Call) -> dict[str, list[str]]:
    """Return the query's texts by name. A form also sends its blank fields, which are left out."""
    found: dict[str, list[str]] = {}
    for name, text in call.request.query_params.multi_items():
        if text:
            found.setdefault(name, []).append(text)
    return found


def read(filters: Parameters, texts: Mapping[str, list[str]]) -> dict[str, Any]:
    """Return a filter's validated values, or raise a 422 Problem that says what to type."""
    pairs = [
        pair
        for name, typed in texts.items()
        for text in typed
        for pair in _meanings(name, text, _schema(filters, name))
    ]
    try:
        return filters.read("query", pairs)
    except Problem as problem:
        errors = (
            replace(each, message=_hint(filters, str(each.path[0])) or each.message)
            if each.type not in ("unknown", "repeated", "maxItems")
            else each
            for each in problem.errors
        )
        raise invalid(*errors) from None


def _schema(filters: Parameters, name: str) -> Mapping[str, Any]:
    declared: Mapping[str, Any] = filters.query.get(name, {})
    return dict(declared.get("items", declared))


def _hint(filters: Parameters, name: str) -> str | None:
    if "." not in name:
        return _HINTS.get("since" if name in _PERIOD else name)
    schema = _schema(filters, name)
    return _HINTS.get(schema.get("format", schema.get("x-type", schema.get("type"))))


def _meanings(name: str, text: str, schema: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the API's parameters for one typed value. A run may match any of them."""
    bare = text.strip()
    if not schema or name in _EXACT or text in schema.get("enum", ()):
        yield name, text
    elif "." in name and schema.keys() == {"type"} and schema["type"] == "string":
        if (quoted := _unquoted(bare)) is not None:
            yield from ((name, each) for each in (quoted, text))
            return
        # A space at either end may be part of the value, or may have been pasted by accident.
        yield from ((name, each) for each in dict.fromkeys((text, bare or text)))
        if bare == "null":
            yield "unset", name
    elif "." in name and bare == "null":
        yield "unset", name
    elif name == "handle":
        yield name, bare.lstrip("….").lower()
    elif schema.get("format") == "date-time":
        yield name, _time(bare, is_bound=name in _PERIOD)
    else:
        yield name, "" if bare == '""' else bare


def _unquoted(text: str) -> str | None:
    """Return the text inside JSON's quotes, which is how a page shows text that looks blank."""
    with suppress(ValueError):
        if text.startswith('"'):
            return str(json.loads(text).encode().decode())  # A lone surrogate cannot be encoded.
    return None


def _time(text: str, *, is_bound: bool) -> str:
    """Complete a time to RFC 3339. The bound of a period may also be a day, or a time ago."""
    ago = re.fullmatch("([0-9]{1,4}) ?(s|min|m|h|d|w)( ago)?", text)
    if is_bound and ago:
        return (datetime.now(UTC) - timedelta(seconds=int(ago[1]) * _SECONDS[ago[2]])).isoformat()
    if is_bound and re.fullmatch(r"\d{4}-\d\d-\d\d", text):
        return f"{text}T00:00:00Z"
    found = re.fullmatch(r"(.{10})[T ](\d\d:\d\d)(:[0-9.]+)? ?(?:UTC|(Z|[-+]\d\d:\d\d))?", text)
    return f"{found[1]}T{found[2]}{found[3] or ':00'}{found[4] or 'Z'}" if found else text
