"""Says how the values allowed at one place have changed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from jsonschema_rs.canonical.json import to_string

from jobshape_gen.compare.formulas import TRUE, Formula
from jobshape_gen.compare.inputs import Revisions
from jobshape_gen.compare.notes import Note, inputs_if, listed
from jobshape_gen.compare.outcomes import IMPOSSIBLE, Found, Outcome
from jobshape_gen.compare.places import Place, Side
from jobshape_gen.describe.alternatives import alternatives
from jobshape_gen.describe.nodes import KINDS, Node, closure, in_place
from jobshape_gen.diagnostics import quote

_KIND_WORDS = {
    "string": "strings", "integer": "integers", "fraction": "fractions", "boolean": "booleans",
    "array": "arrays", "object": "objects", "null": "null",
}  # fmt: skip
_LIMITS = (
    "minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum", "multipleOf", "minLength",
    "maxLength", "pattern", "format", "minItems", "maxItems", "uniqueItems", "minProperties",
    "maxProperties", "dependentRequired",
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

    def formula(self, side: Side) -> Formula:
        f = self._formulas
        return f.any(f.all(map(self._meanings.of, term)) for term in side.terms)

    def lost(self, old: Side, new: Side) -> Outcome:
        """A value that the one allows and the other does not."""
        return self._search.find([self.formula(old), -self.formula(new)])

    def notes(self, place: Place) -> Iterator[Note]:
        """Of the place itself: its properties and items have places of their own."""
        is_narrowed = self.lost(place.old, place.new) is not IMPOSSIBLE
        if is_narrowed or self.lost(place.new, place.old) is not IMPOSSIBLE:
            differences = (*self._values(place.old, place.new), *self._limits(place.old, place.new))
            for message, may_refuse in differences:
                affects = inputs_if(may_refuse and is_narrowed)
                yield Note(place.path, message, affects, topic="values")

    def last_resort(self, place: Place, *, narrowing: bool) -> Note | None:
        """An example of a difference that nothing else has put into words."""
        outcome = self.lost(*((place.old, place.new) if narrowing else (place.new, place.old)))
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
            before, after = _enumerated(old, kind), _enumerated(new, kind)
            if before is None and after:
                yield f"now limits {_KIND_WORDS[kind]} to {listed(map(quote, after))}", True
            elif before and after is None:
                yield f"no longer limits {_KIND_WORDS[kind]} to {listed(map(quote, before))}", False

    def _beyond(self, side: Side, other: Side) -> list[str]:
        """The listed values, and the whole kinds, that only the first allows."""
        words = []
        own, others = self.formula(side), self.formula(other)
        for kind in KINDS:
            values = _enumerated(side, kind)
            if values is not None:
                holds = self._formulas.holds
                words += (quote(v) for v in values if holds(own, v) and not holds(others, v))
            elif _enumerated(other, kind) == []:
                words.append(_KIND_WORDS[kind])
        if "integers" in words and "fractions" in words:
            return ["numbers" if w == "integers" else w for w in words if w != "fractions"]
        return words

    def _limits(self, old: Side, new: Side) -> Iterator[tuple[str, bool]]:
        for keyword in (*_LIMITS, *_RULES):
            before, after = self._uses(old, keyword), self._uses(new, keyword)
            gone = [node for formula, node in before.items() if formula not in after]
            come = {formula: node for formula, node in after.items() if formula not in before}
            refuses = any(self._explains(formula, old, new) for formula in come)
            allows = any(self._explains(each, new, old) for each in before if each not in after)
            if not (refuses or allows):
                continue
            if keyword in _RULES:
                verb = "changes" if gone and come else "adds" if come else "drops"
                yield f"{verb} {_RULES[keyword]}", refuses
                continue
            was = [quote(node.schema[keyword]) for node in gone]
            now = [quote(node.schema[keyword]) for node in come.values()]
            if was and now:
                yield f"{keyword} went from {listed(was)} to {listed(now)}", refuses
            else:
                start = "now has" if now else "no longer has"
                yield f"{start} {keyword} {listed(now or was)}", refuses

    def _explains(self, limit: Formula, side: Side, other: Side) -> bool:
        """Whether it refuses some value that the one side allows and the other does not."""
        wanted = [self.formula(side), -limit, -self.formula(other)]
        return self._search.find(wanted) is not IMPOSSIBLE

    def _uses(self, side: Side, keyword: str) -> dict[Formula, Node]:
        reach = closure if keyword in _RULES else in_place
        found = {}
        for node in reach(node for term in side.terms for node in term):
            if keyword in node.schema:
                found[self._meanings.of_keyword(node, keyword)] = node
        found.pop(TRUE, None)
        return found


def _enumerated(side: Side, kind: str) -> list[Any] | None:
    """At least the allowed values of this kind; None if they are not listed."""
    found: dict[str, Any] = {}
    for alternative in alternatives(side.terms, kind):
        values = alternative.values(kind)
        if values is None:
            return None
        found |= {to_string(value): value for value in values}
    return list(found.values())
