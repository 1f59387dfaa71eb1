"""The patterns that stand for `x-type` and for a decimal's limits.

They have no lookarounds and only ASCII classes, so that every validator can run them. Baselines
and digests hold them, so they must never change.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

RULE = "x-type-rule"
"""The keyword that says in words what the `pattern` beside it asks for."""

MAX_DIGITS = 1000


class Rule(NamedTuple):
    """A pattern, and the words that follow "Input should" in the error of a value that fails it."""

    pattern: str
    wording: str


_DURATION = 'be an ISO 8601 duration without months, such as "P1DT2H30M"'
_CLOCK = "(?:[01][0-9]|2[0-3]):[0-5][0-9]"

# The first pattern of each type is the one that identifies it.
SYNTAX = {
    "decimal": [
        Rule(
            r"^-?(?:(?:0|[1-9][0-9]{0,999})(?:\.[0-9]{1,1000})?"
            r"|(?:0|[1-9](?:\.[0-9]{1,999})?)[Ee][+-]?[1-9][0-9]{0,2})$",
            'be a decimal number, such as "9.99"',
        )
    ],
    "timedelta": [
        Rule(
            r"^-?P(?:[12]?[0-9]{1,6}Y)?(?:[0-9]{1,8}W)?(?:[0-9]{1,9}D)?"
            r"(?:T(?:[0-9]{1,10}H)?(?:[0-9]{1,12}M)?(?:[0-9]{1,13}(?:\.[0-9]{1,9})?S)?)?$",
            _DURATION,
        ),
        Rule("[YWDHMS]$", _DURATION),
    ],
    "time": [
        Rule(
            rf"^{_CLOCK}(?::[0-5][0-9](?:\.[0-9]{{1,9}})?)?(?:Z|[+-]{_CLOCK})?$",
            'be a time of day, such as "09:30:00"',
        )
    ],
}

# The rest of the patterns are only applied to text that has a decimal's syntax.
SIGNS = {
    "positive": Rule(r"^[0.]*[1-9]", "be greater than 0"),
    "non-negative": Rule(r"^(?:[0-9]|-[0.]+(?:[Ee]|$))", "not be negative"),
    "negative": Rule(r"^-[0.]*[1-9]", "be less than 0"),
    "non-positive": Rule(r"^(?:-|[0.]+(?:[Ee]|$))", "not be positive"),
}


def decimal_rules(digits: Any, places: Any, sign: Any) -> Iterator[Rule]:
    """Yield the rules for the values of `x-digits`, `x-places` and `x-sign`. Each may be None."""
    if sign is not None:
        yield SIGNS[sign]
    if places is not None:
        yield Rule(_places(places), f"have at most {_count(places, 'decimal place')}")
        if digits is not None:
            whole = digits - places
            yield Rule(_whole(whole), f"have at most {_count(whole, 'digit')} before the point")
    elif digits is not None:
        for pattern in (_significant, _whole, _places):
            yield Rule(pattern(digits), f"have at most {_count(digits, 'digit')}")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _places(most: int) -> str:
    """Match the decimals with at most so many places, not counting zeros at the end.

    A pattern cannot do sums, so exponents are listed. The list of positive ones is not complete,
    but covers every whole number that has up to 11 significant digits.
    """
    exponents = {n: rf"\+?[{n}-9]" for n in (1, 3, 5, 7, 9)} | {10: r"\+?[1-9][0-9]+"}
    forms = [rf"[0-9]+(?:\.[0-9]{{0,{most}}}0*)?", "0[Ee].+", r"[1-9][Ee]\+?[0-9]+"]
    forms += (rf"[1-9]\.[0-9]{{1,{most + n}}}[Ee]{each}" for n, each in exponents.items())
    forms += (rf"[1-9](?:\.[0-9]{{0,{most - n}}}0*)?[Ee]-{n}" for n in range(1, most + 1))
    return f"^-?(?:{'|'.join(forms)})$"


def _whole(most: int) -> str:
    """Match the decimals with at most so many digits before the point, not counting a lone 0."""
    forms = [rf"0?[0-9]{{0,{most}}}(?:\.[0-9]+)?", "0[Ee].+", ".+-.+"]
    if most > 1:
        forms.append(rf".+[Ee]\+?(?:{_up_to(most - 1)})")
    return f"^-?(?:{'|'.join(forms)})$"


def _significant(most: int) -> str:
    """Match the decimals with at most so many digits, apart from a lone 0 and zeros at the end."""
    return rf"^-?0?(?:\.?[0-9]){{0,{most}}}[.0]*(?:[Ee].+)?$"


def _up_to(most: int) -> str:
    """Match the integers from 1 to `most`, among those that are written without a leading 0."""
    text = str(most)
    forms = [f"[0-9]{{1,{len(text) - 1}}}"] if len(text) > 1 else []
    for index, digit in enumerate(map(int, text)):
        if digit:
            forms.append(f"{text[:index]}[0-{digit - 1}]{'[0-9]' * (len(text) - index - 1)}")
    return "|".join([*forms, text])


def decimal_limits_imply(met: Collection[str], pattern: str) -> bool:
    """Return True if every decimal within the limits among `met` is within the limit `pattern`."""
    if SYNTAX["decimal"][0].pattern not in met:
        return False
    if any(
        SIGNS[sign].pattern in met and SIGNS[wider].pattern == pattern
        for sign, wider in (("positive", "non-negative"), ("negative", "non-positive"))
    ):
        return True
    most = {limit: _tightest(limit, met) for limit in (_places, _whole, _significant)}
    most[_significant] = min(most[_significant], most[_whole] + most[_places])
    return any(most[limit] <= _tightest(limit, [pattern]) <= MAX_DIGITS for limit in most)


def _tightest(limit: Callable[[int], str], patterns: Collection[str]) -> int:
    """Return the least number for which `limit` gives one of the patterns, or else a huge one."""
    found = ((re.search(r"\{0,([0-9]{1,4})\}", each), each) for each in patterns)
    numbers = (int(number[1]) for number, each in found if number and limit(int(number[1])) == each)
    return min(numbers, default=MAX_DIGITS + 1)
