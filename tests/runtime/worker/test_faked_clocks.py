"""The queue under freezegun and time-machine. A test that hangs here is ended after a minute."""

import asyncio
import faulthandler
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
import time_machine
from freezegun import freeze_time
from jobshape import testing
from support.compilers import REPOSITORY
from support.projects import closed
from support.runs import HOUR, reap

from generated.jobs import harvest

PAST, FUTURE = datetime(2020, 1, 1, 9, tzinfo=UTC), datetime(2090, 1, 1, 9, tzinfo=UTC)
FREEZERS = {
    "freezegun": freeze_time,
    "time-machine": lambda to: time_machine.travel(to, tick=False),
}


@pytest.fixture(params=FREEZERS)
def freeze(request):
    faulthandler.dump_traceback_later(60, exit=True, file=sys.__stderr__)
    yield FREEZERS[request.param]
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture
def app(open_app):
    return open_app()


def test_a_child_that_expires_in_an_hour_is_run(app, freeze):
    seen = []

    @app.handler(harvest)
    def handle(input, ctx):
        seen.append(input.source)
        if input.source == "a":
            ctx.enqueue(harvest, {"source": "child"}, expires_at=datetime.now(UTC) + HOUR)

    with freeze(PAST):
        run = reap(app)
        testing.drain(app)
    assert seen == ["a", "child"]
    assert app.get(run).created_at == app.get(run).ended_at == PAST


@pytest.mark.parametrize("start", [PAST, FUTURE])
def test_delays_and_expiries_follow_the_clock(app, freeze, start):
    app.handler(harvest)(lambda input, ctx: None)

    def statuses_at(moment):
        with freeze(moment):
            testing.drain(app, ignore_delays=False)
        return [app.get(each).status for each in handles]

    with freeze(start), app.engine.begin() as connection:
        handles = [
            reap(app, run_at=start + HOUR, connection=connection),
            reap(app, debounce=2 * HOUR, connection=connection),
            reap(app, run_at=start + 2 * HOUR, expires_at=start + 3 * HOUR, connection=connection),
        ]
    assert statuses_at(start) == ["pending"] * 3
    assert statuses_at(start + HOUR) == ["delivered", "pending", "pending"]
    assert statuses_at(start + 4 * HOUR) == ["delivered", "delivered", "cancelled"]


def test_a_backoff_is_left_for_the_test_to_end(app, freeze):
    calls = []
    app.handler(harvest)(lambda input, ctx: calls.append("handler") or 1 / 0)
    app.on("queued")(lambda notice: calls.append("callback") or 1 / 0)
    for number in (1, 2):
        with freeze(PAST + number * HOUR):
            if number == 1:
                reap(app)
            app.work(until_idle=True)
        assert sorted(calls) == ["callback"] * number + ["handler"] * number


def test_drain_retries_handlers_and_callbacks(app, freeze):
    calls = []
    app.handler(harvest)(lambda input, ctx: calls.append("handler") or 1 / 0)
    app.on("failed")(lambda notice: calls.append("callback") or 1 / 0)
    with freeze(PAST):
        reap(app)
        testing.drain(app, raise_errors=False)
    assert calls == ["handler"] * 3 + ["callback"] * 3


def test_timeouts_and_sleeps_take_real_time(memory, freeze):
    @memory.handler(harvest, timeout=timedelta(seconds=0.5), max_attempts=1)
    async def handle(input, ctx):
        await asyncio.sleep(0.01 if input.source == "quick" else 3600)

    with freeze(PAST):
        quick, slow = reap(memory, "quick"), reap(memory, "slow")
        with pytest.raises(TimeoutError):
            memory.wait(quick, 0.01)
        testing.drain(memory)
    assert [memory.get(each).status for each in (quick, slow)] == ["delivered", "failed"]


def test_a_handler_may_move_the_clock(app, freeze):
    calls = []

    @app.handler(harvest, timeout=timedelta(minutes=1))
    def handle(input, ctx):
        calls.append(input.source)
        clock.move_to(FUTURE if input.source == "a" else PAST - HOUR)

    with freeze(PAST) as clock:
        handles = reap(app, "a"), reap(app, "b")
        testing.drain(app)
    assert calls == ["a", "b"]
    assert [app.get(each).status for each in handles] == ["delivered"] * 2


def test_a_schedule_fires_when_the_clock_reaches_it(app, freeze):
    app.handler(harvest)(lambda input, ctx: None)
    app.schedule("daily", harvest, {"source": "a"}, cron="0 12 * * *")
    for moment, runs in (PAST, 0), (PAST + 4 * HOUR, 1):
        with freeze(moment):
            testing.drain(app, schedules=True)
        assert app.counts()["delivered"] == runs


def test_a_clock_that_ticks_ends_a_backoff(memory):
    memory.handler(harvest, backoff=timedelta(seconds=0.05))(lambda input, ctx: 1 / 0)
    with time_machine.travel(PAST, tick=True):
        run = reap(memory)
        memory.work(until_idle=True)
    assert memory.get(run).status == "failed"


def test_with_no_clock_faked_the_time_is_the_databases(app, monkeypatch):
    reap(app)
    monkeypatch.setattr(app._store.database.dialect, "clock_query", f"SELECT '{FUTURE}'")
    assert app._store.read(lambda transaction: transaction.read_clock()) == FUTURE


@pytest.mark.parametrize("is_imported", [False, True])
def test_an_input_with_times_is_first_used_under_a_frozen_clock(app, job_of, freeze, is_imported):
    fields = {name: {"type": "string", "format": name} for name in ("date", "date-time")}
    schema = closed({**fields, "more": {"type": "array", "items": {"$ref": "#"}}}, *fields)
    job, seen = job_of(schema) if is_imported else None, []
    with freeze(PAST):
        job, now = job or job_of(schema), datetime.now(UTC)
        app.handler(job)(lambda input, ctx: seen.append((input.date, input.date_time)))
        app.enqueue(job, job.model(date=now.date(), date_time=now))
        app.enqueue(job, {"date": "2020-01-01", "date-time": "2020-01-01T09:00:00Z"})
        testing.drain(app)
    assert seen == [(PAST.date(), PAST)] * 2


FIRST_USE = """
from freezegun import freeze_time
with freeze_time("2020-01-01"):
    import datetime
    from jobshape import App, testing
    from generated import jobs
    app, seen = App("memory://"), []
    for job in app.jobs.values():
        app.handler(job, timeout=datetime.timedelta(minutes=1))(lambda input, ctx: 1 / 0)
        [queued, *_] = app.enqueue(job, testing.example(job))
        seen.append(queued.handle)
    testing.drain(app, raise_errors=False)
    assert {(run.status, run.ended_at.year) for run in map(app.get, seen)} == {("failed", 2020)}
assert app.get(app.enqueue(job, testing.example(job))[0].handle).created_at.year > 2020
"""


@pytest.mark.slow
def test_jobshape_may_be_imported_under_a_frozen_clock():
    subprocess.run([sys.executable, "-c", FIRST_USE], check=True, cwd=REPOSITORY, timeout=60)
