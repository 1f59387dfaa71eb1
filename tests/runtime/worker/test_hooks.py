"""`around` wraps each attempt, `lifespan` wraps a worker, and log records name their attempt."""

import asyncio
import logging
import subprocess
import sys
import threading
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from datetime import timedelta

import pytest
from jobshape import LogFilter, testing
from support.compilers import REPOSITORY
from support.runs import ask, reap

from generated.jobs import harvest, scan_page, translate

tenant = ContextVar("tenant", default=None)


def as_kind(kind, function):
    async def coroutine(job, ctx):
        return function(job, ctx)

    return {"plain": function, "async": coroutine, "wrapped": lambda *a: coroutine(*a)}[kind]


@pytest.mark.parametrize("kind", ["plain", "async", "wrapped"])
def test_plain_and_async_hooks_nest_around_each_attempt(app, kind):
    seen, threads = [], set()

    @app.around
    @contextmanager
    def outer(ctx):
        seen.append(("enter", ctx.job, ctx.attempt))
        threads.add(threading.get_ident())
        try:
            yield
        finally:
            seen.append(("leave", tenant.get(), ctx.result))

    @app.around
    async def inner(ctx):
        token, task = tenant.set("acme"), asyncio.current_task()
        try:
            yield
        except KeyError as error:
            seen.append(error.args)
            raise
        finally:
            assert asyncio.current_task() is task
            tenant.reset(token)

    def scan(job, ctx):
        assert kind == "wrapped" or threading.get_ident() in threads
        if ctx.attempt == 1:
            raise KeyError("first")
        return {"page": 1, "text": tenant.get()}

    app.handler(scan_page, backoff=timedelta(0))(as_kind(kind, scan))
    app.enqueue(scan_page, {"document_id": "d", "page": 1})
    app.work(until_idle=True)
    assert seen == [
        ("enter", "scan_page", 1),
        ("first",),
        ("leave", None, None),
        ("enter", "scan_page", 2),
        ("leave", None, {"page": 1, "text": "acme"}),
    ]


@pytest.mark.parametrize("kind", ["plain", "async", "wrapped"])
def test_a_hook_may_fail_an_attempt_or_suppress_its_error(memory, kind):
    @memory.around
    @asynccontextmanager
    async def guard(ctx):
        if ctx.target == "de":
            raise OSError("no entry")
        with suppress(KeyError):
            yield

    memory.handler(translate, max_attempts=1)(as_kind(kind, lambda job, ctx: {}["missing"]))
    handle = ask(memory, "de", "fr")
    memory.work(until_idle=True)
    found = [(each.status, each.reason) for each in memory.get(handle).assignments]
    assert found == [("failed", "OSError: no entry"), ("delivered", None)]


def test_a_timeout_interrupts_a_wrapped_async_handler_inside_its_hooks(memory, start_timeout):
    left = threading.Event()

    async def hang(ctx):
        start_timeout(ctx)
        await asyncio.sleep(600)

    @memory.around
    def note(ctx):
        try:
            yield
        finally:
            left.set()

    options = {"max_attempts": 1, "timeout": timedelta(seconds=0.3)}
    memory.handler(harvest, **options)(lambda job, ctx: hang(ctx))
    handle = reap(memory)
    testing.drain(memory)
    assert left.wait(30)
    assert "TimeoutError" in memory.get(handle).assignments[0].reason


def test_lifespans_wrap_the_work_and_share_the_handlers_loop(app):
    open_loops, seen = [], []

    @app.lifespan
    def plain():
        seen.append("start")
        yield
        seen.append("stop")

    @app.lifespan
    async def client():
        open_loops.append(asyncio.get_running_loop())
        yield
        open_loops.remove(asyncio.get_running_loop())

    @app.handler(translate)
    async def work(job, ctx):
        seen.append(asyncio.get_running_loop() in open_loops)

    ask(app, "de", "fr")
    app.work(until_idle=True)
    workers = 2 if hasattr(app, "inbox") else 1  # Celery's sweep is a worker too.
    assert [each for each in seen if each not in ("start", "stop")] == [True, True]
    assert (seen[0], seen[-1], seen.count("stop"), open_loops) == ("start", "stop", workers, [])


