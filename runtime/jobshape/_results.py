"""Checks a handler's result before it is stored, and finds the secrets in it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from jobshape._secrets.scrubber import Scrubber
from jobshape.model import Model, Result
from jobshape.model._properties import holds_secret
from jobshape.model._redaction import may_hold_secret, redact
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
    wire, errors = to_wire(result, schema.annotation if schema else Any)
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
    """Return whether a result schema can hold a secret anywhere."""
    return schema is not None and may_hold_secret(schema.holder)


def needs_redacting(schema: Result[Any] | None, result: Any) -> bool:
    """Return False if a checked result certainly has no secret of its own. This builds no model."""
    if result is None:
        return False
    return (schema is not None and holds_secret(schema.holder)) or redact(result) is not result


def held(schema: Result[Any], result: Any) -> Model:
    """Return a stored result inside a model, in which a Scrubber can find its secrets."""
    return schema.hold(schema.read(result, reveal=True))


def without_secrets(schema: Result[Any] | None, result: Any, scrub: Scrubber) -> Any:
    """Return a result with a placeholder for each of its secrets, and add those to `scrub`."""
    holder = held(schema, result) if schema else {"result": result}
    if (hidden := redact(holder)) is holder:
        return result
    scrub.add(holder)
    return from_json(to_json(hidden))["result"]
