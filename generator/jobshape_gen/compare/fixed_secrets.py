"""Keeps the values that `const` and `enum` give to secrets out of reports and the catalogue."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from typing import Any

from jobshape.codegen import REDACTED
from jsonschema_rs.canonical.json import to_string

from jobshape_gen.describe.nodes import Node, Tree, in_place, within
from jobshape_gen.description import SchemaDescription, has_secret
from jobshape_gen.secret_marks import is_secret


class FixedSecrets:
    """The values of `const` and `enum` that some schemas give only to secrets.

    A definition that is also used outside a secret keeps its values.
    """

    def __init__(self, *schemas: SchemaDescription):
        if not any(has_secret(each.shape, each.types) for each in schemas):
            schemas = ()  # Walking them would slow the commands down, and find nothing.
        roots = [Tree(dict(each.document)).root for each in schemas]
        public = _values_of(node for root in roots for node in _outside_secrets(root))
        self._hidden = {k: v for k, v in _values_of(within(roots)).items() if k not in public}

    @property
    def values(self) -> list[Any]:
        return list(self._hidden.values())

    def shown(self, value: Any, *, in_secret: bool) -> Any:
        """Return one value of a `const` or an `enum`, or what to show in its place."""
        is_hidden = in_secret or to_string(value) in self._hidden
        return REDACTED if is_hidden and value is not None else value

    def redacted(self, document: Mapping[str, Any]) -> dict[str, Any]:
        """Return a copy of a schema in which these values are replaced."""
        tree = Tree(deepcopy(dict(document)))
        waiting = [(tree.root, False)]
        for node, is_inside in waiting:  # This list grows as subschemas are reached.
            in_secret = is_inside or is_secret(node.schema)
            waiting += ((each, in_secret) for _, each in node.subschemas())
            if "const" in node.schema:
                node.schema["const"] = self.shown(node.schema["const"], in_secret=in_secret)
            if "enum" in node.schema:
                shown = (self.shown(each, in_secret=in_secret) for each in node.schema["enum"])
                node.schema["enum"] = list({to_string(each): each for each in shown}.values())
        return tree.schema.document


def _values_of(nodes: Iterable[Node]) -> dict[str, Any]:
    """Return the values that some subschemas list, by their JSON text."""
    return {to_string(each): each for node in nodes for each in node.values or ()}


def _outside_secrets(root: Node) -> Iterator[Node]:
    """Yield each subschema that applies to some value which is no part of a secret."""
    starts, seen = [root], {root}
    for start in starts:  # This list grows as members and items are reached.
        if _is_secret(start):
            continue
        together = in_place((start,))
        together += in_place(each for node in together for each in node.under("not"))
        yield from together
        inner = [(steps, each) for node in together for steps, each in node.subschemas()]
        # A condition may name a property that another subschema makes secret.
        secret = {steps for steps, each in inner if steps[0] == "properties" and _is_secret(each)}
        seen.update(each for steps, each in inner if each in together and steps[0] != "$defs")
        for steps, each in inner:
            if steps[0] != "$defs" and steps not in secret and each not in seen:
                seen.add(each)
                starts.append(each)


def _is_secret(node: Node) -> bool:
    return any(is_secret(each.schema) for each in in_place((node,)))
