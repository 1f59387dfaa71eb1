"""One run's consequences never make an exchange long, and a long exchange keeps its lease."""

import threading
from contextlib import closing
from datetime import timedelta
from itertools import pairwise

import pytest
import sqlalchemy as sa
from jobshape import App
from jobshape._queue.rules.leases import Renewal
from jobshape._queue.store import Demand, Store
from jobshape._queue.store.claiming import claims, leases
from jobshape._queue.store.db.tables import HAS_ENDING_TO_PASS_ON, events, runs, workers
from jobshape._queue.store.queue import children, control, enqueue
from jobshape._queue.store.waiting import followups, parking
from support.runs import HOUR, Hand, ask, eventually, reap, request, scan, working

from generated.jobs import harvest, scan_page, translate

SOURCE = {"source": "a"}
LOCALES = [a + b for a in "abcde" for b in "abcde"]
MOST_ROWS = 100


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(followups, "MOST_ROWS", MOST_ROWS)
    monkeypatch.setattr(children, "MOST_ROWS", MOST_ROWS)


def chain(app, first):
    handles = [first]
    for _ in range(30):
        handles.append(reap(app, after=handles[-1]))
    return handles[1:]


def fan_out(app, first):
    return [each.handle for [each] in app.enqueue_many(harvest, [SOURCE] * 300, after=first)]


def many_targets(app, first):
    return [ask(app, *LOCALES, after=first) for _ in range(12)]


def count(app, table, *which):
    query = sa.select(sa.func.count()).select_from(table).where(*which)
    return app._store.database.read(lambda t: t.execute(query).scalar())


def cancelled(app):
    return {each.handle for each in app.runs(run_status="cancelled", limit=1000)}


def events_of_each_exchange(app, hand):
    """Exchange until nothing is left to do, and return how many each exchange added."""
    totals = [count(app, events)]
    while len(totals) < 2 or totals[-1] > totals[-2] or count(app, runs, HAS_ENDING_TO_PASS_ON):
        hand.reclaim()
        totals.append(count(app, events))
    return [after - before for before, after in pairwise(totals)]


@pytest.mark.parametrize("shape", [chain, fan_out, many_targets])
def test_a_failure_cancels_its_follow_ups_a_batch_in_each_exchange(app, shape):
    hand, first = Hand(app), reap(app)
    followers = shape(app, first)
    tidy = reap(app, after=followers, when="ended")
    hand.attempt("failed")
    assert 0 < len(cancelled(app)) <= len(followers) / 3
    assert max(events_of_each_exchange(app, hand)) <= MOST_ROWS
    assert cancelled(app) == set(followers)
    assert hand.claim(10).keys() == {tidy}


def test_a_follow_ups_cancellation_is_logged_after_its_predecessors(app):
    first = reap(app)
    second = reap(app, after=first)
    third = reap(app, after=second)
    last = reap(app, after=[first, third], when="failed")
    app.cancel(first)
    logged = [each.handle for each in app.feed() if each.kind == "cancelled"]
    assert logged == [first, second, third, last]


def test_a_delivery_releases_its_follow_ups_a_batch_at_a_time(app):
    app.handler(harvest)(lambda job, ctx: None)
    hand = Hand(app)
    fan_out(app, reap(app))
    hand.attempt("delivered")
    assert count(app, runs, runs.c.waiting_for > 0) == 300 - MOST_ROWS
    app.work(until_idle=True, concurrency=100)
    assert app.counts()["delivered"] == 301


@pytest.mark.parametrize("shape", [chain, fan_out, many_targets])
@pytest.mark.parametrize("has_worker", [False, True])
def test_a_cancel_ends_and_returns_all_follow_ups_in_several_transactions(
    app, shape, has_worker, monkeypatch
):
    def write(*arguments, **options):
        monkeypatch.setattr(database, "write", plain)
        before, result = len(cancelled(app)), plain(*arguments, **options)
        ended.append(len(cancelled(app)) - before)
        if has_worker:  # It takes over a part of the work.
            hand.reclaim()
        monkeypatch.setattr(database, "write", write)
        return result

    hand, first, database, ended = Hand(app), reap(app), app._store.database, []
    expected, plain = sorted([first, *shape(app, first)]), database.write
    assert sorted(app.cancel(first, dry_run=True)) == expected
    monkeypatch.setattr(database, "write", write)
    assert sorted(app.cancel(first)) == sorted(cancelled(app)) == expected
    assert max(ended) <= len(expected) / 2


def test_a_cancel_looks_for_follow_ups_without_holding_a_lock(open_app, monkeypatch):
    def count_ending(*arguments):
        if not enqueued:
            enqueued.append(reap(other, after=first))
        return plain(*arguments)

    app, other, plain, enqueued = open_app(), open_app(), control.count_ending, []
    chain(app, first := reap(app))
    monkeypatch.setattr(control, "count_ending", count_ending)
    thread = threading.Thread(target=app.cancel, args=[first], daemon=True)
    thread.start()
    thread.join(20)
    assert len(cancelled(app)) == 32


