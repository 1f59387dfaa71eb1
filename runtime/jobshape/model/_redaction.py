"""The placeholder that stands for a `writeOnly` value when a model is shown."""

from __future__ import annotations

from pydantic_core import SchemaSerializer, core_schema

from ._properties import REDACTED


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
