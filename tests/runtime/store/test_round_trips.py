"""A plain enqueue and a busy worker's exchange send few statements, and keep their guarantees."""

import os
import socket
from datetime import timedelta

import psycopg
import pytest
import sqlalchemy as sa
from jobshape import is_outage
from jobshape._queue.rules import leases as lease_rules
from jobshape._queue.rules.leases import Renewal
from jobshape._queue.rules.lifecycle import Outcome
from jobshape._queue.store import Demand, Report
from jobshape._queue.store.admission import admission
from jobshape._queue.store.claiming import claims, leases
from jobshape._queue.worker import lease
from jobshape.testing import advance_clock
from support.connections import Opener, scalar
from support.counting import check_counts
from support.databases import run_script
from support.runs import HOUR, LEASE, Hand, ask, reap

from generated.jobs import harvest

SOURCE = {"source": "a"}
_NOTE_SETTING = """
    CREATE TABLE seen (value text);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN INSERT INTO seen VALUES (current_setting('{name}')); RETURN NEW; END $$;
    CREATE TRIGGER note BEFORE INSERT ON jobshape_runs FOR EACH ROW EXECUTE FUNCTION note()"""


@pytest.fixture
def on_postgresql(url_of):
    with Opener() as opener:
        app = opener.app(url_of("postgresql"))
        reap(app)
        yield app


@pytest.fixture
def round_trips(monkeypatch):
    """A list that gets each statement and each COMMIT that psycopg sends."""

    def execute(cursor, query, *arguments, **options):
        sent.append(query)
        return plain_execute(cursor, query, *arguments, **options)

    def commit(connection):
        if connection.info.transaction_status != psycopg.pq.TransactionStatus.IDLE:
            sent.append("COMMIT")
        plain_commit(connection)

    sent, plain_execute, plain_commit = [], psycopg.Cursor.execute, psycopg.Connection.commit
    monkeypatch.setattr(psycopg.Cursor, "execute", execute)
    monkeypatch.setattr(psycopg.Connection, "commit", commit)
    return sent


def test_a_plain_enqueue_takes_two_round_trips_even_after_a_lost_connection(
    on_postgresql, round_trips
):
    app = on_postgresql
    with app.engine.connect() as connection:
        driver = connection.connection.driver_connection
    hang_up(driver)
    reap(app)
    round_trips.clear()
    reap(app)
    assert len(round_trips) == 2
    assert app.counts()["pending"] == 3


def test_an_enqueue_of_several_statements_has_a_transaction(on_postgresql, round_trips):
    app, first = on_postgresql, reap(on_postgresql)
    for enqueue in (
        lambda: reap(app, after=first),
        lambda: reap(app, after=[]),
        lambda: reap(app, idempotency_key="a"),
        lambda: ask(app, "de"),
        lambda: app.enqueue_many(harvest, [SOURCE] * 501),
    ):
        enqueue()
        assert round_trips[-1] == "COMMIT"


@pytest.mark.parametrize(
    ("name", "theirs", "ours"),
    [
        ("synchronous_commit", "off", "on"),
        ("statement_timeout", "1h", "0"),
        ("lock_timeout", "1h", "0"),
        ("IntervalStyle", "sql_standard", "postgres"),
        ("search_path", "pg_catalog", None),
    ],
)
def test_a_plain_enqueue_is_not_affected_by_a_sessions_settings(on_postgresql, name, theirs, ours):
    app = on_postgresql
    run_script(app.engine, _NOTE_SETTING.format(name=name))
    with app.engine.begin() as connection:
        connection.exec_driver_sql(f"SET {name} = '{theirs}'")
    reap(app)
    app.engine.dispose()
    seen = scalar(app.engine, "SELECT value FROM seen")
    assert seen == ours if ours else theirs not in seen


def hang_up(driver):
    with socket.socket(fileno=os.dup(driver.fileno())) as own:
        own.shutdown(socket.SHUT_RDWR)


