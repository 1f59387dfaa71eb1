"""One attempt's use of its ledger. The handler's threads call it, and it calls no user code."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, Literal, TypeVar

from jobshape._context import WAIT_SECONDS, Cancelled, Context
from jobshape._rules.lifecycle import RunState
from jobshape._store import fingerprints, ledger
from jobshape._store.database import Database, Transaction, is_outage
from jobshape._store.ledger import Publication, Source
from jobshape._worker.mirror import Mirror

T = TypeVar("T")


class Publisher:
    def __init__(self, database: Database, run: RunState, context: Context[Any], input_key: str):
        self._database, self._run, self._context = database, run, context
        self._input_key = input_key
        self._ledger = fingerprints.ledger_of(run.job, run.scope, context.target)
        self._mirror = Mirror(database, self._ledger)
        self._lock = threading.Lock()
        self._sending: set[str] = set()
        self._source: Source | None = None
        self._has_gaps = False
        self.counts = {"unchanged": 0, "withheld": 0}

    @property
    def source(self) -> Source | None:
        """What to keep if the attempt is delivered. A pass with gaps must not excuse the next."""
        is_whole = not (self._has_gaps or self._sending or self._context.cancelled)
        return self._source if is_whole and not self._run.dry_run else None

    def source_unchanged(self, token: object) -> bool:
        digest = fingerprints.short_digest(fingerprints.wire_form(token, "The token"))
        find = partial(ledger.find_source, ledger=self._ledger, input=self._input_key)
        found = self._persist(partial(self._database.read, find))
        self._source = found._replace(token="" if token is None else digest)
        return not self._run.force_full and found.token == digest

    def prepare(self, key: object, record: object, volatile: Collection[str]) -> Publication | None:
        """The intent to send it, or None if it is known to be unchanged. It never blocks."""
        self._context.raise_if_cancelled()
        name, fingerprint = fingerprints.identify(key, record, volatile)
        intent = Publication(name, fingerprint, "sending", self._run.handle, self._run.claims)
        if not self._lock.acquire(blocking=False):
            return intent
        try:
            return None if self._counts_as_sent(self._mirror.peek(name), intent) else intent
        finally:
            self._lock.release()

    def try_to_begin(self, intent: Publication) -> Literal["send", "skip", "wait"]:
        """It says to wait while a live attempt is sending the same key."""
        return self._persist(partial(self._try, intent))

    def end(self, intent: Publication, *, is_sent: bool) -> None:
        def write(transaction: Transaction) -> int:
            number = ledger.lock(transaction, self._ledger)
            ledger.conclude(transaction, self._ledger, self._run, intent, is_sent=is_sent)
            return number

        def end() -> None:
            with self._lock:
                self._mirror.wrote(intent.key, self._database.write(write))

        self._has_gaps |= not is_sent
        try:
            self._persist(end)
        finally:
            self._sending.discard(intent.key)

    def _try(self, intent: Publication) -> Literal["send", "skip", "wait"]:
        def write(transaction: Transaction) -> tuple[int, Publication | None, bool]:
            number = ledger.lock(transaction, self._ledger)
            if not ledger.is_running(transaction, intent):
                self._context._cancelled = True
                raise Cancelled
            found = ledger.find(transaction, self._ledger, intent.key)
            if self._is_sent(found, intent) or self._is_taken(transaction, found):
                return number, found, False
            ledger.put(transaction, self._ledger, intent)
            if self._source:
                ledger.watch_source(transaction, self._ledger, self._input_key)
            ledger.note_send(transaction, self._ledger, input=self._input_key)
            return number, found, True

        with self._lock:
            self._context.raise_if_cancelled()
            if intent.key in self._sending:
                return "wait"
            if self._counts_as_sent(self._mirror.find(intent.key), intent):
                return "skip"
            if self._run.dry_run:
                self.counts["withheld"] += 1
                return "skip"
            number, found, is_mine = self._database.write(write)
            self._mirror.wrote(intent.key, number)
            if is_mine:
                self._sending.add(intent.key)
                if self._source:
                    self._source = self._source._replace(sends=self._source.sends + 1)
                return "send"
            return "skip" if self._counts_as_sent(found, intent) else "wait"

    def _is_taken(self, transaction: Transaction, found: Publication | None) -> bool:
        if found is None or found.state != "sending" or found.handle == self._run.handle:
            return False
        return ledger.is_running(transaction, found)

    def _is_sent(self, found: Publication | None, intent: Publication) -> bool:
        """A forced run trusts only itself, so that it too goes on where a crash left it."""
        if found is None or (self._run.force_full and found.handle != intent.handle):
            return False
        return found.state == "sent" and found.fingerprint == intent.fingerprint

    def _counts_as_sent(self, found: Publication | None, intent: Publication) -> bool:
        if found is None or not self._is_sent(found, intent):
            return False
        # What an earlier attempt of this run sent is already counted as published.
        self.counts["unchanged"] += found.handle != intent.handle or found.claims == intent.claims
        return True

    def _persist(self, work: Callable[[], T]) -> T:
        """Through an outage, so that one uses no attempt; but never by holding up an event loop."""
        while True:
            try:
                return work()
            except Exception as error:
                if not is_outage(error) or asyncio._get_running_loop():
                    raise
            time.sleep(WAIT_SECONDS)
            self._context.raise_if_cancelled()
