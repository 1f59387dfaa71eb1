"""On PostgreSQL, claims stay quick and in order while an unrelated transaction stays open."""

from datetime import timedelta

import pytest
from jobshape import App, testing
from jobshape._queue.rules.lifecycle import Outcome
from jobshape._queue.store import Demand
from jobshape._queue.store.admission import bookmark
from jobshape._queue.store.claiming import claims
from jobshape._queue.store.counts import changes as counts
from support.connections import scalar
from support.counting import note_work
from support.runs import Hand, ask, eventually, kinds, reap

from generated.jobs import harvest, translate

pytestmark = pytest.mark.external
MINUTE = timedelta(minutes=1)
DONE = 400


@pytest.fixture
def app(url_of, monkeypatch):
    monkeypatch.setattr(bookmark, "MOST_DEAD_ENTRIES", DONE // 2)
    monkeypatch.setattr(bookmark, "_PAUSE_FACTOR", 0)
    app = App(url_of("postgresql"))
    yield app
    app.close()


@pytest.fixture
def backup(app):
    with app.engine.connect() as connection:
        connection.exec_driver_sql("SELECT pg_current_xact_id()")
        yield connection


def work_off_many(app, hand, scopes=("",)):
    """Deliver many runs, after which the worker sets its bookmark."""
    for scope in scopes:
        many = [{"source": "a"}] * (DONE // len(scopes))
        app.enqueue_many(harvest, many, priority=9, scope=scope)
    assert len(hand.claim(DONE)) == DONE
    hand.exchange(outcomes=dict.fromkeys(hand.held, Outcome("delivered")))
    testing.advance_clock(app, MINUTE)
    for _ in range(2):
        hand.reclaim()
    assert is_set(hand)


def wait_for_older_snapshots(app):
    """Wait for the snapshots that are open now, such as autovacuum's, which keep dead entries."""
    now = scalar(app.engine, "SELECT clock_timestamp()")
    older = f"""SELECT count(*) FROM pg_stat_activity
        WHERE datname = current_database() AND backend_xmin IS NOT NULL AND xact_start < '{now}'"""
    eventually(lambda: not scalar(app.engine, older))


def is_set(hand):
    return hand.store._admission(hand.capabilities)._due.bookmark.is_set


@pytest.mark.parametrize("jobs", [[harvest], [harvest, translate]], ids=["one job", "two jobs"])
@pytest.mark.parametrize("scopes", [[""], ["a", "b"]], ids=["one scope", "two scopes"])
def test_a_claim_does_not_read_the_runs_that_ended_meanwhile(
    app, backup, monkeypatch, jobs, scopes
):
    hand = Hand(app, jobs=jobs)
    work_off_many(app, hand, scopes)
    for scope in scopes:
        app.enqueue_many(harvest, [{"source": "a"}] * 4, priority=9, scope=scope)
    work = note_work(monkeypatch, claims, "exchange")
    for _ in range(2):
        outcomes = dict.fromkeys(hand.held, Outcome("delivered"))
        assert len(hand.exchange(Demand(2), outcomes).claims) == 2
    assert max(work) < DONE / 4

    backup.rollback()
    wait_for_older_snapshots(app)
    for _ in range(2):
        hand.reclaim()
    assert not is_set(hand)


def test_runs_from_before_the_bookmark_keep_their_order(app, backup):
    hand, other = Hand(app), Hand(app, "other")
    held_elsewhere = reap(app)
    other.claim()
    follow_up, two_targets = reap(app, after=held_elsewhere), ask(app, "de", "fr")
    low = reap(app, priority=-1)
    work_off_many(app, hand)
    newer, high = reap(app), reap(app, priority=10)
    other.finish("stopped")
    started = []
    while claimed := hand.claim():
        started += claimed
        hand.finish()
    assert started == [high, held_elsewhere, two_targets, two_targets, newer, follow_up, low]


def test_a_run_that_the_old_transaction_enqueued_starts_as_soon_as_that_commits(app, backup):
    hand = Hand(app)
    late = reap(app, connection=backup)
    work_off_many(app, hand)
    reap(app)
    backup.commit()
    assert list(hand.claim()) == [late]


def test_a_run_from_a_transaction_that_began_between_two_searches_is_found(app, backup):
    hand = Hand(app)
    work_off_many(app, hand)
    with app.engine.begin() as connection:
        late = reap(app, connection=connection)
        testing.advance_clock(app, MINUTE)
        hand.reclaim()
    assert list(hand.claim()) == [late]


def search_before_the_next_write(app, monkeypatch):
    """Return a worker that moves its bookmark on while an enqueue is about to write."""

    def write_late(*arguments, **options):
        monkeypatch.setattr(counts, "write", write)
        for _ in range(2):
            testing.advance_clock(app, MINUTE)
            hand.reclaim()
        write(*arguments, **options)

    hand, write = Hand(app), counts.write
    work_off_many(app, hand)
    monkeypatch.setattr(counts, "write", write_late)
    return hand


@pytest.mark.parametrize("is_callers", [False, True])
def test_a_run_is_found_however_long_its_enqueue_took_to_write(
    app, backup, monkeypatch, is_callers
):
    hand = search_before_the_next_write(app, monkeypatch)
    with app.engine.begin() as connection:
        [late] = app.enqueue_many(
            harvest, [{"source": "a"}] * 501, connection=connection if is_callers else None
        )[0]
    assert list(hand.claim()) == [late.handle]


def test_the_next_search_finds_a_run_whose_only_statement_was_late(app, backup, monkeypatch):
    hand = search_before_the_next_write(app, monkeypatch)
    late = reap(app)
    hand.reclaim()
    assert list(hand.claim()) == [late]


def test_a_resumed_job_starts_at_once(app, backup):
    hand, waiting = Hand(app), ask(app, "de")
    app.pause(translate)
    work_off_many(app, hand)
    app.resume(translate)
    assert list(hand.claim()) == [waiting]


def test_a_run_is_found_after_the_clock_is_set_back(app, backup):
    hand = Hand(app)
    work_off_many(app, hand)
    app._store.database.advance_clock(-MINUTE)
    handle = reap(app)
    assert list(hand.claim()) == [handle]


def test_a_claim_that_the_worker_never_heard_of_is_released_by_the_next_search(app, backup):
    hand = Hand(app)
    work_off_many(app, hand)
    handle = reap(app)
    hand.claim()
    hand.held.clear()
    hand.reclaim()
    assert kinds(app, handle) == ["queued", "started", "released"]
