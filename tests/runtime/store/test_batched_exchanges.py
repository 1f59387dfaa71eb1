"""Batched and prepared statements keep every value, and survive failures."""

from contextlib import ExitStack
from datetime import UTC, date, datetime, timedelta
from functools import partial
from uuid import UUID

import pytest
import sqlalchemy as sa
from jobshape import is_outage
from jobshape._queue.rules.leases import Renewal
from jobshape._queue.rules.lifecycle import Outcome
from jobshape._queue.store import Demand
from jobshape._queue.store.claiming import claims
from jobshape._queue.store.connections import deadlines
from jobshape._threads import in_thread
from support.connections import Opener, scalar
from support.counting import check_counts, note_work
from support.databases import run_script
from support.projects import closed
from support.runs import Hand, eventually, kinds, reap
from support.servers import Proxy

from generated.jobs import harvest

pytestmark = pytest.mark.external
ONCE = ["queued", "started", "delivered"]
ENOUGH_TO_PREPARE = 6

# A sequence is not rolled back, so this trigger acts only once.
_TRIGGER = """
    CREATE SEQUENCE calls;
    CREATE FUNCTION act_once() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN IF nextval('calls') = 1 THEN {action}; END IF; RETURN NEW; END $$;
    CREATE TRIGGER act_once BEFORE INSERT ON jobshape_events
    FOR EACH ROW WHEN (NEW.kind = '{kind}') EXECUTE FUNCTION act_once()"""


@pytest.fixture
def opener():
    with Opener() as made:
        yield made


@pytest.fixture
def server(url_of):
    return sa.make_url(url_of("postgresql"))


def deliver_and_claim(hand):
    """Deliver the held runs and start one more, in one exchange. Return the new claim."""
    outcomes = dict.fromkeys(hand.held, Outcome("delivered"))
    [claim] = hand.exchange(Demand(1), outcomes).claims
    return claim


def count_prepared(app, text):
    query = f"SELECT count(*) FROM pg_prepared_statements WHERE strpos(statement, '{text}') > 0"
    return scalar(app.engine, query)


@pytest.mark.parametrize("change", ["migration", "column type"])
def test_a_worker_with_prepared_statements_goes_on_after_its_table_is_widened(
    project, opener, server, change
):
    old = project.release(closed({"size": {"type": "integer", "minimum": 0, "maximum": 9}}))
    app, other = opener.app(server), opener.app(server)
    app.enqueue_many(old, [{"size": size} for size in range(10)])
    hand = Hand(app, jobs=[old])
    sizes = [deliver_and_claim(hand).row["size"] for _ in range(ENOUGH_TO_PREPARE)]
    assert count_prepared(app, 'FROM "job_v1"') == 1

    if change == "migration":
        wider = {"size": {"type": "integer", "minimum": 0, "maximum": 99}, "note": {}}
        assert other.migrate(project.release(closed(wider))).statements
    else:
        run_script(other.engine, "ALTER TABLE job_v1 ALTER COLUMN size TYPE numeric")
    sizes += [deliver_and_claim(hand).row["size"] for _ in range(10 - ENOUGH_TO_PREPARE)]
    hand.finish()
    assert sizes == list(range(10))
    assert app.counts()["delivered"] == 10


@pytest.mark.parametrize("kind", ["delivered", "started"])
@pytest.mark.parametrize(
    "action",
    [
        "PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(10)",
        "RAISE EXCEPTION USING ERRCODE = 'deadlock_detected'",
    ],
    ids=["lost connection", "deadlock"],
)
def test_an_exchange_that_fails_during_a_write_is_stored_once(opener, server, kind, action):
    app = opener.app(server)
    hand, first, second = Hand(app), reap(app), reap(app)
    deliver_and_claim(hand)
    run_script(app.engine, _TRIGGER.format(kind=kind, action=action))
    assert deliver_and_claim(hand).run.handle == second
    hand.finish()
    assert scalar(app.engine, "SELECT last_value FROM calls") > 1
    assert kinds(app, first) == kinds(app, second) == ONCE
    check_counts(app)


