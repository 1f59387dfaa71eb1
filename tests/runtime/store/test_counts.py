"""Counts are exact, cost the same however many runs there are, and make no writer wait.

The `app` fixture also checks them against a recount after every test that uses it.
"""

import random
from collections import Counter
from datetime import timedelta

import pytest
import sqlalchemy as sa
from jobshape import ALL_SCOPES, App, testing
from jobshape._queue import reading
from jobshape._queue.rules.lifecycle import Outcome
from jobshape._queue.store.counts import changes
from jobshape._queue.store.query import reads
from support.connections import scalar
from support.counting import check_counts, note_work
from support.runs import HOUR, Hand, ask, reap

from generated.jobs import harvest, translate


def nonzero(counts):
    return {status: number for status, number in counts.items() if number}


@pytest.fixture
def on_postgresql(url_of):
    app = App(url_of("postgresql"))
    yield app
    app.close()


def test_counts_agree_with_listings_under_every_filter_that_totals_answer(app):
    hand = Hand(app, max_attempts=1)
    ask(app, "de", "fr", "it", scope="a")
    hand.attempt("delivered", "error", "degraded")
    reap(app)
    hand.attempt("delivered")
    cancelled = ask(app, "de", "fr", "it")
    hand.attempt("delivered")
    hand.claim()
    app.cancel(cancelled)
    reap(app, scope="a")
    assert nonzero(app.counts(scope=ALL_SCOPES)) == {
        "pending": 1,
        "running": 1,
        "delivered": 3,
        "degraded": 1,
        "failed": 1,
        "cancelled": 1,
    }
    filters = [{}, {"job": harvest}, {"job": "translate"}, {"job": "x"}, {"version": 1}]
    filters += [{"version": 2}, {"status": "delivered"}, {"run_status": ["running", "failed"]}]
    for scope in ("", "a", "b", ALL_SCOPES):
        for only in filters:
            for count, listing in ((app.counts, app.list), (app.run_counts, app.runs)):
                listed = Counter(each.status for each in listing(scope=scope, **only))
                assert nonzero(count(scope=scope, **only)) == listed


def test_pruning_lowers_the_counts_and_leaves_no_row_of_them(app):
    hand = Hand(app, max_attempts=1)
    ask(app, "de", "fr")
    hand.attempt("delivered", "error")
    testing.advance_clock(app, HOUR)
    reap(app)
    hand.attempt("delivered")
    app.prune(older_than=HOUR / 2)
    assert nonzero(app.counts()) == nonzero(app.run_counts()) == {"delivered": 1}
    app.prune(older_than=timedelta(0))
    assert app.summary().tallies == ()
    assert scalar(app.engine, "SELECT count(*) FROM jobshape_counts") == 0


def test_a_summary_has_the_longest_wait_among_all_scopes_and_priorities(app):
    reap(app, after=[ask(app, "de", debounce=HOUR)])  # Neither of these is due.
    oldest = reap(app, scope="a", priority=-1)
    testing.advance_clock(app, HOUR / 4)
    newer = reap(app, scope="b")

    def waits(scope):
        return {each.job: each.due_since for each in app.summary(scope=scope).tallies}

    assert waits("") == {"harvest": None, "translate": None}
    assert waits("b") == {"harvest": app.get(newer, scope="b").run_at}
    assert waits(ALL_SCOPES) == {"harvest": app.get(oldest, scope="a").run_at, "translate": None}


