"""The frozen descriptions of schemas and jobs, which are all that the emitters read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from jobshape.model import Concurrency, Rate
from jobshape.table import Layout

if TYPE_CHECKING:
    from jobshape.codegen import UpgradeRule

    from jobshape_gen.diagnostics import Diagnostic
    from jobshape_gen.load.documents import Location

_MAX_REPEATS = 16


@dataclass(frozen=True)
class Anything:
    """Any JSON value."""


@dataclass(frozen=True)
class Scalar:
    """A string, number, boolean or null with no fixed list of values."""

    kind: str  # One of string, integer, number, boolean and null, or of `TYPED_STRINGS`.


@dataclass(frozen=True)
class Literals:
    """A fixed list of scalar values of one kind, from `enum` or `const`."""

    kind: str  # One of string, integer, number and boolean. The kind tells True from 1.
    values: tuple[Any, ...]


@dataclass(frozen=True)
class Array:
    """An array, with one shape for each leading item and one for all the items after them."""

    prefix: tuple[Shape, ...]
    rest: Shape
    min_items: int = 0
    is_fixed: bool = False  # Whether every such array has exactly `min_items` items, and some.

    @property
    def positions(self) -> tuple[Shape, ...] | None:
        """The shape of each item of a fixed-length array, or None if that is too much to list."""
        repeats = self.min_items - len(self.prefix)
        # Repeating what is itself repeated would multiply the text at each level.
        nested = sum(isinstance(each, Array) for each in variants_within(self.rest))
        if not self.is_fixed or (repeats and (repeats > _MAX_REPEATS or nested > 1)):
            return None
        return self.prefix + (self.rest,) * repeats


@dataclass(frozen=True)
class Map:
    """An object that declares no properties, and whose values all have one shape."""

    values: Shape


@dataclass(frozen=True)
class Named:
    """A reference to a Record or Alias in the schema's `types`."""

    name: str


Variant: TypeAlias = Anything | Scalar | Literals | Array | Map | Named

Shape: TypeAlias = tuple[Variant, ...]
"""A union type that accepts at least what its schema accepts. An empty shape accepts nothing."""

ANY: Shape = (Anything(),)
NULL = Scalar("null")
# These formats have their own Python and column types.
TYPED_FORMATS = ("date-time", "date", "uuid")
# So do the strings with these values of `x-type`.
X_TYPES = ("decimal", "timedelta", "time")
TYPED_STRINGS = TYPED_FORMATS + X_TYPES


@dataclass(frozen=True)
class Default:
    """A field's default value, wrapped so that a null default differs from having none."""

    value: Any


@dataclass(frozen=True)
class Field:
    """One declared property of a Record."""

    wire: str  # The property's name in JSON.
    attribute: str  # The property's name in Python.
    shape: Shape
    required: bool
    default: Default | None = None
    description: str | None = None
    deprecated: bool = False
    secret: bool = False
    # Where the property is declared. One that is only required has no declaration.
    declared_at: tuple[Location, ...] = field(default=(), compare=False, repr=False)


@dataclass(frozen=True)
class Narrowing:
    """The narrower type that a field has in one case of an if/then or oneOf."""

    wire: str
    shape: Shape
    required: bool


Case: TypeAlias = tuple[Narrowing, ...]


@dataclass(frozen=True)
class Record:
    """An object with declared properties. It becomes a Python class and a TypeScript interface."""

    name: str
    pointers: tuple[str, ...]  # JSON pointers to the subschemas that a value must satisfy.
    fields: tuple[Field, ...]
    extras: Shape  # The type of undeclared properties. An empty shape forbids them.
    description: str | None = None
    secret_extras: bool = False
    cases: tuple[tuple[Case, ...], ...] = ()  # A value matches at least one case in each group.

    @cached_property
    def _names(self) -> tuple[str, ...]:
        """The result of `names_in`, which each job that uses a shared class asks for."""
        return _names_in(shapes_of(self))


@dataclass(frozen=True)
class Alias:
    """A name for a type that is not a class, such as an enum or a union."""

    name: str
    shape: Shape
    description: str | None = None
    # A lazy alias is one array or map that is large or contains itself, and is never spelled out.
    is_lazy: bool = False


