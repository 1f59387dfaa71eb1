"""Ranks the subschemas that apply to a value by how near they are to the place of use.

Annotations such as `default` are inherited through `$ref` and `allOf`, and the nearest one counts.
A subschema is nearer than another if fewer `$ref`s lead to it, or if it is less deeply nested in
the same definition.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from jobshape_gen.describe.nodes import Node
from jobshape_gen.describe.ordering import depth_first

_ITEM_KEYWORDS = ("items", "unevaluatedItems", "additionalProperties", "unevaluatedProperties")


class _Step(NamedTuple):
    """How far a subschema is from a property's declaration."""

    references: int
    definition: str
    depth: int  # The number of levels from the top of the definition.


_Distance = tuple[_Step, ...]  # One step for each enclosing object, outermost first.


class Place:
    """One place in an input, such as a property of one class.

    Args:
        declarations: Each subschema that declares the value, with the object schema that holds it.
        outer: The place of that object, or None for the root.
    """

    def __init__(self, declarations: Mapping[Node, Node], outer: Place | None = None):
        self._declarations = declarations
        # The enclosing object matters only for ranking several declarations.
        self._outer = outer if len(declarations) > 1 else None

    def nearest(self, nodes: Iterable[Node]) -> list[Node]:
        """Return those of the nodes that no other is nearer than, in their order."""
        nodes = list(nodes)
        if len(nodes) < 2:
            return nodes
        distances = list(map(self._distance, nodes))
        return [
            node
            for node, own in zip(nodes, distances, strict=True)
            if not any(_is_nearer(other, own) for other in distances)
        ] or nodes

    def _distance(self, node: Node) -> _Distance:
        return self._distances.get(node, ())

    @cached_property
    def _distances(self) -> dict[Node, _Distance]:
        """Each subschema's distance by the longest way, which puts a parent behind its heirs."""
        found = {
            node: (*(self._outer._distance(holder) if self._outer else ()), _Step(0, "", 0))
            for node, holder in self._declarations.items()
        }
        order = list(depth_first(self._declarations, _inside))[::-1]
        position = {node: index for index, node in enumerate(order)}
        for node in order:
            *outer, step = found[node]
            for inner in _inside(node):
                if position[inner] > position[node]:  # Otherwise the schema is recursive.
                    is_reference = inner.pointer == node.schema.get("$ref")
                    further = (
                        _Step(step.references + 1, inner.pointer, 0)
                        if is_reference
                        else step._replace(depth=step.depth + 1)
                    )
                    found[inner] = max(found.get(inner, ()), (*outer, further))
        return found


def _is_nearer(one: _Distance, other: _Distance) -> bool:
    for mine, theirs in zip(one, other, strict=False):
        if mine.references != theirs.references:
            return mine.references < theirs.references
        if mine.definition == theirs.definition and mine.depth != theirs.depth:
            return mine.depth < theirs.depth
    return False


def _inside(node: Node) -> tuple[Node, ...]:
    """Return the subschemas for the same value, and those for its items or its undeclared keys."""
    members = node.each("prefixItems") + node.each("patternProperties")
    return sum(map(node.under, _ITEM_KEYWORDS), node.always + node.maybe + members)
