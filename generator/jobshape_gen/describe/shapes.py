"""Works out the narrowest types that accept every valid value."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Container, Hashable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any

from jobshape_gen.describe.alternatives import Alternative, Terms, alternatives
from jobshape_gen.describe.annotations import Annotations, Tie, usable_default
from jobshape_gen.describe.members import Properties, Undeclared, item_terms
from jobshape_gen.describe.nodes import (
    KINDS,
    Branch,
    Node,
    Term,
    Tree,
    closure,
    kind_of,
    kinds_of,
)
from jobshape_gen.describe.places import Place
from jobshape_gen.describe.strings import string_kind
from jobshape_gen.describe.type_names import NameHint, TypeNames, naming_subschema
from jobshape_gen.description import (
    ANY,
    NULL,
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

if TYPE_CHECKING:
    from jobshape_gen.load.documents import Location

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

    Attributes:
        ties: The annotations that differ, and are equally near to a property.
        unusable_defaults: The subschemas whose default does not fit the root's property.
    """

    def __init__(
        self, tree: Tree, origins: Mapping[str, Location], root_name: str, loops: Container[str]
    ):
        self._origins = origins
        self.types: dict[str, Record | Alias] = {}
        self.ties: list[Tie] = []
        self.unusable_defaults: list[Node] = []
        self._names = TypeNames(tree, root_name)
        self.namings = self._names.namings
        self._loops = loops
        # Without a limit, recursive choices can combine into a huge number of classes.
        self._records_left = 1000 + 4 * len(origins)
        self._branches: dict[Term, Properties] = {}
        # A variant is None while it is still being built.
        self._variants: dict[Hashable, Variant | None] = {}
        self._waiting: deque[tuple[str, Properties, Place, Term]] = deque()

        root = next(alternatives(((tree.root,),), "object", merged=True))
        key, self.root = self._properties(root, tree.root)
        self._variants[key] = Named(root_name)
        self._place = Place({tree.root: tree.root})  # This is the place being given a type.
        self._waiting.append((root_name, self.root, self._place, (tree.root,)))
        while self._waiting:
            name, properties, place, described = self._waiting.popleft()
            self.types[name] = self._record(name, properties, place, described)

    def _documentation(self, name: str, term: Term) -> str | None:
        return Annotations(self._place, term).documentation(name)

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
            return (Scalar(string_kind(alternative.atoms)),)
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
                    self.types[name] = Alias(name, literals, self._documentation(name, (source,)))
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
            most = min(
                (int(atom.schema["maxItems"]) for atom in atoms if "maxItems" in atom.schema),
                default=None,
            )
            is_fixed = 0 < least == (most if shapes[end] else end)
            return Array(tuple(shapes[:end]), shapes[end], least, is_fixed)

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
            self.types[found.name] = Alias(
                found.name, built, self._documentation(found.name, atoms)
            )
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
        self._waiting.append((name, properties, self._place, described))
        return found

    def _record(self, name: str, properties: Properties, place: Place, described: Term) -> Record:
        wires = properties.names()
        attributes = attribute_names(wires)
        description = Annotations(place, described).documentation(name)
        fields = [self._field(name, wire, attributes[wire], properties, place) for wire in wires]
        self._place = Place({atom: atom for atom in properties.atoms})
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

    def _field(
        self, owner: str, wire: str, attribute: str, properties: Properties, outer: Place
    ) -> Field:
        terms, always = properties.terms(wire), properties.unconditional(wire)
        declarations = properties.declarations(wire)
        self._place = Place(declarations, outer)
        annotations = Annotations(self._place, always, wire)
        shape = self._shape(terms, NameHint(owner, pascal(wire)))
        required = wire in properties.required
        holder = None if required else annotations.default_holder(properties.outcomes(wire))
        default = usable_default(holder, always, terms, shape)
        if holder and not default and properties is self.root:
            self.unusable_defaults.append(holder)
        in_branches = [each for each in declarations if each not in always and not _is_test(each)]
        description = annotations.documentation(wire, in_branches)
        deprecated = annotations.is_deprecated
        self.ties += annotations.ties
        named = (node for node, holder in declarations.items() if holder.declares(wire, node))
        written = tuple(self._origins[each.pointer] for each in named if not _is_test(each))
        return Field(
            wire, attribute, shape, required, default, description, deprecated, declared_at=written
        )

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
                return Array(
                    tuple(shape_of_values([item]) for item in value), (), len(value), bool(value)
                )
            case "object":
                return Map(shape_of_values(list(value.values())))
            case "fraction":
                return Literals("number", (value,))
        return Literals(kind, (int(value) if kind == "integer" else value,))

    return union(tuple(map(variant, values)))


def _is_test(declaration: Node) -> bool:
    """Return whether a property's subschema is only part of the condition of an `if`."""
    return declaration.pointer.rsplit("/", 2)[0].endswith("/if")


def _hint_with_tag(hint: NameHint, alternative: Alternative) -> NameHint:
    """Put a branch's tag in front of its name: `Source` with the kind "file" is `FileSource`."""
    for atom in alternative.branch:
        for node in atom.each("properties"):
            match node.values:
                case [str(tag)] if tag[:1].isalpha():
                    return NameHint(hint.owner, pascal(tag) + hint.name)
    return hint
