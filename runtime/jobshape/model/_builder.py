"""Turns wire data that the schema has accepted into a model's typed attributes.

The Pydantic core schemas here check no constraints. They are strict about types only so that
anything that is not plain JSON fails, which tells the reader to convert it with `to_wire` first.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Container
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache, partial
from types import GenericAlias, NoneType, UnionType
from typing import Annotated, Any, Literal, Never, Union, get_args, get_origin
from uuid import UUID

from pydantic import BaseModel
from pydantic_core import CoreSchema, SchemaValidator, ValidationError
from pydantic_core import core_schema as core
from typing_extensions import TypeAliasType

from . import _spelling
from ._corrections import or_uncorrected
from ._properties import (
    Property,
    declared_properties,
    is_model,
    mark_as_secret,
    models_within,
    resolve_alias,
    set_attributes,
    set_extras,
)
from ._schema import rules_of


def _first_of(*choices: CoreSchema) -> CoreSchema:
    return core.union_schema(list(choices), mode="left_to_right")


def _text_as(usual: str, parsed: CoreSchema, read: Callable[[str], Any]) -> CoreSchema:
    """Let Pydantic parse text that matches the pattern `usual`, and use `read` for the rest."""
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
    # Formats come before `str`, which would otherwise accept their text unparsed.
    datetime: _text_as(
        _spelling.USUAL_DATE_TIME, core.datetime_schema(), _spelling.read_spelled_date_time
    ),
    date: _text_as(_spelling.USUAL_DATE, core.date_schema(), _spelling.read_date),
    UUID: _text_as(_spelling.USUAL_UUID, core.uuid_schema(), _spelling.read_uuid),
    Decimal: _text_as(
        _spelling.USUAL_DECIMAL, core.decimal_schema(allow_inf_nan=True), _spelling.read_decimal
    ),
    timedelta: core.no_info_after_validator_function(_spelling.read_timedelta, _TEXT),
    time: core.no_info_after_validator_function(_spelling.read_time, _TEXT),
    str: _TEXT,
    bool: core.bool_schema(strict=True),
    float: _first_of(_FLOAT, _INT),
    int: _first_of(_INT, core.no_info_after_validator_function(_spelling.read_integer, _FLOAT)),
    Never: core.is_instance_schema(()),
}
_JSON = core.definition_reference_schema("json")
_JSON_DEFINITION = core.tagged_union_schema(
    {
        str: _TEXT,
        int: _INT,
        bool: _SCALARS[bool],
        float: _FLOAT,
        NoneType: core.none_schema(),
        dict: core.dict_schema(_TEXT, _JSON, strict=True),
        list: core.list_schema(_JSON, strict=True),
    },
    discriminator=type,
    ref="json",
)
_PLAIN_JSON = SchemaValidator(core.definitions_schema(_JSON, [_JSON_DEFINITION]))
# A pattern such as `^.+$` is typed as if it matched every key, but it misses these.
_UNUSUAL_KEY = re.compile(r"\A\Z|[\n\r\u2028\u2029]")


@cache
def builder_for(model: type[BaseModel]) -> Callable[[Any], Any]:
    """Return a function that builds the model from valid wire data."""
    return _Compiler().compile(model)


@cache
def quick_builder_for(model: type[BaseModel]) -> Callable[[Any], Any]:
    """Return a quicker `builder_for(model)`, which is only for data that it does not reject.

    Pydantic is slow to look for undeclared keys, so this builder ignores them at first. It looks
    for them only if the data has more keys than the model got attributes.
    """
    members = declared_properties(model)
    convert = _Compiler(quick=True).compile_declared(model)
    declared, is_open = frozenset(members.by_wire), members.extras is not None

    def build(data: Any) -> BaseModel:
        values = convert(data)
        instance = _new(model)
        set_attributes(instance, values)
        if len(values) < len(data):
            set_extras(instance, _extras_builder_for(model)(_without(declared, data)))
        elif is_open:
            set_extras(instance, {})
        return instance

    return build


def _without(keys: frozenset[str], data: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in data.items() if key not in keys}


@cache
def _extras_builder_for(model: type[BaseModel]) -> Callable[[Any], Any]:
    """Return a function that builds a model's undeclared properties, or rejects them."""
    extras = declared_properties(model).extras
    annotation = GenericAlias(dict, (str, Never if extras is None else extras))
    return _Compiler().compile(annotation, declared_properties(model).secret_extras)


@cache
def default_builder_for(member: Property) -> Callable[[Any], Any]:
    """Return a function that builds a property's typed value from its default."""
    return partial(or_uncorrected, _Compiler().compile(member.annotation, member.secret))


