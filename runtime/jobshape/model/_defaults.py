"""Writes defaults into an input, leaving out any that would make it invalid."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import cache
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel
from pydantic_core import to_json

from ._builder import builder_for, default_builder_for
from ._corrections import is_correcting, or_uncorrected, uncorrected
from ._patterns import pattern_budget
from ._properties import Property, declared_properties, models_within
from ._schema import rules_of
from ._wire import properties_of, within_limits

M = TypeVar("M", bound=BaseModel)

# When a default cannot be written in all its places at once, each place is tried alone. Each try
# validates the whole input, so past this many places the default is left out of all of them.
_MAX_SINGLE_TRIES = 100


class _Missing(NamedTuple):
    """An absent property that has a default."""

    parent: dict[str, Any]
    model: type[BaseModel]
    member: Property


def read_default(member: Property) -> Any:
    """Return a fresh typed value of the property's default, or None if it has no default."""
    if not member.has_default:
        return None
    return or_uncorrected(default_builder_for(member), member.default)


def write_defaults(model: M, wire: dict[str, Any]) -> M:
    """Write defaults into `wire` in place, and return the model that the result builds.

    `model` must have just been validated from `wire`.
    """
    rules = rules_of(type(model))
    if not rules.schema.needs_pattern_budget:
        return _fill(model, wire, rules.accept)
    with pattern_budget() as budget:
        rules.accept(wire)  # The input's own strings have the first claim on the budget.

        def accepts(data: Any) -> bool:
            budget.undecided = None
            return rules.accept(data) and budget.undecided is None

        return _fill(model, wire, accepts)


def _fill(model: M, wire: dict[str, Any], accepts: Callable[[Any], bool]) -> M:
    max_bytes = rules_of(type(model)).schema.max_input_bytes

    def is_valid() -> bool:
        return within_limits(wire, to_json(wire), max_bytes) and accepts(wire)

    # A default can lack properties of its own, or make a rejected default valid, so repeat.
    while True:
        missing = [place for place in _find_missing(model, wire) if not _is_endless(place.member)]
        if not missing:
            return model
        if not (_fill_all(missing, is_valid) or _fill_some(missing, is_valid)):
            if not is_correcting.get():
                return model
            with uncorrected():  # The generator keeps the defaults that these checks accept.
                return _fill(model, wire, accepts)
        model = builder_for(type(model))(wire)


def _find_missing(value: Any, wire: Any) -> Iterator[_Missing]:
    if isinstance(value, BaseModel):
        model: Any = type(value)
        for member in _members_with_defaults(model):
            if member.wire not in wire:
                yield _Missing(wire, model, member)
        value = properties_of(value) if _has_defaults_inside(model) else None
    if isinstance(value, (dict, list, tuple)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(wire[key], (dict, list)):
                yield from _find_missing(item, wire[key])


@cache
def _members_with_defaults(model: type[BaseModel]) -> list[Property]:
    return [each for each in declared_properties(model).by_wire.values() if each.has_default]


@cache
def _has_defaults_inside(model: type[BaseModel]) -> bool:
    """Return whether a model's properties can hold other models that have defaults."""
    return any(
        _members_with_defaults(inner)
        for annotation in declared_properties(model).annotations()
        for inner in models_within(annotation)
    )


@cache
def _is_endless(member: Property) -> bool:
    """Return whether filling this default would never end, as with `{}` for a recursive child."""
    seen: set[Property] = set()
    waiting = [member]
    while waiting:
        each = waiting.pop()
        found = {place.member for place in _find_missing(read_default(each), each.default)} - seen
        seen |= found
        waiting += found
    return member in seen


def _fill_all(missing: list[_Missing], is_valid: Callable[[], bool]) -> bool:
    """Write all these defaults and return True, or write none if the input would be invalid."""
    for place in missing:
        place.parent[place.member.wire] = deepcopy(place.member.default)
    if is_valid():
        return True
    for place in missing:
        del place.parent[place.member.wire]
    return False


def _fill_some(missing: list[_Missing], is_valid: Callable[[], bool]) -> bool:
    """Write the defaults that keep the input valid, and return whether there were any."""
    groups: dict[Property, list[_Missing]] = {}
    for place in missing:
        # Validating the enclosing object finds most conflicts, and costs less than the whole input.
        if rules_of(place.model).accept({**place.parent, place.member.wire: place.member.default}):
            groups.setdefault(place.member, []).append(place)
    filled = False
    for group in groups.values():
        if _fill_all(group, is_valid):
            filled = True
        elif 1 < len(group) <= _MAX_SINGLE_TRIES:
            for place in group:
                filled |= _fill_all([place], is_valid)
    return filled
