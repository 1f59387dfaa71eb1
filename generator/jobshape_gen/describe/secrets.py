"""Marks each field that can hold a writeOnly value, under any branch of the schema."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from jobshape_gen.describe.nodes import Node, closure, in_place
from jobshape_gen.description import (
    Alias,
    Anything,
    Array,
    JobDescription,
    Map,
    Named,
    Record,
    Shape,
)

# A record's name, and a field's wire name or None for its extras.
Slot = tuple[str, str | None]


def mark_secrets(
    types: Mapping[str, Record | Alias], input_name: str, root: Node
) -> dict[str, Record | Alias]:
    """The innermost field around the value is marked, and all that lies within the value.

    A class that is secret in one place is so in all, since an instance does not know its place.
    """
    secret: set[Slot] = set()
    # A node of None stands for the inside of a writeOnly value.
    waiting: list[tuple[Shape, Node | None, Slot]] = [((Named(input_name),), root, ("", None))]
    seen: set[object] = set()
    while waiting:
        shape, node, slot = step = waiting.pop()
        if step in seen:
            continue
        seen.add(step)
        nodes = None if node is None else in_place((node,))
        if nodes is None or any(each.schema.get("writeOnly") for each in nodes):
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
    if "unevaluatedProperties" in node.schema and any(
        n.for_property(name) for n in closure((node,))
    ):
        return ()
    return node.under("unevaluatedProperties")


def _items(nodes: tuple[Node, ...] | None) -> list[Node | None]:
    if nodes is None:
        return [None]
    keywords = ("items", "contains", "unevaluatedItems")
    return [c for n in nodes for c in sum(map(n.under, keywords), n.each("prefixItems"))]


def _values(nodes: tuple[Node, ...] | None, declared: Container[str] = ()) -> list[Node | None]:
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


def with_secrets_of(later: Sequence[JobDescription], job: JobDescription) -> JobDescription:
    """A name that has since become writeOnly is hidden in the runs stored before, at any depth."""
    records = (each for v in later for each in v.types.values() if isinstance(each, Record))
    names = {field.wire for each in records for field in each.fields if field.secret}

    def marked(record: Record) -> Record:
        fields = (replace(f, secret=True) if f.wire in names else f for f in record.fields)
        return replace(record, fields=tuple(fields))

    types = {k: marked(each) if isinstance(each, Record) else each for k, each in job.types.items()}
    return replace(job, types=types)
