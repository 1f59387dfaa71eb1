"""Settles the final names of types, so that those of an accepted baseline stay as they are."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from jobshape_gen.describe.type_names import plain_name
from jobshape_gen.description import (
    Alias,
    Array,
    Field,
    Literals,
    Map,
    Named,
    Record,
    SchemaDescription,
    Shape,
    Variant,
    names_in,
)
from jobshape_gen.names import RESERVED_TYPES, numbered


def choose_names(
    schema: SchemaDescription, accepted: SchemaDescription | None, reserved: Collection[str]
) -> dict[str, str]:
    """Return a new name for each type whose provisional name should not be its final one.

    A type keeps its accepted name unless its own title or definition was renamed. Any other type
    that cannot have the name it wants is named after its property, rather than given a number.
    No type gets a name in `reserved`, which has the other names of the same module.
    """
    final = {name: name for name in schema.types if name not in schema.namings}
    taken = {*RESERVED_TYPES, *reserved, schema.name}
    if accepted is not None:
        for old, new in _counterparts(accepted, schema):
            is_free = new not in final and old not in taken
            if is_free and _wanted(accepted, old) == _wanted(schema, new):
                final[new] = old
                taken.add(old)

    namings = {name: each for name, each in schema.namings.items() if name in schema.types}
    for name, naming in namings.items():
        is_second_choice = naming.is_numbered or (accepted is not None and name != naming.wanted)
        if name not in final and name not in taken and not (is_second_choice and naming.is_title):
            final[name] = name
            taken.add(name)
    for name, naming in namings.items():
        if name not in final:
            options = [naming.by_use, final.get(naming.owner, naming.owner) + naming.by_use, name]
            if name in reserved:
                options.insert(0, ("Input" if schema.name.endswith("Input") else "Result") + name)
            free = next((each for each in options if each not in taken), naming.wanted)
            final[name] = numbered(free, taken.__contains__)
            taken.add(final[name])
    return {name: final[name] for name in sorted(final) if final[name] != name}


def _wanted(schema: SchemaDescription, name: str) -> str:
    return schema.namings[name].wanted if name in schema.namings else plain_name(name)


def _counterparts(old: SchemaDescription, new: SchemaDescription) -> Iterator[tuple[str, str]]:
    """Yield the names of the old and new types that describe the same place in an input."""
    waiting, seen = [(old.shape, new.shape)], set()
    for before, after in waiting:  # This list grows as nested shapes are reached.
        for was, now in _paired(before, after, old, new):
            match was, now:
                case Named(one), Named(other) if (one, other) not in seen:
                    seen.add((one, other))
                    yield one, other
                    parts = _parts(new.types[other])
                    waiting += (
                        (shape, parts[key])
                        for key, shape in _parts(old.types[one]).items()
                        if key in parts
                    )
                case Array() as first, Array() as second:
                    waiting += zip(first.prefix, second.prefix, strict=False)
                    waiting.append((first.rest, second.rest))
                case Map(values), Map(others):
                    waiting.append((values, others))


def _parts(named: Record | Alias) -> dict[str | None, Shape]:
    if isinstance(named, Alias):
        return {None: named.shape}
    return {**{field.wire: field.shape for field in named.fields}, None: named.extras}


def _paired(
    before: Shape, after: Shape, old: SchemaDescription, new: SchemaDescription
) -> Iterator[tuple[Variant, Variant]]:
    """Pair the variants of two unions, each with the free one that resembles it most."""
    ours = [_traits(each, new) for each in after]
    scores = [
        (-len(traits & other) / (len(traits | other) or 1), i, j)
        for i, (kind, traits) in enumerate(_traits(each, old) for each in before)
        for j, (other_kind, other) in enumerate(ours)
        if kind == other_kind
    ]
    used_before, used_after = set(), set()
    for _, i, j in sorted(scores):
        if i not in used_before and j not in used_after:
            used_before.add(i)
            used_after.add(j)
            yield before[i], after[j]


def _traits(variant: Variant, schema: SchemaDescription) -> tuple[object, set[object]]:
    """Return what a variant's counterpart must share with it, and what it is likely to."""
    if not isinstance(variant, Named) or variant.name == schema.name:
        return type(variant), set()
    parts = _parts(schema.types[variant.name])
    tags = {(k, each) for k, shape in parts.items() for each in shape if isinstance(each, Literals)}
    return _wanted(schema, variant.name), {*parts, *tags}


def with_names(named: Record | Alias, names: Mapping[str, str]) -> Record | Alias:
    """Return a class or alias in which each type listed in `names` has its new name."""

    def variant(each: Variant) -> Variant:
        match each:
            case Named(name):
                return Named(names.get(name, name))
            case Array(prefix, rest):
                return replace(each, prefix=tuple(map(shape, prefix)), rest=shape(rest))
            case Map(values):
                return Map(shape(values))
        return each

    def shape(variants: Shape) -> Shape:
        return tuple(dict.fromkeys(map(variant, variants)))

    def field(each: Field) -> Field:
        new = shape(each.shape)
        return each if new == each.shape else replace(each, shape=new)

    if not any(each in names for each in (named.name, *names_in(named))):
        return named
    name = names.get(named.name, named.name)
    if isinstance(named, Alias):
        return replace(named, name=name, shape=shape(named.shape))
    return replace(
        named,
        name=name,
        fields=tuple(map(field, named.fields)),
        extras=shape(named.extras),
        cases=tuple(
            tuple(tuple(replace(n, shape=shape(n.shape)) for n in case) for case in group)
            for group in named.cases
        ),
    )


def renamed(schema: SchemaDescription, names: Mapping[str, str]) -> SchemaDescription:
    """Return a description in which each type listed in `names` has its new name."""
    types = (with_names(each, names) for each in schema.types.values())
    namings = {names.get(k, k): each for k, each in schema.namings.items() if k in schema.types}
    return replace(schema, types={each.name: each for each in types}, namings=namings)
