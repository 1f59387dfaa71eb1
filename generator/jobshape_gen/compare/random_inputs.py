"""Builds varied inputs that a schema accepts, from a fixed seed."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from random import Random
from typing import Any, Protocol, TypeAlias

from jobshape_gen.compare.changes.constraints import Constraints
from jobshape_gen.compare.changes.pairing import SchemaView, Slot, declared
from jobshape_gen.compare.compatibility import SchemaPair
from jobshape_gen.compare.solver.formulas import FALSE, Formula, Formulas, MemberCount
from jobshape_gen.compare.solver.outcomes import Found
from jobshape_gen.compare.solver.search import Search
from jobshape_gen.describe.nodes import KINDS, in_place, kinds_of
from jobshape_gen.description import Array, Field, SchemaDescription

Steps: TypeAlias = tuple[str | int, ...]

ABSENT: Any = object()
"""Stands for a property that is left out, or for a value that was not found. None is a value."""

_MAX_DEPTH = 8
_MAX_ITEMS = 3
_TRIES = 3
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_KEYS = ("a", "other key", "0")
_SCALARS: dict[str, list[Any]] = {
    "string": ["", "a", "Two words", " padded ", "a,b;c/d", "0", "-1.5", "\u00e9\u4e16", "x" * 300],
    "integer": [0, 1, -1, 2, 7, 100, 86_400, 2**31],
    "fraction": [0.5, -0.25, 99.99],
    "boolean": [True, False],
    "null": [None],
}


def random_inputs(schema: SchemaDescription, count: int) -> Iterator[Any]:
    """Yield up to `count` valid inputs, with awkward values that are the same each time."""
    builder = InputBuilder(schema, _Awkward())
    built = (builder.input() for _ in range(count))
    return (each for each in built if each is not ABSENT)


def holding(formulas: Formulas, name: str, value: Any) -> Formula:
    """Return the formula "the object has this value under `name`", which may be ABSENT."""
    if value is ABSENT:
        return formulas.member(name, FALSE)
    return -formulas.member(name, -formulas.equal_to([value]))


class Style(Protocol):
    """Proposes the parts of an input. The builder keeps only those that the schema allows.

    Attributes:
        max_values: Once an input has this many values, its remaining parts are the smallest ones.
        repeats: Whether an array should keep an item that happens to equal an earlier one.
        mends: Whether to keep as much as possible of an object or array that breaks a rule. That
            takes many searches, so otherwise the smallest valid one takes its place.
    """

    max_values: int
    repeats: bool
    mends: bool

    def random(self, path: Steps) -> Random:
        """Return the source of chance for one place in an input."""

    def kinds(self, path: Steps, kinds: list[str]) -> list[str]:
        """Return the kinds of value in the order in which to try them."""

    def fields(self, path: Steps, fields: list[Field]) -> list[Field]:
        """Choose which of an object's optional fields to give a value."""

    def keys(self, path: Steps) -> Sequence[str]:
        """Choose the keys of a map."""

    def length(self, path: Steps, array: Array) -> int:
        """Choose the length of an array."""

    def scalars(self, path: Steps, slot: Slot, kind: str, found: list[Any]) -> Iterable[Any]:
        """Propose values of one kind, best first. The search has `found` some valid ones."""


class _Awkward:
    """Proposes the values that code is likeliest to mishandle, such as empty and long strings."""

    max_values, repeats, mends = 200, True, False

    def __init__(self) -> None:
        self._random = Random(0)

    def random(self, path: Steps) -> Random:
        return self._random

    def kinds(self, path: Steps, kinds: list[str]) -> list[str]:
        return self._random.sample(kinds, len(kinds))

    def fields(self, path: Steps, fields: list[Field]) -> list[Field]:
        share = self._random.choice((0.2, 0.6, 1))
        return [each for each in fields if self._random.random() < share]

    def keys(self, path: Steps) -> Sequence[str]:
        return _KEYS[: self._random.randint(0, len(_KEYS))]

    def length(self, path: Steps, array: Array) -> int:
        shortest = min(array.min_items, self.max_values)
        return self._random.randint(shortest, max(shortest, len(array.prefix)) + _MAX_ITEMS)

    def scalars(self, path: Steps, slot: Slot, kind: str, found: list[Any]) -> Iterable[Any]:
        nodes = in_place(node for term in slot.terms for node in term) if kind == "integer" else ()
        bounds = [node.schema[key] for node in nodes for key in _BOUNDS if key in node.schema]
        near_bounds = [int(bound) + step for bound in bounds for step in (-1, 0, 1)]
        values = [*_SCALARS[kind], *near_bounds, *found]
        return self._random.sample(values, len(values))


