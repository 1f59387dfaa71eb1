"""Coalescing beside callers' open transactions on PostgreSQL: none waits, and nothing is lost."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import timedelta

import pytest
import sqlalchemy as sa
from jobshape import App
from jobshape._queue.rules.leases import Renewal
from jobshape._queue.rules.lifecycle import Outcome
from jobshape._queue.store import Report
from jobshape._queue.store.claiming import claims
from support.counting import check_counts
from support.projects import closed
from support.runs import LEASE, Hand, eventually, working

LEVELS = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"]
each_level = pytest.mark.parametrize("level", LEVELS)
each_mode = pytest.mark.parametrize("mode", ["waiting", "live"])


class Scene:
    """An App with a job that coalesces, and callers that fail if they wait for a lock."""

    def __init__(self, app, job, stack):
        self.app, self.job, self._stack = app, job, stack
        self.pool = stack.enter_context(ThreadPoolExecutor(4))
        app.migrate(job)

    def begin(self, level="READ COMMITTED", lock_timeout="2s"):
        connection = self._stack.enter_context(self.app.engine.connect())
        connection.execution_options(isolation_level=level)
        connection.execute(sa.select(sa.func.set_config("lock_timeout", lock_timeout, True)))
        return connection

    def ask(self, key, to="x", connection=None, **options):
        request = self.job, {"key": key, "to": [to]}
        if connection is None:
            return self.pool.submit(self.app.enqueue, *request, **options).result(10)[0]
        return self.app.enqueue(*request, connection=connection, **options)[0]

    def pending(self):
        runs = [self.app.get(each.handle) for each in self.app.runs(status="pending")]
        return sorted((run.input.key, each.target) for run in runs for each in run.assignments)

    def is_blocked(self):
        query = "SELECT count(*) FROM pg_locks WHERE NOT granted"
        with self.app.engine.connect() as connection:
            return connection.exec_driver_sql(query).scalar()


@pytest.fixture
def mode():
    return "waiting"


@pytest.fixture
def scene(url_of, job_of, mode):
    fields = {"key": {"type": "string"}, "to": {"type": "array", "items": {"type": "string"}}}
    job = job_of(closed(fields, "key", "to"), coalesce=mode, targets="to")
    with closing(App(url_of("postgresql"))) as app:
        with ExitStack() as stack:
            yield Scene(app, job, stack)
        check_counts(app)


@each_level
@pytest.mark.parametrize("are_stored", [False, True])
def test_keys_in_opposite_orders_neither_wait_nor_fail(scene, level, are_stored):
    for key in "ab" * are_stored:
        scene.ask(key)
    one, two = scene.begin(level), scene.begin(level)
    for connection, key, to in (one, "a", "1"), (two, "b", "2"), (one, "b", "1"), (two, "a", "2"):
        scene.ask(key, to, connection)
    one.commit()
    two.commit()
    assert scene.pending() == [(key, to) for key in "ab" for to in "12" + "x" * are_stored]


@each_level
@each_mode
@pytest.mark.parametrize("to", ["x", "appended"])
@pytest.mark.parametrize("survivor", [0, 1])
def test_a_request_survives_the_rollback_of_another(scene, level, to, survivor):
    scene.ask("stored")
    both = scene.begin(level), scene.begin(level)
    results = [[scene.ask(key, to, each) for key in ("stored", "new")] for each in both]
    both[1 - survivor].rollback()
    both[survivor].commit()
    for each in results[survivor]:
        assert to in [one.target for one in scene.app.get(each.handle).assignments]


@each_level
def test_a_caller_joins_a_free_run_and_its_own(scene, level):
    stored, caller = scene.ask("a"), scene.begin(level)
    results = [scene.ask(key, to, caller) for key, to in ("ax", "ay", "bx", "bx")]
    caller.commit()
    assert [each.disposition for each in results] == ["covered", "appended", "queued", "covered"]
    assert results[0].handle == results[1].handle == stored.handle


def test_later_requests_share_one_extra_run(scene):
    scene.ask("a")
    scene.ask("a", connection=scene.begin())
    extra = scene.ask("a")
    assert extra.disposition == "queued"
    assert scene.ask("a").handle == scene.ask("a", connection=scene.begin()).handle == extra.handle


@each_level
@each_mode
def test_the_apps_own_enqueue_does_not_wait_for_a_caller(scene, level):
    scene.ask("stored")
    caller = scene.begin(level)
    for key in ("stored", "new"):
        scene.ask(key, "y", caller)
        assert scene.ask(key, "y").disposition == "queued"
    caller.rollback()
    assert scene.pending() == [("new", "y"), ("stored", "x"), ("stored", "y")]


@pytest.mark.parametrize("is_running", [False, True])
def test_the_apps_own_enqueue_waits_for_a_worker_rather_than_repeat_its_run(scene, is_running):
    first, hand = scene.ask("a"), Hand(scene.app, jobs=[scene.job])
    if is_running:
        hand.claim()
    asked = []

    @sa.event.listens_for(scene.app.engine, "commit")
    def ask_while_the_exchange_is_open(connection):
        if not asked and connection.exec_driver_sql("SELECT txid_current_if_assigned()").scalar():
            asked.append(scene.pool.submit(scene.ask, "a", "y"))
            eventually(lambda: scene.is_blocked() or asked[0].done())

    hand.claim()
    assert asked[0].result().handle == first.handle


@each_level
def test_a_joined_run_starts_only_after_the_caller_commits(scene, level):
    first, hand, caller = scene.ask("a"), Hand(scene.app, jobs=[scene.job]), scene.begin(level)
    assert scene.ask("a", connection=caller).handle == first.handle
    assert hand.claim() == {}
    caller.commit()
    assert hand.claim() == {first.handle: "x"}


@each_level
@each_mode
def test_a_run_that_ended_after_the_callers_snapshot_is_not_joined(scene, level):
    scene.ask("a")
    caller = scene.begin(level)
    Hand(scene.app, jobs=[scene.job]).attempt("delivered")
    assert scene.ask("a", connection=caller).disposition == "queued"
    caller.commit()
    assert scene.pending() == [("a", "x")]


@each_level
def test_a_request_that_committed_after_the_callers_snapshot_fails_nobody(scene, level):
    early, late = scene.begin(level), scene.begin(level)
    scene.ask("a", "1", early)
    early.commit()
    scene.ask("a", "2", late)
    late.commit()
    assert scene.pending() == [("a", "1"), ("a", "2")]


def test_a_run_that_starts_just_before_the_caller_locks_it_does_not_cover(scene):
    scene.ask("a")
    hand, caller = Hand(scene.app, jobs=[scene.job]), scene.begin()

    @sa.event.listens_for(caller, "before_cursor_execute")
    def start_it(connection, cursor, statement, *_):
        if "FOR UPDATE" in statement and not hand.held:
            assert hand.claim()

    assert scene.ask("a", connection=caller).disposition == "queued"


def test_a_caller_does_not_hold_up_a_run_that_it_did_not_join(scene):
    first, hand = scene.ask("a"), Hand(scene.app, jobs=[scene.job])
    hand.claim()
    assert scene.ask("a", connection=scene.begin()).disposition == "queued"
    hand.finish()
    assert scene.app.get(first.handle).status == "delivered"


def test_a_large_outcome_is_put_off_rather_than_wait_for_a_caller(scene):
    first, hand, caller = scene.ask("a"), Hand(scene.app, jobs=[scene.job]), scene.begin()
    hand.claim()
    scene.ask("a", "y", caller)
    report = Report(hand.held[first.handle].run, outcome=Outcome("delivered"))
    settle = claims.settle_alone, hand.capabilities, Renewal(hand.name, LEASE), report
    assert scene.pool.submit(hand.store.write, *settle).result(10) is None
    caller.commit()
    assert hand.store.write(*settle) == report.outcome


@pytest.mark.parametrize("end", ["commit", "rollback"])
def test_an_idempotency_key_still_waits_and_holds_up_no_other_request(scene, end):
    caller = scene.begin()
    first = scene.ask("a", connection=caller, idempotency_key="k")
    repeat = scene.pool.submit(scene.ask, "a", idempotency_key="k")
    eventually(scene.is_blocked)
    other = scene.ask("a")
    getattr(caller, end)()
    assert repeat.result().handle == (first if end == "commit" else other).handle


@pytest.mark.slow
@each_level
def test_a_handler_sees_each_committed_change_under_load(scene, level):
    app, seen, committed = scene.app, set(), set()
    with app.engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE edits (key text, target text, n int)")

    @app.handler(scene.job)
    def read(input, ctx):
        query = sa.text("SELECT * FROM edits WHERE key = :key AND target = :target")
        with app.engine.connect() as connection:
            seen.update(
                map(tuple, connection.execute(query, {"key": input.key, "target": ctx.target}))
            )

    def edit(n):
        chance = random.Random(n)
        edits = [(key, chance.choice("xy"), n) for key in chance.sample("abc", 3)]
        with app.engine.connect().execution_options(isolation_level=level) as connection:
            for each in edits:
                connection.exec_driver_sql("INSERT INTO edits VALUES (%s, %s, %s)", each)
                scene.ask(*each[:2], connection, debounce=timedelta(0))
            if chance.random() < 0.7:
                connection.commit()
                committed.update(edits)

    with working(app):
        list(scene.pool.map(edit, range(40)))
        eventually(lambda: not list(app.runs(status=["pending", "running"])))
    assert seen == committed
