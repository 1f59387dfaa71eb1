"""Which run answers each requested target."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from support.projects import closed
from support.runs import HOUR, Hand, ask, dispositions, kinds, reap, request, statuses

from generated.jobs import translate

LATER = datetime(2100, 1, 1, tzinfo=UTC)


def fanned(**rules):
    return closed(
        {"to": {"type": "array", "items": {"type": ["string", "integer"]}, **rules}}, "to"
    )


def test_coalescing_is_off_unless_the_schema_asks(app):
    assert reap(app) != reap(app)


def test_an_owed_target_is_covered_and_a_new_one_appended(app):
    handle = ask(app, "de", "fr")
    answers = app.enqueue(translate, request("it", "fr", strategy="overwrite"))
    assert dispositions(answers) == [("it", "appended"), ("fr", "covered")]
    assert {each.handle for each in answers} == {handle}
    assert kinds(app, handle, "fr") == ["queued", "queued"]
    assert app.get(handle).input.target_locales == list(statuses(app, handle)) == ["de", "fr", "it"]


def test_another_input_scope_or_version_matches_nothing(app, job_of):
    ask(app, "de")
    assert app.enqueue(translate, request("de", publish=True))[0].disposition == "queued"
    assert app.enqueue(translate, request("de", requester=None))[0].disposition == "queued"
    assert app.enqueue(translate, request("de"), scope="other")[0].disposition == "queued"
    for version in (1, 2):
        job = job_of(closed({"n": {"type": "number"}}), version=version, coalesce="live")
        answers = app.enqueue_many(job, [{"n": 1}, {"n": 1.0}])
        assert [each.disposition for [each] in answers] == ["queued", "covered"]


def test_a_delivered_target_asked_for_again_gets_a_new_run(app):
    first, hand = ask(app, "de", "fr"), Hand(app)
    hand.attempt("delivered")
    again, fr = app.enqueue(translate, request("de", "fr"))
    assert (again.disposition, fr.disposition, fr.handle) == ("queued", "covered", first)
    assert app.get(again.handle).input.target_locales == ["de"]

    # Of the two that match, the newest that never held it takes a new target.
    it, de = app.enqueue(translate, request("it", "de"))
    assert (it.handle, de.handle, de.disposition) == (again.handle, again.handle, "covered")


@pytest.mark.parametrize(("mode", "disposition"), [("live", "covered"), ("waiting", "queued")])
def test_a_target_whose_attempt_has_begun_covers_only_when_live(app, job_of, mode, disposition):
    job = job_of(fanned(), targets="to", coalesce=mode)
    app.enqueue(job, {"to": [1, 2]})
    hand = Hand(app, jobs=[job])
    hand.claim()
    answers = app.enqueue(job, {"to": [1, 2, "1"]})
    assert dispositions(answers) == [(1, disposition), (2, "covered"), ("1", "appended")]
    hand.finish()
    hand.attempt("delivered", "delivered")
    assert statuses(app, answers[1].handle) == {1: "delivered", 2: "delivered", "1": "delivered"}


def test_targets_are_appended_only_while_the_input_stays_valid(app, job_of):
    job = job_of(fanned(minItems=2, maxItems=4), targets="to", coalesce="live")
    app.enqueue(job, {"to": [1, 2]})
    answers = app.enqueue(job, {"to": [3, 4, 5]})
    assert dispositions(answers) == [(3, "appended"), (4, "appended"), (5, "queued")]
    # Alone, 5 would be too few, so the new run's input lists them all but it owes only that.
    assert (app.get(answers[2].handle).input.to, statuses(app, answers[2].handle)) == (
        [3, 4, 5],
        {5: "pending"},
    )


def test_a_run_never_grows_past_10000_targets(app, job_of):
    job = job_of(fanned(), targets="to", coalesce="live")
    app.enqueue(job, {"to": list(range(9999))})
    assert dispositions(app.enqueue(job, {"to": ["a", "b"]})) == [
        ("a", "appended"),
        ("b", "queued"),
    ]
    with pytest.raises(ValueError, match="limit of 10,000"):
        app.enqueue(job, {"to": list(range(10_001))})


def test_joining_takes_the_earlier_start_and_the_higher_priority(app):
    handle = ask(app, "de", run_at=LATER, priority=5)
    ask(app, "de", run_at=LATER - HOUR, priority=1)
    ask(app, "fr", run_at=LATER + HOUR, priority=7)
    assert (app.get(handle).run_at, app.get(handle).priority) == (LATER - HOUR, 7)


def test_only_debounce_pushes_back_a_waiting_run(app):
    handle = ask(app, "de", debounce=HOUR)
    first = app.get(handle).run_at
    ask(app, "de", debounce=3 * HOUR)
    assert app.get(handle).run_at >= first + 2 * HOUR
    ask(app, "de")
    assert Hand(app).claim() == {handle: "de"}


def test_joining_neither_cuts_nor_extends_a_backoff(app):
    handle = ask(app, "de")
    Hand(app, backoff=HOUR).attempt("error")
    due = app.get(handle).run_at
    assert ask(app, "de") == ask(app, "fr", debounce=9 * HOUR) == handle
    assert app.get(handle).run_at == due


def test_cancelled_and_given_up_runs_match_nothing(app):
    cancelled, hand = ask(app, "de", "fr"), Hand(app)
    hand.claim()
    app.cancel([cancelled])
    given_up = ask(app, "de", "fr")
    hand.finish()
    hand.attempt("gave up")
    assert len({cancelled, given_up, ask(app, "fr", "it")}) == 3


def test_concurrent_requests_get_the_answers_of_some_serial_order(app):
    locales = ["de", "fr", "it", "es"]
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(
            lambda n: app.enqueue(translate, request(locales[n % 4], document_id=str(n // 8))),
            range(80),
        )
    answers = [answer for [answer] in results]
    for start in range(0, 80, 8):
        same = answers[start : start + 8]
        assert len({each.handle for each in same}) == 1
        assert sorted(each.disposition for each in same) == ["appended"] * 3 + ["covered"] * 4 + [
            "queued"
        ]


def test_a_target_appended_during_the_last_attempt_is_still_run(app):
    handle, hand = ask(app, "de"), Hand(app)
    hand.claim()
    assert ask(app, "fr") == handle
    hand.finish()
    assert hand.claim() == {handle: "fr"}
