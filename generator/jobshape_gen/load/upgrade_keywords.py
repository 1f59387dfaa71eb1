"""Checks the keywords from which upgrades are derived."""

from __future__ import annotations

from collections.abc import Iterator

from jobshape_gen.diagnostics import Diagnostic, quote
from jobshape_gen.load.documents import Location
from jobshape_gen.load.typos import intended_words
from jobshape_gen.source import RENAMED_FROM, SHARED_VERSION

MAX_SHARED_VERSION = 1000


def invalid_upgrade_keywords(location: Location, diagnostics: list[Diagnostic]) -> list[str]:
    """Check a schema object's upgrade keywords, and return those that must be left out."""
    for keyword in location.value:
        if keyword.lower().startswith(("x", "renamed")):
            known = (RENAMED_FROM, SHARED_VERSION)
            for guess in () if keyword in known else intended_words(keyword, known):
                message = f"{quote(keyword)} is not a keyword; did you mean {quote(guess)}?"
                diagnostics.append((location / keyword).warning(message))
    problems = dict(_problems(location))
    diagnostics += ((location / k).error(f"{k} {problem}") for k, problem in problems.items())
    return list(problems)


def _problems(location: Location) -> Iterator[tuple[str, str]]:
    schema, steps = location.value, location.steps
    if RENAMED_FROM in schema:
        if steps[-2:-1] != ("properties",):
            yield RENAMED_FROM, "is not on a property; put it directly under the new name"
        elif not isinstance(schema[RENAMED_FROM], str):
            yield RENAMED_FROM, "should be one string: the property's name in the baseline"
        elif schema[RENAMED_FROM] == steps[-1]:
            yield RENAMED_FROM, "gives the property's own name; rename the property, or remove it"
    version = schema.get(SHARED_VERSION, 1)
    if type(version) is not int or not 1 <= version <= MAX_SHARED_VERSION:
        yield SHARED_VERSION, f"should be an integer from 1 to {MAX_SHARED_VERSION:,}"
