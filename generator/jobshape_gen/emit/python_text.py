"""Formats users' text and values as Python source, escaped so that they cannot become code."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from jobshape_gen.emit.layout import (
    DATA_WIDTH,
    WIDTH,
    Code,
    Formatter,
    Group,
    normalized,
    prefixed,
    shares_lines,
    wrap,
)

lay_out = Formatter("    ", leading_bars=False)
lay_out_data = Formatter("    ", leading_bars=False, width=DATA_WIDTH)

_NaturalKey = tuple[tuple[str, int], ...]


def _escape(text: str) -> str:
    """Escape backslashes and unprintable characters for a Python string literal."""
    if text.isprintable():
        return text.replace("\\", "\\\\")
    return "".join(c if c.isprintable() and c != "\\" else ascii(c)[1:-1] for c in text)


@lru_cache(maxsize=4096)
def string(text: str) -> str:
    """Format text as a Python string literal."""
    if '"' in text and "'" not in text:
        return f"'{_escape(text)}'"
    return '"' + _escape(text).replace('"', '\\"') + '"'


def literal(value: Any, *, filled: bool = False) -> Code:
    """Format a JSON value or a tuple as a Python literal.

    With `filled`, short members share lines, except in a list or map of objects.
    """
    if isinstance(value, str):
        return string(value)
    if isinstance(value, list | tuple):
        items = [literal(each, filled=filled) for each in value]
        if isinstance(value, tuple) and len(items) == 1:
            return f"({items[0]},)"
        head, tail = "[]" if isinstance(value, list) else "()"
        return Group(head, items, tail, filled=filled and shares_lines(value))
    if isinstance(value, Mapping):
        members = (prefixed(f"{string(k)}: ", literal(v, filled=filled)) for k, v in value.items())
        return Group("{", members, "}", filled=filled and shares_lines(value.values()))
    return repr(value)


def call(function: str, *arguments: Code, **keywords: Code) -> Code:
    named = (prefixed(f"{name}=", value) for name, value in keywords.items())
    return Group(f"{function}(", [*arguments, *named], ")")


def import_statement(module: str, names: Sequence[str], indent: str = "") -> str:
    """Return the statement that imports these names, on one line if that fits."""
    line = f"{indent}from {module} import {', '.join(names)}"
    return (
        line
        if len(line) <= WIDTH
        else lay_out(Group(f"from {module} import (", names, ")"), indent)
    )


@lru_cache(maxsize=1024)
def natural_order(name: str) -> _NaturalKey:
    """Return a sort key that puts job2 before job10, as linters do when they sort imports."""
    runs = re.findall("([0-9]+)|(.)", name)
    return tuple(("0", int(digits)) if digits else (letter, 0) for digits, letter in runs)


def import_order(name: str, *, ignore_case: bool = False) -> tuple[bool, _NaturalKey]:
    """Return a sort key for the names in an import or in `__all__`, with constants first."""
    is_constant = len(name) > 1 and name.isupper()
    return not is_constant, natural_order(name.lower() if ignore_case else name)


def docstring(text: str | None, indent: str = "") -> str:
    """Format text as a wrapped docstring, or return an empty string if there is no text."""
    if not text:
        return ""
    lines = [_escape(line) for line in wrap(normalized(text), WIDTH - len(indent) - 3)]
    body = "\n".join(indent + line if line else "" for line in lines).strip()
    body = body.replace('"""', '\\"\\"\\"')
    if not body:
        return ""
    on_one_line = len(lines) == 1 and len(indent + body) + 6 <= WIDTH and not body.endswith('"')
    return f'{indent}"""{body}"""' if on_one_line else f'{indent}"""{body}\n{indent}"""'
