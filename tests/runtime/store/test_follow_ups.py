"""Follow-ups, the runs that a handler enqueues, and expiry."""

from datetime import timedelta

import pytest
import sqlalchemy as sa
from jobshape import App
from jobshape._queue.rules.requests import child_request
from jobshape._queue.store.query.predecessors import read as read_predecessors
from jobshape.testing import advance_clock
from support.projects import closed
from support.runs import HOUR, Hand, ask, kinds, reap, request

from generated.jobs import harvest, translate


def status(app, handle):
    return app.get(handle).status


def reason(app, handle):
    return app.get(handle).assignments[0].reason


def predecessors(app, handle):
    return app._store.read_inputs(read_predecessors, [handle])[0].runs


def retry(app, *handles):
    return list(dict.fromkeys(each.handle for each in app.retry(list(handles))))


def child(hand, **options):
    parent = next(iter(hand.held.values())).run
    made, [[enqueued]] = child_request(harvest, [{"source": "child"}], parent, **options)
    return made, enqueued.handle


@pytest.mark.parametrize("is_late", [False, True])
def test_a_follow_up_starts_only_if_its_condition_holds(app, is_late):
    def follow():
        return {
            (name, when): reap(app, after=after, when=when, priority=-1)
            for name, after in {"good": [good], "mixed": [bad, good, bad]}.items()
            for when in ("delivered", "failed", "ended")
        }

    hand, good, bad = Hand(app), reap(app), reap(app)
    followers = {} if is_late else follow()
    assert hand.claim(10).keys() == {good, bad}
    hand.finish("failed", handle=bad)
    assert not hand.claim(10)
    hand.finish(handle=good)
    followers = followers or follow()
    cancelled = {
        followers.pop(("good", "failed")): good,
        followers.pop(("mixed", "delivered")): bad,
    }
    assert hand.claim(10).keys() == set(followers.values())
    for handle, named in cancelled.items():
        assert kinds(app, handle) == ["queued", "cancelled"]
        assert named in reason(app, handle)


def test_a_cancellation_passes_down_a_chain(app):
    chain = [reap(app)]
    for _ in range(5):
        chain.append(reap(app, after=chain[-1]))
    tidy = reap(app, after=chain, when="ended")
    app.cancel([chain[0]])
    assert [chain[n] in reason(app, each) for n, each in enumerate(chain[1:])] == [True] * 5
    assert Hand(app).claim(10).keys() == {tidy}


def test_a_follow_up_is_listed_with_what_it_waits_for(app):
    parts = [each.handle for [each] in app.enqueue_many(harvest, [{"source": "a"}] * 12)][::-1]
    handle = reap(app, after=iter(parts), when="ended")
    app.cancel(parts[:2])
    run = app.get(handle)
    assert (run.after, run.when, run.waiting_for) == (tuple(parts), "ended", 10)
    for entry in (app.runs().items[0], app.list().items[0]):
        assert (entry.after, entry.when, entry.waiting_for) == (tuple(parts[:10]), "ended", 10)
    assert [each.handle for each in predecessors(app, handle)] == parts


def test_an_unknown_predecessor_and_another_scopes_are_the_same_error(app):
    for handle in ("0" * 32, "no\0handle", reap(app, scope="other")):
        with pytest.raises(LookupError, match="which is not a run in this scope"):
            reap(app, after=[handle])
    assert not app.list().items


def test_with_no_predecessors_only_failed_cannot_hold(app):
    endings = [status(app, reap(app, after=[], when=w)) for w in ("delivered", "ended", "failed")]
    assert endings == ["pending", "pending", "cancelled"]


def test_a_follow_up_or_an_expiring_run_never_shares_a_run(app):
    first, soon = ask(app, "de"), app._store.now() + HOUR
    others = ask(app, "de", after=[first]), ask(app, "de", expires_at=soon)
    app.cancel([others[0]])
    others += (*retry(app, others[0]),)
    assert len({first, *others}) == 4
    assert ask(app, "fr") == first


@pytest.mark.parametrize("order", ["together", "predecessor first", "follow-up first"])
def test_a_retried_follow_up_waits_for_its_predecessors_retry(app, order):
    hand, part = Hand(app), ask(app, "de", "fr")
    merge = reap(app, after=[part])
    hand.attempt("delivered", "failed")
    if order == "together":
        app.retry(run_status=["failed", "cancelled"])
    for handle in (merge, part) if order == "follow-up first" else (part, merge):
        retry(app, handle)
    part_again, merge_again = app.get(part).retried_as, app.get(merge).retried_as
    assert hand.claim(10).keys() == {part_again}
    hand.finish()
    app.prune(timedelta(0))
    assert hand.claim(10).keys() == {merge_again}
    [found] = predecessors(app, merge_again)
    assert found.handle == part_again
    assert [(a.target, a.status) for a in found.assignments] == [
        ("de", "delivered"),
        ("fr", "delivered"),
    ]


