"""Reads the type annotations of a generated model."""

from __future__ import annotations

import json
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Never, Union, get_args, get_origin
from uuid import UUID

from jobshape.codegen import resolve_alias
from typing_extensions import TypeAliasType

_KINDS = {
    str: "string", date: "string", datetime: "string", UUID: "string", int: "number",
    float: "number", bool: "boolean", NoneType: "null", list: "array", tuple: "array",
    Any: "any", Decimal: "string", timedelta: "string", time: "string",
}  # fmt: skip


def show(annotation: Any) -> str:
    """Format an annotation as text, with the members of unions and literals sorted."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return show(arguments[0])
    if origin in (Union, UnionType):
        # Python caches unions, and may return one with its members in another order.
        return " | ".join(sorted(map(show, arguments), key=lambda text: (text == "None", text)))
    if origin is Literal:
        values = (
            json.dumps(v, ensure_ascii=False) if isinstance(v, str) else repr(v) for v in arguments
        )
        return f"Literal[{', '.join(sorted(values))}]"
    if origin is not None:
        return f"{origin.__name__}[{', '.join(map(show, arguments))}]"
    if annotation is ...:
        return "..."
    return "None" if annotation in (None, NoneType) else str(annotation.__name__)


def kinds(annotation: Any) -> set[str]:
    """Return the kinds of JSON value that an annotation allows."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if isinstance(annotation, TypeAliasType):
        return kinds(resolve_alias(annotation))
    if origin in (Union, UnionType):
        return {kind for each in arguments for kind in kinds(each)}
    if origin is Literal:
        return {_KINDS[type(each)] for each in arguments}
    return set() if annotation is Never else {_KINDS.get(origin or annotation, "object")}
