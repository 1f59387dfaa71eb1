"""Works out which subschemas apply to each property of an object and each item of an array."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jobshape_gen.describe.alternatives import FALSE, TRUE, Terms, both, either
from jobshape_gen.describe.nodes import (
    KINDS,
    Branch,
    Choice,
    Node,
    Tag,
    Term,
    closure,
    in_place,
    kind_of,
    kinds_of,
)

# These patterns are written to match every name. Some miss an empty name or one with a line break,
# whose value then stays plain JSON in a model.
_MATCH_ANY_NAME = re.compile(r"\^?|\.|\^?(\.[*+]|\(\.[*+]\))\$?")
_TAG_TEST_KEYWORDS = {
    "$comment",
    "$ref",
    "allOf",
    "description",
    "properties",
    "required",
    "title",
    "type",
}
_MAX_TAG_VALUES = 256


@dataclass(frozen=True)
class Undeclared:
    """A placeholder for any property name that is not in `declared`."""

    declared: frozenset[str]


class Properties:
    """The rules for the properties of an object.

    The object satisfies every subschema in `atoms`, and at least one branch of each choice.
    """

    def __init__(self, atoms: Term, choices: tuple[Choice, ...], known: dict[Term, Properties]):
        self.atoms, self.choices = atoms, choices
        self._known = known  # This cache is shared, so that each branch is worked out only once.
        self._terms: dict[str | Undeclared, Terms] = {}
        self._certain = set(atoms)
        self._below: dict[Node, Term] = {}
        self._required: frozenset[str] | None = None

    def _of(self, branch: Branch) -> Properties:
        if branch.nodes not in self._known:
            atoms = closure(branch.nodes)
            choices = tuple(choice for atom in atoms for choice in atom.choices)
            self._known[branch.nodes] = Properties(atoms, choices, self._known)
        return self._known[branch.nodes]

    def branches(self, choice: Choice) -> list[Branch]:
        """Return the branches of a choice that an object can satisfy."""
        return [each for each in choice.branches if "object" in kinds_of(each.nodes)]

    @cached_property
    def _options(self) -> list[list[Properties]]:
        return [[self._of(each) for each in self.branches(choice)] for choice in self.choices]

    def given(self, branch: Branch) -> Properties:
        """Return the rules that apply when one branch is taken, ignoring the other choices."""
        taken = self._of(branch)
        return Properties(closure(self.atoms + taken.atoms), taken.choices, self._known)

    def names(self) -> list[str]:
        """List the properties that are declared in any branch or are always required."""
        declared = (name for node in self.atoms for name in node.schema.get("properties", ()))
        return list(dict.fromkeys([*declared, *self._in_branches, *sorted(self.required)]))

    @property
    def required(self) -> frozenset[str]:
        """The names of the properties that are required whichever branches are taken."""
        if self._required is None:
            # This placeholder ends the recursion if a schema refers to itself.
            self._required = frozenset()
            names = {name for atom in self.atoms for name in atom.schema.get("required", ())}
            for options in filter(None, self._options):
                names |= frozenset.intersection(*(each.required for each in options))
            self._required = frozenset(names)
        return self._required

    def unconditional(self, name: str) -> Term:
        """Return the subschemas that apply to a property whichever branches are taken."""
        return tuple(node for atom in self.atoms for node in atom.for_property(name))

    def declarations(self, name: str) -> dict[Node, Node]:
        """Map each subschema of a property, in any branch, to the subschema that holds it."""
        always = {node: atom for atom in self.atoms for node in atom.for_property(name)}
        return always | self._in_branches.get(name, {})

    @cached_property
    def _in_branches(self) -> dict[str, dict[Node, Node]]:
        found: dict[str, dict[Node, Node]] = {}
        for node in in_place(n for c in self.choices for b in self.branches(c) for n in b.nodes):
            for name in node.schema.get("properties", ()):
                found.setdefault(name, {})[node.at("properties", name)] = node
        return found

    def outcomes(self, name: str) -> list[list[Term]]:
        """For each choice, list the subschemas that each of its branches applies to a property."""
        choices = self._options if name in self._in_branches else []
        return [[each.unconditional(name) for each in options] for options in choices]

    def terms(self, name: str | Undeclared) -> Terms:
        """Return what a property's value must satisfy when the property is present."""
        if name not in self._terms:
            self._terms[name] = terms = TRUE
            for atom in self.atoms:
                terms = both(terms, self._own(atom, name))
            for options in self._options:
                terms = both(terms, either(each.terms(name) for each in options))
            for atom in self.atoms:
                if "unevaluatedProperties" in atom.schema:
                    terms = both(terms, self._unevaluated(atom, name))
            self._terms[name] = terms
        return self._terms[name]

    def _own(self, atom: Node, name: str | Undeclared) -> Terms:
        """Return what one subschema's own keywords require of a property's value."""
        if isinstance(name, Undeclared):
            return _for_undeclared(atom)
        if atom.schema.get("not") == {"required": [name]}:
            return FALSE
        nodes = atom.for_property(name)
        if len(nodes) > (name in atom.schema.get("properties", ())):
            # Merging a pattern's class into each typed property that it matches would copy every
            # class below that property, over and over in a recursive schema.
            declared = tuple(
                a.at("properties", name)
                for a in self.atoms
                if name in a.schema.get("properties", ())
            )
            if len(kinds_of(declared)) < len(KINDS):
                nodes = tuple(n for n in nodes if n in declared or not _has_class(n))
        return either([(nodes,)])

    def _unevaluated(self, atom: Node, name: str | Undeclared) -> Terms:
        """Return what the `unevaluatedProperties` of `atom` implies for a property's value.

        The value satisfies either a subschema that evaluates the property, or that keyword.
        """
        options = [atom.under("unevaluatedProperties")]
        if atom not in self._below:
            self._below[atom] = self._possible_subschemas(atom)
        for node in self._below[atom]:
            catch_all = node.under("additionalProperties")
            if node is not atom:
                catch_all = catch_all or node.under("unevaluatedProperties")
            if isinstance(name, str):
                evaluating = node.for_property(name) or catch_all
            else:
                evaluating = catch_all
                declared = node.schema.get("properties", ())
                options += ((node.at("properties", n),) for n in declared if n not in name.declared)
                options += ((each,) for each in node.each("patternProperties"))
            if evaluating and node in self._certain:
                return TRUE
            options += [evaluating] if evaluating else []
        return either([tuple(options)])

    def _possible_subschemas(self, atom: Node) -> Term:
        """Return the subschemas under `atom` that may apply to the same object.

        If one branch of a `oneOf` is known to apply, its other branches are left out.
        """
        found = {atom: None}
        waiting = [atom]
        while waiting:
            node = waiting.pop()
            branches = set(node.each("oneOf"))
            excluded = branches - self._certain if branches & self._certain else set()
            fresh = [n for n in node.always + node.maybe if n not in excluded and n not in found]
            found |= dict.fromkeys(fresh)
            waiting += fresh
        return tuple(found)

    def by_tags(self) -> Properties:
        """Return these rules with all the `if`s that test the same enum property merged.

        The merged choice has a branch for each value of that property. Taken separately, each `if`
        may be false, so none of them would narrow a type.
        """
        tests: dict[str, list[Choice]] = {}
        choices = []
        for choice in self.choices:
            name = _tested_name(choice)
            if name is not None and _tag_values(self.unconditional(name)):
                tests.setdefault(name, []).append(choice)
            else:
                choices.append(choice)
        for name, group in tests.items():
            choices.append(Choice("if", group[0].owner, tuple(self._tag_branches(name, group))))
        return Properties(self.atoms, tuple(choices), self._known)

    def _tag_branches(self, name: str, tests: list[Choice]) -> Iterator[Branch]:
        samples = [{name: value} for value in _tag_values(self.unconditional(name))]
        outcomes: dict[Term, list[dict[str, Any]]] = {}
        for sample in samples if name in self.required else [*samples, {}]:
            owners = (choice.owner for choice in tests)
            taken = (o.under("then" if o.at("if").accepts(sample) else "else") for o in owners)
            outcomes.setdefault(sum(taken, ()), []).append(sample)
        for nodes, samples in outcomes.items():
            values = tuple(sample[name] for sample in samples if sample)
            yield Branch(nodes, Tag(name, values, may_be_absent={} in samples))


