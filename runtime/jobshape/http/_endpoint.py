"""What happens around every answer: the checks before it, and the refusals in its place."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from sse_starlette.sse import SendTimeoutError
from starlette import types as asgi
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from jobshape import App, Job, Run, Scope, TableMismatch, is_outage
from jobshape.http._access import Authorize, foreign, is_foreign, scope_of
from jobshape.http._parameters import Parameters
from jobshape.http._problems import Problem, as_json, not_found, unavailable

log = logging.getLogger("jobshape.http")

# Every answer is one scope's, and may quote what a user wrote.
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


@dataclass(frozen=True)
class Site:
    """One mounting of one App."""

    app: App
    jobs: Mapping[str, Job[Any, Any]]
    prefix: str
    authorize: Authorize
    origins: frozenset[str]

    def base(self, request: Request) -> str:
        """The path at which the caller reaches it."""
        return str(request.scope.get("root_path", "")).rstrip("/") + self.prefix


@dataclass(frozen=True)
class Call:
    """An authorized request, with its parameters."""

    site: Site
    request: Request
    scope: Scope
    values: Mapping[str, Any]

    @property
    def app(self) -> App:
        return self.site.app

    @property
    def handle(self) -> str:
        return str(self.request.path_params["handle"])

    def run(self) -> Run:
        if (run := self.app.get(self.handle, scope=self.scope)) is None:
            raise not_found()
        return run


Respond: TypeAlias = Callable[[Call], Awaitable[Response]]


def blocking(respond: Callable[[Call], Response]) -> Respond:
    return lambda call: run_in_threadpool(respond, call)


@dataclass(frozen=True, eq=False)
class Endpoint:
    """It installs no exception handler, and leaves what it does not expect to the host's."""

    __name__ = "jobshape"  # A host's middleware may take every route's endpoint for a function.

    site: Site
    respond: Respond
    parameters: Parameters | None = None
    refuse: Callable[[Request, Problem], Response] = as_json
    is_public: bool = False

    async def __call__(self, scope: asgi.Scope, receive: asgi.Receive, send: asgi.Send) -> None:
        request = Request(scope, receive)
        try:
            response = await self._answer(request)
        except ClientDisconnect:
            log.debug("A client left before it had sent its whole request")
            response = Response(status_code=400)  # Nobody reads it, but middleware wants one.
        except Problem as problem:
            response = self.refuse(request, problem)
        except Exception as error:
            if not (isinstance(error, TableMismatch) or is_outage(error)):
                raise
            log.warning("Answered 503: %s", str(error).partition("\n")[0])
            response = self.refuse(request, unavailable(error))
        response.headers.update(_HEADERS)
        try:
            await response(scope, receive, send)
        except SendTimeoutError:
            log.debug("Closed a stream whose reader had stopped reading")

    async def _answer(self, request: Request) -> Response:
        if request.method not in ("GET", "HEAD") and is_foreign(request, self.site.origins):
            raise foreign()
        scope = "" if self.is_public else await scope_of(request, self.site.authorize)
        values = self.parameters.of(request) if self.parameters else {}
        return await self.respond(Call(self.site, request, scope, values))
