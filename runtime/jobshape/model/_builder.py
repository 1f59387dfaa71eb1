"""Turns wire data that the schema has accepted into a model's typed attributes.

The core schemas here check no constraint. They are strict about types only so that anything
that is not plain JSON fails, and is sent the careful way through `to_wire`.
"""

from __future__ import annotations

from collections.abc import Callable
from datetime import date, datetime
from functools import cache
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Literal, Never, Union, get_args, get_origin
from uuid import UUID

from pydantic import BaseModel
from pydantic_core import CoreSchema, SchemaValidator
from pydantic_core import core_schema as core
from typing_extensions import TypeAliasType

from . import _spelling
from ._members import Member, is_model, meaning_of, members_of

if TYPE_CHECKING:
    from ._base import Model


def _first_of(*choices: CoreSchema) -> CoreSchema:
    return core.union_schema(list(choices), mode="left_to_right")


def _text_as(usual: str, parsed: CoreSchema, read: Callable[[str], Any]) -> CoreSchema:
    return _first_of(
        core.chain_schema([core.str_schema(strict=True, pattern=usual), parsed]),
        core.no_info_after_validator_function(read, _TEXT),
    )


_TEXT = core.str_schema(strict=True)
_INT = core.int_schema(strict=True)
_FLOAT = core.chain_schema(
    [core.is_instance_schema(float), core.float_schema(strict=True, allow_inf_nan=False)]
)
_SCALARS: dict[Any, CoreSchema] = {
    # Formats come before `str`, which would take their text.
    datetime: _text_as(_spelling.USUAL_DATE_TIME, core.datetime_schema(), _spelling.read_date_time),
    date: _text_as(_spelling.USUAL_DATE, core.date_schema(), _spelling.read_date),
    UUID: _text_as(_spelling.USUAL_UUID, core.uuid_schema(), _spelling.read_uuid),
    str: _TEXT,
    bool: core.bool_schema(strict=True),
    float: _first_of(_FLOAT, _INT),
    int: _first_of(_INT, core.no_info_after_validator_function(_spelling.read_integer, _FLOAT)),
    Never: core.is_instance_schema(()),
}
_JSON = core.definition_reference_schema("json")
_JSON_DEFINITION = core.nullable_schema(
    _first_of(
        _TEXT,
        _INT,
        _SCALARS[bool],
        _FLOAT,
        core.dict_schema(_TEXT, _JSON, strict=True),
        core.list_schema(_JSON, strict=True),
    ),
    ref="json",
)


@cache
def builder_for(model: type[Model]) -> Callable[[Any], Any]:
    return _Plan().finish(model)


@cache
def default_builder_for(member: Member) -> Callable[[Any], Any]:
    return _Plan().finish(member.annotation)


