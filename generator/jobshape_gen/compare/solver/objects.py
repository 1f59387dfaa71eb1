"""Builds the smallest object that satisfies a list of formulas, or proves that none does."""

from __future__ import annotations

import math

from jobshape_gen.compare.paths import Wildcard
from jobshape_gen.compare.solver.formulas import FALSE, Formula, Formulas, MemberCount, Members
from jobshape_gen.compare.solver.outcomes import (
    IMPOSSIBLE,
    MAX_VALUE_BYTES,
    TOO_LARGE,
    Find,
    Found,
    Outcome,
    Undecided,
)

_NOT_FOUND = Undecided("no object was found with all the properties that the rules call for")


def find_object(formulas: Formulas, facts: list[Formula], find: Find) -> Outcome:
    """Search for an object that satisfies all the facts, using `find` for names and values."""
    return _Object(formulas, facts, find).build()


class _Object:
    """The requirements on one object, sorted by type."""

    def __init__(self, formulas: Formulas, facts: list[Formula], find: Find):
        self._formulas, self._find = formulas, find
        self._minimum, self._maximum = 0, math.inf
        # The formulas that each named property must satisfy if it is present.
        self._named: dict[str, list[Formula]] = {}
        self._general: list[Members] = []
        self._required: dict[str, None] = {}
        # Each of these must be satisfied by at least one property.
        self._wanted: list[Members] = []
        for fact in facts:
            form = formulas[fact]
            if isinstance(form, MemberCount) and fact > 0:
                self._minimum = max(self._minimum, form.minimum)
            elif isinstance(form, MemberCount):
                self._maximum = min(self._maximum, form.minimum - 1)
            elif isinstance(form, Members):
                value = form.value if fact > 0 else -form.value
                name = form.only
                if name is None:
                    (self._general if fact > 0 else self._wanted).append(Members(form.names, value))
                else:
                    self._named.setdefault(name, []).append(value)
                    if fact < 0:
                        self._required[name] = None

    def build(self) -> Outcome:
        if max(self._minimum, len(self._required)) > self._maximum:
            return IMPOSSIBLE
        if len(self._required) == self._maximum:
            self._general.append(Members(-self._formulas.among(self._required), FALSE))

        members: dict[str, Outcome] = dict.fromkeys(self._required, _NOT_FOUND)
        # A property with more facts about it is likelier to hold a contradiction.
        for name in sorted(self._required, key=lambda name: -len(self._named[name])):
            members[name] = self._value(name, [])[0]
            if members[name] is IMPOSSIBLE:
                return IMPOSSIBLE
        if any(self._member(each.names, each.value)[1] is IMPOSSIBLE for each in self._wanted):
            return IMPOSSIBLE

        # From here on, each pick restricts the next, so a failure does not prove that no object
        # exists.
        for each in self._wanted:
            name, outcome = self._member(each.names, each.value)
            if not isinstance(outcome, Found):
                return outcome if isinstance(outcome, Undecided) else _NOT_FOUND
            members[name] = outcome
            self._named.setdefault(name, []).append(each.value)
        if self._minimum > MAX_VALUE_BYTES // 6:
            return TOO_LARGE
        while len(members) < self._minimum:
            self._formulas.steps += len(members)
            name, outcome = self._member(-self._formulas.among(members))
            if not isinstance(outcome, Found):
                # If this is IMPOSSIBLE, there are too few allowed names to reach the minimum.
                return outcome
            members[name] = outcome

        value, size = {}, 2
        for name, outcome in members.items():
            if not isinstance(outcome, Found):
                return outcome.under(name) if isinstance(outcome, Undecided) else outcome
            value[name] = outcome.value
            size += len(name) + 4 + outcome.size
        return Found(value, size) if len(value) <= self._maximum else _NOT_FOUND

    def _value(self, name: str, also: list[Formula]) -> tuple[Outcome, Formula]:
        """Search for a value for one property.

        Also returns a formula for the names that have at least the same rules, which the caller can
        skip if this search fails.
        """
        formulas = self._formulas
        rules = [each for each in self._general if formulas.holds(each.names, name)]
        wanted = [*(each.value for each in rules), *self._named.get(name, ()), *also]
        alike = [formulas.among([name])] if name in self._named else [r.names for r in rules]
        return self._find(wanted), formulas.all(alike)

    def _member(self, names: Formula, *value: Formula) -> tuple[str, Outcome]:
        """Search for a property whose name satisfies `names` and whose value satisfies `value`.

        Each name that fails rules out the other names with the same rules.
        """
        formulas = self._formulas
        left = [formulas.of_kind("string"), names]
        failure: Outcome = IMPOSSIBLE
        named = [name for name in self._named if formulas.holds(names, name)]
        if self._named:
            left.append(-formulas.among(self._named))
        while True:
            key = Found(named.pop(0), 0) if named else self._find(left)
            if not isinstance(key, Found):
                if failure is IMPOSSIBLE and isinstance(key, Undecided):
                    failure = key.under(Wildcard.PROPERTY)
                return "", failure
            outcome, alike = self._value(key.value, list(value))
            if isinstance(outcome, Found):
                return key.value, outcome
            is_named = key.value in self._named
            if failure is IMPOSSIBLE and isinstance(outcome, Undecided):
                failure = outcome.under(key.value if is_named else Wildcard.PROPERTY)
            if not is_named:
                left.append(-alike)
