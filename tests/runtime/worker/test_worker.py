"""A real worker, with real threads and a real event loop."""

import asyncio
import functools
import json
import logging
import sys
import threading
import uuid
from datetime import timedelta

import pytest
import sqlalchemy as sa
from jobshape import App, Cancelled, Degraded, GiveUp, Progress, testing
from support.connections import is_listening
from support.runs import (
    HOUR,
    SECRET,
    UPLOAD,
    Hand,
    announced,
    ask,
    eventually,
    kinds,
    reap,
    statuses,
    wait_for_renewals,
    working,
)

from generated.harvest.models import HarvestInput
from generated.jobs import harvest, ingest, translate

AT_ONCE = {"backoff": timedelta(0)}


def as_async(function):
    async def handler(job, ctx):
        return function(job, ctx)

    return handler


def decorated_async(function):
    return functools.partial(lambda inner, *arguments: inner(*arguments), as_async(function))


@pytest.mark.parametrize("style", [lambda function: function, as_async, decorated_async])
def test_a_handlers_return_or_exception_decides_the_ending(app, style):
    def handler(job, ctx):
        ctx.progress(1, total=4, message=job.collection)
        ctx.set_result({"by": [ctx.handle, ctx.attempt, ctx.scope]})
        if ctx.target == "fr" and ctx.attempt < 3:
            sys.exit("not yet\0")
        if ctx.target == "es":
            raise GiveUp("no such document")
        return {"it": Degraded("the glossary is offline"), "nl": {"a": 1}}.get(ctx.target)

    app.handler(translate, **AT_ONCE)(style(handler))
    handle = ask(app, "de", "fr", "it", "nl", "es", "pt", scope="acme")
    app.work(until_idle=True)
    de, fr, it, nl, es, pt = app.get(handle, scope="acme").assignments
    assert (de.status, de.progress, fr.result) == (
        "delivered",
        Progress(1, 4, "pages"),
        {"by": [handle, 3, "acme"]},
    )
    assert fr.attempts[0].error == "SystemExit: not yet\\x00"
    assert "in handler" in fr.attempts[0].traceback
    assert (it.status, it.reason) == ("degraded", "the glossary is offline")
    assert (nl.status, len(nl.attempts), "ctx.set_result" in nl.reason) == ("failed", 1, True)
    assert (es.status, es.reason) == (pt.status, pt.reason) == ("failed", "no such document")


def test_until_idle_waits_for_a_backoff_but_not_for_a_delayed_or_unhandled_run(app):
    app.handler(harvest, backoff=timedelta(seconds=0.1))(
        lambda job, ctx: 1 / (ctx.attempt - 1) and None
    )
    due, delayed, unhandled = reap(app), reap(app, debounce=HOUR), ask(app, "de")
    app.work(until_idle=True)
    assert [app.get(each).status for each in (due, delayed, unhandled)] == [
        "delivered",
        "pending",
        "pending",
    ]


@pytest.mark.built_in_worker
def test_a_worker_takes_only_the_jobs_that_it_is_told_to(app):
    for job in (harvest, translate):
        app.handler(job)(lambda job, ctx: None)
    taken, left = reap(app), ask(app, "de")
    app.work(until_idle=True, jobs=[harvest])
    assert (app.get(taken).status, app.get(left).status) == ("delivered", "pending")
    with pytest.raises(ValueError, match="ingest has no handler"):
        app.work(jobs=["ingest"])


@pytest.mark.built_in_worker
def test_a_worker_claims_no_more_than_its_free_slots_and_shows_progress(app):
    release = threading.Event()

    @app.handler(harvest)
    def handler(job, ctx):
        ctx.progress(2, total=3)
        release.wait(30)

    handles = [reap(app) for _ in range(5)]
    with working(app, concurrency=2):
        eventually(lambda: [e.progress for e in app.list(status="running")] == [Progress(2, 3)] * 2)
        assert app.counts()["pending"] == 3
        release.set()
        assert {app.wait(handle, 30).status for handle in handles} == {"delivered"}


@pytest.mark.built_in_worker
def test_claims_and_outcomes_go_in_batches(app):
    app.handler(harvest)(as_async(lambda job, ctx: None))
    app.enqueue_many(harvest, [{"source": "a"}] * 300)
    commits = []

    def count(connection):
        commits.append(1)

    sa.event.listen(sa.Engine, "commit", count)
    app.work(until_idle=True, concurrency=100)
    sa.event.remove(sa.Engine, "commit", count)
    assert (app.counts()["delivered"], 3 <= len(commits) < 100) == (300, True)