def test_runs_with_many_targets_expire_a_batch_in_each_exchange(app):
    hand, past = Hand(app), app._store.now() - HOUR
    app.enqueue_many(translate, [request(*LOCALES)] * 12, expires_at=past)
    assert events_of_each_exchange(app, hand) == [MOST_ROWS] * 3 + [0]


def test_the_runs_of_a_replaced_key_are_unparked_in_batches(app, monkeypatch):
    monkeypatch.setattr(parking, "BATCH", 5)
    handles, key = [scan(app) for _ in range(20)], "scan_page:old:a"
    outdated = runs.update().values(concurrency_key=key, parked=key)
    app._store.write(lambda t: t.execute(outdated))
    Hand(app, jobs=[scan_page]).reclaim()
    assert count(app, runs, runs.c.parked.is_(None)) == 5
    assert count(app, runs, runs.c.parked.is_(None), runs.c.handle.in_(handles[:5])) == 5


def test_a_slow_exchange_dates_its_lease_from_its_end(open_app, monkeypatch):
    def settle_slowly(transaction, *arguments):
        # SQLite's clock and PostgreSQL's both go on within a transaction.
        eventually(lambda: transaction.read_clock() > transaction.now + lease)
        finished.append(transaction.read_clock())
        return settle(transaction, *arguments)

    app, lease, settle, finished = open_app(), timedelta(seconds=0.2), claims._settle, []
    hand = Hand(app)
    monkeypatch.setattr(claims, "_settle", settle_slowly)
    hand.store.exchange(hand.capabilities, Renewal(hand.name, lease), {}, Demand())
    with app.engine.connect() as connection:
        expires_at = connection.scalar(sa.select(workers.c.expires_at))
    assert expires_at >= finished[0] + lease


def split(job, ctx):
    if job.source == "parent":
        pages = [ctx.enqueue(scan_page, {"document_id": "d", "page": 1}) for _ in range(150)]
        ctx.enqueue(harvest, SOURCE, after=[each.handle for [each] in pages], when="failed")
        ctx.set_result("split")


def test_many_children_are_stored_once_with_their_delivery_and_outside_any_exchange(
    app, monkeypatch
):
    def exchange(store, capabilities, renewal, reports, demand):
        carried.extend(each for report in reports.values() for each in report.children)
        return plain(store, capabilities, renewal, reports, demand)

    plain, carried = Store.exchange, []
    monkeypatch.setattr(Store, "exchange", exchange)
    app.handler(harvest)(split)
    parents = [reap(app, "parent") for _ in range(3)]
    app.work(until_idle=True)
    assert carried == []
    for handle in parents:
        [assignment] = app.get(handle).assignments
        assert (assignment.status, assignment.result) == ("delivered", "split")
        assert len(assignment.attempts) == 1
    assert app.counts()["pending"] == 3 * 151


def test_a_refusal_of_many_children_is_logged_once(open_app, caplog):
    app = open_app()
    app.handler(harvest, max_attempts=1)(split)
    app.migrate(harvest, scan_page)
    scan(app)
    with app.engine.begin() as connection:
        scan_page.storage.table.drop(connection)
    parent = reap(app, "parent")
    app.work(until_idle=True)
    assert app.get(parent).status == "failed"
    assert caplog.text.count("a run from ctx.enqueue could not be stored") == 1


@pytest.fixture
def storing(url_of, monkeypatch):
    """Yield an App whose worker is storing a run's children, that run, and a way to let it end."""
    entered, release, store = threading.Event(), threading.Event(), enqueue.store_children

    def store_slowly(*arguments):
        entered.set()
        release.wait(30)
        return store(*arguments)

    monkeypatch.setattr(enqueue, "store_children", store_slowly)
    with closing(App(url_of("postgresql"))) as app:
        app.handler(harvest)(split)
        parent = reap(app, "parent")
        with working(app):
            assert entered.wait(30)
            yield app, parent, release.set
            release.set()


def test_a_worker_goes_on_while_many_children_are_stored(storing):
    app, parent, release = storing
    assert app.wait(reap(app), 10).status == "delivered"
    assert app.get(parent).status == "running"
    release()
    assert app.wait(parent, 30).status == "delivered"


def test_a_worker_that_loses_its_lease_meanwhile_stores_no_children(storing):
    app, parent, release = storing
    app.pause(harvest)
    [worker] = app._workers
    app._store.write(leases.close_lease, worker._lease.worker)
    release()
    eventually(lambda: app.get(parent).status != "running")
    assert [each.kind for each in app.events(parent)] == ["queued", "started", "crashed"]
    assert len(app.runs()) == 1
