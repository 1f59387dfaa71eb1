"""`testing.eager` runs each job as it is enqueued, and `testing.fixture` isolates each test."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from jobshape import testing
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session
from support.compilers import REPOSITORY
from support.runs import HOUR, reap

from generated.jobs import harvest


@pytest.fixture
def seen():
    return []


@pytest.fixture
def app(open_app, seen):
    made = open_app()

    @made.handler(harvest, max_attempts=2)
    def handle(input, ctx):
        seen.append(input.source)
        if input.source == "bad":
            raise KeyError("bad")
        if input.source == "parent":
            ctx.enqueue(harvest, {"source": "child"})
            reap(made, "nested")
            with made.engine.begin() as connection:
                reap(made, "committed", connection=connection)

    made.migrate(harvest)
    return made


def test_a_job_has_run_when_enqueue_returns_until_the_block_ends(app, seen):
    with testing.eager(app):
        assert app.get(reap(app, "a", debounce=HOUR)).status == "delivered"
        asyncio.run(app.aio.enqueue(harvest, {"source": "b"}))
    reap(app, "c")
    assert seen == ["a", "b"]


def test_the_jobs_that_a_handler_enqueues_run_before_the_outer_call_returns(app, seen):
    with testing.eager(app):
        reap(app, "parent")
    assert sorted(seen) == ["child", "committed", "nested", "parent"]


def test_an_error_is_raised_once_by_its_own_enqueue(app, seen):
    with testing.eager(app):
        with pytest.raises(KeyError, match="bad"):
            reap(app, "bad")
        assert (seen, app.counts()["failed"]) == (["bad", "bad"], 1)
        reap(app, "good")
    assert seen == ["bad", "bad", "good"]


def test_errors_can_be_recorded_instead_and_a_retry_runs_at_once(app, seen):
    with testing.eager(app, raise_errors=False):
        handle = reap(app, "bad")
        assert app.get(handle).status == "failed"
        app.retry(handle)
    assert seen == ["bad"] * 4


@pytest.mark.parametrize("opened", [Session, lambda engine: engine.connect()])
def test_a_job_in_a_transaction_runs_when_that_commits(app, seen, opened):
    with testing.eager(app), opened(app.engine) as connection:
        reap(app, "undone", connection=connection)
        connection.rollback()
        connection.commit()
        for source in "ab":
            with connection.begin(), connection.begin_nested():
                reap(app, source, connection=connection)
                assert source not in seen
            assert seen[-1] == source
    assert seen == ["a", "b"]


def test_an_error_comes_from_the_commit_which_has_still_happened(app, seen):
    with testing.eager(app):
        with pytest.raises(KeyError), Session(app.engine) as session, session.begin():
            handle = reap(app, "bad", connection=session)
        assert app.get(handle).status == "failed"
        with app.engine.begin() as connection:
            reap(app, "good", connection=connection)
    assert seen[-1] == "good"


@pytest.mark.parametrize("driver", ["psycopg", "asyncpg"])
def test_a_job_in_an_async_session_runs_when_that_commits(app, seen, driver):
    async def main():
        name = "aiosqlite" if app.engine.name == "sqlite" else driver
        own = app.engine.url.set(drivername=f"{app.engine.name}+{name}")
        given = {}
        if name == "asyncpg":  # It takes the test's schema in another form.
            key, value = own.query["options"].removeprefix("-c").strip().split("=")
            own, given = own.difference_update_query(["options"]), {"server_settings": {key: value}}
        engine = create_async_engine(own, connect_args=given)
        for source in "ab":
            async with AsyncSession(engine) as session, session.begin():
                await app.aio.enqueue(harvest, {"source": source}, connection=session)
                assert source not in seen
            assert seen[-1] == source
        await engine.dispose()

    with testing.eager(app):
        asyncio.run(main())


def test_no_job_is_left_behind_by_enqueues_from_several_threads(app, seen):
    with testing.eager(app), ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: reap(app, f"s{n}"), range(12)))
    assert len(seen) == 12


def test_neither_drain_nor_eager_fires_a_schedule_unless_asked(app, seen):
    app.schedule("often", harvest, {"source": "tick"}, every=timedelta(minutes=1))
    testing.advance_clock(app, HOUR)
    testing.drain(app)
    with testing.eager(app):
        reap(app, "a")
    assert seen == ["a"]
    testing.drain(app, schedules=True)
    assert seen == ["a", "tick"]


TESTS = """
import pytest
from jobshape import App, testing
from generated.jobs import harvest

app = App("sqlite:///real.db")
app.handler(harvest)(lambda input, ctx: None)
queue = testing.fixture(app, autouse=True)
eager_queue = testing.fixture(app, eager=True)

@pytest.mark.parametrize("source", "ab")
def test_each_test_has_an_empty_queue(source):
    app.enqueue(harvest, {"source": source}, idempotency_key="once")
    assert [each.status for each in app.runs()] == ["pending"]

def test_eager(eager_queue):
    assert eager_queue is app
    app.enqueue(harvest, {"source": "a"})
    assert [each.status for each in app.runs()] == ["delivered"]
"""


@pytest.mark.slow
def test_the_fixture_keeps_tests_apart_and_off_the_real_database(tmp_path):
    (tmp_path / "generated").symlink_to(REPOSITORY / "generated")
    (tmp_path / "test_it.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "-q", "-W", "error", "test_it.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert "3 passed" in done.stdout, done.stdout
    assert not (tmp_path / "real.db").exists()
