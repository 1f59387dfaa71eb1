"""A filter selects exactly what it names: under concurrency, at any length, and when pruning."""

import random
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from uuid import UUID

import pytest
import sqlalchemy as sa
from jobshape import ALL_SCOPES, App
from jobshape._job import IMPORTED
from jobshape._queue.store.claiming import claims
from jobshape._queue.store.db import membership
from jobshape.testing import advance_clock
from support.projects import closed
from support.runs import HOUR, Hand, ask, eventually, reap, request

from generated.jobs import harvest, translate

NOW = timedelta(0)


@pytest.fixture
def app(open_app):
    return open_app()


@pytest.fixture
def before_locking(app, monkeypatch):
    """Runs a function between a filter's search and its first write."""

    def arrange(function):
        database = app._store.database

        def write(work):
            monkeypatch.undo()
            function()
            return database.write(work)

        monkeypatch.setattr(database, "write", write)

    return arrange


@pytest.mark.parametrize("only", [{"status": "pending"}, {"run_status": "pending"}])
def test_cancel_spares_a_run_that_started_after_it_was_found(app, before_locking, only):
    started, waiting, hand = reap(app), reap(app), Hand(app)
    before_locking(hand.claim)
    assert app.cancel(**only) == [waiting]
    hand.finish()
    assert app.get(started).status == "delivered"


def test_cancel_sees_a_claim_that_commits_while_it_waits_for_the_lock(url_of, monkeypatch):
    app, is_claimed = App(url_of("postgresql")), threading.Event()
    started, waiting, hand = reap(app), reap(app), Hand(app)
    blocked = sa.text(
        "SELECT count(*) FROM pg_locks WHERE NOT granted"
        " AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"
    )

    exchange = claims.exchange

    def claim_slowly(transaction, *arguments):
        result = exchange(transaction, *arguments)
        is_claimed.set()
        eventually(lambda: transaction.execute(blocked).scalar())
        return result

    monkeypatch.setattr(claims, "exchange", claim_slowly)

    with ThreadPoolExecutor(1) as pool:
        claiming = pool.submit(hand.claim)
        assert is_claimed.wait(30)
        assert app.cancel(status="pending") == [waiting]
        claiming.result()
    assert app.get(started).status == "running"
    app.close()


def test_retry_leaves_out_a_run_that_was_retried_after_it_was_found(app, before_locking):
    [handle] = app.cancel(reap(app))
    before_locking(lambda: app.retry(handle))
    assert app.retry(status="cancelled") == []


def test_cancel_tests_an_input_again_if_it_changed_after_it_was_found(app, before_locking):
    grown = ask(app, "de")
    same = app.enqueue(translate, request("de", document_id="2"))[0].handle
    before_locking(lambda: ask(app, "fr"))
    is_short = sa.func.length(sa.cast(translate.storage.table.c.target_locales, sa.Text)) < 8
    assert app.cancel(job=translate, where=is_short) == [same]
    assert app.get(grown).status == "pending"


def with_history(app, **schedules):
    """Gives each schedule a cancelled run and a skipped tick."""
    for name, (job, scope) in schedules.items():
        given = {"source": "a"} if job is harvest else request("de")
        app.schedule(name, job, given, every=HOUR, scope=scope)
    for _ in range(2):
        advance_clock(app, HOUR)
        app.work(until_idle=True)
    app.cancel(status="pending", scope=ALL_SCOPES)


@pytest.mark.parametrize(
    ("only", "pruned"),
    [
        ({"job": harvest, "scope": "x"}, "a"),
        ({"job": "harvest", "scope": ALL_SCOPES}, "ab"),
        ({"scope": "x"}, "ac"),
        ({}, "b"),
        ({"scope": ALL_SCOPES}, "abc"),
    ],
)
def test_prune_deletes_only_the_schedule_history_that_it_names(app, only, pruned):
    with_history(app, a=(harvest, "x"), b=(harvest, ""), c=(translate, "x"))
    before = {name: app.ticks(name) for name in "abc"}
    app.prune(NOW, **only)
    assert all(before.values())
    assert {name: app.ticks(name) for name in "abc"} == before | {name: [] for name in pruned}


def test_the_history_of_a_schedule_that_moved_goes_with_its_runs_or_with_it(app, open_app):
    with_history(app, s=(harvest, "x"))
    moved = open_app()
    advance_clock(moved, 2 * HOUR)
    moved.schedule("s", translate, request("de"), every=HOUR, scope="y")
    for _ in range(2):
        advance_clock(moved, HOUR)
        moved.work(until_idle=True)
    moved.cancel(status="pending", scope="y")
    moved.prune(NOW, job=harvest, scope="x")
    assert [each.outcome for each in moved.ticks("s")] == ["skipped", "fired"]
    moved.prune(NOW, job=translate, scope="y")
    assert moved.ticks("s") == []


