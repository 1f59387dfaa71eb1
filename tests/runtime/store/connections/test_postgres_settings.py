"""No setting, search_path, encoding or pooler changes what is stored, or where."""

import asyncio
import threading
from datetime import UTC, date, datetime

import pytest
import sqlalchemy as sa
from jobshape import GiveUp, TableMismatch, UnstorableValue
from jobshape._features.schedules.tables import ticks
from jobshape._queue.store.connections import servers
from sqlalchemy.ext.asyncio import create_async_engine
from support.connections import Opener, scalar
from support.databases import own_database, run_script
from support.projects import closed
from support.runs import ask, reap
from support.servers import Proxy, through_pgbouncer

from generated.jobs import harvest

AWKWARD = {
    "extra_float_digits": "0",
    "DateStyle": "German, DMY",
    "IntervalStyle": "sql_standard",
    "TimeZone": "Pacific/Kiritimati",
    "client_encoding": "LATIN1",
    "standard_conforming_strings": "off",
    "escape_string_warning": "off",
    "backslash_quote": "off",
    "bytea_output": "escape",
    "default_transaction_isolation": "serializable",
    "synchronous_commit": "off",
    "lock_timeout": "1ms",
    "statement_timeout": "1min",
}
FIELDS = {
    "number": {"type": "number"},
    "text": {"type": "string", "default": "a\\b'", "description": "It\u2019s C:\\"},
    "day": {"type": "string", "format": "date"},
    "moment": {"type": "string", "format": "date-time"},
    "parts": {"type": "array", "items": {"type": "string"}},
}
VALUES = {
    "number": 1798767385.123456,
    "text": "\u201c\\'\u00e9",
    "day": date(2027, 2, 3),
    "moment": datetime(2027, 2, 3, 4, 5, 6, 7, UTC),
}


@pytest.fixture
def opener():
    with Opener() as made:
        yield made


@pytest.fixture
def database(opener, postgres):
    return lambda *encoding, **settings: opener.enter_context(
        own_database(postgres, *encoding, **settings)
    )


def settings_of(connection):
    return connection.exec_driver_sql("SELECT name, setting FROM pg_settings").all()


@pytest.mark.parametrize("route", ["url", "engine", "pgbouncer"])
def test_no_setting_changes_a_value(opener, database, job_of, route):
    url = database(**AWKWARD)
    if route == "pgbouncer":
        url = opener.enter_context(through_pgbouncer(url))
    app, job, seen = opener.app(url, route), job_of(closed(FIELDS)), []
    app.handler(job)(
        lambda input, ctx: seen.append({name: getattr(input, name) for name in VALUES})
    )
    for _ in range(2):
        app.enqueue(job, VALUES)
    with opener.engine(url, connect_args={"prepare_threshold": None}).begin() as connection:
        before = settings_of(connection)
        app.enqueue(job, VALUES, connection=connection)
        assert settings_of(connection) == before
    app.work(until_idle=True)
    assert seen == [VALUES] * 3


def test_coalescing_in_a_callers_transaction_keeps_a_number_exact(opener, database, job_of):
    schema = closed({"number": {"type": "number"}, "parts": FIELDS["parts"]}, "parts")
    job = job_of(schema, targets="parts", coalesce="live")
    app = opener.app(database(extra_float_digits=0))
    with app.engine.begin() as connection:
        for part in "ab":
            given = {"number": VALUES["number"], "parts": [part]}
            [answer] = app.enqueue(job, given, connection=connection)
    stored = app.get(answer.handle).input
    assert (stored.number, stored.parts) == (VALUES["number"], ["a", "b"])


@pytest.mark.parametrize(("server", "used"), [("off", "on"), ("remote_apply", "remote_apply")])
def test_an_acknowledged_run_is_durable(opener, database, server, used):
    app = opener.app(database(synchronous_commit=server))
    app.migrate()
    run_script(
        app.engine,
        """CREATE TABLE seen (setting text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO seen VALUES (current_setting('synchronous_commit')); RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON jobshape_runs INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION note()""",
    )
    reap(app), reap(app), reap(app, idempotency_key="k")
    assert scalar(app.engine, "SELECT array_agg(setting) FROM seen") == [used] * 3
    assert scalar(app.engine, "SHOW synchronous_commit") == server


