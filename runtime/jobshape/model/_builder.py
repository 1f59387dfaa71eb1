"""Turns wire data that the schema has accepted into a model's typed attributes.

The Pydantic core schemas here check no constraints. They are strict about types only so that
anything that is not plain JSON fails, which tells the reader to convert it with `to_wire` first.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache, partial
from types import NoneType
from typing import Any, Never, get_args, get_origin
from uuid import UUID

from pydantic import BaseModel
from pydantic_core import CoreSchema, SchemaValidator, ValidationError
from pydantic_core import core_schema as core
from typing_extensions import TypeAliasType

from . import _spelling
from ._corrections import or_uncorrected
from ._properties import (
    REDACTED,
    Property,
    declared_properties,
    is_model,
    mark_as_secret,
    models_within,
    real_type,
    resolve_alias,
    set_attributes,
    set_extras,
    variants_of,
)
from ._redaction import Redacted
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
    real_type(datetime): _text_as(
        _spelling.USUAL_DATE_TIME, core.datetime_schema(), _spelling.read_spelled_date_time
    ),
    real_type(date): _text_as(_spelling.USUAL_DATE, core.date_schema(), _spelling.read_date),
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
_HIDDEN = core.no_info_plain_validator_function(lambda value: Redacted())
_new = object.__new__
_PLAIN_JSON = SchemaValidator(core.definitions_schema(_JSON, [_JSON_DEFINITION]))
# A pattern such as `^.+$` is typed as if it matched every key, but it misses these.
_UNUSUAL_KEY = re.compile(r"\A\Z|[\n\r\u2028\u2029]")


@cache
def builder_for(model: type[BaseModel], is_redacted: bool = False) -> Callable[[Any], Any]:
    """Return a function that builds the model from valid wire data, or from a redacted copy.

    An absent property is left out of `__dict__`. Nothing else distinguishes it from null.
    """
    members = declared_properties(model)
    declared, is_open = frozenset(members.by_wire), members.extras is not None
    convert = with_extras = None

    def build(data: Any) -> BaseModel:
        nonlocal convert, with_extras
        if convert is None or with_extras is None:  # Waiting until now lets a model hold itself.
            convert, with_extras = _Compiler(is_redacted).compile_model(model)
        instance = _new(model)
        if is_open and isinstance(data, dict) and not declared.issuperset(data):
            values, extras = with_extras((data, {k: data[k] for k in data if k not in declared}))
            set_extras(instance, extras)
        else:
            values = convert(data)
            if is_open:
                set_extras(instance, {})
            elif len(values) < len(data):  # Counting is quicker than Pydantic's search for them.
                raise ValueError("the data has an undeclared property")
        set_attributes(instance, values)
        return instance

    return build


@cache
def default_builder_for(member: Property) -> Callable[[Any], Any]:
    """Return a function that builds a property's typed value from its default."""
    return _Compiler().compile(member.annotation, member.secret)


def restore(model: type[BaseModel], data: Any) -> Any:
    """Rebuild a model from the JSON of its redacted copy, which its schema would reject.

    Raises:
        ValueError: The data is of another type.
    """
    return or_uncorrected(builder_for(model, True), data)