def test_a_follow_up_that_failed_by_itself_is_retried_at_once(app):
    hand, part = Hand(app), reap(app)
    alert = reap(app, after=[part], when="failed")
    hand.attempt("failed")
    advance_clock(app, HOUR)
    hand.attempt("failed")
    assert app.prune(HOUR / 2).runs == 0
    [again] = retry(app, alert)
    assert hand.claim(10).keys() == {again}
    assert [each.handle for each in predecessors(app, again)] == [part]


def test_prune_keeps_what_an_unfinished_run_waits_for(app):
    hand = Hand(app)
    reap(app, after=[reap(app)])
    hand.attempt("delivered")
    assert app.prune(timedelta(0)).runs == 0
    hand.attempt("delivered")
    assert app.prune(timedelta(0)).runs == 2


def test_children_are_stored_only_with_a_delivered_ending(app):
    hand, parent = Hand(app), reap(app)
    hand.claim()
    hand.finish("error", children=[child(hand)[0]])
    assert len(app.runs()) == 1
    hand.claim()
    first, one = child(hand)
    second, two = child(hand, after=[one, parent])
    hand.finish(children=[first, second])
    assert hand.claim(10).keys() == {one}
    hand.finish()
    assert hand.claim(10).keys() == {two}


@pytest.mark.parametrize("cause", ["table", "predecessor"])
def test_a_child_that_cannot_be_stored_fails_only_its_attempt(app, cause):
    hand, parent, neighbour = Hand(app), reap(app), reap(app)
    hand.claim(2)
    after = ["0" * 32] if cause == "predecessor" else [neighbour]
    lost, _ = child_request(translate, [request("de")], hand.held[parent].run, after=after)
    if cause == "table":
        with app.engine.begin() as connection:
            translate.storage.table.drop(connection)
    hand.finish(handle=parent, children=[child(hand)[0], lost])
    hand.finish(handle=neighbour)
    assert {each.handle: each.status for each in app.runs()} == {
        parent: "pending",
        neighbour: "delivered",
    }
    assert "ctx.enqueue could not be stored" in reason(app, parent)


def test_a_run_that_has_not_started_in_time_is_cancelled_wherever_it_waits(app):
    hand, soon = Hand(app), app._store.now() + HOUR
    begun = reap(app, expires_at=soon)
    hand.attempt("error")
    app.pause(translate)
    due, paused = reap(app, expires_at=soon), ask(app, "de", expires_at=soon)
    blocked, follower = reap(app, after=[begun], expires_at=soon), reap(app, after=[due])
    advance_clock(app, 2 * HOUR)
    assert hand.claim(10).keys() == {begun}
    assert ["expires_at" in reason(app, each) for each in (due, paused, blocked)] == [True] * 3
    assert status(app, follower) == "cancelled"
    assert app.get(*retry(app, due)).expires_at is None


def test_an_attempt_records_its_workers_host_and_process(app):
    handle = reap(app)
    Hand(app, "fe80::1:4242:ab12").attempt("delivered")
    [attempt] = app.get(handle).assignments[0].attempts
    assert (attempt.host, attempt.pid) == ("fe80::1", 4242)


def test_an_ending_does_not_wait_for_a_follow_up_that_a_caller_has_locked(url_of):
    app = App(url_of("postgresql"))
    hand, first = Hand(app), reap(app)
    second = reap(app, after=[first])
    with app.engine.begin() as connection:
        third = reap(app, after=[second], connection=connection)
        hand.attempt("failed")
        assert (status(app, first), status(app, second)) == ("failed", "pending")
    hand.reclaim()
    assert status(app, third) == "cancelled"
    app.close()


def test_an_ending_costs_the_same_with_10_or_10_000_predecessors(open_app):
    def work_for_one_ending(number):
        inputs = [{"source": "a"}] * number
        parts = [each.handle for [each] in app.enqueue_many(harvest, inputs, priority=number)]
        follower = reap(app, after=parts)
        hand.claim()
        rows.clear()
        hand.finish()
        counted = list(rows)
        assert app.get(follower).waiting_for == number - 1
        return counted

    app, rows = open_app(), []
    hand = Hand(app)
    hand.renew()  # A worker's first two exchanges also look for dead index entries.
    sa.event.listen(app.engine, "after_cursor_execute", lambda _, c, *a: rows.append(c.rowcount))
    assert work_for_one_ending(10) == work_for_one_ending(10_000)


def test_a_follow_up_runs_after_a_rename_is_deployed_during_its_fan_in(project, open_app):
    old = project.release(closed({"user": {"type": "string"}}))
    new = project.release(closed({"user_id": {"type": "string"}}), version=2)
    before, app, seen = open_app(), open_app(), []
    parts = [before.enqueue(old, {"user": name})[0].handle for name in "ab"]
    before.enqueue(old, {"user": "merge"}, after=parts, priority=1)
    Hand(before, jobs=[old]).attempt("delivered")
    app.upgrade(new, from_version=1)(lambda data: {"user_id": data["user"]})
    app.handler(new)(lambda given, ctx: seen.append(given.user_id))
    app.work(until_idle=True)
    assert seen == ["b", "merge"]
