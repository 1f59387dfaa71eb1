"""Finds which definitions of one bundle are the same as the project's shared definitions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jsonschema_rs.canonical.json import to_string

from jobshape_gen.describe.nodes import Node
from jobshape_gen.source import RENAMED_FROM

_PROSE = frozenset({"$comment", "description", "examples", "title", RENAMED_FROM})
_DATA = ("const", "default", "enum")  # In Python, their values may be equal although True is not 1.


class _Match(NamedTuple):
    """Two definitions that are the same, provided that the targets of their `$ref`s are."""

    counterparts: dict[Node, Node]
    targets: list[tuple[Node, Node]]


def counterparts(candidates: Mapping[Node, Sequence[Node]]) -> dict[Node, Node]:
    """Map each subschema of the definitions that are the same to its shared counterpart.

    Two definitions are the same if they differ at most in their prose.

    Args:
        candidates: For definitions of a bundle, the shared ones that each may be, likeliest first.
    """
    matches: dict[Node, _Match] = {}
    for own, options in candidates.items():
        for shared in options:
            if _is_same(own, shared, match := _Match({}, [])):
                matches[own] = match
                break

    def agree(own: Node, shared: Node) -> bool:
        if shared.definition_name in ("true", "false"):
            return not own.schema and own.is_false == shared.is_false
        return own in matches and matches[own].counterparts[own] is shared

    users: dict[Node, list[Node]] = {}
    for own, match in matches.items():
        for target, _ in match.targets:
            users.setdefault(target, []).append(own)
    waiting = list(matches)
    while waiting:
        own = waiting.pop()
        if own in matches and not all(agree(*pair) for pair in matches[own].targets):
            del matches[own]
            waiting += users.get(own, ())
    return {own: shared for each in matches.values() for own, shared in each.counterparts.items()}


def _is_reference(node: Node) -> bool:
    return "$ref" in node.schema and node.schema.keys() <= {"$ref", RENAMED_FROM}


def _is_same(own: Node, shared: Node, match: _Match) -> bool:
    """Compare two subschemas without following their `$ref`s, and note what pairs up."""
    if match.counterparts and _is_reference(shared) and not _is_reference(own):
        shared = shared.always[0]  # Another job refers to this subschema, so it was moved out.
    keywords = own.schema.keys() - _PROSE
    if own.is_false != shared.is_false or keywords != shared.schema.keys() - _PROSE:
        return False
    match.counterparts[own] = shared
    mine, theirs = dict(own.subschemas()), dict(shared.subschemas())
    if "$ref" in own.schema:
        match.targets.append((own.always[0], shared.always[0]))
    for keyword in keywords - {"$ref", *(steps[0] for steps in mine)}:
        one, other = own.schema[keyword], shared.schema[keyword]
        if one != other or (keyword in _DATA and to_string(one) != to_string(other)):
            return False
    return mine.keys() == theirs.keys() and all(_is_same(mine[k], theirs[k], match) for k in mine)
