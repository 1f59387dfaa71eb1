"""Limits, deploys, floods and open transactions neither slow a claim down nor reorder it."""

from contextlib import closing, contextmanager
from dataclasses import replace

import pytest
import sqlalchemy as sa
from jobshape import App
from jobshape._queue.rules.lifecycle import Outcome
from jobshape._queue.store import Demand
from jobshape._queue.store.admission import admission
from jobshape._queue.store.claiming import claims
from jobshape._queue.store.db.tables import runs
from jobshape._queue.store.waiting import parking
from jobshape.model import Concurrency
from jobshape.testing import advance_clock
from support.counting import note_work
from support.runs import HOUR, Hand, reap, scan

from generated.jobs import harvest, scan_page

PAGE = {"document_id": "a", "page": 1}


def limited(limit, by=("document_id",)):
    return replace(scan_page, concurrency=limit and Concurrency(by=by, limit=limit))


def hand_for(app, job, name="hand"):
    return Hand(app, name, [app._catalog.register(job)])


def turn_over(hand, slots=10, **options):
    """Deliver the held runs and claim more in one exchange, and return how many started."""
    outcomes = dict.fromkeys(hand.held, Outcome("delivered"))
    return len(hand.exchange(Demand(slots), outcomes, **options).claims)


@contextmanager
def statements(app):
    """Yield a list that gets each statement about runs or locks."""

    def note(connection, cursor, sql, *_):
        if "jobshape_runs" in sql or "advisory" in sql:
            sent.append(sql)

    sent = []
    sa.event.listen(app.engine, "before_cursor_execute", note)
    yield sent
    sa.event.remove(app.engine, "before_cursor_execute", note)


@pytest.mark.parametrize("scope", ["", "shop"])
def test_a_backlog_in_one_scope_is_claimed_with_one_statement(open_app, monkeypatch, scope):
    def note_statements(*arguments):
        with statements(app) as noted:
            admitted = plain(*arguments)
        sent.append(len(noted))
        return admitted

    monkeypatch.setattr(admission, "_LATE_WHILE_BUSY", HOUR)
    app, plain, sent = open_app(), admission.Admission.next, []
    hand = Hand(app)
    app.enqueue_many(harvest, [{"source": "a"}] * 50, scope=scope)
    monkeypatch.setattr(admission.Admission, "next", note_statements)
    assert [turn_over(hand) for _ in range(3)] == [10] * 3
    assert sent[1:] == [1, 1]
    app.pause(harvest)
    assert not turn_over(hand)


def test_a_busy_worker_starts_an_urgent_run_as_soon_as_its_delay_ends(open_app, monkeypatch):
    monkeypatch.setattr(admission, "_LATE_WHILE_BUSY", 3 * HOUR)
    app = open_app()
    hand, urgent = Hand(app), reap(app, priority=1, debounce=HOUR)
    app.enqueue_many(harvest, [{"source": "a"}] * 30)
    assert urgent not in hand.claim(10)
    advance_clock(app, HOUR)
    assert list(hand.claim()) == [urgent]


@pytest.mark.slow
def test_a_limit_that_is_never_reached_costs_the_same_whatever_waits(open_app, monkeypatch):
    costs, work = [], note_work(monkeypatch, claims, "exchange")
    for limit in (100, 200):
        app, job = open_app(), limited(limit, by=())
        hand = hand_for(app, job, str(limit))
        for tenant in range(12):
            app.enqueue_many(job, [PAGE] * 120, scope=f"{limit} {tenant}", priority=limit)
        work.clear()
        assert [turn_over(hand) for _ in range(5)] == [10] * 5
        costs.append(sum(work))
        turn_over(hand, 0)
    assert costs[0] <= 1.3 * costs[1]
    assert costs[0] < (100_000 if app.engine.name == "sqlite" else 2500)


@pytest.mark.slow
@pytest.mark.parametrize(
    "after", [limited(5), limited(4, by=("page",)), limited(None)], ids=["limit", "by", "none"]
)
def test_old_and_new_workers_do_not_rewrite_each_others_backlog(open_app, monkeypatch, after):
    def drain_some(first, second):
        work.clear()
        started = sum(turn_over(first) + turn_over(second) for _ in range(5))
        return sum(work) / started

    apps, work = [open_app() for _ in range(3)], note_work(monkeypatch, claims, "exchange")
    jobs = limited(4), limited(4), after
    old, same, new = map(hand_for, apps, jobs, ("old", "same", "new"))
    apps[0].enqueue_many(jobs[0], [PAGE] * 1500)
    drain_some(old, same)
    before = drain_some(old, same)
    turn_over(same, 0)
    drain_some(new, old)
    assert drain_some(new, old) <= 2 * before


