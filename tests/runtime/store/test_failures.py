"""An operator finds failures, sees why runs wait, and marks what has been dealt with."""

import os
from datetime import UTC, datetime, timedelta

import pytest
from jobshape import ALL_SCOPES
from jobshape._queue.rules.lifecycle import Outcome
from jobshape._queue.store.claiming import leases
from jobshape._queue.store.queue import control
from jobshape.testing import advance_clock
from support.runs import HOUR, LEASE, Hand, ask, kinds, reap, scan

from generated.jobs import harvest, scan_page, translate


def fail(app, hand, error, **options):
    handle = reap(app, f"s{os.urandom(4).hex()}", **options)
    hand.claim()
    hand.finish("failed", error)
    return handle


def handles(page):
    return {each.handle for each in page}


def test_failures_are_grouped_and_a_group_selects_exactly_its_runs(app):
    hand = Hand(app)
    slow = [fail(app, hand, f"TimeoutError: no reply from 'h{n}' in {n}.5 s") for n in range(3)]
    denied = fail(app, hand, "PermissionError: denied")
    theirs = fail(app, hand, "TimeoutError: no reply from 'x' in 9 s", scope="theirs")
    fanned = ask(app, "de", "fr", "es")
    hand.attempt("failed", "delivered", "failed")

    first, *rest = app.failures()
    assert (first.job, first.runs, first.targets, first.handle) == ("harvest", 3, 3, slow[-1])
    assert first.error == "TimeoutError: no reply from '…' in … s"
    assert first.last_at == app.get(slow[-1]).ended_at
    assert {(g.handle, g.runs, g.targets) for g in rest} == {(denied, 1, 1), (fanned, 1, 2)}
    assert app.failures(limit=1) == [first]
    assert handles(app.runs(error=first.key)) == set(slow)
    assert handles(app.runs(error=first.key, scope=ALL_SCOPES)) == {*slow, theirs}
    [group] = app.failures(job=translate)
    assert [each.target for each in app.list(error=group.key)] == ["de", "es"]
    assert app.run_counts(error=group.key)["failed"] == 1
    assert app.runs(error="0" * 16).items == []
    assert {app.get(each.handle).retry_of for each in app.retry(error=first.key)} == set(slow)
    assert handles(app.failures(unresolved=True)) == {denied, fanned}


def test_a_dismissed_run_keeps_its_ending_and_only_its_handle_retries_it(app):
    hand = Hand(app)
    kept, dismissed = fail(app, hand, "a"), fail(app, hand, "b")
    delivered = reap(app, "c")
    hand.attempt("delivered")
    waiting = reap(app, "d", debounce=HOUR)
    events, feed = app.events(dismissed), app.feed().items

    assert app.dismiss(dismissed, scope="theirs") == []
    assert app.dismiss(dismissed, dry_run=True) == [dismissed]
    assert app.dismiss([dismissed, delivered, waiting]) == [dismissed]
    assert app.dismiss(dismissed) == []
    run = app.get(dismissed)
    assert (run.status, run.dismissed, run.can_retry) == ("failed", True, True)
    assert (app.events(dismissed), app.feed().items) == (events, feed)
    assert app.news({dismissed: events[-1].sequence})[dismissed].events == ()
    assert {each.handle for each in app.list() if each.dismissed} == {dismissed}
    assert handles(app.runs(unresolved=True)) == {kept}
    assert handles(app.runs(unresolved=False)) == {dismissed, delivered, waiting}

    [retry] = app.retry(status="failed")
    assert app.runs(handle=kept).items[0].retried_as == retry.handle
    assert not app.get(kept).can_retry
    assert app.dismiss(job=harvest) == []
    assert app.get(app.retry(dismissed)[0].handle).retry_of == dismissed
    with pytest.raises(TypeError, match="either handles"):
        app.dismiss()


def test_a_run_dismissed_after_a_bulk_retry_found_it_is_not_retried(app, monkeypatch):
    handle, find = fail(app, Hand(app), "a"), control.find
    write = app._store.database.write

    def dismiss_first(*given):
        monkeypatch.undo()
        app.dismiss(handle)
        return write(*given)

    def found(*given):
        monkeypatch.setattr(app._store.database, "write", dismiss_first)
        return find(*given)

    monkeypatch.setattr(control, "find", found)
    assert app.retry(status="failed") == []
    assert app.get(handle).dismissed


