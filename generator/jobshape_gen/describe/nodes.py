"""A bundled schema as a graph of subschemas, and what each says about a value's kind."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from jobshape.model._schema import Schema, matcher, pointer_below

# Every JSON value has exactly one of these. A fraction is a number that is no integer.
KINDS = ("string", "integer", "fraction", "boolean", "array", "object", "null")
_KINDS_BY_CLASS = {str: "string", int: "integer", bool: "boolean", list: "array", dict: "object"}

Term: TypeAlias = "tuple[Node, ...]"
"""Subschemas that all hold."""


class Tag(NamedTuple):
    """The values of one property under which a branch is taken."""

    wire: str
    values: tuple[Any, ...]
    may_be_absent: bool


class Branch(NamedTuple):
    nodes: Term
    tag: Tag | None = None


@dataclass(frozen=True, eq=False)
class Choice:
    """At least one of the branches holds."""

    keyword: str
    owner: Node
    branches: tuple[Branch, ...]


class Tree:
    def __init__(self, document: dict[str, Any]):
        self.schema = Schema(document)
        self._nodes: dict[str, Node] = {}
        self.root = self.node("#")

    def node(self, pointer: str) -> Node:
        if pointer not in self._nodes:
            self._nodes[pointer] = Node(self, pointer, self.schema.lookup(pointer))
        return self._nodes[pointer]


class Node:
    def __init__(self, tree: Tree, pointer: str, schema: dict[str, Any] | bool):
        self.tree, self.pointer = tree, pointer
        self.is_false = schema is False
        self.schema = schema if isinstance(schema, dict) else {}
        self._kinds: frozenset[str] | None = None

    @property
    def definition_name(self) -> str | None:
        folder, _, name = self.pointer.rpartition("/")
        return name if folder == "#/$defs" else None

    def at(self, *steps: str | int) -> Node:
        return self.tree.node(pointer_below(self.pointer, *steps))

    def under(self, keyword: str) -> Term:
        """The one subschema of a keyword, if it is there."""
        return (self.at(keyword),) if keyword in self.schema else ()

    def each(self, keyword: str) -> Term:
        """The subschemas of a keyword that holds a list or a map of them."""
        held = self.schema.get(keyword, ())
        return tuple(
            self.at(keyword, s) for s in (held if isinstance(held, dict) else range(len(held)))
        )

    def accepts(self, value: Any) -> bool:
        return self.tree.schema.validator(self.pointer).is_valid(value)

    @cached_property
    def always(self) -> Term:
        """The subschemas that hold whenever this one does."""
        target = (self.tree.node(self.schema["$ref"]),) if "$ref" in self.schema else ()
        return target + self.each("allOf")

    @cached_property
    def choices(self) -> tuple[Choice, ...]:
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

    @cached_property
    def maybe(self) -> Term:
        """The subschemas that hold only for some values."""
        return tuple(
            n for choice in self.choices for branch in choice.branches for n in branch.nodes
        )

    @property
    def values(self) -> list[Any] | None:
        return [self.schema["const"]] if "const" in self.schema else self.schema.get("enum")

    @property
    def kinds(self) -> frozenset[str]:
        """At least the kinds of value that this accepts."""
        if self._kinds is None:
            self._kinds = kinds = frozenset(KINDS)  # What a schema that reaches itself reads.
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
        kinds = _named_kinds(self.schema.get("type", KINDS))
        if isinstance(negated, dict) and negated.keys() == {"type"}:
            kinds -= _named_kinds(negated["type"])
        return kinds if self.values is None else kinds & set(map(kind_of, self.values))

    def for_property(self, name: str) -> Term:
        """Those of its own subschemas that apply to a property."""
        found: Term = ()
        if name in self.schema.get("properties", ()):
            found += (self.at("properties", name),)
        for pattern in self.schema.get("patternProperties", ()):
            if matcher(pattern).is_valid(name):
                found += (self.at("patternProperties", pattern),)
        return found or self.under("additionalProperties")


def kind_of(value: Any) -> str:
    if isinstance(value, float):
        return "integer" if value.is_integer() else "fraction"
    return _KINDS_BY_CLASS.get(type(value), "null")


def kinds_of(term: Term) -> frozenset[str]:
    return frozenset(KINDS).intersection(*(node.kinds for node in term))


def closure(term: Iterable[Node]) -> Term:
    """The nodes, and all that `$ref` and `allOf` add to them, outermost first."""
    return tuple(_reach(term, conditional=False))


def in_place(term: Iterable[Node]) -> Term:
    """Every subschema that can apply to the same value as these."""
    return tuple(_reach(term, conditional=True))


def _reach(term: Iterable[Node], *, conditional: bool) -> Iterator[Node]:
    seen, waiting = set(), list(term)[::-1]
    while waiting:
        node = waiting.pop()
        if node not in seen:
            seen.add(node)
            yield node
            waiting += reversed(node.always + node.maybe if conditional else node.always)


def annotation(term: Term, keyword: str) -> Any:
    """The one nearest to the place of use."""
    return next((node.schema[keyword] for node in closure(term) if keyword in node.schema), None)


def _named_kinds(types: str | Iterable[str]) -> frozenset[str]:
    named = frozenset([types] if isinstance(types, str) else types)
    return named - {"number"} | {"integer", "fraction"} if "number" in named else named
