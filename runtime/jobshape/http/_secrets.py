"""Finds the names of a schema's secrets."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

from jobshape.openapi import Node, root_of, within

Schema: TypeAlias = Mapping[str, Any]

REDACTED = "<redacted>"


class SecretNames:
    """The names of the properties that a schema marks `writeOnly`.

    A name that is secret anywhere counts as secret everywhere, so that no branch or condition has
    to be evaluated. The only cost is that a field of the same name is hidden too.
    """

    def __init__(self, schema: Schema):
        self._is_all_secret = _is_marked(root := root_of(schema))
        self._names = {
            name
            for node in within([root])
            for name in node.schema.get("properties", ())
            if _is_marked(node.at("properties", name))
        }

    def __contains__(self, name: object) -> bool:
        return self._is_all_secret or name in self._names

    def __bool__(self) -> bool:
        return self._is_all_secret or bool(self._names)

    def occur_in(self, text: str) -> bool:
        """Return whether text may give a value to one of the names."""
        return self._is_all_secret or any(name in text for name in self._names)


def _is_marked(node: Node) -> bool:
    return any(each.schema.get("writeOnly") for each in within([node], skip=["properties"]))
