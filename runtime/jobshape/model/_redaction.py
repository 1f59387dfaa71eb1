"""Keeps writeOnly values out of listings, and out of text that quotes them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any
from urllib.parse import quote, quote_plus

from pydantic import BaseModel
from pydantic_core import SchemaSerializer, core_schema

from jobshape.model._members import REDACTED, attributes_of, holds_secret, members_of
from jobshape.model._wire import to_wire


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


class Scrubber:
    """Hides inputs' secrets in text: as they are, or as repr, JSON, SQL or a URL quotes them."""

    def __init__(self, *inputs: BaseModel | None):
        self._inputs = inputs

    @cached_property
    def _secrets(self) -> list[str]:
        """Longest first. Quoting can happen twice, as in the repr of some JSON."""
        found: list[Any] = []
        redact(list(self._inputs), found)
        once = {form for text in _leaves(found) for form in _forms(text)}
        return sorted(
            {form for text in once for form in _forms(text) if form}, key=len, reverse=True
        )

    def __call__(self, value: Any) -> Any:
        """Takes text, or any JSON value."""
        if value is None or not self._secrets:
            return value
        if isinstance(value, list):
            return [self(item) for item in value]
        if isinstance(value, dict):
            return {self(key): self(item) for key, item in value.items()}
        if not isinstance(value, str):
            return REDACTED if str(value) in self._secrets else value
        present = [re.escape(secret) for secret in self._secrets if secret in value]
        return re.sub("|".join(present), REDACTED, value) if present else value


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, BaseModel):
        value = [*attributes_of(value).values(), value.model_extra]
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for item in value:
            yield from _leaves(item)
    elif value is not None and not isinstance(value, bool):
        yield from (str(value), str(to_wire(value)[0]))


def _forms(text: str) -> list[str]:
    quoted = (repr(text), repr(text + '"')[:-1], repr(text.encode())[1:], json.dumps(text))
    as_is = (text, text.replace("'", "''"), quote(text), quote(text, safe=""), quote_plus(text))
    return [*as_is, json.dumps(text, ensure_ascii=False)[1:-1], *(each[1:-1] for each in quoted)]
