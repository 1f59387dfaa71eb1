"""A default worker stores many outcomes in each exchange, and shares work between them."""

import threading
from collections import Counter

import pytest
import sqlalchemy as sa
from jobshape._queue.rules.leases import Renewal
from jobshape._queue.rules.lifecycle import Outcome
from jobshape._queue.rules.requests import child_request
from jobshape._queue.store import Demand, Report
from jobshape._queue.worker import calls
from jobshape._queue.worker.lease import Lease
from support.runs import LEASE, Hand, eventually, reap, request, working

from generated.jobs import harvest, translate

SOURCE = {"source": "a"}


async def nothing(job, ctx):
    pass


@pytest.mark.parametrize("handler", [lambda job, ctx: None, nothing], ids=["plain", "async"])
def test_quick_handlers_fill_their_exchanges(open_app, monkeypatch, handler):
    def noted(lease, capabilities, reports, *arguments):
        carried[sum(each.outcome is not None for each in reports.values())] += 1
        return exchange(lease, capabilities, reports, *arguments)

    app, exchange, carried = open_app(), Lease.exchange, Counter()
    monkeypatch.setattr(Lease, "exchange", noted)
    monkeypatch.setattr(calls, "_SECONDS_TO_WAIT", 30)  # A busy machine may delay a thread.
    app.handler(harvest)(handler)
    app.enqueue_many(harvest, [SOURCE] * 300)
    app.work(until_idle=True)
    assert carried[10] >= 15, carried


def test_follow_ups_that_read_their_predecessors_end_in_one_exchange(open_app, monkeypatch):
    def noted(lease, capabilities, reports, *arguments):
        carried.append(sum(each.outcome is not None for each in reports.values()))
        return exchange(lease, capabilities, reports, *arguments)

    def follow(job, ctx):  # The attempts end one after another, each well after the last.
        with one_at_a_time:
            ctx.set_result([len(app.runs()) for _ in ctx.predecessors])

    app, exchange, carried, one_at_a_time = open_app(), Lease.exchange, [], threading.Lock()
    monkeypatch.setattr(Lease, "exchange", noted)
    monkeypatch.setattr(calls, "_SECONDS_TO_WAIT", 30)
    app.handler(harvest)(follow)
    app.enqueue_many(harvest, [SOURCE] * 20, after=reap(app))
    app.work(until_idle=True)
    assert list(filter(None, carried)) == [1, 10, 10]


def test_an_outcome_does_not_wait_for_the_attempts_that_started_with_it(memory, monkeypatch):
    monkeypatch.setattr(calls, "_SECONDS_TO_WAIT", 3600)
    release = threading.Event()
    memory.handler(harvest)(lambda job, ctx: ctx.set_result(job.source == "a" or release.wait(60)))
    quick, slow = reap(memory, "a"), reap(memory, "b")
    with working(memory):
        eventually(lambda: memory.get(quick).status == "delivered")
        assert memory.get(slow).status == "running"
        release.set()


def deliver_with_children(hand, request_of):
    """Deliver every held run in one exchange, each with the child that `request_of` returns."""
    reports = {
        handle: Report(claim.run, outcome=Outcome("delivered"), children=[request_of(claim.run)])
        for handle, claim in hand.held.items()
    }
    return hand.store.exchange(hand.capabilities, Renewal(hand.name, LEASE), reports, Demand())


def test_the_children_of_ten_attempts_take_as_many_statements_as_those_of_one(open_app):
    app, statements, counted = open_app(), [], []
    hand = Hand(app)
    sa.event.listen(app.engine, "before_cursor_execute", lambda *given: statements.append(given[2]))
    for parents in (1, 1, 10):
        app.enqueue_many(
            translate, [request("de", document_id=str(n)) for n in range(parents)], priority=1
        )
        assert len(hand.claim(parents)) == parents
        statements.clear()
        deliver_with_children(hand, lambda run: child_request(harvest, [SOURCE], run)[0])
        counted.append(sum("harvest_v1" in each or "SAVEPOINT" in each for each in statements))
        hand.held = {}
    assert counted == [3, 3, 3]
    assert app.counts(job=harvest)["pending"] == 12


def test_a_refused_child_fails_only_its_own_parent_among_those_stored_together(open_app):
    def request_of(run):
        return child_request(harvest, [SOURCE], run, after=["0" * 32] * (run.handle == bad))[0]

    app = open_app()
    hand, (first, bad, last) = Hand(app), [reap(app) for _ in range(3)]
    hand.claim(3)
    result = deliver_with_children(hand, request_of)
    assert {run.handle for run in result.ended} == {first, last}
    assert "could not be stored" in result.refused.pop(bad).reason
    assert not result.refused
    assert len(app.runs()) == 5


@pytest.mark.parametrize("names", ["a", "ab"])
def test_no_callback_sees_what_another_call_did_to_its_input(memory, names):
    seen = []
    for name in names:
        memory.on("queued", name=name)(
            lambda notice: seen.append(notice.input.target_locales.pop())
        )
    memory.enqueue(translate, request("de", "fr"))
    memory.enqueue(translate, request("it", document_id="2"))
    memory.work(until_idle=True)
    assert sorted(seen) == sorted(["fr", "fr", "it"] * len(names))
