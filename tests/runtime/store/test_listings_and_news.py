"""Reading many runs at once: a listing by run, and what each follower has yet to see."""

import pytest
from jobshape import ALL_SCOPES
from jobshape._queue.store.query import reads
from support.runs import Hand, ask, reap


def test_a_runs_status_and_its_targets_are_filtered_apart(app):
    mixed, waiting = ask(app, "de", "fr"), reap(app)
    Hand(app).attempt("delivered", "degraded")
    [outline] = app.runs(run_status="degraded")
    assert [(each.target, each.status) for each in outline.targets] == [
        ("de", "delivered"),
        ("fr", "degraded"),
    ]
    assert [each.handle for each in app.runs(target_status=["delivered", "degraded"])] == [mixed]
    assert not app.runs(run_status="delivered")
    assert app.run_counts(target_status="delivered")["degraded"] == 1
    assert app.cancel(run_status="pending") == [waiting]
    with pytest.raises(ValueError, match="run_status should be"):
        app.runs(run_status="done")


def test_a_page_of_runs_ends_early_rather_than_hold_too_many_targets(app, monkeypatch):
    handles = [reap(app), reap(app), ask(app, "de", "fr", "it")]
    monkeypatch.setattr(reads, "MAX_TARGETS", 2)
    first = app.runs()
    second = app.runs(after=first.cursor)
    assert [[each.handle for each in page] for page in (first, second)] == [
        handles[2:],
        handles[1::-1],
    ]
    assert second.cursor is None


def test_news_is_what_follows_each_runs_own_place(app, two_events_at_a_time):
    ended, running, other = reap(app), ask(app, "de", "fr"), reap(app, scope="other", priority=-1)
    hand = Hand(app)
    hand.attempt("delivered")
    hand.claim()
    seen = {ended: app.events(ended)[0].sequence, running: 0, other: 0, "\0": 0}
    found = app.news(seen)
    assert {
        handle: ([e.kind for e in each.events], each.more, each.ended, bool(each.running))
        for handle, each in found.items()
    } == {
        ended: (["started", "delivered"], False, True, False),
        running: (["queued", "queued"], True, False, True),
    }
    assert found[running].running.target == "de"
    assert other in app.news(seen, scope=ALL_SCOPES)
