"""Hung handlers, suspect runs and a wrong clock do not keep other jobs waiting."""

import threading
import time
from datetime import timedelta

import pytest
from jobshape import App, WorkerExhausted, testing
from jobshape._queue.rules import starting
from jobshape._queue.store.claiming import leases
from jobshape._queue.worker import stopping
from support.runs import HOUR, Hand, ask, eventually, kinds, reap, wait_for_renewals, working

from generated.jobs import harvest, translate

BRIEFLY = {"timeout": timedelta(seconds=0.1), "backoff": timedelta(0)}


@pytest.fixture
def unblock():
    yield (event := threading.Event())
    event.set()


def test_other_jobs_go_on_while_timed_out_threads_hang(app, unblock, caplog):
    @app.handler(harvest, **BRIEFLY)
    def hang(job, ctx):
        unblock.wait(60)
        ctx.set_result("late")

    app.handler(translate)(lambda job, ctx: None)
    hung = [reap(app) for _ in range(4)]
    with working(app):
        ended = [app.wait(each, 30) for each in hung]
        assert app.wait(ask(app, "de"), 30).status == "delivered"
        eventually(lambda: app.summary().abandoned_threads == 12)
        eventually(lambda: f"Abandoned the thread of harvest {hung[0]}" in caplog.text)
        unblock.set()
        eventually(lambda: app.summary().abandoned_threads == 0)
    assert [app.get(each) for each in hung] == ended
    assert ended[0].assignments[0].reason == "TimeoutError: the attempt took more than 0.1 s"


def test_a_worker_with_too_many_hung_threads_drains_and_raises(memory, unblock, monkeypatch):
    monkeypatch.setattr(stopping, "_SECONDS_TO_RECOVER", 0.2)
    memory.handler(harvest, max_attempts=100, **BRIEFLY)(lambda job, ctx: unblock.wait(60))
    memory.handler(translate)(lambda job, ctx: eventually(ctx.raise_if_cancelled))
    long, hung = ask(memory, "de"), reap(memory)
    with pytest.raises(WorkerExhausted, match=r"\d+ abandoned threads"):
        memory.work(concurrency=2, grace=timedelta(seconds=0.1))
    assert kinds(memory, long) == ["queued", "started", "released"]
    assert memory.get(hung).status == "pending"


def test_threads_that_return_late_only_slow_a_worker_down(memory):
    memory.handler(harvest, max_attempts=8, **BRIEFLY)(lambda job, ctx: time.sleep(1))
    handle = reap(memory)
    memory.work(concurrency=1, until_idle=True)
    assert len(memory.get(handle).assignments[0].attempts) == 8


def test_a_worker_whose_event_loop_stays_blocked_raises(
    memory, unblock, monkeypatch, start_timeout
):
    monkeypatch.setattr(stopping, "_BLOCKED_LOOP_SECONDS", 0.3)

    @memory.handler(harvest, max_attempts=1, **BRIEFLY)
    async def block(job, ctx):
        start_timeout(ctx)
        unblock.wait(60)

    reap(memory)
    with pytest.raises(WorkerExhausted, match="blocking the event loop"):
        memory.work()


@pytest.mark.parametrize("longest", [timedelta(minutes=10), timedelta.max])
def test_the_longest_backoff_and_timeout_do_not_stop_the_worker(app, longest):
    options = {"backoff": timedelta.max, "max_backoff": longest, "timeout": timedelta.max}
    app.handler(harvest, **options)(lambda job, ctx: 1 / len(job.source.strip("x")) and None)
    failing = reap(app, "x")
    with working(app):
        eventually(lambda: "retrying" in kinds(app, failing))
        assert app.wait(reap(app), 30).status == "delivered"


def kill_workers(app, times, slots):
    for number in range(times):
        Hand(app, f"dead{number}").claim(slots)
        testing.advance_clock(app, 48 * HOUR)
        Hand(app, f"rescuer{number}", jobs=()).reclaim()