def test_the_servers_time_limits_do_not_end_a_long_statement(opener, database):
    app = opener.app(database(statement_timeout="500ms"))
    sleep = sa.text("SELECT 1 FROM pg_sleep(0.6)")
    assert app._store.database.write(lambda transaction: transaction.execute(sleep).scalar()) == 1


def test_the_settings_cost_no_round_trip(opener, database):
    proxy = opener.enter_context(Proxy(database()))
    app = opener.app(proxy.url)
    for _ in range(5):  # Preparing the write takes a round trip, once.
        reap(app)

    def round_trips(call, *arguments):
        before = proxy.requests
        call(*arguments)
        return proxy.requests - before

    assert round_trips(reap, app) == 2  # The clock, and one write that commits.
    for run in (app._store.database.read, app._store.database.write):
        assert round_trips(run, lambda transaction: transaction.now) == 2  # BEGIN and COMMIT.


def test_an_engine_and_its_connections_work_through_pgbouncer(opener, database):
    url = opener.enter_context(through_pgbouncer(database()))
    app, plain = opener.app(opener.engine(url, pool_pre_ping=True)), opener.engine(url)
    with plain.begin() as one, plain.begin() as two:  # So that PgBouncer has several to hand out.
        one.exec_driver_sql("SELECT 1"), two.exec_driver_sql("SELECT 2")
    app.handler(harvest)(lambda input, ctx: None)
    for _ in range(12):
        reap(app)
        with plain.begin() as connection:
            reap(app, connection=connection)
            assert connection.connection.driver_connection.prepare_threshold == 5
    app.work(until_idle=True, concurrency=1)
    assert app.counts()["delivered"] == 24


def with_path(url, path):
    return url.update_query_dict({"options": f"-c search_path={path}"})


@pytest.fixture
def two_queues(opener, database):
    """A URL whose schemas public and staging each hold a queue with one run."""
    url = database()
    run_script(opener.engine(url), "CREATE SCHEMA staging; CREATE SCHEMA empty")
    for schema in ("public", "staging"):
        reap(opener.app(with_path(url, schema)))
    return url


def runs_by_schema(opener, url):
    count = "SELECT count(*) FROM {0}.jobshape_runs JOIN {0}.harvest_v1 ON handle = _handle"
    return [scalar(opener.engine(url), count.format(each)) for each in ("public", "staging")]


def test_a_run_lands_in_the_apps_queue_whatever_the_callers_path(opener, two_queues):
    app = opener.app(two_queues)
    reap(app)
    with app.engine.begin() as connection:
        connection.exec_driver_sql("SET LOCAL search_path = staging")
        reap(app, connection=connection)
        assert connection.exec_driver_sql("SHOW search_path").scalar() == "staging"
    with app.engine.begin() as connection:
        connection.execution_options(schema_translate_map={None: "staging"})
        reap(app, connection=connection, idempotency_key="k")
        assert connection.get_execution_options()["schema_translate_map"] == {None: "staging"}
    for _ in range(app.engine.pool.checkedin()):
        run_script(app.engine, "SET search_path = staging")
    reap(app), reap(app, idempotency_key="l")
    assert runs_by_schema(opener, two_queues) == [6, 1]


def test_an_async_callers_path_is_put_back_too(opener, two_queues):
    app = opener.app(two_queues)

    async def main():
        engine = create_async_engine(two_queues.set(drivername="postgresql+asyncpg"))
        for path in ("public", "staging"):
            async with engine.begin() as connection:
                await connection.exec_driver_sql(f"SET LOCAL search_path = {path}")
                await app.aio.enqueue(harvest, {"source": "a"}, connection=connection)
                assert await connection.scalar(sa.text("SHOW search_path")) == path
        await engine.dispose()

    asyncio.run(main())
    assert runs_by_schema(opener, two_queues) == [3, 1]


@pytest.mark.parametrize(
    ("path", "message"),
    [("empty,public", "starts with empty, but .* are in public"), ("typo,public", "no schema")],
)
def test_a_queue_further_along_the_path_is_not_adopted(opener, two_queues, path, message):
    with pytest.raises(TableMismatch, match=message):
        reap(opener.app(with_path(two_queues, path)))


