"""The rules for dependencies, limits, turns, expiry and steered retries, without a database."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from jobshape._queue.rules import dependencies, lifecycle, limits, starting
from jobshape._queue.rules.lifecycle import Outcome, Policy, RunState
from jobshape._queue.rules.requests import child_request, make_request
from jobshape.model import Concurrency

from generated.jobs import harvest, scan_page

NOW, HOUR = datetime(2027, 1, 1, tzinfo=UTC), timedelta(hours=1)
POLICY = Policy(
    max_attempts=2, max_run_failures=5, max_crashes=3, timeout=None, backoff=HOUR, max_backoff=HOUR
)


def run(handle="f", **fields):
    return RunState(handle, "job", 1, "new", "", NOW, NOW, size=2)._replace(**fields)


def ended(handle, status, **fields):
    return run(handle, status=status, ended_at=NOW, **fields)


@pytest.mark.parametrize(
    ("when", "endings", "expected"),
    [
        ("delivered", ["delivered", "delivered"], "ready"),
        ("delivered", ["delivered", None], "waiting"),
        ("delivered", [None, "degraded"], "cancelled"),
        ("failed", ["failed", None], "waiting"),
        ("failed", ["failed", "delivered"], "ready"),
        ("failed", ["cancelled", "degraded"], "cancelled"),
        ("ended", ["failed", "cancelled"], "ready"),
    ],
)
def test_each_condition_is_decided_by_the_endings(when, endings, expected):
    known = {h: ended(h, e) if e else run(h) for h, e in zip("ab", endings, strict=True)}
    links = dependencies.named("f", "ab")
    (found, _), _ = dependencies.begin(run(start_when=when), links, known, NOW)
    state = "cancelled" if found.ended_at else "waiting" if found.waiting_for else "ready"
    assert state == expected


def test_a_retry_waits_for_the_latest_retry_of_each_predecessor():
    known = {
        "a": ended("a", "failed", retried_as="A"),
        "A": run("A"),
        "b": ended("b", "cancelled"),
        "c": ended("c", "delivered"),
    }
    old = ended("f", "cancelled", start_when="delivered", waiting_for=2)
    links = dependencies.for_retry(old, "F", dependencies.named("f", "abc"), known)
    assert {each.predecessor: each.awaits for each in links} == {
        "a": None,
        "A": "ending",
        "b": "retry",
        "c": "ending",
    }


def test_a_failed_outcome_ends_only_its_target():
    found, [event] = lifecycle.finish(run(), Outcome("failed", "why"), POLICY, NOW, 1)
    assert (event.kind, found.status, found.position) == ("failed", "pending", 1)


@pytest.mark.parametrize(("delay", "waited"), [(HOUR, HOUR), (timedelta.max, 876_000 * HOUR)])
def test_a_deferred_outcome_waits_and_counts_as_no_failure(delay, waited):
    found, [event] = lifecycle.finish(run(), Outcome("deferred", delay=delay), POLICY, NOW, 1)
    assert (found.run_at - NOW, found.failures, found.run_failures) == (waited, 0, 0)
    assert event.kind == "released"


def test_only_a_run_that_has_never_started_expires():
    cases = run(expires_at=NOW), run(expires_at=NOW + HOUR), run(expires_at=NOW, claims=1), run()
    assert [lifecycle.has_expired(each, NOW) for each in cases] == [True, False, False, False]


def test_a_key_depends_on_the_scope_and_the_named_values_alone():
    def key(scope="", job=scan_page, **changes):
        model = scan_page.model.model_validate({"document_id": "a", "page": 1} | changes)
        return limits.concurrency_key(job, scope, model)

    assert key() == key(page=2)
    assert len({key(), key("other"), key(document_id="b")}) == 3
    raised = key(job=replace(scan_page, concurrency=Concurrency(by=("document_id",), limit=3)))
    assert raised == key()
    assert limits.is_current(scan_page, raised)
    assert not limits.is_current(
        replace(scan_page, concurrency=Concurrency(by=(), limit=2)), raised
    )


def test_messages_alternate_between_scopes_within_a_priority():
    assert starting.in_turns([(1, "a"), (1, "a"), (0, "a"), (0, "a"), (0, "b")]) == [0, 1, 2, 4, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"when": "failed"}, "when needs after"),
        ({"after": [], "when": "done"}, "when should be"),
        ({"after": [1]}, "handles as strings"),
        ({"after": list(map(str, range(10_001)))}, "limit of 10,000"),
        ({"expires_at": NOW.replace(tzinfo=None)}, "expires_at should be"),
    ],
)
def test_a_bad_option_is_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make_request(harvest, [{"source": "a"}], **options)


@pytest.mark.parametrize("options", [{"scope": "other"}, {"idempotency_key": "key"}])
def test_a_child_has_neither_another_scope_nor_an_idempotency_key(options):
    with pytest.raises(ValueError, match=r"ctx\.enqueue"):
        child_request(harvest, [{"source": "a"}], run(), **options)