@dataclass(frozen=True)
class Naming:
    """Where the name of a class or alias came from."""

    wanted: str  # The name that the type has if no other type wants it too.
    by_use: str  # A name made from the property that holds the type.
    owner: str  # The class that has that property.
    is_title: bool
    is_numbered: bool
    is_definition: bool


@dataclass(frozen=True)
class SharedUse:
    """What a baseline records of a shared definition, so that its types keep their names."""

    source: str  # The `$ref` that leads to the definition from the schema folder.
    name: str
    nested: Mapping[str, str]  # The final name of each type inside it, by its provisional name.


@dataclass(frozen=True)
class SharedDescription:
    """The types of the definitions that jobs take from files other than their own.

    Attributes:
        types: The classes and aliases by name. Each comes after those it uses, except in cycles.
        document: A 2020-12 document with the definitions in `$defs`, under their names.
        max_bytes: The largest value that is allowed, measured as compact JSON.
    """

    types: Mapping[str, Record | Alias]
    document: Mapping[str, Any]
    max_bytes: int


@dataclass(frozen=True)
class SchemaDescription:
    """The types that one JSON Schema gives rise to, independent of any job or table.

    Attributes:
        name: The name of the root type in generated code, such as `TranslateInput`.
        shape: The type of a whole value.
        types: The classes and aliases by name. Each comes after those it uses, except in cycles.
            The shared ones among them are the very objects of the project's SharedDescription.
        document: The schema as one self-contained 2020-12 document. Emitters copy it into their
            output, but do not interpret its keywords.
        max_bytes: The largest value that is allowed, measured as compact JSON.
        bundled: The schema as digests and baselines have it. It accepts the same values as
            `document`, but may have loops, and secrets that are not yet marked `writeOnly`.
        origins: Where each subschema was written, by its JSON pointer in `bundled`.
        namings: Where the name of each of the schema's own types, other than the root, came from.
        renames: The final name of each type that does not have its provisional name.
        shared: The names of the shared types, with the pointers of a class's rules in `document`.
        uses: The shared definitions, by their keys in `$defs`. A baseline has those that were
            shared when it was accepted.
    """

    name: str
    shape: Shape
    types: Mapping[str, Record | Alias]
    document: Mapping[str, Any]
    max_bytes: int
    bundled: Mapping[str, Any]
    origins: Mapping[str, Location] = field(compare=False, repr=False)
    namings: Mapping[str, Naming]
    renames: Mapping[str, str] = field(default_factory=dict)
    shared: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    uses: Mapping[str, SharedUse] = field(default_factory=dict)

    def may_have(self, keyword: str) -> bool:
        """Return False if `document` certainly has a keyword nowhere."""
        return keyword in self._text

    @cached_property
    def _text(self) -> str:
        return repr(self.document)

    def pointers_of(self, record: Record) -> tuple[str, ...]:
        """Return the pointers of a class's rules in this schema, even if the class is shared."""
        return self.shared.get(record.name, record.pointers)


@dataclass(frozen=True)
class ResultDescription:
    """The types of a job's result.

    A result may be any JSON value, so it is described as the one property of an object, its holder.
    That lets everything that works on an input work on a result.

    Attributes:
        name: The name of the result's type in generated code, such as `TranslateResult`.
        like_name: The name of the Python type that a handler may return.
        document: The result's own schema, as one self-contained 2020-12 document.
        bundled: The result's own schema as baselines have it.
    """

    name: str
    like_name: str
    holder: SchemaDescription
    document: Mapping[str, Any]
    bundled: Mapping[str, Any]

    @property
    def field(self) -> Field:
        """The holder's one field, which has the result's shape and description."""
        record = self.holder.types[self.holder.name]
        assert isinstance(record, Record)
        return record.fields[0]

    @property
    def types(self) -> dict[str, Record | Alias]:
        """The classes and aliases without the holder. `name` is among them if the result is one."""
        return {k: each for k, each in self.holder.types.items() if k != self.holder.name}


class Wildcard(Enum):
    """A step of a path that stands for any item of an array, or any undeclared property."""

    ITEM = "[]"
    PROPERTY = "*"


Path: TypeAlias = tuple[str | int | Wildcard, ...]


