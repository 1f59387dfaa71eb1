"""Formats JSON for people to read: a value that fits stays on one line, and small ones share it."""

from __future__ import annotations

import json
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from jobshape_gen.emit.layout import fill

_STEP = "  "
one_line = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


class Paragraphs(list[Any]):
    """The parts of one array or one object, to be written with blank lines between them.

    Git merges changes to two parts only if an unchanged line separates them, so an empty part has
    its blank line too. No member of a part is split across lines.
    """


@dataclass(frozen=True)
class JsonFormatter:
    """Turns JSON values into the text of a file.

    Attributes:
        width: The most characters on a line that can be split.
        open_depth: Objects that are nested no deeper than this are split even if they would fit.
        joined: The keys that open on the same line as their object, if they come last in it.
    """

    width: int
    open_depth: int = 0
    joined: Container[str] = ()

    def __call__(self, value: Any) -> str:
        return self._format("", value, "", 0) + "\n"

    def _format(self, head: str, value: Any, indent: str, depth: int) -> str:
        """Return a value's lines, after `head`. The first line is not indented."""
        if not value or not isinstance(value, dict | list):
            return head + one_line(value)
        inner = indent + _STEP
        if isinstance(value, Paragraphs):
            opening, closing = "{}" if isinstance(value[0], dict) else "[]"
            parts = (fill(_members(each), inner, self.width) for each in value)
            body = "\n".join(line for part in parts for line in (*part, ""))
            return f"{head}{opening}\n{body.rstrip().removesuffix(',')}\n{indent}{closing}"
        if depth > self.open_depth or (depth and isinstance(value, list)):
            line = head + one_line(value)
            if len(indent) + len(line) < self.width:  # A comma may follow.
                return line
        if isinstance(value, list):
            members = [("", each) for each in value]
        else:
            members = [(f"{one_line(key)}: ", each) for key, each in value.items()]
            *first, last = value
            if last in self.joined and len(first) < 2 and isinstance(value[last], dict):
                before = "".join(f"{key}{one_line(each)}, " for key, each in members[:-1])
                if len(indent + head + before + members[-1][0]) < self.width:
                    opening = f"{head}{{{before}{members[-1][0]}"
                    return self._format(opening, value[last], indent, depth + 1) + "}"
        lines: list[str] = []
        for shares_lines, run in groupby(members, _is_small):
            texts = [self._format(key, each, inner, depth + 1) + "," for key, each in run]
            is_filled = shares_lines and depth > 0
            lines += fill(texts, inner, self.width) if is_filled else (inner + t for t in texts)
        opening, closing = "[]" if isinstance(value, list) else "{}"
        return f"{head}{opening}\n" + "\n".join(lines)[:-1] + f"\n{indent}{closing}"


def _members(container: Mapping[str, Any] | list[Any]) -> Iterator[str]:
    if isinstance(container, list):
        return (f"{_item(each)}," for each in container)
    return (f"{one_line(key)}: {one_line(each)}," for key, each in container.items())


def _item(value: Any) -> str:
    """Format an item of a list. Most are references, and text is far quicker than an object."""
    if isinstance(value, dict) and len(value) == 1 and "$ref" in value:
        return f'{{"$ref": {one_line(value["$ref"])}}}'
    return one_line(value)


def _is_small(member: tuple[str, Any]) -> bool:
    """Return whether a member can share a line: it holds no object, or is a listed reference."""
    key, value = member
    if isinstance(value, dict):
        return not key and value.keys() == {"$ref"}
    return not isinstance(value, list) or not any(isinstance(each, dict) for each in value)
