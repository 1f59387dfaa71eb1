"""Statuses, endings, failure, cancel and crashes."""

from datetime import timedelta

import pytest
import sqlalchemy as sa
from jobshape import App
from jobshape._queue.rules.lifecycle import Policy
from jobshape.testing import advance_clock
from support.runs import HOUR, LEASE, Hand, announced, ask, kinds, reap, statuses


def test_a_run_has_one_assignment_for_each_distinct_target(app):
    assert list(statuses(app, ask(app, "fr", "de", "fr"))) == ["fr", "de"]
    assert statuses(app, reap(app)) == {None: "pending"}


def test_a_handle_is_never_reused(app):
    first = reap(app)
    app.cancel([first])
    assert app.prune(timedelta(0)).runs == 1
    assert reap(app) != first


def test_targets_run_in_order_one_at_a_time_waiting_through_a_backoff(app):
    handle, hand = ask(app, "de", "fr"), Hand(app, backoff=HOUR)
    assert hand.claim(slots=5) == {handle: "de"}
    assert (app.get(handle).status, statuses(app, handle)) == (
        "running",
        {"de": "running", "fr": "pending"},
    )
    assert Hand(app, "other").claim() == {}
    hand.finish("error")
    assert (app.get(handle).status, hand.claim()) == ("pending", {})
    advance_clock(app, HOUR)
    assert hand.claim() == {handle: "de"}
    hand.finish()
    assert hand.claim() == {handle: "fr"}


def test_two_failures_then_success_gives_no_failed(app):
    handle = ask(app, "de")
    Hand(app).attempt("error", "error", "delivered")
    assert kinds(app, handle) == ["queued", *["started", "retrying"] * 2, "started", "delivered"]
    [assignment] = app.get(handle).assignments
    assert [(a.number, a.outcome, a.error) for a in assignment.attempts] == [
        (1, "retrying", "error!"),
        (2, "retrying", "error!"),
        (3, "delivered", None),
    ]
    assert all(each.started_at <= each.ended_at for each in assignment.attempts)
    assert (assignment.status, assignment.reason) == ("delivered", None)


def test_degraded_is_no_failure_and_is_never_retried(app):
    handle, hand = ask(app, "de"), Hand(app, max_run_failures=0)
    hand.attempt("degraded")
    assert (hand.claim(), app.get(handle).assignments[0].reason) == ({}, "degraded!")
    assert announced(app, handle) == [("de", "degraded")]


@pytest.mark.parametrize(
    ("outcomes", "cancel", "status"),
    [
        (["delivered", "delivered", "delivered"], False, "delivered"),
        (["delivered", "degraded", "delivered"], False, "degraded"),
        (["degraded", "delivered"], True, "cancelled"),
        (["error", "degraded"], True, "failed"),
    ],
)
def test_a_runs_status_is_the_first_ending_that_any_assignment_has(app, outcomes, cancel, status):
    handle = ask(app, "de", "fr", "it")
    Hand(app, max_attempts=1).attempt(*outcomes)
    if cancel:
        assert app.get(handle).status == "pending"
        app.cancel([handle])
    assert app.get(handle).status == status


def test_a_state_change_and_its_event_commit_together(app):
    handle, hand = ask(app, "de"), Hand(app)
    hand.claim()

    def refuse_events(connection, cursor, statement, *_):
        if 'INSERT INTO "jobshape_events"' in statement:
            raise RuntimeError("the disk is full")

    sa.event.listen(app.engine, "before_cursor_execute", refuse_events)
    with pytest.raises(RuntimeError):
        hand.finish()
    assert (statuses(app, handle), kinds(app, handle)) == ({"de": "running"}, ["queued", "started"])


