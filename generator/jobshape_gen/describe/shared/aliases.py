"""Writes a type with the names of the shared enums, unions and scalars that it refers to."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from jobshape_gen.describe.alternatives import Terms
from jobshape_gen.describe.nodes import Node
from jobshape_gen.description import NULL, Literals, Named, Shape, Variant, union


class DefinitionAlias(NamedTuple):
    """The alias of a shared definition, and the type that it stands for."""

    name: str
    members: frozenset[Variant]


def members_of(shape: Shape) -> list[Variant]:
    """List a shape's variants, with one for each listed value."""
    return [
        member
        for each in shape
        for member in (
            [Literals(each.kind, (value,)) for value in each.values]
            if isinstance(each, Literals)
            else [each]
        )
    ]


def with_aliases(
    shape: Shape, terms: Terms, alias_of: Callable[[Node], DefinitionAlias | None]
) -> Shape:
    """Replace the variants that a definition gives with its alias, if the use allows them all.

    Null stays in the shape even if an alias includes it, since emitters look for it there.
    """
    members = members_of(shape)
    allowed, seen = set(members), set[Node]()

    def of_all(nodes: Iterable[Node]) -> list[DefinitionAlias]:
        return next(filter(None, map(of_one, nodes)), [])

    def of_one(node: Node) -> list[DefinitionAlias]:
        if node in seen:
            return []
        seen.add(node)
        if (alias := alias_of(node)) and alias.members <= allowed:
            return [alias]
        branches = node.each("oneOf") + node.each("anyOf")
        return of_all(node.always) or [alias for each in branches for alias in of_one(each)]

    aliases = [alias for term in terms for alias in of_all(term)]
    if not aliases:
        return shape
    covered = frozenset().union(*(each.members for each in aliases)) - {NULL}
    rest = tuple(each for each in members if each not in covered)
    return union(tuple(Named(each.name) for each in aliases), rest)
