"""Finds subschemas that are equal apart from annotations, keyword order and `$ref`s."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from jobshape.codegen import OLDER_DRAFT, SCHEMA_KEYWORDS, SCHEMA_LIST_KEYWORDS, SCHEMA_MAP_KEYWORDS

from jobshape_gen.describe.nodes import Node
from jobshape_gen.load.drafts import ANNOTATIONS, LATEST

_ASSERTING = (LATEST.keywords | {OLDER_DRAFT}) - ANNOTATIONS - {
    "$defs", "$schema", "contentEncoding", "contentMediaType", "contentSchema",
}  # fmt: skip


def assertions(node: Node) -> list[str]:
    """List the keywords of a subschema that can make a value invalid."""
    return [keyword for keyword in node.schema if keyword in _ASSERTING]


def representatives(roots: Iterable[Node]) -> dict[Node, Node]:
    """Map each subschema that the roots reach to one representative of all those equal to it.

    This is partition refinement. Subschemas with the same keywords start in one group, which is
    split when their children are in different groups. So two recursive definitions are equal unless
    some finite path tells them apart.
    """
    children: dict[Node, list[Node]] = {}
    parents: dict[Node, list[Node]] = {}
    aliases: dict[Node, Node] = {}
    alike: dict[str, list[Node]] = {}
    waiting = list(roots)
    for written in waiting:
        if written in aliases:
            continue
        node = aliases[written] = _follow_refs(written)
        aliases[node] = node
        if node not in children:
            signature, below = _signature(node)
            alike.setdefault(signature, []).append(node)
            children[node] = [_follow_refs(each) for each in below]
            for child in children[node]:
                parents.setdefault(child, []).append(node)
            waiting += below

    groups = list(alike.values())
    group_of = {node: number for number, group in enumerate(groups) for node in group}
    unchecked = dict.fromkeys(range(len(groups)))
    while unchecked:
        number, _ = unchecked.popitem()
        parts: dict[tuple[int, ...], list[Node]] = {}
        for node in groups[number]:
            parts.setdefault(tuple(group_of[each] for each in children[node]), []).append(node)
        groups[number], *split_off = sorted(parts.values(), key=len, reverse=True)
        for part in split_off:
            group_of |= dict.fromkeys(part, len(groups))
            groups.append(part)
        moved = (node for part in split_off for node in part)
        unchecked |= {group_of[each]: None for node in moved for each in parents.get(node, ())}
    return {written: groups[group_of[node]][0] for written, node in aliases.items()}


def _follow_refs(node: Node) -> Node:
    """Follow subschemas that only hold a `$ref`, and return the first that holds more."""
    passed = set()
    while assertions(node) == ["$ref"] and node not in passed:
        passed.add(node)
        node = node.tree.node(node.schema["$ref"])
    return node


def _signature(node: Node) -> tuple[str, list[Node]]:
    """Return a subschema's own assertions as canonical text, and its children in that order."""
    keywords: dict[str, Any] = {}
    below: list[Node] = []
    for keyword in sorted(assertions(node)):
        value = node.schema[keyword]
        if keyword == "$ref":
            keywords[keyword] = None
            below.append(node.tree.node(value))
        elif keyword in SCHEMA_KEYWORDS:
            keywords[keyword] = None
            below.append(node.at(keyword))
        elif keyword in SCHEMA_LIST_KEYWORDS:
            keywords[keyword] = len(value)
            below += node.each(keyword)
        elif keyword in SCHEMA_MAP_KEYWORDS:
            keywords[keyword] = sorted(value)
            below += (node.at(keyword, name) for name in keywords[keyword])
        elif keyword in ("enum", "required", "type") and isinstance(value, list):
            keywords[keyword] = sorted(json.dumps(each, sort_keys=True) for each in value)
        else:
            keywords[keyword] = value
    return json.dumps([node.is_false, keywords], sort_keys=True), below
