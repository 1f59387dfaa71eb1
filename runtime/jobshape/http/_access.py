"""Who may ask: the host's hook, a token, and the rule against requests from other sites."""

from __future__ import annotations

import inspect
import re
from base64 import b64decode
from collections.abc import Awaitable, Callable, Collection, Iterable
from hmac import compare_digest
from typing import TypeAlias

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from jobshape import Scope, is_scope
from jobshape.http._problems import Problem

Authorize: TypeAlias = Callable[[Request], Scope | Awaitable[Scope | None] | None]
"""Returns the caller's scope. Anything else refuses the request."""

_SHORTEST_TOKEN = 16
_ORIGIN = re.compile(r"https?://([a-z0-9._-]+|\[[0-9a-f:]+\])(:[1-9][0-9]*)?")
_USUAL_PORT = re.compile(r"http:.*:80|https:.*:443")  # Browsers leave it out.


async def scope_of(request: Request, authorize: Authorize) -> Scope:
    if inspect.iscoroutinefunction(authorize):
        given: object = authorize(request)
    else:
        given = await run_in_threadpool(authorize, request)
    scope = await given if inspect.isawaitable(given) else given
    if not is_scope(scope):
        raise Problem(403, "The request is not authorized.")
    return scope


def require_token(token: str, *, scope: Scope = "") -> Authorize:
    """A hook that gives `scope` to whoever sends the token: as a bearer, or as any user's password.

    A browser asks for that password and then sends it by itself, streams included, so the token
    is in no URL and no cookie.
    """
    if not isinstance(token, str) or not re.fullmatch(f"[!-~]{{{_SHORTEST_TOKEN},}}", token):
        raise ValueError(
            f"the token should be at least {_SHORTEST_TOKEN} ASCII characters, without spaces"
        )

    async def authorize(request: Request) -> Scope:
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        scheme, credentials = scheme.lower(), credentials.strip()
        given = _password(credentials) if scheme == "basic" else credentials.encode()
        if scheme in ("basic", "bearer") and compare_digest(given, token.encode()):
            return scope
        # Offered Basic, a browser would open its dialog over a page whose script sent a bearer.
        challenge = "Bearer" if scheme == "bearer" else 'Basic realm="jobshape"'
        detail = "Send the token as a bearer or, in a browser, as the password of any user."
        raise Problem(401, detail, headers={"WWW-Authenticate": challenge})

    return authorize


def _password(credentials: str) -> bytes:
    try:
        return b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""


def checked_origins(origins: Iterable[str]) -> frozenset[str]:
    """As browsers write them, since any other spelling would silently match nothing."""
    given = [origins] if isinstance(origins, str) else list(origins)
    for each in given:
        if not _ORIGIN.fullmatch(each) or _USUAL_PORT.fullmatch(each):
            raise ValueError(f"write an origin like https://example.com, not {each!r}")
    return frozenset(given)


def is_foreign(request: Request, trusted: Collection[str]) -> bool:
    """Whether a browser sent it for a page of another origin. Other clients send neither header."""
    origin, site = request.headers.get("origin"), request.headers.get("sec-fetch-site")
    if origin in trusted:
        return False
    if site is not None:  # It holds even where a proxy has rewritten Host.
        return site not in ("same-origin", "none")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


def foreign() -> Problem:
    return Problem(403, "The request came from a page of another origin.")
