"""Enqueueing: validation, options, idempotency, the caller's transaction and asyncio."""

import asyncio
import os
import socket
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone

import psycopg
import pytest
import sqlalchemy as sa
from jobshape import ALL_SCOPES, App, IdempotencyConflict, TableMismatch, UnstorableValue
from jobshape.testing import advance_clock
from pydantic import ValidationError
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session
from support.compilers import REPOSITORY
from support.connections import watch_for_a_blocked_writer
from support.databases import empty_postgres
from support.projects import closed
from support.runs import HOUR, SECRET, UPLOAD, Hand, ask, dispositions, eventually, reap, request

from generated.harvest.models import HarvestInput
from generated.jobs import harvest, ingest, translate


def total(app):
    return sum(app.counts(scope=ALL_SCOPES).values())


def test_the_input_is_stored_in_its_own_table_with_defaults_written_in(app):
    handle = app.enqueue(harvest, HarvestInput(source="permits"))[0].handle
    with app.engine.connect() as connection:
        row = connection.execute(
            sa.text('SELECT _handle, source, mode, "limit" FROM harvest_v1')
        ).one()
    assert tuple(row) == (handle, "permits", "full", 1000)


def test_an_invalid_or_unstorable_input_stores_nothing_of_its_batch(app, job_of):
    job = job_of(closed({"n": {"type": "integer"}}))
    for bad, error in (
        ({"n": "1"}, ValidationError),
        ({"n": 2**63}, UnstorableValue),
        (HarvestInput(source="a"), TypeError),
    ):
        with pytest.raises(error):
            app.enqueue_many(job, [{"n": 1}, bad])
    assert total(app) == 0


def test_a_target_named_twice_is_answered_once_where_the_schema_allows_it(app, job_of):
    assert dispositions(app.enqueue(translate, request("de", "de"))) == [("de", "queued")]
    items = {"type": "array", "items": {"type": "string"}, "uniqueItems": True}
    job = job_of(closed({"to": items}, "to"), targets="to")
    with pytest.raises(ValidationError):
        app.enqueue(job, {"to": ["a", "a"]})
    assert app.enqueue(job, {"to": []}) == []
    [odd] = app.enqueue(job, {"to": ["a\0'%s"]})
    assert Hand(app, jobs=[job]).claim() == {odd.handle: "a\0'%s"}


@pytest.mark.parametrize(
    "options",
    [
        {"run_at": datetime(2100, 1, 1)},
        {"debounce": 5},
        {"priority": 2**31},
        {"idempotency_key": ""},
        {"scope": "a\0"},
        {"scope": ALL_SCOPES},
        {"scope": None},
        {"priorty": 1},
    ],
    ids=str,
)
def test_a_bad_option_is_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        reap(App("memory://"), **options)


def test_runs_start_by_priority_then_age_and_not_before_their_time(app):
    late = reap(app, run_at=datetime.now(UTC) + HOUR, priority=9)
    first, second, urgent = reap(app), reap(app), reap(app, priority=1)
    hand = Hand(app)
    assert list(hand.claim(slots=9)) == [urgent, first, second]
    advance_clock(app, HOUR)
    assert list(hand.claim()) == [late]


def test_a_repeated_idempotency_key_gets_the_first_answer(app):
    def send(*locales, **options):
        return app.enqueue(translate, request(*locales), idempotency_key="k\0", **options)

    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: send("de", "fr"), range(8))
    Hand(app).attempt("delivered", "delivered")
    assert [*others, send("de", "fr")] == [first] * 8
    with pytest.raises(IdempotencyConflict):
        send("de")
    assert total(app) == 2
    assert send("de", scope="other")[0].disposition == "queued"
    app.prune(timedelta(0))
    assert send("de")[0].handle != first[0].handle


