"""Finds the subschemas that assert the same thing, whatever their prose, order or `$ref`s."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from jobshape.model._schema import HOLD_LIST, HOLD_MAP, HOLD_ONE, OLDER_DRAFT

from jobshape_gen.describe.nodes import Node
from jobshape_gen.load.drafts import ANNOTATIONS, LATEST

_ASSERTING = (LATEST.keywords | {OLDER_DRAFT}) - ANNOTATIONS - {
    "$defs", "$schema", "contentEncoding", "contentMediaType", "contentSchema",
}  # fmt: skip


def assertions(node: Node) -> list[str]:
    """The keywords that can refuse a value."""
    return [keyword for keyword in node.schema if keyword in _ASSERTING]


def twins(roots: Iterable[Node]) -> dict[Node, Node]:
    """Maps each subschema that the roots reach to the first one that is its twin.

    All that look alike start as twins, and are parted when their children are. So two recursive
    definitions are twins unless some finite path tells them apart.
    """
    children: dict[Node, list[Node]] = {}
    parents: dict[Node, list[Node]] = {}
    aliases: dict[Node, Node] = {}
    alike: dict[str, list[Node]] = {}
    waiting = list(roots)
    for written in waiting:
        if written in aliases:
            continue
        node = aliases[written] = _referent(written)
        aliases[node] = node
        if node not in children:
            outline, below = _outline(node)
            alike.setdefault(outline, []).append(node)
            children[node] = [_referent(each) for each in below]
            for child in children[node]:
                parents.setdefault(child, []).append(node)
            waiting += below

    groups = list(alike.values())
    group_of = {node: number for number, group in enumerate(groups) for node in group}
    doubtful = dict.fromkeys(range(len(groups)))
    while doubtful:
        number, _ = doubtful.popitem()
        parts: dict[tuple[int, ...], list[Node]] = {}
        for node in groups[number]:
            parts.setdefault(tuple(group_of[each] for each in children[node]), []).append(node)
        groups[number], *parted = sorted(parts.values(), key=len, reverse=True)
        for part in parted:
            group_of |= dict.fromkeys(part, len(groups))
            groups.append(part)
        moved = (node for part in parted for node in part)
        doubtful |= {group_of[each]: None for node in moved for each in parents.get(node, ())}
    return {written: groups[group_of[node]][0] for written, node in aliases.items()}


def _referent(node: Node) -> Node:
    passed = set()
    while assertions(node) == ["$ref"] and node not in passed:
        passed.add(node)
        node = node.tree.node(node.schema["$ref"])
    return node


def _outline(node: Node) -> tuple[str, list[Node]]:
    """What the node says itself, and its children in an order that the text fixes."""
    said: dict[str, Any] = {}
    below: list[Node] = []
    for keyword in sorted(assertions(node)):
        value = node.schema[keyword]
        if keyword == "$ref":
            said[keyword] = None
            below.append(node.tree.node(value))
        elif keyword in HOLD_ONE:
            said[keyword] = None
            below.append(node.at(keyword))
        elif keyword in HOLD_LIST:
            said[keyword] = len(value)
            below += node.each(keyword)
        elif keyword in HOLD_MAP:
            said[keyword] = sorted(value)
            below += (node.at(keyword, name) for name in said[keyword])
        elif keyword in ("enum", "required", "type") and isinstance(value, list):
            said[keyword] = sorted(json.dumps(each, sort_keys=True) for each in value)
        else:
            said[keyword] = value
    return json.dumps([node.is_false, said], sort_keys=True), below
