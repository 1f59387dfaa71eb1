"""Writes out the rules of a schema that its types do not show, each in one place."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from jobshape.codegen import RESULT, SHARED_NAME, without_prose

from jobshape_gen.describe.nodes import CLOSING, Node, Term, Tree, closure
from jobshape_gen.description import TYPED_FORMATS
from jobshape_gen.x_patterns import RULE

_NOT_RULES = frozenset({"$defs", "$schema", "default", "writeOnly"})
_X_TYPE_KEYWORDS = frozenset({"x-type", "x-digits", "x-places", "x-sign"})
# A type also shows the types of the values under these keywords.
_TYPED_MEMBERS = ("additionalProperties", "items", "prefixItems")


class _Type(NamedTuple):
    """The type that stands beside some rules, so that they need not repeat it."""

    text: str
    is_python: bool = True  # Unlike Python, TypeScript has no types for integers or formats.


_A_CLASS = _Type("")


class Rules:
    """The rules of one schema document, divided among the rows of its classes and its definitions.

    What a class inherits from a shared definition is left to that definition's own rows.

    Args:
        document: The generated schema of a job, or of the shared definitions.
        classes: The name of each class of this document, with the pointers of its subschemas.
        result: The name of the result's type, if the document is that of a result's holder.
        with_shared: Whether to list the shared definitions too, as they have no snapshot.
    """

    def __init__(
        self,
        document: Mapping[str, Any],
        classes: Mapping[str, Iterable[str]],
        result: str | None = None,
        *,
        with_shared: bool = False,
    ):
        self._root = root = Tree(dict(document)).root
        definitions = {str(each.definition_name): each for each in root.each("$defs")}
        self._imported = {
            each: each.schema[SHARED_NAME]
            for each in root.each("$defs")
            if SHARED_NAME in each.schema and not with_shared
        }
        is_library = root.schema.keys() <= {"$defs", "$schema"}
        self._atoms: dict[str, Term] = {}
        self._own_atoms: dict[str, Term] = {}
        self._class_names: dict[Node, str] = {}
        self._sole_declarers: set[Node] = set()
        for name, pointers in classes.items():
            nodes = tuple(map(root.tree.node, pointers))
            self._atoms[name] = atoms = closure(nodes)
            home = definitions.get(name) or self._home(nodes[-1])
            self._own_atoms[name] = tuple(
                each
                for each in atoms
                if (
                    self._home(each) is home
                    if is_library
                    else self._home(each) not in self._imported
                )
            )
            if name not in definitions:
                self._class_names[nodes[-1]] = name
            if len(declarers := [each for each in atoms if "properties" in each.schema]) == 1:
                self._sole_declarers.update(declarers)
        if result:
            self._class_names[root.at("properties", RESULT).always[0]] = result
        self._in_rows = {atom for atoms in self._own_atoms.values() for atom in atoms}

    def _home(self, node: Node) -> Node:
        """Return the definition that a subschema is written in, or else the root."""
        is_defined = node.pointer.startswith("#/$defs/")
        return node.tree.node("/".join(node.pointer.split("/")[:3])) if is_defined else self._root

    def is_only_inherited(self, name: str, wire: str) -> bool:
        """Return whether a class takes a field from a shared definition, and adds nothing to it."""
        own = self._own_atoms[name]
        mentions = {
            each
            for each in self._atoms[name]
            if wire in each.schema.get("properties", ()) or wire in each.schema.get("required", ())
        }
        return bool(mentions) and mentions.isdisjoint(own) and not any(each.maybe for each in own)

    def of_field(self, name: str, wire: str, python: str) -> str:
        """Return the rules of a class's field, whose Python type is written as `python`."""
        return "; ".join(", ".join(each) for each in self.groups_of(name, wire, python) if each)

    def groups_of(self, name: str, wire: str, python: str) -> list[list[str]]:
        """List the rules that each subschema gives a class's field."""
        atoms = (e for e in self._own_atoms[name] if wire in e.schema.get("properties", ()))
        return [self._list(each.at("properties", wire), _Type(python)) for each in atoms]

    def of_definitions(self, aliases: Mapping[str, str]) -> Iterator[tuple[str, list[str]]]:
        """Yield the name and the other rules of the root, and of each definition of its own.

        `aliases` has the TypeScript type of each alias, which stands beside its rules.
        """
        for node in (self._root, *sorted(self._root.each("$defs"), key=lambda each: each.pointer)):
            name = self._class_names.get(node) or node.definition_name or ""
            beside = _A_CLASS if node in self._in_rows else None
            if name in aliases:
                beside = _Type(aliases[name], is_python=False)
            if node not in self._imported:
                yield name, self._list(node, beside)

    def _list(self, node: Node, beside: _Type | None) -> list[str]:
        """List a subschema's rules, apart from those that the type `beside` them shows."""
        if node.is_false:
            return ["never"]
        keywords = without_prose(node.schema).keys() - _NOT_RULES
        if any(RULE in each.schema for each in (node, *node.each("allOf"))):
            # These keywords say in a few words what the patterns that they were expanded to say.
            keywords |= node.schema.keys() & _X_TYPE_KEYWORDS
            keywords -= {"pattern"} if RULE in node.schema else set()
        values = ((keyword, self._value(node, keyword, beside)) for keyword in sorted(keywords))
        rules = [v if k == "$ref" else f"{k} {v}" for k, v in values if v is not None]
        is_untyped = beside is _A_CLASS and "type" not in node.schema and len(node.kinds) > 1
        return rules + ["no type"] * (is_untyped and node.pointer != "#")

    def _value(self, node: Node, keyword: str, beside: _Type | None) -> str | None:
        """Write one keyword's value, or return None if something else in the snapshot shows it."""
        value = node.schema[keyword]
        if keyword == "$ref":
            target = node.always[0]
            name = (
                self._imported.get(target)
                or self._class_names.get(target)
                or target.definition_name
            )
            return None if beside and name in re.findall(r"\w+", beside.text) else name
        if beside and _shows(beside, node, keyword):
            return None
        if node in self._in_rows and keyword in ("additionalProperties", "properties", "required"):
            # Where several subschemas declare properties, it matters which of them is closed.
            is_plain = node in self._sole_declarers or node.schema.keys().isdisjoint(CLOSING)
            if keyword == "properties" and not is_plain:
                return _json(sorted(value))
            if keyword != "additionalProperties" or (value is False and is_plain):
                return None
        inner = {steps[1:]: each for steps, each in node.subschemas() if steps[0] == keyword}
        if not inner:
            return _json(sorted(value) if keyword == "required" else value)
        # A map's type merges its `patternProperties`, so it cannot stand in for their rules.
        is_typed = keyword in _TYPED_MEMBERS and "patternProperties" not in node.schema
        within = beside if is_typed else None
        texts = {
            steps: self._nested(each, within)
            for steps, each in inner.items()
            if each.schema.keys() != {"pattern", RULE}
        }
        if not texts or (within and set(texts.values()) == {"{}"}):
            return None
        if isinstance(value, list):
            return f"[{', '.join(texts.values())}]"
        return (
            texts.get(())
            or "{" + ", ".join(f"{_json(k)}: {texts[k,]}" for k in sorted(value)) + "}"
        )

    def _nested(self, node: Node, beside: _Type | None) -> str:
        if node.is_false:
            return "false"
        name = self._class_names.get(node)
        text = ", ".join(self._list(node, _A_CLASS if name else beside))
        if name and (text or not beside):
            return f"{name} {{{text}}}" if text else name
        is_reference = without_prose(node.schema).keys() == {"$ref"}
        return text if text and is_reference else f"{{{text}}}"


def _shows(beside: _Type, node: Node, keyword: str) -> bool:
    """Return whether a type says all that one of a subschema's keywords says."""
    value = node.schema[keyword]
    if keyword in ("const", "enum"):
        return all(
            isinstance(each, str) and _json(each) in beside.text for each in node.values or [0]
        )
    if keyword == "type" and beside is _A_CLASS:
        return bool(value == "object")
    if keyword == "type":
        return beside.is_python or ("integer" not in value and "number" not in value)
    has_own_type = keyword == "x-type" or (keyword == "format" and value in TYPED_FORMATS)
    return has_own_type and beside.is_python and beside is not _A_CLASS


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)
