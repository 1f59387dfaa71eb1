"""Writes defaults into an input, leaving out any that would make it invalid."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from pydantic import BaseModel
from pydantic_core import to_json

from ._builder import builder_for, default_builder_for
from ._members import Member, members_of
from ._patterns import pattern_budget
from ._wire import properties_of, within_limits

if TYPE_CHECKING:
    from ._base import Model

M = TypeVar("M", bound="Model")

# Each try validates the whole input, so a default that fails as a group in more places than this
# is left out of all of them. It still reads as the default.
_MOST_TRIED_SINGLY = 100


class _Gap(NamedTuple):
    """An absent property that has a default."""

    holder: dict[str, Any]
    model: type[Model]
    member: Member


def read_default(member: Member) -> Any:
    return default_builder_for(member)(member.default) if member.has_default else None


def write_defaults(model: M, wire: dict[str, Any]) -> M:
    """`model` was just validated from `wire`, which this fills in."""
    rules = model.__schema__
    if not rules.schema.needs_pattern_budget:
        return _fill(model, wire, rules.accept)
    with pattern_budget() as budget:
        rules.accept(wire)  # The input's own strings have the first claim on the budget.

        def accepts(data: Any) -> bool:
            budget.undecided = None
            return rules.accept(data) and budget.undecided is None

        return _fill(model, wire, accepts)


def _fill(model: M, wire: dict[str, Any], accepts: Callable[[Any], bool]) -> M:
    max_bytes = model.__schema__.schema.max_input_bytes

    def is_valid() -> bool:
        return within_limits(wire, to_json(wire), max_bytes) and accepts(wire)

    # A default can bring gaps of its own, or make room for one that was refused.
    while True:
        gaps = [gap for gap in _gaps(model, wire) if not _is_endless(gap.member)]
        if not gaps or not (_try(gaps, is_valid) or _fill_some(gaps, is_valid)):
            return model
        model = builder_for(type(model))(wire)


def _gaps(value: Any, wire: Any) -> Iterator[_Gap]:
    if isinstance(value, BaseModel):
        model: Any = type(value)
        for name, member in members_of(model).by_wire.items():
            if member.has_default and name not in wire:
                yield _Gap(wire, model, member)
        value = properties_of(value)
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(item, BaseModel | dict | list):
                yield from _gaps(item, wire[key])


@cache
def _is_endless(member: Member) -> bool:
    """Whether the default lacks this very property, as `{}` does for a recursive `child`."""
    seen: set[Member] = set()
    waiting = [member]
    while waiting:
        each = waiting.pop()
        found = {gap.member for gap in _gaps(read_default(each), each.default)} - seen
        seen |= found
        waiting += found
    return member in seen


def _try(gaps: list[_Gap], is_valid: Callable[[], bool]) -> bool:
    for gap in gaps:
        gap.holder[gap.member.wire] = deepcopy(gap.member.default)
    if is_valid():
        return True
    for gap in gaps:
        del gap.holder[gap.member.wire]
    return False


def _fill_some(gaps: list[_Gap], is_valid: Callable[[], bool]) -> bool:
    groups: dict[Member, list[_Gap]] = {}
    for gap in gaps:
        # The holder's own schema finds most conflicts, for far less than the whole input costs.
        if gap.model.__schema__.accept({**gap.holder, gap.member.wire: gap.member.default}):
            groups.setdefault(gap.member, []).append(gap)
    filled = False
    for group in groups.values():
        if _try(group, is_valid):
            filled = True
        elif 1 < len(group) <= _MOST_TRIED_SINGLY:
            for gap in group:
                filled |= _try([gap], is_valid)
    return filled