def test_the_history_of_a_schedule_of_unknown_job_needs_a_prune_of_everything(app):
    with_history(app, s=(harvest, ""))
    with app.engine.begin() as connection:
        connection.execute(sa.text("UPDATE jobshape_schedules SET job = NULL, scope = NULL"))
    app.prune(NOW, job=harvest)
    assert [each.outcome for each in app.ticks("s")] == ["skipped"]
    app.prune(NOW, scope=ALL_SCOPES)
    assert app.ticks("s") == []


START = datetime(2031, 1, 1, tzinfo=UTC)
KINDS = {
    "text": ({"type": "string"}, lambda n: f"{n} \"\\{{,}}' %s :a \u00e9\U0001f600"),
    "integer": ({"type": "integer"}, lambda n: 2**62 + n),
    "wide": ({"type": "integer", "maximum": 10**40}, lambda n: 10**30 + n),
    "number": ({"type": "number"}, lambda n: n / 7),
    "flag": ({"type": "boolean"}, lambda n: n > 0),
    "moment": ({"type": "string", "format": "date-time"}, lambda n: START + n * HOUR / 7),
    "day": ({"type": "string", "format": "date"}, lambda n: date.fromordinal(n + 1)),
    "uuid": ({"type": "string", "format": "uuid"}, lambda n: UUID(int=n)),
    "mixed": ({"type": ["string", "integer"]}, lambda n: n if n % 2 else str(n)),
}


def test_a_long_list_matches_as_a_short_one_does_in_every_kind_of_column(app, job_of):
    job = job_of(closed({name: schema for name, (schema, _) in KINDS.items()}))
    rows = [{name: value(n) for name, (_, value) in KINDS.items()} for n in (0, 1, 500)]
    outside, *inside, absent = (each.handle for [each] in app.enqueue_many(job, [*rows, {}]))

    def found(where):
        return {each.handle for each in app.list(job=job, where=where)}

    for name, (_, value) in KINDS.items():
        values = [value(n) for n in range(1, 2 * membership.MAX_PLAIN_VALUES)]
        assert found({name: values}) == set(inside), name
        assert found({name: [*values, None]}) == {*inside, absent}, name
        if name != "mixed":
            column = job.storage.table.c[name]
            assert found(column.in_(values)) == found(column.in_([*values, None])) == set(inside)
            assert found(column.not_in(values)) == found(~column.in_(values)) == {outside}, name
            assert found(column.not_in([*values, None])) == set(), name


def test_a_long_list_of_numbers_matches_each_exactly(app, job_of):
    job, generator = job_of(closed({"n": {"type": "number"}})), random.Random(1)
    numbers = [struct.unpack("d", generator.randbytes(8))[0] for _ in range(800)]
    numbers = [each for each in numbers if abs(each) < 1e308]
    numbers += [0.0, 5e-324, -2.2250738585072014e-308, 1.7976931348623157e308]
    app.enqueue_many(job, [{"n": each} for each in [*numbers, 1e-323]])
    assert app.counts(job=job, where={"n": numbers})["pending"] == len(numbers)


def test_lists_may_pass_the_parameter_limit_and_reach_older_versions(app, project):
    schema = closed({"n": {"type": "integer"}})
    [old] = app.enqueue(project.release(schema), {"n": 69_999})
    job = project.release(schema, version=2)
    [new], _ = app.enqueue_many(job, [{"n": 1}, {"n": -1}])
    many = list(range(260_000))  # Debian's SQLite takes 250,000.
    assert app.counts(job=job, where=job.storage.table.c.n.in_(many))["pending"] == 1
    assert app.counts(status=["pending"] * len(many))["pending"] == 3
    handles = [new.handle, *(f"{n:032x}" for n in range(70_000))]
    assert list(app.news(dict.fromkeys(handles, 0))) == [new.handle]
    assert set(app.cancel(job=job, where={"n": many[:70_000]})) == {old.handle, new.handle}


def test_a_misspelt_job_is_an_error_that_gives_the_near_name(app):
    for call in (app.pause, app.resume):
        with pytest.raises(LookupError, match="no job 'harvst'; did you mean 'harvest'"):
            call("harvst")
        with pytest.raises(LookupError, match=r"no job 'zzz'; the jobs are: .*harvest"):
            call("zzz")
        with pytest.raises(TypeError, match="or its name"):
            call(None)
    for call in (app.cancel, app.retry, lambda job: app.prune(NOW, job=job)):
        with pytest.raises(ValueError, match="did you mean 'harvest'"):
            call(job="Harvst")
    assert app.paused() == app.cancel(job="not_used_yet") == []


def test_a_job_that_only_the_database_knows_can_be_paused_and_resumed(app, open_app, monkeypatch):
    handle = reap(app)
    with app.engine.begin() as connection:
        connection.execute(sa.text("INSERT INTO jobshape_pauses (job) VALUES ('harvst')"))
    monkeypatch.delitem(IMPORTED, "harvest")
    other = open_app()
    other.pause("harvest")
    other.resume("harvst")
    assert (other.paused(), other.cancel(job="harvest")) == (["harvest"], [handle])
