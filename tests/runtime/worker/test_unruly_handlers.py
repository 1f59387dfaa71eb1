"""Whatever a handler does, its worker goes on and its neighbours are unharmed."""

import asyncio
import subprocess
import sys
import threading
import time
from datetime import timedelta

import pytest
import sqlalchemy as sa
from jobshape import App, Degraded, GiveUp, TableMismatch, testing
from support.compilers import REPOSITORY
from support.runs import ask, eventually, kinds, reap, wait_for_renewals, working

from generated.jobs import harvest, translate


class Unprintable(GiveUp):
    def __str__(self):
        raise RuntimeError("no text")


def gives_up_unprintably(job, ctx):
    raise Unprintable


def sets_the_result_directly(job, ctx):
    ctx.result = object()


def cancels_itself(job, ctx):
    ctx.cancelled = True
    ctx.raise_if_cancelled()


async def exits_in_a_task(job, ctx):
    async def leave():
        sys.exit(1)

    await asyncio.create_task(leave())


@pytest.mark.parametrize(
    "handler",
    [
        gives_up_unprintably,
        lambda job, ctx: Degraded(Unprintable()),
        sets_the_result_directly,
        cancels_itself,
        exits_in_a_task,
    ],
)
def test_it_fails_alone(handler):
    app = App("memory://")
    app.handler(harvest, max_attempts=1)(handler)

    @app.handler(translate, max_attempts=1)
    async def neighbour(job, ctx):
        await app.aio.wait(unruly, 30)

    calm, unruly = ask(app, "de"), reap(app)
    with working(app):
        assert [app.wait(each, 30).status for each in (calm, unruly)] == ["delivered", "failed"]


def test_a_generator_is_refused_since_calling_it_runs_nothing():
    with pytest.raises(TypeError, match="is a generator"):
        App("memory://").on("queued")(lambda event: (yield))


def test_handlers_that_empty_the_pool_do_not_starve_the_worker(url_of):
    url = url_of("postgresql")
    engine = sa.create_engine(url, pool_size=1, max_overflow=0)
    app, observer, release = App(engine), App(url), threading.Event()

    @app.handler(harvest)
    def handler(job, ctx):
        with engine.connect():
            ctx.progress(1)
            release.wait(120)

    reap(app)
    with working(app):
        eventually(lambda: observer.list().items[0].progress)
        release.set()
    observer.close()
    engine.dispose()


def test_a_result_that_is_late_counts_for_nothing_even_if_the_worker_could_not_look(url_of):
    app = App(url_of("sqlite"), lease=timedelta(seconds=0.3))

    @app.handler(harvest, timeout=timedelta(seconds=0.5), max_attempts=1)
    def handler(job, ctx):
        with app.engine.connect() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            time.sleep(1)

    handle = reap(app)
    app.work(until_idle=True)
    assert app.get(handle).assignments[0].reason.startswith("TimeoutError")


def test_workers_that_an_outage_held_up_do_not_reclaim_each_other(url_of, quick_renewals):
    url, release = url_of("sqlite"), threading.Event()
    apps = [App(url, lease=timedelta(seconds=30)) for _ in range(2)]
    for app in apps:
        app.handler(harvest)(lambda job, ctx: release.wait(120) and None)
    handles = [reap(app) for app in apps]
    with working(apps[0], concurrency=1), working(apps[1], concurrency=1):
        eventually(lambda: app.counts()["running"] == 2)
        wait_for_renewals(app, 2)  # From now on, each renewal also looks for expired leases.
        with app.engine.connect() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            for each in apps:
                testing.advance_clock(each, timedelta(seconds=45))
        for _ in range(2):
            wait_for_renewals(app, 2)
        release.set()
        for handle in handles:
            app.wait(handle, 30)
    assert [kinds(app, handle) for handle in handles] == [["queued", "started", "delivered"]] * 2


def test_a_cell_that_python_cannot_hold_fails_only_its_run(open_app):
    app = open_app()
    app.handler(harvest, max_attempts=1)(lambda job, ctx: None)
    handles = reap(app, "spoiled"), reap(app)
    moment = "2031-99-99" if app.engine.name == "sqlite" else "infinity"
    with app.engine.begin() as connection:
        connection.exec_driver_sql(
            f"UPDATE harvest_v1 SET since = '{moment}' WHERE source = 'spoiled'"
        )
    app.work(until_idle=True)
    assert [app.get(each).status for each in handles] == ["failed", "delivered"]


def test_a_dropped_table_stops_the_worker_loudly(open_app, caplog):
    app = open_app()
    app.handler(harvest)(lambda job, ctx: None)
    reap(app)
    harvest.storage.table.drop(app.engine)
    with pytest.raises(TableMismatch, match="harvest_v1"):
        asyncio.run(app.aio.work())
    assert "The worker has stopped" in caplog.text


def test_a_child_that_a_handler_forks_can_be_terminated():
    code = """
import multiprocessing, time
from generated.jobs import harvest
from jobshape import App

app = App("memory://")

forking = multiprocessing.get_context("fork")
is_ready = forking.Event()
@app.handler(harvest)
def handler(job, ctx):
    child = forking.Process(target=lambda: is_ready.set() or time.sleep(10))
    child.start()
    is_ready.wait(30)  # Python drops a signal that arrives while it is still setting a child up.
    child.terminate()
    child.join()
    print(child.exitcode)

app.enqueue(harvest, {"source": "a"})
app.work(until_idle=True)
"""
    assert (
        subprocess.check_output([sys.executable, "-c", code], cwd=REPOSITORY, timeout=60)
        == b"-15\n"
    )
