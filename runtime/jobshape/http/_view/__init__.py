"""The queue view: pages rendered on the server, which need a script only for live updates."""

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

    acts = False

    def route(
        method: str, path: str, respond: Respond, like: str | None = None
    ) -> tuple[str, str, Endpoint]:
        """Make a route, which takes the same query as the API's operation `like`."""
        query = parameters[like] if like else None
        return method, f"/queue{path}", Endpoint(site, respond, query, problem_page, is_action=acts)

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

    acts = True  # A read-only caller is refused all that follows, the pages of forms included.
    for each in operations(site.jobs, read_only=False):
        if each.page:
            press = run.retry if each.name == "retry_run" else partial(_press, each)
            yield route("post", each.path, press, like=each.id)
    yield route("post", "/runs/{handle}/run-now", run.run_now)
    for action in ACTIONS:
        yield route("get", f"/all/{action}", partial(bulk.ask, action, filters))
        yield route("post", f"/all/{action}", partial(bulk.confirm, action, filters))
    yield route("get", "/runs/{handle}/correct", correcting.show)
    yield route("post", "/runs/{handle}/correct", correcting.submit)
    yield route("get", "/schedules/run", triggering.begin, like="pause_schedule")
    yield route("get", "/schedules/run/{token}", triggering.show, like="pause_schedule")
    yield route("post", "/schedules/run/{token}", triggering.submit, like="pause_schedule")
    for job in site.jobs.values():
        yield route("get", f"/jobs/{job.name}", partial(enqueueing.show, job))
        yield route("post", f"/jobs/{job.name}", partial(enqueueing.submit, job))


def _press(operation: Operation, call: Call) -> Response:
    """Carry out a button's operation, and go to the page that shows its effect."""
    function_of(call.site, operation)(call)
    return redirect(call, str(operation.page).format_map(call.request.path_params))
