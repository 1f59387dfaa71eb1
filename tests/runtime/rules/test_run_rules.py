"""The lifecycle, starting, lease and coalescing rules, without a database."""

from datetime import UTC, datetime, timedelta

import pytest
from jobshape._queue.rules import coalescing, lifecycle, starting
from jobshape._queue.rules.leases import Renewal
from jobshape._queue.rules.lifecycle import Outcome, Policy, RunState

NOW, SECOND = datetime(2027, 1, 1, tzinfo=UTC), timedelta(seconds=1)


def policy(**changes):
    limits = {"max_attempts": 2, "max_run_failures": None, "max_crashes": 3, "timeout": None}
    return Policy(**limits | {"backoff": 10 * SECOND, "max_backoff": 30 * SECOND} | changes)


def pending(handle="a", size=2, **fields):
    return RunState(handle, "job", 1, "new", "", NOW, NOW, size=size)._replace(**fields)


def started(run=None, **options):
    return lifecycle.start(run or pending(), "worker", policy(**options))[0]


def attempt(run, kind, **options):
    """Start and finish one attempt. Return the run, and each event's position and kind."""
    outcome = Outcome(kind, "why")
    run, events = lifecycle.finish(started(run), outcome, policy(**options), NOW, jitter=1)
    return run, [(event.position, event.kind) for event in events]


@pytest.mark.parametrize(
    ("kind", "events", "status", "position"),
    [
        ("delivered", [(0, "delivered")], "pending", 1),
        ("degraded", [(0, "degraded")], "pending", 1),
        ("error", [(0, "retrying")], "pending", 0),
        ("misused", [(0, "failed")], "pending", 1),
        ("stopped", [(0, "released")], "pending", 0),
        ("gave up", [(0, "failed"), (1, "failed")], "failed", 2),
    ],
)
def test_each_outcome_has_its_events_and_next_state(kind, events, status, position):
    run, logged = attempt(pending(), kind)
    assert (logged, run.status, run.position, run.worker) == (events, status, position, None)


def test_a_run_ends_with_its_worst_ending_and_can_no_longer_be_joined():
    run, _ = attempt(pending(match_key="key"), "degraded")
    assert (run.ended_at, run.match_key) == (None, "key")
    run, _ = attempt(run, "delivered")
    assert (run.status, run.ended_at, run.match_key) == ("degraded", NOW, None)


def test_each_target_gets_its_own_attempts():
    run, _ = attempt(pending(), "error")
    assert run.run_at == NOW + 10 * SECOND
    run, events = attempt(run, "error")
    assert events == [(0, "failed")]
    assert attempt(run, "error")[1] == [(1, "retrying")]


def test_one_failure_past_the_runs_limit_fails_every_remaining_target():
    run, events = attempt(pending(), "error", max_run_failures=1)
    assert events == [(0, "retrying")]
    assert attempt(run, "error", max_run_failures=1)[1] == [(0, "failed"), (1, "failed")]


def test_the_backoff_doubles_up_to_its_cap_and_jitter_takes_off_up_to_half():
    assert [policy().delay(n, 1) / SECOND for n in (1, 2, 3, 10_000)] == [10, 20, 30, 30]
    assert policy().delay(1, 0) == 5 * SECOND


def test_cancelling_a_running_run_leaves_its_current_target_to_end_it():
    run, events = lifecycle.cancel(started(), NOW)
    assert [event[:2] for event in events] == [(0, "cancelling"), (1, "cancelled")]
    assert run.ended_at is None
    assert lifecycle.cancel(run, NOW) == (run, [])
    run, [event] = lifecycle.finish(run, Outcome("error"), policy(), NOW, 1)
    assert (event.kind, run.status) == ("cancelled", "cancelled")


@pytest.mark.parametrize(("alone", "last"), [(True, "failed"), (False, "crashed")])
def test_crashes_fail_only_a_run_that_was_alone_and_use_no_attempt(alone, last):
    run, logged = pending(), []
    for _ in range(3):
        run, [event] = lifecycle.crash(started(run), NOW, alone=alone)
        logged.append((event.kind, event.attempt))
    assert logged == [("crashed", 1), ("crashed", 1), (last, 1)]


def chosen(due, held=()):
    able = starting.Capabilities({"job": policy()}, frozenset({"new"}), frozenset({"old"}))
    return "".join(run.handle for run in starting.choose(due, held, able))


def test_no_run_overtakes_one_that_needs_an_upgrade():
    assert chosen([pending("a"), pending("b", digest="old"), pending("c")]) == "a"


def test_a_suspect_starts_alone_unless_the_worker_is_busy_for_long():
    suspect, other = pending("s", crashes=2), pending("o")
    assert chosen([suspect, other]) == "s"
    assert chosen([other, suspect]) == "o"
    assert chosen([suspect, other], [(started(), 0)]) == ""
    assert chosen([suspect, other], [(started(), starting.ISOLATION_SECONDS)]) == "so"
    assert chosen([other], [(started(suspect._replace(isolations=1)), 0)]) == ""


@pytest.mark.parametrize(("seconds", "expected"), [(1, False), (-5, False), (7, True), (-11, True)])
def test_a_gap_between_renewals_or_a_clock_jump_is_an_interruption(seconds, expected):
    assert Renewal("w", 10 * SECOND, NOW).was_interrupted(NOW + seconds * SECOND) is expected


def planned(mode, wanted, *runs, room=100):
    matches = coalescing.Matches(mode)
    for run, targets in runs:
        matches.add(run, {target: position for position, target in enumerate(targets)})
    return coalescing.plan(list(wanted), matches, lambda handle, more: len(more) <= room)


def test_a_remaining_target_is_covered_a_new_one_appended_and_an_ended_one_queued():
    plan = planned("live", "xyz", (pending(position=1), "xy"))
    assert plan == ({"y": "a"}, {"z": "a"}, ["x"])


@pytest.mark.parametrize(("mode", "queued"), [("live", []), ("waiting", ["x"])])
def test_only_live_coalescing_counts_a_running_target_as_covered(mode, queued):
    assert planned(mode, "x", (started(), "xy")).queued == queued


def test_the_oldest_run_covers_and_the_newest_is_appended_to():
    plan = planned("live", "xz", (pending("old"), "x"), (pending("new"), "x"))
    assert plan == ({"x": "old"}, {"z": "new"}, [])


def test_targets_that_do_not_fit_are_queued():
    plan = planned("live", "abcde", (pending(), "x"), room=3)
    assert (list(plan.appended), plan.queued) == (["a", "b", "c"], ["d", "e"])


@pytest.mark.parametrize(
    ("claims", "seconds", "debounce", "expected"),
    [(0, 5, True, 5), (0, 5, False, 0), (0, -5, False, -5), (1, -5, False, 0), (1, 5, True, 0)],
)
def test_joining_moves_only_a_run_that_has_not_begun(claims, seconds, debounce, expected):
    run = coalescing.join(pending(claims=claims), NOW + seconds * SECOND, 7, debounce=debounce)
    assert (run.run_at, run.priority) == (NOW + expected * SECOND, 7)
