"""Finds a scalar that satisfies a list of formulas, or proves that none does."""

from __future__ import annotations

import json
import math
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import pairwise
from typing import Any

import jsonschema_rs
from jobshape.codegen import OLDER_DRAFT
from jsonschema_rs.canonical import Containment

from jobshape_gen.compare.solver.formulas import Among, Check, Formula, Formulas, exact_kind
from jobshape_gen.compare.solver.outcomes import (
    IMPOSSIBLE,
    MAX_VALUE_BYTES,
    TOO_LARGE,
    Found,
    Outcome,
    Undecided,
)
from jobshape_gen.compare.solver.strings import length_range, likely_strings
from jobshape_gen.diagnostics import quote
from jobshape_gen.x_patterns import decimal_limits_imply

_TYPES: dict[str, dict[str, Any]] = {
    "string": {"type": "string"},
    "integer": {"type": "integer"},
    "whole": {"type": "integer"},
    "fraction": {
        "type": "number",
        "not": {"type": "integer"},
        "minimum": -(2**52),
        "maximum": 2**52,
    },
}
_LITERAL_START = re.compile(r"\^([\w/:@-]+)(?![*?{+(])")
_FEW: dict[str, list[Any]] = {"null": [None], "boolean": [True, False]}


def find_scalar(
    formulas: Formulas, facts: list[Formula], kind: str, examples: Sequence[str]
) -> Outcome:
    """Search for a scalar of one kind that satisfies all the facts, by trying likely values.

    `examples` are strings from the schemas, which are tried against patterns.
    """
    met: list[Check] = []
    failed: list[Check] = []
    excluded: set[str] = set()
    listed: Iterable[Any] | None = _FEW.get(kind)
    for fact in facts:
        form = formulas[fact]
        if isinstance(form, Among) and fact > 0:
            listed = sorted(form.texts)
        elif isinstance(form, Among):
            excluded |= form.texts
        elif isinstance(form, Check) and fact > 0 and form.keyword == "enum":
            listed = listed or [each for value in form.value for each in _spellings(value)]
        elif isinstance(form, Check):
            (met if fact > 0 else failed).append(form)

    patterns = [each.value for each in met if each.keyword == "pattern"]
    if any(c.keyword == "pattern" and decimal_limits_imply(patterns, c.value) for c in failed):
        return IMPOSSIBLE
    if listed is not None:
        candidates = listed
    elif kind == "string":
        candidates = likely_strings(formulas, met, failed, excluded, examples)
    else:
        candidates = _likely_numbers(kind, met, failed)
    for value in candidates:
        if isinstance(value, str) and value in excluded:
            continue
        if exact_kind(value) == kind and all(formulas.holds(each, value) for each in facts):
            return Found(value, len(json.dumps(value)))

    formulas.steps += 100
    if listed is not None or _start_differently(met) or _is_covered(kind, met, failed, excluded):
        return IMPOSSIBLE
    if length_range(met, failed)[0] > MAX_VALUE_BYTES:
        return TOO_LARGE
    noun = "string" if kind == "string" else "number"
    conditions = [f"{verb} {_rules(of)}" for verb, of in (("meets", met), ("fails", failed)) if of]
    return Undecided(f"no {noun} that {' and '.join(conditions)} was found, or shown not to exist")


def _rules(checks: list[Check]) -> str:
    """Format checks for a message, as keywords with their values."""
    pairs = (
        pair
        for each in checks
        for pair in (
            each.value if each.keyword == OLDER_DRAFT else {each.keyword: each.value}
        ).items()
    )
    return ", ".join(f"{key} {quote(value)}" for key, value in pairs if key != "$schema")


def _start_differently(met: list[Check]) -> bool:
    """Return whether two patterns require different prefixes, such as ^a and ^b.

    No string matches both, which jsonschema-rs's `covers` cannot prove.
    """
    patterns = (each.value for each in met if each.keyword == "pattern" and "|" not in each.value)
    starts = sorted(found[1] for found in map(_LITERAL_START.match, patterns) if found)
    return not all(later.startswith(earlier) for earlier, later in pairwise(starts))


def _is_covered(kind: str, met: list[Check], failed: list[Check], excluded: set[str]) -> bool:
    """Return True if every value that passes `met` is proved to be excluded or pass a `failed`.

    Checks of older drafts are left out. That can miss a proof, but never gives a false one.
    """

    def schemas(checks: list[Check]) -> list[Any]:
        return [{each.keyword: each.value} for each in checks if each.keyword != OLDER_DRAFT]

    def canonical(schema: dict[str, Any]) -> jsonschema_rs.CanonicalSchema:
        return jsonschema_rs.canonicalize(schema, validate_formats=True, offline=True)

    options = schemas(failed) + ([{"enum": sorted(excluded)}] if excluded else [])
    try:
        inner = canonical({"allOf": [_TYPES[kind], *schemas(met)]})
        return any(
            canonical({"anyOf": [False, *some]}).covers(inner) == Containment.YES
            for some in (options, *([each] for each in options[:20] if len(options) > 1))
        )
    except ValueError:
        return False


def _spellings(value: Any) -> list[Any]:
    """Return a whole number as both an int and a float, and any other value as it is."""
    if exact_kind(value) not in ("integer", "whole"):
        return [value]
    return [int(value), float(value)] if abs(value) <= sys.float_info.max else [value]


def _likely_numbers(kind: str, met: list[Check], failed: list[Check]) -> Iterator[int | float]:
    """Yield candidate numbers: the required multiples, moving out from zero and each bound."""

    def units_of(checks: list[Check]) -> list[Fraction]:
        return [Fraction(each.text) for each in checks if each.keyword == "multipleOf"]

    # A bound such as 1e23 means the float that it rounds to, but a `multipleOf` of 0.1 means
    # exactly a tenth.
    limits = (_spellings(each.value)[0] for each in met + failed if each.keyword.endswith("imum"))
    bounds = sorted({Fraction(0), *(Fraction(repr(each)) for each in limits)}, key=abs)
    units = units_of(met) + ([] if kind == "fraction" else [Fraction(1)])
    if units:
        minimum = math.lcm(*(each.numerator for each in units))
        steps = [Fraction(minimum, math.gcd(*(each.denominator for each in units)))]
    else:
        gaps = {abs(one - other) / 2 for one in bounds for other in bounds if one != other}
        finer = (each / 2 for each in units_of(failed))
        steps = [Fraction(1, 2), *(Fraction(1, 10**n) for n in (1, 2, 3, 6)), *sorted(gaps), *finer]
    taken = sum(len(each.value) for each in failed if each.keyword == "enum")
    distances = [0, 1, taken, *range(2, taken + 8)]
    for step in steps:
        for distance in distances:
            for bound in bounds:
                for sign in (1, -1):
                    number = (round(bound / step) + sign * distance) * step
                    if kind == "integer":
                        yield int(number)
                    elif abs(number) < 1e308:
                        yield float(number)
    for bound in bounds if kind != "integer" else ():
        if abs(bound) < 1e308:
            yield from (math.nextafter(bound, to) for to in (bound, math.inf, -math.inf))
