"""Applies a derived upgrade, which renames properties and converts shared definitions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

from jobshape._job import Job, UpgradeRule
from jobshape.model import Model
from jobshape.model._corrections import uncorrected
from jobshape.model._errors import Path
from jobshape.model._nodes import Graph, Node, for_member, in_place

Convert = Callable[[tuple[str, int], Any], Any]


class NameTaken(Exception):
    """An object has an undeclared property under the name that another one is to get."""


class Rewriter:
    """Rewrites one value by the rules of a derived upgrade, innermost parts first.

    Args:
        places: The rules for each place in the value.
        model: The value's class in the previous version.
        convert: A function that converts a value of a shared definition from one of its versions.

    Attributes:
        renamed: The new names in each object that had any, by the object's old path.
        converted: The old path of each value that was converted.
    """

    def __init__(
        self, places: Sequence[Sequence[UpgradeRule]], model: type[Model], convert: Convert
    ):
        self._places, self._convert = places, convert
        self._graph = Graph(model.__schema__.schema, Node)
        self.renamed: dict[Path, dict[str, str]] = {}
        self.converted: set[Path] = set()

    def __call__(self, value: Any) -> Any:
        """Return the rewritten value, which may share parts with the given one."""
        if not self._places:
            return value
        with uncorrected(not self._graph.root.accepts(value)):
            return self._rewrite(value, (self._graph.root,), [0], ())

    def declares(self, path: Path, name: str) -> bool:
        """Return whether the previous version's schema declares a property at this very path."""
        holders = in_place(reduce(for_member, path, [self._graph.root]))
        return any(name in each.schema.get("properties", ()) for each in holders)

    def _rewrite(self, value: Any, nodes: Sequence[Node], places: list[int], path: Path) -> Any:
        rules = [rule for n in places for rule in self._places[n] if self._applies(rule, value)]

        def below(key: str | int, member: Any) -> Any:
            own = for_member(nodes, key)
            found = (rule.get("inside", {}).get(node.pointer) for rule in rules for node in own)
            inner = sorted({each for each in found if each is not None})
            return self._rewrite(member, own, inner, (*path, key)) if inner else member

        if isinstance(value, list):
            value = [below(i, each) for i, each in enumerate(value)]
        elif isinstance(value, dict):
            names = {k: v for rule in rules[::-1] for k, v in rule.get("rename", {}).items()}
            members: dict[str, Any] = {}
            for key, each in value.items():
                name = names.get(key, str(key))
                if name in members:
                    raise NameTaken(name)
                members[name] = below(key, each)
            value, self.renamed[path] = members, names
        for conversion in dict.fromkeys(rule["convert"] for rule in rules if "convert" in rule):
            value = self._convert(conversion, value)
            self.converted.add(path)
        return value

    def _applies(self, rule: UpgradeRule, value: Any) -> bool:
        node = self._graph.node
        return all(node(each).accepts(value) for each in rule.get("when", ())) and not any(
            node(each).accepts(value) for each in rule.get("unless", ())
        )


def earlier_names(versions: Sequence[Job[Any, Any]], name: str) -> Iterator[tuple[int, str]]:
    """Yield each version with the name that a top-level property of the last one has in it.

    This stops at a version in which the name is another property's, or depends on the input.
    """
    for version in reversed(versions):
        yield version.version, name
        rules = (each for place in version.input_upgrade[:1] for each in place)
        involved = [
            (old, new, bool(rule.keys() & {"when", "unless"}))
            for rule in rules
            for old, new in rule.get("rename", {}).items()
            if name in (old, new)
        ]
        before = [old for old, new, _ in involved if new == name]
        if involved and (not before or any(is_conditional for *_, is_conditional in involved)):
            return
        name = before[0] if before else name
