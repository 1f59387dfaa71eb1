"""The frozen description of a job: everything that the emitters know about it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from jobshape.table import Layout


@dataclass(frozen=True)
class Anything:
    """Any JSON value."""


@dataclass(frozen=True)
class Scalar:
    kind: str  # string, integer, number, boolean, null, date-time, date or uuid


@dataclass(frozen=True)
class Literals:
    kind: str  # string, integer, number or boolean. It keeps True apart from 1.
    values: tuple[Any, ...]


@dataclass(frozen=True)
class Array:
    prefix: tuple[Shape, ...]
    rest: Shape
    min_items: int = 0


@dataclass(frozen=True)
class Map:
    """An object that declares no property."""

    values: Shape


@dataclass(frozen=True)
class Named:
    """A Record or Alias in the job's `types`."""

    name: str


Variant: TypeAlias = Anything | Scalar | Literals | Array | Map | Named

Shape: TypeAlias = tuple[Variant, ...]
"""A union that accepts at least what the schema does. Empty means that no value is allowed."""

ANY: Shape = (Anything(),)
NULL = Scalar("null")
TYPED_FORMATS = ("date-time", "date", "uuid")  # Each is a kind of scalar, and of column.


@dataclass(frozen=True)
class Default:
    value: Any


@dataclass(frozen=True)
class Field:
    wire: str
    attribute: str
    shape: Shape
    required: bool
    default: Default | None = None
    description: str | None = None
    deprecated: bool = False
    secret: bool = False


@dataclass(frozen=True)
class Narrowing:
    """What one case of an if/then or oneOf adds to a field."""

    wire: str
    shape: Shape
    required: bool


Case: TypeAlias = tuple[Narrowing, ...]


@dataclass(frozen=True)
class Record:
    name: str
    pointers: tuple[str, ...]  # The subschemas that a value must satisfy.
    fields: tuple[Field, ...]
    extras: Shape  # Of the properties that it does not declare.
    description: str | None = None
    secret_extras: bool = False
    cases: tuple[tuple[Case, ...], ...] = ()  # One case of each group holds.


@dataclass(frozen=True)
class Alias:
    name: str
    variant: Literals | Array | Map
    description: str | None = None


@dataclass(frozen=True)
class JobDescription:
    name: str
    module: str  # The name, unless Python or the output folder reserves it.
    version: int
    targets: str | None
    target_shape: Shape
    coalesce: Literal["waiting", "live"] | None
    schema: Mapping[str, Any]  # Self-contained and in draft 2020-12, to be copied but not read.
    max_input_bytes: int
    input_name: str
    types: Mapping[str, Record | Alias]  # Each after those that it names, cycles aside.
    table: Layout
    digests: tuple[str, ...]  # Of each revision of this version; its own is the last.
    older: tuple[JobDescription, ...] = ()  # The earlier versions that have a baseline.

    @property
    def versions(self) -> tuple[JobDescription, ...]:
        return (*self.older, self)


def variants_within(shape: Shape) -> Iterator[Variant]:
    """Each variant, and those of its items and values. Names are not followed."""
    for variant in shape:
        yield variant
        if isinstance(variant, Array):
            for each in (*variant.prefix, variant.rest):
                yield from variants_within(each)
        elif isinstance(variant, Map):
            yield from variants_within(variant.values)


def shapes_of(named: Record | Alias) -> list[Shape]:
    if isinstance(named, Alias):
        return [(named.variant,)]
    narrowed = (each.shape for group in named.cases for case in group for each in case)
    return [*(field.shape for field in named.fields), named.extras, *narrowed]


def names_in(named: Record | Alias) -> list[str]:
    found = (each for shape in shapes_of(named) for each in variants_within(shape))
    return list(dict.fromkeys(each.name for each in found if isinstance(each, Named)))


def unaliased(shape: Shape, types: Mapping[str, Record | Alias]) -> Shape:
    """The shape with no alias at its top, so that each remaining name is a record."""
    found = (types[each.name] if isinstance(each, Named) else None for each in shape)
    return tuple(
        named.variant if isinstance(named, Alias) else each
        for each, named in zip(shape, found, strict=True)
    )


def union(*shapes: Shape) -> Shape:
    """Without the variants that another already covers, scalars first and null last."""
    variants = list(dict.fromkeys(each for shape in shapes for each in shape))
    if Anything() in variants:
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


# Each kind, and the kind that makes it redundant.
_SCALAR_ORDER = {
    "date-time": "string",
    "date": "string",
    "uuid": "string",
    "string": None,
    "integer": "number",
    "number": None,
    "boolean": None,
}
