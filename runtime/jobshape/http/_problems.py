"""Refusals, as RFC 9457 problems."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from typing import Literal, TypeAlias

from starlette.requests import Request
from starlette.responses import Response

from jobshape import TableMismatch, UnstorableValue, is_outage
from jobshape.http._answers import answer

Source: TypeAlias = Literal["body", "query", "header"]


def is_unavailable(error: Exception) -> bool:
    """Say whether the database is unreachable, or needs `jobshape migrate`."""
    return isinstance(error, TableMismatch) or is_outage(error)


@dataclass(frozen=True)
class Fault:
    source: Source
    path: Sequence[str | int]
    type: str
    message: str


class Problem(Exception):
    def __init__(
        self,
        status: int,
        detail: str,
        errors: Sequence[Fault] = (),
        headers: Mapping[str, str] | None = None,
    ):
        super().__init__(detail)
        self.status, self.title, self.detail = status, HTTPStatus(status).phrase, detail
        self.errors, self.headers = errors, dict(headers or {})


def invalid(*faults: Fault) -> Problem:
    return Problem(422, "The request is not valid.", faults)


def not_found() -> Problem:
    """The same for every handle, so that it tells nothing of another scope's."""
    return Problem(404, "There is no such run.")


def unavailable(error: Exception) -> Problem:
    """The error's own text can name the database's host and user."""
    is_away = not isinstance(error, TableMismatch)
    detail = "The database is away." if is_away else "The database's tables do not fit this server."
    return Problem(503, detail, headers={"Retry-After": "1"})


@contextmanager
def blaming(source: Source) -> Iterator[None]:
    """The runtime refuses what no schema can state, such as a value too large for its index."""
    try:
        yield
    except ValueError as error:
        path = error.path if isinstance(error, UnstorableValue) else ()
        raise invalid(Fault(source, path, "value_error", str(error))) from None


def as_json(request: Request, problem: Problem) -> Response:
    members = ("title", "status", "detail", "errors")
    body = {"type": "about:blank"} | {name: getattr(problem, name) for name in members}
    response = answer(body, problem.status, "application/problem+json")
    response.headers.update(problem.headers)
    return response