def test_an_async_lifespan_runs_on_the_callers_loop_under_aio(memory):
    loops = []

    @memory.lifespan
    async def client():
        yield loops.append(asyncio.get_running_loop())

    async def main():
        await memory.aio.work(until_idle=True)
        return asyncio.get_running_loop()

    memory.handler(harvest)(lambda job, ctx: None)
    assert [asyncio.run(main())] == loops


def test_a_lifespan_that_cannot_start_stops_the_worker_before_any_claim(memory):
    @memory.lifespan
    async def broken():
        yield 1 / 0

    memory.handler(harvest)(lambda job, ctx: None)
    handle = reap(memory)
    with pytest.raises(ZeroDivisionError):
        memory.work(until_idle=True)
    assert memory.get(handle).assignments[0].attempts == ()


def test_a_hook_of_the_wrong_form_is_refused(memory):
    async def no_yield(ctx): ...

    with pytest.raises(TypeError, match="should yield once"):
        memory.around(no_yield)
    with pytest.raises(TypeError, match=r"should take \(ctx\)"):
        memory.around(contextmanager(lambda: (yield)))


@pytest.mark.parametrize("kind", ["plain", "async", "wrapped"])
def test_log_records_carry_their_attempt(memory, caplog, kind):
    logger, log_filter = logging.getLogger("mine"), LogFilter()
    memory.handler(translate)(as_kind(kind, lambda job, ctx: logger.warning("inside")))
    handle = ask(memory, "de")
    caplog.handler.addFilter(log_filter)
    try:
        memory.work(until_idle=True)
        logger.warning("outside", extra={"job": "my own"})
    finally:
        caplog.handler.removeFilter(log_filter)
    found = [(r.job, r.handle, r.target, r.attempt) for r in caplog.records if r.name == "mine"]
    assert found == [("translate", handle, "de", 1), ("my own", None, None, None)]


def test_the_workers_record_of_a_failure_carries_its_attempt(memory, caplog):
    memory.handler(translate, max_attempts=1)(lambda job, ctx: 1 / 0)
    handle = ask(memory, "de")
    memory.work(until_idle=True)
    [record] = [each for each in caplog.records if "ZeroDivisionError" in each.message]
    LogFilter().filter(record)
    assert (record.job, record.handle, record.target) == ("translate", handle, "de")


WORKER = """
import logging
from generated.jobs import harvest
from jobshape import App

app = App("memory://")
app.handler(harvest)(lambda job, ctx: logging.getLogger("mine").info("hello"))
print(app.enqueue(harvest, {"source": "a"})[0].handle)
"""


def test_the_worker_command_prints_each_records_attempt(tmp_path, monkeypatch):
    (tmp_path / "tasks.py").write_text(WORKER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    command = [sys.executable, "-m", "jobshape", "worker", "--app", "tasks:app", "--until-idle"]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=True)
    assert f"INFO [harvest {done.stdout.strip()}, attempt 1] hello" in done.stderr


HANGING = """
import asyncio
import time
from generated.jobs import harvest
from jobshape import App

app = App("memory://")
app.handler(harvest)(lambda job, ctx: print("claimed"))
app.enqueue(harvest, {"source": "a"})

@app.lifespan
def first():
    yield
    print("left")

@app.lifespan
%s
    try:
        print("starting", flush=True)
        %s
    finally:
        print("interrupted")
    yield

app.work()
"""


@pytest.mark.parametrize(
    "form", [("def hang():", "time.sleep(600)"), ("async def hang():", "await asyncio.sleep(600)")]
)
def test_sigterm_interrupts_a_lifespan_that_hangs_while_starting(form):
    command = [sys.executable, "-c", HANGING % form]
    with subprocess.Popen(command, cwd=REPOSITORY, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "starting\n"
            process.terminate()
            assert process.wait(30) == 0
            assert process.stdout.read().split() == ["interrupted", "left"]
        finally:
            process.kill()
