"""An application that is only the API and the view, as `jobshape serve` runs it."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote

from starlette import types as asgi
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from jobshape import App, Job
from jobshape.http._access import Authorize, cross_origin, is_cross_origin
from jobshape.http._mounting import add_routes, make_site
from jobshape.http._responses import Problem, as_json

_LOOPBACK = re.compile(r"(localhost|127(\.[0-9]{1,3}){3}|\[::1\])(:[0-9]+)?")


def standalone(
    app: App,
    *,
    authorize: Authorize,
    origins: Iterable[str] = (),
    loopback: bool = True,
    jobs: Iterable[Job[Any, Any] | str] | None = None,
    read_only: bool = False,
    tracebacks: bool = False,
    operator: bool = False,
) -> Starlette:
    """Create an ASGI application that serves only the API and the queue view.

    Args:
        app: The App whose runs are served.
        authorize: The hook that returns each caller's scope, as for `mount`.
        origins: The addresses at which a proxy serves this application, and other trusted origins.
        loopback: Whether to reject requests for any host but localhost, a loopback address or one
            of `origins`. Keep this on when listening on loopback, to prevent DNS rebinding.
        jobs: The only jobs to serve, as for `mount`.
        read_only: Serve nothing that enqueues or changes anything.
        tracebacks: Show each failed attempt's redacted traceback in the view.
        operator: Let every caller that `authorize` admits pause jobs and see the workers and the
            callbacks, as a caller with ALL_SCOPES can. Its runs are still those of its scope.

    Returns:
        The application, for uvicorn or any other ASGI server.

    Raises:
        TypeError: `authorize` is not callable.
        ValueError: An origin is malformed, a job is unknown, or there is no job to serve.
    """
    site = make_site(app, authorize, "", origins, jobs, read_only, tracebacks)
    api = Starlette(exception_handlers={HTTPException: _http_error, Exception: _server_error})
    api.router.redirect_slashes = False
    add_routes(api, replace(site, is_for_operators=operator))
    api.add_route("/", _to_the_view)
    if loopback:
        api.add_middleware(_OnlyLoopback, site.origins)
    return api


async def _to_the_view(request: Request) -> Response:
    return RedirectResponse(quote(request.scope.get("root_path", "")) + "/queue")


async def _http_error(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return as_json(request, Problem(error.status_code, str(error.detail), headers=error.headers))


async def _server_error(request: Request, error: Exception) -> Response:
    return as_json(request, Problem(500, "The server has failed; its log says why."))


@dataclass
class _OnlyLoopback:
    """Middleware that rejects unknown hosts, since any site can point its own name at 127.0.0.1."""

    app: asgi.ASGIApp
    origins: Collection[str]

    async def __call__(self, scope: asgi.Scope, receive: asgi.Receive, send: asgi.Send) -> None:
        respond = self.app
        if scope["type"] == "http" and (problem := self._check(request := Request(scope))):
            respond = as_json(request, problem)
        await respond(scope, receive, send)

    def _check(self, request: Request) -> Problem | None:
        host = request.headers.get("host", "").lower()
        is_trusted = any(each.partition("://")[2] == host for each in self.origins)
        if not is_trusted and not _LOOPBACK.fullmatch(host):
            return Problem(403, "This server answers only to localhost, or to a trusted origin.")
        # A link from another site has no Origin, and may be followed.
        is_rejected = "origin" in request.headers and is_cross_origin(request, self.origins)
        return cross_origin() if is_rejected else None
