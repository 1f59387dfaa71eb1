"""Describes how the values that are allowed at one path have changed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from jsonschema_rs.canonical.json import to_string

from jobshape_gen.compare.changes.differences import Difference, inputs_if, join_words
from jobshape_gen.compare.changes.pairing import PathPair, Slot
from jobshape_gen.compare.compatibility import SchemaPair
from jobshape_gen.compare.paths import Path
from jobshape_gen.compare.secrets import ExampleSecrets
from jobshape_gen.compare.solver.formulas import TRUE, Circular, Formula, exact_kind
from jobshape_gen.compare.solver.outcomes import IMPOSSIBLE, Found, Outcome
from jobshape_gen.compare.solver.translation import TooManyBranches
from jobshape_gen.describe.alternatives import alternatives
from jobshape_gen.describe.nodes import KINDS, closure, in_place, kind_of
from jobshape_gen.diagnostics import quote
from jobshape_gen.x_patterns import RULE

_KIND_WORDS = {
    "string": "strings", "integer": "integers", "fraction": "fractions", "boolean": "booleans",
    "array": "arrays", "object": "objects", "null": "null",
}  # fmt: skip
# The table enforces these keywords too, with CHECK constraints.
_CHECKED = (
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
    """Compares what two schemas allow at a path. All its comparisons share one search budget."""

    def __init__(self, schemas: SchemaPair, secrets: ExampleSecrets | None = None):
        self.secrets = secrets or ExampleSecrets()
        self._translator, self._formulas = schemas.translator, schemas.translator.formulas
        self._search = schemas.search()

    def formula(self, slot: Slot) -> Formula:
        """Return the formula for the values that a slot allows."""
        f = self._formulas
        return f.any(f.all(map(self._translator.of, term)) for term in slot.terms)

    def narrows(self, old: Slot, new: Slot) -> bool:
        """Return whether `new` may reject a value that `old` allows."""
        return self._find_only_in(old, new) is not IMPOSSIBLE

    def _find_only_in(self, old: Slot, new: Slot) -> Outcome:
        """Search for a value that `old` allows and `new` does not."""
        return self._search.find([self.formula(old), -self.formula(new)])

    def differences(self, pair: PathPair) -> Iterator[Difference]:
        """Yield the changes to types, enums and limits at a path, but not at the paths below it."""
        is_narrowed = self.narrows(pair.old, pair.new)
        if is_narrowed or self.narrows(pair.new, pair.old):
            for message, rejects in self._values(pair):
                yield Difference(
                    pair.path,
                    message,
                    inputs_if(rejects and is_narrowed),
                    topic="values",
                    widens=not rejects,
                    keywords=("type", "enum", "const"),
                )
            for keyword in (*_CHECKED, *_UNCHECKED, RULE, *_RULES):
                for message, rejects, widens in self._limit(pair.old, pair.new, keyword):
                    yield Difference(
                        pair.path,
                        message,
                        inputs_if(rejects and is_narrowed),
                        topic="values" if keyword in _CHECKED else None,
                        widens=widens,
                        keywords=(keyword,),
                    )

    def example_difference(self, pair: PathPair, *, narrowing: bool) -> Difference | None:
        """Describe a change by an example value, for when no keyword explains it.

        The example is a value that is no longer allowed if `narrowing`, and a newly allowed one
        otherwise. Returns None if there is no such change.
        """
        outcome = self._find_only_in(*((pair.old, pair.new) if narrowing else (pair.new, pair.old)))
        if isinstance(outcome, Found):
            start = "no longer allows some values" if narrowing else "now allows more values"
            message = f"{start}, such as {quote(self.secrets.shown(outcome.value, pair.path))}"
        elif narrowing and outcome is not IMPOSSIBLE:
            message = "has changed in a way that could not be proved safe"
        else:
            return None
        affects = inputs_if(narrowing)
        return Difference(pair.path, message, affects, topic="values", widens=not narrowing)

    def _values(self, pair: PathPair) -> Iterator[tuple[str, bool]]:
        """Yield a message for each change of type or enum, and whether it rejects old values."""
        old, new, path = pair.old, pair.new, pair.path
        if removed := self._only_in(old, new, path):
            yield f"no longer allows {join_words(removed)}", True
        if added := self._only_in(new, old, path):
            yield f"now also allows {join_words(added, 'and')}", False
        for kind in KINDS:
            before, after = self.enumerated(old, kind), self.enumerated(new, kind)
            if before is None and after:
                listed = join_words(self._quoted(after, path))
                yield f"now limits {_KIND_WORDS[kind]} to {listed}", True
            elif before and after is None:
                listed = join_words(self._quoted(before, path))
                yield f"no longer limits {_KIND_WORDS[kind]} to {listed}", False

    def _quoted(self, values: list[Any], path: Path) -> list[str]:
        return [quote(self.secrets.shown(each, path)) for each in values]

    def _only_in(self, slot: Slot, other: Slot, path: Path) -> list[str]:
        """Name the enum values and whole kinds of value that `slot` allows and `other` does not."""
        words: list[str] = []
        for kind in KINDS:
            values = self.enumerated(slot, kind)
            if values is not None:
                words += self._quoted([v for v in values if not self.allows(other, v)], path)
            elif self.enumerated(other, kind) == []:
                words.append(_KIND_WORDS[kind])
        if "integers" in words and "fractions" in words:
            return ["numbers" if w == "integers" else w for w in words if w != "fractions"]
        return words

    def _limit(self, old: Slot, new: Slot, keyword: str) -> Iterator[tuple[str, bool, bool]]:
        """Yield a message if a keyword's change matters, and whether it narrows and widens."""
        before, after = self._uses(old, keyword), self._uses(new, keyword)
        removed = {formula: value for formula, value in before.items() if formula not in after}
        added = {formula: value for formula, value in after.items() if formula not in before}
        rejects = any(self._explains(formula, old, new) for formula in added)
        widens = any(self._explains(formula, new, old) for formula in removed)
        if not rejects and not widens:
            return
        if keyword == RULE:
            yield _x_type_change(removed.values(), added.values()), rejects, widens
            return
        was, now = (
            join_words(map(quote, each.values())) if each else "" for each in (removed, added)
        )
        if keyword in _RULES:
            verb = "changes" if was and now else "adds" if now else "drops"
            yield f"{verb} {_RULES[keyword]}", rejects, widens
        elif was and now:
            yield f"{keyword} went from {was} to {now}", rejects, widens
        else:
            yield f"{'now' if now else 'no longer'} has {keyword} {now or was}", rejects, widens

    def _explains(self, limit: Formula, slot: Slot, other: Slot) -> bool:
        """Return whether `limit` may reject a value that `slot` allows and `other` does not."""
        wanted = [self.formula(slot), -limit, -self.formula(other)]
        return self._search.find(wanted) is not IMPOSSIBLE

    def _uses(self, slot: Slot, keyword: str) -> dict[Formula, Any]:
        """Map the formula of each use of a keyword in a slot to the keyword's value there."""
        reach = closure if keyword in _RULES else in_place
        found = {}
        for node in reach(node for term in slot.terms for node in term):
            if keyword == RULE and RULE in node.schema:
                found[self._translator.of_keyword(node, "pattern")] = node.schema[RULE]
            elif keyword in node.schema and not (keyword == "pattern" and RULE in node.schema):
                found[self._translator.of_keyword(node, keyword)] = node.schema[keyword]
        found.pop(TRUE, None)
        return found

    def enumerated(self, slot: Slot, kind: str) -> list[Any] | None:
        """Return the allowed values of one kind, or None if no `enum` or `const` lists them."""
        found: dict[str, Any] = {}
        for alternative in alternatives(slot.terms, kind):
            values = next((a.values for a in alternative.atoms if a.values is not None), None)
            if values is None:
                return None
            found |= {to_string(value): value for value in values if kind_of(value) == kind}
        return [value for value in found.values() if self.allows(slot, value)]

    def allows(self, slot: Slot, value: Any) -> bool:
        """Return whether a value is valid in a slot."""
        formula = self.formula(slot)
        # Narrowing avoids the validator, which would scan a long enum once for each value.
        with suppress(Circular, TooManyBranches):
            formula = self._formulas.narrow(formula, exact_kind(value))
        return self._formulas.holds(formula, value)


def _x_type_change(removed: Iterable[str], added: Iterable[str]) -> str:
    """Word a change of rules, each of which is a phrase such as "have at most 2 digits"."""
    was, now = (" and ".join(dict.fromkeys(each)) for each in (removed, added))
    if was and now:
        return f"had to {was}; now has to {now}"
    return f"now has to {now}" if now else f"no longer has to {was}"
