"""mypy holds handlers and enqueues to their job's model and target."""

from support import compilers

USE = """
import asyncio
from typing import Any, assert_type

from generated.harvest.models import HarvestInput
from generated.jobs import harvest, translate
from generated.translate.models import TranslateInput
from jobshape import App, Context, Degraded, Enqueued, Notice, Run
from jobshape.testing import context

app = App()


@app.handler(translate)
def right(job: TranslateInput, ctx: Context[str]) -> Degraded | None:
    assert_type(ctx.target, str)
    return None


@app.handler(harvest)
async def right_and_async(job: HarvestInput, ctx: Context[None]) -> None: ...


@app.handler(translate)  # type: ignore[arg-type]
def wrong_model(job: HarvestInput, ctx: Context[str]) -> None: ...


@app.handler(translate)  # type: ignore[arg-type]
def wrong_target(job: TranslateInput, ctx: Context[int]) -> None: ...


@app.handler(harvest)  # type: ignore[type-var]
def wrong_return(job: HarvestInput, ctx: Context[None]) -> int:
    return 1


def send(key: str, record: int) -> None: ...
async def send_async(key: str, record: int) -> None: ...


def publishes(ctx: Context[None]) -> bool:
    if ctx.source_unchanged("v1") or ctx.publish("k", 1, send):
        return False
    ctx.publish("k", 1, send)
    _ = ctx.publish("k", "text", send)  # type: ignore[arg-type]
    return ctx.publish("k", 1, send)


async def publishes_async(ctx: Context[None]) -> None:
    assert_type(await ctx.source_unchanged("v1"), bool)
    assert_type(await ctx.publish("k", 1, send), bool)
    assert_type(await ctx.publish("k", 1, send_async), bool)
    assert_type(await asyncio.create_task(ctx.publish("k", 1, send)), bool)
    ctx.publish("k", 1, send_async)  # type: ignore[unused-coroutine]
    assert_type(await app.aio.get("h", reveal=True), Run | None)


@app.on("failed", job=translate)
def callback(event: Notice[TranslateInput]) -> None:
    assert_type(event.input, TranslateInput)


async def use(job: TranslateInput, other: HarvestInput) -> None:
    assert_type(right(job, context("de")), Degraded | None)
    await right_and_async(other, context())
    assert_type(app.enqueue(translate, job), list[Enqueued[str]])
    assert_type(app.enqueue(harvest, {"source": "a"})[0].target, None)
    assert_type(await app.aio.enqueue_many(translate, [job]), list[list[Enqueued[str]]])
    assert_type(await app.aio.get("h"), Run | None)
    assert_type(app.get("h"), Run | None)
    assert_type(app.wait("h", job=None), Run | None)
    assert_type(context(), Context[None])
    assert_type(context("de"), Context[str])
    app.get("h", job="translate")  # type: ignore[arg-type]
    app.enqueue(translate, other)  # type: ignore[misc]
    await app.aio.enqueue(translate, other)  # type: ignore[misc]
    app.enqueue(translate, job, priorty=1)  # type: ignore[call-arg]
    app.list(status="done")  # type: ignore[arg-type]
    app.on("done")  # type: ignore[arg-type]
    app.on("failed", job=harvest)(callback)  # type: ignore[arg-type]
"""


def test_the_wrong_jobs_model_fails_mypy(project):
    """Under --strict, an ignore that is not needed is itself an error."""
    assert compilers.mypy(compilers.REPOSITORY, project.write("use.py", USE)) == ""


RESULTS = """
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any, assert_type

from generated.jobs import merge_pages, scan_page, translate
from generated.merge_pages.models import MergePagesInput
from generated.scan_page.models import ScanPageInput, ScanPageResult
from jobshape import App, Context, Degraded, Run, testing

app = App()


@app.handler(scan_page)
def model(job: ScanPageInput, ctx: Context[None]) -> ScanPageResult | Degraded:
    return ScanPageResult(page=1, text="")


@app.handler(scan_page)
async def data(job: ScanPageInput, ctx: Context[None]) -> dict[str, Any]:
    return {}


def number(job: MergePagesInput, ctx: Context[None]) -> int:
    return 1


async def async_number(job: MergePagesInput, ctx: Context[None]) -> int:
    return 1


app.handler(merge_pages)(number)  # type: ignore
app.handler(merge_pages)(async_number)  # type: ignore


@app.around
@contextmanager
def timed(ctx: Context[Any]) -> Iterator[None]:
    yield


@app.lifespan
async def clients() -> AsyncIterator[None]:
    yield


async def call_directly(job: ScanPageInput, ctx: Context[None]) -> None:
    assert_type(model(job, ctx), ScanPageResult | Degraded)
    assert_type(await data(job, ctx), dict[str, Any])


async def read() -> None:
    run = app.get("h", job=scan_page)
    assert run is not None
    assert_type(run.input, ScanPageInput)
    assert_type(run.assignments[0].result, ScanPageResult | None)
    assert_type(app.wait("h", 1, job=merge_pages), Run[MergePagesInput, str | None] | None)
    assert_type(await app.aio.get("h", job=merge_pages), Run[MergePagesInput, str | None] | None)
    assert_type(await app.aio.wait("h", job=merge_pages), Run[MergePagesInput, str | None] | None)
    assert_type(app.get("h"), Run | None)
    assert_type(await app.aio.get("h"), Run | None)
    assert_type(testing.context().target, None)
    other = app.get("h", job=translate)
    assert other is not None
    assert_type(other.input.document_id, str)
"""


def test_results_are_typed_for_mypy(project):
    assert compilers.mypy(compilers.REPOSITORY, project.write("results.py", RESULTS)) == ""


def test_results_are_typed_for_pyright(project):
    assert compilers.pyright(compilers.REPOSITORY, project.write("results.py", RESULTS)) == ""


FUNCTIONS = """
from datetime import datetime, timedelta

from celery import Celery  # type: ignore[import-untyped,unused-ignore]
from generated.harvest.models import HarvestInput
from generated.jobs import harvest, translate
from jobshape import App, RetryAfter
from jobshape.celery import attach

app, celery, HOUR = App(), Celery(), timedelta(hours=1)

RetryAfter(HOUR, counts=True)
RetryAfter(HOUR, True)  # type: ignore
RetryAfter(HOUR, counts=3)  # type: ignore[arg-type]


def sometimes(due: datetime) -> HarvestInput | None:
    return None


app.schedule("a", harvest, sometimes, every=HOUR)
app.schedule("b", harvest, lambda due: {"source": "a"} if due.hour else None, every=HOUR)
app.schedule("c", translate, sometimes, every=HOUR)  # type: ignore
app.schedule("d", harvest, None, every=HOUR)  # type: ignore[arg-type]


def region(job: HarvestInput) -> str | None:
    return job.source


def number(job: HarvestInput) -> int:
    return 1


attach(celery, app, queues={harvest: region, translate: "slow"})
attach(celery, app, queues={harvest: lambda job: job.source})
attach(celery, app, queues={"harvest": region})
attach(celery, app, queues={harvest: number})  # type: ignore[dict-item]
"""


def test_retries_schedules_and_queues_take_only_fitting_functions(project):
    assert compilers.mypy(compilers.REPOSITORY, project.write("use.py", FUNCTIONS)) == ""