class _Plan:
    """A flat list of definitions, so that neither recursion nor a long chain of models nests."""

    def __init__(self) -> None:
        self._refs: dict[tuple[Any, bool], str] = {}
        self._waiting: list[tuple[Any, bool]] = []

    def finish(self, annotation: Any) -> Callable[[Any], Any]:
        root = self._object(annotation) if is_model(annotation) else self._schema(annotation)
        definitions: list[CoreSchema] = [_JSON_DEFINITION]
        while self._waiting:
            named, unsure = key = self._waiting.pop()
            if is_model(named):
                body = self._object(named)
            else:  # Wrapped, since Pydantic's label for nested unions doubles at each alias.
                meaning = self._schema(meaning_of(named), unsure)
                body = core.no_info_wrap_validator_function(lambda value, go: go(value), meaning)
            definitions.append(core.chain_schema([body], ref=self._refs[key]))
        return SchemaValidator(core.definitions_schema(root, definitions)).validate_python

    def _ref(self, named: Any, unsure: bool = False) -> CoreSchema:
        if (named, unsure) not in self._refs:
            self._refs[named, unsure] = str(len(self._refs))
            self._waiting.append((named, unsure))
        return core.definition_reference_schema(self._refs[named, unsure])

    def _schema(self, annotation: Any, unsure: bool = False) -> CoreSchema:
        """`unsure` means that the value may belong to another branch of an enclosing union."""
        variants = _variants(annotation)
        if Any in variants:
            return _JSON
        models = [each for each in variants if is_model(each)]
        containers = [each for each in variants if _origin(each) in (list, dict)]
        origins = [*map(_origin, containers), *([dict] * len(models))]
        unsure = unsure or len(set(origins)) < len(origins)

        choices = [schema for kind, schema in _SCALARS.items() if kind in variants]
        if words := [each for each in variants if isinstance(each, str)]:
            choices.append(core.chain_schema([_TEXT, core.literal_schema(words)]))
        if models and unsure:
            by_model = {model: self._ref(model) for model in models}
            choices.append(core.tagged_union_schema(by_model, _chooser(models)))
        else:
            choices += map(self._ref, models)
        choices += (self._container(each, unsure) for each in containers)
        if not choices:
            return core.none_schema()
        return (
            core.nullable_schema(_first_of(*choices))
            if NoneType in variants
            else _first_of(*choices)
        )

    def _container(self, annotation: Any, unsure: bool) -> CoreSchema:
        if isinstance(annotation, TypeAliasType):
            return self._ref(annotation, unsure)
        items = self._schema(get_args(annotation)[-1], unsure)
        if get_origin(annotation) is list:
            return core.list_schema(items, strict=True, fail_fast=True)
        return core.dict_schema(_TEXT, items, strict=True, fail_fast=True)

    def _object(self, model: type[Model]) -> CoreSchema:
        members = members_of(model)
        fields = {
            wire: core.typed_dict_field(self._schema(member.annotation), required=False)
            for wire, member in members.by_wire.items()
        }
        closed = members.extras is None
        properties = core.typed_dict_schema(
            fields,
            strict=True,
            extra_behavior="forbid" if closed else "allow",
            extras_schema=None if closed else self._schema(members.extras),
        )
        return core.no_info_after_validator_function(_maker(model), properties)


def _variants(annotation: Any) -> list[Any]:
    """A union's members. A literal gives its strings, and the type of any other value."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _variants(arguments[0])
    if origin in (Union, UnionType):
        return [variant for each in arguments for variant in _variants(each)]
    if origin is Literal:
        return [each if isinstance(each, str) else type(each) for each in arguments]
    return [NoneType if annotation is None else annotation]


def _origin(annotation: Any) -> Any:
    return get_origin(
        meaning_of(annotation) if isinstance(annotation, TypeAliasType) else annotation
    )


def _chooser(models: list[type[Model]]) -> Callable[[Any], type[Model] | None]:
    """Of the models whose own schema accepts the data, the first that declares most of it."""

    def choose(data: Any) -> type[Model] | None:
        if not isinstance(data, dict):
            return None
        valid = [model for model in models if model.__schema__.accept(data)]
        if len(valid) < 2:
            return valid[0] if valid else None
        return max(valid, key=lambda model: len(members_of(model).by_wire.keys() & data.keys()))

    return choose


_set_attributes, _set_extras, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in ("__dict__", "__pydantic_extra__", "__pydantic_private__")
)


def _maker(model: type[Model]) -> Callable[[dict[str, Any]], Model]:
    """An absent property is left out of `__dict__`, which is all that tells it from null."""
    members = members_of(model)
    attributes = {wire: member.attribute for wire, member in members.by_wire.items()}
    is_open = members.extras is not None
    renames = any(wire != attribute for wire, attribute in attributes.items())
    declared, new = frozenset(attributes), object.__new__

    def make(values: dict[str, Any]) -> Model:
        extras: dict[str, Any] | None = {} if is_open else None
        if is_open and not declared.issuperset(values):
            extras = {key: values.pop(key) for key in list(values) if key not in declared}
        if renames:
            values = {attributes[key]: value for key, value in values.items()}
        instance = new(model)
        _set_attributes(instance, values)
        _set_extras(instance, extras)
        _set_private(instance, None)
        return instance

    return make
