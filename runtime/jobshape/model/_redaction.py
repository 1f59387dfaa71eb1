"""Replaces each secret with a placeholder, so that a model or plain data can be shown.

A secret is a `writeOnly` value, text under a credential's name, or a password in a URL.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from types import NoneType
from typing import Any, NamedTuple
from uuid import UUID

from pydantic import BaseModel
from pydantic_core import SchemaSerializer, core_schema

from ._credentials import (
    PAIRS,
    URL_PASSWORD,
    extras_opt_out,
    has_url_password,
    is_credential,
    is_paired_credential,
    property_opts_out,
)
from ._errors import Path
from ._nodes import Graph, Node
from ._properties import (
    REDACTED,
    Property,
    declared_properties,
    is_in_secret,
    is_model,
    models_within,
    types_within,
)
from ._wire import to_wire

_NEVER_TEXT = frozenset({bool, float, int, NoneType})
_SCALARS = _NEVER_TEXT | {str}


class Redacted:
    """Dumps as text but is not valid input, so that a listed input cannot be enqueued in error.

    Args:
        shown: What remains of the value, if only a part of it is secret.
    """

    __pydantic_serializer__ = SchemaSerializer(
        core_schema.any_schema(serialization=core_schema.plain_serializer_function_ser_schema(repr))
    )

    def __init__(self, shown: str = REDACTED):
        self._shown = shown

    def __repr__(self) -> str:
        return self._shown

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Redacted) and other._shown == self._shown

    def __hash__(self) -> int:
        return hash(self._shown)


def redact(value: Any, found: list[Any] | None = None) -> Any:
    """Return a model or plain data without its secrets, and add those to `found`.

    A value that holds no secret is returned as it is, and any other is copied. For a password in a
    URL, `found` gets the match of `URL_PASSWORD`.
    """
    return _redact(value, [] if found is None else found, inside=False, by_name=True)


def redacted_paths(model: BaseModel) -> list[Path]:
    """Return the path of each secret in a run's input, as `App.get` returns that input."""
    return [error.path for error in to_wire(model)[1]]  # Only a `Redacted` is not JSON.


def _redact(value: Any, found: list[Any], inside: bool, by_name: bool) -> Any:
    """Redact a value, which is under a credential's name if `inside`.

    Without `by_name`, only the models within the value are searched.
    """
    before, copy = len(found), value
    if isinstance(value, dict):
        changes = {
            key: hidden
            for key, item in value.items()
            if type(item) not in _NEVER_TEXT
            and (
                (below := by_name and _is_credential_in(value, key, inside))
                or type(item) is not str
                or "://" in item
            )
            and (hidden := _redact(item, found, below, by_name)) is not item
        }
        return value | changes if changes else value
    if isinstance(value, (list, tuple)):
        if inside or not _are_plain_scalars(value):
            copy = [_redact(item, found, inside, by_name) for item in value]
            copy = tuple(copy) if isinstance(value, tuple) else copy
    elif isinstance(value, (str, UUID)):
        if inside and by_name and value:
            found.append(value)
            copy = Redacted()
        elif by_name and isinstance(value, str) and has_url_password(value):
            found += URL_PASSWORD.finditer(value)
            copy = Redacted(URL_PASSWORD.sub(rf"\g<before>{REDACTED}", value))
    elif isinstance(value, BaseModel):
        is_searched_whole = inside or is_in_secret(value)
        members = secrecy_of(type(value)).declared if is_searched_whole else _suspects_in(value)
        if members or value.model_extra:
            copy = _redact_model(value, members, found, inside)
    return value if len(found) == before else copy


def _is_credential_in(owner: dict[Any, Any], key: object, inside: bool) -> bool:
    return is_credential(str(key), inside) or (key in PAIRS and is_paired_credential(owner, key))


def _are_plain_scalars(items: Sequence[Any]) -> bool:
    """Return whether a list has only scalars and no URL's password, without a step for each."""
    types = set(map(type, items))
    if str not in types or not types <= _SCALARS:
        return types <= _SCALARS
    return not has_url_password(" ".join(items if len(types) == 1 else map(str, items)))