def with_idle_handlers(app, name, number, **policy):
    hand = Hand(app, name, [harvest], **policy)
    for each in range(number):
        job = app._catalog.register(replace(harvest, name=f"idle_{each}"))
        hand.capabilities.policies[job.name] = hand.capabilities.policies[harvest.name]
    return hand


def test_idle_handlers_with_max_running_cost_no_statements(open_app):
    app, sent = open_app(), []
    app.enqueue_many(harvest, [{"source": "a"}] * 60)
    for number in (0, 100):
        hand = with_idle_handlers(app, str(number), number, max_running=5)
        turn_over(hand)
        with statements(app) as noted:
            assert [turn_over(hand) for _ in range(3)] == [5] * 3
        turn_over(hand, 0)
        sent.append(len(noted))
    assert sent[1] == sent[0]


def test_an_idle_worker_sends_no_more_statements_for_having_limits(open_app):
    app, sent = open_app(), []
    for most in (None, 5):
        hand = with_idle_handlers(app, str(most), 200, max_running=most)
        with statements(app) as noted:
            assert not app._store.has_due(hand.capabilities)
            assert not turn_over(hand, reclaim=True)
        sent.append(len(noted))
    assert sent[1] == sent[0]


@pytest.mark.slow
def test_a_flood_that_falls_due_first_delays_no_urgent_run_and_no_other_scope(open_app):
    app = open_app()
    hand, due = Hand(app), app._store.now() + HOUR
    app.enqueue_many(harvest, [{"source": "a"}] * 5100, run_at=due)
    urgent = reap(app, priority=100, run_at=due + HOUR / 3_600_000)
    other = reap(app, scope="other", run_at=due + HOUR / 3_600_000)
    advance_clock(app, 2 * HOUR)
    assert list(hand.claim(3))[:2] == [urgent, other]


@pytest.mark.parametrize("is_parked", [False, True])
def test_a_key_goes_on_while_an_open_transaction_holds_its_first_run(url_of, is_parked):
    with closing(App(url_of("postgresql"))) as app, app.engine.connect() as connection:
        job = limited(1)
        hand = hand_for(app, job)
        if is_parked:
            app.enqueue(job, PAGE)
        first, *others = (each.handle for [each] in app.enqueue_many(job, [PAGE] * 4))
        if is_parked:
            assert turn_over(hand) == 1
        reap(app, after=first, connection=connection)
        for handle in others[:2]:
            turn_over(hand)
            assert list(hand.held) == [handle]
        connection.commit()
        for handle in (first, others[2]):
            turn_over(hand)
            assert list(hand.held) == [handle]


def test_a_run_that_another_worker_is_claiming_keeps_its_place_in_its_key(url_of):
    with closing(App(url_of("postgresql"))) as app, app.engine.connect() as connection:
        hand, first = hand_for(app, limited(1)), sa.func.min(runs.c.id).select().scalar_subquery()
        handles = [each.handle for [each] in app.enqueue_many(limited(1), [PAGE] * 2)]
        connection.execute(
            parking.for_claim(runs.select().where(runs.c.id == first.correlate(None)))
        )
        assert not hand.claim(2)
        connection.rollback()
        assert list(hand.claim(2)) == handles[:1]


def test_locked_runs_of_many_scopes_and_priorities_hide_no_other_run(url_of):
    with closing(App(url_of("postgresql"))) as app, app.engine.connect() as connection:
        hand = Hand(app, jobs=[harvest, scan_page])
        for number in range(30):
            reap(app, scope=str(number), priority=1 + number % 2)
        connection.exec_driver_sql("SELECT 1 FROM jobshape_runs FOR UPDATE")
        free = [reap(app, priority=1), scan(app)]
        assert list(hand.claim(2)) == free


@pytest.mark.parametrize("change", ["nothing", "another scope", "a pause"])
def test_a_claim_costs_the_same_however_long_a_backlog_is(open_app, monkeypatch, change):
    app, costs, work = open_app(), [], note_work(monkeypatch, claims, "exchange")
    for number in (30, 1000):
        app.enqueue_many(harvest, [{"source": "a"}] * number, scope="shop")
        hand = Hand(app, str(number))
        hand.claim(5)
        if change == "another scope":
            reap(app)
        elif change == "a pause":
            app.pause(harvest)
        hand.claim(5)
        costs.append(work[-1])
        app.resume(harvest)
    assert costs[1] <= 1.5 * costs[0]
