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
    app.enqueue(translate, other)  # type: ignore[misc]
    await app.aio.enqueue(translate, other)  # type: ignore[misc]
    app.enqueue(translate, job, priorty=1)  # type: ignore[call-arg]
    app.list(status="done")  # type: ignore[arg-type]
    app.on("done")  # type: ignore[call-overload]
    app.on("failed", job=harvest)(callback)  # type: ignore[arg-type]
"""


def test_the_wrong_jobs_model_fails_mypy(project):
    """Under --strict, an ignore that is not needed is itself an error."""
    assert compilers.mypy(compilers.REPOSITORY, project.write("use.py", USE)) == ""