@dataclass(frozen=True)
class Rename:
    """A property that has another name than it had in the previous version.

    A definition that is used at several paths has one Rename, with the shortest of them.

    Attributes:
        path: The path of the object that has the property, in the new names.
        location: Where the property is declared.
        old_path: The path of the same object in the old names.
        pointer: The pointer of the property's subschema in the new schema's `document`.
        old_pointer: The same in the old schema's.
    """

    path: Path
    old: str
    new: str
    location: Location = field(compare=False, repr=False)
    old_path: Path = ()
    pointer: str = ""
    old_pointer: str = ""


@dataclass(frozen=True)
class Conversion:
    """A shared definition whose values the App must convert from one of its versions."""

    source: str  # The `$ref` that leads to the definition from the schema folder.
    from_version: int
    path: Path  # The shortest path to such a value.
    location: Location = field(compare=False, repr=False)


@dataclass(frozen=True)
class DerivedUpgrade:
    """What a schema declares about the values of an earlier one, and the rules that move them.

    Attributes:
        obstacles: If the earlier schema is the baseline of the same version, the reasons why even
            `jobshape accept --rewrite` may not replace it.
    """

    renames: tuple[Rename, ...] = ()
    conversions: tuple[Conversion, ...] = ()
    rules: tuple[tuple[UpgradeRule, ...], ...] = ()
    obstacles: tuple[Diagnostic, ...] = ()


@dataclass(frozen=True)
class JobDescription:
    """One version of a job: its input schema, its `x-job` options and its table.

    Attributes:
        name: The job's name, in snake case, which comes from its file's name.
        module: The name of the job's generated package. It differs from `name` only where
            Python or the output folder reserves that name.
        targets: The input property that lists the targets, if the job has any.
        target_shape: The type of one target.
        digests: The digest of each revision of this version, ending with this revision's.
        older: The earlier versions that have a baseline, oldest first.
        owner: Who looks after the job, from `x-job.owner`. An older version has none.
        upgrade: What is derived of the input's upgrade from the previous version.
        result_upgrade: The same for the result, with paths that start at its holder.
        unaccepted: The same two, from the baseline of this very version. Either needs a new one.
        derived_steps: The two versions of each derived upgrade so far, even of retired versions.
    """

    name: str
    module: str
    version: int
    input: SchemaDescription
    targets: str | None
    target_shape: Shape
    coalesce: Literal["waiting", "live"] | None
    table: Layout
    digests: tuple[str, ...]
    older: tuple[JobDescription, ...] = ()
    result: ResultDescription | None = None
    concurrency: Concurrency | None = None
    rate: Rate | None = None
    owner: str | None = None
    upgrade: DerivedUpgrade = DerivedUpgrade()
    result_upgrade: DerivedUpgrade = DerivedUpgrade()
    unaccepted: tuple[DerivedUpgrade, DerivedUpgrade] = (DerivedUpgrade(), DerivedUpgrade())
    derived_steps: tuple[tuple[int, int], ...] = ()

    @property
    def schemas(self) -> tuple[SchemaDescription, ...]:
        """The input's schema, and then that of the result's holder if the job has a result."""
        return (self.input, self.result.holder) if self.result else (self.input,)

    @property
    def limits(self) -> dict[str, Concurrency | Rate]:
        """The limits that the job has, each by the name of its `x-job` option."""
        both = ("concurrency", self.concurrency), ("rate", self.rate)
        return {option: limit for option, limit in both if limit}

    @property
    def renames(self) -> tuple[Rename, ...]:
        """The renames in the input that lead into this version from the one before."""
        return self.upgrade.renames

    @property
    def declares_new_version(self) -> bool:
        """Whether the schema declares a rename or a conversion that its own baseline lacks."""
        return any(each.rules for each in self.unaccepted)

    @property
    def input_name(self) -> str:
        return self.input.name

    @property
    def shared_names(self) -> list[str]:
        """The names of the shared types that the input or the result uses, in order."""
        return sorted({*self.input.shared, *(self.result.holder.shared if self.result else ())})

    @property
    def own_types(self) -> dict[str, Record | Alias]:
        """The types of the input and the result that are not shared, without the holder."""
        result = self.result.types if self.result else {}
        # An older version can have its own class for a once shared definition in both schemas.
        types = {**self.input.types, **{k: result[k] for k in result if k not in self.input.types}}
        shared = set(self.shared_names)
        return {name: each for name, each in types.items() if name not in shared}

    @property
    def versions(self) -> tuple[JobDescription, ...]:
        """Every known version of the job, oldest first and ending with this one."""
        return (*self.older, self)