def test_a_long_suspect_is_isolated_only_briefly(memory, unblock, monkeypatch):
    monkeypatch.setattr(starting, "ISOLATION_SECONDS", 0.3)
    memory.handler(harvest)(lambda job, ctx: unblock.wait(60) and None)
    memory.handler(translate)(lambda job, ctx: None)
    for _ in range(3):
        reap(memory)
    kill_workers(memory, times=2, slots=3)
    with working(memory):
        assert memory.wait(ask(memory, "de"), 30).status == "delivered"
        assert memory.counts()["running"] == 3


def test_a_run_that_kills_its_worker_late_is_still_the_only_one_to_fail(memory):
    innocent, poison = reap(memory, "innocent"), reap(memory, "poison")
    kill_workers(memory, times=2, slots=2)
    for number in range(12):  # The poison kills its worker after five minutes.
        hand = Hand(memory, f"worker{number}")
        hand.claim(slots=9)
        hand.claim(slots=9, age=300)
        if poison not in hand.held:
            hand.finish()
            hand.claim(slots=9)
        testing.advance_clock(memory, 48 * HOUR)
        Hand(memory, f"finder{number}", jobs=()).reclaim()
        if memory.get(poison).ended_at:
            break
    assert memory.get(poison).status == "failed"
    assert memory.get(innocent).status != "failed"


def test_work_goes_on_after_the_clock_was_a_day_ahead(open_app, caplog):
    ahead, app = open_app(), open_app()
    testing.advance_clock(ahead, 24 * HOUR)
    handles = [reap(ahead) for _ in range(3)]
    dead = Hand(ahead, "dead", backoff=timedelta(seconds=1))
    dead.attempt("error")
    dead.claim()
    app.handler(harvest)(lambda job, ctx: None)
    with working(app):
        assert [app.wait(each, 30).status for each in handles] == ["delivered"] * 3
    assert "The clock was set back" in caplog.text


def test_a_clock_that_jumps_ahead_makes_no_worker_reclaim_a_live_one(url, unblock, quick_renewals):
    app = App(url)
    app.handler(harvest)(lambda job, ctx: ctx.progress(1) or (unblock.wait(60) and None))
    handles = [reap(app) for _ in range(2)]
    with working(app, concurrency=1), working(app, concurrency=1):
        eventually(lambda: app.counts()["running"] == 2)
        wait_for_renewals(app, 2)
        testing.advance_clock(app, 24 * HOUR)
        for _ in range(3):
            wait_for_renewals(app, 2)
        unblock.set()
        for each in handles:
            app.wait(each, 30)
    assert [kinds(app, each) for each in handles] == [["queued", "started", "delivered"]] * 2
    app.close()


def test_a_lease_renewed_since_an_exchange_began_is_not_taken_for_a_wrong_clock(
    url_of, monkeypatch
):
    def long_afterwards(transaction):
        testing.advance_clock(app, HOUR)
        assert live.renew()
        return reclaim(transaction)

    app, reclaim = App(url_of("postgresql")), leases.reclaim
    handle, slow, live = reap(app), Hand(app, "slow"), Hand(app, "live")
    live.claim()
    monkeypatch.setattr(leases, "reclaim", long_afterwards)
    assert slow.reclaim() == []
    assert kinds(app, handle) == ["queued", "started"]
    app.close()


def test_a_hung_plain_send_of_an_async_handler_counts_as_abandoned(memory, unblock):
    is_sending = threading.Event()

    @memory.handler(harvest)
    async def publish(job, ctx):
        await ctx.publish("key", {}, lambda key, record: is_sending.set() or unblock.wait(60))

    handle = reap(memory)
    with working(memory):
        assert is_sending.wait(30)
        memory.cancel(handle)
        assert memory.wait(handle, 30).status == "cancelled"
        eventually(lambda: memory.summary().abandoned_threads == 1)
        unblock.set()
        eventually(lambda: memory.summary().abandoned_threads == 0)
