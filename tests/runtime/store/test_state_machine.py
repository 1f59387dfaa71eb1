"""Random orders of enqueue, claim, fail, cancel and lease expiry, against a plain model."""

from collections import Counter
from datetime import timedelta
from itertools import count

import sqlalchemy as sa
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from jobshape import ALL_SCOPES
from jobshape._queue.rules.lifecycle import ENDINGS
from jobshape._queue.rules.requests import child_request
from jobshape._queue.store.db.tables import metadata
from jobshape.testing import advance_clock
from support.counting import check_counts
from support.runs import HOUR, LEASE, Hand, request, scan

from generated.jobs import scan_page, translate

LOCALES = st.lists(st.sampled_from(["de", "fr", "it", "es"]), min_size=1, max_size=3)
OUTCOMES = st.sampled_from(["delivered", "degraded", "error", "error", "gave up", "stopped"])
MAX_ATTEMPTS = 2
KEY_LIMIT, MAX_RUNNING = scan_page.concurrency.limit, 3


def empty(app, job):
    with app._ready(job).database.engine.begin() as connection:
        for table in (*metadata.tables.values(), job.storage.table):
            if table.name not in ("jobshape_store", "jobshape_input_tables"):
                connection.execute(sa.delete(table))


class Queue(RuleBasedStateMachine):
    def __init__(self, app):
        super().__init__()
        self.app, self.names = app, count()
        empty(app, translate)
        self.hands, self.stale = [self.hire(), self.hire()], []
        self.expected = {}  # By handle, each target's status.
        self.documents, self.failures, self.cancelled = {}, {}, set()

    def hire(self):
        return Hand(self.app, str(next(self.names)), max_attempts=MAX_ATTEMPTS, max_crashes=1000)

    def owed(self, handle):
        return [target for target, status in self.expected[handle].items() if status not in ENDINGS]

    @rule(document=st.sampled_from("12"), locales=LOCALES)
    def enqueue(self, document, locales):
        live = [
            h
            for h in self.expected
            if self.documents[h] == document and self.owed(h) and h not in self.cancelled
        ]
        for answer in self.app.enqueue(translate, request(*locales, document_id=document)):
            owing = [handle for handle in live if answer.target in self.owed(handle)]
            never_held = [handle for handle in live if answer.target not in self.expected[handle]]
            assert answer.disposition == (
                "covered" if owing else "appended" if never_held else "queued"
            )
            assert answer.handle in (owing or never_held[-1:]) or not (
                owing or never_held or answer.handle in live
            )
            self.documents[answer.handle] = document
            self.expected.setdefault(answer.handle, {}).setdefault(answer.target, "pending")

    @rule(which=st.integers(0, 1), slots=st.integers(1, 2))
    def claim(self, which, slots):
        waiting = [
            h
            for h, each in self.expected.items()
            if self.owed(h) and "running" not in each.values()
        ]
        claimed = self.hands[which].claim(slots)
        assert len(claimed) == min(slots, len(waiting))
        for handle, target in claimed.items():
            assert (handle in waiting, target) == (True, self.owed(handle)[0])
            self.expected[handle][target] = "running"

    @precondition(lambda self: any(hand.held for hand in self.hands))
    @rule(outcome=OUTCOMES, data=st.data())
    def finish(self, outcome, data):
        held = [(hand, handle) for hand in self.hands for handle in hand.held]
        hand, handle = held[data.draw(st.integers(0, len(held) - 1))]
        target = hand.held[handle].target
        hand.finish(outcome, handle=handle)
        failures = self.failures[handle, target] = self.failures.get((handle, target), 0) + (
            outcome == "error"
        )
        if outcome == "gave up":
            self.expected[handle] |= dict.fromkeys(self.owed(handle), "failed")
        elif outcome in ENDINGS or failures == MAX_ATTEMPTS:
            self.expected[handle][target] = outcome if outcome in ENDINGS else "failed"
        else:
            self.put_back(handle, target)

    def put_back(self, handle, target):
        self.expected[handle][target] = "cancelled" if handle in self.cancelled else "pending"

    @precondition(lambda self: self.expected)
    @rule(data=st.data())
    def cancel(self, data):
        handle = list(self.expected)[data.draw(st.integers(0, len(self.expected) - 1))]
        takes_effect = bool(self.owed(handle)) and handle not in self.cancelled
        assert self.app.cancel([handle]) == [handle] * takes_effect
        self.cancelled.add(handle)
        self.expected[handle] = {
            t: "cancelled" if s == "pending" else s for t, s in self.expected[handle].items()
        }

    @rule(which=st.integers(0, 1))
    def expire_lease(self, which):
        lost = self.hands.pop(which)
        advance_clock(self.app, LEASE + HOUR)
        assert set(self.hands[0].reclaim()) == set(lost.held)
        for handle, claim in lost.held.items():
            self.put_back(handle, claim.target)
        self.hands.append(self.hire())
        self.stale += [lost] * bool(lost.held)

    @precondition(lambda self: self.stale)
    @rule(outcome=OUTCOMES)
    def report_stale_outcome(self, outcome):
        self.stale.pop().finish(outcome)

    @invariant()
    def the_store_agrees(self):
        check_counts(self.app)
        stored = {(entry.handle, entry.target): entry.status for entry in self.app.list(limit=1000)}
        assert stored == {
            (h, t): status for h, each in self.expected.items() for t, status in each.items()
        }

    def teardown(self):
        for handle, expected in self.expected.items():
            events = self.app.events(handle)
            for target, status in expected.items():
                kinds = [event.kind for event in events if event.target == target]
                assert kinds[0] == "queued"
                assert [k for k in kinds if k in ENDINGS] == (
                    [kinds[-1]] if status in ENDINGS else []
                )
                assert status not in ENDINGS or kinds[-1] == status
            order = ("running", "pending", *ENDINGS)
            assert self.app.get(handle).status == next(s for s in order if s in expected.values())
        self.app.prune(timedelta(0))
        assert {e.handle for e in self.app.list(limit=1000)} == set(
            filter(self.owed, self.expected)
        )


