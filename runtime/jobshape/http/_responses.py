"""Encodes records as JSON, with only the fields that the OpenAPI document lists."""

from __future__ import annotations

from dataclasses import is_dataclass
from datetime import tzinfo
from typing import Any

from pydantic_core import to_json
from starlette.responses import Response

from jobshape.openapi import RESPONSE_SCHEMAS, WRAPPERS, status_of


def response_of(schema: str, content: object) -> Response:
    """Return the successful response that has the schema of this name."""
    body = {WRAPPERS[schema][0]: content} if schema in WRAPPERS else content
    return Response(encode(body), status_of(schema), media_type="application/json")


def encode(value: object) -> bytes:
    return to_json(_public_fields(value))


def _public_fields(value: Any) -> Any:
    if is_dataclass(value):
        fields = RESPONSE_SCHEMAS[type(value).__name__]["properties"]
        return {name: _public_fields(getattr(value, name)) for name in fields}
    if isinstance(value, tzinfo):
        return str(value)
    if isinstance(value, dict):
        return {key: _public_fields(each) for key, each in value.items()}
    return list(map(_public_fields, value)) if isinstance(value, list | tuple) else value
