"""Silent connections, failovers and locked files end in recovery or in a clear error."""

import sqlite3
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa
from jobshape import TableMismatch, is_outage
from jobshape._queue.store.connections import deadlines, sqlite
from support.connections import Opener, scalar
from support.databases import own_database, run_script
from support.runs import ask, eventually, reap, working
from support.servers import Proxy
from support.serving import client_of, problem

from generated.jobs import harvest, translate


@pytest.fixture
def opener(monkeypatch):
    monkeypatch.setattr(deadlines, "SILENT_SECONDS", 0.3)
    monkeypatch.setattr(sqlite, "BUSY_SECONDS", 0.05)
    monkeypatch.setattr(sqlite, "LOCK_SECONDS", 0.3)
    with Opener() as made:
        yield made


@pytest.fixture
def server(url_of):
    return sa.make_url(url_of("postgresql"))


@pytest.fixture
def proxy(server):
    with Proxy(server) as made:
        yield made


@pytest.fixture
def role(server, opener):
    """A role that may log in and use the test's schema, but not see what other roles are doing."""
    name, admin = f"test_{uuid.uuid4().hex}", opener.engine(server, poolclass=sa.NullPool)
    schema = scalar(admin, "SELECT current_schema()")
    run_script(
        admin,
        f"CREATE ROLE {name} LOGIN PASSWORD '{name}'; GRANT ALL ON SCHEMA {schema} TO {name}",
    )
    yield name
    opener.close()
    run_script(admin, f"DROP OWNED BY {name} CASCADE; DROP ROLE {name}")


@pytest.fixture(params=["login", "role in the URL", "SET ROLE", "SET SESSION AUTHORIZATION"])
def open_as_role(request, role, opener):
    """A function that opens an App whose connections become `role`, or stay the login's."""

    def opened(url):
        if request.param == "login":
            return opener.app(url)
        if request.param == "role in the URL":
            options = f"{url.query['options']} -c role={role}"
            return opener.app(url.update_query_dict({"options": options}))
        engine = opener.engine(url)

        @sa.event.listens_for(engine, "connect")
        def assume(driver, _):
            driver.execute(f"{request.param} {role}")
            driver.commit()

        return opener.app(engine)

    return opened


def in_time(call, *arguments, **options):
    """The call's result, or a failure instead of a hang."""
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(call, *arguments, **options).result(45)
    finally:
        pool.shutdown(wait=False)


@pytest.mark.parametrize("given", ["url", "engine", "pinging"])
def test_a_producer_replaces_a_silent_connection(proxy, opener, given):
    database = opener.engine(proxy.url, pool_pre_ping=True) if given == "pinging" else proxy.url
    app = opener.app(database, given)
    reap(app)
    with app.engine.connect() as connection:
        assert "keepalives_idle=15" in connection.connection.driver_connection.info.dsn
    proxy.silence()
    in_time(reap, app)
    assert app.counts()["pending"] == 2


def test_an_engines_own_ping_may_meet_a_silent_connection(proxy, opener):
    engine = opener.engine(proxy.url)

    @sa.event.listens_for(engine, "engine_connect")
    def ping(connection):
        connection.scalar(sa.select(1))
        connection.rollback()

    app = opener.app(engine)
    reap(app)
    proxy.silence()
    in_time(reap, app)
    assert app.counts()["pending"] == 2


class Traced:
    """Passes a driver's connection on as wrapt's proxies do, which tracing libraries use."""

    __aenter__ = None

    def __init__(self, driver):
        vars(self)["_driver"] = driver

    def __getattr__(self, name):
        return getattr(self._driver, name)

    def __setattr__(self, name, value):
        setattr(self._driver, name, value)


def test_a_traced_connection_is_replaced_when_it_goes_silent(proxy, opener):
    engine = opener.engine(proxy.url, use_native_hstore=False)
    sa.event.listen(engine, "do_connect", lambda d, _, a, o: Traced(d.connect(*a, **o)))
    app = opener.app(engine)
    reap(app)
    proxy.silence()
    in_time(reap, app)
    assert app.counts()["pending"] == 2


