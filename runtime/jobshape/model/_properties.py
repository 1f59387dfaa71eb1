"""Reads a generated model's annotations, to learn about its properties."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    TypeAlias,
    TypeGuard,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from pydantic import BaseModel
from pydantic_core import PydanticUndefined
from typing_extensions import TypeAliasType

T = TypeVar("T")

Nullable: TypeAlias = Annotated[T | None, "nullable"]
"""The schema allows null here. A plain `T | None` only means that the property may be absent."""

WriteOnly: TypeAlias = Annotated[T, "writeOnly"]
"""The value is stored and dumped, but never shown in a repr or an error."""

REDACTED = "<redacted>"

# These fill in a new instance, which is frozen to ordinary assignment.
set_attributes = vars(BaseModel)["__dict__"].__set__
set_extras = vars(BaseModel)["__pydantic_extra__"].__set__


class _SecretAttributes(dict[str, Any]):
    """The `__dict__` of a model that is part of a secret. Copies and pickles keep this type."""


@dataclass(frozen=True, eq=False)
class Property:
    """A declared property. `attribute` is its Python name, and `wire` is its name in the schema."""

    attribute: str
    wire: str
    annotation: Any
    required: bool
    nullable: bool
    secret: bool
    default: Any  # The default is a JSON value, or PydanticUndefined if there is none.

    @property
    def has_default(self) -> bool:
        return self.default is not PydanticUndefined


@dataclass(frozen=True)
class Properties:
    """All the properties of one model."""

    by_attribute: dict[str, Property]
    by_wire: dict[str, Property]
    not_renamed: frozenset[str]  # These attributes have the same name in the schema.
    extras: Any  # Undeclared properties have this annotation. It is None if they are forbidden.
    secret_extras: bool

    def annotations(self) -> list[Any]:
        return [*(member.annotation for member in self.by_wire.values()), self.extras]


def _read_properties(model: type[BaseModel]) -> Properties:
    members = []
    for attribute, info in model.model_fields.items():
        nullable = "nullable" in info.metadata or info.annotation is Any
        # `= None` stands for absence; a default of null is marked by validate_default.
        no_default = info.default is None and not info.validate_default
        members.append(
            Property(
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
        # A user's subclass may be annotated with names that do not exist at run time.
        generated = next((each for each in model.__mro__ if "__schema__" in vars(each)), model)
        declared = get_type_hints(generated, include_extras=True).get("__extras__")
        extras = Any if declared is None else get_args(declared)[0]
    return Properties(
        by_attribute={member.attribute: member for member in members},
        by_wire={member.wire: member for member in members},
        not_renamed=frozenset(each.wire for each in members if each.wire == each.attribute),
        extras=extras,
        secret_extras="writeOnly" in getattr(extras, "__metadata__", ()),
    )


declared_properties: Callable[[type[BaseModel]], Properties] = cache(_read_properties)
"""Return the properties that a model class declares."""


def attributes_of(model: BaseModel) -> dict[str, Any]:
    """Return the declared attributes that are present, ignoring any cached_property's value."""
    members, stored = declared_properties(type(model)).by_attribute, vars(model)
    return (
        stored
        if stored.keys() <= members.keys()
        else {k: v for k, v in stored.items() if k in members}
    )


def mark_as_secret(value: T) -> T:
    """Mark each model within a value that was just built, so that it is hidden on its own too.

    Its class cannot say so, since a shared definition may be secret in only some of its uses.
    """
    waiting: list[Any] = [value]
    for each in waiting:  # This list grows as nested values are reached.
        if isinstance(each, BaseModel):
            waiting += (*vars(each).values(), each.model_extra)
            object.__setattr__(each, "__dict__", _SecretAttributes(vars(each)))
        elif isinstance(each, dict | list | tuple):
            waiting += each.values() if isinstance(each, dict) else each
    return value


def is_in_secret(model: BaseModel) -> bool:
    """Return whether a model was built as part of a secret, whatever its class says."""
    return type(vars(model)) is _SecretAttributes


def is_model(annotation: Any) -> TypeGuard[type[BaseModel]]:
    return isinstance(annotation, type) and issubclass(annotation, BaseModel)


@cache
def resolve_alias(alias: TypeAliasType) -> Any:
    """Resolve a recursive alias, whose value generated code has to write as a string."""
    holder = type("Holder", (), {"__annotations__": {"value": alias.__value__}})
    return get_type_hints(holder, vars(sys.modules[str(alias.__module__)]))["value"]


def variants_of(annotation: Any) -> list[Any]:
    """List a union's members. A Literal gives its strings, and the types of its other values."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return variants_of(arguments[0])
    if origin in (Union, UnionType):
        return [variant for each in arguments for variant in variants_of(each)]
    if origin is Literal:
        return [each if isinstance(each, str) else type(each) for each in arguments]
    return [NoneType if annotation is None else real_type(annotation)]


def real_type(annotation: Any) -> Any:
    """Return the real `date` or `datetime` for the class that an import under freezegun gets."""
    is_fake = isinstance(annotation, type) and annotation.__module__.startswith("freezegun")
    return annotation.__bases__[0] if is_fake else annotation


def types_within(*annotations: Any, into_models: bool = False) -> list[Any]:
    """List the types that a value can be or hold, with `list` for `list[str]` and so on."""
    found: dict[Any, None] = {}
    waiting = list(annotations)
    while waiting:
        for each in variants_of(waiting.pop()):
            if isinstance(each, TypeAliasType) and each not in found:
                waiting.append(resolve_alias(each))
            elif into_models and is_model(each) and each not in found:
                waiting += declared_properties(each).annotations()
            waiting += get_args(each)[1:] if get_origin(each) is dict else get_args(each)
            found[get_origin(each) or each] = None
    return list(found)


def models_within(annotation: Any) -> list[type[BaseModel]]:
    """List each model class that a value of this type can be or hold."""
    return list(filter(is_model, types_within(annotation, into_models=True)))


@cache
def nests_within(annotation: Any, levels: int) -> bool:
    """Return whether no value of this type can be nested more than `levels` deep."""
    if isinstance(annotation, TypeAliasType):
        return nests_within(resolve_alias(annotation), levels)
    parts = (
        declared_properties(annotation).annotations()
        if is_model(annotation)
        else get_args(annotation)
    )
    levels -= is_model(annotation) or get_origin(annotation) in (list, tuple, dict)
    return annotation is not Any and levels >= 0 and all(nests_within(p, levels) for p in parts)


class Names(NamedTuple):
    """The wire names of the properties of all the models within a type."""

    declared: set[str]
    secret: set[str]
    secret_extras: bool  # The undeclared properties of some model are secret.

    def is_secret(self, key: str) -> bool:
        return key in self.secret or (self.secret_extras and key not in self.declared)


@cache
def names_within(annotation: Any) -> Names:
    """Return the names that tell where data of this type has secrets, whatever its shape."""
    models = list(map(declared_properties, models_within(annotation)))
    members = [member for each in models for member in each.by_wire.values()]
    secret = {member.wire for member in members if member.secret}
    return Names({m.wire for m in members}, secret, any(each.secret_extras for each in models))


def holds_secret(annotation: Any) -> bool:
    """Return whether a value of this type can contain a model with a writeOnly property."""
    return bool((names := names_within(annotation)).secret) or names.secret_extras
