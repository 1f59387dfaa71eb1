"""Formats generated code: on one line if it fits, and otherwise with one part on each line."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from typing import TypeAlias

WIDTH = 88
DATA_WIDTH = 120  # For schemas and lists of columns, which are looked up rather than read.

Code: TypeAlias = "str | Group | Union"


class Group:
    """A list of parts between an opening `head` and a closing `tail`, such as a call.

    If a `filled` group needs several lines, each line takes as many parts as fit.
    """

    def __init__(
        self,
        head: str,
        parts: Iterable[Code],
        tail: str,
        *,
        spaced: bool = False,
        separator: str = ",",
        filled: bool = False,
    ):
        self.head, self.parts, self.tail = head, list(parts), tail
        self.spaced, self.separator, self.filled = spaced, separator, filled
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
    if isinstance(code, str):
        return head + code
    copy = object.__new__(type(code))  # Calling the class would join all the parts again.
    copy.__dict__ = {**vars(code), "head": head + code.head, "_flat": head + code._flat}
    return copy


def shares_lines(members: Iterable[object]) -> bool:
    """Return whether JSON values may share lines. Objects, such as properties, each have one."""
    return not all(isinstance(each, dict) for each in members)


def fill(parts: Iterable[str], indent: str, width: int) -> list[str]:
    """Put as many parts on each line as fit. A part of several lines shares none of them."""
    lines: list[str] = []
    for part in parts:
        if lines and len(lines[-1]) + len(part) < width and "\n" not in lines[-1] + part:
            lines[-1] += f" {part}"
        else:
            lines.append(indent + part)
    return lines


class Formatter:
    """Breaks code into lines in the style of one language.

    Args:
        step: One level of indentation.
        leading_bars: Whether the first member of a multi-line union also starts with `|`.
        width: The most characters on a line that can be split.
    """

    def __init__(self, step: str, *, leading_bars: bool, width: int = WIDTH):
        self._step, self._leading_bars, self._width = step, leading_bars, width

    def __call__(
        self, code: Code, indent: str = "", end: str = "", *, enclosed: bool = False
    ) -> str:
        """Format code at an indentation, followed by `end`.

        `enclosed` says that the code is already inside brackets, where Python lets a union span
        several lines.
        """
        line = f"{indent}{code}{end}"
        if len(line) <= self._width or isinstance(code, str) or not code.parts:
            return line
        inner = indent + self._step
        if isinstance(code, Group):
            # A trailing comma would turn the single index of `list[X]` into a tuple.
            is_lone_index = len(code.parts) == 1 and code.head[-2:-1].isalpha() and code.tail == "]"
            comma = "" if is_lone_index else code.separator
            lines = [self(part, inner, comma, enclosed=True) for part in code.parts]
            if code.filled:
                lines = fill((each.removeprefix(inner) for each in lines), inner, self._width)
            return "\n".join([indent + code.head, *lines, indent + code.tail + end])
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
