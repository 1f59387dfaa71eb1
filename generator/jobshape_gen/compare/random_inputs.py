"""Builds varied inputs that a schema accepts, from a fixed seed."""

from __future__ import annotations

from collections.abc import Iterator
from random import Random
from typing import Any

from jobshape_gen.compare.changes.constraints import Constraints
from jobshape_gen.compare.changes.pairing import SchemaView, Slot, declared
from jobshape_gen.compare.compatibility import SchemaPair
from jobshape_gen.compare.solver.formulas import Formula
from jobshape_gen.compare.solver.outcomes import Found
from jobshape_gen.describe.nodes import KINDS, in_place
from jobshape_gen.description import SchemaDescription

_MAX_VALUES = 200  # Once an input has this many values, its remaining parts are the smallest ones.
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
    """Yield up to `count` valid inputs. The same schema always gives the same ones."""
    builder = _Builder(schema)
    for _ in range(count):
        yield from builder.input()


class _Builder:
    """Picks values at random, and lets the search supply those that chance would not find.

    A value is returned in a list, which is empty if none was found, because None is a value too.
    """

    def __init__(self, schema: SchemaDescription):
        schemas = SchemaPair(schema.document, schema.document)
        self._formulas, self._search = schemas.translator.formulas, schemas.search()
        self._constraints = Constraints(schemas)
        self._whole = SchemaView(schema, schemas.old).whole()
        self._random = Random(0)
        self._known: dict[Formula, dict[str, list[Any]]] = {}
        self._values_left = 0

    def input(self) -> list[Any]:
        self._values_left = _MAX_VALUES
        return self._value(self._whole, 0)

    def _value(self, slot: Slot, depth: int) -> list[Any]:
        known = self._known_values(slot)
        if not known:
            return []
        kind = self._random.choice(list(known))
        self._values_left -= 1
        for _ in range(_TRIES if kind in ("array", "object") else 0):
            if depth < _MAX_DEPTH and self._values_left > 0:
                value = (self._array if kind == "array" else self._object)(slot, depth + 1)
                if self._constraints.allows(slot, value):
                    return [value]
        return [self._random.choice(known[kind])]

    def _array(self, slot: Slot, depth: int) -> list[Any]:
        if not slot.arrays:
            return []
        array = self._random.choice(slot.arrays)
        shortest = min(array.min_items, _MAX_VALUES)
        length = self._random.randint(shortest, max(shortest, len(array.prefix)) + _MAX_ITEMS)
        return [item for index in range(length) for item in self._value(slot.item(index), depth)]

    def _object(self, slot: Slot, depth: int) -> dict[str, Any]:
        slots: dict[str, Slot] = {}
        keys = _KEYS[: self._random.randint(0, len(_KEYS))]
        if slot.records:
            record, share = self._random.choice(slot.records), self._random.choice((0.2, 0.6, 1))
            slots = {
                wire: slot.view.member(record, field)
                for wire, field in declared(record).items()
                if field.required or self._random.random() < share
            }
        elif slot.maps:
            slots = dict.fromkeys(keys, slot.values())
        return {key: value for key, each in slots.items() for value in self._value(each, depth)}

    def _known_values(self, slot: Slot) -> dict[str, list[Any]]:
        """Return some values that a slot allows, for each kind of value that has any."""
        formula = self._constraints.formula(slot)
        if formula not in self._known:
            nodes = in_place(node for term in slot.terms for node in term)
            bounds = [node.schema[key] for node in nodes for key in _BOUNDS if key in node.schema]
            near_bounds = [int(bound) + step for bound in bounds for step in (-1, 0, 1)]
            self._known[formula] = known = {}
            for kind in KINDS:
                values = self._constraints.enumerated(slot, kind)
                if values is None:
                    likely = [*_SCALARS.get(kind, ()), *(near_bounds if kind == "integer" else ())]
                    values = [each for each in likely if self._constraints.allows(slot, each)]
                    values += self._search_for(formula, kind)
                if values:
                    known[kind] = values
        return self._known[formula]

    def _search_for(self, formula: Formula, kind: str) -> list[Any]:
        """Return the smallest array or object that satisfies a formula, or a few such scalars."""
        f, found = self._formulas, list[Any]()
        for _ in range(1 if kind in ("array", "object") else _MAX_ITEMS):
            outcome = self._search.find([formula, f.of_kind(kind), -f.equal_to(found)])
            if not isinstance(outcome, Found):
                break
            found.append(outcome.value)
        return found
