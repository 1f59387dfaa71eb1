"""Tells when a valid input stays valid with more targets, without validating it again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pydantic_core import to_json

from jobshape._records import Target
from jobshape.model._nodes import Node, closure, root_of
from jobshape.model._schema import OLDER_DRAFT, Schema

# If the input or its list of targets has one of these keywords, any new target may invalidate it.
_OPAQUE = frozenset(
    {"const", "enum", "maxContains", "prefixItems", "unevaluatedItems", OLDER_DRAFT}
)


@dataclass(frozen=True)
class Headroom:
    """How much a valid input can grow before it has to be validated again.

    This holds only for new targets that come from valid inputs with the same other properties.
    """

    items: float
    bytes: int

    def after(self, more: Sequence[Target]) -> Headroom | None:
        """Return what is left once these targets are appended, or None if they may not fit."""
        items, size = self.items - len(more), self.bytes - sum(len(to_json(t)) + 1 for t in more)
        return Headroom(items, size) if items >= 0 and size >= 0 else None


def headroom(schema: Schema, name: str, wire: dict[str, Any]) -> Headroom:
    """Return the headroom of a valid input, whose property `name` lists the targets."""
    bounds, count = _length_bounds(schema, name), len(wire[name])
    if bounds is None:
        return Headroom(0, 0)
    nearest = min((bound for bound in bounds if bound >= count), default=float("inf"))
    return Headroom(nearest - count, schema.max_input_bytes - len(to_json(wire)))


class _DependsOnValues(Exception):
    """The list's validity depends on more than its length and on each item by itself."""


@lru_cache(maxsize=1024)
def _length_bounds(schema: Schema, name: str) -> frozenset[int] | None:
    """Return each length past which validity may change, or None if length does not decide it."""
    try:
        return frozenset(_bounds([root_of(schema.document)], name, is_required=True))
    except (_DependsOnValues, RecursionError):
        return None


def _bounds(nodes: Iterable[Node], name: str | None, is_required: bool) -> Iterator[int]:
    """Walk subschemas of the input, or of the list itself if `name` is None.

    A subschema `is_required` if it applies to both a run's input and the input that joins it.
    """
    for node in closure(nodes):
        keywords = node.schema
        if not _OPAQUE.isdisjoint(keywords):
            raise _DependsOnValues
        if name is None:
            if not is_required and ("items" in keywords or "contains" in keywords):
                raise _DependsOnValues
            if "maxItems" in keywords:
                yield keywords["maxItems"]
            if "minItems" in keywords and not is_required:
                yield keywords["minItems"] - 1
        else:
            yield from _bounds(node.for_property(name), None, is_required)
            yield from _bounds(node.under("unevaluatedProperties"), None, False)
        yield from _bounds(node.each("dependentSchemas"), name, is_required)
        yield from _bounds(node.each("anyOf") + node.each("oneOf") + node.under("not"), name, False)
        yield from (condition := list(_bounds(node.under("if"), name, False)))
        outcomes = node.under("then") + node.under("else")
        yield from _bounds(outcomes, name, is_required and not condition)
