"""`connection=` in each of the ways that Python's sqlite3 can manage transactions."""

import asyncio
import sqlite3
import sys
import threading
from contextlib import closing

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine
from support.connections import Opener, scalar
from support.databases import run_script
from support.runs import reap

from generated.jobs import harvest

since_3_12 = pytest.mark.skipif(sys.version_info < (3, 12), reason="needs Python 3.12")


@pytest.fixture
def opener():
    with Opener() as made:
        yield made


@pytest.fixture
def app(opener, url_of):
    made = opener.app(url_of("sqlite"))
    reap(made, "first")
    run_script(made.engine, "CREATE TABLE orders (id integer)")
    return made


def stored(app):
    return scalar(app.engine, "SELECT count(*) FROM orders"), app.counts()["pending"] - 1


def emit(engine, *events):
    """Have an Engine send BEGIN, COMMIT or ROLLBACK itself, instead of leaving that to sqlite3."""
    for event in events:
        sa.event.listen(engine, event, lambda each, sql=event: each.exec_driver_sql(sql))


@since_3_12
def test_autocommit_is_refused_and_the_callers_rows_are_kept(app, opener):
    engine = opener.engine(app.engine.url, connect_args={"autocommit": True})
    with engine.begin() as connection:
        with pytest.raises(ValueError, match=r"autocommits.*leave it out"):
            reap(app, connection=connection)
        connection.exec_driver_sql("INSERT INTO orders VALUES (1)")
        reap(app)
    assert stored(app) == (1, 1)


@since_3_12
def test_autocommit_is_refused_through_aiosqlite(app):
    async def main():
        url = app.engine.url.set(drivername="sqlite+aiosqlite")
        engine = create_async_engine(url, connect_args={"autocommit": True})
        try:
            async with engine.begin() as connection:
                with pytest.raises(ValueError, match="autocommits"):
                    await app.aio.enqueue(harvest, {"source": "a"}, connection=connection)
                await connection.exec_driver_sql("INSERT INTO orders VALUES (1)")
        finally:
            await engine.dispose()

    asyncio.run(main())
    assert stored(app) == (1, 0)


@pytest.fixture(
    params=[
        pytest.param(({}, []), id="default"),
        pytest.param(({"isolation_level": None}, ["begin"]), id="begin hook"),
        pytest.param(({"autocommit": False}, []), id="autocommit off", marks=since_3_12),
        pytest.param(
            ({"autocommit": True}, ["begin", "commit", "rollback"]), id="hooks", marks=since_3_12
        ),
    ]
)
def transactional(request, app, opener):
    arguments, events = request.param
    engine = opener.engine(app.engine.url, connect_args=arguments)
    emit(engine, *events)
    return engine


def test_a_run_is_stored_or_dropped_with_the_callers_rows(app, transactional):
    with transactional.connect() as connection:
        for end, expected in (("rollback", (0, 0)), ("commit", (1, 1))):
            reap(app, connection=connection)
            connection.exec_driver_sql("INSERT INTO orders VALUES (1)")
            getattr(connection, end)()
            assert stored(app) == expected


def test_a_transaction_that_has_read_nothing_waits_for_another_writer(app, transactional):
    options = {"isolation_level": None, "check_same_thread": False}
    with closing(sqlite3.connect(app.engine.url.database, **options)) as writer:
        writer.executescript("BEGIN IMMEDIATE; INSERT INTO orders VALUES (1)")
        commit = threading.Timer(0.2, writer.commit)
        commit.start()
        try:
            with transactional.begin() as connection:
                reap(app, connection=connection)
        finally:
            commit.join()
    assert stored(app) == (1, 1)
