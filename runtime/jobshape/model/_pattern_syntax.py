"""Reads the structure of a regular expression, to tell how much work matching it can take.

The validator matches most patterns in linear time. It backtracks only for lookarounds,
backreferences, word boundaries and a few rarer forms. Nothing here matches text: these functions
derive other patterns, which the validator then runs in its own dialect.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

_TOKEN = re.compile(
    r"""
      \[(?:\\.|[^\]\\])*\]                               # A character class.
    | \(\?[ims-]+\)                                      # Flags.
    | \(\?(?:<?[=!]|>|P?<[^>]+>|[a-zA-Z-]*:)?            # The start of a special group.
    | (?:[*+?]|\{\d*,?\d*\})\??                          # A quantifier.
    | \\(?:[pPux]\{[^}]*\}|[pP]\w|c[A-Za-z]|k<[^>]+>|\d+|x[0-9a-fA-F]{2}
          |u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|u[0-9a-fA-F]{4}|.)
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
_QUANTIFIER = re.compile(r"(?:[*+?]|\{\d*,?\d*\})\??")
_BACKREFERENCE = re.compile(r"\\(?:[1-9]\d*|k<.*)")
_FLAGS = re.compile(r"\(\?[ims-]+\)")
_UNSUPPORTED = re.compile(r"\(\?|\(\?[a-zA-Z-]*x[a-zA-Z-]*:|\\[gkGKR]|\{")
_LOOKBEHINDS = ("(?<=", "(?<!")
_LOOKAROUNDS = ("(?=", "(?!", *_LOOKBEHINDS)
_BOUNDARIES = (r"\b", r"\B")

# This matches the empty string after exactly one backtrack. The engine counts only backtracks
# towards its limit, so one of these in each loop makes it count the text that it scans as well.
_COUNTED_STEP = "(?!(?!))"


class Element(NamedTuple):
    """One token of a pattern, or one group with its contents."""

    token: str
    contents: tuple[Element, ...] | None = None  # Only a group has contents.
    quantifier: str = ""


def parse(pattern: str) -> tuple[Element, ...] | None:
    """Split a pattern into elements, or return None if it uses syntax beyond this parser."""
    groups: list[tuple[str, list[Element]]] = [("", [])]
    for token in _TOKEN.findall(pattern):
        elements = groups[-1][1]
        if _UNSUPPORTED.fullmatch(token):
            return None
        if token.startswith("(") and not _FLAGS.fullmatch(token):
            groups.append((token, []))
        elif token == ")" and len(groups) > 1:
            opening, _ = groups.pop()
            groups[-1][1].append(Element(opening, tuple(elements)))
        elif _QUANTIFIER.fullmatch(token):
            if not elements or elements[-1].quantifier:
                return None
            elements[-1] = elements[-1]._replace(quantifier=token)
        else:
            elements.append(Element(token))
    return tuple(groups[0][1]) if len(groups) == 1 else None


def is_linear(elements: tuple[Element, ...]) -> bool:
    """Return whether the engine matches this pattern in a fixed number of passes over the text."""
    rest = list(elements)
    if rest[:1] == [Element("^")] and Element("|") not in rest:
        # A lookahead that directly follows the anchor runs only once.
        del rest[0]
        while rest and rest[0].token in ("(?=", "(?!") and not rest[0].quantifier:
            if any(map(_backtracks, _flatten(rest.pop(0).contents))):
                return False
    return not any(map(_backtracks, _flatten(tuple(rest))))


def has_backreference(elements: tuple[Element, ...]) -> bool:
    return any(_BACKREFERENCE.fullmatch(each.token) for each in _flatten(elements))


def has_unbounded_lookbehind(elements: tuple[Element, ...]) -> bool:
    return any(
        "*" in inner.quantifier or "+" in inner.quantifier or ",}" in inner.quantifier
        for each in _flatten(elements)
        if each.token in _LOOKBEHINDS
        for inner in _flatten(each.contents)
    )


def with_counted_loops(elements: tuple[Element, ...], *, count: bool = True) -> str:
    """Write an equivalent pattern in which each turn of a loop counts as a backtrack."""
    pieces = []
    for token, contents, quantifier in elements:
        text = token
        if contents is not None:
            # The engine cannot backtrack inside a lookbehind of varying length.
            text += with_counted_loops(contents, count=count and token not in _LOOKBEHINDS) + ")"
        if count and quantifier and not quantifier.startswith("?"):
            text = f"(?:{_COUNTED_STEP}{text})"
        pieces.append(text + quantifier)
    return "".join(pieces)


def necessary_patterns(elements: tuple[Element, ...]) -> list[str]:
    """Return linear patterns that each match every text that the given pattern matches."""
    required = [elements]
    if any(_FLAGS.fullmatch(each.token) for each in _flatten(elements)):
        return []  # Moving or removing a part could change which flags apply to the rest.
    if Element("|") not in elements:
        required += (e.contents or () for e in elements if e.token == "(?=" and not e.quantifier)
    return [_loosen(each) for each in required]


def _loosen(elements: tuple[Element, ...]) -> str:
    """Write a pattern that matches at least as much, without anything that needs backtracking."""
    pieces = []
    for token, contents, quantifier in elements:
        if token in _LOOKAROUNDS or token in _BOUNDARIES:
            pieces.append("(?:)")
            continue
        if _BACKREFERENCE.fullmatch(token):
            pieces.append(r"[\s\S]*")
            continue
        if contents is not None:
            token = f"{token if token.endswith(':') else '(?:'}{_loosen(contents)})"
        pieces.append(token + quantifier)
    return "".join(pieces)


def _backtracks(element: Element) -> bool:
    return (
        element.token in (*_LOOKAROUNDS, *_BOUNDARIES, "(?>")
        or _BACKREFERENCE.fullmatch(element.token) is not None
    )


def _flatten(elements: tuple[Element, ...] | None) -> Iterator[Element]:
    for element in elements or ():
        yield element
        yield from _flatten(element.contents)
