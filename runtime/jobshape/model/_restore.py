"""Rebuilds a model from the JSON of its redacted copy, which its schema would reject."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, get_args, get_origin

from typing_extensions import TypeAliasType

from ._builder import _instance_factory, _variants, stored_builder_for
from ._properties import (
    REDACTED,
    declared_properties,
    holds_secret,
    is_model,
    resolve_alias,
)
from ._redaction import Redacted
from ._schema import rules_of


def restore(annotation: Any, data: Any) -> Any:
    """Return the typed value for redacted data, or raise ValueError if it is of another type."""
    if data == REDACTED:  # A credential may have had another type, such as UUID.
        with suppress(ValueError):
            return stored_builder_for(annotation)(data)
        return Redacted()
    if not isinstance(data, dict | list) or not _may_be_redacted(annotation, data):
        return stored_builder_for(annotation)(data)
    for variant in sorted(_leaves(annotation), key=lambda each: _fit(each, data), reverse=True):
        with suppress(ValueError):
            return _restore_variant(variant, data)
    raise ValueError("the data does not fit its type")


def _may_be_redacted(annotation: Any, data: Any) -> bool:
    return holds_secret(annotation) or (annotation is not Any and REDACTED in repr(data))


def _restore_variant(variant: Any, data: Any) -> Any:
    if not _may_be_redacted(variant, data):
        return stored_builder_for(variant)(data)
    if get_origin(variant) is list and isinstance(data, list):
        return [restore(get_args(variant)[0], each) for each in data]
    if get_origin(variant) is tuple and isinstance(data, list):
        types = get_args(variant)
        types = types[:1] * len(data) if ... in types else types
        return tuple(restore(*each) for each in zip(types, data, strict=True))
    if get_origin(variant) is dict and isinstance(data, dict):
        return {key: restore(get_args(variant)[1], each) for key, each in data.items()}
    if not (is_model(variant) and isinstance(data, dict)):
        raise ValueError("the data is of another type")
    members, values = declared_properties(variant), {}
    for key, item in data.items():
        if member := members.by_wire.get(key):
            values[key] = Redacted() if member.secret else restore(member.annotation, item)
        elif members.extras is None:
            raise ValueError("the data has an undeclared property")
        else:
            values[key] = Redacted() if members.secret_extras else restore(members.extras, item)
    return _instance_factory(variant)(values)


def _leaves(annotation: Any) -> Iterator[Any]:
    """Yield the members of a union that can be an object or an array, looking through aliases."""
    for each in _variants(annotation):
        if isinstance(each, TypeAliasType):
            yield from _leaves(resolve_alias(each))
        elif each is Any or is_model(each) or get_origin(each) in (list, tuple, dict):
            yield each


def _fit(variant: Any, data: Any) -> tuple[int, bool]:
    """Rank a union's member by how many of the data's keys it declares, and then by validity."""
    if not (is_model(variant) and isinstance(data, dict)):
        return 0, False
    declared = declared_properties(variant).by_wire.keys() & data.keys()
    return len(declared), bool(rules_of(variant).accept(data))