def test_the_workers_pool_replaces_all_its_connections_after_losing_one(server, opener):
    name, admin = uuid.uuid4().hex, opener.engine(server)
    engine = opener.engine(server.update_query_dict({"application_name": name}), pool_size=9)
    with opener.app(engine)._store.database.with_own_pool() as database:

        def nest(depth):
            return not depth or database.read(lambda _: nest(depth - 1))

        nest(9)
        ours = f"FROM pg_stat_activity WHERE application_name = '{name}'"
        assert scalar(admin, f"SELECT count(pg_terminate_backend(pid)) {ours}") == 9
        eventually(lambda: not scalar(admin, f"SELECT count(*) {ours}"))
        assert nest(1)


def test_a_silent_transaction_gives_up_its_locks(proxy, open_as_role):
    app = open_as_role(proxy.url)
    reap(app)
    proxy.silence_at = b"INSERT INTO jobshape_answers"
    in_time(reap, app, idempotency_key="k")
    assert (proxy.silence_at, app.counts()["pending"]) == (None, 2)


def test_a_callers_silent_connection_ends_in_an_error(proxy, opener):
    app = opener.app(proxy.url)
    reap(app)
    with app.engine.connect() as connection:
        proxy.silence()
        with pytest.raises(sa.exc.OperationalError, match="went silent"):
            in_time(reap, app, connection=connection)


def test_another_logins_connection_may_wait_for_a_lock_but_not_stay_silent(
    server, opener, role, proxy, monkeypatch
):
    monkeypatch.setattr(deadlines, "_MAX_FAILED_CHECKS", 2)
    monkeypatch.setattr(deadlines, "_IN_FLIGHT_SECONDS", 0.01)
    app, checks = opener.app(server.set(username=role, password=role)), []
    reap(app)
    sa.event.listen(app.engine.pool, "connect", lambda *_: checks.append(None))
    with opener.engine(proxy.url).connect() as connection, ThreadPoolExecutor(1) as pool:
        with opener.engine(server).begin() as blocker:
            blocker.exec_driver_sql("LOCK TABLE jobshape_runs")
            waiting = pool.submit(reap, app, connection=connection)
            eventually(lambda: len(checks) > 3 or waiting.done())
        waiting.result()
        proxy.silence()
        with pytest.raises(sa.exc.OperationalError, match="went silent"):
            in_time(reap, app, connection=connection)


def test_a_wholly_hung_proxy_is_an_outage(proxy, opener, monkeypatch):
    app = opener.app(proxy.url, "engine")
    reap(app)
    monkeypatch.setattr(deadlines, "CONNECT_SECONDS", 2)
    proxy.is_hung = True
    proxy.silence()
    with pytest.raises(sa.exc.OperationalError) as raised:
        in_time(reap, app)
    assert is_outage(raised.value)


def test_a_worker_goes_on_after_its_connections_go_silent(proxy, server, opener):
    app, outside = opener.app(proxy.url, "engine"), opener.app(server)
    app.handler(harvest)(lambda input, ctx: proxy.silence() if input.source == "a" else None)
    with working(app):
        for source in "ab":
            assert outside.wait(reap(outside, source), 45).status == "delivered"


def test_the_listener_replaces_a_silent_connection(proxy, server, opener):
    def is_heard():
        run_script(outside, "NOTIFY jobshape")
        return woken.wait(0.2)

    app, outside = opener.app(proxy.url), opener.engine(server)
    woken, closed = threading.Event(), threading.Event()
    thread = threading.Thread(
        target=app._store.database.listen, args=(woken.set, closed), daemon=True
    )
    thread.start()
    try:
        eventually(is_heard)
        proxy.silence()
        eventually(lambda: set(proxy._sockets) - proxy._silenced)
        woken.clear()
        eventually(is_heard)
    finally:
        closed.set()
        thread.join(30)


