"""The queue view: pages rendered on the server, which need a script only for live updates."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from jobshape.http._endpoint import Endpoint, Site, blocking
from jobshape.http._parameters import Parameters
from jobshape.http._view import enqueueing, listing, run
from jobshape.http._view.rendering import problem_page


def routes(site: Site, filters: Parameters) -> Iterator[tuple[str, str, Endpoint]]:
    """Yield the method, path and endpoint of each page and button."""
    pages = (
        ("get", "", partial(listing.runs, filters)),
        ("get", "/schedules", listing.schedules),
        ("get", "/stranded", listing.stranded),
        ("get", "/runs/{handle}", run.show),
        ("post", "/runs/{handle}/cancel", run.cancel),
        ("post", "/runs/{handle}/retry", run.retry),
        ("post", "/runs/{handle}/run-now", run.run_now),
    )
    on_problem = partial(problem_page, site)
    for method, path, page in pages:
        yield method, f"/queue{path}", Endpoint(site, blocking(page), render_problem=on_problem)
    for job in site.jobs.values():
        path, show = f"/queue/jobs/{job.name}", blocking(partial(enqueueing.show, job))
        for method, respond in (("get", show), ("post", partial(enqueueing.submit, job))):
            yield method, path, Endpoint(site, respond, render_problem=on_problem)
