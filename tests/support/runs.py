"""Requests, and a worker that a test steps by hand against the real store."""

import threading
import time
from contextlib import contextmanager
from datetime import timedelta

from jobshape._rules.lifecycle import ENDINGS, Outcome, Policy
from jobshape._store.queue import claims, leases
from jobshape._store.queue.due import ClaimQuery
from jobshape._store.queue.messages import Invitations

from generated.jobs import harvest, ingest, translate

LEASE = timedelta(days=1)  # Only a test that moves the clock that far sees it expire.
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


@contextmanager
def working(app, **options):
    """A real worker, in a thread."""
    thread = threading.Thread(target=app.work, kwargs={"grace": timedelta(0), **options})
    thread.start()
    eventually(lambda: app._workers)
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
        kind = Invitations if self.has_broker else ClaimQuery
        self.offer = kind(policies, app._catalog.digests(*jobs), frozenset())
        self.write = app._prepare(*jobs).write
        self.write(lambda transaction: leases.open_lease(transaction, name, LEASE))

    def claim(self, slots=1, age=0):
        """The targets that it started, by handle."""
        runs = [(claim.run, age) for claim in self.held.values()]
        arguments = (self.name, self.app._catalog, self.offer)
        if self.has_broker:
            self.offer.handles = self.app.receive()
        found, _ = self.write(lambda t: claims.claim(t, *arguments, slots=slots, held=runs))
        if self.has_broker:  # Those messages are spent.
            spent = self.offer.unclaimable | {claim.run.handle for claim in found}
            self.app.inbox = [each for each in self.app.inbox if each not in spent]
        self.held |= {claim.run.handle: claim for claim in found}
        return {claim.run.handle: claim.target for claim in found}

    def finish(self, kind="delivered", reason=None, handle=None):
        handle = handle or next(iter(self.held))
        reports = {each: claims.Report(claim.run) for each, claim in self.held.items()}
        reports[handle] = reports[handle]._replace(outcome=Outcome(kind, reason))
        still = self.write(lambda t: claims.settle(t, self.name, self.offer, reports))
        self.held = {each: claim for each, claim in self.held.items() if each in still}

    def attempt(self, *outcomes):
        for kind in outcomes:
            assert self.claim()
            self.finish(kind, None if kind == "delivered" else f"{kind}!")

    def renew(self):
        return self.write(lambda transaction: leases.renew_lease(transaction, self.name, LEASE))

    def reclaim(self):
        assert self.renew()
        return [run.handle for run in self.write(leases.reclaim)]
