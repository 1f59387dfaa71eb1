"""One error in an input, and the translation of the validator's errors into plain messages."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from jsonschema_rs import ValidationError, ValidationErrorKind, Validator

Path: TypeAlias = tuple[str | int, ...]

EXTRA_FORBIDDEN = "extra_forbidden", "Extra inputs are not permitted"
NOT_ALLOWED = "Input is not allowed here; remove it"
# A keyword with this prefix stands in for the standard keyword of the same name.
REPLACEMENT_PREFIX = "jobshape:"
_MAX_OPTIONS_SHOWN = 20
_MAX_FORMS_SHOWN = 5

_FORMATS = {
    "date": 'a date, such as "2026-03-01"',
    "date-time": 'a date-time with a time zone, such as "2026-03-01T09:30:00Z"',
    "duration": 'an ISO 8601 duration, such as "P1DT2H30M"',
    "email": 'an email address, such as "ada@example.com"',
    "hostname": 'a host name, such as "example.com"',
    "idn-email": 'an email address, such as "ada@example.com"',
    "idn-hostname": 'a host name, such as "example.com"',
    "ipv4": 'an IPv4 address, such as "192.0.2.1"',
    "ipv6": 'an IPv6 address, such as "2001:db8::1"',
    "iri": 'an IRI with a scheme, such as "https://example.com/a"',
    "iri-reference": 'an IRI or a relative one, such as "/a?b=1"',
    "json-pointer": 'a JSON pointer, such as "/items/0"',
    "regex": 'an ECMA-262 regular expression, such as "^[a-z]+$"',
    "relative-json-pointer": 'a relative JSON pointer, such as "1/name"',
    "time": 'a time with a time zone, such as "09:30:00Z"',
    "uri": 'a URI with a scheme, such as "https://example.com/a"',
    "uri-reference": 'a URI or a relative one, such as "/a?b=1"',
    "uri-template": 'a URI template, such as "/users/{id}"',
    "uuid": 'a UUID, such as "6f1c2a9e-3b7d-4c58-9a10-52e4d8b7c3f1"',
}


class InputError(NamedTuple):
    """One error in an input: where it is, its type, and a message that does not quote the value."""

    path: Path
    kind: str  # This is Pydantic's error type if it has a matching one, or else the keyword.
    message: str
    # For a value that fits no branch of a union: one error of each branch, by its path from here.
    options: tuple[InputError, ...] = ()


def validator_errors(validator: Validator, data: Any) -> list[InputError]:
    """Return every error that the validator reports for the data.

    This can take exponential time, so use `find_errors` unless the schema or the value is small.
    """
    found = dict.fromkeys(each for error in validator.iter_errors(data) for each in _explain(error))
    return [each._replace(path=follow(data, each.path)[0]) for each in found]


def follow(data: Any, path: Path) -> tuple[Path, Any]:
    """Follow a path into the data, and return it with the last value that exists along it.

    In the returned path, an object's keys are strings and an array's indexes are integers.
    """
    steps: list[str | int] = []
    for step in path:
        if isinstance(data, list):
            steps.append(int(step))
            data = data[int(step)]
        else:
            steps.append(str(step))
            data = data.get(str(step), data) if isinstance(data, dict) else data
    return tuple(steps), data


def _explain(error: ValidationError) -> Iterator[InputError]:
    path, keyword = tuple(error.instance_path), error.kind.name.removeprefix(REPLACEMENT_PREFIX)
    match error.kind:
        case ValidationErrorKind.Required(name):
            yield InputError((*path, str(name)), "missing", "Field required")
        case ValidationErrorKind.AdditionalProperties(
            names
        ) | ValidationErrorKind.UnevaluatedProperties(names):
            yield from (InputError((*path, name), *EXTRA_FORBIDDEN) for name in names)
        case ValidationErrorKind.UnevaluatedItems():  # The validator's message quotes the items.
            yield InputError(path, keyword, "Input has more items than the schema declares")
        case ValidationErrorKind.Constant(value):
            yield InputError(path, keyword, should_be([as_json(value)]))
        case ValidationErrorKind.Enum(values):
            yield InputError(path, keyword, should_be(map(as_json, values)))
        case ValidationErrorKind.Type(types):
            yield InputError(path, keyword, should_be(type_phrases(types)))
        case ValidationErrorKind.Format(name):
            yield InputError(path, keyword, wrong_format(name))
        case ValidationErrorKind.FalseSchema():
            yield InputError(path, "not", NOT_ALLOWED)
        case ValidationErrorKind.AnyOf(branches) | ValidationErrorKind.OneOfNotValid(branches):
            yield fits_no_form(
                path, keyword, (next(_explain(each[0])) for each in branches if each)
            )
        case _:
            yield InputError(path, keyword, error.message)


def fits_no_form(path: Path, keyword: str, errors: Iterable[InputError]) -> InputError:
    """Return the error of a value that fits no branch of a union, given an error of each branch."""
    options = tuple(dict.fromkeys(each._replace(path=each.path[len(path) :]) for each in errors))
    return InputError(path, keyword, any_of_these(options), options)


def any_of_these(options: Iterable[InputError]) -> str:
    """Write the message that asks for one of several errors to be corrected."""
    problems = list(dict.fromkeys(map(_problem, options)))
    if (more := len(problems) - _MAX_FORMS_SHOWN) > 0:
        problems[_MAX_FORMS_SHOWN:] = [f"one of {more} more"]
    start = "correct one of these: " if len(problems) > 1 else ""
    return f"Input fits no allowed form{'; ' * bool(problems)}{start}{'; or '.join(problems)}"


def _problem(error: InputError) -> str:
    subject = as_json(".".join(map(str, error.path))) if error.path else "it"
    if error.kind in ("missing", EXTRA_FORBIDDEN[0]):
        return f"{subject} is {'missing' if error.kind == 'missing' else 'not allowed'}"
    if error.message.startswith("Input "):
        return subject + error.message.removeprefix("Input")
    return f"{subject}: {error.message}"


def wrong_format(name: str) -> str:
    """Write the message for text that lacks a format, with an example of text that has it."""
    return f"Input should be {_FORMATS.get(name, f'in the format {as_json(name)}')}"


def as_json(value: Any) -> str:
    """Write a value as JSON text, for use in a message."""
    return json.dumps(value, ensure_ascii=False, default=str)


def type_phrases(types: Iterable[str]) -> list[str]:
    """Turn JSON type names into phrases, such as "an integer"."""
    return [n if n == "null" else f"an {n}" if n[0] in "aio" else f"a {n}" for n in types]


def should_be(options: Iterable[str]) -> str:
    """Write a message of the form "Input should be a, b or c"."""
    return f"Input should be {listed(options)}"


def listed(options: Iterable[str], conjunction: str = "or") -> str:
    """Join phrases as "a, b or c", shortening a long list."""
    *most, last = list(dict.fromkeys(options)) or ["absent"]
    if len(most) > _MAX_OPTIONS_SHOWN:
        most, last = most[:_MAX_OPTIONS_SHOWN], f"one of {len(most) - _MAX_OPTIONS_SHOWN + 1} more"
    return f"{', '.join(most)} {conjunction} {last}" if most else last