def _has_class(node: Node) -> bool:
    return any("properties" in each.schema for each in in_place((node,)))


def _for_undeclared(atom: Node) -> Terms:
    """Return what one subschema requires of the properties that it does not name."""
    patterns = dict(
        zip(atom.schema.get("patternProperties", ()), atom.each("patternProperties"), strict=True)
    )
    names = closure(atom.under("propertyNames"))
    demanded = {each.schema.get("pattern") for each in names}
    if everywhere := tuple(
        node
        for pattern, node in patterns.items()
        if pattern in demanded or _MATCH_ANY_NAME.fullmatch(pattern)
    ):
        return either([(everywhere,)])
    return either([(*((n,) for n in patterns.values()), atom.under("additionalProperties"))])


def _tested_name(choice: Choice) -> str | None:
    """Return the property that an `if` tests, or None unless it tests exactly one."""
    if choice.keyword != "if":
        return None
    schemas = [node.schema for node in closure(choice.owner.under("if"))]
    names = {n for s in schemas for n in (*s.get("properties", ()), *s.get("required", ()))}
    is_plain = all(schema.keys() <= _TAG_TEST_KEYWORDS for schema in schemas)
    return names.pop() if is_plain and len(names) == 1 else None


def _tag_values(term: Term) -> list[Any]:
    """Return a property's allowed values if they are a short list of scalars, or else nothing."""
    values = next((node.values for node in closure(term) if node.values is not None), None)
    if kinds_of(term) == {"boolean"}:
        values = values or [True, False]
    if values is None or len(values) > _MAX_TAG_VALUES:
        return []
    return (
        values
        if {kind_of(value) for value in values} <= {"string", "integer", "boolean", "null"}
        else []
    )


