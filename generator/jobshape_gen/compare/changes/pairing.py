"""Pairs each path in the old schema with the same path in the new one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from jobshape_gen.compare.paths import Path, Wildcard
from jobshape_gen.describe.alternatives import Terms, alternatives, either
from jobshape_gen.describe.members import Properties, Undeclared, item_terms
from jobshape_gen.describe.nodes import Node, Term, closure
from jobshape_gen.description import (
    Alias,
    Array,
    Field,
    Literals,
    Map,
    Named,
    Record,
    Rename,
    SchemaDescription,
    Shape,
    unaliased,
    union,
)


class SchemaView:
    """One of the two schemas being compared, with cached look-ups of its classes' rules.

    The `renames` of a new schema are those that lead to it from the old one.
    """

    def __init__(self, schema: SchemaDescription, root: Node, renames: Iterable[Rename] = ()):
        self.schema, self.root = schema, root
        self._old_names = {each.pointer: each.old for each in renames}
        self._branches: dict[Term, Properties] = {}
        self._properties: dict[Term, Properties] = {}
        self._tags: dict[str, dict[str, set[object]]] = {}

    def whole(self) -> Slot:
        """Return the slot of the whole input."""
        return Slot(self, self.schema.shape, ((self.root,),))

    def properties(self, term: Term) -> Properties:
        if term not in self._properties:
            atoms = closure(term)
            choices = tuple(choice for atom in atoms for choice in atom.choices)
            self._properties[term] = Properties(atoms, choices, self._branches)
        return self._properties[term]

    def term(self, record: Record) -> Term:
        return tuple(map(self.root.tree.node, self.schema.pointers_of(record)))

    def member(self, record: Record, field: Field) -> Slot:
        """Return the slot of one field of a class."""
        return Slot(self, field.shape, self.properties(self.term(record)).terms(field.wire))

    def extras(self, record: Record) -> Slot:
        """Return the slot of a class's undeclared properties."""
        others = Undeclared(frozenset(field.wire for field in record.fields))
        return Slot(self, record.extras, self.properties(self.term(record)).terms(others))

    def successors(self, old: Record, record: Record) -> dict[str, Field]:
        """Map each field name of an old class to the field of `record` that gets its value."""
        before, kept, renamed = declared(old), {}, {}
        for wire, field in declared(record).items():
            nodes = self.properties(self.term(record)).declarations(wire) if self._old_names else ()
            claimed = (self._old_names.get(node.pointer) for node in nodes)
            if (was := next((name for name in claimed if name in before), None)) is not None:
                renamed[was] = field
            elif wire in before:
                kept[wire] = field
        return kept | renamed

    def tags(self, record: Record) -> dict[str, set[object]]:
        """Map each required enum property of a class to its allowed values."""
        if record.name in self._tags:
            return self._tags[record.name]
        found = self._tags[record.name] = {}
        for field in record.fields:
            shape = unaliased(field.shape, self.schema.types)
            literals = [each for each in shape if isinstance(each, Literals)]
            if field.required and literals and len(literals) == len(shape):
                found[field.wire] = {value for each in literals for value in each.values}
        return found


@dataclass(frozen=True)
class Slot:
    """The type and the rules that one schema gives to the values at one path."""

    view: SchemaView
    shape: Shape
    terms: Terms

    @cached_property
    def _variants(self) -> Shape:
        return unaliased(self.shape, self.view.schema.types)

    @cached_property
    def records(self) -> list[Record]:
        named = (self.view.schema.types[v.name] for v in self._variants if isinstance(v, Named))
        return [each for each in named if isinstance(each, Record)]

    @property
    def aliases(self) -> list[str]:
        named = (self.view.schema.types[v.name] for v in self.shape if isinstance(v, Named))
        return [each.name for each in named if isinstance(each, Alias)]

    @cached_property
    def arrays(self) -> list[Array]:
        return [each for each in self._variants if isinstance(each, Array)]

    @cached_property
    def maps(self) -> list[Map]:
        return [each for each in self._variants if isinstance(each, Map)]

    def item(self, index: int) -> Slot:
        """Return the slot of the array item at `index`."""
        shapes = ((*each.prefix, each.rest)[min(index, len(each.prefix))] for each in self.arrays)
        found = (item_terms(each.atoms) for each in alternatives(self.terms, "array"))
        terms = either((*prefix, rest)[min(index, len(prefix))] for prefix, rest in found)
        return Slot(self.view, union(*shapes), terms)

    def values(self) -> Slot:
        """Return the slot of a map's values, or else of the undeclared properties of classes."""
        if not self.maps:
            extras = [self.view.extras(each) for each in self.records]
            shape = union(*(each.shape for each in extras))
            return Slot(self.view, shape, either(each.terms for each in extras))
        others = Undeclared(frozenset())
        terms = either(self.view.properties(term).terms(others) for term in self.terms)
        return Slot(self.view, union(*(each.values for each in self.maps)), terms)


