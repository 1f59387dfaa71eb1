"""Concurrency keys, `max_running`, and scopes that take turns."""

import random
import threading
import time
from collections import Counter
from dataclasses import replace

import pytest
from jobshape._queue.rules.lifecycle import Outcome
from jobshape.model import Concurrency
from jobshape.testing import advance_clock
from support.runs import HOUR, LEASE, Hand, eventually, reap, request, scan

from generated.jobs import harvest, scan_page, translate


def scanner(app, name="hand", job=scan_page, **policy):
    return Hand(app, name, [app._catalog.register(job)], **policy)  # As `app.handler` does.


def claim(hand, slots=10):
    """Claim twice, since on Celery a run that is unparked needs a new message first."""
    return [*hand.claim(slots), *hand.claim(slots)]


def test_runs_with_equal_values_start_in_queue_order_within_their_limit(app):
    one, two = scanner(app, "one"), scanner(app, "two")
    same = [scan(app) for _ in range(5)]
    others = [scan(app, "b"), scan(app, scope="other")]
    assert set(claim(one)) == {*same[:2], *others}
    urgent = scan(app, priority=1)
    assert claim(two) == []
    assert not app._store.has_due(two.capabilities)
    for ending, following in zip([*same[:2], urgent], [urgent, *same[2:4]], strict=True):
        one.finish(handle=ending)
        assert claim(one) == [following]


def test_a_claim_fills_its_slots_from_behind_a_full_key(open_app):
    app = open_app()
    app.enqueue_many(scan_page, [{"document_id": "a", "page": 1}] * 200)
    last = scan(app, "b")
    assert list(scanner(app).claim(3))[2:] == [last]


@pytest.mark.parametrize("how", ["backoff", "crash", "cancel", "expiry"])
def test_a_parked_run_starts_however_those_ahead_of_it_leave(app, how):
    hand, other = scanner(app, backoff=HOUR), scanner(app, "other")
    first, second = scan(app), scan(app)
    ahead, last = scan(app, expires_at=app._store.now() + HOUR), scan(app)
    assert claim(hand) == [first, second]
    hand.finish("error" if how == "backoff" else "delivered", handle=first)
    if how in ("backoff", "cancel"):
        app.cancel([ahead])
    else:
        advance_clock(app, LEASE + HOUR if how == "crash" else 2 * HOUR)
    if how == "crash":
        other.reclaim()
    assert claim(other) == [second] * (how == "crash") + [last]


@pytest.mark.parametrize(
    ("before", "after", "more"),
    [
        (None, Concurrency(by=("document_id",), limit=3), 1),
        (scan_page.concurrency, Concurrency(by=("document_id",), limit=3), 1),
        (scan_page.concurrency, Concurrency(by=("page",), limit=4), 2),
        (scan_page.concurrency, None, 4),
    ],
)
def test_the_claiming_workers_limit_applies_to_runs_stored_under_another(
    open_app, before, after, more
):
    old, new = open_app(), open_app()
    job = replace(scan_page, concurrency=before)
    handles = [e.handle for [e] in old.enqueue_many(job, [{"document_id": "a", "page": 1}] * 6)]
    assert list(scanner(old, "old", job).claim(2)) == handles[:2]
    hand = scanner(new, "new", replace(scan_page, concurrency=after))
    hand.reclaim()
    assert claim(hand) == handles[2 : 2 + more]


def test_max_running_holds_across_workers_and_scopes_and_spares_other_jobs(app):
    one, two = (Hand(app, name, [harvest, scan_page], max_running=2) for name in ("one", "two"))
    capped = {reap(app, scope=scope) for scope in "aabbc"}
    started = claim(one)
    other = scan(app)
    assert (len(started), claim(two)) == (2, [other])
    assert not app._store.has_due(two.capabilities)
    while one.held:
        one.finish()
        started += claim(one)
        assert len(one.held) <= 2
    assert sorted(started) == sorted(capped)


def test_real_workers_finish_every_parked_run_and_keep_the_limit(open_app):
    apps, running, most, lock = (
        [open_app() for _ in range(3)],
        Counter(),
        Counter(),
        threading.Lock(),
    )

    def handler(given, ctx):
        with lock:
            running[given.document_id] += 1
            most[given.document_id] = max(most[given.document_id], running[given.document_id])
        eventually(lambda: most[given.document_id] >= 2)  # The first run waits for a second.
        time.sleep(0.01)  # This leaves time for a third to start, if the limit let it.
        with lock:
            running[given.document_id] -= 1
        return {"page": 1, "text": ""}

    apps[0].enqueue_many(scan_page, [{"document_id": name, "page": 1} for name in "abc" * 15])
    for app in apps:
        app.handler(scan_page)(handler)
    threads = [threading.Thread(target=app.work, kwargs={"until_idle": True}) for app in apps]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(120)
    assert (apps[0].counts()["delivered"], max(most.values())) == (45, 2)


