"""Adds what the generator needs to the runtime's schema graph: choices and kinds of value."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeAlias

from jobshape.codegen import (
    SCHEMA_KEYWORDS,
    SCHEMA_LIST_KEYWORDS,
    SCHEMA_MAP_KEYWORDS,
    Graph,
    closure,
    in_place,
    within,
    without_prose,
)
from jobshape.codegen import Node as SchemaNode
from jobshape.model import Schema

__all__ = [
    "CLOSING", "KINDS", "Branch", "Choice", "Node", "Tag", "Term", "Tree",
    "closure", "in_place", "kind_of", "kinds_of", "named_kinds", "within",
]  # fmt: skip

# Every JSON value has exactly one of these kinds. A fraction is a number that is not an integer.
KINDS = ("string", "integer", "fraction", "boolean", "array", "object", "null")
_ALL_KINDS = frozenset(KINDS)
# Set to false, either of these keywords closes an object to undeclared properties.
CLOSING = ("additionalProperties", "unevaluatedProperties")
_KINDS_BY_CLASS = {str: "string", int: "integer", bool: "boolean", list: "array", dict: "object"}

Term: TypeAlias = "tuple[Node, ...]"
"""A term is a group of subschemas that a value must all satisfy."""


class Tag(NamedTuple):
    """The values of one property under which a branch is taken."""

    wire: str
    values: tuple[Any, ...]
    may_be_absent: bool


class Branch(NamedTuple):
    """One option of a choice: the subschemas that apply when it is taken."""

    nodes: Term
    tag: Tag | None = None


@dataclass(frozen=True, eq=False)
class Choice:
    """The branches of a keyword such as `oneOf` or `if`. A valid value satisfies at least one."""

    keyword: str
    owner: Node
    branches: tuple[Branch, ...]


class Node(SchemaNode):
    """A subschema, with the choices that it offers and the kinds of value that it accepts."""

    _kinds: frozenset[str] | None = None

    @property
    def definition_name(self) -> str | None:
        """The node's name under the root's `$defs`, or None if it is not a definition."""
        folder, _, name = self.pointer.rpartition("/")
        return name if folder == "#/$defs" else None

    @cached_property
    def accepts(self) -> Callable[[Any], bool]:
        """A function that returns whether a value is valid under this subschema.

        Rules without a `$ref` are compiled alone, which spares compiling the whole document.
        """
        lookup = self.tree.schema.lookup
        rules = without_prose(lookup(self.pointer))
        if isinstance(rules, dict) and rules.keys() - {"default"} == {"$ref"}:
            rules = without_prose(lookup(rules["$ref"]))
        text = json.dumps(rules)
        return super().accepts if '"$ref"' in text or '"$schema"' in text else _compiled(text)

    def subschemas(self) -> Iterator[tuple[tuple[Any, ...], Node]]:
        """Yield each subschema that this one holds directly, with the keys that lead to it."""
        for keyword, held in self.schema.items():
            if keyword in SCHEMA_KEYWORDS:
                yield (keyword,), self.at(keyword)
            elif keyword in SCHEMA_LIST_KEYWORDS or keyword in SCHEMA_MAP_KEYWORDS:
                for step in held if isinstance(held, dict) else range(len(held)):
                    yield (keyword, step), self.at(keyword, step)

    def references(self) -> list[Node]:
        """List the target of each `$ref` that is written within this subschema."""
        own = self.always[:1] if "$ref" in self.schema else ()
        return [*own, *(target for _, each in self.subschemas() for target in each.references())]

    def declares(self, name: str, subschema: Node) -> bool:
        """Return whether a subschema is the one that this node's `properties` gives a name."""
        return (
            name in self.schema.get("properties", ()) and self.at("properties", name) is subschema
        )

    @cached_property
    def choices(self) -> tuple[Choice, ...]:
        """The choices that this node's own keywords offer."""
        found = [
            Choice(keyword, self, tuple(Branch((each,)) for each in self.each(keyword)))
            for keyword in ("oneOf", "anyOf")
            if keyword in self.schema
        ]
        if "if" in self.schema:
            branches = Branch(self.under("if") + self.under("then")), Branch(self.under("else"))
            found.append(Choice("if", self, branches))
        found += (
            Choice("dependentSchemas", self, (Branch((each,)), Branch(())))
            for each in self.each("dependentSchemas")
        )
        return tuple(found)

    @property
    def kinds(self) -> frozenset[str]:
        """The kinds of value that the node may accept. It rejects every value of another kind."""
        if self._kinds is None:
            # A recursive schema reads this provisional value instead of recursing for ever.
            self._kinds = kinds = _ALL_KINDS
            for node in closure((self,)):
                kinds &= node._own_kinds()
                for choice in node.choices:
                    kinds &= frozenset().union(*(kinds_of(each.nodes) for each in choice.branches))
            self._kinds = kinds
        return self._kinds

    def _own_kinds(self) -> frozenset[str]:
        negated = self.schema.get("not", False)
        if self.is_false or negated in (True, {}):
            return frozenset()
        kinds = named_kinds(self.schema.get("type", KINDS))
        if isinstance(negated, dict) and negated.keys() == {"type"}:
            kinds -= named_kinds(negated["type"])
        return kinds if self.values is None else kinds & set(map(kind_of, self.values))


@lru_cache(maxsize=4096)
def _compiled(rules: str) -> Callable[[Any], bool]:
    """Compile a subschema from its JSON text, once for all the places that have the same rules."""
    return Schema({"allOf": [json.loads(rules)]}).validator("#").is_valid


class Tree(Graph[Node]):
    """The nodes of one bundled schema document."""

    def __init__(self, document: dict[str, Any]):
        super().__init__(Schema(document), Node)


def kind_of(value: Any) -> str:
    """Return which of `KINDS` a JSON value has."""
    if isinstance(value, float):
        return "integer" if value.is_integer() else "fraction"
    return _KINDS_BY_CLASS.get(type(value), "null")


def kinds_of(term: Term) -> frozenset[str]:
    """Return the kinds of value that may satisfy all the subschemas of a term."""
    kinds = _ALL_KINDS
    for node in term:
        kinds &= node.kinds
    return kinds


def named_kinds(types: str | Iterable[str]) -> frozenset[str]:
    """Return the kinds of value that the value of a `type` keyword allows."""
    named = frozenset([types] if isinstance(types, str) else types)
    return named - {"number"} | {"integer", "fraction"} if "number" in named else named
