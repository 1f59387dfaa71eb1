"""`x-job.rate`: no window has more starts than the limit, and the room that there is gets used."""

import threading
import time
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa
import time_machine
from jobshape import App, testing
from jobshape._queue.rules.lifecycle import Outcome
from jobshape._queue.store.admission import rate
from jobshape._queue.store.claiming import claims
from jobshape._queue.store.db.tables import events, runs, starts, workers
from jobshape._queue.store.queue import inputs
from jobshape._queue.store.waiting import parking
from jobshape._queue.worker.config import POLL_SECONDS
from jobshape._queue.worker.worker import Worker
from jobshape.model import Concurrency, Rate
from jobshape.testing import advance_clock
from support.counting import note_work
from support.projects import closed
from support.runs import HOUR, LEASE, Hand, eventually, reap, request, working
from support.x_types import DECIMAL, TIME, TIMEDELTA

from generated.jobs import harvest, scan_page, translate

ID, MOMENT = "6f1c2a9e-3b7d-4c58-9a10-52e4d8b7c3f1", {"type": "string", "format": "date-time"}


def rated(limit=2, seconds=3600, by=("document_id",), concurrency=None):
    options = Rate(by=by, limit=limit, seconds=seconds)
    return replace(scan_page, rate=options, concurrency=concurrency)


def hand_for(app, job, name="hand", **policy):
    return Hand(app, name, [app._store.catalog.register(job)], **policy)


def add(app, job, number=1, document="a", page=1, **options):
    pages = [{"document_id": document, "page": page}] * number
    return [each.handle for [each] in app.enqueue_many(job, pages, **options)]


def claim(hand, slots=10):
    """Claim twice, since on Celery a run that is unparked needs a new message first."""
    return [*hand.claim(slots), *hand.claim(slots)]


def deliver(hand):
    hand.exchange(outcomes=dict.fromkeys(hand.held, Outcome("delivered")))


def test_each_key_of_each_scope_has_a_window_that_slides_for_all_workers(app):
    job = rated()
    one, two = hand_for(app, job, "one"), hand_for(app, job, "two")
    first = add(app, job)
    assert claim(one) == first
    advance_clock(app, HOUR / 2)
    waiting, others = add(app, job, 4), add(app, job, document="b") + add(app, job, scope="x")
    assert set(claim(two)) == {waiting[0], *others}
    for handle, hand in zip(waiting[1:], (one, two, one), strict=True):
        deliver(hand)
        assert claim(hand) == []
        assert not app._store.has_due(hand.capabilities)
        advance_clock(app, HOUR / 2)
        assert app._store.has_due(hand.capabilities)
        assert claim(hand) == [handle]


@pytest.mark.parametrize("how", ["error", "deferred", "crash", "target"])
def test_every_attempt_counts(app, how):
    job = replace(translate, rate=Rate(by=(), limit=2, seconds=86_400))
    hand = hand_for(app, job)
    [each, *_] = app.enqueue(job, request("de", "fr", "it"))
    for number in range(2):
        assert claim(hand) == [each.handle]
        if how == "crash":
            app._store.write(lambda t: t.execute(sa.text("DELETE FROM jobshape_workers")))
            hand = hand_for(app, job, str(number))
            hand.reclaim()
        else:
            hand.finish("delivered" if how == "target" else how)
    assert claim(hand) == []
    advance_clock(app, LEASE)
    assert claim(hand) == [each.handle]


def test_a_waiting_run_says_why(app):
    job = rated(limit=1)
    app.handler(job)(lambda given, ctx: None)
    hand, (_, waiting) = hand_for(app, job), add(app, job, 2)
    abilities = {"max_running": {job.name: None}, "digests": list(job.digests)}
    app._store.write(lambda t: t.execute(workers.update().values(abilities)))
    claim(hand)
    assert app.get(waiting).waiting == "rate"
    assert [each.waiting for each in app.runs(status="pending")] == ["rate"]


def test_waiting_runs_keep_their_order_and_a_newcomer_comes_after_them(app):
    job = rated(limit=1)
    hand = hand_for(app, job)
    waiting = add(app, job, 3)
    assert claim(hand) == waiting[:1]
    urgent = add(app, job, priority=1)
    for expected in (*urgent, *waiting[1:]):
        deliver(hand)
        assert claim(hand) == []
        advance_clock(app, HOUR)
        add(app, job)
        assert claim(hand) == [expected]


