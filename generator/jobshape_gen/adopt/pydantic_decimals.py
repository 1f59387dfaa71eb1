"""Translates Pydantic's constraints on a Decimal into `x-digits`, `x-places` and `x-sign`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from jobshape_gen.x_patterns import MAX_DIGITS

_SIGNS = {"ge": "non-negative", "le": "non-positive", "gt": "positive", "lt": "negative"}


def decimal_limits(constraints: Mapping[str, Any]) -> tuple[dict[str, Any], set[str]]:
    """Return the keywords for some constraints, and the names of those that they say in full.

    A bound other than 0 gives at most its sign.
    """
    keywords: dict[str, Any] = {}
    kept = set()
    digits, places = constraints.get("max_digits"), constraints.get("decimal_places")
    if digits is not None and 0 < digits <= MAX_DIGITS:
        keywords["x-digits"] = digits
        kept.add("max_digits")
    if places is not None and places <= MAX_DIGITS:
        keywords["x-places"] = min(places, keywords.get("x-digits", places))
        kept.add("decimal_places")
    for name, sign in _SIGNS.items():
        bound, is_lower = constraints.get(name), name in ("ge", "gt")
        if bound is None:
            continue
        if bound == 0:
            keywords["x-sign"] = sign
        elif (bound > 0) == is_lower:
            keywords["x-sign"] = "positive" if is_lower else "negative"
    kept |= {n for n in _SIGNS if constraints.get(n) == 0 and _SIGNS[n] == keywords["x-sign"]}
    return keywords, kept
