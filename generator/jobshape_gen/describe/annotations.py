"""Checks defaults, examples and `required` lists, which can be wrong in a valid schema."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from jobshape.codegen import find_errors

from jobshape_gen.describe.alternatives import Terms
from jobshape_gen.describe.nodes import Node, Term, Tree, closure
from jobshape_gen.description import Default, Named, Scalar, Shape, variants_within
from jobshape_gen.diagnostics import Diagnostic, did_you_mean, quote
from jobshape_gen.source import Source

_YEAR_ZERO = re.compile(r'"0000-\d\d-\d\d["Tt]')


def drop_invalid_defaults(source: Source, tree: Tree) -> Iterator[Diagnostic]:
    """Remove invalid defaults from the tree, and yield warnings for them and invalid examples."""
    for pointer, location in source.origins.items():
        node = tree.node(pointer)
        if "default" in node.schema and not node.accepts(node.schema["default"]):
            value = node.schema.pop("default")
            message = f"this default is not valid, so it is ignored: {_why_invalid(node, value)}"
            yield (location / "default").warning(f"{message}; correct or remove it")
        for index, example in enumerate(node.schema.get("examples", ())):
            if not node.accepts(example):
                reason = _why_invalid(node, example)
                message = f"this example is not valid: {reason}; correct or remove it"
                yield (location / "examples" / index).warning(message)


def impossible_requirements(source: Source, tree: Tree) -> Iterator[Diagnostic]:
    """Yield a warning for each property that is required but also forbidden."""
    for pointer, location in source.origins.items():
        node = tree.node(pointer)
        for index, name in enumerate(node.schema.get("required", ())):
            if any(each.is_false for each in node.for_property(name)):
                remedy = did_you_mean(
                    name, node.schema.get("properties", {}).keys() - {name}, "declare it"
                )
                message = f"{quote(name)} is required but not allowed, so nothing is valid here"
                yield (location / "required" / index).warning(f"{message}; {remedy}")


def _why_invalid(node: Node, value: object) -> str:
    error = find_errors(node.tree.schema, [node.pointer], value)[0]
    if not error.path:
        return error.message.replace("Input", "it", 1)
    return (
        f"at {quote('.'.join(map(str, error.path)))}, {error.message[0].lower()}{error.message[1:]}"
    )


def default_holder(always: Term) -> Node | None:
    """Return the subschema that gives a property's default, among those that always apply."""
    return next((node for node in closure(always) if "default" in node.schema), None)


def default_of(always: Term, terms: Terms, shape: Shape) -> Default | None:
    """Return a property's default, or None if it has none that is usable there.

    Args:
        always: The subschemas that apply to the property in every branch.
        terms: Everything that the property's value must satisfy.
        shape: The property's type. A date in the year 0 is valid, but Python cannot hold it.
    """
    holder = default_holder(always)
    if holder is None:
        return None
    value = holder.schema["default"]
    may_hold_dates = any(
        isinstance(each, Named) or each in (Scalar("date"), Scalar("date-time"))
        for each in variants_within(shape)
    )
    if may_hold_dates and _YEAR_ZERO.search(json.dumps(value)):
        return None
    is_valid = any(all(node.accepts(value) for node in (*always, *term)) for term in terms)
    return Default(value) if is_valid else None