@cache
def stored_builder_for(annotation: Any) -> Callable[[Any], Any]:
    """Return a function that builds a typed value from stored data, without validating it."""
    return partial(or_uncorrected, _Compiler().compile(annotation))


class _Compiler:
    """Compiles an annotation to a Pydantic core schema.

    Each model and alias becomes an entry in one flat list of definitions, so that recursive types
    and long chains of models do not overflow the stack. With `quick`, a model that holds no other
    model is left to its quick builder instead.
    """

    def __init__(self, *, quick: bool = False) -> None:
        self._is_quick = quick
        self._refs: dict[tuple[Any, bool], str] = {}
        self._waiting: list[tuple[Any, bool]] = []

    def compile(self, annotation: Any, secret: bool = False) -> Callable[[Any], Any]:
        if is_model(annotation) and not secret:
            return self._finish(self._object(annotation))
        return self._finish(self._value(annotation, secret))

    def compile_declared(self, model: type[BaseModel]) -> Callable[[Any], Any]:
        """Return a function that gives a model's attributes, and ignores undeclared keys."""
        return self._finish(self._attributes(model, "ignore"))

    def _finish(self, root: CoreSchema) -> Callable[[Any], Any]:
        definitions: list[CoreSchema] = [_JSON_DEFINITION]
        while self._waiting:
            named, ambiguous = key = self._waiting.pop()
            if is_model(named):
                body = self._object(named)
            else:
                # Without a wrapper, Pydantic's label for nested unions doubles at each alias.
                meaning = self._schema(resolve_alias(named), ambiguous)
                body = core.no_info_wrap_validator_function(
                    lambda value, inner: inner(value), meaning
                )
            definitions.append(core.chain_schema([body], ref=self._refs[key]))
        return SchemaValidator(core.definitions_schema(root, definitions)).validate_python

    def _ref(self, named: Any, ambiguous: bool = False) -> CoreSchema:
        if self._is_quick and is_model(named) and not _holds_models(named):
            return core.no_info_plain_validator_function(quick_builder_for(named))
        if (named, ambiguous) not in self._refs:
            self._refs[named, ambiguous] = str(len(self._refs))
            self._waiting.append((named, ambiguous))
        return core.definition_reference_schema(self._refs[named, ambiguous])

    def _value(self, annotation: Any, secret: bool) -> CoreSchema:
        """Return the core schema for a property, which marks the models in a secret one."""
        schema = self._schema(annotation)
        if secret and any(models_within(annotation)):
            return core.no_info_after_validator_function(mark_as_secret, schema)
        return schema

    def _schema(self, annotation: Any, ambiguous: bool = False) -> CoreSchema:
        """Return the core schema for an annotation.

        `ambiguous` means that the value may belong to another branch of an enclosing union.
        """
        variants = _variants(annotation)
        if Any in variants:
            return _JSON
        models = [each for each in variants if is_model(each)]
        containers = [each for each in variants if _origin(each) in (list, dict)]
        origins = [*map(_origin, containers), *([dict] * len(models))]
        ambiguous = ambiguous or len(set(origins)) < len(origins)

        choices = [schema for kind, schema in _SCALARS.items() if kind in variants]
        if strings := [each for each in variants if isinstance(each, str)]:
            choices.append(core.chain_schema([_TEXT, core.literal_schema(strings)]))
        if models and ambiguous:
            by_model = {model: self._ref(model) for model in models}
            choices.append(core.tagged_union_schema(by_model, _discriminator(models)))
        else:
            choices += map(self._ref, models)
        choices += (self._container(each, ambiguous) for each in containers)
        if not choices:
            return core.none_schema()
        return (
            core.nullable_schema(_first_of(*choices))
            if NoneType in variants
            else _first_of(*choices)
        )

    def _container(self, annotation: Any, ambiguous: bool) -> CoreSchema:
        if isinstance(annotation, TypeAliasType):
            return self._ref(annotation, ambiguous)
        if get_origin(annotation) is tuple:
            types = get_args(annotation)
            fixed = [self._schema(each, ambiguous) for each in types if each is not ...]
            as_tuple = core.tuple_schema(fixed, variadic_item_index=0 if ... in types else None)
            return core.chain_schema([core.is_instance_schema(list), as_tuple])
        items = self._schema(get_args(annotation)[-1], ambiguous)
        if get_origin(annotation) is list:
            return core.list_schema(items, strict=True, fail_fast=True)
        mapping = core.dict_schema(_TEXT, items, strict=True)
        mapping["fail_fast"] = True  # Pydantic 2.11 has no such argument, and ignores the key.
        return self._with_unusual_keys(mapping, ())

    def _with_unusual_keys(self, mapping: CoreSchema, declared: Container[str]) -> CoreSchema:
        """Let an object keep, as plain JSON, the values that no catch-all pattern applied to."""
        if self._is_quick:
            return mapping
        return core.no_info_wrap_validator_function(partial(_build_mapping, declared), mapping)

    def _object(self, model: type[BaseModel]) -> CoreSchema:
        members = declared_properties(model)
        if members.extras is None:

            def make(attributes: dict[str, Any]) -> BaseModel:
                instance = _new(model)
                set_attributes(instance, attributes)
                return instance

            return core.no_info_after_validator_function(make, self._attributes(model, "forbid"))
        # These values keep their wire names, since an undeclared key may be an attribute's name.
        fields = {
            wire: core.typed_dict_field(
                self._value(member.annotation, member.secret), required=False
            )
            for wire, member in members.by_wire.items()
        }
        properties = core.typed_dict_schema(
            fields,
            strict=True,
            extra_behavior="allow",
            extras_schema=self._value(members.extras, members.secret_extras),
        )
        lenient = self._with_unusual_keys(properties, members.by_wire)
        return core.no_info_after_validator_function(_instance_factory(model), lenient)

    def _attributes(self, model: type[BaseModel], undeclared: core.ExtraBehavior) -> CoreSchema:
        """Return the core schema of a dict of the declared properties, by attribute name."""
        fields = {
            name: core.typed_dict_field(
                self._value(member.annotation, member.secret),
                required=False,
                validation_alias=None if member.wire == name else member.wire,
            )
            for name, member in declared_properties(model).by_attribute.items()
        }
        return core.typed_dict_schema(fields, strict=True, extra_behavior=undeclared)