def test_an_idempotency_key_covers_a_whole_batch(app):
    batch = [request("de"), request("de", "fr"), request("de", document_id="2")]
    first = app.enqueue_many(translate, batch, idempotency_key="k")
    assert [dispositions(each) for each in first[1:]] == [
        [("de", "covered"), ("fr", "appended")],
        [("de", "queued")],
    ]
    assert app.enqueue_many(translate, batch, idempotency_key="k") == first


def test_a_large_batch_of_coalescing_inputs_is_one_transaction(app):
    app.enqueue_many(translate, [request("de", document_id=str(n)) for n in range(8000)])
    assert total(app) == 8000


@pytest.mark.parametrize("opener", [sa.Engine.connect, Session])
def test_a_rollback_leaves_no_job_even_on_first_use(app, opener):
    seen = []
    app.on("queued")(seen.append)
    with app.engine.begin() as connection:
        connection.execute(sa.text("CREATE TABLE orders (id INTEGER)"))
    for end in ("rollback", "commit"):
        with opener(app.engine) as connection:
            connection.execute(sa.text("INSERT INTO orders VALUES (1)"))
            handles = {ask(app, "de", connection=connection), ask(app, "fr", connection=connection)}
            getattr(connection, end)()
    assert {entry.handle for entry in app.list()} == handles
    app.work(until_idle=True)
    assert [event.target for event in seen] == ["de", "fr"]


def test_a_connection_that_autocommits_is_refused(app):
    with (
        app.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection,
        pytest.raises(ValueError, match="autocommits"),
    ):
        reap(app, connection=connection)


def test_an_open_transaction_that_joined_a_run_does_not_block_its_worker(url_of):
    app = App(url_of("postgresql"))
    joined, other, hand = ask(app, "de"), reap(app), Hand(app)
    hand.claim(slots=2)
    with app.engine.begin() as connection:
        assert ask(app, "fr", connection=connection) == joined
        hand.finish(handle=joined)
        hand.finish(handle=other)
        assert (list(hand.held), hand.renew()) == ([joined], True)
    hand.finish(handle=joined)
    assert hand.claim() == {joined: "fr"}
    app.close()


def test_asyncio_joins_an_async_session(open_app, url):
    app = open_app()

    async def main():
        engine = create_async_engine(url.replace("sqlite:", "sqlite+aiosqlite:"))
        for end in ("rollback", "commit"):
            async with AsyncSession(engine) as session:
                [answer] = await app.aio.enqueue(translate, request("de"), connection=session)
                await getattr(session, end)()
        async with engine.begin() as connection:
            await app.aio.enqueue_many(translate, [request("fr")], connection=connection)
            with pytest.raises(TypeError, match=r"app\.aio\.enqueue"):
                reap(app, connection=connection)
        await engine.dispose()
        return answer.handle, await app.aio.list()

    handle, page = asyncio.run(main())
    assert [(each.handle, each.target) for each in page] == [(handle, "de"), (handle, "fr")]


def test_asyncio_keeps_its_loop_turning_while_an_enqueue_waits_for_a_lock(open_app):
    app = open_app()
    reap(app)

    async def main():
        with app.engine.begin() as connection:
            handle = ask(app, "de", connection=connection, idempotency_key="k")
            is_blocked = watch_for_a_blocked_writer(connection)
            repeat = app.aio.enqueue(translate, request("de"), idempotency_key="k")
            waiting = asyncio.create_task(repeat)
            # Only a loop that still turns can come back from this, and then release the lock.
            await asyncio.to_thread(eventually, lambda: is_blocked() or waiting.done())
            assert not waiting.done()
        assert (await waiting)[0].handle == handle

    asyncio.run(main())


def test_a_second_process_sees_the_first_ones_jobs(open_app, url):
    read = f"jobshape.App().get({ask(open_app(), 'de')!r})"
    code = f"import generated.jobs, jobshape; print({read}.input.target_locales)"
    output = subprocess.check_output(
        [sys.executable, "-c", code], cwd=REPOSITORY, env={"JOBSHAPE_DATABASE_URL": url}
    )
    assert output == b"['de']\n"


