"""Drains with default settings, each of which uses one feature. The handlers are plain functions.

This uses only jobshape's public calls, so that it also runs on an earlier commit's code.
"""

from collections.abc import Callable
from datetime import timedelta
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from jobshape import ALL_SCOPES, App
from jobshape_gen.packages import open_package

from benchmarks.contenders import rate
from benchmarks.schemas import SHORT_ORDER, generate, order

TARGETS, CUSTOMERS, SCOPES = 10, 100, 100

_RECEIPT = {"type": "object", "properties": {"total": {"type": "number"}}, "required": ["total"]}
_SHOPS = {"type": "array", "items": {"type": "string"}, "minItems": 1}


def _order_with(options: dict[str, Any], **required: Any) -> dict[str, Any]:
    return {
        **SHORT_ORDER,
        "x-job": {"version": 1, **options},
        "properties": SHORT_ORDER["properties"] | required,
        "required": [*SHORT_ORDER["required"], *required],
    }


@cache
def _jobs() -> Any:
    """Generate the jobs with this process's own generator, and return their module."""
    schemas = {
        "order": SHORT_ORDER,
        "priced": _order_with({"result": _RECEIPT}),
        "limited": _order_with({"concurrency": {"by": ["customer"], "limit": 2}}),
        "paid": _order_with({}, card={"type": "string", "writeOnly": True}),
        "shipped": _order_with({"targets": "shops"}, shops=_SHOPS),
    }
    with TemporaryDirectory() as folder:
        jobs = open_package(generate(Path(folder), **schemas))("jobs")
        for name in schemas:  # A job's files are imported on first use.
            getattr(jobs, name)
    return jobs


def _nothing(given: Any, ctx: Any) -> None:
    pass


def _orders(number: int, **more: Any) -> list[dict[str, Any]]:
    return [order(each) | more for each in range(number)]


def _fill(app: App, job: Any, inputs: Any, handler: Any = _nothing, **options: Any) -> list[Any]:
    app.handler(job, **options)(handler)
    return app.enqueue_many(job, inputs)


def _plain(app: App, jobs: Any, number: int) -> None:
    _fill(app, jobs.order, _orders(number))


def _results(app: App, jobs: Any, number: int) -> None:
    _fill(app, jobs.priced, _orders(number), lambda given, ctx: {"total": given.price})


def _progress(app: App, jobs: Any, number: int) -> None:
    _fill(app, jobs.order, _orders(number), lambda given, ctx: ctx.progress(1, 2, given.customer))


def _timeouts(app: App, jobs: Any, number: int) -> None:
    _fill(app, jobs.order, _orders(number), timeout=timedelta(minutes=1))


def _concurrency(app: App, jobs: Any, number: int) -> None:
    _fill(app, jobs.limited, [order(each % CUSTOMERS) for each in range(number)])


def _max_running(app: App, jobs: Any, number: int) -> None:
    _fill(app, jobs.order, _orders(number), max_running=8)


def _secrets(app: App, jobs: Any, number: int) -> None:
    """Each attempt leaves a result, which is searched for the input's secret."""
    inputs = _orders(number, card="4242 4242 4242 4242")
    _fill(app, jobs.paid, inputs, lambda given, ctx: ctx.set_result(given.customer))


def _targets(app: App, jobs: Any, number: int) -> None:
    _fill(app, jobs.shipped, _orders(number // TARGETS, shops=list(map(str, range(TARGETS)))))


def _callbacks(app: App, jobs: Any, number: int) -> None:
    app.on("delivered", name="nothing")(lambda notice: None)
    _plain(app, jobs, number)


def _children(app: App, jobs: Any, number: int) -> None:
    """Half of the runs each enqueue one of the others."""

    def parent(given: Any, ctx: Any) -> dict[str, float]:
        ctx.enqueue(jobs.order, order(given.quantity))
        return {"total": given.price}

    app.handler(jobs.order)(_nothing)
    _fill(app, jobs.priced, _orders(number // 2), parent)


def _follow_ups(app: App, jobs: Any, number: int) -> None:
    """Half of the runs each wait for one of the others, and read it."""
    app.handler(jobs.priced)(lambda given, ctx: {"total": ctx.predecessors[0].input.price})
    for index, [first] in enumerate(_fill(app, jobs.order, _orders(number // 2))):
        app.enqueue(jobs.priced, order(index), after=first.handle)


def _scopes(app: App, jobs: Any, number: int) -> None:
    app.handler(jobs.order)(_nothing)
    for scope in range(SCOPES):
        app.enqueue_many(jobs.order, _orders(number // SCOPES), scope=str(scope))


# Each of these registers its handlers, and enqueues work that ends in `number` deliveries.
FEATURES: dict[str, Callable[[App, Any, int], None]] = {
    "plain jobs": _plain,
    "results": _results,
    "progress": _progress,
    "timeouts": _timeouts,
    "a concurrency limit": _concurrency,
    "max_running": _max_running,
    "secrets": _secrets,
    "targets": _targets,
    "callbacks": _callbacks,
    "children": _children,
    "follow-ups": _follow_ups,
    "many scopes": _scopes,
}


def drain(url: str, number: int, feature: str = "plain jobs") -> float:
    """Return how many targets a second one default worker delivers."""
    app = App(url)
    FEATURES[feature](app, _jobs(), number)
    measured = rate(number, lambda: app.work(until_idle=True))
    assert app.counts(scope=ALL_SCOPES)["delivered"] == number
    app.close()
    return measured
