"""Random orders of enqueue, claim, fail, cancel and lease expiry, against a plain model."""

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
from jobshape._rules.lifecycle import ENDINGS
from jobshape._store.db.tables import metadata
from jobshape.testing import advance_clock
from support.runs import HOUR, LEASE, Hand, request

from generated.jobs import translate

LOCALES = st.lists(st.sampled_from(["de", "fr", "it", "es"]), min_size=1, max_size=3)
OUTCOMES = st.sampled_from(["delivered", "degraded", "error", "error", "gave up", "stopped"])
MAX_ATTEMPTS = 2


class Queue(RuleBasedStateMachine):
    def __init__(self, app):
        super().__init__()
        self.app, self.names = app, count()
        with app._ready(translate).engine.begin() as connection:
            for table in (*metadata.tables.values(), translate.storage.table):
                if table.name not in ("jobshape_store", "jobshape_input_tables"):
                    connection.execute(sa.delete(table))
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
