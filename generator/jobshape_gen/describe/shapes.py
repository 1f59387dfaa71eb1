"""Works out the narrowest types that accept every valid value."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Container, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from jobshape_gen.describe.alternatives import Alternative, Terms, alternatives
from jobshape_gen.describe.annotations import Annotations
from jobshape_gen.describe.members import Properties, Undeclared, item_terms
from jobshape_gen.describe.nodes import KINDS, Choice, Node, Term, in_place, kinds_of
from jobshape_gen.describe.ordering import depth_first
from jobshape_gen.describe.places import Place
from jobshape_gen.describe.records import Records
from jobshape_gen.describe.secrets import Start
from jobshape_gen.describe.shared.aliases import DefinitionAlias, members_of, with_aliases
from jobshape_gen.describe.shared.rules import adds_only_rules
from jobshape_gen.describe.strings import string_kind
from jobshape_gen.describe.type_names import (
    DefinitionNames,
    TypeNames,
    Use,
    naming_subschema,
    plain_name,
)
from jobshape_gen.describe.values import shape_of_values
from jobshape_gen.description import (
    ANY,
    NULL,
    X_TYPES,
    Alias,
    Array,
    Literals,
    Map,
    Named,
    Record,
    Scalar,
    Shape,
    Variant,
    union,
    variants_within,
)
from jobshape_gen.names import pascal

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


class _Key(NamedTuple):
    """All that decides the type of an array or an object, so that equal uses get one type."""

    kind: str
    atoms: frozenset[Node]
    choices: frozenset[Choice] = frozenset()


class Shapes:
    """Builds the classes and aliases of a schema, and leaves them in `types`.

    Classes are filled in from a queue, so a recursive schema does not cause recursion here.

    Args:
        origins: Where each subschema was written, by its pointer.
        loops: The pointers of the definitions that are part of a loop.
        library: The builder of the project's shared definitions, whose types are not built again.
        links: The library's counterpart of each subschema that is part of a shared definition.
    """

    _names: TypeNames | DefinitionNames

    def __init__(
        self,
        origins: Mapping[str, Location],
        loops: Container[str],
        library: Shapes | None = None,
        links: Mapping[Node, Node] | None = None,
    ):
        self.types: dict[str, Record | Alias] = {}
        self.records = Records(self._shape, origins, loops)
        self._library, self._links = library, links or {}
        # Without a limit, recursive choices can combine into a huge number of classes.
        self._records_left = 1000 + 4 * len(origins)
        self._branches: dict[Term, Properties] = {}
        # A variant is None while it is still being built.
        self._variants: dict[_Key, Variant | None] = {}
        self._enums: dict[Node, Named] = {}
        self._waiting: deque[tuple[str, Properties, Place, Term]] = deque()
        self._definitions: Container[Node] = ()
        self._aliases: dict[Node, DefinitionAlias] = {}
        self._alias_sizes: dict[Variant, int] = library._alias_sizes.copy() if library else {}

    def describe_definitions(self, names: DefinitionNames) -> list[Start]:
        """Give each of these shared definitions a class or an alias, and return their types."""
        self._names, self._definitions = names, names.definitions
        starts = []
        for node in filter(
            names.definitions.__contains__, depth_first(names.definitions, Node.references)
        ):
            use = names.use_of(node)
            spelled_out = self._spelled_out(((node,),), use)
            if spelled_out not in (ANY, (), (NULL,)) and (
                name := names.claim_alias(node, spelled_out)
            ):
                shape = with_aliases(spelled_out, ((node,),), self._alias_of)
                self.types[name] = Alias(name, shape, self._documentation(name, use, (node,)))
                self._aliases[node] = DefinitionAlias(name, frozenset(members_of(spelled_out)))
                self._alias_sizes[Named(name)] = self._size(spelled_out)
            starts.append(Start(spelled_out, node, names.definitions[node]))
        self._build_waiting()
        return starts

    def describe_root(self, root: Node, names: TypeNames) -> Properties:
        """Build the root's class and all that it uses, and return the rules of its properties."""
        self._names = names
        key, properties = self._properties(
            next(alternatives(((root,),), "object", merged=True)), root
        )
        self._variants[key] = Named(names.root_name)
        self._waiting.append((names.root_name, properties, Place({root: root}), (root,)))
        self._build_waiting()
        return properties

    def _build_waiting(self) -> None:
        while self._waiting:
            name, properties, place, described = self._waiting.popleft()
            self.types[name] = self.records.build(name, properties, place, described)

    def _is_shared(self, node: Node) -> bool:
        """Return whether a subschema is the whole of a shared definition."""
        return node in self._definitions or bool(
            node in self._links and self._links[node].definition_name
        )

    def _alias_of(self, node: Node) -> DefinitionAlias | None:
        if self._library and node in self._links:
            return self._library._aliases.get(self._links[node])
        return self._aliases.get(node)

    def _in_library(self, key: _Key) -> Variant | None:
        """Return the type that the library has built from the same subschemas, if it has one."""
        links = self._links
        if not (self._library and key.atoms and all(atom in links for atom in key.atoms)):
            return None
        choices = (links[c.owner].choices[c.owner.choices.index(c)] for c in key.choices)
        atoms = frozenset(links[atom] for atom in key.atoms)
        return self._library._variants.get(_Key(key.kind, atoms, frozenset(choices)))

    def _size(self, shape: Shape) -> int:
        return sum(
            self._alias_sizes.get(each, 1) if isinstance(each, Named) else 1
            for each in variants_within(shape)
        )

    def _documentation(self, name: str, use: Use, term: Term) -> str | None:
        return Annotations(use.place, term).documentation(plain_name(name))

    def _shape(self, terms: Terms, use: Use) -> Shape:
        shape = self._spelled_out(terms, use)
        may_have_aliases = (self._links or self._aliases) and shape != ANY
        return with_aliases(shape, terms, self._alias_of) if may_have_aliases else shape

    def _spelled_out(self, terms: Terms, use: Use) -> Shape:
        """Return a value's type, without replacing any of its variants with a shared alias."""
        if () in terms:
            return ANY
        shapes: list[Shape] = []
        possible = frozenset().union(*map(kinds_of, terms))
        for kind in filter(possible.__contains__, KINDS):
            options = list(alternatives(terms, kind))
            shapes += (self._of_kind(each, kind, use, len(options) > 1) for each in options)
        shape = union(*shapes)
        return ANY if len(shape) >= len(_EVERY_VALUE) and _EVERY_VALUE.issubset(shape) else shape

    def _of_kind(
        self, alternative: Alternative, kind: str, use: Use, is_one_of_several: bool
    ) -> Shape:
        """Return the type of the values of one kind that an alternative allows."""
        values = alternative.values(kind)
        if values and kind == "string" and string_kind(alternative.atoms) in X_TYPES:
            values = None  # A Literal cannot hold a Decimal, and the model still checks the list.
        if values is not None:
            return self._enum_shape(alternative, values, use)
        if kind == "object":
            return (self._object(alternative, use, is_one_of_several),)
        if kind == "array":
            return (self._array(alternative, use),)
        if kind == "string":
            return (Scalar(string_kind(alternative.atoms)),)
        return (Scalar("number" if kind == "fraction" else kind),)

    def _enum_shape(self, alternative: Alternative, values: list[Any], use: Use) -> Shape:
        """Return the type of a list of values, as an alias for an enum in the job's `$defs`."""
        shape = shape_of_values(values)
        source = next(atom for atom in alternative.atoms if atom.values is not None)
        match shape:
            case (Literals("string" | "integer", listed),) if (
                source.definition_name
                and not self._is_shared(source)
                and 1 < len(listed) == len(source.values or ())
            ):
                if source not in self._enums:
                    name = self._names.claim(use, source)
                    self.types[name] = Alias(name, shape, self._documentation(name, use, (source,)))
                    self._enums[source] = Named(name)
                return (self._enums[source],)
        return shape

    def _array(self, alternative: Alternative, use: Use) -> Variant:
        atoms = tuple(a for a in alternative.atoms if not _ARRAY_KEYWORDS.isdisjoint(a.schema))

        def build() -> Array:
            prefix, rest = item_terms(atoms)
            shapes = [self._shape(terms, use.plus("Item")) for terms in (*prefix, rest)]
            # An array must end before an item that can have no value.
            end = shapes.index(()) if () in shapes else len(prefix)
            least = max((int(atom.schema.get("minItems", 0)) for atom in atoms), default=0)
            most = min(
                (a.schema["maxItems"] for a in atoms if "maxItems" in a.schema), default=None
            )
            is_fixed = 0 < least == (most if shapes[end] else end)
            return Array(tuple(shapes[:end]), shapes[end], least, is_fixed)

        return self._container(_Key("Array", frozenset(atoms)), build, alternative, atoms, use)

    def _container(
        self,
        key: _Key,
        build: Callable[[], Array | Map],
        alternative: Alternative,
        atoms: Term,
        use: Use,
    ) -> Variant:
        """Build an array or map type, and give it an alias if it is large or contains itself."""

        def named() -> Named:
            return Named(self._names.claim(use, naming_subschema(alternative, atoms), key.kind))

        if shared := self._in_library(key):
            return shared
        if key in self._variants:
            found = self._variants[key] = self._variants[key] or named()
            return found
        self._variants[key] = None
        built = build()
        is_large = self._size((built,)) > _MAX_INLINE_VARIANTS
        found = self._variants[key] = self._variants[key] or (named() if is_large else built)
        if isinstance(found, Named):
            description = self._documentation(found.name, use, atoms)
            self.types[found.name] = Alias(found.name, (built,), description, is_lazy=True)
        return found

    def _properties(self, alternative: Alternative, *keep: Node) -> tuple[_Key, Properties]:
        atoms = _object_atoms(alternative, *keep)
        properties = Properties(atoms, alternative.choices, self._branches).by_tags()
        return _Key("Object", frozenset(atoms), frozenset(alternative.choices)), properties

    def _known_object(self, alternative: Alternative) -> Variant | None:
        key = _Key("Object", frozenset(_object_atoms(alternative)), frozenset(alternative.choices))
        return self._in_library(key) or self._variants.get(key)

    def _object(self, alternative: Alternative, use: Use, is_one_of_several: bool) -> Variant:
        """Return the type of an object: a map, or the name of a class queued to be built."""
        if known := self._known_object(alternative):
            return known
        key, properties = self._properties(alternative)
        extras = properties.terms(Undeclared(frozenset()))
        if extras and not properties.names():

            def build() -> Map:
                return Map(self._shape(extras, use.plus("Value")))

            return self._container(key, build, alternative, properties.atoms, use)
        source = naming_subschema(alternative, properties.atoms)
        is_own_definition = source is not None and source.definition_name
        if not is_own_definition and (base := self._shared_base(alternative, is_one_of_several)):
            return base
        if self._records_left <= 0:
            return Map(ANY)
        self._records_left -= 1
        name = self._names.claim(_with_tag(use, alternative), source)
        found = self._variants[key] = Named(name)
        described = (source,) if source else alternative.branch or properties.atoms
        self._waiting.append((name, properties, use.place, described))
        return found

    def _shared_base(self, alternative: Alternative, is_one_of_several: bool) -> Variant | None:
        """Return the shared class to which an object only adds rules, if there is one."""
        for definition in filter(self._is_shared, alternative.atoms):
            inside = set(in_place((definition,)))
            # Branches that differ only in their rules need a class each, to be told apart.
            if is_one_of_several and not inside.issuperset(alternative.branch):
                continue
            base = Alternative(
                tuple(filter(inside.__contains__, alternative.atoms)),
                tuple(choice for choice in alternative.choices if choice.owner in inside),
            )
            added = tuple(atom for atom in _object_atoms(alternative) if atom not in inside)
            if (known := self._known_object(base)) and adds_only_rules(added, base.atoms):
                return known
        return None


def _object_atoms(alternative: Alternative, *keep: Node) -> Term:
    """Return the subschemas with object keywords, which all uses of a definition have in common."""
    owners = {*keep, *(choice.owner for choice in alternative.choices)}
    return tuple(
        atom
        for atom in alternative.atoms
        if atom in owners or not _OBJECT_KEYWORDS.isdisjoint(atom.schema)
    )


def _with_tag(use: Use, alternative: Alternative) -> Use:
    """Put a branch's tag in front of its name: `Source` with the kind "file" is `FileSource`."""
    for atom in alternative.branch:
        for node in atom.each("properties"):
            match node.values:
                case [str(tag)] if tag[:1].isalpha():
                    return use._replace(name=pascal(tag) + use.name)
    return use
