"""Reads the type annotations of a generated model."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from inspect import get_annotations
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    Never,
    NewType,
    Union,
    cast,
    get_args,
    get_origin,
    get_type_hints,
)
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


def as_written(model: type, aliases: Iterable[str]) -> dict[str, str]:
    """Format the type of each attribute of a generated class, keeping these aliases' names."""
    annotations = get_annotations(model)
    named = set(aliases).intersection(re.findall(r"\w+", " ".join(annotations.values())))
    # A NewType stands in for each alias, because it has a name and can be part of a union.
    scope = {name: cast("Any", NewType)(name, object) for name in named}
    holder = type("Holder", (), {"__annotations__": annotations})
    hints = get_type_hints(holder, vars(sys.modules[model.__module__]) | scope, {})
    return {
        name: show(get_args(each)[0] if get_origin(each) is ClassVar else each)
        for name, each in hints.items()
    }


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