def _build_mapping(declared: Container[str], data: Any, build: Callable[[Any], Any]) -> Any:
    keys = data if type(data) is dict else ()
    unusual = {k for k in keys if type(k) is str and _UNUSUAL_KEY.search(k) and k not in declared}
    if not unusual:
        return build(data)
    built = build({key: value for key, value in data.items() if key not in unusual})
    for key in unusual:
        try:
            built |= build({key: data[key]})
        except ValidationError:
            built[key] = _PLAIN_JSON.validate_python(data[key])
    return {key: built[key] for key in data}


def _holds_models(model: type[BaseModel]) -> bool:
    return any(any(models_within(each)) for each in declared_properties(model).annotations())


def _variants(annotation: Any) -> list[Any]:
    """List a union's members. A Literal gives its strings, and the types of its other values."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _variants(arguments[0])
    if origin in (Union, UnionType):
        return [variant for each in arguments for variant in _variants(each)]
    if origin is Literal:
        return [each if isinstance(each, str) else type(each) for each in arguments]
    return [NoneType if annotation is None else annotation]


def _origin(annotation: Any) -> Any:
    """Return `list` or `dict` for a type that is built from that kind of JSON value."""
    is_alias = isinstance(annotation, TypeAliasType)
    origin = get_origin(resolve_alias(annotation) if is_alias else annotation)
    return list if origin is tuple else origin


def _discriminator(models: list[type[BaseModel]]) -> Callable[[Any], type[BaseModel] | None]:
    """Return a function that picks a union's model for some data.

    Among the models whose schema accepts the data, it picks the first that declares the most keys.
    """

    def choose(data: Any) -> type[BaseModel] | None:
        if not isinstance(data, dict):
            return None
        valid = [model for model in models if rules_of(model).accept(data)]
        if len(valid) < 2:
            return valid[0] if valid else None
        return max(
            valid, key=lambda model: len(declared_properties(model).by_wire.keys() & data.keys())
        )

    return choose


_new = object.__new__


def _instance_factory(model: type[BaseModel]) -> Callable[[dict[str, Any]], BaseModel]:
    """Return a function that creates an instance from typed values, keyed by wire name.

    An absent property is left out of `__dict__`. Nothing else distinguishes it from null.
    """
    members = declared_properties(model)
    attributes = {wire: member.attribute for wire, member in members.by_wire.items()}
    is_open = members.extras is not None
    renames = any(wire != attribute for wire, attribute in attributes.items())
    declared = frozenset(attributes)

    def make(values: dict[str, Any]) -> BaseModel:
        instance = _new(model)
        if is_open:
            extras = {}
            if not declared.issuperset(values):
                extras = {key: values.pop(key) for key in list(values) if key not in declared}
            set_extras(instance, extras)
        if renames:
            values = {attributes[key]: value for key, value in values.items()}
        set_attributes(instance, values)
        return instance

    return make
