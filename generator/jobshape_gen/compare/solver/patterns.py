"""Generates strings that match some regular expressions and do not match others.

Only the structure of a pattern is parsed here. The validator decides which characters each class
matches. Word boundaries, lookbehinds and backreferences are ignored, so the strings are only
candidates, and finding none proves nothing.
"""

from __future__ import annotations

import re
import string
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice, product
from typing import NamedTuple, TypeAlias

from jobshape.codegen import matcher

from jobshape_gen.compare.solver.formulas import Formulas

_TOKEN = re.compile(
    r"""
      \[(?:\\.|[^\]\\])*\]                            # A class.
    | \(\?(?:<?[=!]|P?<\w+>|[a-z-]*:|[a-z-]+\))       # The opening of a special group, or flags.
    | (?:[*+?]|\{\d+(?:,\d*)?\})\??                   # A quantifier.
    | \\(?:[pPu]\{[^}]*\}|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|c[A-Za-z]|k<\w+>|.)
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
_SKIPPED = re.compile(r"\\[bB1-9]|\\k<.*|\(\?[a-z-]+\)")
_ALPHABET = (
    f"{string.ascii_lowercase}{string.digits}{string.ascii_uppercase}-_. {string.punctuation}"
    "\u00e9\u00c9\u03b1\u0436\u4e2d\u0663\U0001f600\n\t\r\u00a0\u2028\x01"
)
_ANY = r"[\s\S]"
_MAX_STEPS = 150_000
_MAX_PER_STATE = 2000


class _Either(NamedTuple):
    options: tuple[Sequence, ...]


class _Repeat(NamedTuple):
    part: Part
    minimum: int
    maximum: int  # A negative maximum means no limit.


class _Lookahead(NamedTuple):
    part: Part
    matches: bool


# A string is either "^" or a class that matches one character.
Part: TypeAlias = str | _Either | _Repeat | _Lookahead
Sequence: TypeAlias = tuple[Part, ...]


class _Thread(NamedTuple):
    """One partial match: the parts still to be matched, and the lookaheads still undecided."""

    left: Sequence
    lookaheads: frozenset[tuple[State, bool]] = frozenset()


State: TypeAlias = frozenset[_Thread]

_REST = _Repeat(_ANY, 0, -1)


def matching_strings(
    formulas: Formulas, wanted: list[str], unwanted: list[str], minimum: int, maximum: int
) -> Iterator[str]:
    """Yield strings that match every wanted pattern and no unwanted one, shortest first.

    Their lengths are from `minimum` to `maximum`. The search stops after a fixed number of steps.
    """
    parsed = [_parse(each) for each in wanted + unwanted]
    classes = sorted({text for _, texts in parsed for text in texts})
    groups: dict[frozenset[str], list[str]] = {}
    for character in dict.fromkeys(_ALPHABET + "".join(map(_characters_near, classes))):
        matched_classes = frozenset(text for text in classes if _class_matches(text, character))
        groups.setdefault(matched_classes | {_ANY}, []).append(character)
    formulas.steps += 20 * len(classes)

    machine = _Machine(formulas)
    limit = formulas.steps + _MAX_STEPS
    expected = [True] * len(wanted) + [False] * len(unwanted)
    start = tuple(machine.start((_REST, part, _REST), at_start=True) for part, _ in parsed)
    waiting: deque[tuple[tuple[State, ...], tuple[list[str], ...]]] = deque([(start, ())])
    seen = {(start, 0)}
    while waiting and formulas.steps < limit:
        states, spelling = waiting.popleft()
        if len(spelling) >= minimum and list(map(_accepts, states)) == expected:
            yield from map("".join, islice(product(*spelling), _MAX_PER_STATE))
        for matched_classes, characters in groups.items() if len(spelling) < maximum else ():
            formulas.steps += 2 + len(spelling) // 200
            after = tuple(machine.step(state, matched_classes) for state in states)
            key = after, min(len(spelling) + 1, minimum + 4)
            if key not in seen and all(after[: len(wanted)]):
                seen.add(key)
                waiting.append((after, (*spelling, characters)))


class _Machine:
    """A finite automaton for parsed patterns, whose states are built as they are reached."""

    def __init__(self, formulas: Formulas):
        self._formulas = formulas
        self._steps: dict[tuple[State, frozenset[str]], State] = {}

    def start(self, sequence: Sequence, *, at_start: bool) -> State:
        return self._follow_empty_moves([_Thread(sequence)], at_start)

    def step(self, state: State, matched_classes: frozenset[str]) -> State:
        """Return the state after reading a character that matches exactly the given classes."""
        if (state, matched_classes) not in self._steps:
            moved = []
            for left, lookaheads in state:
                if left and left[0] in matched_classes:
                    after = {
                        (self.step(each, matched_classes), matches) for each, matches in lookaheads
                    }
                    if all(_may_be(each, matches) for each, matches in after):
                        still_open = (each for each in after if _may_be(each[0], not each[1]))
                        moved.append(_Thread(left[1:], frozenset(still_open)))
            self._steps[state, matched_classes] = self._follow_empty_moves(moved, at_start=False)
        return self._steps[state, matched_classes]

    def _follow_empty_moves(self, waiting: list[_Thread], at_start: bool) -> State:
        """Return the state that the threads reach by every move that reads no character."""
        seen, settled = set(), set()
        while waiting:
            left, lookaheads = thread = waiting.pop()
            if thread in seen:
                continue
            seen.add(thread)
            self._formulas.steps += 3
            match left[0] if left else None:
                case "^":
                    waiting += [_Thread(left[1:], lookaheads)] if at_start else []
                case _Either(options):
                    waiting += (_Thread(option + left[1:], lookaheads) for option in options)
                case _Repeat(part, minimum, maximum):
                    waiting += [] if minimum else [_Thread(left[1:], lookaheads)]
                    if maximum:
                        again = _Repeat(part, max(minimum - 1, 0), max(maximum - 1, -1))
                        waiting.append(_Thread((part, again, *left[1:]), lookaheads))
                case _Lookahead(part, matches):
                    ahead = self.start((part, _REST), at_start=at_start), matches
                    waiting.append(_Thread(left[1:], lookaheads | {ahead}))
                case _:
                    settled.add(thread)
        return frozenset(settled)


def _accepts(state: State) -> bool:
    return any(
        not left and all(_accepts(each) == matches for each, matches in lookaheads)
        for left, lookaheads in state
    )


def _may_be(state: State, matched: bool) -> bool:
    """Return whether a lookahead in this state can still end with the result `matched`."""
    return bool(state) if matched else _Thread((_ANY, _REST)) not in state or not _accepts(state)


def _parse(pattern: str) -> tuple[Part, set[str]]:
    """Parse a pattern, and return its structure and the character classes that it uses."""
    tokens = iter(_TOKEN.findall(pattern))
    classes = set()

    def group() -> Part:
        options: list[list[Part]] = [[]]
        for token in tokens:
            parts = options[-1]
            if token == ")":
                break
            if token == "|":
                options.append([])
            elif _SKIPPED.fullmatch(token):
                parts.append(_Either(((),)))
            elif token in ("(?=", "(?!"):
                parts.append(_Lookahead(group(), token == "(?="))
            elif token[0] == "(":
                inner = group()
                parts.append(_Either(((),)) if token in ("(?<=", "(?<!") else inner)
            elif parts and (token[0] in "*+?" or (token[0] == "{" and len(token) > 1)):
                parts.append(_Repeat(parts.pop(), *_counts(token)))
            elif token in ("^", "$"):
                parts.append("^" if token == "^" else _Lookahead(_ANY, False))
            else:
                classes.add(token)
                parts.append(token)
        return _Either(tuple(map(tuple, options)))

    return group(), classes


def _counts(token: str) -> tuple[int, int]:
    """Return the minimum and maximum repeats of a quantifier, with -1 for no maximum."""
    if token[0] != "{":
        return {"*": (0, -1), "+": (1, -1), "?": (0, 1)}[token[0]]
    minimum, comma, maximum = token.strip("{}?").partition(",")
    return int(minimum), int(maximum or -1) if comma else int(minimum)


def _characters_near(text: str) -> str:
    """Return the characters that a character class mentions, and their Unicode neighbours."""
    escaped = re.findall(r"\\(?:u\{(\w+)\}|u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2}))", text)
    points = [*map(ord, text), *(int("".join(each), 16) for each in escaped)]
    near = (point + offset for point in points for offset in (0, -1, 1))
    return "".join(chr(each) for each in near if 0 < each < 0xD800 or 0xDFFF < each < 0x110000)


@lru_cache(maxsize=65536)
def _class_matches(text: str, character: str) -> bool:
    if len(text) == 1 and text != ".":
        return text == character
    try:
        return matcher(f"^{text}$").is_valid(character)
    except ValueError:
        return False