@dataclass(frozen=True)
class ClassMatch:
    """An old class, and the new classes that its objects may now belong to, closest first."""

    old: Record
    new: tuple[Record, ...]
    view: SchemaView  # The new schema.

    @property
    def lost(self) -> list[Field]:
        """The fields of the old class that none of the new classes declares."""
        kept = {wire for record in self.new for wire in self.view.successors(self.old, record)}
        return [field for wire, field in declared(self.old).items() if wire not in kept]


@dataclass(frozen=True)
class PathPair:
    """One path, with what the old and the new schema allow there.

    Attributes:
        matches: The classes at this path, except those already matched at an earlier path.
        is_repeat: Whether a class or container here was already compared at an earlier path.
    """

    path: Path
    old: Slot
    new: Slot
    matches: tuple[ClassMatch, ...]
    is_repeat: bool


def declared(record: Record) -> dict[str, Field]:
    """Return a class's fields by JSON name, except those that the schema forbids."""
    return {field.wire: field for field in record.fields if field.shape}


def pair_paths(old: SchemaView, new: SchemaView) -> Iterator[PathPair]:
    """Walk two schemas together, and yield a pair for each path, outermost first.

    Each class is entered only once, at the shortest path to it.
    """
    waiting: list[tuple[Path, Slot, Slot]] = [((), old.whole(), new.whole())]
    entered: set[object] = set()

    def is_first(*key: object) -> bool:
        is_new = key not in entered
        entered.add(key)
        return is_new

    for path, before, after in waiting:
        every = [match_class(each, before, after) for each in before.records]
        matches = [m for m in every if is_first(m.old.name, *(each.name for each in m.new))]
        is_repeat = len(matches) < len(every)
        for match in matches:
            waiting += _members(path, match, old, new)
        if (before.arrays or before.maps) and not is_first(before, after):
            is_repeat = True
        else:
            waiting += _contents(path, before, after)
        yield PathPair(path, before, after, tuple(matches), is_repeat)


def _members(
    path: Path, match: ClassMatch, old: SchemaView, new: SchemaView
) -> Iterator[tuple[Path, Slot, Slot]]:
    fields = [(record, new.successors(match.old, record)) for record in match.new]
    for wire, field in declared(match.old).items():
        for record, others in fields:
            if wire in others:
                now = others[wire]
                yield (*path, now.wire), old.member(match.old, field), new.member(record, now)
                break
    if match.new and match.old.extras and match.new[0].extras:
        yield (*path, Wildcard.PROPERTY), old.extras(match.old), new.extras(match.new[0])


def _contents(path: Path, before: Slot, after: Slot) -> Iterator[tuple[Path, Slot, Slot]]:
    if before.arrays:
        length = max(len(each.prefix) for each in before.arrays + after.arrays)
        for index in range(length + 1):
            step = index if index < length else Wildcard.ITEM
            yield (*path, step), before.item(index), after.item(index)
    if before.maps:
        yield (*path, Wildcard.PROPERTY), before.values(), after.values()


def match_class(record: Record, before: Slot, after: Slot) -> ClassMatch:
    """Find the new classes that correspond to an old one, by their tags and shared fields."""
    if len(before.records) == len(after.records) == 1:
        return ClassMatch(record, tuple(after.records), after.view)
    tags, wires = before.view.tags(record), declared(record).keys()

    def may_be(other: Record) -> bool:
        others, now = after.view.tags(other), after.view.successors(record, other)
        kept = (wire for wire in tags if wire in now and now[wire].wire in others)
        return all(tags[wire] & others[now[wire].wire] for wire in kept)

    def similarity(other: Record) -> tuple[bool, float, bool]:
        kept = len(after.view.successors(record, other))
        shared = kept / (len(wires) + len(declared(other)) - kept or 1)
        return other.fields == record.fields, shared, other.name == record.name

    ranked = sorted(filter(may_be, after.records), key=similarity, reverse=True)
    # A new class with exactly the fields of another old class is that class's successor, not this
    # one's.
    siblings = [declared(each).keys() for each in before.records if declared(each).keys() != wires]
    successors = [each for each in ranked if declared(each).keys() not in siblings]
    return ClassMatch(record, tuple(successors or ranked[:1]), after.view)
