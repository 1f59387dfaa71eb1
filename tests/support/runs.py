"""Requests, and a worker that a test steps by hand against the real store."""

import threading
import time
from contextlib import contextmanager
from datetime import timedelta

from jobshape._queue.rules.leases import Renewal
from jobshape._queue.rules.lifecycle import ENDINGS, Outcome, Policy
from jobshape._queue.rules.starting import Capabilities
from jobshape._queue.store import Demand, Report
from jobshape._queue.store.claiming import leases

from generated.jobs import harvest, ingest, scan_page, translate

LEASE = timedelta(days=1)  # Only a test that moves the clock that far sees it expire.
NOTHING = Demand()
HOUR = timedelta(hours=1)
SECRET = "hunter2's \\ \u00e9"
UPLOAD = {
    "knowledge_base": "6f1c2a9e-3b7d-4c58-9a10-52e4d8b7c3f1",
    "source": {"kind": "inline", "text": "a"},
    "token": SECRET,
}


def request(*locales, **changes):
    fields = {"collection": "pages", "document_id": "1", "source_locale": "en"}
    return {**fields, "target_locales": list(locales), **changes}


def ask(app, *locales, **options):
    """Enqueues a translation, and returns the handle of its first target."""
    return app.enqueue(translate, request(*locales), **options)[0].handle


def reap(app, source="a", **options):
    return app.enqueue(harvest, {"source": source}, **options)[0].handle


def scan(app, document="a", **options):
    """Enqueue a run of the job that allows two runs at once for each document."""
    return app.enqueue(scan_page, {"document_id": document, "page": 1}, **options)[0].handle


def dispositions(answers):
    return [(each.target, each.disposition) for each in answers]


def statuses(app, handle, **scope):
    return {each.target: each.status for each in app.get(handle, **scope).assignments}


def kinds(app, handle, target=...):
    return [event.kind for event in app.events(handle) if target in (..., event.target)]


def announced(app, handle):
    return [(event.target, event.kind) for event in app.events(handle) if event.kind in ENDINGS]


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result


def wait_for_renewals(app, number):
    """Wait until this many workers have renewed their leases, starting from now."""
    now = app._store.now()
    eventually(
        lambda: sum(each.renewed_at > max(now, each.started_at) for each in app.workers()) == number
    )


@contextmanager
def working(app, **options):
    """A real worker, in a thread."""
    thread = threading.Thread(target=app.work, kwargs={"grace": timedelta(0), **options})
    earlier = set(app._workers)
    thread.start()
    eventually(lambda: app._workers - earlier or not thread.is_alive())
    try:
        yield thread
    finally:
        app.stop()
        thread.join(30)
        assert not thread.is_alive()


class Hand:
    """Does what a worker does, one transaction at a time."""

    def __init__(self, app, name="hand", jobs=(translate, harvest, ingest), **policy):
        defaults = {"max_attempts": 3, "max_run_failures": None, "max_crashes": 3, "timeout": None}
        defaults |= {"backoff": timedelta(0), "max_backoff": HOUR}
        self.app, self.name, self.held = app, name, {}
        policies = {job.name: Policy(**defaults | policy) for job in jobs}
        self.has_broker = hasattr(app, "inbox")
        self.capabilities = Capabilities(policies, app._catalog.digests(*jobs))
        self.store = app._ready(*jobs)
        self.store.write(leases.open_lease, name, LEASE)

    def exchange(self, demand=NOTHING, outcomes=None, age=0, reclaim=False, **reported):
        """Report on every held claim. Return None if the lease has been ended."""
        reports = {
            handle: Report(claim.run, outcome=(outcomes or {}).get(handle), age=age, **reported)
            for handle, claim in self.held.items()
        }
        previous = self.store.now() - timedelta(seconds=0.2)  # So the lease is due for renewal.
        renewal = Renewal(self.name, LEASE, previous, reclaim)
        result = self.store.exchange(self.capabilities, renewal, reports, demand)
        if result:
            self.held = {h: claim for h, claim in self.held.items() if h in result.held}
            self.held |= {claim.run.handle: claim for claim in result.claims}
        return result

    def claim(self, slots=1, age=0):
        """Start runs, and return the target of each by handle."""
        handles = list(self.app.receive()) if self.has_broker else None
        result = self.exchange(Demand(slots, handles), age=age)
        started = {claim.run.handle: claim.target for claim in result.claims}
        if self.has_broker:  # The messages of those runs are used up.
            spent = {*result.admitted.unavailable, *started}
            self.app.inbox = [each for each in self.app.inbox if each not in spent]
        return started

    def finish(self, kind="delivered", reason=None, handle=None, **reported):
        handle = handle or next(iter(self.held))
        if not self.exchange(outcomes={handle: Outcome(kind, reason)}, **reported):
            self.held = {}

    def attempt(self, *outcomes):
        for kind in outcomes:
            assert self.claim()
            self.finish(kind, None if kind == "delivered" else f"{kind}!")

    def renew(self):
        return self.exchange() is not None

    def reclaim(self):
        return [run.handle for run, _ in self.exchange(reclaim=True).reclaimed]