def test_a_full_disk_during_a_write_is_an_outage(opener, server):
    app = opener.app(server)
    hand, first, second = Hand(app), reap(app), reap(app)
    deliver_and_claim(hand)
    action = "RAISE EXCEPTION USING ERRCODE = 'disk_full'"
    run_script(app.engine, _TRIGGER.format(kind="delivered", action=action))
    with pytest.raises(sa.exc.DBAPIError) as raised:
        deliver_and_claim(hand)
    assert is_outage(raised.value)
    assert (kinds(app, first), kinds(app, second)) == (ONCE[:2], ONCE[:1])
    assert deliver_and_claim(hand).run.handle == second


def test_a_connection_that_goes_silent_during_a_write_is_replaced(opener, server, monkeypatch):
    def silence_the_write():
        waiting = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
        eventually(lambda: holder.exec_driver_sql(waiting).scalar())
        proxy.silence()
        holder.rollback()

    monkeypatch.setattr(deadlines, "SILENT_SECONDS", 0.3)
    proxy = opener.enter_context(Proxy(server))
    app = opener.app(proxy.url)
    hand, first, second = Hand(app), reap(app), reap(app)
    deliver_and_claim(hand)
    run_script(
        app.engine, _TRIGGER.format(kind="started", action="PERFORM pg_advisory_xact_lock(8)")
    )
    with opener.engine(server).connect() as holder:  # The write ends only after the silence begins.
        holder.exec_driver_sql("SELECT pg_advisory_xact_lock(8)")
        silenced = in_thread(silence_the_write)
        assert deliver_and_claim(hand).run.handle == second
        silenced.result()
    hand.finish()
    assert scalar(app.engine, "SELECT last_value FROM calls") > 1
    assert kinds(app, first) == kinds(app, second) == ONCE
    check_counts(app)


# Within each list, some values are equal in Python, or look like PostgreSQL's arrays or NULL.
VALUES = [
    ({"type": "string"}, ["{a,b}", "NULL", '["\\"]', ""]),
    ({"type": "number"}, [0.0, -0.0, 1e300, 5e-324]),
    ({"type": "integer"}, [0, 1, -(2**63), 2**63 - 1]),
    ({"type": "integer", "maximum": 10**40}, [0, 1, 10**30, 10**30 + 1]),
    ({"type": "boolean"}, [True, True, False, True]),
    ({"type": "string", "format": "date"}, [date(year, 1, 1) for year in (1, 2000, 2000, 9999)]),
    ({"type": "string", "format": "date-time"}, [datetime(2000, 1, 1, 0, 0, 0, 1, UTC)] * 4),
    ({"type": "string", "format": "uuid"}, [UUID(int=number) for number in range(4)]),
    ({}, [1, 1.0, True, "1"]),
    ({}, ["a\0", [["a"], []], [], {"a": None}]),
]


def test_a_job_with_a_thousand_properties_keeps_every_value(project, open_app):
    columns = {f"p{number}": VALUES[number % len(VALUES)] for number in range(1000)}
    job = project.release(closed({name: schema for name, (schema, _) in columns.items()}))
    inputs = [{name: values[row] for name, (_, values) in columns.items()} for row in range(4)]
    app, seen = open_app(), {}
    app.handler(job)(lambda given, ctx: seen.update({ctx.handle: repr(given)}))
    expected = {}
    for batch in (inputs, inputs[:2], [inputs[3]] * 2, [{}, inputs[1]], [{}, {}], inputs[2:3]):
        for given, [enqueued] in zip(batch, app.enqueue_many(job, batch), strict=True):
            expected[enqueued.handle] = repr(job.model.model_validate(given))
    app.work(until_idle=True)
    assert [handle for handle in expected if seen.get(handle) != expected[handle]] == []