def test_a_plain_enqueue_whose_response_is_lost_is_not_stored_again(on_postgresql):
    app = on_postgresql

    @sa.event.listens_for(app.engine, "do_execute")
    def lose_response(cursor, statement, parameters, _):
        if "INSERT" in statement:
            cursor.execute(statement, parameters)
            hang_up(cursor.connection)

    with pytest.raises(sa.exc.OperationalError) as raised:
        reap(app)
    assert is_outage(raised.value)
    assert app.counts()["pending"] == 2


def test_a_busy_workers_exchange_takes_seven_round_trips(on_postgresql, round_trips, monkeypatch):
    def turn_over(started):
        reports = {e.run.handle: Report(e.run, outcome=Outcome("delivered")) for e in started}
        return own.exchange(capabilities, reports, Demand(10), 0).claims

    monkeypatch.setattr(admission, "_LATE_WHILE_BUSY", HOUR)
    monkeypatch.setattr(lease_rules, "_JUST_NOW", HOUR)
    monkeypatch.setattr(lease, "_MOST_SECONDS_BETWEEN_RENEWALS", 3600)
    app = on_postgresql
    app.enqueue_many(harvest, [SOURCE] * 40)
    own, capabilities = lease.Lease(app._store, HOUR), Hand(app).capabilities
    own.open([], [], {}, 10)
    started = turn_over(turn_over([]))
    round_trips.clear()
    assert len(turn_over(started)) == 10
    assert len(round_trips) == 7
    assert max(map(len, round_trips)) <= 4096  # psycopg parses a longer statement every time.


def exchange_after(hand, renewed_at):
    reports = {h: Report(each.run, outcome=Outcome("delivered")) for h, each in hand.held.items()}
    renewal = Renewal(hand.name, LEASE, renewed_at)
    return hand.store.exchange(hand.capabilities, renewal, reports, Demand(1))


@pytest.mark.parametrize("held", [0, 1])
def test_a_lost_lease_is_noticed_between_two_renewals(open_app, monkeypatch, held):
    monkeypatch.setattr(Renewal, "is_due", lambda *_: False)
    app = open_app()
    hand, _ = Hand(app), app.enqueue_many(harvest, [SOURCE] * 2)
    hand.claim(held)
    hand.store.write(leases.close_lease, hand.name)
    assert exchange_after(hand, hand.store.now()) is None
    assert (app.counts()["running"], app.counts()["delivered"]) == (held, 0)


def test_no_worker_ends_a_lease_during_an_exchange_that_does_not_renew_it(
    on_postgresql, monkeypatch
):
    def settle_slowly(*arguments):
        monkeypatch.setattr(claims, "_settle", settle)
        advance_clock(app, 2 * LEASE)
        other.reclaim()
        return settle(*arguments)

    app, settle = on_postgresql, claims._settle
    hand, other = Hand(app), Hand(app, "other")
    hand.claim()
    monkeypatch.setattr(Renewal, "is_due", lambda renewal, _: renewal.reclaim)
    monkeypatch.setattr(claims, "_settle", settle_slowly)
    assert exchange_after(hand, hand.store.now()).ended
    assert hand.renew()


@pytest.mark.parametrize(("seconds", "is_due"), [(-1, True), (0, False), (0.05, False), (1, True)])
def test_a_lease_is_extended_unless_that_was_just_done(memory, seconds, is_due):
    then = memory._ready().now()
    renewal, now = Renewal("w", LEASE, then), then + timedelta(seconds=seconds)
    assert renewal.is_due(now) == is_due
    assert renewal._replace(reclaim=True).is_due(now)


def test_on_sqlite_only_a_periodic_exchange_adds_up_the_counts(memory):
    hand, unadded = Hand(memory), "SELECT count(*) FROM jobshape_count_changes"
    reap(memory)
    hand.attempt("delivered")
    assert scalar(memory.engine, unadded) == 1
    check_counts(memory)
    hand.reclaim()
    assert scalar(memory.engine, unadded) == 0
