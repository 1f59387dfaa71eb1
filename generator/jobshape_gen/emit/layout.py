"""Formats generated code: on one line if it fits, and otherwise with one part on each line."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from typing import TypeAlias

WIDTH = 88

Code: TypeAlias = "str | Group | Union"


class Group:
    """A list of parts between an opening `head` and a closing `tail`, such as a call."""

    def __init__(
        self,
        head: str,
        parts: Iterable[Code],
        tail: str,
        *,
        spaced: bool = False,
        separator: str = ",",
    ):
        self.head, self.parts, self.tail = head, list(parts), tail
        self.spaced, self.separator = spaced, separator
        inside = f"{separator} ".join(map(str, self.parts))
        self._flat = f"{head} {inside} {tail}" if spaced and inside else f"{head}{inside}{tail}"

    def __str__(self) -> str:
        return self._flat


class Union:
    """A list of types joined by `|`, after an optional `head`."""

    def __init__(self, parts: Iterable[Code], head: str = ""):
        self.parts, self.head = list(parts), head
        self._flat = head + " | ".join(map(str, self.parts))

    def __str__(self) -> str:
        return self._flat


def one_of(parts: Iterable[Code]) -> Code:
    """Return the union of some types without duplicates, or the type itself if there is one."""
    unique = list({str(part): part for part in parts}.values())
    return unique[0] if len(unique) == 1 else Union(unique)


def prefixed(head: str, code: Code) -> Code:
    """Return the code with `head` put in front of its first line."""
    if isinstance(code, Group):
        return Group(
            head + code.head, code.parts, code.tail, spaced=code.spaced, separator=code.separator
        )
    return Union(code.parts, head + code.head) if isinstance(code, Union) else head + code


class Formatter:
    """Breaks code into lines in the style of one language.

    Args:
        step: One level of indentation.
        leading_bars: Whether the first member of a multi-line union also starts with `|`.
    """

    def __init__(self, step: str, *, leading_bars: bool):
        self._step, self._leading_bars = step, leading_bars

    def __call__(
        self, code: Code, indent: str = "", end: str = "", *, enclosed: bool = False
    ) -> str:
        """Format code at an indentation, followed by `end`.

        `enclosed` says that the code is already inside brackets, where Python lets a union span
        several lines.
        """
        if isinstance(code, str) or not code.parts or len(f"{indent}{code}{end}") <= WIDTH:
            return f"{indent}{code}{end}"
        inner = indent + self._step
        if isinstance(code, Group):
            # A trailing comma would turn the single index of `list[X]` into a tuple.
            is_lone_index = len(code.parts) == 1 and code.head[-2:-1].isalpha() and code.tail == "]"
            comma = "" if is_lone_index else code.separator
            parts = (self(part, inner, comma, enclosed=True) for part in code.parts)
            return "\n".join([indent + code.head, *parts, indent + code.tail + end])
        if self._leading_bars:
            lines = [
                self(prefixed("| ", part), inner if code.head else indent) for part in code.parts
            ]
            return "\n".join([indent + code.head.rstrip(), *lines] if code.head else lines) + end
        if not enclosed:
            bare = self(Union(code.parts), inner, enclosed=True)
            return f"{indent}{code.head}(\n{bare}\n{indent}){end}"
        first, *rest = code.parts
        parts = (self(part, indent) for part in (first, *(prefixed("| ", each) for each in rest)))
        return "\n".join(parts) + end


def wrap(text: str, width: int) -> list[str]:
    """Wrap long lines at spaces, keeping the text's own line breaks and indentation."""
    lines = []
    for line in text.split("\n"):
        indent = line[: len(line) - len(line.lstrip())]
        wrapped = (
            [line.rstrip()]
            if len(line) <= width
            else textwrap.wrap(
                line,
                width,
                subsequent_indent=indent[:20],
                break_long_words=False,
                break_on_hyphens=False,
            )
        )
        lines += wrapped or [""]
    return lines


def normalized(text: str | None) -> str:
    """Strip a description, convert its line endings to LF and expand its tabs."""
    return (text or "").replace("\r\n", "\n").replace("\r", "\n").expandtabs(4).strip()
