"""A cancel reports the follow-ups that it also cancels, and its dry run predicts them."""

from support.runs import Hand, ask, reap

from generated.jobs import harvest, translate


def cancelled(app):
    return {each.handle for each in app.runs(run_status="cancelled")}


def test_a_cancel_returns_each_run_that_it_ends_once(app):
    first, second, other = ask(app, "de"), ask(app, "de", after=[]), reap(app)
    left, right = (reap(app, after=[first]) for _ in range(2))
    joined = reap(app, after=[left, right])
    on_failure = reap(app, after=[first, second], when="failed")
    reap(app, after=[first, other], when="failed")
    reap(app, after=[first], when="ended")
    [earlier] = app.cancel(reap(app, after=[first]))
    expected = sorted([first, second, left, right, joined, on_failure])

    assert sorted(app.cancel(job=translate, dry_run=True)) == expected
    assert cancelled(app) == {earlier}
    assert sorted(app.cancel(job=translate)) == expected
    assert cancelled(app) == {earlier, *expected}


def test_follow_ups_that_may_still_start_are_not_returned(app):
    hand, partly_failed = Hand(app, max_attempts=1), ask(app, "de", "fr")
    reap(app, after=[partly_failed], when="failed")
    hand.attempt("error")
    running = reap(app, priority=1)
    reap(app, after=[running])
    assert list(hand.claim()) == [running]
    named = sorted([partly_failed, running])
    assert sorted(app.cancel(named, dry_run=True)) == sorted(app.cancel(named)) == named
    assert cancelled(app) == set()


def test_a_follow_up_that_is_named_with_its_predecessor_still_says_why_it_ended(app):
    first = reap(app)
    second = reap(app, after=[first])
    assert sorted(app.cancel([first, second])) == sorted([first, second])
    assert first in app.get(second).assignments[0].reason


def test_a_dry_run_sees_a_follow_up_whose_predecessors_are_in_several_batches(app):
    enqueued = app.enqueue_many(harvest, [{"source": f"s{n}"} for n in range(501)])
    handles = [each.handle for [each] in enqueued]
    expected = sorted([*handles, ask(app, "de", after=handles, when="failed")])
    assert sorted(app.cancel(job=harvest, dry_run=True)) == expected
    assert sorted(app.cancel(job=harvest)) == expected
