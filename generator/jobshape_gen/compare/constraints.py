"""Says how the values allowed at one place have changed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from jsonschema_rs.canonical.json import to_string

from jobshape_gen.compare.formulas import TRUE, Circular, Formula, exact_kind
from jobshape_gen.compare.inputs import Revisions
from jobshape_gen.compare.meanings import TooInvolved
from jobshape_gen.compare.notes import Note, inputs_if, listed
from jobshape_gen.compare.outcomes import IMPOSSIBLE, Found, Outcome
from jobshape_gen.compare.places import Place, Side
from jobshape_gen.describe.alternatives import alternatives
from jobshape_gen.describe.nodes import KINDS, closure, in_place, kind_of
from jobshape_gen.diagnostics import quote

_KIND_WORDS = {
    "string": "strings", "integer": "integers", "fraction": "fractions", "boolean": "booleans",
    "array": "arrays", "object": "objects", "null": "null",
}  # fmt: skip
_CHECKED = (  # By the table too.
    "minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum", "minLength", "maxLength",
    "minItems", "maxItems",
)  # fmt: skip
_UNCHECKED = (
    "multipleOf", "pattern", "format", "uniqueItems", "minProperties", "maxProperties",
    "dependentRequired",
)  # fmt: skip
_RULES = {
    "if": "an if/then rule",
    "not": 'a "not" rule',
    "contains": 'a "contains" rule',
    "dependentSchemas": 'a "dependentSchemas" rule',
    "propertyNames": "a rule on property names",
}


class Constraints:
    def __init__(self, revisions: Revisions):
        self._meanings, self._formulas = revisions.meanings, revisions.meanings.formulas
        self._search = revisions.search()

    def _formula(self, side: Side) -> Formula:
        f = self._formulas
        return f.any(f.all(map(self._meanings.of, term)) for term in side.terms)

    def narrows(self, old: Side, new: Side) -> bool:
        return self._lost(old, new) is not IMPOSSIBLE

    def _lost(self, old: Side, new: Side) -> Outcome:
        """A value that the one allows and the other does not."""
        return self._search.find([self._formula(old), -self._formula(new)])

    def notes(self, place: Place) -> Iterator[Note]:
        """Of the place itself: its properties and items have places of their own."""
        is_narrowed = self.narrows(place.old, place.new)
        if is_narrowed or self.narrows(place.new, place.old):
            for message, refuses in self._values(place.old, place.new):
                yield Note(place.path, message, inputs_if(refuses and is_narrowed), topic="values")
            for keyword in (*_CHECKED, *_UNCHECKED, *_RULES):
                for message, refuses in self._limit(place.old, place.new, keyword):
                    note = Note(place.path, message, inputs_if(refuses and is_narrowed))
                    yield replace(note, topic="values") if keyword in _CHECKED else note

    def last_resort(self, place: Place, *, narrowing: bool) -> Note | None:
        """An example of a difference that nothing else has put into words."""
        outcome = self._lost(*((place.old, place.new) if narrowing else (place.new, place.old)))
        if isinstance(outcome, Found):
            start = "no longer allows some values" if narrowing else "now allows more values"
            message = f"{start}, such as {quote(outcome.value)}"
        elif narrowing and outcome is not IMPOSSIBLE:
            message = "has changed in a way that could not be proved safe"
        else:
            return None
        return Note(place.path, message, inputs_if(narrowing), topic="values")

    def _values(self, old: Side, new: Side) -> Iterator[tuple[str, bool]]:
        if gone := self._beyond(old, new):
            yield f"no longer allows {listed(gone)}", True
        if come := self._beyond(new, old):
            yield f"now also allows {listed(come, 'and')}", False
        for kind in KINDS:
            before, after = self._enumerated(old, kind), self._enumerated(new, kind)
            if before is None and after:
                yield f"now limits {_KIND_WORDS[kind]} to {listed(map(quote, after))}", True
            elif before and after is None:
                yield f"no longer limits {_KIND_WORDS[kind]} to {listed(map(quote, before))}", False

    def _beyond(self, side: Side, other: Side) -> list[str]:
        """The listed values, and the whole kinds, that only the first allows."""
        words: list[str] = []
        for kind in KINDS:
            values = self._enumerated(side, kind)
            if values is not None:
                words += (quote(value) for value in values if not self._allows(other, value))
            elif self._enumerated(other, kind) == []:
                words.append(_KIND_WORDS[kind])
        if "integers" in words and "fractions" in words:
            return ["numbers" if w == "integers" else w for w in words if w != "fractions"]
        return words

    def _limit(self, old: Side, new: Side, keyword: str) -> Iterator[tuple[str, bool]]:
        before, after = self._uses(old, keyword), self._uses(new, keyword)
        gone = {formula: value for formula, value in before.items() if formula not in after}
        come = {formula: value for formula, value in after.items() if formula not in before}
        refuses = any(self._explains(formula, old, new) for formula in come)
        if not refuses and not any(self._explains(formula, new, old) for formula in gone):
            return
        was, now = (listed(map(quote, each.values())) if each else "" for each in (gone, come))
        if keyword in _RULES:
            verb = "changes" if was and now else "adds" if now else "drops"
            yield f"{verb} {_RULES[keyword]}", refuses
        elif was and now:
            yield f"{keyword} went from {was} to {now}", refuses
        else:
            yield f"{'now' if now else 'no longer'} has {keyword} {now or was}", refuses

    def _explains(self, limit: Formula, side: Side, other: Side) -> bool:
        """Whether it refuses some value that the one side allows and the other does not."""
        wanted = [self._formula(side), -limit, -self._formula(other)]
        return self._search.find(wanted) is not IMPOSSIBLE

    def _uses(self, side: Side, keyword: str) -> dict[Formula, Any]:
        reach = closure if keyword in _RULES else in_place
        found = {}
        for node in reach(node for term in side.terms for node in term):
            if keyword in node.schema:
                found[self._meanings.of_keyword(node, keyword)] = node.schema[keyword]
        found.pop(TRUE, None)
        return found

    def _enumerated(self, side: Side, kind: str) -> list[Any] | None:
        """The allowed values of this kind; None if they are not listed."""
        found: dict[str, Any] = {}
        for alternative in alternatives(side.terms, kind):
            values = next((a.values for a in alternative.atoms if a.values is not None), None)
            if values is None:
                return None
            found |= {to_string(value): value for value in values if kind_of(value) == kind}
        return [value for value in found.values() if self._allows(side, value)]

    def _allows(self, side: Side, value: Any) -> bool:
        formula = self._formula(side)
        with suppress(Circular, TooInvolved):  # The validator scans a long enum for each value.
            formula = self._formulas.narrow(formula, exact_kind(value))
        return self._formulas.holds(formula, value)