def test_a_worker_that_freezes_during_a_write_gives_up_its_locks(opener, server, monkeypatch):
    def freeze_once(connection, cursor, statement, *_):
        if "jobshape_events" in statement and not freed:
            freed.append(eventually(lambda: scalar(outside, unlocked), 15))

    monkeypatch.setattr("jobshape._queue.store.store._MIN_IDLE_TIMEOUT", timedelta(0))
    app, outside, freed = opener.app(server), opener.engine(server), []
    hand, handle = Hand(app), reap(app)
    monkeypatch.setattr("support.runs.LEASE", timedelta(seconds=1))
    unlocked = "SELECT id FROM jobshape_workers FOR UPDATE SKIP LOCKED"
    sa.event.listen(app.engine, "after_cursor_execute", freeze_once)
    try:
        deliver_and_claim(hand)
    except sa.exc.DBAPIError as error:  # The worker may notice the loss only when it commits.
        assert is_outage(error)
        deliver_and_claim(hand)
    assert (freed, list(hand.held)) == ([hand.name], [handle])


def test_a_worker_with_a_full_pool_goes_on_after_a_column_changes_its_type(opener, server):
    app = opener.app(server)
    hand, size = Hand(app), app.engine.pool.size()
    with ExitStack() as stack:
        for _ in range(size):
            stack.enter_context(app.engine.connect())
    app.enqueue_many(harvest, [{"source": "a"}] * 50)
    renewal = Renewal(hand.name, timedelta(days=1), None, False)
    exchange = partial(hand.store.exchange, hand.capabilities, renewal, {}, Demand(1))
    for _ in range(size * ENOUGH_TO_PREPARE):
        exchange()
    change = f"ALTER TABLE {harvest.storage.table.name} ALTER COLUMN source TYPE varchar(99)"
    run_script(opener.engine(server), change)
    assert exchange().claims


def test_batches_share_a_statement_whichever_properties_vary(project, opener, server):
    names = [f"p{number}" for number in range(10)]
    job = project.release(closed({name: {"type": "string"} for name in names}))
    app = opener.app(server)
    app.enqueue(job, {})
    for name in names:
        app.enqueue_many(job, [{}, {name: "a"}])
    assert count_prepared(app, "unnest") == 1


def test_a_failed_claim_leaves_no_old_snapshot_open_on_sqlite(opener, url_of):
    app, other = opener.app(url_of("sqlite")), opener.app(url_of("sqlite"))
    hand = Hand(app)
    app.enqueue_many(harvest, [{"source": "a"}] * 5)
    refuse = "BEFORE INSERT ON jobshape_events BEGIN SELECT RAISE(ABORT, 'refused'); END"
    run_script(other.engine, f"CREATE TRIGGER refuse {refuse}")
    with pytest.raises(sa.exc.IntegrityError) as raised:  # This keeps the collector from helping.
        hand.claim(5)
    run_script(other.engine, "DROP TRIGGER refuse")
    reap(other)
    assert app.counts()["pending"] == 6, raised


def test_a_claim_among_many_scopes_does_not_read_their_queues(open_app, monkeypatch):
    app = open_app()
    hand = Hand(app)
    for scope in "abcdefghij":
        app.enqueue_many(harvest, [{"source": "a"}] * 300, scope=scope)
    work = note_work(monkeypatch, claims, "exchange")
    for _ in range(6):
        hand.exchange(Demand(4), dict.fromkeys(hand.held, Outcome("delivered")))
    assert max(work) < (10_000 if app.engine.name == "sqlite" else 1000)


def test_an_idle_poll_does_not_read_the_delayed_runs(opener, server, monkeypatch):
    app = opener.app(server)
    hand = Hand(app)
    app.enqueue_many(harvest, [{"source": "a"}] * 2000, debounce=timedelta(hours=1))
    query = hand.store._admission(hand.capabilities)
    work = note_work(monkeypatch, query, "has_due")
    assert not hand.store.has_due(hand.capabilities)
    assert max(work) < 100
