"""What a model's annotations say about its properties."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, TypeAlias, TypeVar, get_args, get_origin, get_type_hints

from pydantic import BaseModel
from pydantic_core import PydanticUndefined
from typing_extensions import TypeAliasType

T = TypeVar("T")

Nullable: TypeAlias = Annotated[T | None, "nullable"]
"""The schema allows null here. A plain `T | None` only means that the property may be absent."""

WriteOnly: TypeAlias = Annotated[T, "writeOnly"]
"""The value is stored and dumped, but never shown in a repr or an error."""

REDACTED = "<redacted>"


@dataclass(frozen=True, eq=False)
class Member:
    """A declared property."""

    attribute: str
    wire: str
    annotation: Any
    required: bool
    nullable: bool
    secret: bool
    default: Any  # In wire form; PydanticUndefined if there is none.

    @property
    def has_default(self) -> bool:
        return self.default is not PydanticUndefined


@dataclass(frozen=True)
class Members:
    by_attribute: dict[str, Member]
    by_wire: dict[str, Member]
    extras: Any  # The annotation of undeclared properties; None if the model is closed.
    secret_extras: bool

    def annotations(self) -> list[Any]:
        return [*(member.annotation for member in self.by_wire.values()), self.extras]


@cache
def members_of(model: type[BaseModel]) -> Members:
    members = []
    for attribute, info in model.model_fields.items():
        nullable = "nullable" in info.metadata or info.annotation is Any
        # `= None` stands for absence; a default of null is spelled with validate_default.
        no_default = info.default is None and not info.validate_default
        members.append(
            Member(
                attribute=attribute,
                wire=attribute if info.alias is None else info.alias,
                annotation=info.annotation,
                required=info.is_required(),
                nullable=nullable,
                secret="writeOnly" in info.metadata,
                default=PydanticUndefined if no_default else info.default,
            )
        )
    extras = None
    if model.model_config.get("extra") == "allow":
        declared = get_type_hints(model, include_extras=True).get("__extras__")
        extras = Any if declared is None else get_args(declared)[0]
    return Members(
        by_attribute={member.attribute: member for member in members},
        by_wire={member.wire: member for member in members},
        extras=extras,
        secret_extras="writeOnly" in getattr(extras, "__metadata__", ()),
    )


def attributes_of(model: BaseModel) -> dict[str, Any]:
    """Those that are present, without what a subclass's cached_property has put beside them."""
    members, stored = members_of(type(model)).by_attribute, vars(model)
    return (
        stored
        if stored.keys() <= members.keys()
        else {k: v for k, v in stored.items() if k in members}
    )


def is_model(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, BaseModel)


@cache
def meaning_of(alias: TypeAliasType) -> Any:
    """The type that a recursive alias stands for, which generated code has to quote."""
    holder = type("Holder", (), {"__annotations__": {"value": alias.__value__}})
    return get_type_hints(holder, vars(sys.modules[str(alias.__module__)]))["value"]


def models_within(annotation: Any) -> Iterator[type[BaseModel]]:
    """Each model that a value of this type can be or hold."""
    seen, waiting = set(), [annotation]
    while waiting:
        each = waiting.pop()
        if is_model(each) or isinstance(each, TypeAliasType):
            if each in seen:
                continue
            seen.add(each)
        if is_model(each):
            yield each
            waiting += members_of(each).annotations()
        elif isinstance(each, TypeAliasType):
            waiting.append(meaning_of(each))
        else:
            waiting += get_args(each)


@cache
def nests_within(annotation: Any, levels: int) -> bool:
    """Whether the type alone keeps its values to this depth."""
    if isinstance(annotation, TypeAliasType):
        return nests_within(meaning_of(annotation), levels)
    parts = members_of(annotation).annotations() if is_model(annotation) else get_args(annotation)
    levels -= is_model(annotation) or get_origin(annotation) in (list, dict)
    return annotation is not Any and levels >= 0 and all(nests_within(p, levels) for p in parts)


@cache
def holds_secret(annotation: Any) -> bool:
    return any(
        members.secret_extras or any(member.secret for member in members.by_wire.values())
        for members in map(members_of, models_within(annotation))
    )
