"""The built-in worker in two parts: one claims what messages name, and one does all the rest."""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from queue import SimpleQueue

from jobshape._app.working import GRACE
from jobshape._rules.lifecycle import Policy
from jobshape._store.db.database import Database
from jobshape._store.queue.due import ClaimQuery
from jobshape._store.queue.messages import Invitations
from jobshape._worker.worker import POLL_SECONDS, Options, Worker, WorkerConfig
from jobshape.celery._broker import Broker

# Celery's own pool limits the attempts, so `concurrency` only sets the limit on hung threads.
_OPTIONS = Options(concurrency=5, until_idle=False, grace=timedelta(0))


class Invited(Worker):
    """One for each process, so that the attempts that die together share a lease."""

    def __init__(self, database: Database, duties: WorkerConfig):
        super().__init__(database, replace(duties, callbacks={}, schedules=()), _OPTIONS)
        self._requests: SimpleQueue[tuple[str, threading.Event]] = SimpleQueue()
        self._waiting: dict[str, threading.Event] = {}
        self._claimed: list[tuple[str, threading.Event]] = []

    def invite(self, handle: str) -> threading.Event:
        """It is set when the attempt has ended or there is none to make. Setting it withdraws."""
        self._requests.put((handle, ended := threading.Event()))
        self.wake()
        return ended

    def _make_offer(
        self, policies: Mapping[str, Policy], present: frozenset[str], older: frozenset[str]
    ) -> ClaimQuery:
        self._invitations = Invitations(policies, present, older)
        return self._invitations

    def _work(self) -> str:
        return f"{', '.join(self._handlers) or 'no job'}, as Celery's messages ask"

    def _listen(self) -> None:
        """Messages wake it."""

    def _start_chores(self) -> None:
        """They are the sweeper's."""

    def _free_slots(self) -> int:
        while not self._requests.empty():
            handle, ended = self._requests.get()
            if self._waiting.setdefault(handle, ended) is not ended:
                ended.set()
        self._waiting = {k: ended for k, ended in self._waiting.items() if not ended.is_set()}
        self._invitations.handles, self._invitations.unclaimable = list(self._waiting), set()
        return len(self._waiting)

    def _step(self, *, is_woken: bool) -> float | None:
        before = dict(self._held)
        wait = super()._step(is_woken=is_woken)
        for handle in list(self._waiting):
            if self._held.get(handle) not in (None, before.get(handle)):
                self._claimed.append((handle, self._waiting.pop(handle)))
            elif handle in self._invitations.unclaimable:
                self._waiting.pop(handle).set()
        running = self._held.keys()
        for handle, ended in self._claimed:
            if handle not in running:
                ended.set()
        self._claimed = [each for each in self._claimed if each[0] in running]
        return wait


class Sweeper(Worker):
    """It reclaims, fires schedules, feeds callbacks and sends messages. It claims nothing."""

    def __init__(self, database: Database, duties: WorkerConfig, broker: Broker):
        self._broker, self._news = broker, threading.Event()
        super().__init__(database, duties, replace(_OPTIONS, grace=GRACE))

    def _free_slots(self) -> int:
        return 0

    def wake(self) -> None:
        self._news.set()

    def run(self) -> None:
        sending = threading.Thread(target=self._send, name="jobshape-sender", daemon=True)
        sending.start()
        try:
            super().run()
        finally:
            self._news.set()
            sending.join(1)

    def stop(self) -> None:
        """A signal to the whole group comes again from the supervisor, and must not hurry it."""
        if not self._is_stopping:
            super().stop()

    def _work(self) -> str:
        return "the sweep for Celery"

    def _send(self) -> None:
        """In a thread of its own, since a broker that is slow must not cost the lease."""
        resend_at = 0.0
        while not self._feeder.closed.is_set():
            self._news.wait(POLL_SECONDS)
            self._news.clear()
            if self._lease.worker:
                self._broker.send_due(self._database)
                if time.monotonic() >= resend_at:
                    self._broker.resend_lost(
                        self._database, self._offer.present | self._offer.older
                    )
                    resend_at = time.monotonic() + self._broker.resend_after.total_seconds() / 2
