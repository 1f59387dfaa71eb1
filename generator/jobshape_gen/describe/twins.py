"""Gives one class to the inline objects of a schema that are identical."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from jobshape.codegen import without_prose
from jsonschema_rs.canonical.json import to_string

from jobshape_gen.describe.nodes import Tree
from jobshape_gen.describe.renaming import with_names
from jobshape_gen.description import Alias, Named, Naming, Record


def merge_twins(
    types: Mapping[str, Record | Alias], namings: Mapping[str, Naming], tree: Tree
) -> dict[str, Record | Alias]:
    """Return the types with each twin replaced by the first of its kind.

    A twin that wants another name, such as `Shipping` beside `Billing`, becomes an alias.

    Args:
        types: The types, each after those that it uses.
        namings: The naming of each type that is the schema's own, in the order they were named.
        tree: The schema's subschemas.
    """
    groups = _find_twins(types, namings, tree)
    if not groups:
        return dict(types)
    merged, names = dict(types), {}
    order = {name: index for index, name in enumerate(namings)}
    for group in groups:
        first, *others = sorted(group, key=order.__getitem__)
        if len({types[name].description for name in group}) > 1:
            merged[first] = replace(types[first], description=None)
        kept = {namings[first].wanted: first}
        for name in others:
            if kept.setdefault(namings[name].wanted, name) == name:
                merged[name] = Alias(name, (Named(first),), types[name].description)
            else:
                names[name] = kept[namings[name].wanted]
                del merged[name]
    return {name: with_names(each, names) for name, each in merged.items()}


def _find_twins(
    types: Mapping[str, Record | Alias], namings: Mapping[str, Naming], tree: Tree
) -> list[list[str]]:
    alike: dict[object, list[Record]] = {}
    for name, named in types.items():
        if isinstance(named, Record) and name in namings and not namings[name].is_definition:
            title = namings[name].wanted if namings[name].is_title else None
            alike.setdefault((title, *(each.wire for each in named.fields)), []).append(named)
    suspects = {each.name: key for key, found in alike.items() if found[1:] for each in found}

    firsts: dict[str, str] = {}
    known: dict[object, list[tuple[Record | Alias, list[str]]]] = {}
    for name in filter(suspects.__contains__, types):
        record = with_names(types[name], firsts)
        assert isinstance(record, Record)
        rules = to_string([without_prose(tree.schema.lookup(each)) for each in record.pointers])
        bare = replace(record, name="", pointers=(), description=None)
        options = known.setdefault((suspects[name], rules), [])
        group = next((names for other, names in options if other == bare), None)
        if group is None:
            options.append((bare, group := []))
        group.append(name)
        firsts[name] = group[0]
    return [names for options in known.values() for _, names in options if names[1:]]
