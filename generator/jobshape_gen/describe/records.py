"""Fills in a class: its fields, and the cases in which its fields are narrower."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

from jobshape_gen.describe.alternatives import Terms
from jobshape_gen.describe.annotations import Annotations, Tie, usable_default
from jobshape_gen.describe.members import Properties, Undeclared
from jobshape_gen.describe.nodes import Branch, Node, Term, closure, kinds_of
from jobshape_gen.describe.places import Place
from jobshape_gen.describe.type_names import Use, plain_name
from jobshape_gen.describe.values import shape_of_values
from jobshape_gen.description import Case, Field, Narrowing, Record, Shape
from jobshape_gen.names import attribute_names, pascal

if TYPE_CHECKING:
    from jobshape_gen.load.documents import Location

_MAX_CASES = 64  # TypeScript expands the groups of cases into every combination.
_MAX_CASE_GROUPS = 6


class Records:
    """Builds the classes of one schema.

    Args:
        shape: The function that gives the type of a property.
        origins: Where each subschema was written, by its pointer.
        loops: The pointers of the definitions that are part of a loop.

    Attributes:
        ties: The annotations that differ, and are equally near to a property.
        unusable_defaults: For each class, the subschemas whose default does not fit its property.
    """

    def __init__(
        self,
        shape: Callable[[Terms, Use], Shape],
        origins: Mapping[str, Location],
        loops: Container[str],
    ):
        self._shape, self._origins, self._loops = shape, origins, loops
        self.ties: list[Tie] = []
        self.unusable_defaults: dict[str, list[Node]] = {}

    def build(self, name: str, properties: Properties, place: Place, described: Term) -> Record:
        """Return the class for an object. `described` has the subschemas with its description."""
        wires = properties.names()
        attributes = attribute_names(wires)
        fields = tuple(self._field(name, w, attributes[w], properties, place) for w in wires)
        within = Place({atom: atom for atom in properties.atoms})
        extras = self._shape(
            properties.terms(Undeclared(frozenset(wires))), Use(name, "Extra", within)
        )
        description = Annotations(place, described).documentation(plain_name(name))
        record = Record(name, self._pointers(properties.atoms), fields, extras, description)
        if not properties.choices:
            return record
        return replace(record, cases=tuple(self._cases(record, properties, within)))

    def _pointers(self, atoms: Term) -> tuple[str, ...]:
        # A subschema that another one includes need not be validated separately.
        included = set(closure(node for atom in atoms for node in atom.always))
        needed = [atom for atom in atoms if atom not in included]
        reached = set(closure(needed))
        needed += [atom for atom in atoms if atom not in reached]
        # Once a loop is removed, its definitions no longer include one another.
        needed += [atom for atom in atoms if atom.pointer in self._loops and atom not in needed]
        return tuple(atom.pointer for atom in needed)

    def _field(
        self, owner: str, wire: str, attribute: str, properties: Properties, outer: Place
    ) -> Field:
        terms, always = properties.terms(wire), properties.unconditional(wire)
        declarations = properties.declarations(wire)
        place = Place(declarations, outer)
        annotations = Annotations(place, always, wire)
        shape = self._shape(terms, Use(owner, pascal(wire), place))
        required = wire in properties.required
        holder = None if required else annotations.default_holder(properties.outcomes(wire))
        default = usable_default(holder, always, terms, shape)
        if holder and not default:
            self.unusable_defaults.setdefault(owner, []).append(holder)
        own = [each for each in declarations if not _is_test(each)]
        field = Field(
            wire=wire,
            attribute=attribute,
            shape=shape,
            required=required,
            default=default,
            description=annotations.documentation(wire, [n for n in own if n not in always]),
            deprecated=annotations.is_deprecated,
            declared_at=tuple(
                self._origins[each.pointer]
                for each in own
                if declarations[each].declares(wire, each)
            ),
        )
        self.ties += annotations.ties
        return field

    def _cases(
        self, record: Record, properties: Properties, place: Place
    ) -> Iterator[tuple[Case, ...]]:
        """Yield a group of cases for each choice whose branches all narrow some field."""
        room, plain = _MAX_CASES, properties.given(Branch(()))
        # A choice with an empty branch allows everything, so it narrows nothing.
        narrowing_choices = (
            c for c in properties.choices if all(each.nodes or each.tag for each in c.branches)
        )
        for choice in islice(narrowing_choices, _MAX_CASE_GROUPS):
            branches = properties.branches(choice)
            if 1 < len(branches) <= room and len(branches) * len(record.fields) < 10_000:
                cases = tuple(
                    tuple(self._narrowings(record, properties, plain, b, place)) for b in branches
                )
                if all(cases):
                    room //= len(cases)
                    yield tuple(dict.fromkeys(cases))

    def _narrowings(
        self,
        record: Record,
        properties: Properties,
        plain: Properties,
        branch: Branch,
        place: Place,
    ) -> Iterator[Narrowing]:
        """Yield the fields that have a narrower type, or become required, in one branch."""
        given = properties.given(branch)
        for field in record.fields:
            terms, shape = given.terms(field.wire), field.shape
            required = field.required or field.wire in given.required
            if branch.tag and branch.tag.wire == field.wire:
                shape = shape_of_values(list(branch.tag.values))
                required = required or not branch.tag.may_be_absent
            # A case may reuse the field's classes, but must not add new ones.
            elif terms != plain.terms(field.wire) and all(
                term in properties.terms(field.wire) or not kinds_of(term) & {"array", "object"}
                for term in terms
            ):
                shape = self._shape(terms, Use(record.name, pascal(field.wire), place))
            if (shape, required) != (field.shape, field.required):
                yield Narrowing(field.wire, shape, required)


def _is_test(declaration: Node) -> bool:
    """Return whether a property's subschema is only part of the condition of an `if`."""
    return declaration.pointer.rsplit("/", 2)[0].endswith("/if")