class _Compiler:
    """Compiles annotations to Pydantic core schemas, which leave each model to its builder.

    Each alias becomes an entry in one flat list of definitions, so that recursive types and long
    chains of aliases do not overflow the stack.
    """

    def __init__(self, is_redacted: bool = False) -> None:
        self._is_redacted, self._has_patterns = is_redacted, True
        self._refs: dict[tuple[Any, bool], str] = {}
        self._waiting: list[tuple[Any, bool]] = []
        self._definitions: list[CoreSchema] = [_JSON_DEFINITION]

    def compile(self, annotation: Any, secret: bool) -> Callable[[Any], Any]:
        return self._finish(self._value(annotation, secret))

    def compile_model(self, model: type[BaseModel]) -> list[Callable[[Any], Any]]:
        """Return two functions that give a model's attributes, and ignore undeclared keys.

        The second takes a pair of the data and its undeclared properties, and converts both.
        """
        members = declared_properties(model)
        self._has_patterns = rules_of(model).schema.has_key_patterns
        fields = {
            name: core.typed_dict_field(
                self._value(member.annotation, member.secret),
                required=False,
                validation_alias=None if member.wire == name else member.wire,
            )
            for name, member in members.by_attribute.items()
        }
        attributes = core.typed_dict_schema(fields, strict=True, extra_behavior="ignore")
        extras = self._mapping(self._value(members.extras, members.secret_extras))
        return [self._finish(attributes), self._finish(core.tuple_schema([attributes, extras]))]

    def _finish(self, root: CoreSchema) -> Callable[[Any], Any]:
        while self._waiting:
            alias, ambiguous = key = self._waiting.pop()
            meaning = self._schema(resolve_alias(alias), ambiguous)
            # Without a wrapper, Pydantic's label for nested unions doubles at each alias.
            wrapped = core.no_info_wrap_validator_function(lambda data, inner: inner(data), meaning)
            self._definitions.append(core.chain_schema([wrapped], ref=self._refs[key]))
        return SchemaValidator(core.definitions_schema(root, self._definitions)).validate_python

    def _value(self, annotation: Any, secret: bool) -> CoreSchema:
        """Return the core schema for a property, which marks the models in a secret one."""
        if secret and self._is_redacted:
            return _HIDDEN
        schema = self._schema(annotation)
        if secret and models_within(annotation):
            return core.no_info_after_validator_function(mark_as_secret, schema)
        return schema

    def _schema(self, annotation: Any, ambiguous: bool = False) -> CoreSchema:
        """Return the core schema for an annotation.

        `ambiguous` means that the value may belong to another branch of an enclosing union.
        """
        variants = variants_of(annotation)
        if Any in variants:
            return _JSON
        models = [each for each in variants if is_model(each)]
        containers = [each for each in variants if _origin(each) in (list, dict)]
        origins = [*map(_origin, containers), *([dict] * len(models))]
        ambiguous = ambiguous or len(set(origins)) < len(origins)

        choices = [schema for kind, schema in _SCALARS.items() if kind in variants]
        if strings := [each for each in variants if isinstance(each, str)]:
            choices.append(core.literal_schema(strings))
        if models:
            build = (
                partial(_build_best_fit, models, self._is_redacted)
                if ambiguous
                else builder_for(models[0], self._is_redacted)
            )
            choices.append(core.no_info_plain_validator_function(build))
        choices += (self._container(each, ambiguous) for each in containers)
        if self._is_redacted:  # A credential may have had another type than text, such as UUID.
            choices.append(core.chain_schema([core.literal_schema([REDACTED]), _HIDDEN]))
        schema = _first_of(*choices) if choices else core.none_schema()
        return core.nullable_schema(schema) if NoneType in variants else schema

    def _container(self, annotation: Any, ambiguous: bool) -> CoreSchema:
        if isinstance(annotation, TypeAliasType):
            if (key := (annotation, ambiguous)) not in self._refs:
                self._refs[key] = str(len(self._refs))
                self._waiting.append(key)
            return core.definition_reference_schema(self._refs[key])
        if get_origin(annotation) is tuple:
            types = get_args(annotation)
            fixed = [self._schema(each, ambiguous) for each in types if each is not ...]
            as_tuple = core.tuple_schema(fixed, variadic_item_index=0 if ... in types else None)
            return core.chain_schema([core.is_instance_schema(list), as_tuple])
        items = self._schema(get_args(annotation)[-1], ambiguous)
        if get_origin(annotation) is list:
            return core.list_schema(items, strict=True, fail_fast=True)
        return self._mapping(items)

    def _mapping(self, values: CoreSchema) -> CoreSchema:
        mapping = core.dict_schema(_TEXT, values, strict=True)
        mapping["fail_fast"] = True  # Pydantic 2.11 has no such argument, and ignores the key.
        if self._has_patterns:
            return core.no_info_wrap_validator_function(_build_mapping, mapping)
        return mapping


def _build_mapping(data: Any, build: Callable[[Any], Any]) -> Any:
    """Build a map, which keeps as plain JSON the values that no catch-all pattern applied to."""
    keys = data if type(data) is dict else ()
    unusual = {k for k in keys if type(k) is str and _UNUSUAL_KEY.search(k)}
    if not unusual:
        return build(data)
    built = build({key: value for key, value in data.items() if key not in unusual})
    for key in unusual:
        try:
            built |= build({key: data[key]})
        except ValidationError:
            built[key] = _PLAIN_JSON.validate_python(data[key])
    return {key: built[key] for key in data}


def _origin(annotation: Any) -> Any:
    """Return `list` or `dict` for a type that is built from that kind of JSON value."""
    is_alias = isinstance(annotation, TypeAliasType)
    origin = get_origin(resolve_alias(annotation) if is_alias else annotation)
    return list if origin is tuple else origin


def _build_best_fit(models: list[type[BaseModel]], is_redacted: bool, data: Any) -> Any:
    """Build a union's model: of those that accept the data, the first that declares the most keys.

    A placeholder can break any rule, so for data that has one, each model that can hold it counts.
    """
    if isinstance(data, dict):
        valid = [model for model in models if rules_of(model).accept(data)]
        has_placeholder = is_redacted and REDACTED in repr(data)

        def fit(model: type[BaseModel]) -> tuple[int, bool]:
            return len(declared_properties(model).by_wire.keys() & data.keys()), model in valid

        for model in sorted(models, key=fit, reverse=True) if has_placeholder else ():
            with suppress(ValueError):
                return builder_for(model, True)(data)
        if valid and not has_placeholder:
            return builder_for(max(valid, key=fit) if valid[1:] else valid[0], is_redacted)(data)
    raise ValueError("the data fits none of the models")