def test_a_jobs_table_in_another_queue_is_not_adopted(opener, two_queues):
    app = opener.app(with_path(two_queues, "staging,public"))
    app.counts()
    ask(opener.app(two_queues), "de"), ask(app, "de")
    assert scalar(app.engine, "SELECT count(*) FROM public.translate_v1") == 1


def test_a_queue_in_public_stays_in_use_when_the_role_gets_a_schema(opener, two_queues):
    run_script(opener.engine(two_queues), "CREATE SCHEMA AUTHORIZATION current_user")
    reap(opener.app(two_queues))
    assert runs_by_schema(opener, two_queues) == [2, 1]


@pytest.mark.parametrize("way", ["hook", "map"])
def test_an_engines_own_choice_of_schema_holds_in_the_worker(opener, two_queues, way):
    engine, began = opener.engine(two_queues), []
    run_script(engine, 'CREATE SCHEMA "Te\'n ""%"')
    schema = "Te'n \"%"

    def choose(connection):
        began.append(threading.get_ident())
        connection.execute(sa.func.set_config("search_path", servers.quoted(schema), True))

    if way == "hook":
        sa.event.listen(engine, "begin", choose)
    else:
        engine = engine.execution_options(schema_translate_map={None: schema})
    app = opener.app(engine)
    app.handler(harvest)(lambda input, ctx: None)
    app.migrate()
    reap(app)
    with engine.begin() as connection:
        reap(app, connection=connection)
    app.work(until_idle=True)
    assert (app.counts()["delivered"], runs_by_schema(opener, two_queues)) == (2, [1, 1])
    assert (len(set(began)) > 1) == (way == "hook")  # Some began in threads of the worker.


@pytest.mark.parametrize("given", ["url", "engine"])
def test_latin1_keeps_json_whole_and_escapes_messages(opener, database, job_of, given):
    app, job, quote = opener.app(database("LATIN1"), given), job_of(closed(FIELDS)), "\u201c\u00e9"
    parts = [f"\\{quote}\U0001f600"]

    @app.handler(job)
    def handle(input, ctx):
        if input.text == "fail":
            raise GiveUp(quote)
        ctx.progress(1, 2, quote)
        ctx.set_result(input.parts)

    [failed], [done] = app.enqueue_many(job, [{"text": "fail"}, {"text": "\u00e9", "parts": parts}])
    app.work(until_idle=True)
    assert app.get(failed.handle).assignments[0].reason == "\\u201c\u00e9"
    assert app.get(done.handle).assignments[0].result == parts


def test_latin1_escapes_a_message_in_any_statement(opener, database):
    row = {"schedule": "s", "trigger": "t", "outcome": "o", "due": datetime.now(UTC)}
    app = opener.app(database("LATIN1"))
    app._ready().database.write(lambda t: t.each(ticks.insert(), [row | {"reason": "\u201c"}] * 2))
    assert scalar(app.engine, "SELECT min(reason) FROM jobshape_ticks") == "\\u201c"


def test_latin1_refuses_an_input_or_scope_that_it_would_change(opener, database, job_of):
    app, job = opener.app(database("LATIN1")), job_of(closed(FIELDS))
    with app.engine.begin() as connection:
        with pytest.raises(UnstorableValue, match="encoding") as raised:
            app.enqueue(job, {"text": "\u201c"}, connection=connection)
        reap(app, connection=connection)
    for call in (lambda: reap(app, scope="\u201c"), lambda: app.list(scope="\u201c")):
        with pytest.raises(UnstorableValue, match="encoding"):
            call()
    assert (raised.value.path, app.counts()["pending"]) == (("text",), 1)


def test_sql_ascii_holds_any_text(opener, database, job_of):
    app, job = opener.app(database("SQL_ASCII")), job_of(closed(FIELDS))
    for _ in range(2):
        [answer] = app.enqueue(job, VALUES)
        assert app.get(answer.handle).input.text == VALUES["text"]


def test_a_server_that_is_too_old_is_named(opener, database, monkeypatch):
    monkeypatch.setattr(servers, "OLDEST_POSTGRESQL", 99)
    with pytest.raises(TableMismatch, match="needs PostgreSQL 99 or later"):
        reap(opener.app(database()))
