"""Reads the filter that a person typed, which may be looser than what the API accepts."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from jobshape.http._endpoint import Call
from jobshape.http._parameters import Parameters
from jobshape.http._responses import Problem, invalid

PAGE_ROWS = 50  # How many of a run's targets, or of a confirmation's runs, are on one page.

# What to type for each format, `x-type` or type of a job's field.
_HINTS = {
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


def page_start(call: Call, rows: int) -> int:
    """Return the offset of the page that holds the row which the query gives as `from`."""
    text = call.request.query_params.get("from", "")
    row = min(int(text), max(rows - 1, 0)) if re.fullmatch("[0-9]{1,9}", text) else 0
    return row - row % PAGE_ROWS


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
    schema = _schema(filters, name) if "." in name else {}
    return _HINTS.get(schema.get("format", schema.get("x-type", schema.get("type"))))


def _meanings(name: str, text: str, schema: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the API's parameters for one typed value. A run may match any of them."""
    bare = text.strip()
    if name == "scope":
        yield name, scope_named(text)
    elif not schema or name == "stranded_reason" or text in schema.get("enum", ()):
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
    else:
        yield name, "" if bare == '""' else bare


def scope_named(text: str) -> str:
    """Return the scope that a filter names. A blank means any scope, so the default is `""`."""
    return text if (quoted := _unquoted(text.strip())) is None else quoted


def scope_text(scope: str) -> str:
    """Return the text that names a scope in a filter."""
    is_plain = scope and scope.isprintable() and scope_named(scope) == scope
    return scope if is_plain else json.dumps(scope, ensure_ascii=False)


def _unquoted(text: str) -> str | None:
    """Return the text inside JSON's quotes, which is how a page shows text that looks blank."""
    with suppress(ValueError):
        if text.startswith('"'):
            return str(json.loads(text).encode().decode())  # A lone surrogate cannot be encoded.
    return None
