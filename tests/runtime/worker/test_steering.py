"""A handler steers its retries with Fail, RetryAfter and `retry_on`, and limits its own runs."""

import asyncio
from datetime import timedelta

import pytest
from jobshape import Fail, RetryAfter, testing
from jobshape._queue.worker import worker
from support.runs import HOUR, SECRET, UPLOAD, ask, eventually, reap, working

from generated.jobs import harvest, ingest, translate


def endings(app, handle):
    return [(a.status, len(a.attempts), a.reason) for a in app.get(handle).assignments]


def raising(error):
    def handler(job, ctx):
        raise error

    return handler


def test_fail_ends_one_target_without_a_retry(app):
    @app.handler(translate, retry_on=Exception)
    def handler(job, ctx):
        if ctx.target == "de":
            raise Fail("no such locale")

    handle = ask(app, "de", "fr")
    app.work(until_idle=True)
    assert endings(app, handle) == [("failed", 1, "no such locale"), ("delivered", 1, None)]


def test_retry_after_uses_no_attempt(app):
    numbers = []

    @app.handler(harvest, max_attempts=1, max_run_failures=0, retry_on=())
    async def handler(job, ctx):
        numbers.append(ctx.attempt)
        if len(numbers) < 4:
            raise RetryAfter(timedelta(milliseconds=10))

    handle = reap(app)
    app.work(until_idle=True)
    assert (app.get(handle).status, numbers) == ("delivered", [1, 1, 1, 1])


def test_retry_after_waits_as_long_as_it_says(memory):
    memory.handler(harvest)(raising(RetryAfter(HOUR)))
    handle = reap(memory)
    with working(memory):
        eventually(lambda: memory.get(handle).assignments[0].reason)
    run = memory.get(handle)
    [attempt] = run.assignments[0].attempts
    assert (run.status, run.run_at - attempt.ended_at) == ("pending", HOUR)


@pytest.mark.parametrize("raise_errors", [True, False])
def test_drain_gives_up_on_an_endless_retry_after(memory, monkeypatch, raise_errors):
    monkeypatch.setattr(worker, "_MAX_DEFERRALS", 5)
    memory.handler(harvest)(raising(RetryAfter(HOUR)))
    reap(memory)
    with pytest.raises(RuntimeError, match="raised RetryAfter 5 times"):
        testing.drain(memory, raise_errors=raise_errors)


@pytest.mark.parametrize(
    ("retry_on", "attempts"), [(OSError, 3), ([KeyError, ConnectionError], 3), (KeyError, 1)]
)
def test_only_the_exceptions_in_retry_on_are_retried(memory, retry_on, attempts):
    memory.handler(harvest, retry_on=retry_on)(raising(ConnectionError("down")))
    handle = reap(memory)
    testing.drain(memory, raise_errors=False)
    assert endings(memory, handle) == [("failed", attempts, "ConnectionError: down")]


@pytest.mark.parametrize(("retry_on", "attempts"), [(TimeoutError, 3), (KeyError, 1)])
def test_a_timeout_counts_as_timeout_error(memory, retry_on, attempts):
    @memory.handler(harvest, retry_on=retry_on, timeout=timedelta(milliseconds=20))
    async def handler(job, ctx):
        await asyncio.sleep(600)

    handle = reap(memory)
    testing.drain(memory)
    assert endings(memory, handle)[0][:2] == ("failed", attempts)


def test_drain_records_fail_but_raises_an_exception_that_is_not_retried(memory):
    memory.handler(harvest, retry_on=OSError)(raising(Fail("no")))
    memory.handler(translate, retry_on=OSError)(raising(KeyError("bug")))
    reap(memory)
    testing.drain(memory)
    ask(memory, "de")
    with pytest.raises(KeyError):
        testing.drain(memory)


def test_max_running_caps_a_job_across_scopes(app):
    running, peaks = set(), []

    @app.handler(harvest, max_running=2)
    async def handler(job, ctx):
        running.add(ctx.handle)
        await asyncio.sleep(0.05)
        peaks.append(len(running))
        running.remove(ctx.handle)

    for scope in "abcdef":
        reap(app, scope=scope)
    app.work(until_idle=True)
    assert len(peaks) == 6
    assert max(peaks) <= 2


def test_bad_options_are_refused(memory):
    with pytest.raises(TypeError, match="retry_on should be an exception class"):
        memory.handler(harvest, retry_on=[KeyError()])
    with pytest.raises(ValueError, match="max_running should be an integer of at least 1"):
        memory.handler(harvest, max_running=0)
    with pytest.raises(TypeError, match="takes a timedelta"):
        RetryAfter(30)


@pytest.mark.parametrize("delay", [timedelta(0), HOUR])
def test_until_idle_leaves_a_run_that_only_raises_retry_after(memory, monkeypatch, caplog, delay):
    monkeypatch.setattr(worker, "_MAX_DEFERRED_SECONDS", 0.1)
    memory.handler(harvest)(raising(RetryAfter(delay)))
    handle = reap(memory)
    with working(memory, until_idle=True) as thread:
        thread.join(30)
        assert not thread.is_alive()
    assert memory.get(handle).status == "pending"
    assert "only raised RetryAfter" in caplog.text


@pytest.mark.parametrize("raise_errors", [True, False])
def test_a_retry_after_that_counts_uses_up_the_attempts(memory, raise_errors):
    numbers = []

    @memory.handler(harvest, max_attempts=4, retry_on=())
    def handler(job, ctx):
        numbers.append(ctx.attempt)
        raise RetryAfter(HOUR, counts=True)

    handle = reap(memory)
    testing.drain(memory, raise_errors=raise_errors)
    assert numbers == [1, 2, 3, 4]
    assert endings(memory, handle) == [("failed", 4, "RetryAfter: the handler asked to try again")]


def test_a_retry_after_that_counts_logs_a_traceback_only_when_the_target_fails(memory, caplog):
    memory.handler(harvest, max_attempts=3)(raising(RetryAfter(HOUR, counts=True)))
    reap(memory)
    testing.drain(memory)
    logged = [each for each in caplog.messages if "RetryAfter" in each]
    assert ["Traceback" in each for each in logged] == [False, False, True]


def test_a_retry_after_that_counts_waits_as_long_as_it_says_and_shows_its_cause(memory):
    @memory.handler(ingest, max_backoff=timedelta(seconds=1))
    def handler(job, ctx):
        raise RetryAfter(HOUR, counts=True) from OSError(f"refused {SECRET}")

    [queued] = memory.enqueue(ingest, UPLOAD)
    with working(memory):
        reason = eventually(lambda: memory.get(queued.handle).assignments[0].reason)
    run = memory.get(queued.handle)
    [attempt] = run.assignments[0].attempts
    assert (run.status, run.run_at - attempt.ended_at) == ("pending", HOUR)
    assert reason.startswith("OSError: refused") and SECRET not in reason


@pytest.mark.parametrize("delay", [timedelta(0), -HOUR])
def test_a_retry_after_that_counts_needs_no_delay_and_is_a_failure_of_the_run(memory, delay):
    handler = raising(RetryAfter(delay, counts=True))
    memory.handler(translate, max_attempts=9, max_run_failures=1, backoff=HOUR)(handler)
    handle = ask(memory, "de", "fr")
    with working(memory):
        assert memory.wait(handle, 60).status == "failed"
    assert [attempts for _, attempts, _ in endings(memory, handle)] == [2, 0]
