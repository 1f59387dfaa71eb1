"""The steps around every request: access checks, parameter validation and error responses."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from inspect import iscoroutinefunction
from typing import Any, TypeAlias, cast

from sse_starlette.sse import SendTimeoutError
from starlette import types as asgi
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from jobshape import App, Job, Run, Scope
from jobshape.http._access import Authorize, access_of, cross_origin, is_cross_origin
from jobshape.http._parameters import Parameters
from jobshape.http._responses import Problem, as_json, as_problem, log, not_found

# Every response is private to one scope, and may quote what a user wrote.
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_HANDLES_AT_ONCE = 200


@dataclass(frozen=True)
class Site:
    """An App as it is mounted at one prefix."""

    app: App
    jobs: Mapping[str, Job[Any, Any]]
    prefix: str
    authorize: Authorize
    origins: frozenset[str]
    hides_jobs: bool  # Whether runs of any job but `jobs` are treated as if they did not exist.
    read_only: bool  # In a Call, this is also true if only that caller is read-only.
    shows_tracebacks: bool
    is_for_operators: bool  # Whether every caller is an operator, whatever its scope.

    def serves(self, job: str) -> bool:
        """Return whether callers may see the job of this name."""
        return not self.hides_jobs or job in self.jobs

    def base(self, request: Request) -> str:
        """Return the path at which the caller reaches the site, with any proxy's root path."""
        return str(request.scope.get("root_path", "")).rstrip("/") + self.prefix


@dataclass(frozen=True)
class Call:
    """An authorized request, with its validated parameters in `values`."""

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

    @property
    def is_operator(self) -> bool:
        """Whether the caller may see what all scopes share, such as the workers."""
        return self.site.is_for_operators or not isinstance(self.scope, str)

    @property
    def sees_callbacks(self) -> bool:
        """Whether the caller may see the callbacks, whose counts mix all scopes and all jobs."""
        return self.is_operator and not self.site.hides_jobs

    def run(self) -> Run:
        """Load the run that the path names as this caller may see it, or raise a 404 Problem."""
        run = self.app.get(self.handle, scope=self.scope)
        if run is None or not self.site.serves(run.job):
            raise not_found()
        return run if self.is_operator else _without_workers(run)

    def served(self, handles: list[str]) -> list[str]:
        """Return the handles. If the site hides jobs, keep only those of runs that it serves."""
        if not self.site.hides_jobs:
            return handles
        kept = set[str]()
        for start in range(0, len(handles), _HANDLES_AT_ONCE):
            batch = dict.fromkeys(handles[start : start + _HANDLES_AT_ONCE], 0)
            found = self.app.news(batch, scope=self.scope)
            kept.update(h for h, news in found.items() if self.site.serves(news.events[0].job))
        return [each for each in handles if each in kept]


def _without_workers(run: Run) -> Run:
    assignments = (
        replace(each, attempts=tuple(replace(a, host=None, pid=None) for a in each.attempts))
        if each.attempts
        else each
        for each in run.assignments
    )
    return replace(run, assignments=tuple(assignments))


Respond: TypeAlias = Callable[[Call], Response | Awaitable[Response]]
"""A function that responds to a call. A plain one runs in a thread, so it may use the database."""


@dataclass(frozen=True, eq=False)
class Endpoint:
    """The ASGI application of one route.

    It installs no exception handler in the host, and leaves unexpected errors to the host's own.
    """

    __name__ = "jobshape"  # A host's middleware may assume that an endpoint is a function.

    site: Site
    respond: Respond
    parameters: Parameters | None = None
    # Renders a problem as a page instead of JSON. The scope is None until the caller is authorized.
    problem_page: Callable[[Site, Request, Scope | None, Problem], Response] | None = None
    is_public: bool = False
    is_action: bool = False  # Whether even a GET is part of a change, as a form's page is.

    async def __call__(self, scope: asgi.Scope, receive: asgi.Receive, send: asgi.Send) -> None:
        response = await self._handle(Request(scope, receive))
        response.headers.update(_HEADERS)
        try:
            await response(scope, receive, send)
        except SendTimeoutError:
            log.debug("Closed a stream whose reader had stopped reading")

    async def _handle(self, request: Request) -> Response:
        site, scope, is_change = self.site, None, request.method not in ("GET", "HEAD")
        try:
            if is_change and is_cross_origin(request, site.origins):
                raise cross_origin()
            scope, only_reads = (
                ("", True) if self.is_public else await access_of(request, site.authorize)
            )
            if only_reads:
                site = replace(site, read_only=True)
                if is_change or self.is_action:
                    raise Problem(403, "Your access is read-only.")
            return await self._respond(site, request, scope)
        except ClientDisconnect:
            log.debug("A client left before it had sent its whole request")
            return Response(status_code=400)  # The host's middleware expects a response.
        except Exception as error:  # noqa: BLE001
            problem = as_problem(error)
        if self.problem_page:
            return self.problem_page(site, request, scope, problem)
        return as_json(request, problem)

    async def _respond(self, site: Site, request: Request, scope: Scope) -> Response:
        values = self.parameters.from_request(request) if self.parameters else {}
        call = Call(site, request, scope, values)
        is_async = iscoroutinefunction(self.respond)
        response = self.respond(call) if is_async else run_in_threadpool(self.respond, call)
        return await cast(Awaitable[Response], response)
