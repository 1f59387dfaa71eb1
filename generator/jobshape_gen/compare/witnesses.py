"""Builds an input of an old schema for each thing that a new schema has changed."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from jobshape_gen.compare.changes.constraints import Constraints
from jobshape_gen.compare.changes.pairing import SchemaView, Slot, declared, match_class
from jobshape_gen.compare.compatibility import SchemaPair
from jobshape_gen.compare.paths import Path, Wildcard
from jobshape_gen.compare.solver.equivalence import assertions
from jobshape_gen.compare.solver.formulas import (
    FALSE,
    TRUE,
    UNBOUNDED,
    Circular,
    Formula,
    Items,
    Members,
)
from jobshape_gen.compare.solver.outcomes import Found, Undecided
from jobshape_gen.compare.solver.translation import TooManyBranches
from jobshape_gen.describe.nodes import KINDS, in_place
from jobshape_gen.description import Record, SchemaDescription

_MAX_PLACES = 2000
_MAX_KEPT_VALUES = 200  # Every removed value of an enum is tried, and this many of the others.
_MAX_NESTED_CONTAINERS = 4


class _Place(NamedTuple):
    """One path in the old schema.

    Attributes:
        new: What the new schema allows at the same path, or None if it does not declare it.
        lift: Turns a formula about the value at this path into one about the whole input.
        classes: The names of the classes on the way to this path.
    """

    path: Path
    old: Slot
    new: Slot | None
    lift: Callable[[Formula], Formula]
    classes: tuple[str, ...] = ()


class Witnesses:
    """Builds inputs of an old schema. The same two schemas always give the same inputs.

    Attributes:
        missed: The changed paths for which not every input could be built.
    """

    def __init__(self, old: SchemaDescription, new: SchemaDescription):
        self._schemas = schemas = SchemaPair(old.document, new.document)
        self._translator, self._formulas = schemas.translator, schemas.translator.formulas
        self._constraints = Constraints(schemas)
        self._old = SchemaView(old, schemas.old).whole()
        self._new = SchemaView(new, schemas.new).whole()
        self.missed: dict[Path, None] = {}

    def __iter__(self) -> Iterator[Any]:
        """Yield a small input for each case of each part of the schema that has changed.

        The cases are each type, listed value and class, each field's absence, and a breach of each
        rule that the new schema adds. A definition is tried at every path that uses it.
        """
        whole = self._constraints.formula(self._old)
        waiting = deque([_Place((), self._old, self._new, lambda formula: formula)])
        for _ in range(_MAX_PLACES):
            if not waiting:
                return
            place, search = waiting.popleft(), self._schemas.search()
            for case in dict.fromkeys(self._cases(place)):
                outcome = search.find([whole, place.lift(case)])
                if isinstance(outcome, Found):
                    yield outcome.value
                elif isinstance(outcome, Undecided):
                    self.missed[place.path] = None
            waiting += filter(self._has_changed, self._places_below(place))
        self.missed |= dict.fromkeys(place.path for place in waiting)

    def _has_changed(self, place: _Place) -> bool:
        formula = self._constraints.formula
        return place.new is None or formula(place.old) != formula(place.new)

    def _cases(self, place: _Place) -> Iterator[Formula]:
        f, constraints, old, new = self._formulas, self._constraints, place.old, place.new
        for kind in KINDS:
            yield f.of_kind(kind)
            is_boolean = kind == "boolean"
            values = [True, False] if is_boolean else constraints.enumerated(old, kind) or []
            for number, value in enumerate(values):
                if number < _MAX_KEPT_VALUES or not (new and constraints.allows(new, value)):
                    yield f.equal_to([value])
        for record in old.records:
            yield (is_record := self._is_instance(old, record))
            successor = _successor(record, old, new)
            kept = declared(successor) if successor else {}
            for wire, field in declared(record).items():
                if not field.required and (wire not in kept or kept[wire].required):
                    yield f.all([is_record, f.member(wire, FALSE)])
                    yield f.all([is_record, -f.member(wire, FALSE)])
        if new:
            yield -constraints.formula(new)
            before = self._rules(old)
            yield from (-rule for rule in self._rules(new) if rule not in before)

    def _rules(self, slot: Slot) -> dict[Formula, None]:
        """Return the formula of each separate rule in a slot, such as one required name."""
        rules: dict[Formula, None] = {}
        for node in in_place(node for term in slot.terms for node in term):
            for keyword in assertions(node):
                with suppress(Circular, TooManyBranches):
                    rules |= dict.fromkeys(self._translator.parts(node, keyword))
        return rules

    def _is_instance(self, slot: Slot, record: Record) -> Formula:
        rules = map(self._translator.of, slot.view.term(record))
        return self._formulas.all([self._formulas.of_kind("object"), *rules])

    def _places_below(self, place: _Place) -> Iterator[_Place]:
        f, old, new = self._formulas, place.old, place.new

        def below(
            step: str | int | Wildcard,
            slots: tuple[Slot, Slot | None],
            every: Members | Items,
            given: Formula = TRUE,
            name: str = "",
        ) -> _Place:
            """Return the place of the properties or items that `every` selects."""

            def lift(case: Formula) -> Formula:
                return place.lift(f.all([given, -f.add(replace(every, value=-case))]))

            return _Place((*place.path, step), *slots, lift, (*place.classes, name))

        # A class that contains itself is entered twice, to find a step that does not recurse.
        for record in (each for each in old.records if place.classes.count(each.name) < 2):
            given, successor = self._is_instance(old, record), _successor(record, old, new)
            kept = declared(successor) if successor else {}
            for wire, field in declared(record).items():
                now = None
                if new and successor and wire in kept:
                    now = new.view.member(successor, kept[wire])
                every = Members(f.among([wire]), TRUE, wire)
                yield below(wire, (old.view.member(record, field), now), every, given, record.name)
            if record.extras:
                now = new.view.extras(successor) if new and successor and successor.extras else None
                every = Members(-f.among(declared(record)), TRUE)
                slots = old.view.extras(record), now
                yield below(Wildcard.PROPERTY, slots, every, given, record.name)
        # An alias may contain itself through arrays and maps alone.
        if place.classes[-_MAX_NESTED_CONTAINERS:] == ("",) * _MAX_NESTED_CONTAINERS:
            return
        if old.maps:
            slots = old.values(), new.values() if new and new.maps else None
            yield below(Wildcard.PROPERTY, slots, Members(TRUE, TRUE))
        if old.arrays:
            length = max(len(each.prefix) for each in old.arrays)
            for index in range(length + 1):
                slots = old.item(index), new.item(index) if new and new.arrays else None
                if index < length:
                    yield below(index, slots, Items(index, index + 1, TRUE))
                else:
                    yield below(Wildcard.ITEM, slots, Items(index, UNBOUNDED, TRUE))


def _successor(record: Record, old: Slot, new: Slot | None) -> Record | None:
    return next(iter(match_class(record, old, new).new), None) if new else None
