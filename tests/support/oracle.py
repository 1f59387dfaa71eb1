"""Labels inputs as valid or invalid with the `jsonschema` package, which jobshape does not use.

Where the package departs from the standard, it is corrected here without using jsonschema-rs.
"""

import base64
import json
import re
from fractions import Fraction
from functools import cache

import jsonschema
from jsonschema.validators import extend, validator_for


def oracle_for(schema):
    """Return a function that says whether a value is valid under a schema of any draft."""
    draft = validator_for(schema, default=jsonschema.Draft202012Validator)
    # With `$schema`, a reference to the root would switch back to the unextended validator.
    bare = {key: value for key, value in schema.items() if key != "$schema"}
    if draft is jsonschema.Draft201909Validator:
        # The package counts the items that `contains` matched as evaluated, which only 2020-12
        # does. Under another name the keyword is still checked, but not counted.
        bare = json.loads(json.dumps(bare).replace('"contains":', '"x-contains":'))
    return _extended(draft)(bare, format_checker=_formats(draft)).is_valid


@cache
def _extended(draft):
    keywords = {"multipleOf": _multiple_of, "pattern": _pattern}
    if draft is jsonschema.Draft7Validator:  # Only draft 7 lets a validator check the encoding.
        keywords["contentEncoding"] = _content_encoding
    if "dependencies" not in draft.VALIDATORS:  # Newer drafts allow supporting the old keyword.
        keywords["dependencies"] = jsonschema.Draft7Validator.VALIDATORS["dependencies"]
    if draft is jsonschema.Draft201909Validator:
        # The package's 2019-09 code overlooks what `additionalProperties` evaluates. The keyword
        # means the same in 2020-12.
        latest = jsonschema.Draft202012Validator.VALIDATORS
        keywords["unevaluatedProperties"] = latest["unevaluatedProperties"]
        keywords["x-contains"] = draft.VALIDATORS["contains"]
    if "additionalItems" in draft.VALIDATORS:
        keywords["additionalItems"] = _additional_items
    return extend(draft, keywords)


def _additional_items(validator, rest, value, schema):
    """Apply the keyword only beside a list of `items`. The package crashes beside a boolean."""
    if isinstance(schema.get("items"), list):
        check = jsonschema.Draft7Validator.VALIDATORS["additionalItems"]
        yield from check(validator, rest, value, schema)


def _multiple_of(validator, unit, value, schema):
    """Divide exactly. The package divides floats, and so rounds."""
    if validator.is_type(value, "number") and Fraction(repr(value)) % Fraction(repr(unit)):
        yield jsonschema.ValidationError("not a multiple")


def _pattern(validator, pattern, value, schema):
    """Match as ECMA-262 does for the tests' patterns: `$` is the very end, and `\\d` is ASCII."""
    if isinstance(value, str) and not re.search(pattern.replace("$", r"\Z"), value, re.ASCII):
        yield jsonschema.ValidationError("no match")


def _content_encoding(validator, encoding, value, schema):
    if isinstance(value, str):
        try:
            base64.b64decode(value, validate=True)
        except ValueError:
            yield jsonschema.ValidationError("not base64")


@cache
def _formats(draft):
    """Return the draft's format checks, completed for the formats that the tests use."""
    checker = jsonschema.FormatChecker(())
    checker.checkers |= draft.FORMAT_CHECKER.checkers
    for name in ("date", "uuid"):  # jobshape checks these two in every draft.
        checker.checkers[name] = jsonschema.FormatChecker.checkers[name]
    is_date_time, _ = checker.checkers["date-time"]

    @checker.checks("date-time")
    def allows_leap_second(value):
        return not isinstance(value, str) or is_date_time(value.replace("T23:59:60Z", "T23:59:59Z"))

    if draft in (jsonschema.Draft201909Validator, jsonschema.Draft202012Validator):

        @checker.checks("duration")
        def is_duration(value):
            return not isinstance(value, str) or bool(re.fullmatch(r"P\d+[DWMY]|PT\d+[HMS]", value))

    return checker