def test_many_apps_can_create_the_tables_at_once(open_app):
    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(lambda app: ask(app, "de"), [open_app() for _ in range(6)]))) == 1


def test_an_app_takes_an_engine_and_defaults_to_a_local_file(url, tmp_path, monkeypatch):
    engine = sa.create_engine(url)
    app = App(engine)
    with engine.begin() as connection:
        handle = reap(app, connection=connection)
    assert app.get(handle).status == "pending"
    app.close()
    engine.dispose()

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("JOBSHAPE_DATABASE_URL", raising=False)
    default = App()
    assert not (tmp_path / "jobshape.db").exists()
    reap(default)
    with default.engine.connect() as connection:
        assert [
            connection.exec_driver_sql(f"PRAGMA {p}").scalar()
            for p in ("journal_mode", "synchronous")
        ] == ["wal", 2]
    assert (tmp_path / "jobshape.db").exists()


def test_a_table_that_lacks_a_column_is_named_and_left_alone(project, open_app, job_of):
    open_app().enqueue(job_of(closed({"a": {}})), {})
    with pytest.raises(TableMismatch, match="job_v1 is behind its schema"):
        open_app().enqueue(job_of(closed({"a": {}, "b": {}})), {})
    project.release(closed({"a": {}}))
    project.release(closed({"a": {}, "b": {}}))
    with pytest.raises(TableMismatch, match="run `jobshape migrate`"):
        open_app().list()


def test_a_database_error_does_not_quote_a_secret(url):
    engine = sa.create_engine(url)
    with engine.begin() as connection:
        columns = ", ".join(
            f'"{c.name}" {c.type.compile(engine.dialect)}' for c in ingest.storage.table.c
        )
        connection.exec_driver_sql(f"CREATE TABLE ingest_v1 ({columns}, CHECK (token IS NULL))")
    with pytest.raises(sa.exc.IntegrityError) as raised, engine.begin() as connection:
        App(engine).enqueue(ingest, UPLOAD, connection=connection)
    assert SECRET[:7] not in "".join(traceback.format_exception(raised.value))
    engine.dispose()


def test_a_connection_to_another_database_is_refused(app, tmp_path, postgres):
    with empty_postgres(postgres) as elsewhere:
        for engine in (sa.create_engine(f"sqlite:///{tmp_path}/other.db"), elsewhere):
            with engine.begin() as connection:
                with pytest.raises(ValueError, match="but the App's database is"):
                    reap(app, connection=connection)
                assert sa.inspect(connection).get_table_names() == []
            engine.dispose()


def test_a_rollback_after_a_savepoint_leaves_no_job(app):
    with Session(app.engine) as session:
        with session.begin_nested():
            reap(app, connection=session)
        session.rollback()
    assert total(app) == 0


def test_reading_does_not_wait_for_an_open_transaction(open_app):
    app = open_app()
    reap(app)
    with app.engine.begin() as connection:
        reap(app, connection=connection)
        assert total(open_app()) == 1


FORKING = """
import os
from generated.jobs import harvest
from jobshape import App

app = App()
app.enqueue(harvest, {"source": "parent"})
(child_wrote, tell_parent), (parent_closed, tell_child) = os.pipe(), os.pipe()
if os.fork() == 0:
    app.enqueue(harvest, {"source": "child"})
    os.write(tell_parent, b".")
    os.read(parent_closed, 1)
    app.enqueue(harvest, {"source": "child"})
    os._exit(0)
os.read(child_wrote, 1)
app.enqueue(harvest, {"source": "parent"})
app.close()
os.write(tell_child, b".")
os.wait()
"""


def test_a_forked_child_loses_nothing_when_its_parent_closes(open_app, url):
    options = {"cwd": REPOSITORY, "env": {"JOBSHAPE_DATABASE_URL": url}, "timeout": 60}
    subprocess.run([sys.executable, "-c", FORKING], check=True, **options)
    assert total(open_app()) == 4


