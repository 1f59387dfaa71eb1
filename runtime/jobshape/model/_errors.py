"""One error in an input, and the translation of the validator's errors into plain messages."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from jsonschema_rs import ValidationError, ValidationErrorKind, Validator

Path: TypeAlias = tuple[str | int, ...]

EXTRA_FORBIDDEN = "extra_forbidden", "Extra inputs are not permitted"
# A keyword with this prefix stands in for the standard keyword of the same name.
REPLACEMENT_PREFIX = "jobshape:"
_MAX_OPTIONS_SHOWN = 20


class InputError(NamedTuple):
    """One error in an input: where it is, its type, and a message that does not quote the value."""

    path: Path
    kind: str  # This is Pydantic's error type if it has a matching one, or else the keyword.
    message: str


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
            yield InputError(path, keyword, "Input has items that are not allowed")
        case ValidationErrorKind.Constant(value):
            yield InputError(path, keyword, should_be([as_json(value)]))
        case ValidationErrorKind.Enum(values):
            yield InputError(path, keyword, should_be(map(as_json, values)))
        case ValidationErrorKind.Type(types):
            yield InputError(path, keyword, should_be(type_phrases(types)))
        case ValidationErrorKind.AnyOf(branches):
            yield InputError(path, keyword, f"Input fits none of the {len(branches)} allowed forms")
        case _:
            yield InputError(path, keyword, error.message)


def as_json(value: Any) -> str:
    """Write a value as JSON text, for use in a message."""
    return json.dumps(value, ensure_ascii=False, default=str)


def type_phrases(types: Iterable[str]) -> list[str]:
    """Turn JSON type names into phrases, such as "an integer"."""
    return [n if n == "null" else f"an {n}" if n[0] in "aio" else f"a {n}" for n in types]


def should_be(options: Iterable[str]) -> str:
    """Write a message of the form "Input should be a, b or c", shortening a long list."""
    *most, last = list(dict.fromkeys(options)) or ["absent"]
    if len(most) > _MAX_OPTIONS_SHOWN:
        most, last = most[:_MAX_OPTIONS_SHOWN], f"one of {len(most) - _MAX_OPTIONS_SHOWN + 1} more"
    return f"Input should be {', '.join(most)} or {last}" if most else f"Input should be {last}"
