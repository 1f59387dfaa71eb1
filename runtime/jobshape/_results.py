"""Checks a handler's result before it is stored, and finds the secrets in it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from jobshape.model import Model, Result
from jobshape.model._properties import holds_secret
from jobshape.model._redaction import redact
from jobshape.model._wire import to_wire

MAX_RESULT_BYTES = 1024 * 1024
_MAX_ERRORS_SHOWN = 10


class InvalidResult(ValueError):
    """A result does not match its job's result schema, so another attempt would be of no use."""


def checked_result(result: object, schema: Result[Any] | None) -> Any:
    """Return a copy of a result that is made of built-in JSON types alone.

    Raises:
        InvalidResult: The job has a result schema, and the result is rejected.
        ValueError: The job has none, and the result is not JSON or is too large.
    """
    wire, errors = to_wire(result)
    if errors and schema:
        raise _invalid(schema, ((each.path, each.message) for each in errors))
    if errors:
        raise ValueError(errors[0].message.replace("Input", "The result", 1))
    if len(text := to_json(wire)) > MAX_RESULT_BYTES:
        kind = InvalidResult if schema else ValueError
        raise kind(f"The result is past the limit of {MAX_RESULT_BYTES:,} bytes")
    plain = from_json(text, allow_inf_nan=False)
    if schema:
        try:
            schema.validate(plain)
        except ValidationError as error:
            raise _invalid(schema, ((e["loc"], e["msg"]) for e in error.errors())) from None
    return plain


def _invalid(schema: Result[Any], errors: Iterable[tuple[Iterable[Any], str]]) -> InvalidResult:
    problems = [
        f"{'.'.join(map(str, path)) or 'the value'}: {message.removeprefix('Input ')}"
        for path, message in errors
    ]
    if (more := len(problems) - _MAX_ERRORS_SHOWN) > 0:
        problems[_MAX_ERRORS_SHOWN:] = [f"and {more:,} more"]
    return InvalidResult(f"the result is not a valid {schema.name}: {'; '.join(problems)}")


def has_secrets(schema: Result[Any] | None) -> bool:
    """Return whether a result schema has a `writeOnly` value anywhere."""
    return schema is not None and holds_secret(schema.holder)


def held(schema: Result[Any], result: Any) -> Model:
    """Return a stored result inside a model, in which a Scrubber can find its secrets."""
    return schema.hold(schema.read(result, reveal=True))


def without_secrets(holder: Model) -> Any:
    """Return the result in a holder as JSON values, with a placeholder for each secret."""
    return from_json(to_json(redact(holder)))["result"]