@pytest.mark.parametrize("kind", ["postgresql", "pgbouncer"])
def test_a_long_statement_is_left_to_finish(url_of, opener, kind, monkeypatch):
    monkeypatch.setattr(deadlines, "_IN_FLIGHT_SECONDS", 0.3)
    tries = []

    def sleep(transaction):
        tries.append(transaction)
        transaction.execute(sa.text("SELECT pg_sleep(1.5)"))

    opener.app(url_of(kind))._store.database.write(sleep)
    assert len(tries) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "sql", ["SELECT length(:text)", "SELECT repeat('a', 1000000) FROM generate_series(1, 70)"]
)
def test_a_large_statement_or_result_may_cross_a_slow_link(proxy, opener, monkeypatch, sql):
    monkeypatch.setattr(deadlines, "SILENT_SECONDS", 1)
    monkeypatch.setattr(deadlines, "_IN_FLIGHT_SECONDS", 0.3)
    proxy.seconds_per_chunk, tries = 0.002, []

    def transfer(transaction):
        tries.append(transaction)
        transaction.execute(sa.text(sql), {"text": "a" * 70_000_000})

    opener.app(proxy.url)._store.database.read(transfer)
    assert len(tries) == 1


@pytest.mark.slow
def test_quick_statements_are_no_silence_even_if_their_responses_go_unseen(
    proxy, opener, monkeypatch
):
    monkeypatch.setattr(deadlines, "_IN_FLIGHT_SECONDS", 0.3)
    monkeypatch.setattr(
        deadlines, "_stays_silent", lambda w, _, seconds: not time.sleep(seconds) and w.waiting()
    )
    app, tries, checks = opener.app(proxy.url), [], []
    reap(app)
    sa.event.listen(app.engine.pool, "invalidate", lambda *_: checks.append(None))

    def chat(transaction):
        tries.append(transaction)
        while len(checks) < 2:
            transaction.execute(sa.text("SELECT 1"))

    proxy.seconds_per_chunk = 0.02
    in_time(app._store.database.read, chat)
    assert len(tries) == 1


def test_a_long_statement_outlasts_a_server_that_takes_no_more_connections(postgres, opener):
    url = opener.enter_context(own_database(postgres))

    def sleep(transaction):
        run_script(opener.engine(postgres), f"ALTER DATABASE {url.database} ALLOW_CONNECTIONS off")
        return transaction.execute(sa.text("SELECT 1 FROM pg_sleep(2)")).scalar()

    assert opener.app(url)._store.database.read(sleep) == 1


@pytest.mark.parametrize("given", ["url", "engine"])
def test_a_worker_and_the_api_ride_out_a_read_only_spell(postgres, opener, caplog, given):
    url, admin = opener.enter_context(own_database(postgres)), opener.engine(postgres)
    app, started, may_end = opener.app(url, given), threading.Event(), threading.Event()
    app.handler(harvest)(lambda input, ctx: started.set() or (may_end.wait(30) and None))
    handle, alter = reap(app), f"ALTER DATABASE {url.database} SET default_transaction_read_only ="
    with working(app):
        assert started.wait(30)
        run_script(admin, f"{alter} on")
        ours = f"FROM pg_stat_activity WHERE datname = '{url.database}'"
        run_script(admin, f"SELECT pg_terminate_backend(pid) {ours}")
        may_end.set()
        eventually(lambda: any("read-only" in each for each in caplog.messages))
        problem(client_of(app).post("/jobs/harvest", json={"source": "b"}), 503)
        run_script(admin, f"{alter} off")  # Sessions that are already open stay read-only.
        assert app.wait(handle, 30).status == "delivered"
        reap(app)


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        *((each, True) for each in ("25006", "53100", "57014", "55P03", "08006", "40001")),
        *((each, False) for each in ("55000", "54000", "55006", "28000", "42501", "58P01")),
    ],
)
def test_an_outage_is_told_by_its_sqlstate(server, opener, state, expected):
    with pytest.raises(sa.exc.DBAPIError) as raised:
        scalar(opener.engine(server), f"DO $$ BEGIN RAISE SQLSTATE '{state}'; END $$")
    assert is_outage(raised.value) == expected


def test_a_statement_that_the_driver_refuses_is_no_outage(server, opener):
    with pytest.raises(sa.exc.OperationalError) as raised, opener.engine(server).begin() as c:
        c.exec_driver_sql(f"SELECT 1 IN ({', '.join(['%s'] * 66_000)})", (1,) * 66_000)
    assert not is_outage(raised.value)


