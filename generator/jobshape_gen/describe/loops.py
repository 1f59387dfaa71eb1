"""Rewrites a schema so that no subschema is applied to a value while it is already being applied.

`Base: oneOf [Sms]` with `Sms: allOf [Base]` is such a loop. Our validator takes a reference that
comes round again as satisfied, but most others recurse until their stack overflows.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jobshape_gen.describe.nodes import Tree
from jobshape_gen.names import numbered

_MAX_COPIES = 1000
_UNEVALUATED = {"unevaluatedItems", "unevaluatedProperties"}


class UnbreakableLoop(Exception):
    """A loop through the definition at `pointer` has no equivalent of a reasonable size."""

    def __init__(self, pointer: str):
        self.pointer = pointer


class Loops:
    """The loops of one bundled schema.

    Attributes:
        members: The pointers of the definitions that are part of a loop.
    """

    def __init__(self, tree: Tree):
        self._schema = tree.schema
        definitions = tree.root.schema.get("$defs", {})
        self._names = set(definitions)
        self._targets: dict[str, list[str]] = {}
        self._uses_unevaluated: set[str] = set()
        for pointer in ("#", *(f"#/$defs/{name}" for name in definitions)):
            self._survey(pointer)
        self.members = {each for each in self._targets if each in self._reached(each, frozenset())}
        self._copies: dict[tuple[str, frozenset[str]], str] = {}
        self._added: dict[str, Any] = {}

    def _survey(self, pointer: str) -> None:
        targets = self._targets[pointer] = []

        def note(schema: dict[str, Any]) -> dict[str, Any]:
            if "$ref" in schema:
                targets.append(schema["$ref"])
            if schema.keys() & _UNEVALUATED:
                self._uses_unevaluated.add(pointer)
            return schema

        _rewrite_in_place(self._schema.lookup(pointer), note)

    def _reached(self, start: str, stops: frozenset[str]) -> set[str]:
        """Return the definitions that `start` applies to its own value, up to any in `stops`."""
        found, waiting = set(), list(self._targets[start])
        while waiting:
            if (pointer := waiting.pop()) not in found:
                found.add(pointer)
                waiting += () if pointer in stops else self._targets.get(pointer, ())
        return found

    def removed(self) -> dict[str, Any]:
        """Return an equivalent document without loops, in which every pointer still exists.

        Raises:
            UnbreakableLoop: The loops are too tangled, or `unevaluatedProperties` depends on one.
        """
        if tangled := self.members & self._uses_unevaluated:
            raise UnbreakableLoop(min(tangled))
        if not self.members:
            return self._schema.document
        unrolled = {each: self._unrolled(each, frozenset()) for each in sorted(self.members)}
        document: dict[str, Any] = unrolled.get("#", self._schema.document)
        definitions = {
            name: unrolled.get(f"#/$defs/{name}", each)
            for name, each in document.get("$defs", {}).items()
        }
        return document | ({"$defs": definitions | self._added} if definitions else {})

    def _unrolled(self, pointer: str, entered: frozenset[str]) -> Any:
        """Copy a definition as it applies while those in `entered` are already being applied."""
        entered |= {pointer}

        def redirect(schema: dict[str, Any]) -> dict[str, Any]:
            if schema.get("$ref") in entered:
                del schema["$ref"]
            elif schema.get("$ref") in self.members:
                schema["$ref"] = self._copy(schema["$ref"], entered)
            return schema

        return _rewrite_in_place(self._schema.lookup(pointer), redirect)

    def _copy(self, pointer: str, entered: frozenset[str]) -> str:
        """Return the pointer of a copy of a definition that does not lead back into `entered`."""
        entered &= self._reached(pointer, entered)
        if not entered:
            return pointer
        if (pointer, entered) not in self._copies:
            if len(self._copies) >= _MAX_COPIES:
                raise UnbreakableLoop(pointer)
            wanted = f"{_name(pointer)}In{_name(min(entered))}"
            self._names.add(name := numbered(wanted, self._names.__contains__))
            self._copies[pointer, entered] = f"#/$defs/{name}"
            copy = self._unrolled(pointer, entered)
            self._added[name] = {k: v for k, v in copy.items() if k not in ("$defs", "$schema")}
        return self._copies[pointer, entered]


def _name(pointer: str) -> str:
    return "Root" if pointer == "#" else pointer.rpartition("/")[2]


def _rewrite_in_place(schema: Any, change: Callable[[dict[str, Any]], dict[str, Any]]) -> Any:
    """Pass a copy of a schema, and of each subschema for the same value, through `change`."""
    if not isinstance(schema, dict):
        return schema
    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in ("not", "if", "then", "else"):
            copy[keyword] = _rewrite_in_place(value, change)
        elif keyword in ("allOf", "anyOf", "oneOf"):
            copy[keyword] = [_rewrite_in_place(each, change) for each in value]
        elif keyword == "dependentSchemas":
            copy[keyword] = {name: _rewrite_in_place(each, change) for name, each in value.items()}
    return change(copy)
