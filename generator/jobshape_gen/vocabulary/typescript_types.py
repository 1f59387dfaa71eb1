"""Reads the declarations of a generated types.ts."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

_STRING = r'"(?:[^"\\]|\\.)*"'
_TOKEN = re.compile(rf"{_STRING}|/\*\*.*?\*/|//[^\n]*|\.\.\.|[\w$.+-]+|\S", re.DOTALL)
_NAMES = {"unknown": "any", "true": "boolean", "false": "boolean"}


class Property(NamedTuple):
    required: bool
    type: list[str]  # The type, as a list of tokens.


class Declarations:
    """The object types and aliases that a types.ts exports, parsed into tokens.

    `imported` has the shared declarations, which these may refer to.
    """

    def __init__(self, source: str, imported: Declarations | None = None):
        self._imported = imported
        self.objects: dict[str, dict[str, Property]] = {}
        self.aliases: dict[str, list[str]] = {}
        # For each object type, the members that each of its cases narrows.
        self.cases: dict[str, list[list[str]]] = {}
        source = source.partition("\nexport const ")[0]
        for declaration in re.split(r"^export (?!type {)", source, flags=re.MULTILINE)[1:]:
            _, name, *tokens = (t for t in _TOKEN.findall(declaration) if t[:2] not in ("/*", "//"))
            body = tokens[1:] if tokens[0] == "=" else tokens
            if tokens[0] == "=" and "&" not in next(_split(body, ";")):
                self.aliases[name] = body[:-1]
                continue
            groups = list(_split(next(_split(body, ";")), "&"))[1:]
            self.cases[name] = [case for group in groups for case in _split(group[1:-1], "|")]
            members = (
                each for each in _split(next(_split(body, "&"))[1:-1], ";") if each[0] != "["
            )
            self.objects[name] = {
                _unquote(key): Property(rest[0] != "?", rest[rest.index(":") + 1 :])
                for key, *rest in members
            }

    def kinds(self, tokens: list[str]) -> set[str]:
        """Return the kinds of JSON value that a TypeScript type allows."""
        found = set()
        for first, *rest in _split(tokens, "|"):
            if first in ("never", "Object") and rest[1:2] != ["]"]:
                continue
            if rest[-1:] == ["]"]:
                found.add("array")
            elif first in self.aliases:
                found |= self.kinds(self.aliases[first])
            elif first == "{" or first in self.objects:
                found.add("object")
            elif (shared := self._imported) and (
                first in shared.aliases or first in shared.objects
            ):
                found |= shared.kinds([first])
            elif first[0] in '"-0123456789':
                found.add("string" if first[0] == '"' else "number")
            else:
                found.add(_NAMES.get(first, first))
        return found


def show(tokens: list[str]) -> str:
    """Format a type's tokens on one line, however the file wrapped them."""
    spaced = {"|": " | ", ",": ", ", ":": ": ", ";": "; ", "{": "{ ", "}": " }"}
    return "".join(
        spaced.get(token, token)
        for before, token, following in zip([":", *tokens], tokens, [*tokens[1:], ""], strict=False)
        if not (token in ",;" and following in ("]", "}"))
        and not (token == "|" and before in ":[,")
    )


def _split(tokens: list[str], separator: str) -> Iterator[list[str]]:
    """Split tokens at each separator that is outside all brackets."""
    depth, part = 0, list[str]()
    for token in tokens:
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if token != separator or depth:
            part.append(token)
        elif part:
            yield part
            part = []
    if part:
        yield part


def _unquote(key: str) -> str:
    def as_json(escape: re.Match[str]) -> str:
        return chr(int(escape[1], 16)) if escape[1] else escape[0]

    return str(json.loads(re.sub(r"\\u\{(\w+)\}|\\.", as_json, key))) if key[0] == '"' else key
