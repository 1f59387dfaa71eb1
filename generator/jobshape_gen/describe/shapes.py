"""Works out the narrowest types that accept every valid value."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Container, Hashable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from jobshape_gen.describe.alternatives import Alternative, Terms, alternatives
from jobshape_gen.describe.annotations import default_of
from jobshape_gen.describe.members import Properties, Undeclared, item_terms
from jobshape_gen.describe.nodes import (
    KINDS,
    Branch,
    Node,
    Term,
    Tree,
    annotation,
    closure,
    kind_of,
    kinds_of,
)
from jobshape_gen.describe.type_names import NameHint, TypeNames, naming_subschema
from jobshape_gen.description import (
    ANY,
    NULL,
    TYPED_FORMATS,
    Alias,
    Array,
    Case,
    Field,
    Literals,
    Map,
    Named,
    Narrowing,
    Record,
    Scalar,
    Shape,
    Variant,
    union,
    variants_within,
)
from jobshape_gen.names import attribute_names, pascal

_OBJECT_KEYWORDS = {
    "additionalProperties", "dependentRequired", "maxProperties", "minProperties", "not",
    "patternProperties", "properties", "propertyNames", "required", "unevaluatedProperties",
}  # fmt: skip
_ARRAY_KEYWORDS = {"items", "maxItems", "minItems", "prefixItems", "unevaluatedItems"}
_EVERY_VALUE = {
    NULL, Scalar("string"), Scalar("number"), Scalar("boolean"), Array((), ANY), Map(ANY),
}  # fmt: skip

# A container with more variants gets an alias, or nested unions could double in size at each level.
_MAX_INLINE_VARIANTS = 30
_MAX_CASES = 64  # TypeScript expands the groups of cases into every combination.
_MAX_CASE_GROUPS = 6


class Shapes:
    """Builds the classes and aliases of a schema, and leaves them in `types`.

    Classes are filled in from a queue, so a recursive schema does not cause recursion here. `loops`
    has the pointers of the definitions that are part of a loop.
    """

    def __init__(self, tree: Tree, root_name: str, max_records: int, loops: Container[str]):
        self.types: dict[str, Record | Alias] = {}
        self._names = TypeNames(tree, root_name)
        self.namings = self._names.namings
        self._loops = loops
        # Without a limit, recursive choices can combine into a huge number of classes.
        self._records_left = max_records
        self._branches: dict[Term, Properties] = {}
        # A variant is None while it is still being built.
        self._variants: dict[Hashable, Variant | None] = {}
        self._waiting: deque[tuple[str, Properties, str | None]] = deque()

        root = next(alternatives(((tree.root,),), "object", merged=True))
        key, self.root = self._properties(root, tree.root)
        self._variants[key] = Named(root_name)
        self._waiting.append((root_name, self.root, annotation((tree.root,), "description")))
        while self._waiting:
            name, properties, description = self._waiting.popleft()
            self.types[name] = self._record(name, properties, description)

    def _shape(self, terms: Terms, hint: NameHint) -> Shape:
        if () in terms:
            return ANY
        shape = union(
            *(
                self._of_kind(each, kind, hint)
                for kind in KINDS
                for each in alternatives(terms, kind)
            )
        )
        return ANY if _EVERY_VALUE.issubset(shape) else shape

    def _of_kind(self, alternative: Alternative, kind: str, hint: NameHint) -> Shape:
        """Return the type of the values of one kind that an alternative allows."""
        values = alternative.values(kind)
        if values is not None:
            return self._enum_shape(alternative, values, hint)
        if kind == "object":
            return (self._object(alternative, hint),)
        if kind == "array":
            return (self._array(alternative, hint),)
        if kind == "string":
            formats = (atom.schema.get("format") for atom in alternative.atoms)
            return (Scalar(next((name for name in formats if name in TYPED_FORMATS), kind)),)
        return (Scalar("number" if kind == "fraction" else kind),)

    def _enum_shape(self, alternative: Alternative, values: list[Any], hint: NameHint) -> Shape:
        """Return the type of a list of values, as an alias if the list is an enum from `$defs`."""
        shape = shape_of_values(values)
        source = next(atom for atom in alternative.atoms if atom.values is not None)
        match shape:
            case (Literals("string" | "integer", listed) as literals,) if (
                source.definition_name and 1 < len(listed) == len(source.values or ())
            ):
                if source not in self._variants:
                    name = self._names.claim(hint, source)
                    self.types[name] = Alias(name, literals, source.schema.get("description"))
                    self._variants[source] = Named(name)
                return (self._variants[source] or literals,)
        return shape

    def _array(self, alternative: Alternative, hint: NameHint) -> Variant:
        atoms = tuple(a for a in alternative.atoms if not _ARRAY_KEYWORDS.isdisjoint(a.schema))

        def build() -> Array:
            prefix, rest = item_terms(atoms)
            shapes = [self._shape(terms, hint.plus("Item")) for terms in (*prefix, rest)]
            # An array must end before an item that can have no value.
            end = shapes.index(()) if () in shapes else len(prefix)
            least = max((int(atom.schema.get("minItems", 0)) for atom in atoms), default=0)
            return Array(tuple(shapes[:end]), shapes[end], least)

        return self._container(("array", frozenset(atoms)), build, alternative, atoms, hint)

    def _container(
        self,
        key: Hashable,
        build: Callable[[], Array | Map],
        alternative: Alternative,
        atoms: Term,
        hint: NameHint,
    ) -> Variant:
        """Build an array or map type, and give it an alias if it is large or contains itself."""

        def named() -> Named:
            return Named(self._names.claim(hint, naming_subschema(alternative, atoms)))

        if key in self._variants:
            found = self._variants[key] = self._variants[key] or named()
            return found
        self._variants[key] = None
        built = build()
        is_large = sum(1 for _ in variants_within((built,))) > _MAX_INLINE_VARIANTS
        found = self._variants[key] = self._variants[key] or (named() if is_large else built)
        if isinstance(found, Named):
            self.types[found.name] = Alias(found.name, built, annotation(atoms, "description"))
        return found

    def _properties(self, alternative: Alternative, *keep: Node) -> tuple[Hashable, Properties]:
        """Return a cache key and the property rules of an object.

        Subschemas with no object keywords are left out of both, so that all uses of one definition
        share a class.
        """
        owners = {*keep, *(choice.owner for choice in alternative.choices)}
        atoms = tuple(
            atom
            for atom in alternative.atoms
            if atom in owners or not _OBJECT_KEYWORDS.isdisjoint(atom.schema)
        )
        properties = Properties(atoms, alternative.choices, self._branches).by_tags()
        return (frozenset(atoms), frozenset(alternative.choices)), properties

    def _object(self, alternative: Alternative, hint: NameHint) -> Variant:
        """Return the type of an object: a map, or the name of a class queued to be built."""
        key, properties = self._properties(alternative)
        if known := self._variants.get(key):
            return known
        extras = properties.terms(Undeclared(frozenset()))
        if extras and not properties.names():

            def build() -> Map:
                return Map(self._shape(extras, hint.plus("Value")))

            return self._container(key, build, alternative, properties.atoms, hint)
        if self._records_left <= 0:
            return Map(ANY)
        self._records_left -= 1
        source = naming_subschema(alternative, properties.atoms)
        name = self._names.claim(_hint_with_tag(hint, alternative), source)
        found = self._variants[key] = Named(name)
        described = (source,) if source else alternative.branch or properties.atoms
        self._waiting.append((name, properties, annotation(described, "description")))
        return found

    def _record(self, name: str, properties: Properties, description: str | None) -> Record:
        wires = properties.names()
        attributes = attribute_names(wires)
        fields = []
        for wire in wires:
            terms, always = properties.terms(wire), properties.unconditional(wire)
            shape = self._shape(terms, NameHint(name, pascal(wire)))
            required = wire in properties.required
            nearby = always + (terms[0] if len(terms) == 1 else ())
            fields.append(
                Field(
                    wire=wire,
                    attribute=attributes[wire],
                    shape=shape,
                    required=required,
                    default=None if required else default_of(always, terms, shape),
                    description=annotation(nearby, "description"),
                    deprecated=bool(annotation(always, "deprecated")),
                )
            )
        extras = self._shape(
            properties.terms(Undeclared(frozenset(wires))), NameHint(name, "Extra")
        )
        # A subschema that another one includes need not be validated separately.
        included = set(closure(node for atom in properties.atoms for node in atom.always))
        outermost = [atom for atom in properties.atoms if atom not in included]
        reached = set(closure(outermost))
        atoms = outermost + [atom for atom in properties.atoms if atom not in reached]
        # Once a loop is removed, its definitions no longer include one another.
        atoms += [a for a in properties.atoms if a.pointer in self._loops and a not in atoms]
        record = Record(name, tuple(a.pointer for a in atoms), tuple(fields), extras, description)
        return replace(record, cases=tuple(self._cases(record, properties)))

    def _cases(self, record: Record, properties: Properties) -> Iterator[tuple[Case, ...]]:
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
                    tuple(self._narrowings(record, properties, plain, b)) for b in branches
                )
                if all(cases):
                    room //= len(cases)
                    yield tuple(dict.fromkeys(cases))

    def _narrowings(
        self, record: Record, properties: Properties, plain: Properties, branch: Branch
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
                shape = self._shape(terms, NameHint(record.name, pascal(field.wire)))
            if (shape, required) != (field.shape, field.required):
                yield Narrowing(field.wire, shape, required)


def shape_of_values(values: list[Any]) -> Shape:
    """Return the narrowest type that includes all the given JSON values."""

    def variant(value: Any) -> Variant:
        match kind := kind_of(value):
            case "null":
                return NULL
            case "array":
                return Array(tuple(shape_of_values([item]) for item in value), (), len(value))
            case "object":
                return Map(shape_of_values(list(value.values())))
            case "fraction":
                return Literals("number", (value,))
        return Literals(kind, (int(value) if kind == "integer" else value,))

    return union(tuple(map(variant, values)))


def _hint_with_tag(hint: NameHint, alternative: Alternative) -> NameHint:
    """Put a branch's tag in front of its name: `Source` with the kind "file" is `FileSource`."""
    for atom in alternative.branch:
        for node in atom.each("properties"):
            match node.values:
                case [str(tag)] if tag[:1].isalpha():
                    return NameHint(hint.owner, pascal(tag) + hint.name)
    return hint