def item_terms(atoms: Term) -> tuple[list[Terms], Terms]:
    """Return what each leading item of an array must satisfy, and what all later items must."""
    most = min(
        (atom.schema["maxItems"] for atom in atoms if "maxItems" in atom.schema), default=None
    )
    length = max((len(atom.schema.get("prefixItems", ())) for atom in atoms), default=0)
    length = length if most is None else min(length, int(most))

    def at(index: int) -> Terms:
        terms = TRUE
        for atom in atoms:
            terms = both(terms, either([(_for_item(atom, index),)]))
            if "unevaluatedItems" in atom.schema:
                terms = both(terms, _unevaluated_item(atom, index, atoms, onwards=index == length))
        return terms

    return [at(index) for index in range(length)], FALSE if length == most else at(length)


def _for_item(node: Node, index: int) -> Term:
    in_prefix = index < len(node.schema.get("prefixItems", ()))
    return (node.at("prefixItems", index),) if in_prefix else node.under("items")


def _unevaluated_item(atom: Node, index: int, atoms: Term, *, onwards: bool) -> Terms:
    """Return what the `unevaluatedItems` of `atom` implies for the item at `index`.

    With `onwards`, the result also covers every later item.
    """
    options = [atom.under("unevaluatedItems")]
    for node in in_place((atom,)):
        if _for_item(node, index) and node in atoms:
            return TRUE
        last = max(index, len(node.schema.get("prefixItems", ()))) if onwards else index
        options += filter(None, (_for_item(node, each) for each in range(index, last + 1)))
        options += filter(None, (node.under("contains"), node.under("unevaluatedItems")))
    return either([tuple(options)])
