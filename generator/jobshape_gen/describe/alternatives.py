"""Expands a schema's `anyOf`, `oneOf` and `if` into a flat list of alternatives.

Where the list would grow too long, a constraint is dropped, and none is ever added. So a type can
be wider than its schema, but never narrower.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from jobshape.codegen import uncorrected

from jobshape_gen.describe.nodes import Branch, Choice, Term, closure, in_place, kind_of, kinds_of
from jobshape_gen.x_patterns import RULE

Terms: TypeAlias = tuple[Term, ...]
"""A union of terms: a value must satisfy every subschema of at least one term."""

TRUE: Terms = ((),)
FALSE: Terms = ()

_MAX_TERMS = 256
_MAX_ALTERNATIVES = 10_000
_MAX_OBJECT_ALTERNATIVES = 1000  # Each alternative of an object becomes a class.

_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
# For each kind of value, the keywords that give a branch its own type or CHECK constraint.
_TYPE_KEYWORDS = {
    "string": {"const", "enum", "format", "maxLength", "minLength", RULE},
    "integer": {"const", "enum", *_BOUNDS},
    "fraction": {"const", "enum", *_BOUNDS},
    "boolean": {"const", "enum"},
    "array": {"const", "enum", "items", "maxItems", "minItems", "prefixItems", "unevaluatedItems"},
    "object": {"additionalProperties", "const", "enum", "patternProperties", "properties"},
    "null": set(),
}


def either(options: Iterable[Terms]) -> Terms:
    """Return the union of several options, without the terms that a less strict term includes."""
    unique: dict[frozenset[Any], Term] = {}
    for terms in options:
        if terms == TRUE:
            return TRUE
        for term in terms:
            if kinds_of(term):
                unique.setdefault(frozenset(term), term)
    if len(unique) > _MAX_TERMS:
        return tuple(unique.values())
    return tuple(term for key, term in unique.items() if not any(other < key for other in unique))


def both(one: Terms, other: Terms) -> Terms:
    """Return the intersection of two unions, or only the first if the result would be too large."""
    if one == TRUE or other == TRUE:
        return other if one == TRUE else one
    if min(len(one), len(other)) > 1 and len(one) * len(other) > _MAX_TERMS:
        return one
    return either([tuple(tuple(dict.fromkeys(a + b)) for a in one for b in other)])


class Alternative(NamedTuple):
    """One way for a value to satisfy a schema, with a branch picked for some of its choices.

    Attributes:
        atoms: The subschemas that all apply, including those reached through `$ref` and `allOf`.
        choices: The choices in those subschemas for which no branch was picked.
        branch: The subschemas that the most recently picked branch added.
    """

    atoms: Term
    choices: tuple[Choice, ...]
    branch: Term = ()

    def values(self, kind: str) -> list[Any] | None:
        """Return the allowed values of one kind, or None if no `enum` or `const` lists them."""
        listed = next((atom.values for atom in self.atoms if atom.values is not None), None)
        if listed is None:
            return None
        values = [int(v) if kind == "integer" else v for v in listed if kind_of(v) == kind]
        if kind in ("array", "object"):
            return values
        # Draft 4 treats 1 and 1.0 as different types, but both match an enum that lists either.
        return [
            value
            for value in values
            if self._accepts(value)
            or (kind == "integer" and abs(value) < 1e308 and self._accepts(float(value)))
        ]

    def _accepts(self, value: Any) -> bool:
        if all(atom.accepts(value) for atom in self.atoms):
            return True
        with uncorrected():  # The type also has to hold what a release stored.
            return all(atom.accepts(value) for atom in self.atoms)


def alternatives(terms: Terms, kind: str, *, merged: bool = False) -> Iterator[Alternative]:
    """Yield the ways in which a value of the given kind can satisfy `terms`.

    With `merged`, each term gives one alternative: a branch is picked only where it is the only
    possible one.
    """
    for term in terms:
        if kind not in kinds_of(term):
            continue
        atoms = closure(term)
        if not (choices := _choices_of(atoms)):
            yield Alternative(atoms, ())
            continue
        budget = (
            1 if merged else _MAX_OBJECT_ALTERNATIVES if kind == "object" else _MAX_ALTERNATIVES
        )
        waiting = [(Alternative(atoms, ()), choices, budget)]
        while waiting:
            so_far, pending, budget = waiting.pop()
            for index, choice in enumerate(pending):
                possible = [each for each in choice.branches if kind in kinds_of(each.nodes)]
                if len(possible) < 2 or (
                    len(possible) <= budget and _is_worth_splitting(choice, possible, kind)
                ):
                    left, rest = so_far.choices + pending[:index], pending[index + 1 :]
                    # An object is split on only one choice, or its classes would multiply.
                    if kind == "object" and len(possible) > 1:
                        left, rest = left + rest, ()
                    for branch in reversed(possible):
                        added = tuple(n for n in closure(branch.nodes) if n not in so_far.atoms)
                        decided = Alternative(so_far.atoms + added, left, added)
                        waiting.append(
                            (decided, _choices_of(added) + rest, budget // len(possible))
                        )
                    break
            else:
                yield so_far._replace(choices=so_far.choices + pending)


def _choices_of(atoms: Term) -> tuple[Choice, ...]:
    return tuple(choice for atom in atoms for choice in atom.choices)


def _is_worth_splitting(choice: Choice, branches: list[Branch], kind: str) -> bool:
    """Return whether a choice's branches differ enough to need a type each."""
    affects_type = (
        any(not _TYPE_KEYWORDS[kind].isdisjoint(node.schema) for node in in_place(branch.nodes))
        for branch in branches
    )
    # An object with an if/then stays one class, with the properties of both branches.
    return (
        choice.keyword in ("oneOf", "anyOf") and any(affects_type)
        if kind == "object"
        else all(affects_type)
    )