class InputBuilder:
    """Takes the values that a style proposes, and lets the search supply what chance would not."""

    def __init__(self, schema: SchemaDescription, style: Style):
        self.schemas = schemas = SchemaPair(schema.document, schema.document)
        self._formulas, self._constraints = schemas.translator.formulas, Constraints(schemas)
        self._search = schemas.search()
        self._whole = SchemaView(schema, schemas.old).whole()
        self._style = style
        self._listed: dict[tuple[Formula, str], list[Any] | None] = {}
        self._found: dict[tuple[Formula, str], list[Any]] = {}
        self._values_left = 0

    def input(self, given: Mapping[str, Any] | None = None) -> Any:
        """Return a valid input, or ABSENT if none was found.

        Args:
            given: Properties that the input must have, or with ABSENT must not have.
        """
        self._values_left = self._style.max_values
        return self._container(self._whole, (), "object", given or {})

    def smallest(self, given: Mapping[str, Any]) -> Any:
        """Return the input that the search finds for what is `given`, or else ABSENT."""
        return self._object_with(self.schemas.search(), self._whole, given)

    def _value(self, slot: Slot, path: Steps) -> Any:
        possible = frozenset().union(*map(kinds_of, slot.terms))
        self._values_left -= 1
        for kind in self._style.kinds(path, [each for each in KINDS if each in possible]):
            key = self._constraints.formula(slot), kind
            if key not in self._listed:
                self._listed[key] = self._constraints.enumerated(slot, kind)
            if (listed := self._listed[key]) is not None:
                value = _copy(self._style.random(path).choice(listed)) if listed else ABSENT
            elif kind in ("array", "object"):
                value = self._container(slot, path, kind, {})
            else:
                proposed = self._style.scalars(path, slot, kind, self._search_for(slot, kind))
                value = next((e for e in proposed if self._constraints.allows(slot, e)), ABSENT)
            if value is not ABSENT:
                return value
        return ABSENT

    def _container(self, slot: Slot, path: Steps, kind: str, given: Mapping[str, Any]) -> Any:
        draft: Any = None
        for _ in range(_TRIES):
            if len(path) < _MAX_DEPTH and self._values_left > 0:
                draft = self._array(slot, path) if kind == "array" else self._object(slot, path)
                draft = _with(draft, given) if given else draft
                if self._constraints.allows(slot, draft):
                    return draft
        if self._style.mends and isinstance(draft, dict):
            return self._mended_object(slot, path, draft, given)
        if self._style.mends and isinstance(draft, list):
            return self._mended_array(slot, path, draft)
        return next(map(_copy, self._search_for(slot, kind)), ABSENT)

    def _array(self, slot: Slot, path: Steps) -> list[Any]:
        if not slot.arrays:
            return []
        length = self._style.length(path, self._style.random(path).choice(slot.arrays))
        items: list[Any] = []
        for index in range(length):
            for _ in range(1 if self._style.repeats else _TRIES):
                item = self._value(slot.item(index), (*path, index))
                if item not in items:
                    break
            items.append(item)
        return [each for each in items if each is not ABSENT]

    def _object(self, slot: Slot, path: Steps) -> dict[str, Any]:
        slots: dict[str, Slot] = {}
        record = self._style.random(path).choice(slot.records) if slot.records else None
        if record and record.fields:
            fields = declared(record).values()
            optional = self._style.fields(path, [each for each in fields if not each.required])
            chosen = {each.wire for each in optional}
            slots = {
                each.wire: slot.view.member(record, each)
                for each in fields
                if each.required or each.wire in chosen
            }
        elif record.extras if record else slot.maps:
            slots = dict.fromkeys(self._style.keys(path), slot.values())
        return _with({}, {key: self._value(each, (*path, key)) for key, each in slots.items()})

    def _mended_object(
        self, slot: Slot, path: Steps, draft: dict[str, Any], given: Mapping[str, Any]
    ) -> Any:
        """Return a valid object with all that is `given`, and as much of the draft as fits."""
        search, kept = self.schemas.search(), dict[str, Any]()
        if (value := self._object_with(search, slot, given)) is ABSENT:
            return ABSENT
        # An earlier property rules out later ones, so a fixed order would never give some branches.
        names = [name for name in draft if name not in given]
        for name in self._style.random(path).sample(names, len(names)):
            more = value | {name: draft[name]}
            if not self._constraints.allows(slot, more):
                more = self._object_with(search, slot, {**given, **kept, name: draft[name]})
            if more is not ABSENT:
                value, kept[name] = more, draft[name]
        if names and not value and not given:  # The keys may have to match a pattern.
            more = self._object_with(search, slot, {}, self._formulas.add(MemberCount(1)))
            value = value if more is ABSENT else more
        order = [wire for record in slot.records for wire in declared(record) if wire in value]
        value = dict.fromkeys(order) | value
        supplied = [name for name in value if name not in kept and name not in given]
        self._restyle(slot, path, value, supplied, lambda: self._constraints.allows(slot, value))
        return value

    def _mended_array(self, slot: Slot, path: Steps, draft: list[Any]) -> Any:
        """Return the longest valid start of the draft, or else a valid array in the same style."""
        for length in range(len(draft) - 1, max(len(draft) - 1 - _MAX_ITEMS, 0), -1):
            if self._constraints.allows(slot, draft[:length]):
                return draft[:length]
        value = next(map(_copy, self._search_for(slot, "array")), ABSENT)
        if value is not ABSENT:
            indexes = range(len(value))
            self._restyle(slot, path, value, indexes, lambda: self._constraints.allows(slot, value))
        return value

    def _restyle(
        self,
        slot: Slot,
        path: Steps,
        holder: Any,
        keys: Iterable[Any],
        is_valid: Callable[[], bool],
    ) -> None:
        """Replace parts that the search supplied with proposed ones, wherever that stays valid."""
        for key in keys:
            if self._values_left <= 0 or (inner := _slot_of(slot, key)) is None:
                continue
            supplied = holder[key]
            for _ in range(_TRIES):
                holder[key] = self._value(inner, (*path, key))
                if holder[key] is not ABSENT and is_valid():
                    break
            else:
                holder[key] = supplied
                if isinstance(supplied, dict | list):
                    parts = list(supplied) if isinstance(supplied, dict) else range(len(supplied))
                    self._restyle(inner, (*path, key), supplied, parts, is_valid)

    def _object_with(
        self, search: Search, slot: Slot, members: Mapping[str, Any], *rules: Formula
    ) -> Any:
        f = self._formulas
        held = (*rules, *(holding(f, name, value) for name, value in members.items()))
        outcome = search.find([self._constraints.formula(slot), f.of_kind("object"), *held])
        return _with(_copy(outcome.value), members) if isinstance(outcome, Found) else ABSENT

    def _search_for(self, slot: Slot, kind: str) -> list[Any]:
        """Return the smallest array or object that a slot allows, or a few such scalars."""
        f, formula = self._formulas, self._constraints.formula(slot)
        if (formula, kind) not in self._found:
            found = self._found[formula, kind] = []
            for _ in range(1 if kind in ("array", "object") else _MAX_ITEMS):
                outcome = self._search.find([formula, f.of_kind(kind), -f.equal_to(found)])
                if not isinstance(outcome, Found):
                    break
                found.append(outcome.value)
        return self._found[formula, kind]


def _slot_of(slot: Slot, key: str | int) -> Slot | None:
    """Return the slot of one item or property, or None if the types say nothing of it."""
    if isinstance(key, int):
        return slot.item(key) if slot.arrays else None
    for record in slot.records:
        if field := declared(record).get(key):
            return slot.view.member(record, field)
    return slot.values() if slot.records or slot.maps else None


def _with(value: dict[str, Any], members: Mapping[str, Any]) -> dict[str, Any]:
    return {name: each for name, each in {**value, **members}.items() if each is not ABSENT}


def _copy(value: Any) -> Any:
    """Copy a JSON value. Unlike `deepcopy`, this separates the parts that are one object."""
    return json.loads(json.dumps(value))
