"""Warns of valid schemas that do not mean what their authors are likely to think."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from jobshape_gen.describe.members import Properties
from jobshape_gen.describe.nodes import KINDS, Node, Tree, closure, in_place, kind_of, named_kinds
from jobshape_gen.description import ANY, Record
from jobshape_gen.diagnostics import Diagnostic, quote
from jobshape_gen.source import Source

_READ_AS = {
    "array": "a list",
    "boolean": "a boolean",
    "fraction": "a number",
    "integer": "a number",
    "object": "an object",
    "string": "text",
}


def values_of_the_wrong_type(source: Source, tree: Tree) -> Iterator[Diagnostic]:
    """Yield a warning for each value of an `enum` or `const` that its own type rules out."""
    for pointer, location in source.origins.items():
        node = tree.node(pointer)
        if node.values is None:
            continue
        types = [each.schema["type"] for each in closure((node,)) if "type" in each.schema]
        allowed = frozenset(KINDS).intersection(*map(named_kinds, types))
        for index, value in enumerate(node.values):
            if (kind := kind_of(value)) in allowed:
                continue
            remedy = "correct it or the type"
            if kind == "null":
                remedy = 'add "null" to the type' + (", or quote it" if "string" in allowed else "")
            elif "string" in allowed:
                remedy = "put it in quotes"
            elif kind == "string":
                remedy = "remove its quotes, or correct the type"
            read_as = "null" if value is None else f"{_READ_AS[kind]}, {quote(value)}"
            written = location / "const" if "const" in node.schema else location / "enum" / index
            yield written.warning(
                f"this value is read as {read_as}, so its type rules it out; {remedy}"
            )


def untagged_branches(source: Source, tree: Tree) -> Iterator[Diagnostic]:
    """Yield a warning for each `discriminator` whose branches do not fix the tag's value."""
    for pointer, location in source.origins.items():
        node = tree.node(pointer)
        branches = node.each("oneOf") or node.each("anyOf")
        written = location.value.get("discriminator") if branches else None
        name = written.get("propertyName") if isinstance(written, dict) else written
        if not isinstance(name, str):
            continue
        objects = [each for each in branches if "object" in each.kinds]
        tags = [_tags(each, name, {node}) for each in objects]
        claimed = [tag for each in tags for tag in each or ()]
        unclear = [
            branch
            for branch, own in zip(objects, tags, strict=True)
            if own is None or any(claimed.count(tag) > 1 for tag in own)
        ]
        if unclear and len(objects) > 1:
            example = quote({name: {"const": _tag_for(unclear[0], written, source)}})
            yield (location / "discriminator").warning(
                "discriminator does not affect validation, so an input can fit several branches; "
                f"in each branch, require {quote(name)} and give it a const of its own, "
                f"as in {example}"
            )


def _tags(node: Node, name: str, seen: set[Node]) -> set[str] | None:
    """Return the values, as JSON, that a branch allows for a property, or None if it allows any."""
    own = [each for each in closure((node,)) if each not in seen]
    limits = [
        set(map(quote, each.values))
        for atom in own
        for each in closure(atom.for_property(name))
        if each.values is not None
    ]
    for atom in own:
        branches = atom.each("oneOf") or atom.each("anyOf")
        if branches and not limits:
            nested = [_tags(each, name, seen | set(own)) for each in branches]
            if None not in nested:
                limits.append({tag for each in nested for tag in each or ()})
    return set.intersection(*limits) if limits else None


def _tag_for(branch: Node, discriminator: Any, source: Source) -> str:
    """Return the tag that OpenAPI gives a branch: its key in `mapping`, or its schema's name."""
    location = source.origins[branch.pointer]
    reference = location.value.get("$ref") if isinstance(location.value, dict) else None
    if not isinstance(reference, str):
        return "..."
    name = reference.rpartition("/")[2]
    mapping = discriminator.get("mapping") if isinstance(discriminator, dict) else None
    pairs = mapping.items() if isinstance(mapping, dict) else ()
    return next((str(tag) for tag, target in pairs if target in (reference, name)), name)


def open_root_branches(
    source: Source, root: Record, properties: Properties
) -> Iterator[Diagnostic]:
    """Yield a warning if fields of the root lose their types because a branch allows anything."""
    untyped = [field.wire for field in root.fields if field.shape == ANY]
    for choice in properties.choices:
        if choice.keyword not in ("oneOf", "anyOf"):
            continue
        nodes = in_place(node for branch in choice.branches for node in branch.nodes)
        typed = {
            name
            for node in nodes
            for name in node.schema.get("properties", ())
            if len(node.at("properties", name).kinds) < len(KINDS)
        }
        if lost := [name for name in untyped if name in typed]:
            yield (source.origins[choice.owner.pointer] / choice.keyword).warning(
                f"the fields {quote(lost)} have the type Any, since a branch that does not declare "
                "a property allows any value for it; to get their types, add "
                f'"additionalProperties": false to each branch, or move the {choice.keyword} into '
                "a property, which gives a class for each branch"
            )