def test_a_newcomer_does_not_take_room_that_a_parked_run_has_yet_to_be_told_of(open_app):
    app, job = open_app(), rated(limit=1)
    hand, waiting = hand_for(app, job), add(app, job, 2)
    assert claim(hand) == waiting[:1]
    advance_clock(app, HOUR)
    [newcomer] = add(app, job)
    assert hand.exchange(claims.Demand(1, [newcomer])).admitted.unavailable == {newcomer}
    assert hand.exchange(claims.Demand(1, waiting[1:])).claims


@pytest.mark.parametrize("concurrency", [None, Concurrency(by=(), limit=4)], ids=["alone", "both"])
def test_a_claim_fills_its_slots_from_behind_a_spent_key(open_app, concurrency):
    app, job = open_app(), rated(concurrency=concurrency)
    hand, hot = hand_for(app, job), add(app, job, 300)
    other = add(app, job, 2, document="b")
    assert list(hand.claim(4)) == hot[:2] + other


@pytest.mark.parametrize("concurrency", [None, Concurrency(by=(), limit=4)], ids=["alone", "both"])
def test_no_input_of_a_flood_is_read_to_reach_another_key(open_app, monkeypatch, concurrency):
    def noted(transaction, table, handles):
        read.update(handles)
        return select(transaction, table, handles)

    app, job, read, select = open_app(), rated(concurrency=concurrency), set(), inputs._select
    hand, flood = hand_for(app, job), add(app, job, 600)
    other = add(app, job, document="b")
    monkeypatch.setattr(inputs, "_select", noted)
    assert list(hand.claim(10)) == flood[:2] + other
    assert read == {*flood[:2], *other}
    deliver(hand)
    advance_clock(app, HOUR)
    assert claim(hand) == flood[2:4]


def test_a_handlers_children_beyond_the_limit_are_stored_parked(memory):
    job, page = rated(), {"document_id": "a", "page": 1}
    memory.handler(harvest)(lambda given, ctx: [ctx.enqueue(job, page) for _ in range(5)] and None)
    reap(memory)
    memory.work(until_idle=True)
    assert count_parked(memory) == 3


def test_a_run_passes_those_of_its_rate_key_that_wait_for_a_concurrency_limit(open_app):
    app, job = open_app(), rated(concurrency=Concurrency(by=("page",), limit=1))
    hand, pages = hand_for(app, job), [{"document_id": "a", "page": n} for n in [1] * 300 + [2]]
    first, *_, last = (each.handle for [each] in app.enqueue_many(job, pages))
    assert [handle for _ in range(10) for handle in claim(hand)] == [first, last]


@pytest.mark.parametrize("wait", ["delay", "predecessor"])
def test_a_flood_that_may_not_start_yet_is_not_parked(open_app, wait):
    app = open_app()
    add(app, rated(), 5, **{"debounce": HOUR} if wait == "delay" else {"after": reap(app)})
    assert count_parked(app) == 0


def test_a_claim_does_not_read_the_waiting_runs_or_the_earlier_starts(open_app, monkeypatch):
    app, job, costs = open_app(), rated(limit=20), []
    hand, work = hand_for(app, job), note_work(monkeypatch, claims, "exchange")
    for document, number in (("a", 21), ("b", 500)):
        add(app, job, number, document)
        for _ in range(22):
            hand.claim()
            deliver(hand)
        add(app, job, document=document)
        for _ in range(2):  # PostgreSQL reads a dead index entry once.
            assert not hand.claim()
        costs.append(work[-1])
    assert costs[1] <= 2 * costs[0]


def test_a_rate_and_both_other_limits_hold_together(app):
    job = rated(limit=3, by=(), concurrency=Concurrency(by=("document_id",), limit=1))
    hand = hand_for(app, job, max_running=2)
    a, b, c = (add(app, job, 2, document) for document in "abc")
    rounds = []
    for pause in (0, 0, 0, 1, 0, 0):
        advance_clock(app, pause * HOUR)
        hand.reclaim()
        rounds.append([*claim(hand), *claim(hand)])
        deliver(hand)
    assert [len(each) for each in rounds] == [2, 1, 0, 2, 1, 0]
    assert sorted(handle for each in rounds for handle in each) == sorted(a + b + c)
    assert not any(set(each) in (set(a), set(b), set(c)) for each in rounds)


@pytest.mark.parametrize(
    ("after", "later", "more"),
    [
        (rated(limit=3), 0, 1),
        (rated(limit=1), 1, 1),
        (rated(seconds=60), 0.5, 2),
        (rated(seconds=7200), 1, 0),
        (rated(by=("page",)), 0, 2),
        (replace(rated(), rate=None), 0, 4),
    ],
    ids=["raised", "lowered", "shorter", "longer", "other fields", "removed"],
)
def test_a_deploy_changes_the_rate_of_the_runs_that_wait(open_app, after, later, more):
    old, new = open_app(), open_app()
    handles = add(old, rated(), 6)
    assert claim(hand_for(old, rated(), "old")) == handles[:2]
    advance_clock(new, later * HOUR)
    hand = hand_for(new, after, "new")
    hand.reclaim()
    assert claim(hand) == handles[2 : 2 + more]


