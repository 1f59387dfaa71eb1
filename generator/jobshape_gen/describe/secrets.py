"""Marks each field that can hold a writeOnly value, under any branch of the schema."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

from jobshape.codegen import is_credential, opts_out, rewrite, steps_of

from jobshape_gen.describe.nodes import Node, Tree, closure, in_place
from jobshape_gen.description import (
    Alias,
    Anything,
    Array,
    Map,
    Named,
    Record,
    Rename,
    SchemaDescription,
    Shape,
    names_in,
    unaliased,
    variants_within,
)
from jobshape_gen.secret_marks import SECRET_LIST, SECRET_MARK, is_secret
from jobshape_gen.source import Source

# A slot is a record's name with a field's JSON name, or with None for its undeclared properties.
Slot = tuple[str, str | None]


def mark_listed_secrets(source: Source, tree: Tree) -> None:
    """Mark, in the tree, each subschema that a `writeOnlyProperties` list points to.

    CloudFormation also lists properties that merely cannot be read back. One that `x-job` uses as
    the targets, in an index or in a limit's key is taken to be such, since a secret could not.
    """
    options = source.options
    in_use = {
        options.get("targets"),
        *(name for index in options.get("index", ()) for name in index),
        *(name for _, _, name in source.limit_keys()),
    }
    for owner in map(tree.node, source.origins):
        listed = owner.schema.get(SECRET_LIST)
        for pointer in listed if isinstance(listed, list) else ():
            steps = steps_of(str(pointer))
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


class Start(NamedTuple):
    """A value to search for secrets: an input, or the shared definition named `owner`."""

    shape: Shape
    node: Node
    owner: str | None


def mark_secrets(
    types: Mapping[str, Record | Alias],
    starts: Iterable[Start],
    owner_of: Callable[[str], str | None],
) -> dict[str, Record]:
    """Return the records that have a field which can hold a writeOnly value, with `secret` set.

    The innermost field that contains the value is marked, and so is every field inside the value.
    The class of another shared definition is never marked, since it may be visible elsewhere. The
    innermost field that holds such a class is marked instead.
    """
    found = [each for start in starts for each in _secret_slots(types, start, owner_of)]
    secret = {own for slot, own in found if slot == own}
    secret |= {own for slot, own in found if slot not in secret and not _is_marked(types, slot)}

    def marked(record: Record) -> Record:
        fields = tuple(replace(f, secret=(record.name, f.wire) in secret) for f in record.fields)
        extras = bool(record.extras) and (record.name, None) in secret
        return replace(record, fields=fields, secret_extras=extras)

    records = (types.get(name) for name, _ in secret)
    return {each.name: marked(each) for each in records if isinstance(each, Record)}


def _is_marked(types: Mapping[str, Record | Alias], slot: Slot) -> bool:
    record, wire = types[slot[0]], slot[1]
    assert isinstance(record, Record)
    if wire is None:
        return record.secret_extras or not record.extras
    return any(each.secret for each in record.fields if each.wire == wire)


def _secret_slots(
    types: Mapping[str, Record | Alias], start: Start, owner_of: Callable[[str], str | None]
) -> Iterator[tuple[Slot, Slot]]:
    """Yield each slot with a secret, and the innermost slot around it that the start owns."""
    # A node of None stands for the inside of a writeOnly value.
    waiting: list[tuple[Shape, Node | None, Slot, Slot]]
    waiting = [(start.shape, start.node, ("", None), ("", None))]
    seen: set[object] = set()
    while waiting:
        shape, node, slot, own = step = waiting.pop()
        if step in seen:
            continue
        seen.add(step)
        nodes = None if node is None else in_place((node,))
        if nodes is None or any(is_secret(each.schema) for each in nodes):
            yield slot, own
            nodes = None
        for variant in unaliased(shape, types):
            record = types[variant.name] if isinstance(variant, Named) else None
            if isinstance(record, Record):
                is_own = owner_of(record.name) == start.owner
                key = record.name, nodes, is_own or own
                if key not in seen and (is_own or nodes is not None):
                    seen.add(key)
                    members = _in_record(record, nodes)
                    waiting += ((*each, each[-1] if is_own else own) for each in members)
                continue
            match variant:
                case Array(prefix, rest):
                    inner = [(each, _items(nodes)) for each in (*prefix, rest)]
                case Map(values):
                    inner = [(values, _values(nodes))]
                case Anything():
                    inner = [(shape, [*_items(nodes), *_values(nodes)])]
                case _:
                    inner = []
            waiting += ((each, child, slot, own) for each, children in inner for child in children)


def with_write_only(document: Mapping[str, Any]) -> dict[str, Any]:
    """Copy a document with `writeOnly` beside each mark that means the same."""
    return dict(
        rewrite(document, lambda each: each | {"writeOnly": True} if is_secret(each) else each)
    )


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
    later: Sequence[SchemaDescription], schema: SchemaDescription, renames: Sequence[Rename] = ()
) -> SchemaDescription:
    """Mark as secret each field of `schema` whose name is secret in a later version.

    Names match at any depth. This hides a value in the runs that were stored before its property
    became writeOnly. `renames` are those of the later versions, oldest first.
    """
    records = [each for v in later for each in v.types.values() if isinstance(each, Record)]
    secrets = [(each.name, f.wire) for each in records for f in each.fields if f.secret]
    names = {wire for _, wire in secrets}
    # Two shared classes that are both still in use may have a name that is secret in only one.
    as_before = names - {wire for owner, wire in secrets if owner not in schema.shared}
    in_use = {name for each in later[-1:] for name in each.shared}
    for rename in reversed(renames):
        is_credential_now = is_credential(rename.new) and not is_credential(rename.old)
        if rename.new in names or (is_credential_now and not _opts_out(later, rename)):
            names.add(rename.old)

    # A shared class cannot be marked for one version, so the field that holds it is.
    exposing: set[str] = set()
    for _ in schema.shared:  # Cycles may take several rounds.
        before = len(exposing)
        for named in map(schema.types.__getitem__, schema.shared):
            fields = named.fields if isinstance(named, Record) else ()
            shown = {each.wire for each in fields if not each.secret}
            hidden = names - as_before if named.name in in_use else names
            if shown & hidden or exposing & {*names_in(named)}:
                exposing.add(named.name)
        if len(exposing) == before:
            break

    def exposes(shape: Shape) -> bool:
        return any(isinstance(e, Named) and e.name in exposing for e in variants_within(shape))

    def marked(record: Record) -> Record:
        fields = (
            replace(each, secret=True) if each.wire in names or exposes(each.shape) else each
            for each in record.fields
        )
        secret_extras = record.secret_extras or exposes(record.extras)
        return replace(record, fields=tuple(fields), secret_extras=secret_extras)

    types = {
        name: marked(each) if isinstance(each, Record) and name not in schema.shared else each
        for name, each in schema.types.items()
    }
    return replace(schema, types=types)


def _opts_out(schemas: Sequence[SchemaDescription], rename: Rename) -> bool:
    """Return whether one of these schemas says `writeOnly: false` of a renamed property."""
    holders = (each for each in schemas if rename.pointer in each.origins)
    return any(opts_out([Tree(dict(e.bundled)).node(rename.pointer)]) for e in holders)