def test_a_read_sees_nothing_that_is_newer_than_its_clock(open_app):
    """Or a run enqueued in between would seem delayed, and `until_idle` would end without it."""
    app = open_app()
    reap(app)

    def count_after_another_enqueue(transaction):
        assert transaction.now
        reap(app)
        return transaction.execute(sa.text("SELECT count(*) FROM harvest_v1")).scalar()

    assert app._store.database.read(count_after_another_enqueue) == 1


def test_an_enqueue_is_stored_once_if_its_connection_breaks_before_the_commit(url_of):
    app, broken = App(url_of("postgresql")), []
    first = reap(app)

    @sa.event.listens_for(app.engine, "before_cursor_execute")
    def break_once(connection, cursor, statement, *_):
        if "jobshape_runs" in statement and not broken:
            broken.append(statement)
            with socket.socket(fileno=os.dup(cursor.connection.fileno())) as own:
                own.shutdown(socket.SHUT_RDWR)

    second = reap(app, idempotency_key="two statements")
    assert (len(broken), {each.handle for each in app.list()}) == (1, {first, second})
    app.close()


@pytest.mark.parametrize(("server", "is_prepared"), [("postgresql", True), ("pgbouncer", False)])
def test_a_plain_enqueue_is_prepared_only_without_a_pooler(url_of, server, is_prepared):
    app, prepared = App(url_of(server)), set()
    for _ in range(10):
        reap(app)
    with app.engine.connect() as connection:
        for _ in range(10):
            prepared.update(
                connection.exec_driver_sql("SELECT name FROM pg_prepared_statements").scalars()
            )
            connection.commit()
        assert not connection.connection.driver_connection.autocommit
    assert bool(prepared) == is_prepared
    app.close()


@pytest.mark.parametrize("offset", [timedelta(hours=20), timedelta(hours=1, seconds=29)])
def test_a_start_is_kept_whatever_its_offset(app, offset):
    moment = datetime(2031, 1, 1, tzinfo=timezone(offset))
    assert app.get(reap(app, run_at=moment)).run_at == moment
    assert (
        app.get(reap(app, run_at=datetime.max.replace(tzinfo=timezone(-offset)))).run_at.year
        == 9999
    )


def test_a_callers_engine_gets_a_transaction_for_its_hooks(url_of):
    url = sa.make_url(url_of("postgresql"))
    engine, schema = sa.create_engine(url.set(query={})), url.query["options"].rpartition("=")[2]
    sa.event.listen(
        engine, "begin", lambda c: c.connection.execute(f"SET LOCAL search_path = {schema}")
    )
    app = App(engine)
    assert len({reap(app) for _ in range(3)}) == app.counts()["pending"]
    engine.dispose()


def test_a_plain_enqueue_in_an_outage_raises_as_any_other(url_of):
    app = App(url_of("postgresql"))
    reap(app)
    app.engine.dispose()

    @sa.event.listens_for(app.engine, "do_connect")
    def refuse(*_):
        raise psycopg.OperationalError("connection refused")

    with pytest.raises(sa.exc.OperationalError):
        reap(app)


def test_a_thread_that_waits_for_the_databases_clock_holds_up_no_other():
    stuck, other, asked, release = (
        App("memory://"),
        App("memory://"),
        threading.Event(),
        threading.Event(),
    )
    reap(stuck)

    @sa.event.listens_for(stuck.engine, "before_cursor_execute")
    def hang(connection, cursor, statement, *_):
        if "'now'" in statement:
            asked.set()
            release.wait(30)

    with ThreadPoolExecutor(2) as pool:
        pool.submit(reap, stuck)
        assert asked.wait(30)
        try:
            assert pool.submit(reap, other).result(20)
        finally:
            release.set()