def test_a_renamed_field_keeps_its_count_of_starts(project, open_app):
    def release(field, version, **keywords):
        schema, limit = (
            closed({field: {"type": "string", **keywords}}),
            {"limit": 1, "seconds": 3600},
        )
        return project.release(schema, version=version, rate={"by": [field], **limit})

    old, new, before = open_app(), open_app(), release("shop", 1)
    old.enqueue(before, {"shop": "a"})
    assert claim(hand_for(old, before, "old"))
    new.migrate(after := release("store", 2, **{"x-renamed-from": "shop"}))
    hand, [waiting] = hand_for(new, after, "new"), new.enqueue(after, {"store": "a"})
    assert claim(hand) == []
    advance_clock(new, HOUR)
    hand.reclaim()
    assert claim(hand) == [waiting.handle]


SPELLINGS = {
    "id": ({"type": "string", "format": "uuid"}, ID, ID.upper(), ID.replace("6", "7")),
    "moment": (MOMENT, "2027-01-01T12:00:00Z", "2027-01-01T13:00:00+01:00", "2027-01-01T13:00:00Z"),
    "amount": (DECIMAL, "10", "1.000E+1", "100"),
    "wait": (TIMEDELTA, "PT90M", "PT1H30M", "PT1H"),
    "at": (TIME, "09:30", "09:30:00", "09:31"),
    "size": ({"type": "number"}, 1, 1.0, 1.5),
}


@pytest.mark.parametrize("option", ["rate", "concurrency"])
def test_a_value_has_one_key_however_it_is_spelled(open_app, job_of, option):
    limit = {"by": list(SPELLINGS), "limit": 1} | ({"seconds": 3600} if option == "rate" else {})
    app, usual = open_app(), {name: each[1] for name, each in SPELLINGS.items()}
    job = job_of(closed({name: each[0] for name, each in SPELLINGS.items()}), **{option: limit})
    same, others = ([usual | {name: each[n]} for name, each in SPELLINGS.items()] for n in (2, 3))
    handles = [each.handle for [each] in app.enqueue_many(job, [{}, usual, *others, *same])]
    assert claim(hand_for(app, job), 20) == handles[: -len(same)]


def test_reviews_leave_a_backlog_parked_while_enough_runs_are_queued_before_it(app, monkeypatch):
    monkeypatch.setattr(parking, "BATCH", 10)
    job = rated(limit=10)
    hand, handles = hand_for(app, job), add(app, job, 60)
    for _ in range(4):
        hand.claim(20)
    deliver(hand)
    advance_clock(app, HOUR)
    for _ in range(6):  # The worker has no free slot.
        hand.reclaim()
    assert count_parked(app) == 30  # The end of the window unparked ten, and one review ten more.
    assert claim(hand) == handles[10:20]


def count_parked(app):
    return app._store.read(lambda t: t.execute(sa.select(sa.func.count(runs.c.parked))).scalar())


def test_a_cancelled_runs_place_goes_to_the_next(app):
    job = rated(limit=1)
    hand, handles = hand_for(app, job), add(app, job, 3)
    claim(hand)
    advance_clock(app, HOUR)
    hand.reclaim()
    app.cancel(handles[1])
    hand.reclaim()
    assert claim(hand) == handles[2:]


def test_a_place_that_is_freed_during_an_older_exchange_is_not_lost(open_app):
    app, job = open_app(), rated(limit=1)
    hand, handles = hand_for(app, job), add(app, job, 2)
    claim(hand)
    advance_clock(app, HOUR)
    app._store.write(rate.end_windows)
    app._store.database.advance_clock(-HOUR / 2)  # To this exchange, the window is still full.
    assert not hand.claim()
    advance_clock(app, HOUR / 2)
    assert list(hand.claim()) == handles[1:]


def test_a_clock_that_is_set_back_costs_one_window(open_app):
    app, job = open_app(), rated()
    hand, handles = hand_for(app, job), add(app, job, 4)
    app._store.database.advance_clock(10 * HOUR)
    assert claim(hand) == handles[:2]
    app._store.database.advance_clock(-10 * HOUR)
    hand.reclaim()
    assert claim(hand) == []
    advance_clock(app, HOUR)
    assert claim(hand) == handles[2:4]