def variants_within(shape: Shape) -> Iterator[Variant]:
    """Yield a shape's variants and those nested in its arrays and maps, without following names."""
    for variant in shape:
        yield variant
        if isinstance(variant, Array):
            for each in (*variant.prefix, variant.rest):
                yield from variants_within(each)
        elif isinstance(variant, Map):
            yield from variants_within(variant.values)


def shapes_of(named: Record | Alias) -> list[Shape]:
    """List the shapes that appear directly in the definition of a class or alias."""
    if isinstance(named, Alias):
        return [named.shape]
    narrowed = (each.shape for group in named.cases for case in group for each in case)
    return [*(each.shape for each in named.fields), named.extras, *narrowed]


def names_in(named: Record | Alias) -> tuple[str, ...]:
    """Return the names of the types that a class or alias refers to."""
    return named._names if isinstance(named, Record) else _names_in([named.shape])


def _names_in(shapes: list[Shape]) -> tuple[str, ...]:
    found = (each for shape in shapes for each in variants_within(shape))
    return tuple(dict.fromkeys(each.name for each in found if isinstance(each, Named)))


def has_secret(shape: Shape, types: Mapping[str, Record | Alias]) -> bool:
    """Return whether a value of this shape can contain a writeOnly property, at any depth."""
    names = [each.name for each in variants_within(shape) if isinstance(each, Named)]
    seen = set(names)
    for name in names:  # This list grows as nested types are reached.
        named = types[name]
        if isinstance(named, Record) and (
            named.secret_extras or any(each.secret for each in named.fields)
        ):
            return True
        names += (each for each in names_in(named) if each not in seen)
        seen.update(names_in(named))
    return False


def unaliased(shape: Shape, types: Mapping[str, Record | Alias]) -> Shape:
    """Replace each top-level alias in a shape with its definition, so only records stay named."""
    variants = list(shape)
    found: list[Variant] = []
    for each in variants:  # This list grows as aliases are replaced.
        named = types[each.name] if isinstance(each, Named) else None
        if isinstance(named, Alias):
            variants += (inner for inner in named.shape if inner not in variants)
        else:
            found.append(each)
    if len(found) == len(variants):
        return shape
    # Arrays go before objects, as they do in a shape that never had aliases.
    return union(tuple(sorted(found, key=lambda each: not isinstance(each, Array))))


def union(*shapes: Shape) -> Shape:
    """Merge shapes into one without redundant variants, with scalars first and null last."""
    variants = [each for shape in shapes for each in shape]
    if not variants or (len(variants) == 1 and not isinstance(variants[0], Literals)):
        return tuple(variants)
    variants = list(dict.fromkeys(variants))
    if Anything in map(type, variants):
        return ANY
    kinds = {each.kind for each in variants if isinstance(each, Scalar)}
    values: dict[str, dict[Any, None]] = {}
    for each in variants:
        if isinstance(each, Literals):
            values.setdefault(each.kind, {}).update(dict.fromkeys(each.values))
    if len(values.get("boolean", ())) == 2:
        kinds.add("boolean")

    result: list[Variant] = []
    for kind, wider in _SCALAR_ORDER.items():
        if wider in kinds:
            continue
        if kind in kinds:
            result.append(Scalar(kind))
        elif kind in values:
            result.append(Literals(kind, tuple(values[kind])))
    result += (each for each in variants if not isinstance(each, Scalar | Literals))
    return (*result, NULL) if "null" in kinds else tuple(result)


# The scalar kinds in output order, each mapped to the wider kind that makes it redundant.
_SCALAR_ORDER = {
    **dict.fromkeys(TYPED_STRINGS, "string"),
    "string": None,
    "integer": "number",
    "number": None,
    "boolean": None,
}
