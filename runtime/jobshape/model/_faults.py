"""A fault, and the validator's errors as faults in plain words."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from jsonschema_rs import ValidationError, ValidationErrorKind, Validator

Path: TypeAlias = tuple[str | int, ...]

EXTRA = "extra_forbidden", "Extra inputs are not permitted"
REPLACED = "jobshape:"  # The prefix of a keyword that stands in for the standard one.
_MOST_OPTIONS = 20


class Fault(NamedTuple):
    path: Path
    kind: str  # Pydantic's error type where it has the same one, else the schema keyword.
    message: str


def find_faults(validator: Validator, data: Any) -> list[Fault]:
    """For a small schema or value. An input of any size needs `faults_in`."""
    found = dict.fromkeys(
        fault for error in validator.iter_errors(data) for fault in _explain(error)
    )
    return [fault._replace(path=follow(data, fault.path)[0]) for fault in found]


def follow(data: Any, path: Path) -> tuple[Path, Any]:
    """The path with keys as text and indexes as numbers, and the last value found along it."""
    steps: list[str | int] = []
    for step in path:
        if isinstance(data, list):
            steps.append(int(step))
            data = data[int(step)]
        else:
            steps.append(str(step))
            data = data.get(str(step), data) if isinstance(data, dict) else data
    return tuple(steps), data


def _explain(error: ValidationError) -> Iterator[Fault]:
    path, keyword = tuple(error.instance_path), error.kind.name.removeprefix(REPLACED)
    match error.kind:
        case ValidationErrorKind.Required(name):
            yield Fault((*path, str(name)), "missing", "Field required")
        case ValidationErrorKind.AdditionalProperties(
            names
        ) | ValidationErrorKind.UnevaluatedProperties(names):
            yield from (Fault((*path, name), *EXTRA) for name in names)
        case ValidationErrorKind.UnevaluatedItems():  # Its own message quotes the items.
            yield Fault(path, keyword, "Input has items that are not allowed")
        case ValidationErrorKind.Constant(value):
            yield Fault(path, keyword, should_be([spelled(value)]))
        case ValidationErrorKind.Enum(values):
            yield Fault(path, keyword, should_be(map(spelled, values)))
        case ValidationErrorKind.Type(types):
            yield Fault(path, keyword, should_be(type_words(types)))
        case ValidationErrorKind.AnyOf(branches):
            yield Fault(path, keyword, f"Input fits none of the {len(branches)} allowed forms")
        case _:
            yield Fault(path, keyword, error.message)


def spelled(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def type_words(types: Iterable[str]) -> list[str]:
    return [n if n == "null" else f"an {n}" if n[0] in "aio" else f"a {n}" for n in types]


def should_be(options: Iterable[str]) -> str:
    *most, last = list(dict.fromkeys(options)) or ["absent"]
    if len(most) > _MOST_OPTIONS:
        most, last = most[:_MOST_OPTIONS], f"one of {len(most) - _MOST_OPTIONS + 1} more"
    return f"Input should be {', '.join(most)} or {last}" if most else f"Input should be {last}"