def test_a_key_goes_on_while_an_open_transaction_holds_its_first_waiting_run(url_of):
    with closing(App(url_of("postgresql"))) as app, app.engine.connect() as connection:
        job = rated(limit=1)
        hand, handles = hand_for(app, job), [*add(app, job, 2), *add(app, job)]
        claim(hand)
        reap(app, after=handles[1], connection=connection)
        advance_clock(app, HOUR)
        assert claim(hand) == handles[2:]


def test_a_worker_that_finds_a_key_locked_touches_none_of_its_runs_and_comes_back(url_of):
    def try_while_locked(transaction):
        key = transaction.execute(sa.select(sa.func.max(runs.c.parked))).scalar()
        assert parking.try_lock(transaction, [key])
        assert not hand.exchange(claims.Demand(10), reclaim=True).claims
        assert transaction.execute(sa.select(sa.func.count(runs.c.parked))).scalar() == 3

    with closing(App(url_of("postgresql"))) as old, closing(App(old.engine)) as app:
        handles = add(old, rated(limit=1), 4)
        claim(hand_for(old, rated(limit=1), "old"))
        hand = hand_for(app, rated(limit=3))
        app._store.write(try_while_locked)
        assert app._store.look_at(hand.capabilities) < time.monotonic() + 1
        assert list(hand.claim(10)) == handles[1:3]


def test_workers_delete_the_log_of_starts_soon_after_its_window(app):
    def logged():
        return app._store.read(lambda t: len(t.execute(starts.select()).all()))

    job = rated()
    hand = hand_for(app, job)
    add(app, job), add(app, job, document="b")
    claim(hand)
    for wait in (HOUR, rate._KEPT_FOR):
        assert logged() == 2
        advance_clock(app, wait)
        hand.reclaim()
    assert logged() == 0


def test_drain_does_not_wait_for_a_rate(memory):
    job = rated(limit=1)
    memory.handler(job)(lambda given, ctx: {"page": 1, "text": ""})
    add(memory, job, 4)
    claim(hand := hand_for(memory, job))
    deliver(hand)
    testing.drain(memory)
    assert memory.counts()["delivered"] == 4


def test_drain_runs_a_handlers_flood_of_rated_children_under_a_frozen_clock(memory):
    job, pages = rated(limit=1), [{"document_id": "a", "page": 1}] * 4
    memory.handler(job)(lambda given, ctx: {"page": 1, "text": ""})
    memory.handler(harvest)(lambda given, ctx: [ctx.enqueue(job, e) for e in pages] and None)
    with time_machine.travel(datetime.now(UTC), tick=False):
        reap(memory)
        testing.drain(memory)
    assert memory.counts()["delivered"] == 5


def start_times(app):
    query = sa.select(events.c.at)
    query = query.where(events.c.kind == "started").order_by(events.c.at)
    return app._store.read(lambda t: t.execute(query).scalars().all())


@pytest.mark.slow
def test_real_workers_keep_the_rate_together_and_count_retries(app, backend):
    def handler(given, ctx):
        if ctx.attempt == 1:
            raise ValueError("try again")
        return {"page": 1, "text": ""}

    job, window = rated(limit=5, seconds=0.2), timedelta(seconds=0.2)
    apps = [app, *(App(app.engine) for _ in range(2 * (backend in ("sqlite", "postgresql"))))]
    for each in apps:
        each.handler(job, backoff=timedelta(0))(handler)
    add(app, job, 15)
    threads = [threading.Thread(target=each.work, kwargs={"until_idle": True}) for each in apps]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(120)
    times = start_times(app)
    assert (app.counts()["delivered"], len(times)) == (15, 30)
    assert min(later - earlier for earlier, later in zip(times, times[5:], strict=False)) >= window


def test_a_worker_looks_again_when_the_window_has_room(open_app):
    app, job = open_app(), rated(limit=1)
    hand = hand_for(app, job)
    add(app, job)
    began = time.monotonic()
    hand.claim(10)
    assert began + 3600 <= app._store.look_at(hand.capabilities) <= time.monotonic() + 3660


@pytest.mark.slow
def test_until_idle_waits_out_a_long_window_at_the_pace_of_any_idle_worker(memory, monkeypatch):
    job, waits, collect = rated(limit=1), [], Worker._collect
    monkeypatch.setattr(Worker, "_collect", lambda self, n: waits.append(n) or collect(self, n))
    memory.handler(job)(lambda given, ctx: {"page": 1, "text": ""})
    add(memory, job, 2)
    with working(memory, until_idle=True) as thread:
        eventually(lambda: memory.counts()["delivered"])
        waits.clear()
        eventually(lambda: waits.count(POLL_SECONDS) > 1, 10)
        advance_clock(memory, HOUR)
        thread.join(30)
        assert memory.counts()["delivered"] == 2
