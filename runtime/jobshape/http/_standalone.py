"""An application that is only the API and the view, as `jobshape serve` runs it."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from urllib.parse import quote

from starlette import types as asgi
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from jobshape import App
from jobshape.http._access import Authorize, checked_origins, foreign, is_foreign
from jobshape.http._mounting import mount
from jobshape.http._problems import Problem, as_json

_LOOPBACK = re.compile(r"(localhost|127(\.[0-9]{1,3}){3}|\[::1\])(:[0-9]+)?")


def standalone(
    app: App, *, authorize: Authorize, origins: Iterable[str] = (), loopback: bool = True
) -> Starlette:
    """With `loopback`, it answers only to loopback's names and to those in `origins`."""
    trusted = checked_origins(origins)
    api = Starlette(exception_handlers={HTTPException: _refused, Exception: _failed})
    api.router.redirect_slashes = False
    mount(api, app, authorize=authorize, origins=trusted)
    api.add_route("/", _to_the_view)
    if loopback:
        api.add_middleware(_OnlyLoopback, trusted)
    return api


async def _to_the_view(request: Request) -> Response:
    return RedirectResponse(quote(request.scope.get("root_path", "")) + "/queue")


async def _refused(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return as_json(request, Problem(error.status_code, str(error.detail), headers=error.headers))


async def _failed(request: Request, error: Exception) -> Response:
    return as_json(request, Problem(500, "The server has failed; its log says why."))


@dataclass
class _OnlyLoopback:
    """Any site can point a name of its own at 127.0.0.1, and so become the server's origin."""

    app: asgi.ASGIApp
    origins: Collection[str]

    async def __call__(self, scope: asgi.Scope, receive: asgi.Receive, send: asgi.Send) -> None:
        respond = self.app
        if scope["type"] == "http" and (problem := self._objection(request := Request(scope))):
            respond = as_json(request, problem)
        await respond(scope, receive, send)

    def _objection(self, request: Request) -> Problem | None:
        host = request.headers.get("host", "").lower()
        is_trusted = any(each.partition("://")[2] == host for each in self.origins)
        if not is_trusted and not _LOOPBACK.fullmatch(host):
            return Problem(403, "This server answers only to localhost, or to a trusted origin.")
        # A link from another site has no Origin, and may be followed.
        is_refused = "origin" in request.headers and is_foreign(request, self.origins)
        return foreign() if is_refused else None