def test_runs_are_selected_by_time_and_by_the_end_of_their_handle(app):
    hand, start = Hand(app), app.summary().at
    early = fail(app, hand, "a")
    late = reap(app, "b")
    hand.claim()
    waiting = reap(app, "c", debounce=9 * HOUR)
    advance_clock(app, 2 * HOUR)
    hand.finish()
    assert handles(app.runs(since=start + HOUR)) == {late}
    assert handles(app.list(until=start + HOUR)) == {early, waiting}
    for given in (late, late[-8:], f" …{late[-8:].upper()}"):
        assert handles(app.runs(handle=given)) == {late}
    assert app.runs(handle=late[-8:], scope="theirs").items == []

    counted = app.endings(since=start - timedelta(seconds=1), buckets=2)
    assert [{k: n for k, n in each.items() if n} for each in counted["harvest"]] == [
        {"failed": 1},
        {"delivered": 1},
    ]
    assert app.endings(since=start, buckets=2, scope="theirs") == {}


@pytest.mark.parametrize(
    "only",
    [
        {"handle": "%"},
        {"handle": ""},
        {"error": "boom"},
        {"since": datetime(2027, 1, 1)},
        {"until": datetime.fromisoformat("0001-01-01T00:00+10:00")},
    ],
)
def test_a_bad_filter_is_named_in_its_error(memory, only):
    with pytest.raises(ValueError, match=f"{next(iter(only))} should be"):
        memory.cancel(**only)


def test_a_pending_run_says_why_it_waits(app):
    def waiting(handle):
        [listed], [entry] = app.runs(handle=handle), app.list(handle=handle)
        found = {listed.waiting, entry.waiting, app.news({handle: 0})[handle].waiting}
        assert found == {app.get(handle).waiting}
        return found.pop()

    first = reap(app, "a")
    assert waiting(first) == "no worker"
    limits = {"harvest": 1, "scan_page": None}
    app._store.write(
        leases.open_lease, "host:7:x", LEASE, (), app._catalog.all_digests(), limits, 4
    )
    assert waiting(first) is None
    assert waiting(reap(app, "b", debounce=HOUR)) == "delayed"
    assert waiting(reap(app, "c", after=first)) == "predecessors"
    app.pause(harvest)
    assert waiting(first) == "paused"
    app.resume(harvest)
    hand = Hand(app, jobs=[harvest, scan_page])
    scans = [scan(app) for _ in range(3)]
    assert len(hand.claim(3)) == 3
    assert [waiting(each) for each in (first, scans[2], scan(app, "b"))] == [None, "limit", None]
    assert waiting(reap(app, "d")) == "limit"
    advance_clock(app, 2 * LEASE)
    assert (waiting(scans[2]), app.workers()) == ("no worker", [])


def test_cancelling_a_running_target_is_logged_and_is_not_an_ending(app):
    hand, handle = Hand(app), reap(app)
    hand.claim()
    assert not app.get(handle).cancelling
    assert (app.cancel(handle), app.cancel(handle)) == ([handle], [])
    run = app.get(handle)
    assert (run.assignments[0].status, run.cancelling) == ("running", True)
    assert app.runs().items[0].cancelling
    hand.finish()
    assert kinds(app, handle) == ["queued", "started", "cancelling", "delivered"]
    assert not app.get(handle).cancelling


def test_a_lost_attempts_progress_is_cleared_and_news_has_the_due_time(app):
    hand, handle = Hand(app), reap(app)
    hand.claim()
    hand.exchange(columns={"progress": {"done": 1}})
    assert app.get(handle).assignments[0].progress.done == 1
    advance_clock(app, 2 * LEASE)
    assert Hand(app, "other").reclaim() == [handle]
    assert app.get(handle).assignments[0].progress is None

    later = datetime(2100, 1, 1, tzinfo=UTC)
    delayed = reap(app, "b", run_at=later)
    assert app.news({delayed: 0})[delayed].run_at == later
    app.run_now(delayed)
    assert app.news({delayed: 0})[delayed].run_at < later


def test_a_group_of_many_distinct_errors_is_selected_whole(open_app):
    app = open_app()
    hand, made = Hand(app), app.enqueue_many(harvest, [{"source": f"s{n}"} for n in range(602)])
    other, *group = hand.claim(len(made))
    outcomes = {handle: Outcome("failed", f'no "\\{n}", é') for n, handle in enumerate(group)}
    hand.exchange(outcomes=outcomes | {other: Outcome("failed", "other")})
    key = app.failures()[0].key
    assert app.run_counts(error=key)["failed"] == 601
    assert set(app.dismiss(error=key)) == set(group)


def test_the_worker_of_every_back_end_prunes(app):
    app._keep = HOUR
    app.handler(harvest)(lambda job, ctx: None)
    old = reap(app, scope="theirs")
    app.cancel(old, scope="theirs")
    advance_clock(app, 2 * HOUR)
    recent = reap(app)
    app.work(until_idle=True)
    assert handles(app.runs(scope=ALL_SCOPES)) == {recent}
