"""A follow-up's retry waits for its predecessor's latest retry, so pruning must allow for that."""

import pytest
from jobshape._queue.store.query.predecessors import read as read_predecessors
from jobshape.testing import advance_clock
from support.runs import HOUR, Hand, reap


def retried_until_delivered(app, hand, failures):
    """Return the handles of a run and its retries, of which only the last was delivered."""
    handles = [reap(app)]
    for _ in range(failures):
        hand.attempt("failed")
        handles.append(app.retry(handles[-1])[0].handle)
    hand.attempt("delivered")
    return handles


@pytest.mark.parametrize("failures", [1, 3])
@pytest.mark.parametrize("batch", [1, 500])
def test_prune_keeps_the_retries_of_a_needed_predecessor(app, failures, batch, monkeypatch):
    monkeypatch.setattr("jobshape._queue.store.queue.prune._BATCH", batch)
    hand = Hand(app)
    handles = retried_until_delivered(app, hand, failures)
    advance_clock(app, 2 * HOUR)
    follow_up = reap(app, after=handles[0])
    assert app.get(follow_up).status == "cancelled"
    assert app.prune(HOUR).runs == 0
    [again] = app.retry(follow_up)
    assert hand.claim(10).keys() == {again.handle}
    hand.finish()
    advance_clock(app, 2 * HOUR)
    assert app.prune(HOUR).runs == len(handles) + 2


def test_a_retry_is_kept_for_a_follow_up_that_is_cancelled_only_after_the_prune(app):
    hand = Hand(app)
    first, last = retried_until_delivered(app, hand, 1)
    advance_clock(app, 2 * HOUR)
    other = reap(app)
    follow_up = reap(app, after=[first, other], when="ended")
    assert app.prune(HOUR).runs == 0
    app.cancel(follow_up)
    hand.attempt("delivered")
    [again] = app.retry(follow_up)
    assert [
        each.handle for each in app._store.read_inputs(read_predecessors, [again.handle])[0].runs
    ] == [
        last,
        other,
    ]


def test_a_follow_up_whose_condition_held_keeps_no_later_retry(app):
    hand = Hand(app)
    first, _ = retried_until_delivered(app, hand, 1)
    advance_clock(app, 2 * HOUR)
    alert = reap(app, after=first, when="failed")
    hand.attempt("failed")
    assert app.prune(HOUR).runs == 1
    assert app.get(alert).can_retry
    [again] = app.retry(alert)
    assert hand.claim(10).keys() == {again.handle}


@pytest.mark.parametrize("failures", [1, 3])
def test_a_follow_up_cannot_be_retried_once_its_predecessors_retry_is_gone(app, failures):
    app.on("failed", name="behind")(lambda event: None)  # This holds back the failed runs.
    handles = retried_until_delivered(app, Hand(app), failures)
    advance_clock(app, 2 * HOUR)
    assert app.prune(HOUR).runs == 1
    follow_up = reap(app, after=handles[0])
    assert not app.get(follow_up).can_retry
    with pytest.raises(LookupError, match=f"its predecessor {handles[-1]} was pruned"):
        app.retry(follow_up)
    assert app.retry(run_status="cancelled") == []
    assert app.counts()["pending"] == 0


def test_prune_keeps_what_an_awaited_retry_needs_further_up_the_chain(app):
    hand, chain = Hand(app), [reap(app)]
    for _ in range(3):
        chain.append(reap(app, after=chain[-1]))
    hand.attempt("failed")
    [last] = app.retry(chain[-1])
    advance_clock(app, 2 * HOUR)
    assert app.prune(HOUR).runs == 1  # Only the run that was retried is not needed.
    app.retry(chain[:-1])
    hand.attempt(*["delivered"] * 4)
    assert app.get(last.handle).status == "delivered"
