"""Pairs each place in the old input with the same place in the new one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from jobshape_gen.compare.paths import Each, Path
from jobshape_gen.describe.alternatives import Terms, alternatives, either
from jobshape_gen.describe.members import Properties, Undeclared, item_terms
from jobshape_gen.describe.nodes import Node, Term, closure
from jobshape_gen.description import (
    Alias,
    Array,
    Field,
    JobDescription,
    Literals,
    Map,
    Named,
    Record,
    Shape,
    unaliased,
    union,
)


class Revision:
    def __init__(self, job: JobDescription, root: Node):
        self.job, self.root = job, root
        self._branches: dict[Term, Properties] = {}
        self._properties: dict[Term, Properties] = {}
        self._tags: dict[str, dict[str, set[object]]] = {}

    def properties(self, term: Term) -> Properties:
        if term not in self._properties:
            atoms = closure(term)
            choices = tuple(choice for atom in atoms for choice in atom.choices)
            self._properties[term] = Properties(atoms, choices, self._branches)
        return self._properties[term]

    def term(self, record: Record) -> Term:
        return tuple(map(self.root.tree.node, record.pointers))

    def member(self, record: Record, field: Field) -> Side:
        return Side(self, field.shape, self.properties(self.term(record)).terms(field.wire))

    def extras(self, record: Record) -> Side:
        others = Undeclared(frozenset(field.wire for field in record.fields))
        return Side(self, record.extras, self.properties(self.term(record)).terms(others))

    def tags(self, record: Record) -> dict[str, set[object]]:
        """The values of each required property that lists them."""
        if record.name in self._tags:
            return self._tags[record.name]
        found = self._tags[record.name] = {}
        for field in record.fields:
            shape = unaliased(field.shape, self.job.types)
            listed = [each for each in shape if isinstance(each, Literals)]
            if field.required and listed and len(listed) == len(shape):
                found[field.wire] = {value for each in listed for value in each.values}
        return found


@dataclass(frozen=True)
class Side:
    """What one revision says of a place."""

    revision: Revision
    shape: Shape
    terms: Terms

    @cached_property
    def _variants(self) -> Shape:
        return unaliased(self.shape, self.revision.job.types)

    @cached_property
    def records(self) -> list[Record]:
        named = (self.revision.job.types[v.name] for v in self._variants if isinstance(v, Named))
        return [each for each in named if isinstance(each, Record)]

    @property
    def aliases(self) -> list[str]:
        named = (self.revision.job.types[v.name] for v in self.shape if isinstance(v, Named))
        return [each.name for each in named if isinstance(each, Alias)]

    @cached_property
    def arrays(self) -> list[Array]:
        return [each for each in self._variants if isinstance(each, Array)]

    @cached_property
    def maps(self) -> list[Map]:
        return [each for each in self._variants if isinstance(each, Map)]

    def item(self, index: int) -> Side:
        shapes = ((*each.prefix, each.rest)[min(index, len(each.prefix))] for each in self.arrays)
        found = (item_terms(each.atoms) for each in alternatives(self.terms, "array"))
        terms = either((*prefix, rest)[min(index, len(prefix))] for prefix, rest in found)
        return Side(self.revision, union(*shapes), terms)

    def values(self) -> Side:
        """Of the properties that are not declared."""
        if not self.maps:
            extras = [self.revision.extras(each) for each in self.records]
            shape = union(*(each.shape for each in extras))
            return Side(self.revision, shape, either(each.terms for each in extras))
        others = Undeclared(frozenset())
        terms = either(self.revision.properties(term).terms(others) for term in self.terms)
        return Side(self.revision, union(*(each.values for each in self.maps)), terms)


@dataclass(frozen=True)
class Match:
    """An old class, and the new ones that its objects could now be, the closest first."""

    old: Record
    new: tuple[Record, ...]

    @property
    def lost(self) -> list[Field]:
        kept = {wire for record in self.new for wire in declared(record)}
        return [field for wire, field in declared(self.old).items() if wire not in kept]


@dataclass(frozen=True)
class Place:
    path: Path
    old: Side
    new: Side
    matches: tuple[Match, ...]  # Without those that an earlier place had.
    is_repeat: bool  # Whether some were left out for that.


def declared(record: Record) -> dict[str, Field]:
    return {field.wire: field for field in record.fields if field.shape}


def places(old: Revision, new: Revision) -> Iterator[Place]:
    """Outermost first. A class is entered once, at the shortest path to it."""

    def whole(revision: Revision) -> Side:
        return Side(revision, (Named(revision.job.input_name),), ((revision.root,),))

    waiting: list[tuple[Path, Side, Side]] = [((), whole(old), whole(new))]
    entered: set[object] = set()

    def is_first(*key: object) -> bool:
        is_new = key not in entered
        entered.add(key)
        return is_new

    for path, before, after in waiting:
        every = [_match(each, before, after) for each in before.records]
        matches = [m for m in every if is_first(m.old.name, *(each.name for each in m.new))]
        is_repeat = len(matches) < len(every)
        for match in matches:
            waiting += _members(path, match, old, new)
        if (before.arrays or before.maps) and not is_first(before, after):
            is_repeat = True
        else:
            waiting += _contents(path, before, after)
        yield Place(path, before, after, tuple(matches), is_repeat)


def _members(
    path: Path, match: Match, old: Revision, new: Revision
) -> Iterator[tuple[Path, Side, Side]]:
    fields = [(record, declared(record)) for record in match.new]
    for wire, field in declared(match.old).items():
        for record, others in fields:
            if wire in others:
                yield (*path, wire), old.member(match.old, field), new.member(record, others[wire])
                break
    if match.new and match.old.extras and match.new[0].extras:
        yield (*path, Each.PROPERTY), old.extras(match.old), new.extras(match.new[0])


def _contents(path: Path, before: Side, after: Side) -> Iterator[tuple[Path, Side, Side]]:
    if before.arrays:
        length = max(len(each.prefix) for each in before.arrays + after.arrays)
        for index in range(length + 1):
            step = index if index < length else Each.ITEM
            yield (*path, step), before.item(index), after.item(index)
    if before.maps:
        yield (*path, Each.PROPERTY), before.values(), after.values()


def _match(record: Record, before: Side, after: Side) -> Match:
    if len(before.records) == len(after.records) == 1:
        return Match(record, tuple(after.records))
    tags, wires = before.revision.tags(record), declared(record).keys()

    def may_be(other: Record) -> bool:
        others = after.revision.tags(other)
        return all(tags[wire] & others[wire] for wire in tags.keys() & others.keys())

    def closeness(other: Record) -> tuple[bool, float, bool]:
        others = declared(other).keys()
        shared = len(wires & others) / (len(wires | others) or 1)
        return other.fields == record.fields, shared, other.name == record.name

    ranked = sorted(filter(may_be, after.records), key=closeness, reverse=True)
    # A class that another old one has become is no heir to this one's properties.
    rivals = [declared(each).keys() for each in before.records if declared(each).keys() != wires]
    heirs = [each for each in ranked if declared(each).keys() not in rivals]
    return Match(record, tuple(heirs or ranked[:1]))
