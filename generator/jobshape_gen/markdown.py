"""Writes Markdown, with users' text escaped so that GitHub and MkDocs show it as it is.

The two disagree on backslashes in code spans and before some characters, so those get entities.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from jobshape_gen.diagnostics import printable

_BACKSLASHED = "\\`*_[]#{}"
_MARKUP = re.compile(
    r"[\\`*\[\]#{}<>&|~$^]"
    r"|(?<![^\W_])_|_(?![^\W_])"  # An underscore inside a word is plain.
    r"|:(?=\S)|(?<=www)\."  # These could start an emoji or a link.
    r"|^[-+=:!?]"  # These could start a list or another block.
)
# GitHub finds mentions, addresses and issues in the rendered text, so only code is safe from it.
_LINKED = r"(?<![^\s(])[^\s(]*?(?:@\w|#\d)(?:\S*\w)?"
_LINKED_OR_MARKUP = re.compile(f"(?P<linked>{_LINKED})|{_MARKUP.pattern}")


def plain(text: str) -> str:
    """Escape text, and put it on one line."""
    escaped = _LINKED_OR_MARKUP.sub(_escape, printable(" ".join(text.split())))
    return re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", escaped)


def _escape(found: re.Match[str]) -> str:
    if found.lastgroup == "linked":
        return code(found[0])
    return f"\\{found[0]}" if found[0] in _BACKSLASHED else f"&#{ord(found[0])};"


def paragraphs(text: str | None) -> list[str]:
    """Escape text, keeping its paragraphs apart."""
    return [plain(each) for each in re.split(r"\n\s*\n", text or "") if each.strip()]


def message(text: str) -> str:
    """Escape one of jobshape's own messages, and format each string that it quotes as code."""
    words = re.findall(r'("(?:[^"\\]|\\.)*")(?!\S)|(\S+)', text)
    return " ".join(code(quoted) or plain(word) for quoted, word in words)


def code(text: str) -> str:
    """Format text as code, in a way that also works in a table and in a link."""
    text = printable(text)
    if re.search(r"[`|]|\\$|^ | $", text):
        return f"<code>{_MARKUP.sub(_escape, text)}</code>"
    return f"`{text}`" if text else ""


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Lay out cells that are already Markdown, without the columns that are empty."""
    body = list(rows)
    kept = [n for n in range(len(heading)) if any(row[n] for row in body)]
    every = [heading, ["---"] * len(heading), *body] if body else []
    return "\n".join(f"| {' | '.join(row[n] for n in kept)} |" for row in every)