def test_backoff_is_exponential_capped_and_jittered():
    second = timedelta(seconds=1)
    policy = Policy(
        max_attempts=9,
        max_run_failures=None,
        max_crashes=3,
        timeout=None,
        backoff=second,
        max_backoff=10 * second,
    )
    assert [policy.delay(failures, 1) / second for failures in (1, 2, 3, 4, 5, 10**6)] == [
        1,
        2,
        4,
        8,
        10,
        10,
    ]
    assert policy.delay(3, 0) == 2 * second


def test_a_spent_target_fails_alone_and_never_runs_again(app):
    handle, hand = ask(app, "de", "fr"), Hand(app)
    hand.attempt("error", "error", "error", "error", "delivered")
    assert (announced(app, handle), hand.claim()) == ([("de", "failed"), ("fr", "delivered")], {})


def test_giving_up_reports_never_started_targets(app):
    handle = ask(app, "de", "fr", "it")
    Hand(app).attempt("delivered", "gave up")
    assert announced(app, handle) == [("de", "delivered"), ("fr", "failed"), ("it", "failed")]
    assert kinds(app, handle, "it") == ["queued", "failed"]
    assert app.events(handle)[-1].error == "gave up!"


def test_passing_max_run_failures_fails_all_that_is_owed(app):
    handle, hand = ask(app, "de", "fr", "it"), Hand(app, max_run_failures=2)
    hand.attempt("error", "delivered", "error")
    assert app.get(handle).status == "pending"
    hand.attempt("error")
    assert statuses(app, handle) == {"de": "delivered", "fr": "failed", "it": "failed"}


def test_cancel_after_giving_up_announces_nothing(app):
    handle = ask(app, "de", "fr")
    Hand(app).attempt("gave up")
    before = app.events(handle)
    assert (app.cancel([handle]), app.events(handle)) == ([], before)


def test_cancel_between_attempts_announces_all_that_is_owed(app):
    handle, hand = ask(app, "de", "fr", "it"), Hand(app)
    hand.attempt("delivered", "error")
    assert app.cancel([handle]) == [handle]
    assert announced(app, handle) == [("de", "delivered"), ("fr", "cancelled"), ("it", "cancelled")]
    assert (hand.claim(), app.get(handle).input.document_id) == ({}, "1")


@pytest.mark.parametrize(
    ("outcome", "attempts", "ending"),
    [
        ("delivered", 3, "delivered"),
        ("degraded", 3, "degraded"),
        ("gave up", 3, "failed"),
        ("error", 1, "failed"),
        ("error", 3, "cancelled"),
        ("stopped", 3, "cancelled"),
    ],
)
def test_the_running_target_of_a_cancelled_run_has_its_own_single_ending(
    app, outcome, attempts, ending
):
    handle, hand = ask(app, "de", "fr"), Hand(app, max_attempts=attempts)
    hand.claim()
    assert (app.cancel([handle]), app.cancel([handle])) == ([handle], [])
    assert statuses(app, handle) == {"de": "running", "fr": "cancelled"}
    hand.finish(outcome)
    assert (announced(app, handle), hand.claim()) == ([("fr", "cancelled"), ("de", ending)], {})


@pytest.mark.parametrize("handle", ["0" * 32, "", "nope", "a\0b", "\ud800", "' OR 1=1 --", None, 7])
def test_unknown_or_malformed_handles_are_not_found(app, handle):
    ask(app, "de")
    assert (app.get(handle), app.wait(handle, 0), app.events(handle)) == (None, None, [])
    assert app.cancel([handle]) == app.retry([handle]) == app.run_now([handle]) == []


def lose(app, hand, rescuer):
    advance_clock(app, LEASE + HOUR)
    reclaimed = rescuer.reclaim()
    assert not hand.renew()
    return reclaimed


def test_a_live_lease_is_left_alone(app):
    reap(app)
    hand, other = Hand(app), Hand(app, "other")
    hand.claim()
    for _ in range(3):
        advance_clock(app, LEASE / 2)
        assert (hand.renew(), other.reclaim()) == (True, [])