@pytest.mark.parametrize(("busy", "other"), [("a", "b"), ("b", "a"), ("a", ""), ("", "a")])
def test_ten_runs_of_200_targets_delay_another_tenant_by_a_round(job_of, open_app, busy, other):
    listed = {"type": "array", "items": {"type": "integer"}}
    job = job_of({"type": "object", "properties": {"to": listed}, "required": ["to"]}, targets="to")
    app = open_app()
    hand = Hand(app, jobs=[job, harvest])

    def one_round():
        claimed = hand.claim(5)
        hand.exchange(outcomes=dict.fromkeys(claimed, Outcome("delivered")))
        return claimed

    app.enqueue_many(job, [{"to": list(range(200))}] * 10, scope=busy)
    assert len(one_round()) == 5
    single = reap(app, scope=other)
    assert single in one_round() | one_round()


def test_scopes_take_turns_within_a_priority_and_keep_their_own_order(open_app):
    app = open_app()
    hand = Hand(app, jobs=[harvest, scan_page])
    queued = {s: [reap(app, scope=s), scan(app, scope=s), reap(app, scope=s)] for s in "abc"}
    started = []
    for _ in range(9):
        urgent = reap(app, scope="b", priority=1)
        first, second = hand.claim(2)
        assert first == urgent
        started.append(second)
    assert started == [queued[scope][number] for number in range(3) for scope in "cba"]


def test_scopes_take_turns_at_a_full_job_and_between_urgent_runs(open_app):
    app = open_app()
    hand, served = Hand(app, max_running=1), []
    scopes = {reap(app, scope=scope): scope for scope in "aaabbb"}
    for _ in range(4):
        served += map(scopes.get, hand.claim(5))
        assert not hand.claim(5)
        hand.finish()
        reap(app, priority=1)
        hand.attempt("delivered")
    assert served == list("baba")


@pytest.mark.parametrize("newcomer", ["", "a", "t 10a", "z"])
def test_many_backlogs_share_each_round_so_a_newcomer_waits_for_few(open_app, newcomer):
    app = open_app()
    hand = Hand(app, jobs=[harvest, scan_page])
    for number in range(12):
        sources = [{"source": f"s{each}"} for each in range(20)]
        app.enqueue_many(harvest, sources, scope=f"t {number:02}")

    def one_round():
        claimed = hand.claim(10)
        hand.exchange(outcomes=dict.fromkeys(claimed, Outcome("delivered")))
        assert len(claimed) == 10
        return claimed

    for _ in range(4):
        one_round()
    assert scan(app, scope=newcomer) in one_round() | one_round()
    assert scan(app, scope=newcomer, priority=1) in one_round()


@pytest.mark.parametrize(("busy", "priority"), [("a", 0), ("z", 0), ("", 0), ("z", 1), ("z", -1)])
def test_scopes_take_turns_at_a_capped_job_whatever_other_jobs_do(open_app, busy, priority):
    app = open_app()
    hand, served = Hand(app, jobs=[harvest, scan_page]), Counter()
    policies = hand.capabilities.policies
    policies["harvest"] = replace(policies["harvest"], max_running=1)
    capped = {reap(app, f"s{n}", scope=s, priority=priority): s for s in "xy" for n in range(8)}
    pages = [{"document_id": str(each), "page": 1} for each in range(40)]
    app.enqueue_many(scan_page, pages[: 40 if priority >= 0 else 2], scope=busy)
    for _ in range(8):
        claimed = hand.claim(4)
        hand.exchange(outcomes=dict.fromkeys(claimed, Outcome("delivered")))
        served.update(capped[handle] for handle in claimed if handle in capped)
    assert min(served["x"], served["y"]) >= 3


@pytest.mark.parametrize("seed", range(3))
def test_any_mix_starts_by_priority_then_in_turns_then_by_age(open_app, seed):
    app, chance, waiting = open_app(), random.Random(seed), {}
    hand, passed_over = Hand(app, jobs=[harvest, translate]), Counter()
    for _ in range(25):
        for _ in range(chance.randrange(7)):
            lane = chance.choice([0, 0, 0, 1, -1]), chance.choice(["", "a", "b", "c"][: 2 + seed])
            options = {"priority": lane[0], "scope": lane[1]}
            given = request("de", document_id=str(chance.random()))
            job, given = chance.choice([(harvest, {"source": "a"}), (translate, given)])
            waiting[app.enqueue(job, given, **options)[0].handle] = lane
        slots = chance.randint(1, 4)
        expected, claimed = min(slots, len(waiting)), hand.claim(slots)
        assert len(claimed) == expected
        for handle in claimed:
            lane = waiting[handle]
            assert lane[0] == max(priority for priority, _ in waiting.values())
            assert handle == next(each for each in waiting if waiting[each] == lane)
            del waiting[handle], passed_over[lane]
            passed_over.update({each for each in waiting.values() if each[0] == lane[0]} - {lane})
        assert max(passed_over.values(), default=0) <= 2 * 4