def test_every_assignment_has_queued_first_and_exactly_one_ending_last(app):
    run_state_machine_as_test(
        lambda: Queue(app), settings=settings(max_examples=40, stateful_step_count=40)
    )


class Workflow(RuleBasedStateMachine):
    """Follow-ups and children under a concurrency key and `max_running`, in two scopes."""

    def __init__(self, app):
        super().__init__()
        empty(app, scan_page)
        self.app, self.names = app, count()
        self.hands = [self.hire(), self.hire()]
        self.status, self.keys, self.waits = {}, {}, {}

    def hire(self):
        options = {"max_crashes": 1000, "max_running": MAX_RUNNING}
        return Hand(self.app, str(next(self.names)), [scan_page], **options)

    def holds(self, handle):
        """Return whether a run's condition holds, or None if that is not decided yet."""
        after, when = self.waits[handle]
        endings = [self.status[each] for each in after]
        if when == "delivered" and set(endings) & set(ENDINGS) - {"delivered"}:
            return False
        if not set(endings) <= set(ENDINGS):
            return None
        return when != "failed" or "failed" in endings

    def update(self, handle, status):
        self.status[handle] = status
        for each in self.status:  # Predecessors come before their follow-ups.
            if self.status[each] == "pending" and self.holds(each) is False:
                self.status[each] = "cancelled"

    def options(self, data, scope):
        known = [handle for handle, key in self.keys.items() if key[0] == scope]
        chosen = data.draw(st.lists(st.integers(1, len(known)), max_size=3)) if known else []
        when = data.draw(st.sampled_from(["delivered", "failed", "ended"]))
        return {"after": [known[-n] for n in chosen], "when": when} if chosen else {}

    def add(self, handle, key, after=(), when="delivered"):
        self.keys[handle], self.waits[handle] = key, (after, when)
        self.update(handle, "pending")

    def running(self):
        return Counter(self.keys[h] for h, status in self.status.items() if status == "running")

    @rule(key=st.sampled_from([("", "a"), ("", "b"), ("x", "a")]), data=st.data())
    def enqueue(self, key, data):
        for _ in range(data.draw(st.integers(1, 3))):
            options = self.options(data, key[0])
            self.add(scan(self.app, key[1], scope=key[0], **options), key, **options)

    @rule(which=st.integers(0, 1), slots=st.integers(1, 4))
    def claim(self, which, slots):
        running = self.running()
        ready = [h for h, status in self.status.items() if status == "pending" and self.holds(h)]
        waiting = Counter(map(self.keys.get, ready))
        room = sum(min(number, KEY_LIMIT - running[key]) for key, number in waiting.items())
        claimed = self.hands[which].claim(slots)
        assert claimed.keys() <= set(ready)
        assert len(claimed) == min(slots, room, MAX_RUNNING - running.total())
        self.status |= dict.fromkeys(claimed, "running")
        assert max(self.running().values(), default=0) <= KEY_LIMIT

    @precondition(lambda self: any(hand.held for hand in self.hands))
    @rule(outcome=st.sampled_from(["delivered", "degraded", "failed", "deferred"]), data=st.data())
    def finish_with_a_child(self, outcome, data):
        held = [(hand, claim.run) for hand in self.hands for claim in hand.held.values()]
        hand, run = held[data.draw(st.integers(0, len(held) - 1))]
        options, given = self.options(data, run.scope), [{"document_id": "a", "page": 1}]
        child, [[enqueued]] = child_request(scan_page, given, run, **options)
        hand.finish(outcome, handle=run.handle, children=[child])
        self.update(run.handle, "pending" if outcome == "deferred" else outcome)
        if outcome == "delivered":
            self.add(enqueued.handle, (run.scope, "a"), **options)

    @precondition(lambda self: "pending" in self.status.values())
    @rule(data=st.data())
    def cancel(self, data):
        pending = [handle for handle, status in self.status.items() if status == "pending"]
        handle = pending[data.draw(st.integers(0, len(pending) - 1))]
        self.app.cancel([handle], scope=ALL_SCOPES)
        self.update(handle, "cancelled")

    @rule(which=st.integers(0, 1))
    def expire_lease(self, which):
        lost = self.hands.pop(which)
        advance_clock(self.app, LEASE + HOUR)
        assert set(self.hands[0].reclaim()) == set(lost.held)
        self.status |= dict.fromkeys(lost.held, "pending")
        self.hands.append(self.hire())

    @invariant()
    def the_store_agrees(self):
        check_counts(self.app)
        listed = self.app.runs(scope=ALL_SCOPES, limit=1000)
        assert {each.handle: each.status for each in listed} == self.status

    def teardown(self):
        events = self.app.feed(scope=ALL_SCOPES, limit=1000)
        endings = sorted((each.handle, each.kind) for each in events if each.kind in ENDINGS)
        assert endings == sorted(pair for pair in self.status.items() if pair[1] in ENDINGS)


def test_follow_ups_start_only_after_their_condition_and_within_every_limit(open_app):
    app = open_app()
    run_state_machine_as_test(
        lambda: Workflow(app), settings=settings(max_examples=20, stateful_step_count=30)
    )
