"""Warns of valid schemas that do not mean what their authors are likely to think."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from jobshape.codegen import steps_of

from jobshape_gen.describe.nodes import KINDS, Node, Term, Tree, closure, kind_of, named_kinds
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
    """Yield a warning for each value of an `enum` or `const` that a type around it rules out."""
    for pointer, location in source.origins.items():
        node = tree.node(pointer)
        if node.values is None:
            continue
        types = [e.schema["type"] for e in _also_applying(node, source) if "type" in e.schema]
        allowed = frozenset(KINDS).intersection(*map(named_kinds, types))
        for index, value in enumerate(node.values):
            if (kind := kind_of(value)) in allowed:
                continue
            remedy = "correct it or the type"
            if kind == "null":
                remedy = 'add "null" to the type' + (", or quote it" if "string" in allowed else "")
            elif "string" in allowed and kind not in ("array", "object"):
                remedy = "put it in quotes"
            elif kind == "string":
                remedy = "remove its quotes, or correct the type"
            read_as = "null" if value is None else f"{_READ_AS[kind]}, {quote(value)}"
            written = location / "const" if "const" in node.schema else location / "enum" / index
            yield written.warning(
                f"this value is read as {read_as}, so its type rules it out; {remedy}"
            )


def _also_applying(node: Node, source: Source) -> Term:
    """Return the subschemas that a value satisfies wherever the one at `node` is tried on it."""
    parent, steps = node.pointer, list[str]()
    while steps == [] or parent not in source.origins:
        parent, _, step = parent.rpartition("/")
        steps[:0] = steps_of(f"/{step}")
        if not parent:
            return closure((node,))
    outer: Term = ()
    if steps[0] in ("allOf", "anyOf", "oneOf", "if", "then", "else", "not", "dependentSchemas"):
        outer = _also_applying(node.tree.node(parent), source)
    elif steps[0] in ("properties", "items"):
        for each in _also_applying(node.tree.node(parent), source):
            if steps[0] == "properties":
                outer += each.for_property(steps[1])
            elif "prefixItems" not in each.schema:
                outer += each.under("items")
    return closure((node, *outer))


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