def test_a_timeout_cancels_an_async_handler_and_uses_an_attempt(app, start_timeout):
    @app.handler(harvest, timeout=timedelta(seconds=0.2), **AT_ONCE)
    async def handler(job, ctx):
        if ctx.attempt == 1:
            start_timeout(ctx)
            await asyncio.sleep(3600)

    handle = reap(app)
    app.work(until_idle=True, concurrency=1)
    assert kinds(app, handle) == ["queued", "started", "retrying", "started", "delivered"]


def polls(job, ctx):
    eventually(ctx.raise_if_cancelled)


async def sleeps(job, ctx):
    await asyncio.sleep(3600)


@pytest.mark.parametrize("handler", [polls, sleeps])
def test_a_cancel_from_another_process_reaches_the_running_handler(open_app, handler):
    app, other = open_app(), open_app()
    app.handler(translate)(handler)
    with working(app):
        handle = ask(other, "de", "fr")
        eventually(lambda: other.get(handle).status == "running")
        other.cancel([handle])
        other.wait(handle, 30)
    assert announced(app, handle) == [("fr", "cancelled"), ("de", "cancelled")]


def test_a_lease_is_renewed_while_a_handler_blocks_the_event_loop(open_app, quick_renewals):
    app, rival = (open_app(lease=timedelta(seconds=60)) for _ in range(2))

    @app.handler(harvest, max_attempts=1)
    async def block_for_longer_than_the_lease(job, ctx):
        for _ in range(8):  # A larger step would look like an outage, and the rival would wait.
            for each in (app, rival):
                testing.advance_clock(each, timedelta(seconds=20))
            wait_for_renewals(app, 2)

    rival.handler(translate)(polls)
    handle = reap(app)
    with working(rival):
        app.work(until_idle=True)
    assert kinds(app, handle) == ["queued", "started", "delivered"]


def test_a_worker_that_lost_its_lease_stops_its_handlers_and_goes_on_with_a_new_one(open_app):
    app, rescuer, tries = open_app(), open_app(), []

    @app.handler(harvest)
    def handler(job, ctx):
        tries.append(ctx)
        if len(tries) == 1:
            eventually(lambda: ctx.cancelled)
            return Degraded("stale")

    handle = reap(app)
    with working(app):
        eventually(lambda: tries)
        # That is past the lease. From a minute ahead, the worker would end the rescuer's instead.
        testing.advance_clock(rescuer, timedelta(seconds=45))
        eventually(Hand(rescuer, jobs=()).reclaim)
        app.wait(handle, 30)
    assert kinds(app, handle) == ["queued", "started", "crashed", "started", "delivered"]


@pytest.mark.built_in_worker
def test_stopping_drains_and_then_hands_back_without_using_an_attempt(app):
    release = threading.Event()

    @app.handler(translate, max_attempts=1)
    def quick(job, ctx):
        release.wait(30)

    app.handler(harvest, max_attempts=1)(polls)
    drained, handed_back = ask(app, "de", "fr"), reap(app)
    with working(app, grace=HOUR):
        eventually(lambda: app.counts()["running"] == 2)
        app.stop()
        release.set()
        eventually(lambda: app.counts()["delivered"])
    assert statuses(app, drained) == {"de": "delivered", "fr": "pending"}
    assert (kinds(app, handed_back)[-1], app.get(handed_back).status) == ("released", "pending")


def test_polling_alone_suffices_and_so_does_notify(url_of, monkeypatch):
    url = url_of("postgresql")
    for changes in (
        {"store.connections.postgres.PostgresDatabase.listen": lambda *_: None},
        {"worker.worker.POLL_SECONDS": 3600, "worker.lease._MOST_SECONDS_BETWEEN_RENEWALS": 3600},
    ):
        with monkeypatch.context() as patch:
            for name, value in changes.items():
                patch.setattr(f"jobshape._queue.{name}", value)
            name = uuid.uuid4().hex
            app, producer = App(f"{url}&application_name={name}", lease=HOUR), App(url)
            app.handler(harvest)(lambda job, ctx: None)
            with working(app):
                if "worker.worker.POLL_SECONDS" in changes:
                    eventually(functools.partial(is_listening, producer.engine, name))
                assert [producer.wait(reap(producer), 30).status for _ in range(3)] == [
                    "delivered"
                ] * 3
            app.close()
            producer.close()


def test_an_input_that_cannot_be_read_fails_alone(app):
    app.handler(harvest, **AT_ONCE)(lambda job, ctx: None)
    edited, deleted, sound = reap(app, "edited"), reap(app, "deleted"), reap(app)
    with app.engine.begin() as connection:
        connection.execute(
            sa.text("UPDATE harvest_v1 SET mode = 'incremental' WHERE source = 'edited'")
        )
        connection.execute(sa.text("DELETE FROM harvest_v1 WHERE source = 'deleted'"))
    app.work(until_idle=True)
    assert [(e.handle, e.status) for e in app.list()] == [
        (sound, "delivered"),
        (deleted, "failed"),
        (edited, "failed"),
    ]
    assert "since" in app.get(edited).assignments[0].reason


