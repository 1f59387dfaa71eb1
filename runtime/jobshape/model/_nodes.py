"""The one schema walker: a bundled schema as a graph, with a `Node` for each subschema.

Start from `root_of`. A node leads to the subschemas that it holds, and `closure`, `in_place`,
`for_member` and `within` gather those of several nodes.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping
from functools import cached_property
from itertools import chain
from typing import Any, Generic, Self, TypeVar

from ._patterns import compiled
from ._schema import HOLD_SUBSCHEMAS, SCHEMA_KEYWORDS, Schema, pointer_below

N = TypeVar("N", bound="Node")


class Graph(Generic[N]):
    """The nodes of one schema. Each pointer has exactly one node, so nodes compare by identity."""

    def __init__(self, schema: Schema, node_type: type[N]):
        self.schema = schema
        self._node_type = node_type
        self._nodes: dict[str, N] = {}
        self.root = self.node("#")

    def node(self, pointer: str) -> N:
        """Return the node at a JSON pointer, such as `#/$defs/address`."""
        if pointer not in self._nodes:
            self._nodes.setdefault(pointer, self._node_type(self, pointer))  # Threads may race.
        return self._nodes[pointer]


class Node:
    """One subschema, with its keywords in `schema` and links to the subschemas that it holds."""

    def __init__(self, tree: Graph[Any], pointer: str):
        self.tree: Graph[Self] = tree  # The graph that this node belongs to.
        self.pointer = pointer
        found = tree.schema.lookup(pointer)
        self.is_false = found is False
        self.schema: dict[str, Any] = found if isinstance(found, dict) else {}
        self._below: dict[tuple[str | int, ...], Self] = {}

    def at(self, *steps: str | int) -> Self:
        """Return the node that these keys and indexes lead to from this one."""
        if steps not in self._below:
            self._below[steps] = self.tree.node(pointer_below(self.pointer, *steps))
        return self._below[steps]

    def under(self, keyword: str) -> tuple[Self, ...]:
        """Return the subschema of a keyword such as `items`, or nothing if it is absent."""
        return (self.at(keyword),) if keyword in self.schema else ()

    def each(self, keyword: str) -> tuple[Self, ...]:
        """Return the subschemas of a keyword that holds a list or a map of them."""
        if not (held := self.schema.get(keyword)):
            return ()
        steps = held if isinstance(held, dict) else range(len(held))
        return tuple(self.at(keyword, step) for step in steps)

    def for_property(self, name: str) -> tuple[Self, ...]:
        """Return the subschemas that this node's own keywords apply to a property."""
        found = [self.at("properties", name)] if name in self.schema.get("properties", ()) else []
        for pattern in self.schema.get("patternProperties", ()):
            if compiled(pattern).matches(name):
                found.append(self.at("patternProperties", pattern))
        return tuple(found) or self.under("additionalProperties")

    def for_item(self, index: int) -> tuple[Self, ...]:
        """Return the subschema that this node's own keywords apply to an item, if there is one."""
        is_listed = index < len(self.schema.get("prefixItems", ()))
        return (self.at("prefixItems", index),) if is_listed else self.under("items")

    @cached_property
    def accepts(self) -> Callable[[Any], bool]:
        """A function that returns whether a value is valid under this subschema."""
        return self.tree.schema.validator(self.pointer).is_valid

    @cached_property
    def always(self) -> tuple[Self, ...]:
        """The subschemas of `$ref` and `allOf`, which apply whenever this one does."""
        target = (self.tree.node(self.schema["$ref"]),) if "$ref" in self.schema else ()
        return target + self.each("allOf")

    @cached_property
    def maybe(self) -> tuple[Self, ...]:
        """The subschemas that apply to the same value as this one, but only for some values."""
        found = self.each("oneOf") + self.each("anyOf")
        if "if" in self.schema:
            found += self.under("if") + self.under("then") + self.under("else")
        return found + self.each("dependentSchemas")

    @property
    def values(self) -> list[Any] | None:
        """The values that this node's own `const` or `enum` allows, or None if it has neither."""
        return [self.schema["const"]] if "const" in self.schema else self.schema.get("enum")

    @property
    def types(self) -> list[str]:
        """The names that this node's own `type` lists, which are none if it has no `type`."""
        named = self.schema.get("type", [])
        return [named] if isinstance(named, str) else named


def root_of(document: Mapping[str, Any]) -> Node:
    """Return the root node of a bundled schema, such as `job.schema`."""
    return Graph(Schema(dict(document)), Node).root


def closure(nodes: Iterable[N]) -> tuple[N, ...]:
    """Return the nodes and all that `$ref` and `allOf` add to them, outermost first."""
    return _reach(nodes, conditional=False)


def in_place(nodes: Iterable[N]) -> tuple[N, ...]:
    """Return the nodes and every subschema that can apply to the same value as they do."""
    return _reach(nodes, conditional=True)


def for_member(nodes: Iterable[N], step: str | int) -> list[N]:
    """Return the subschemas that these nodes can apply to one property or item of their value."""
    holders = in_place(nodes)
    own = (n.for_item(step) if isinstance(step, int) else n.for_property(step) for n in holders)
    rest = "unevaluatedItems" if isinstance(step, int) else "unevaluatedProperties"
    return [*chain(*own)] or [each for holder in holders for each in holder.under(rest)]


def within(nodes: Iterable[N], skip: Container[str] = ()) -> list[N]:
    """List some nodes and all the subschemas that they hold or refer to, nearest first.

    The keywords in `skip` are not followed, and a definition is reached only through a `$ref`.
    """
    found = list(nodes)
    seen = set(found)
    for node in found:  # This list grows as deeper subschemas are reached.
        held = (k for k in node.schema if k in HOLD_SUBSCHEMAS and k != "$defs" and k not in skip)
        inner = (node.under(k) if k in SCHEMA_KEYWORDS else node.each(k) for k in held)
        fresh = [each for each in dict.fromkeys(chain(node.always, *inner)) if each not in seen]
        found += fresh
        seen.update(fresh)
    return found


def _reach(nodes: Iterable[N], *, conditional: bool) -> tuple[N, ...]:
    found: dict[N, None] = {}
    waiting = list(nodes)[::-1]
    while waiting:
        node = waiting.pop()
        if node not in found:
            found[node] = None
            waiting += (node.always + node.maybe if conditional else node.always)[::-1]
    return tuple(found)
