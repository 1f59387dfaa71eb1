"""Tells a misspelled keyword or format from a vendor's own word that only resembles one."""

from __future__ import annotations

import re
from collections.abc import Iterable

_MIN_ABBREVIATION = 6  # As in minLen.
_MIN_FOR_SUBSTITUTION = 5  # In a shorter word, another letter makes another word: when, then.
_MIN_FOR_TWO_EDITS = 10
# These words are close to a keyword, but other tools define them.
_VENDOR_WORDS = frozenset({"comment", "descriptor", "example", "formatter", "schema"})


def intended_words(word: str, known: Iterable[str]) -> list[str]:
    """List the known words that `word` may be a misspelling of, the closest first."""
    if word in _VENDOR_WORDS:
        return []
    typed = _plain(word)
    edits = {each: _edits(typed, _plain(each)) for each in known}
    likely = (each for each, count in edits.items() if count is not None)
    return sorted(likely, key=lambda each: (edits[each], each))


def _plain(word: str) -> str:
    return re.sub(r"(?<=.)[-_ ]", "", word.strip().lower())


def _edits(typed: str, word: str) -> int | None:
    """Count the slips that turn `word` into `typed`, or return None if it is another word."""
    if typed == word:
        return 0
    # A mark in front, or more than a letter behind, extends a word on purpose: _type, requiredIf.
    has_mark = typed[1:] == word and not typed[0].isalpha()
    if has_mark or (word in typed and len(typed) > len(word) + 1):
        return None
    most = 2 if len(word) >= _MIN_FOR_TWO_EDITS else 1
    for count in range(1, most + 1):
        if _is_within(typed, word, count, may_substitute=len(word) >= _MIN_FOR_SUBSTITUTION):
            return count
    is_abbreviation = len(typed) >= _MIN_ABBREVIATION and word.startswith(typed)
    return 3 if is_abbreviation or re.sub("y$", "ies", typed) == word else None


def _is_within(one: str, other: str, edits: int, *, may_substitute: bool) -> bool:
    """Return whether adding, dropping, swapping or replacing `edits` letters makes words equal."""
    if abs(len(one) - len(other)) > edits:
        return False
    while one and other and one[0] == other[0]:
        one, other = one[1:], other[1:]
    if one == other or not edits:
        return one == other
    rests = [(one[1:], other), (one, other[1:])]
    if may_substitute:
        rests.append((one[1:], other[1:]))
    if one[:2] == other[:2][::-1]:
        rests.append((one[2:], other[2:]))
    return any(_is_within(*rest, edits - 1, may_substitute=may_substitute) for rest in rests)
