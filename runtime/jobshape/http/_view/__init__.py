"""The queue view: pages rendered on the server, which need a script only for live updates."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from jobshape.http._endpoint import Endpoint, Respond, Site, blocking
from jobshape.http._parameters import Parameters
from jobshape.http._view import bulk, correcting, enqueueing, listing, overview, run, schedules
from jobshape.http._view.rendering import problem_page


def routes(site: Site, document: Mapping[str, Any]) -> Iterator[tuple[str, str, Endpoint]]:
    """Yield the method, path and endpoint of each page and button."""

    def parameters(path: str) -> Parameters:
        [operation] = document["paths"][path].values()
        return Parameters(operation, document)

    def route(
        method: str, path: str, respond: Respond, like: str | None = None
    ) -> tuple[str, str, Endpoint]:
        """Make a route, which takes the same query as the API's path `like`."""
        query = parameters(like) if like else None
        return method, f"/queue{path}", Endpoint(site, respond, query, partial(problem_page, site))

    filters = parameters("/runs")
    yield route("get", "", blocking(partial(listing.runs, filters)))
    yield route("get", "/", blocking(listing.without_slash))
    yield route("get", "/overview", blocking(overview.show), like="/overview")
    yield route("get", "/failures", blocking(partial(listing.failures, filters)))
    yield route("get", "/schedules", blocking(schedules.show))
    yield route("get", "/stranded", blocking(listing.stranded))
    yield route("get", "/runs/{handle}", blocking(run.show))
    if site.read_only:
        return

    for name, button in run.BUTTONS.items():
        yield route("post", f"/runs/{{handle}}/{name}", blocking(button))
    yield route("get", "/runs/{handle}/correct", blocking(correcting.show))
    yield route("post", "/runs/{handle}/correct", correcting.submit)
    for action in bulk.ACTIONS:
        yield route("get", f"/all/{action}", blocking(partial(bulk.ask, action, filters)))
        yield route("post", f"/all/{action}", partial(bulk.confirm, action, filters))
    yield route("post", "/callbacks/replay", blocking(overview.replay), like="/callbacks/replay")
    yield route("get", "/schedules/run", blocking(schedules.ask), like="/schedules/pause")
    yield route("post", "/schedules/run", schedules.run, like="/schedules/pause")
    for verb, paused in (("pause", True), ("resume", False)):
        path = f"/schedules/{verb}"
        yield route("post", path, blocking(partial(schedules.set_paused, paused)), like=path)
        for job in site.jobs.values():
            path = f"/jobs/{job.name}/{verb}"
            yield route("post", path, blocking(partial(overview.set_paused, job, paused)))
    for job in site.jobs.values():
        yield route("get", f"/jobs/{job.name}", blocking(partial(enqueueing.show, job)))
        yield route("post", f"/jobs/{job.name}", partial(enqueueing.submit, job))
