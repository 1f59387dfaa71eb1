"""The queue view: pages rendered on the server, which also work without their scripts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial

from starlette.responses import Response

from jobshape._operate.operations import ACTIONS, Operation, operations
from jobshape.http._api import function_of
from jobshape.http._endpoint import Call, Endpoint, Respond, Site
from jobshape.http._metrics import health
from jobshape.http._parameters import Parameters
from jobshape.http._view import bulk, correcting, enqueueing, listing, operating, run, triggering
from jobshape.http._view.rendering import problem_page, redirect


def routes(site: Site, parameters: Mapping[str, Parameters]) -> Iterator[tuple[str, str, Endpoint]]:
    """Yield the method, path and endpoint of each page and button.

    `parameters` has those of each of the API's operations, by its id.
    """

    def route(
        method: str, path: str, respond: Respond, like: str | None = None, is_action: bool = False
    ) -> tuple[str, str, Endpoint]:
        """Make a route, which takes the same query as the API's operation `like`."""
        query = parameters[like] if like else None
        endpoint = Endpoint(site, respond, query, problem_page, is_action=is_action)
        return method, f"/queue{path}", endpoint

    filters = parameters["list_runs"]
    yield route("get", "", partial(listing.runs, filters))
    yield route("get", "/", listing.without_slash)
    yield route("get", "/overview", operating.overview, like="get_overview")
    yield route("get", "/failures", partial(listing.failures, filters))
    yield route("get", "/schedules", operating.schedules)
    yield route("get", "/stranded", listing.stranded)
    yield route("get", "/runs/{handle}", run.show)
    yield route("get", "/health", health)  # The host may have a /healthz of its own.
    if site.read_only:
        return

    action = partial(route, is_action=True)  # A read-only caller is refused even a form's page.
    for each in operations(site.jobs, read_only=False):
        if each.page:
            press = run.retry if each.name == "retry_run" else partial(_press, each)
            yield action("post", each.path, press, like=each.id)
    yield action("post", "/runs/{handle}/run-now", run.run_now)
    for name in ACTIONS:
        yield action("get", f"/all/{name}", partial(bulk.ask, name, filters))
        yield action("post", f"/all/{name}", partial(bulk.confirm, name, filters))
    yield action("get", "/runs/{handle}/correct", correcting.show)
    yield action("post", "/runs/{handle}/correct", correcting.submit)
    yield action("get", "/schedules/run", triggering.begin, like="pause_schedule")
    yield action("get", "/schedules/run/{token}", triggering.show, like="pause_schedule")
    yield action("post", "/schedules/run/{token}", triggering.submit, like="pause_schedule")
    for job in site.jobs.values():
        yield action("get", f"/jobs/{job.name}", partial(enqueueing.show, job))
        yield action("post", f"/jobs/{job.name}", partial(enqueueing.submit, job))


def _press(operation: Operation, call: Call) -> Response:
    """Carry out a button's operation, and go to the page that shows its effect."""
    function_of(call.site, operation)(call)
    return redirect(call, str(operation.page).format_map(call.request.path_params))