def test_any_worker_reclaims_an_expired_lease_and_the_loser_records_nothing(app):
    handle, hand = reap(app), Hand(app, max_attempts=1)
    hand.claim()
    assert lose(app, hand, Hand(app, "no handlers", jobs=())) == [handle]
    other = Hand(app, "other", max_attempts=1)
    other.claim()
    hand.finish("degraded")
    other.finish()
    assert kinds(app, handle) == ["queued", "started", "crashed", "started", "delivered"]
    assert [attempt.number for attempt in app.get(handle).assignments[0].attempts] == [1, 1]


def test_a_crash_of_a_cancelled_run_ends_it(app):
    handle, hand = reap(app), Hand(app)
    hand.claim()
    app.cancel([handle])
    lose(app, hand, Hand(app, "other"))
    assert announced(app, handle) == [(None, "cancelled")]


def crash_while(app, is_poison, **policy):
    """Runs everything, on workers that die whenever they hold poison. Returns how many died."""
    rescuer = Hand(app, "rescuer")
    for deaths in range(20):
        hand = Hand(app, f"worker {deaths}", **policy)
        while (claimed := hand.claim(slots=10)) and not any(map(is_poison, claimed.items())):
            for handle in claimed:
                hand.finish(handle=handle)
        if not claimed:
            return deaths
        lose(app, hand, rescuer)
    raise AssertionError("it kills workers for ever")


@pytest.mark.parametrize(("max_crashes", "deaths"), [(1, 2), (3, 3), (5, 5)])
def test_a_run_that_keeps_killing_workers_does_not_take_its_neighbours_down(
    app, max_crashes, deaths
):
    before, poison, after = (reap(app) for _ in range(3))
    assert crash_while(app, lambda claim: claim[0] == poison, max_crashes=max_crashes) == deaths
    assert [app.get(each).status for each in (before, poison, after)] == [
        "delivered",
        "failed",
        "delivered",
    ]


def test_a_target_that_kills_workers_fails_alone_unless_the_next_does_too(app):
    handle = ask(app, "de", "fr", "it", "es", "pt")
    assert crash_while(app, lambda claim: claim[1] in ("de", "it", "es")) == 7
    assert list(statuses(app, handle).values()) == [
        "failed",
        "delivered",
        "failed",
        "failed",
        "failed",
    ]


def test_a_claim_that_its_worker_never_heard_of_is_handed_back(app):
    known, unknown, hand = reap(app), reap(app), Hand(app)
    hand.claim(slots=2)
    del hand.held[unknown]  # As when a connection breaks during a commit that succeeded.
    hand.finish(handle=known)
    assert kinds(app, unknown) == ["queued", "started", "released"]


def test_an_outcome_sent_again_does_not_end_the_next_target(app):
    handle, hand = ask(app, "de", "fr"), Hand(app)
    hand.claim()
    first = dict(hand.held)
    hand.finish()
    hand.claim()
    hand.held = first
    hand.finish()
    assert statuses(app, handle) == {"de": "delivered", "fr": "pending"}


def test_a_worker_drains_for_a_suspect_unless_that_would_take_long(app):
    long, busy = reap(app), Hand(app, "busy", max_crashes=2)
    busy.claim()
    suspect, behind, dead = reap(app), reap(app), Hand(app, "dead", max_crashes=2)
    dead.claim()
    lose(app, dead, busy)
    assert busy.claim(slots=9) == {}
    busy.claim(slots=9, age=60)
    assert list(busy.held) == [long, suspect, behind]


def test_a_run_that_a_caller_has_locked_does_not_delay_reclaiming_the_others(url_of):
    app = App(url_of("postgresql"))
    joined, other, hand, rescuer = ask(app, "de"), reap(app), Hand(app), Hand(app, "rescuer")
    hand.claim(slots=2)
    with app.engine.begin() as connection:
        ask(app, "fr", connection=connection)
        assert lose(app, hand, rescuer) == [other]
    assert rescuer.reclaim() == [joined]
    app.close()
