"""The validator's errors, as one fault per mistake with the path to it."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from jsonschema_rs import ValidationError, ValidationErrorKind, Validator

Path: TypeAlias = tuple[str | int, ...]


class Fault(NamedTuple):
    path: Path
    kind: str  # Pydantic's error type where it has the same one, else the schema keyword.
    message: str


def find_faults(validators: Iterable[Validator], data: Any) -> list[Fault]:
    found = _explain_all(error for each in validators for error in each.iter_errors(data))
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


def _explain_all(errors: Iterable[ValidationError]) -> list[Fault]:
    faults = list(dict.fromkeys(fault for error in errors for fault in _explain(error)))
    # A value that fails its own schema is not also reported as unevaluated.
    wrong = {
        fault.path[:length]
        for fault in faults
        if fault.kind != "unevaluated"
        for length in range(len(fault.path) + 1)
    }
    return [
        fault._replace(kind="extra_forbidden") if fault.kind == "unevaluated" else fault
        for fault in faults
        if fault.kind != "unevaluated" or fault.path not in wrong
    ]


def _explain(error: ValidationError) -> Iterator[Fault]:
    path = tuple(error.instance_path)
    match error.kind:
        case ValidationErrorKind.Required(name):
            yield Fault((*path, str(name)), "missing", "Field required")
        case ValidationErrorKind.AdditionalProperties(names):
            for name in names:
                yield Fault((*path, name), "extra_forbidden", "Extra inputs are not permitted")
        case ValidationErrorKind.UnevaluatedProperties(names):
            for name in names:
                yield Fault((*path, name), "unevaluated", "Extra inputs are not permitted")
        case ValidationErrorKind.PropertyNames(inner):
            message = inner.message.replace("Input", "The name", 1)
            yield Fault((*path, str(inner.instance)), "propertyNames", message)
        case ValidationErrorKind.AnyOf(branches) | ValidationErrorKind.OneOfNotValid(branches):
            yield from _explain_choice(error, branches)
        case ValidationErrorKind.Constant() | ValidationErrorKind.Enum():
            yield Fault(path, error.kind.name, _should_be(_allowed(error)))
        case ValidationErrorKind.Type():
            yield Fault(path, "type", _should_be(_allowed(error)))
        case ValidationErrorKind.FalseSchema():
            yield Fault(path, "false", "Input is not allowed here")
        case ValidationErrorKind.UnevaluatedItems():
            yield Fault(path, "unevaluatedItems", "Input has items that are not allowed")
        case _:
            yield Fault(path, error.kind.name, error.message)


def _explain_choice(error: ValidationError, branches: list[list[ValidationError]]) -> list[Fault]:
    """Report the faults of the branch that the input's type or tag was aiming for."""
    path = tuple(error.instance_path)
    wrong_kind = [_mismatches(branch, len(path)) for branch in branches]
    fitting = [branch for branch, wrong in zip(branches, wrong_kind, strict=True) if not wrong]
    if not fitting:
        return [
            Fault(path, "type", _should_be(w for each in wrong_kind for w in _allowed(each[0])))
        ]

    tags = [
        {
            e.instance_path[-1]: e
            for e in _mismatches(branch, len(path) + 1)
            if e.kind.name != "type"
        }
        for branch in fitting
    ]
    if len(fitting) > 1 and (shared := [key for key in tags[0] if all(key in t for t in tags)]):
        allowed = (word for each in tags for word in _allowed(each[shared[0]]))
        return [Fault((*path, shared[0]), "enum", _should_be(allowed))]

    aimed = [branch for branch, tag in zip(fitting, tags, strict=True) if not tag] or fitting
    explained = [_explain_all(branch) for branch in aimed]
    if common := [fault for fault in explained[0] if all(fault in each for each in explained[1:])]:
        return common
    return [Fault(path, error.kind.name, f"Input fits none of the {len(branches)} allowed forms")]


def _mismatches(branch: list[ValidationError], depth: int) -> list[ValidationError]:
    return [
        error
        for error in branch
        if error.kind.name in ("type", "const", "enum") and len(error.instance_path) == depth
    ]


def _allowed(error: ValidationError) -> list[str]:
    match error.kind:
        case ValidationErrorKind.Type(types):
            return [n if n == "null" else f"an {n}" if n[0] in "aio" else f"a {n}" for n in types]
        case ValidationErrorKind.Enum(values):
            return [json.dumps(value, ensure_ascii=False, default=str) for value in values]
        case _:
            return [json.dumps(error.kind.value, ensure_ascii=False, default=str)]


def _should_be(options: Iterable[str]) -> str:
    *most, last = list(dict.fromkeys(options)) or ["absent"]
    if len(most) > 20:
        most, last = most[:20], f"one of {len(most) - 19} more"
    return f"Input should be {', '.join(most)} or {last}" if most else f"Input should be {last}"
