"""The API's responses: records with only their documented fields, and RFC 9457 problems."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import is_dataclass
from datetime import tzinfo
from http import HTTPStatus
from typing import Any, Literal, TypeAlias

from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import Response

from jobshape import (
    ArchiveUnavailable,
    GateRefused,
    RetryRefused,
    TableMismatch,
    UnstorableValue,
    is_outage,
)
from jobshape.openapi import RESPONSE_SCHEMAS, WRAPPERS, ErrorDetail, status_of
from jobshape.openapi import Problem as ProblemBody

log = logging.getLogger("jobshape.http")

Source: TypeAlias = Literal["body", "query", "header"]


def response_of(schema: str, content: object) -> Response:
    """Return the successful response that has the schema of this name."""
    body = {WRAPPERS[schema][0]: content} if schema in WRAPPERS else content
    return Response(encode(body), status_of(schema), media_type="application/json")


def encode(value: object) -> bytes:
    return to_json(_public_fields(value))


def _public_fields(value: Any) -> Any:
    if is_dataclass(value):
        fields = RESPONSE_SCHEMAS[type(value).__name__]["properties"]
        return {name: _public_fields(getattr(value, name)) for name in fields}
    if isinstance(value, tzinfo):
        return str(value)
    if isinstance(value, dict):
        return {key: _public_fields(each) for key, each in value.items()}
    return list(map(_public_fields, value)) if isinstance(value, list | tuple) else value


def is_unavailable(error: Exception) -> bool:
    """Return whether the database is unreachable, or needs `jobshape migrate`."""
    return isinstance(error, TableMismatch) or is_outage(error)


class Problem(Exception):
    """An error that ends a request, and becomes its response."""

    def __init__(
        self,
        status: int,
        detail: str,
        errors: Sequence[ErrorDetail] = (),
        headers: Mapping[str, str] | None = None,
    ):
        super().__init__(detail)
        self.status, self.title, self.detail = status, HTTPStatus(status).phrase, detail
        self.errors, self.headers = errors, dict(headers or {})


def invalid(*errors: ErrorDetail) -> Problem:
    return Problem(422, "The request is not valid.", errors)


def not_found() -> Problem:
    """Return the same 404 for every handle, so that it reveals nothing about other scopes."""
    return Problem(404, "There is no such run.")


def as_problem(error: Exception) -> Problem:
    """Return the Problem for an expected error, or raise an unexpected one again.

    An outage becomes a 503. Its own text can name the database's host and user, so is only logged.
    """
    if isinstance(error, Problem):
        return error
    if not is_unavailable(error):
        raise error
    log.warning("Responded with 503: %s", str(error).partition("\n")[0])
    detail = "The database is unreachable."
    if isinstance(error, TableMismatch):
        detail = "The database's tables do not fit this server."
    elif isinstance(error, ArchiveUnavailable):
        detail = "The archive is unreachable."
    return Problem(503, detail, headers={"Retry-After": "1"})


@contextmanager
def value_errors_as_invalid(source: Source, *prefix: str) -> Iterator[None]:
    """Turn a ValueError from the App into a 422 that points at this part of the request.

    The App enforces limits that no schema can state, such as the size of an indexed value.
    """
    try:
        yield
    except ValueError as error:
        path = error.path if isinstance(error, UnstorableValue) else ()
        raise invalid(ErrorDetail(source, (*prefix, *path), "value_error", str(error))) from None


@contextmanager
def as_conflict() -> Iterator[None]:
    """Turn the App's reasons for refusing a retry into a 409 Problem."""
    try:
        yield
    except (GateRefused, RetryRefused, LookupError) as error:
        if isinstance(error, KeyError | IndexError):  # These would be our own fault.
            raise
        raise Problem(409, str(error)) from None


def as_json(request: Request, problem: Problem) -> Response:
    body = ProblemBody("about:blank", problem.title, problem.status, problem.detail, problem.errors)
    return Response(encode(body), problem.status, problem.headers, "application/problem+json")
