"""Records as JSON, with only the fields that the document lists: so never a traceback."""

from __future__ import annotations

from dataclasses import is_dataclass
from typing import Any

from pydantic_core import to_json
from starlette.responses import Response

from jobshape.openapi import ANSWERS


def answer(value: object, status: int = 200, media_type: str = "application/json") -> Response:
    return Response(encode(value), status, media_type=media_type)


def encode(value: object) -> bytes:
    return to_json(_listed(value))


def _listed(value: Any) -> Any:
    if is_dataclass(value):
        fields = ANSWERS[type(value).__name__]["properties"]
        return {name: _listed(getattr(value, name)) for name in fields}
    if isinstance(value, dict):
        return {key: _listed(each) for key, each in value.items()}
    return list(map(_listed, value)) if isinstance(value, list | tuple) else value
