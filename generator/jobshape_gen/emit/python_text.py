"""Users' text and values as Python source, in which they stay text."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from jobshape_gen.emit.layout import WIDTH, Code, Group, Layout, after, prose, wrap

lay_out = Layout("    ", leading_bars=False)


def _escape(text: str) -> str:
    """Backslashes, and whatever a reader could not see or a terminal would act on."""
    if text.isprintable():
        return text.replace("\\", "\\\\")
    return "".join(c if c.isprintable() and c != "\\" else ascii(c)[1:-1] for c in text)


def string(text: str) -> str:
    if '"' in text and "'" not in text:
        return f"'{_escape(text)}'"
    return '"' + _escape(text).replace('"', '\\"') + '"'


def literal(value: Any) -> Code:
    if isinstance(value, str):
        return string(value)
    if isinstance(value, Mapping):
        return Group("{", (after(f"{string(k)}: ", literal(v)) for k, v in value.items()), "}")
    if isinstance(value, list):
        return Group("[", map(literal, value), "]")
    if isinstance(value, tuple):
        return (
            Group("(", map(literal, value), ")") if len(value) != 1 else f"({literal(value[0])},)"
        )
    return repr(value)


def call(function: str, *arguments: Code, **keywords: Code) -> Code:
    named = (after(f"{name}=", value) for name, value in keywords.items())
    return Group(f"{function}(", [*arguments, *named], ")")


def docstring(text: str | None, indent: str = "") -> str:
    """Empty if there is nothing to say."""
    lines = [_escape(line) for line in wrap(prose(text), WIDTH - len(indent) - 3)]
    body = "\n".join(indent + line if line else "" for line in lines).strip()
    body = body.replace('"""', '\\"\\"\\"')
    if not body:
        return ""
    on_one_line = len(lines) == 1 and len(indent + body) + 6 <= WIDTH and not body.endswith('"')
    return f'{indent}"""{body}"""' if on_one_line else f'{indent}"""{body}\n{indent}"""'