def test_endings_fall_into_the_right_period_wherever_it_splits_a_minute(app, monkeypatch):
    chance, hand, ended = random.Random(0), Hand(app, max_attempts=1), []
    for _ in range(25):
        testing.advance_clock(app, timedelta(seconds=chance.choice([0, 7, 40, 200])))
        handle = reap(app, scope=chance.choice("ab"))
        hand.attempt(chance.choice(["delivered", "error"]))
        ended.append(app.get(handle, scope=ALL_SCOPES))
    hand.reclaim()  # Some changes are now in the totals, and on PostgreSQL the next is not.
    app.cancel(handle := reap(app, scope="a"), scope="a")
    ended.append(app.get(handle, scope="a"))
    now = ended[-1].ended_at + timedelta(seconds=1)
    monkeypatch.setattr(changes.Transaction, "now", now)
    for _ in range(25):
        since = chance.choice(ended).ended_at - timedelta(seconds=chance.choice([0, 1, 61]))
        buckets, scope = chance.choice([1, 2, 7, 100]), chance.choice(["a", ALL_SCOPES])
        expected = [Counter() for _ in range(buckets)]
        for run in ended:
            if run.ended_at >= since and scope in (run.scope, ALL_SCOPES):
                expected[(run.ended_at - since) // ((now - since) / buckets)][run.status] += 1
        found = app.endings(scope=scope, since=since, buckets=buckets)
        assert list(map(nonzero, found["harvest"])) == expected


def test_reading_counts_costs_the_same_with_ten_times_the_runs(open_app, monkeypatch):
    def work_with(number):
        app.enqueue_many(harvest, [{"source": "a"}] * 2 * number)
        hand.claim(number)
        hand.exchange(outcomes=dict.fromkeys(hand.held, Outcome("delivered")))
        app.work(until_idle=True)  # This calls the callback.
        for _ in range(2):  # The first read lets PostgreSQL clean up its indexes.
            now = app.summary().at
            app.counts(job=harvest)
            app.endings(since=now - HOUR, buckets=1)
        return [each[-1] for each in noted]

    app = open_app()
    app.handler(translate)(lambda given, ctx: None)
    if app.engine.name == "sqlite":  # PostgreSQL would rightly scan so few events.
        app.on("delivered", name="audit")(lambda event: None)
    hand = Hand(app)
    measured = (reading, "_summary"), (reading, "endings"), (reads, "count")
    noted = [note_work(monkeypatch, *each) for each in measured]
    few, many = work_with(30), work_with(270)
    assert all(b <= 1.5 * a + 50 for a, b in zip(few, many, strict=True)), (few, many)


def test_an_open_enqueue_holds_up_no_writer_and_counts_only_once_committed(on_postgresql):
    app, hand = on_postgresql, Hand(on_postgresql)
    snapshots = app.engine.execution_options(isolation_level="REPEATABLE READ")
    with snapshots.connect() as kept, snapshots.connect() as undone:
        for _ in range(2):
            for connection in (kept, undone, None):
                reap(app, connection=connection)
            hand.attempt("delivered")
            hand.reclaim()  # This adds up the changes, in rows that those snapshots have seen.
        assert nonzero(app.counts()) == {"delivered": 2}
        kept.commit()
    assert nonzero(app.counts()) == {"delivered": 2, "pending": 2}
    check_counts(app)


def test_a_reader_adds_up_the_changes_that_no_worker_has_if_it_may_write(
    on_postgresql, monkeypatch
):
    app, unadded = on_postgresql, "SELECT count(*) FROM jobshape_count_changes"
    monkeypatch.setattr(changes, "_IS_BEHIND", changes._IS_BEHIND.offset(3))
    for _ in range(4):
        reap(app)
    options = f"{app.engine.url.query['options']} -c default_transaction_read_only=on"
    reader = App(app.engine.url.update_query_dict({"options": options}))
    assert reader.counts()["pending"] == scalar(app.engine, unadded) == 4
    reader.close()
    assert app.counts()["pending"] == 4
    assert scalar(app.engine, unadded) == 0
    assert app.counts()["pending"] == 4


def test_the_view_for_sql_shows_each_state_of_a_first_attempt(app):
    def shown(handle):
        query = (
            "SELECT status, attempts FROM jobshape_assignments WHERE handle = :h ORDER BY position"
        )
        with app.engine.connect() as connection:
            rows = list(map(tuple, connection.execute(sa.text(query), {"h": handle})))
        assert rows == [(e.status, e.attempts) for e in app.list(handle=handle)]
        return rows

    hand, first = Hand(app), reap(app)
    assert shown(first) == [("pending", 0)]
    hand.claim()
    assert shown(first) == [("running", 1)]
    hand.finish()
    assert shown(first) == [("delivered", 1)]

    grown = ask(app, "de")
    hand.claim()
    assert translate.coalesce == "live" and ask(app, "fr") == grown
    assert shown(grown) == [("running", 1), ("pending", 0)]
    hand.finish()
    assert shown(grown) == [("delivered", 1), ("pending", 0)]
    app.cancel(grown)
    assert shown(grown) == [("delivered", 1), ("cancelled", 0)]

    retried = reap(app)
    hand.attempt("error")
    assert shown(retried) == [("pending", 1)]
    hand.attempt("delivered")
    assert shown(retried) == [("delivered", 2)]
