"""Splits what a schema says about a value into plain alternatives, one kind of value at a time.

Every shortcut here drops a constraint and none adds one, so a type can come out wider than its
schema, but never narrower.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from jobshape_gen.describe.nodes import Branch, Choice, Term, closure, in_place, kind_of, kinds_of

Terms: TypeAlias = tuple[Term, ...]
"""At least one of these holds."""

TRUE: Terms = ((),)
FALSE: Terms = ()

_MOST_TERMS = 256
_MOST_ALTERNATIVES = 10_000
_MOST_OBJECT_ALTERNATIVES = 1000  # Each becomes a class.

_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
# The keywords that make a branch worth a type or a CHECK of its own.
_TELLING = {
    "string": {"const", "enum", "format", "maxLength", "minLength"},
    "integer": {"const", "enum", *_BOUNDS},
    "fraction": {"const", "enum", *_BOUNDS},
    "boolean": {"const", "enum"},
    "array": {"const", "enum", "items", "maxItems", "minItems", "prefixItems", "unevaluatedItems"},
    "object": {"additionalProperties", "const", "enum", "patternProperties", "properties"},
    "null": set(),
}


def either(options: Iterable[Terms]) -> Terms:
    """Without the terms that a shorter one covers."""
    unique: dict[frozenset[Any], Term] = {}
    for terms in options:
        if terms == TRUE:
            return TRUE
        for term in terms:
            if kinds_of(term):
                unique.setdefault(frozenset(term), term)
    if len(unique) > _MOST_TERMS:
        return tuple(unique.values())
    return tuple(term for key, term in unique.items() if not any(other < key for other in unique))


def both(one: Terms, other: Terms) -> Terms:
    if one == TRUE or other == TRUE:
        return other if one == TRUE else one
    if min(len(one), len(other)) > 1 and len(one) * len(other) > _MOST_TERMS:
        return one
    return either([tuple(tuple(dict.fromkeys(a + b)) for a in one for b in other)])


class Alternative(NamedTuple):
    atoms: Term  # Closed under `$ref` and `allOf`.
    choices: tuple[Choice, ...]  # Those of the atoms that were left undecided.
    branch: Term = ()  # The atoms that the last decided choice added.

    def values(self, kind: str) -> list[Any] | None:
        """Every allowed value of this kind, if they are listed."""
        listed = next((atom.values for atom in self.atoms if atom.values is not None), None)
        if listed is None:
            return None
        values = [int(v) if kind == "integer" else v for v in listed if kind_of(v) == kind]
        if kind in ("array", "object"):
            return values
        # Draft 4 tells 1 from 1.0, and either spelling matches the enum.
        return [
            value
            for value in values
            if self._accepts(value)
            or (kind == "integer" and abs(value) < 1e308 and self._accepts(float(value)))
        ]

    def _accepts(self, value: Any) -> bool:
        return all(atom.accepts(value) for atom in self.atoms)


def alternatives(terms: Terms, kind: str, *, merged: bool = False) -> Iterator[Alternative]:
    """With `merged`, one for each term: a choice is only decided if one branch is possible."""
    for term in terms:
        if kind not in kinds_of(term):
            continue
        atoms = closure(term)
        budget = (
            1 if merged else _MOST_OBJECT_ALTERNATIVES if kind == "object" else _MOST_ALTERNATIVES
        )
        waiting = [(Alternative(atoms, ()), _choices_of(atoms), budget)]
        while waiting:
            so_far, pending, budget = waiting.pop()
            for index, choice in enumerate(pending):
                possible = [each for each in choice.branches if kind in kinds_of(each.nodes)]
                if len(possible) < 2 or (
                    len(possible) <= budget and _is_telling(choice, possible, kind)
                ):
                    left, rest = so_far.choices + pending[:index], pending[index + 1 :]
                    if (
                        kind == "object" and len(possible) > 1
                    ):  # Two choices would multiply classes.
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


def _is_telling(choice: Choice, branches: list[Branch], kind: str) -> bool:
    tells = (
        any(not _TELLING[kind].isdisjoint(node.schema) for node in in_place(branch.nodes))
        for branch in branches
    )
    # An if/then leaves an object one class, with the properties of both outcomes.
    return choice.keyword in ("oneOf", "anyOf") and any(tells) if kind == "object" else all(tells)
