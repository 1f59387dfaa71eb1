"""Keeps writeOnly values out of listings, and out of text that quotes them."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import cached_property
from typing import Any
from urllib.parse import quote, quote_plus

from pydantic import BaseModel
from pydantic_core import SchemaSerializer, core_schema

from jobshape.model._members import REDACTED, attributes_of, holds_secret, members_of
from jobshape.model._wire import to_wire

_UNMISTAKABLE = 6  # Characters. A shorter secret may be part of any word.
_PART = 12


class Redacted:
    """Dumps as text but is not valid input, so that a listed input cannot be enqueued in error."""

    __pydantic_serializer__ = SchemaSerializer(
        core_schema.any_schema(
            serialization=core_schema.plain_serializer_function_ser_schema(lambda _: REDACTED)
        )
    )

    def __repr__(self) -> str:
        return REDACTED

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Redacted)

    def __hash__(self) -> int:
        return hash(REDACTED)


def redact(value: Any, found: list[Any] | None = None) -> Any:
    """A copy without its secrets, which are added to `found`."""
    if isinstance(value, list):
        return [redact(item, found) for item in value]
    if isinstance(value, dict):
        return {key: redact(item, found) for key, item in value.items()}
    if not isinstance(value, BaseModel) or not holds_secret(type(value)):
        return value

    def hide(item: Any, is_secret: bool) -> Any:
        if is_secret and found is not None:
            found.append(item)
        return Redacted() if is_secret else redact(item, found)

    members, copy = members_of(type(value)), value.model_copy()
    for name, item in attributes_of(value).items():
        vars(copy)[name] = hide(item, members.by_attribute[name].secret)
    extras = copy.model_extra or {}
    extras |= {name: hide(item, members.secret_extras) for name, item in extras.items()}
    return copy


def secrets_of(model: BaseModel | None) -> list[str]:
    """Each writeOnly string or number, as text."""
    found: list[Any] = []
    redact(model, found)
    return list(_leaves(found))


class Scrubber:
    """Hides an input's secrets in text: as they are, or as repr, JSON, SQL or a URL quotes them."""

    def __init__(self, model: BaseModel | None = None):
        self._model = model

    @cached_property
    def _secrets(self) -> set[str]:
        """Quoting can happen twice, as in the repr of some JSON."""
        plain = {form for text in secrets_of(self._model) for form in (text, text.strip())}
        return {form for text in plain for once in _forms(text) for form in _forms(once) if form}

    def __call__(self, text: str) -> str:
        """Also hides any long part of a secret, since libraries cut and indent what they quote."""
        spans = [span for secret in self._secrets for span in _occurrences(secret, text)]
        parts = {s[i : i + _PART] for s in self._secrets for i in range(len(s) - _PART + 1)}
        starts = range(len(text) - _PART + 1) if parts else ()
        return _without(
            text, spans + [(i, i + _PART) for i in starts if text[i : i + _PART] in parts]
        )

    def data(self, value: Any) -> Any:
        """A JSON value that a program will read, so only an unmistakable secret is replaced."""
        if not self._secrets:
            return value
        if isinstance(value, list):
            return list(map(self.data, value))
        if isinstance(value, dict):
            return {self.data(key): self.data(item) for key, item in value.items()}
        if not isinstance(value, str):
            return value
        long = (secret for secret in self._secrets if len(secret) >= _UNMISTAKABLE)
        return _without(value, [span for secret in long for span in _occurrences(secret, value)])


def _occurrences(secret: str, text: str) -> Iterator[tuple[int, int]]:
    """A short secret counts only as a word of its own."""
    start = text.find(secret)
    while start >= 0:
        end = start + len(secret)
        if len(secret) >= _UNMISTAKABLE or not (
            text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()
        ):
            yield start, end
        start = text.find(secret, end)


def _without(text: str, spans: list[tuple[int, int]]) -> str:
    pieces, reached = [], -1
    for start, end in sorted(spans):
        if start > reached:
            pieces += [text[max(reached, 0) : start], REDACTED]
        reached = max(reached, end)
    return "".join(pieces) + text[max(reached, 0) :]


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, BaseModel):
        value = [*attributes_of(value).values(), value.model_extra]
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None and not isinstance(value, bool):
        yield from (str(value), str(to_wire(value)[0]))


def _forms(text: str) -> list[str]:
    quoted = (repr(text), repr(text + '"')[:-1], repr(text.encode())[1:], json.dumps(text))
    as_is = (text, text.replace("'", "''"), quote(text), quote(text, safe=""), quote_plus(text))
    return [*as_is, json.dumps(text, ensure_ascii=False)[1:-1], *(each[1:-1] for each in quoted)]