def _redact_model(
    model: BaseModel, members: dict[Property, Secrecy], found: list[Any], inside: bool
) -> BaseModel:
    def hide(name: str, item: Any, how: Secrecy) -> Any:
        if how.is_marked or is_in_secret(model):
            found.append(item)
            return Redacted()
        siblings = _by_wire_name(model) if name in PAIRS else {}
        is_inside = how.goes_by_name and _is_credential_in(siblings, name, inside)
        by_name = how.goes_by_name and (how.has_text or not isinstance(item, str))
        return _redact(item, found, is_inside, by_name)

    before, stored, extras = len(found), vars(model), model.model_extra
    attributes = {
        member.attribute: hide(member.wire, stored[member.attribute], how)
        for member, how in members.items()
        if member.attribute in stored
    }
    if extras and (others := secrecy_of(type(model)).extras):
        extras = {name: hide(name, item, others) for name, item in extras.items()}
    if len(found) == before:
        return model
    copy = model.model_copy()
    vars(copy).update(attributes)
    (copy.model_extra or {}).update(extras or {})
    return copy


def _by_wire_name(model: BaseModel) -> dict[str, Any]:
    members = declared_properties(type(model)).by_wire.items()
    declared = {wire: getattr(model, member.attribute, None) for wire, member in members}
    return declared | (model.model_extra or {})


class Secrecy(NamedTuple):
    """How the value of a declared property, or of the undeclared ones, is redacted."""

    is_marked: bool  # The value is `writeOnly`, so it is hidden whole.
    # The value may hold free text or an object, and the schema does not say `writeOnly: false`.
    goes_by_name: bool
    has_text: bool  # Outside any model, it may hold free text, and not only enums or numbers.
    is_free_form: bool  # Outside any model, it may hold keys that the schema does not declare.


class ModelSecrecy(NamedTuple):
    """How each part of one model is redacted."""

    declared: dict[Property, Secrecy]
    extras: Secrecy | None  # This is None if the model allows no undeclared properties.


@cache
def secrecy_of(model: type[BaseModel]) -> ModelSecrecy:
    """Return how each part of a model class is redacted."""
    members, rules = declared_properties(model), getattr(model, "__schema__", None)
    owners = list(map(Graph(rules.schema, Node).node, rules.pointers)) if rules else []

    def of(annotation: Any, is_marked: bool, is_shown: bool) -> Secrecy:
        parts = set(types_within(annotation))
        has_text, is_free_form = bool(parts & {Any, str, UUID}), bool(parts & {Any, dict})
        can_hide = has_text or is_free_form or any(map(is_model, parts))
        return Secrecy(is_marked, can_hide and not is_shown, has_text, is_free_form)

    declared = {
        member: of(member.annotation, member.secret, property_opts_out(owners, wire))
        for wire, member in members.by_wire.items()
    }
    if members.extras is None:
        return ModelSecrecy(declared, None)
    return ModelSecrecy(declared, of(members.extras, members.secret_extras, extras_opt_out(owners)))


def _can_hide(how: Secrecy) -> bool:
    """Return whether a property can hold a secret, other than one of a model within it."""
    return how.is_marked or (how.goes_by_name and (how.is_free_form or how.has_text))


@cache
def may_hold_secret(annotation: Any) -> bool:
    """Return whether a type has a model with a marked secret, free text or free-form data."""
    return any(
        secrecy.extras or any(map(_can_hide, secrecy.declared.values()))
        for secrecy in map(secrecy_of, models_within(annotation))
    )


@cache
def _suspects_of(model: type[BaseModel]) -> list[tuple[Property, Secrecy, bool]]:
    """List the properties that can hold a secret, and whether one may be secret by its name."""
    return [
        (member, how, how.is_marked or member.wire in PAIRS or is_credential(member.wire))
        for member, how in secrecy_of(model).declared.items()
        if _can_hide(how) or may_hold_secret(member.annotation)
    ]


def _suspects_in(model: BaseModel) -> dict[Property, Secrecy]:
    """Return the properties to search outside a credential. Ordinary text costs little."""
    stored, found = vars(model), {}
    for member, how, is_named in _suspects_of(type(model)):
        item = stored.get(member.attribute)
        if is_named or (has_url_password(item) if type(item) is str else item is not None):
            found[member] = how
    return found
