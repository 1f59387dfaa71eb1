"""Adds the routes of the API and of the queue view to a host application."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any
from urllib.parse import quote

from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Match

from jobshape import App, Job
from jobshape._operate.operations import operations
from jobshape.http import _view
from jobshape.http._access import Authorize, validate_origins
from jobshape.http._api import responder
from jobshape.http._endpoint import Call, Endpoint, Site
from jobshape.http._parameters import Parameters
from jobshape.http._responses import encode
from jobshape.openapi import Interface, document


def mount(
    api: Starlette,
    app: App,
    *,
    authorize: Authorize,
    prefix: str = "",
    origins: Iterable[str] = (),
    jobs: Iterable[Job[Any, Any] | str] | None = None,
    read_only: bool = False,
    tracebacks: bool = False,
) -> None:
    """Add the API and the queue view to a FastAPI or Starlette application.

    A route that the host already has is kept, and mounting the same App again in the same way does
    nothing.

    Args:
        api: The host application.
        app: The App whose runs are served.
        authorize: A `def` or `async def` that takes the request and returns the caller's scope or
            ALL_SCOPES, in `ReadOnly` if the caller may change nothing. Any other result gives 403.
            It is called again every few seconds for each open event stream.
        prefix: The path under which the routes are added, such as "/work".
        origins: Other origins, such as "https://example.com", whose pages may enqueue and cancel
            in their visitor's name.
        jobs: The jobs to serve, or their names. Runs and schedules of any other job are treated as
            if they did not exist. The default is every job that has been imported.
        read_only: Serve nothing that enqueues or changes anything.
        tracebacks: Show each failed attempt's redacted traceback in the view, to every caller.

    Raises:
        TypeError: `authorize` is not callable.
        ValueError: The prefix or an origin is malformed, a job is unknown, there is no job to
            serve, or the prefix is already mounted with another App or other options.
    """
    site = make_site(app, authorize, prefix, origins, jobs, read_only, tracebacks)
    add_routes(api, site)


def make_site(
    app: App,
    authorize: Authorize,
    prefix: str,
    origins: Iterable[str],
    jobs: Iterable[Job[Any, Any] | str] | None,
    read_only: bool,
    tracebacks: bool,
) -> Site:
    """Check the arguments of `mount`, and return the site that they describe."""
    if not callable(authorize):
        raise TypeError("authorize should be a function from the request to the caller's scope")
    if not re.fullmatch(r"(/[^/{}?#]+)*/?", prefix):
        raise ValueError(f"write the prefix like /api, without parameters; not {prefix!r}")
    if not app.jobs:
        raise ValueError("there are no jobs to serve; import the generated jobs.py first")
    return Site(
        app,
        app.jobs if jobs is None else _chosen(app.jobs, jobs),
        prefix.rstrip("/"),
        authorize,
        validate_origins(origins),
        hides_jobs=jobs is not None,
        read_only=read_only,
        shows_tracebacks=tracebacks,
        is_for_operators=False,
    )


def _chosen(
    known: Mapping[str, Job[Any, Any]], jobs: Iterable[Job[Any, Any] | str]
) -> dict[str, Job[Any, Any]]:
    given = [jobs] if isinstance(jobs, str | Job) else list(jobs)
    names = [each.name if isinstance(each, Job) else each for each in given]
    if not names:
        raise ValueError("jobs is empty; name at least one job, or leave it out to serve them all")
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"there is no job {unknown[0]!r}; the jobs are: {', '.join(known)}")
    return {name: job for name, job in known.items() if name in names}


def add_routes(api: Starlette, site: Site) -> None:
    """Add a site's routes to the host, unless it has them already."""
    for route in api.routes:
        endpoint = getattr(route, "endpoint", None)
        if isinstance(endpoint, Endpoint) and endpoint.site.prefix == site.prefix:
            if endpoint.site.app is not site.app:
                raise ValueError("another App is mounted there; give this one its own prefix")
            if _access_rules(endpoint.site) != _access_rules(site):
                raise ValueError(
                    "this App is already mounted there with another authorize or other options, "
                    "which would stay in force; mount it once, or give this one its own prefix"
                )
            return
    add: Any = api.add_route  # Despite its annotation, add_route takes an ASGI application.
    for method, path, each in _routes(site):
        if not _is_redirected(api, method, site.prefix + path):
            add(site.prefix + path, each, methods=[method], include_in_schema=False)


def _access_rules(site: Site) -> tuple[object, ...]:
    """Return a value that is equal for a hook which is defined again with the same variables."""
    hook, jobs = site.authorize, site.hides_jobs and list(site.jobs)
    options = site.origins, jobs, site.read_only, site.shows_tracebacks
    if inspect.isfunction(hook):
        return options, hook.__code__, hook.__closure__, hook.__defaults__, hook.__kwdefaults__
    return options, hook


def _is_redirected(api: Starlette, method: str, path: str) -> bool:
    """Return whether the host redirects the path by adding a slash, which our route would stop."""
    slashed = path.format(handle="0" * 32, token="0") + "/"
    scope = {"type": "http", "method": method.upper(), "path": slashed, "headers": []}
    return api.router.redirect_slashes and any(
        route.matches(dict(scope))[0] is Match.FULL for route in api.routes
    )


def _routes(site: Site) -> Iterator[tuple[str, str, Endpoint]]:
    interfaces = map(Interface.of, site.jobs.values())
    served = document(interfaces, read_only=site.read_only)
    parameters = {}
    for each in operations(site.jobs, read_only=site.read_only):
        described = served["paths"][each.path][each.method]
        parameters[each.id] = query = Parameters(described, served)
        respond, is_public = responder(site, each), described.get("security") == []
        yield each.method, each.path, Endpoint(site, respond, query, is_public=is_public)
    yield "get", "/openapi.json", Endpoint(site, partial(_document, served))
    yield from _view.routes(site, parameters)


def _document(served: Mapping[str, Any], call: Call) -> Response:
    base = quote(call.site.base(call.request))
    body = {**served, "servers": [{"url": base}]} if base else served
    return Response(encode(body), media_type="application/json")
