"""Access control: the host's `authorize` hook, tokens, and the ban on cross-origin requests."""

from __future__ import annotations

import asyncio
import inspect
import re
from base64 import b64decode
from collections.abc import Awaitable, Callable, Collection, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from hmac import compare_digest
from typing import TypeAlias

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from jobshape import Scope, is_scope
from jobshape.http._responses import Problem

_MIN_TOKEN_LENGTH = 16
_ORIGIN = re.compile(r"https?://([a-z0-9._-]+|\[[0-9a-f:]+\])(:[1-9][0-9]*)?")
_DEFAULT_PORT = re.compile(r"http:.*:80|https:.*:443")  # Browsers omit these ports.


@dataclass(frozen=True)
class ReadOnly:
    """A result of `authorize` for a caller who may read a scope, but change nothing.

    The view offers that caller no button or form, and a request for a change gets 403.

    Attributes:
        scope: The tenant whose runs the caller may read, or ALL_SCOPES.
    """

    scope: Scope


Authorize: TypeAlias = Callable[
    [Request], Scope | ReadOnly | Awaitable[Scope | ReadOnly | None] | None
]
"""A hook that returns the caller's scope, or `ReadOnly(scope)`. Any other result gives 403."""


async def access_of(request: Request, authorize: Authorize) -> tuple[Scope, bool]:
    """Return the caller's scope and whether it may only read, or raise a 403 Problem."""
    if inspect.iscoroutinefunction(authorize):
        given: object = authorize(request)
    else:
        given = await _call_in_thread(authorize, request)
    access = await given if inspect.isawaitable(given) else given
    scope = access.scope if isinstance(access, ReadOnly) else access
    if not is_scope(scope):
        raise Problem(403, "The request is not authorized.")
    return scope, isinstance(access, ReadOnly)


async def _call_in_thread(authorize: Authorize, request: Request) -> object:
    """Call a plain hook. If its caller is cancelled, close any coroutine that the hook returns."""
    result: Future[object] = Future()  # This kind of future works after the event loop has closed.
    try:
        await run_in_threadpool(lambda: result.set_result(authorize(request)))
    except asyncio.CancelledError:
        result.add_done_callback(_close_coroutine)
        raise
    return result.result()


def _close_coroutine(done: Future[object]) -> None:
    if inspect.iscoroutine(returned := done.result()):
        returned.close()


def require_token(token: str, *, scope: Scope = "") -> Authorize:
    """Return an `authorize` hook that admits whoever sends one shared token.

    A program sends the token as a bearer. A browser asks for a password, and then sends it with
    every request and stream, so the token is in no URL and no cookie. Any user name will do.

    Args:
        token: The secret, of at least 16 printable ASCII characters without spaces.
        scope: The scope that its holders get, or ALL_SCOPES.

    Returns:
        The hook, for `mount` or `standalone`. Callers without the token get 401.

    Raises:
        ValueError: The token is too short, or has other characters.
    """
    if not isinstance(token, str) or not re.fullmatch(f"[!-~]{{{_MIN_TOKEN_LENGTH},}}", token):
        raise ValueError(
            f"the token should be at least {_MIN_TOKEN_LENGTH} ASCII characters, without spaces"
        )

    async def authorize(request: Request) -> Scope:
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        scheme, credentials = scheme.lower(), credentials.strip()
        given = _password(credentials) if scheme == "basic" else credentials.encode()
        if scheme in ("basic", "bearer") and compare_digest(given, token.encode()):
            return scope
        # A Basic challenge would open the password dialog over a page whose script sent a bearer.
        challenge = "Bearer" if scheme == "bearer" else 'Basic realm="jobshape"'
        detail = "Send the token as a bearer or, in a browser, as the password of any user."
        raise Problem(401, detail, headers={"WWW-Authenticate": challenge})

    return authorize


def _password(credentials: str) -> bytes:
    try:
        return b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""


def validate_origins(origins: Iterable[str]) -> frozenset[str]:
    """Require each origin to be spelled as browsers send it, since no other spelling matches."""
    given = [origins] if isinstance(origins, str) else list(origins)
    for each in given:
        if not _ORIGIN.fullmatch(each) or _DEFAULT_PORT.fullmatch(each):
            raise ValueError(f"write an origin like https://example.com, not {each!r}")
    return frozenset(given)


def is_cross_origin(request: Request, trusted: Collection[str]) -> bool:
    """Return whether a browser sent the request for a page of another, untrusted origin.

    Other clients send neither `Origin` nor `Sec-Fetch-Site`, and so are never cross-origin.
    """
    origin, site = request.headers.get("origin"), request.headers.get("sec-fetch-site")
    if origin in trusted:
        return False
    if site is not None:  # Unlike Host, this header is not rewritten by proxies.
        return site not in ("same-origin", "none")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


def cross_origin() -> Problem:
    return Problem(403, "The request came from a page of another origin.")