@pytest.mark.built_in_worker
def test_a_secret_reaches_the_handler_but_no_log_or_stored_text(app, caplog):
    @app.handler(ingest, **AT_ONCE)
    def handler(job, ctx):
        assert job.token == SECRET
        ctx.progress(1, message=job.token)
        ctx.set_result({job.token: [f"sent {job.token}"]})
        if ctx.attempt == 1:
            raise KeyError(job.token) from ValueError(json.dumps(job.token), job.token.encode())
        return Degraded(f"refused {job.token}")

    @app.on("degraded")
    def callback(event):
        raise RuntimeError(event.input.model_dump_json())

    app.enqueue(ingest, UPLOAD)
    with caplog.at_level(logging.DEBUG, "jobshape"):
        testing.drain(app, raise_errors=False)
    with app.engine.connect() as connection:
        connection.exec_driver_sql("UPDATE jobshape_targets SET exact_result = NULL")
        names = [name for name in sa.inspect(connection).get_table_names() if name != "ingest_v1"]
        stored = str([connection.exec_driver_sql(f"SELECT * FROM {name}").all() for name in names])
    for text in (stored, caplog.text):
        assert ("KeyError" in text, "<redacted>" in text, SECRET[:7] in text) == (True, True, False)


@pytest.mark.built_in_worker
def test_an_async_worker_runs_handlers_on_the_callers_loop_until_it_is_cancelled(app):
    loops = []
    app.handler(harvest)(as_async(lambda job, ctx: loops.append(asyncio.get_running_loop())))

    async def main():
        worker = asyncio.create_task(app.aio.work())
        [answer] = await app.aio.enqueue(harvest, {"source": "a"})
        assert (await app.aio.wait(answer.handle, 30)).status == "delivered"
        worker.cancel()
        await asyncio.wait([worker])
        assert (loops, app._workers) == ([asyncio.get_running_loop()], set())

    asyncio.run(main())


def test_registering_the_same_handler_twice_does_nothing_and_a_second_is_an_error():
    app = App("memory://")
    assert app.handler(harvest)(polls) is app.handler(harvest)(polls) is polls
    with pytest.raises(ValueError, match="harvest already has a handler"):
        app.handler(harvest)(sleeps)
    with pytest.raises(TypeError, match=r"should take \(input, ctx\)"):
        app.handler(translate)(lambda job: None)
    with pytest.raises(ValueError, match="timeout should be a timedelta"):
        app.handler(translate, timeout=30)


def test_a_handler_can_be_called_with_a_test_context():
    ctx = testing.context("de", attempt=2)
    ctx.progress(1, total=2)
    ctx.set_result(HarvestInput(source="a"))
    assert (ctx.target, ctx.attempt, ctx.last_progress, ctx.result) == (
        "de",
        2,
        Progress(1, 2),
        {"source": "a"},
    )
    with pytest.raises(ValueError, match="The result is a set"):
        ctx.set_result({1})
    with pytest.raises(Cancelled):
        polls(None, testing.context(cancelled=True))


def test_drain_uses_a_test_database_waits_for_nothing_and_raises_the_handlers_error(tmp_path):
    app = App(f"sqlite:///{tmp_path}/production.db")
    app.handler(harvest, backoff=HOUR)(lambda job, ctx: 1 / (ctx.attempt - 1) and None)
    with testing.use_database(app):
        handle = reap(app, debounce=HOUR)
        with pytest.raises(ZeroDivisionError):
            testing.drain(app)
        assert app.get(handle).status == "pending"
        testing.drain(app)
        assert app.get(handle).status == "delivered"
    assert list(tmp_path.iterdir()) == []


def test_a_worker_leaves_no_listener_on_a_poolers_connections(url_of):
    app = App(url_of("pgbouncer"))
    app.handler(harvest)(lambda job, ctx: None)
    with working(app):
        assert app.wait(reap(app), 30).status == "delivered"
        eventually(lambda: all("Listener" not in t.name for t in threading.enumerate()))
        for _ in range(20):  # The pooler hands its connections round.
            with app.engine.connect() as connection:
                assert connection.exec_driver_sql("SELECT pg_listening_channels()").all() == []
    app.close()


def test_claims_take_the_turns_of_several_jobs_and_pass_over_locked_runs(url_of):
    app = App(url_of("postgresql"))
    first, second, third = ask(app, "de", priority=2), reap(app, priority=1), reap(app)
    hand = Hand(app)
    with app.engine.begin() as connection:
        ask(app, "fr", connection=connection)
        assert list(hand.claim()) == [second]
    assert list(hand.claim(slots=5)) == [first, third]
    app.close()
