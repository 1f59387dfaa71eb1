"""Defaults, examples and requirements, which a schema may get wrong and still be legal."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from jobshape.model._descent import faults_in

from jobshape_gen.describe.alternatives import Terms
from jobshape_gen.describe.nodes import Node, Term, Tree, closure
from jobshape_gen.description import Default, Named, Scalar, Shape, variants_within
from jobshape_gen.diagnostics import Diagnostic, did_you_mean, quote
from jobshape_gen.source import Source

_YEAR_ZERO = re.compile(r'"0000-\d\d-\d\d["Tt]')


def drop_invalid_defaults(source: Source, tree: Tree) -> Iterator[Diagnostic]:
    """Also warns of invalid examples, which stay."""
    for pointer, place in source.origins.items():
        node = tree.node(pointer)
        if "default" in node.schema and not node.accepts(node.schema["default"]):
            value = node.schema.pop("default")
            message = f"this default is not valid, so it is ignored: {_why(node, value)}"
            yield (place / "default").warning(f"{message}; correct or remove it")
        for index, example in enumerate(node.schema.get("examples", ())):
            if not node.accepts(example):
                message = f"this example is not valid: {_why(node, example)}; correct or remove it"
                yield (place / "examples" / index).warning(message)


def impossible_requirements(source: Source, tree: Tree) -> Iterator[Diagnostic]:
    for pointer, place in source.origins.items():
        node = tree.node(pointer)
        for index, name in enumerate(node.schema.get("required", ())):
            if any(each.is_false for each in node.for_property(name)):
                remedy = did_you_mean(
                    name, node.schema.get("properties", {}).keys() - {name}, "declare it"
                )
                message = f"{quote(name)} is required but not allowed, so nothing is valid here"
                yield (place / "required" / index).warning(f"{message}; {remedy}")


def _why(node: Node, value: object) -> str:
    fault = faults_in(node.tree.schema, [node.pointer], value)[0]
    if not fault.path:
        return fault.message.replace("Input", "it", 1)
    return (
        f"at {quote('.'.join(map(str, fault.path)))}, {fault.message[0].lower()}{fault.message[1:]}"
    )


def default_holder(always: Term) -> Node | None:
    """Only a default that applies whichever branch is taken counts."""
    return next((node for node in closure(always) if "default" in node.schema), None)


def default_of(always: Term, terms: Terms, shape: Shape) -> Default | None:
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
