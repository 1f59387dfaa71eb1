"""Checks `x-type` and a decimal's limits, and writes the patterns that say the same."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from jobshape_gen.diagnostics import Diagnostic, quote
from jobshape_gen.load.documents import Location
from jobshape_gen.load.drafts import Draft
from jobshape_gen.load.typos import intended_words
from jobshape_gen.x_patterns import MAX_DIGITS, RULE, SIGNS, SYNTAX, decimal_rules

_LIMITS = ("x-digits", "x-places", "x-sign")
_NUMBER_KEYWORDS = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum", "multipleOf")
_OTHER_NAMES = {"duration": "timedelta", "interval": "timedelta", "numeric": "decimal"}
# Each of these formats rejects some of its type's values, such as PT1H5S or a time with no zone.
_REPLACED_FORMATS = {"timedelta": "duration", "time": "time"}
_OTHER_FORMATS = ("date", "date-time", "duration", "time", "uuid")


def ignored_beside_x_type(
    location: Location, draft: Draft, diagnostics: list[Diagnostic]
) -> list[str]:
    """Check a schema object's `x-type`, and return the keywords that must be left out.

    Other tools use the keyword `x-type` as well, so a value that is not one of ours is left alone.
    """
    schema = location.value
    if (name := _x_type_of(schema)) is None:
        diagnostics += _likely_mistakes(location)
        return []
    diagnostics += _misspelled_limits(location)
    if errors := list(_errors(location, name, draft)):
        diagnostics += errors
        return ["x-type"]
    if _has_replaced_format(schema):
        message = f"x-type {name} replaces this format, which is not checked; remove it"
        diagnostics.append((location / "format").warning(message))
        return ["format"]
    return []


def add_patterns(schema: dict[str, Any]) -> dict[str, Any]:
    """Add the patterns of a checked `x-type` to a schema object, if it has one, and return it.

    Adding them again changes nothing, so a generated schema can be a job's schema too.
    """
    if (name := _x_type_of(schema)) is None:
        return schema
    rules = [*SYNTAX[name], *decimal_rules(*map(schema.get, _LIMITS))]
    written = [{"pattern": rule.pattern, RULE: rule.wording} for rule in rules]
    if schema.get("pattern", rules[0].pattern) == rules[0].pattern:
        schema |= written.pop(0)
    members = schema.pop("allOf", [])
    own = [e for e in members if not (isinstance(e, dict) and e.keys() == {"pattern", RULE})]
    if own or written:
        schema["allOf"] = own + written
    return schema


def _x_type_of(schema: dict[str, Any]) -> str | None:
    name = schema.get("x-type")
    return name if isinstance(name, str) and name in SYNTAX else None


def _has_replaced_format(schema: dict[str, Any]) -> bool:
    return "format" in schema and schema["format"] == _REPLACED_FORMATS.get(schema["x-type"])


def _likely_mistakes(location: Location) -> Iterator[Diagnostic]:
    schema = location.value
    name = schema.get("x-type")
    if isinstance(name, str) and _allows(schema, "string"):
        for guess in intended_words(name, [*SYNTAX, *_OTHER_NAMES])[:1]:
            message = f"x-type {quote(name)} has no effect; did you mean"
            yield (location / "x-type").warning(
                f"{message} {quote(_OTHER_NAMES.get(guess, guess))}?"
            )
    elif name is None:
        for keyword in filter(schema.__contains__, _LIMITS):
            message = f'{keyword} has no effect here; put "x-type": "decimal" beside it'
            yield (location / keyword).warning(message)


def _misspelled_limits(location: Location) -> Iterator[Diagnostic]:
    for keyword in location.value:
        if keyword not in _LIMITS and (guesses := intended_words(keyword, _LIMITS)):
            message = f"{quote(keyword)} is not a keyword; did you mean {quote(guesses[0])}?"
            yield (location / keyword).warning(message)


def _errors(location: Location, name: str, draft: Draft) -> Iterator[Diagnostic]:
    schema, at = location.value, location / "x-type"
    if draft.ref_stands_alone and "$ref" in schema:
        yield at.error(f"{draft.name} ignores x-type beside $ref; put the $ref in an allOf")
    elif not _allows(schema, "string"):
        place = "in its items" if _allows(schema, "array") else "beside it"
        yield at.error(f'x-type {name} is for strings; write it with "type": "string" {place}')
    if schema.get("format") in _OTHER_FORMATS and not _has_replaced_format(schema):
        message = f"no {name} has the format {quote(schema['format'])}; remove it or x-type"
        yield (location / "format").error(message)
    if not _allows(schema, "number") and not _allows(schema, "integer"):
        remedy = "use x-sign, x-digits or x-places" if name == "decimal" else "remove it"
        for keyword in filter(schema.__contains__, _NUMBER_KEYWORDS):
            yield (location / keyword).error(f"{keyword} has no effect on a string; {remedy}")
    for keyword in filter(schema.__contains__, _LIMITS):
        if problem := _limit_problem(schema, keyword):
            yield (location / keyword).error(f"{keyword} {problem}")


def _limit_problem(schema: dict[str, Any], keyword: str) -> str | None:
    value = schema[keyword]
    if schema["x-type"] != "decimal":
        return "is only for x-type decimal; remove it"
    if keyword == "x-sign":
        return None if value in list(SIGNS) else f"should be one of {', '.join(SIGNS)}"
    least = int(keyword == "x-digits")
    if type(value) is not int or not least <= value <= MAX_DIGITS:
        return f"should be an integer from {least} to {MAX_DIGITS}"
    places = schema.get("x-places")
    if keyword == "x-digits" and type(places) is int and value < places:
        return f"counts the places too, so it should be at least {places}"
    return None


def _allows(schema: dict[str, Any], kind: str) -> bool:
    types = schema.get("type")
    return kind in (types if isinstance(types, list) else [types])
