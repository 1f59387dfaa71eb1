"""Finds the subschema whose edit caused a difference, and the shared definition that holds it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from jobshape.codegen import steps_of, without_prose
from jsonschema_rs.canonical.json import to_string

from jobshape_gen.compare.changes.differences import Difference, Origin
from jobshape_gen.compare.changes.pairing import PathPair, SchemaView, Slot
from jobshape_gen.compare.paths import Path, Wildcard
from jobshape_gen.describe.nodes import Node, in_place, within

_FIELD_KEYWORDS = {"presence": "properties", "required": "required"}


def with_origin(difference: Difference, pair: PathPair) -> Difference:
    """Locate a difference that is at a pair's path, or at one of the properties there."""
    before, after, view = _nodes(pair.old), _nodes(pair.new), pair.new.view
    if difference.path == pair.path:
        node = _edited_value(before, after, difference.keywords)
        return replace(difference, origin=origin_of(view, node) if node else None)

    name = difference.path[-1]
    if keyword := _FIELD_KEYWORDS.get(difference.topic or ""):
        owner = _edited(before, after, lambda node: name in node.schema.get(keyword, ()))
        if difference.is_declared:  # After a swap, both schemas have the name.
            owner = next((n for n in after if name in n.schema.get(keyword, ())), None)
        owner = owner or _edited_value(before, after, ())
        return replace(difference, origin=_of_property(view, owner, name) if owner else None)
    was, now = (_declarations(nodes, name) for nodes in (before, after))
    node = _edited_value(was, now, difference.keywords)
    return replace(difference, origin=origin_of(view, node) if node else None)


def with_outer_origin(difference: Difference, pairs: Mapping[Path, PathPair]) -> Difference:
    """Locate a difference whose own subschema was deleted, at the nearest value around it."""
    path = difference.path
    for length in reversed(range(len(path))):
        outer = pairs.get(path[:length])
        if difference.origin is None and outer:
            origin = with_origin(Difference(outer.path, ""), outer).origin
            if origin:
                return replace(difference, origin=replace(origin, path=origin.path + path[length:]))
    return difference


def origin_of(view: SchemaView, node: Node) -> Origin:
    """Return where a subschema of the new schema was written."""
    location = view.schema.origins.get(node.pointer, view.schema.origins["#"])
    steps = steps_of(node.pointer)
    if steps[:1] == ["$defs"] and steps[1] in view.schema.uses:
        return Origin(location, view.schema.uses[steps[1]].name, _path_along(steps[2:]))
    return Origin(location)


def _of_property(view: SchemaView, owner: Node, name: Any) -> Origin:
    origin = origin_of(view, owner)
    return replace(
        origin, location=origin.location / "properties" / name, path=(*origin.path, name)
    )


def _path_along(steps: list[str]) -> Path:
    """Return the path of the values that a subschema applies to, given its pointer's steps."""
    path: list[str | int | Wildcard] = []
    remaining = iter(steps)
    for keyword in remaining:
        if keyword == "properties":
            path.append(next(remaining))
        elif keyword == "prefixItems":
            path.append(int(next(remaining)))
        elif keyword in ("items", "unevaluatedItems"):
            path.append(Wildcard.ITEM)
        elif keyword in ("additionalProperties", "unevaluatedProperties", "patternProperties"):
            path.append(Wildcard.PROPERTY)
        if keyword in ("patternProperties", "dependentSchemas"):
            next(remaining)
    return tuple(path)


def _nodes(slot: Slot) -> tuple[Node, ...]:
    return in_place(node for term in slot.terms for node in term)


def _declarations(owners: Iterable[Node], name: Any) -> tuple[Node, ...]:
    if name is Wildcard.PROPERTY:
        return in_place(node for each in owners for node in each.under("additionalProperties"))
    return in_place(node for each in owners for node in each.for_property(name))


def _edited(
    before: Iterable[Node], after: Iterable[Node], read: Callable[[Node], object]
) -> Node | None:
    """Return the first new node of which `read` says something else than of its old self."""
    old = {node.pointer: node for node in before}
    kept = (node for node in after if node.pointer in old)
    return next((node for node in kept if read(node) != read(old[node.pointer])), None)


def _edited_value(
    before: tuple[Node, ...], after: tuple[Node, ...], keywords: tuple[str, ...]
) -> Node | None:
    """Return the node whose `keywords` were edited, or else the nearest one with any edit."""
    return (
        _edited(before, after, lambda node: to_string([node.schema.get(k) for k in keywords]))
        or _edited(before, after, _own_rules)
        or _edited(within(before), within(after), _own_rules)
        or next(iter(after), None)
    )


def _own_rules(node: Node) -> str:
    """Return a node's rules as text, with only the keys of the subschemas that it holds."""
    held = sorted(map(str, (steps for steps, _ in node.subschemas() if steps[0] != "$defs")))
    holders = {steps[0] for steps, _ in node.subschemas()}
    rules = without_prose({k: v for k, v in node.schema.items() if k not in holders})
    return to_string([node.is_false, held, rules])
