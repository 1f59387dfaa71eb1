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

from jobshape import App
from jobshape.http import _runs, _view
from jobshape.http._access import Authorize, validate_origins
from jobshape.http._endpoint import Call, Endpoint, Respond, Site, blocking
from jobshape.http._enqueueing import enqueue, follow_up
from jobshape.http._metrics import health, metrics
from jobshape.http._parameters import Parameters
from jobshape.http._responses import json_response
from jobshape.http._streams import follow_run
from jobshape.openapi import Interface, document

_OPERATIONS: dict[str, Respond] = {
    "list_runs": blocking(_runs.list_runs),
    "cancel_runs": blocking(_runs.cancel_runs),
    "get_run": blocking(_runs.get_run),
    "cancel_run": blocking(_runs.cancel_run),
    "retry_run": blocking(_runs.retry_run),
    "run_now": blocking(_runs.run_now),
    "follow_run": follow_run,
    "health": blocking(health),
    "metrics": blocking(metrics),
}


def mount(
    api: Starlette,
    app: App,
    *,
    authorize: Authorize,
    prefix: str = "",
    origins: Iterable[str] = (),
) -> None:
    """Add the API and the queue view to a FastAPI or Starlette application.

    The routes cover every job that has been imported. A route that the host already has is kept,
    and mounting the same App again in the same way does nothing.

    Args:
        api: The host application.
        app: The App whose runs are served.
        authorize: A `def` or `async def` that takes the request and returns the caller's scope or
            ALL_SCOPES. Any other result gives 403. It is called again every few seconds for each
            open event stream.
        prefix: The path under which the routes are added, such as "/work".
        origins: Other origins, such as "https://example.com", whose pages may enqueue and cancel
            in their visitor's name.

    Raises:
        TypeError: `authorize` is not callable.
        ValueError: The prefix or an origin is malformed, no job has been imported, or the prefix is
            already mounted with another App, hook or origins.
    """
    if not callable(authorize):
        raise TypeError("authorize should be a function from the request to the caller's scope")
    if not re.fullmatch(r"(/[^/{}?#]+)*/?", prefix):
        raise ValueError(f"write the prefix like /api, without parameters; not {prefix!r}")
    site = Site(app, app.jobs, prefix.rstrip("/"), authorize, validate_origins(origins))
    if not site.jobs:
        raise ValueError("there are no jobs to serve; import the generated jobs.py first")
    for route in api.routes:
        endpoint = getattr(route, "endpoint", None)
        if isinstance(endpoint, Endpoint) and endpoint.site.prefix == site.prefix:
            if endpoint.site.app is not app:
                raise ValueError("another App is mounted there; give this one its own prefix")
            if _access_rules(endpoint.site) != _access_rules(site):
                raise ValueError(
                    "this App is already mounted there with another authorize or other origins, "
                    "which would stay in force; mount it once, or give this one its own prefix"
                )
            return
    add: Any = api.add_route  # Despite its annotation, add_route takes an ASGI application.
    for method, path, each in _routes(site):
        if not _is_redirected(api, method, site.prefix + path):
            add(site.prefix + path, each, methods=[method], include_in_schema=False)


def _access_rules(site: Site) -> tuple[object, ...]:
    """Return a value that is equal for a hook which is defined again with the same variables."""
    hook = site.authorize
    if inspect.isfunction(hook):
        return site.origins, hook.__code__, hook.__closure__, hook.__defaults__, hook.__kwdefaults__
    return site.origins, hook


def _is_redirected(api: Starlette, method: str, path: str) -> bool:
    """Return whether the host redirects the path by adding a slash, which our route would stop."""
    slashed = path.format(handle="0" * 32) + "/"
    scope = {"type": "http", "method": method.upper(), "path": slashed, "headers": []}
    return api.router.redirect_slashes and any(
        route.matches(dict(scope))[0] is Match.FULL for route in api.routes
    )


def _routes(site: Site) -> Iterator[tuple[str, str, Endpoint]]:
    served = document(map(Interface.of, site.jobs.values()))
    responders = dict(_OPERATIONS)
    for name, job in site.jobs.items():
        responders[f"enqueue_{name}"] = partial(enqueue, job)
        responders[f"follow_up_{name}"] = partial(follow_up, job)
    for path, operations in served["paths"].items():
        for method, operation in operations.items():
            respond = responders[operation["operationId"]]
            is_public = operation.get("security") == []
            parameters = Parameters(operation, served)
            yield method, path, Endpoint(site, respond, parameters, is_public=is_public)
    yield "get", "/openapi.json", Endpoint(site, blocking(partial(_document, served)))
    yield from _view.routes(site, Parameters(served["paths"]["/runs"]["get"], served))


def _document(served: Mapping[str, Any], call: Call) -> Response:
    base = quote(call.site.base(call.request))
    return json_response({**served, "servers": [{"url": base}]} if base else served)
