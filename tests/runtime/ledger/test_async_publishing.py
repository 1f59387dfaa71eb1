"""An async handler's use of the ledger never blocks the event loop that other runs share."""

import asyncio
import contextvars
import threading

import pytest
import sqlalchemy as sa
from jobshape.testing import context
from support.runs import reap

from generated.jobs import harvest


def work(app, handler, runs=1):
    """Run the handler that many times, one after another, and return the last run."""
    app.handler(harvest, max_attempts=1)(handler)
    for _ in range(runs):
        handle = reap(app)
        app.work(until_idle=True)
    return app.get(handle)


def test_a_plain_send_leaves_the_loop_free_and_sees_the_handlers_context(app):
    variable, seen, answers = contextvars.ContextVar("variable"), [], []

    async def handler(job, ctx):
        loop = asyncio.get_running_loop()

        def send(key, record):
            asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result(10)
            seen.append((key, variable.get()))

        variable.set("mine")
        answers.extend(await asyncio.gather(*(ctx.publish(n % 2, {}, send) for n in range(40))))

    run = work(app, handler)
    assert (run.status, run.published, run.unchanged) == ("delivered", 2, 38)
    assert (sorted(seen), answers.count(True)) == ([(0, "mine"), (1, "mine")], 2)


def test_no_query_of_the_ledger_runs_on_the_loop(open_app):
    app, on_loop, answers = open_app(), [], []

    def note(*_):
        on_loop.append(asyncio._get_running_loop() is not None)

    async def handler(job, ctx):
        answers.append(await ctx.source_unchanged("v1"))
        answers.append(await ctx.publish("k", 1, lambda key, record: None))

    sa.event.listen(app.engine, "before_cursor_execute", note)
    work(app, handler, runs=2)
    assert (answers, set(on_loop)) == ([False, True, True, False], {False})


@pytest.mark.parametrize("use", [lambda answer: None, bool])
def test_source_unchanged_that_is_not_awaited_fails_and_names_the_remedy(memory, use):
    async def handler(job, ctx):
        use(ctx.source_unchanged("v1"))

    run = work(memory, handler)
    assert run.status == "failed"
    assert "`await ctx.source_unchanged(...)`" in run.assignments[0].reason


@pytest.mark.parametrize("use", [lambda answer: None, bool])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_publish_that_is_not_awaited_fails_and_is_sent_by_the_next_run(memory, use, is_async):
    sent, is_mended = [], False

    async def send_async(key, record):
        sent.append(key)

    async def handler(job, ctx):
        if not await ctx.source_unchanged("v1"):
            answer = ctx.publish("k", 1, send_async if is_async else lambda k, _: sent.append(k))
            await answer if is_mended else use(answer)

    run = work(memory, handler)
    assert (run.status, sent) == ("failed", [])
    assert "write `await ctx.publish(...)`" in run.assignments[0].reason
    is_mended = True
    memory.retry(run.handle)
    memory.work(until_idle=True)
    assert sent == ["k"]


def test_a_cancelled_plain_send_keeps_its_key_until_it_has_finished(memory):
    began, go_on, order = threading.Event(), threading.Event(), []

    def slow(key, record):
        began.set()
        go_on.wait(30)
        order.append(record)

    async def send(key, record):
        order.append(record)

    async def handler(job, ctx):
        first = asyncio.create_task(ctx.publish("k", "old", slow))
        await asyncio.to_thread(began.wait, 30)
        first.cancel()
        await asyncio.wait([first])
        asyncio.get_running_loop().call_later(0.2, go_on.set)
        await ctx.publish("k", "new", send)

    assert (work(memory, handler).published, order) == (2, ["old", "new"])


def test_a_plain_handler_with_a_loop_of_its_own_may_await_a_plain_send_or_not(memory):
    sent = {}

    async def main(ctx):
        assert ctx.publish("a", 1, sent.__setitem__)
        assert await ctx.publish("b", 2, sent.__setitem__) is True

    run = work(memory, lambda job, ctx: asyncio.run(main(ctx)))
    assert (run.status, sent) == ("delivered", {"a": 1, "b": 2})


def test_a_plain_send_does_not_wait_for_an_async_send_that_it_blocks(memory):
    async def main(ctx):
        sending, go_on = asyncio.Event(), asyncio.Event()

        async def send(key, record):
            sending.set()
            await go_on.wait()

        awaited = asyncio.create_task(ctx.publish("k", 1, send))
        await sending.wait()
        try:
            ctx.publish("k", 2, print)
        finally:
            go_on.set()
            await awaited

    run = work(memory, lambda job, ctx: asyncio.run(main(ctx)))
    assert "use one kind" in run.assignments[0].reason


def test_a_context_without_a_database_can_be_awaited():
    sent = {}

    async def handler(ctx):
        return await ctx.source_unchanged("v1"), await ctx.publish("k", 1, sent.__setitem__)

    assert (asyncio.run(handler(context())), sent) == ((False, True), {"k": 1})
