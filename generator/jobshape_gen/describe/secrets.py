"""Marks each field that can hold a writeOnly value, under any branch of the schema."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

from jobshape_gen.describe.nodes import Node, Tree, closure, in_place
from jobshape_gen.description import (
    Alias,
    Anything,
    Array,
    Map,
    Named,
    Record,
    SchemaDescription,
    Shape,
)
from jobshape_gen.secret_marks import SECRET_LIST, SECRET_MARK, is_secret
from jobshape_gen.source import Source

# A slot is a record's name with a field's JSON name, or with None for its undeclared properties.
Slot = tuple[str, str | None]


def mark_listed_secrets(source: Source, tree: Tree) -> None:
    """Mark, in the tree, each subschema that a `writeOnlyProperties` list points to.

    CloudFormation also lists properties that merely cannot be read back. One that `x-job` uses as
    the targets, in an index or in a concurrency key is taken to be such, since a secret could not.
    """
    options = source.options
    in_use = {
        options.get("targets"),
        *(name for index in options.get("index", ()) for name in index),
        *options.get("concurrency", {}).get("by", ()),
    }
    for owner in map(tree.node, source.origins):
        listed = owner.schema.get(SECRET_LIST)
        for pointer in listed if isinstance(listed, list) else ():
            steps = [s.replace("~1", "/").replace("~0", "~") for s in str(pointer).split("/")[1:]]
            if steps[:1] != ["properties"] or len(steps) < 2:
                continue
            if steps[1] not in in_use or owner not in in_place((tree.root,)):
                for node in _listed(owner, steps[1:]):
                    node.schema[SECRET_MARK] = True


def _listed(owner: Node, steps: Sequence[str]) -> list[Node]:
    """Follow names, and `*` for items. A path into free-form data gives the whole of that data."""
    found = [owner]
    for step in steps:
        nodes = in_place(found)
        below = [
            node.at("properties", step)
            for node in nodes
            if step in node.schema.get("properties", ())
        ]
        if step == "*":
            below += (each for node in nodes for each in node.under("items"))
        elif not below and step == "properties":  # Some lists repeat the keyword at each level.
            continue
        if not below:
            return [] if any("properties" in node.schema for node in nodes) else found
        found = below
    return found


def with_shown_targets(document: Mapping[str, Any], targets: str) -> dict[str, Any]:
    """Copy a document with `writeOnly: false` on the targets, since those are always shown."""
    tree = Tree(deepcopy(dict(document)))
    for owner in in_place((tree.root,)):
        if targets in owner.schema.get("properties", ()):
            owner.at("properties", targets).schema.setdefault("writeOnly", False)
    return tree.schema.document


def mark_secrets(
    types: Mapping[str, Record | Alias], root_name: str, root: Node
) -> dict[str, Record | Alias]:
    """Return the types with `secret` set on every field that can hold a writeOnly value.

    The innermost field that contains the value is marked, and so is every field inside the value. A
    class that is secret in one use is secret in all of them, because an instance does not know
    where it is used.
    """
    secret: set[Slot] = set()
    # A node of None stands for the inside of a writeOnly value.
    waiting: list[tuple[Shape, Node | None, Slot]] = [((Named(root_name),), root, ("", None))]
    seen: set[object] = set()
    while waiting:
        shape, node, slot = step = waiting.pop()
        if step in seen:
            continue
        seen.add(step)
        nodes = None if node is None else in_place((node,))
        if nodes is None or any(is_secret(each.schema) for each in nodes):
            secret.add(slot)
            nodes = None
        for variant in shape:
            named = types[variant.name] if isinstance(variant, Named) else None
            if isinstance(named, Record):
                if (named.name, nodes) not in seen:
                    seen.add((named.name, nodes))
                    waiting += _in_record(named, nodes)
                continue
            match named.variant if named else variant:
                case Array(prefix, rest):
                    inner = [(each, _items(nodes)) for each in (*prefix, rest)]
                case Map(values):
                    inner = [(values, _values(nodes))]
                case Anything():
                    inner = [(shape, [*_items(nodes), *_values(nodes)])]
                case _:
                    inner = []
            waiting += ((each, child, slot) for each, children in inner for child in children)

    def marked(record: Record) -> Record:
        fields = tuple(replace(f, secret=(record.name, f.wire) in secret) for f in record.fields)
        extras = bool(record.extras) and (record.name, None) in secret
        return replace(record, fields=fields, secret_extras=extras)

    return {
        name: marked(each) if isinstance(each, Record) else each for name, each in types.items()
    }


def _in_record(
    record: Record, nodes: tuple[Node, ...] | None
) -> Iterator[tuple[Shape, Node | None, Slot]]:
    """Yield the shape, subschema and slot of each value that a record can hold."""
    for field in record.fields:
        children: Iterable[Node | None] = [None]
        if nodes is not None:
            children = (
                child
                for node in nodes
                for child in node.for_property(field.wire) or _unevaluated(node, field.wire)
            )
        yield from ((field.shape, child, (record.name, field.wire)) for child in children)
    declared = {field.wire for field in record.fields}
    yield from ((record.extras, child, (record.name, None)) for child in _values(nodes, declared))


def _unevaluated(node: Node, name: str) -> tuple[Node, ...]:
    """Return a node's `unevaluatedProperties`, unless the property is certainly evaluated."""
    if "unevaluatedProperties" in node.schema and any(
        n.for_property(name) for n in closure((node,))
    ):
        return ()
    return node.under("unevaluatedProperties")


def _items(nodes: tuple[Node, ...] | None) -> list[Node | None]:
    """List the subschemas that may apply to an array's items."""
    if nodes is None:
        return [None]
    keywords = ("items", "contains", "unevaluatedItems")
    return [c for n in nodes for c in sum(map(n.under, keywords), n.each("prefixItems"))]


def _values(nodes: tuple[Node, ...] | None, declared: Container[str] = ()) -> list[Node | None]:
    """List the subschemas that may apply to an object's properties other than `declared`."""
    if nodes is None:
        return [None]
    found: list[Node | None] = []
    for node in nodes:
        found += (
            node.at("properties", n) for n in node.schema.get("properties", ()) if n not in declared
        )
        found += node.each("patternProperties")
        found += node.under("additionalProperties") + node.under("unevaluatedProperties")
    return found


def with_secrets_of(
    later: Sequence[SchemaDescription], schema: SchemaDescription
) -> SchemaDescription:
    """Mark as secret each field of `schema` whose name is secret in a later version.

    Names match at any depth. This hides a value in the runs that were stored before its property
    became writeOnly.
    """
    records = (each for v in later for each in v.types.values() if isinstance(each, Record))
    names = {field.wire for each in records for field in each.fields if field.secret}

    def marked(record: Record) -> Record:
        fields = (replace(f, secret=True) if f.wire in names else f for f in record.fields)
        return replace(record, fields=tuple(fields))

    types = {
        k: marked(each) if isinstance(each, Record) else each for k, each in schema.types.items()
    }
    return replace(schema, types=types)