def test_a_missing_table_is_told_by_its_code_in_any_language(server, opener):
    app = opener.app(server)
    handle = reap(app)
    run_script(
        app.engine,
        """ALTER TABLE harvest_v1 RENAME TO kept;
        CREATE FUNCTION fail() RETURNS boolean LANGUAGE plpgsql AS
            $$ BEGIN RAISE undefined_column USING MESSAGE = 'Spalte existiert nicht'; END $$;
        CREATE VIEW harvest_v1 AS SELECT * FROM kept WHERE fail()""",
    )
    with pytest.raises(TableMismatch, match="existiert nicht; run `jobshape migrate`"):
        app.get(handle)


@pytest.mark.parametrize("kind", ["sqlite", "memory"])
def test_a_write_inside_the_callers_own_transaction_names_the_cause(url_of, opener, kind):
    app = opener.app(url_of(kind))

    def forget_the_connection():
        with app.engine.begin() as connection:
            reap(app, connection=connection)
            for call in (lambda: reap(app), lambda: app.cancel(job=harvest)):
                with pytest.raises(
                    sa.exc.OperationalError, match=r"your own.*connection="
                ) as error:
                    call()
                assert not is_outage(error.value)

    in_time(forget_the_connection)
    assert app.counts()["pending"] == 1


@pytest.fixture
def quick_own_lock(monkeypatch):
    monkeypatch.setattr(deadlines, "OWN_LOCK_SECONDS", 0.3)


@pytest.mark.usefixtures("quick_own_lock")
def test_on_postgresql_only_a_wait_for_the_callers_own_lock_is_ended(server, open_as_role):
    app = open_as_role(server)
    wait_for_own_lock(app, app.engine)


@pytest.mark.usefixtures("quick_own_lock")
def test_a_wait_for_the_callers_own_lock_is_ended_under_another_login(server, opener, role):
    app = opener.app(server.set(username=role, password=role))
    app.migrate(translate)
    wait_for_own_lock(app, opener.engine(server))


def wait_for_own_lock(app, engine):
    def forget_the_connection(pool):
        with engine.begin() as connection:
            handle = ask(app, "de", connection=connection, idempotency_key="k")
            from_another_thread = pool.submit(ask, app, "de", idempotency_key="k")
            with pytest.raises(sa.exc.OperationalError, match=r"your own.*connection=") as error:
                ask(app, "de", idempotency_key="k")
            assert not is_outage(error.value)
        assert from_another_thread.result() == handle

    pool = ThreadPoolExecutor(1)
    in_time(forget_the_connection, pool)
    pool.shutdown()


def test_waiting_for_another_thread_of_the_process_has_the_same_limit(url_of, opener):
    app = opener.app(url_of("sqlite"))
    reap(app)
    with pytest.raises(sa.exc.OperationalError, match="is locked"):
        app._store.database.write(lambda _: in_time(reap, app))


def test_a_locked_file_gives_503_and_a_worker_waits_for_it(tmp_path, opener, caplog):
    app, started = opener.app(f"sqlite:///{tmp_path}/jobs.db"), threading.Event()
    other = sqlite3.connect(tmp_path / "jobs.db", timeout=30, check_same_thread=False)

    @app.handler(harvest)
    def lock(input, ctx):
        other.execute("BEGIN IMMEDIATE")
        started.set()

    handle = reap(app)
    with closing(other), working(app):
        assert started.wait(30)
        problem(in_time(client_of(app).post, "/jobs/harvest", json={"source": "b"}), 503)
        eventually(
            lambda: any(
                r.name == "jobshape" and "is locked" in r.getMessage() for r in caplog.records
            )
        )
        other.rollback()
        run = app.wait(handle, 30)
    assert (run.status, len(run.assignments[0].attempts)) == ("delivered", 1)


def test_an_old_sqlite_is_named_before_anything_is_stored(tmp_path, opener, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(TableMismatch, match=r"needs SQLite 3\.35 or later.* has 3\.34\.1"):
        reap(opener.app(f"sqlite:///{tmp_path}/jobs.db"))
    assert not (tmp_path / "jobs.db").exists()
