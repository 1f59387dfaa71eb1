"""Replaces each `writeOnly` value with a placeholder, so that a model can be shown."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel
from pydantic_core import SchemaSerializer, core_schema

from ._properties import REDACTED, attributes_of, declared_properties, holds_secret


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
    """Return a copy of a model without its secrets, and add those to `found`."""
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

    members, copy = declared_properties(type(value)), value.model_copy()
    for name, item in attributes_of(value).items():
        vars(copy)[name] = hide(item, members.by_attribute[name].secret)
    extras = copy.model_extra or {}
    extras |= {name: hide(item, members.secret_extras) for name, item in extras.items()}
    return copy
