"""Writes Markdown in which text from a user's schemas stays text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from jobshape_gen.diagnostics import printable


def code(text: str) -> str:
    """Format text as a code span, whatever backticks it contains."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    gap = " " * ("`" in text)
    return f"{fence}{gap}{printable(text)}{gap}{fence}" if text else ""


def escape(text: str) -> str:
    """Put in a code span each word that Markdown could read as markup, a link or a mention."""
    plain = r"\(?(?!www\.)[A-Za-z0-9][A-Za-z0-9_'.-]*[),;:]*"
    found = re.findall(r'"(?:[^"\\]|\\.)*"(?!\S)|\S+', printable(text))
    return " ".join(word if re.fullmatch(plain, word) else code(word) for word in found)


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Lay out cells that are already Markdown as a table."""
    every = [heading, ["---"] * len(heading), *rows]
    escaped = ([cell.replace("|", "\\|") for cell in row] for row in every)
    return "\n".join(f"| {' | '.join(row)} |" for row in escaped)
