"""Checks defaults, examples and descriptions, which can be wrong in a valid schema."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from jobshape.codegen import find_errors, uncorrected

from jobshape_gen.describe.annotations import Tie
from jobshape_gen.describe.nodes import Node, Tree
from jobshape_gen.diagnostics import Diagnostic, quote
from jobshape_gen.source import Source


def drop_invalid_defaults(source: Source, tree: Tree) -> Iterator[Diagnostic]:
    """Remove invalid defaults from the tree, and yield warnings for them and invalid examples."""
    for pointer, location in source.origins.items():
        node = tree.node(pointer)
        if "default" in node.schema and (message := _check_default(node)):
            yield (location / "default").warning(f"{message}; correct or remove it")
        for index, example in enumerate(node.schema.get("examples", ())):
            if not node.accepts(example):
                reason = _why_invalid(node, example)
                message = f"this example is not valid: {reason}; correct or remove it"
                yield (location / "examples" / index).warning(message)


def _check_default(node: Node) -> str | None:
    """Remove a node's default if it is invalid, and return what is wrong with it."""
    value = node.schema["default"]
    with uncorrected():  # Stored digests depend on which defaults are kept.
        if not node.accepts(value):
            del node.schema["default"]
            return f"this default is not valid, so it is ignored: {_why_invalid(node, value)}"
    if not node.accepts(value):
        return f"this default is used, but is not valid as input: {_why_invalid(node, value)}"
    return None


def _why_invalid(node: Node, value: object) -> str:
    [error] = find_errors(node.tree.schema, [node.pointer], value, limit=1)
    if not error.path:
        return error.message.replace("Input", "it", 1)
    return (
        f"at {quote('.'.join(map(str, error.path)))}, {error.message[0].lower()}{error.message[1:]}"
    )


def unusable_defaults(source: Source, holders: Iterable[Node]) -> Iterator[Diagnostic]:
    """Yield a warning for each default that is valid where it is written, but not where used."""
    for holder in holders:
        message = (
            "this default is not valid where it is used, so it is ignored; "
            "correct it, or give the property a default of its own there"
        )
        yield (source.origins[holder.pointer] / "default").warning(message)


def tied_annotations(source: Source, ties: Iterable[Tie]) -> Iterator[Diagnostic]:
    """Yield a warning for each pair of defaults or descriptions of which neither is nearer."""
    for keyword, wire, first, second, in_branches in ties:
        if keyword in ("default", "description") and wire:
            other = (source.origins[first.pointer] / keyword).position
            outcome = "neither is used" if in_branches else "that one is used"
            yield (source.origins[second.pointer] / keyword).warning(
                f"this {keyword} of {quote(wire)} differs from the one at {other}, which is just "
                f"as near, so {outcome}; give {quote(wire)} its {keyword} in the schema that "
                "combines the two"
            )
