"""One attempt's use of its ledger. The handler's threads call it, and it calls no user code."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any, Literal, TypeVar

from jobshape._context import AttemptState, Cancelled
from jobshape._features.ledger import entries, fingerprints, sql
from jobshape._features.ledger.cache import LedgerCache
from jobshape._features.ledger.entries import Publication, Source
from jobshape._job import Job
from jobshape._queue.rules.lifecycle import RunState
from jobshape._queue.rules.requests import short_digest
from jobshape._queue.store import Store, is_outage
from jobshape._queue.store.db.database import chunks
from jobshape._queue.store.db.transaction import Transaction
from jobshape._records import Target

T = TypeVar("T")

WAIT_SECONDS = 0.05  # Between tries at a key that another attempt is sending.


def adopt(
    store: Store,
    job: Job[Any, Any],
    scope: str,
    target: Target,
    records: Mapping[Any, object] | Iterable[tuple[Any, object]],
    volatile: Collection[str],
) -> int:
    """Enter records in a ledger as sent, a batch at a time, and return how many were new."""
    ledger = fingerprints.ledger_of(job.name, scope, target)
    pairs = records.items() if isinstance(records, Mapping) else records
    identities = (fingerprints.identify(key, record, volatile) for key, record in pairs)
    return sum(store.write(sql.adopt, ledger, chunk) for chunk in chunks(identities))


class Ledger:
    """Decides which records one attempt sends, and records each send in the ledger."""

    def __init__(
        self, store: Store, run: RunState, target: Target, state: AttemptState, input_key: str
    ):
        self._store, self._run, self._state = store, run, state
        self._input_key = input_key
        self._ledger = fingerprints.ledger_of(run.job, run.scope, target)
        self._cache = LedgerCache(store.database, self._ledger)
        self._lock = threading.Lock()
        self._sending: set[str] = set()
        self._source: Source | None = None
        self._has_gaps = False
        self.counts = {"unchanged": 0, "withheld": 0}

    def on_delivery(self) -> Callable[[Transaction], None] | None:
        """Return what saves the source's token. After a failed send, the next run must not skip."""
        is_whole = not (self._has_gaps or self._sending or self._state.cancelled)
        if self._source and is_whole and not self._run.dry_run:
            return partial(sql.keep_source, source=self._source)
        return None

    def source_unchanged(self, token: object) -> bool:
        """Return whether the token is that of the last complete delivery, and remember it."""
        digest = short_digest(fingerprints.wire_form(token, "The token"))
        read = partial(self._store.read, sql.find_source, self._ledger, self._input_key)
        found = self._persist(read)
        self._source = found._replace(token="" if token is None else digest)
        return not self._run.force_full and found.token == digest

    def prepare(self, key: object, record: object, volatile: Collection[str]) -> Publication | None:
        """Return the entry to write for a record, or None if it is cached as sent. Never blocks."""
        self._state.raise_if_cancelled()
        name, fingerprint = fingerprints.identify(key, record, volatile)
        intent = Publication(name, fingerprint, "sending", self._run.handle, self._run.claims)
        if not self._lock.acquire(blocking=False):
            return intent
        try:
            return None if self._counts_as_sent(self._cache.peek(name), intent) else intent
        finally:
            self._lock.release()

    def try_to_begin(self, intent: Publication) -> Literal["send", "skip", "wait"]:
        """Try to take a key for sending. Return "wait" while another attempt is sending it."""
        return self._persist(partial(self._try, intent))

    def end(self, intent: Publication, *, is_sent: bool) -> None:
        """Record whether a send succeeded, and release its key."""

        def end() -> None:
            with self._lock:
                number = self._store.write(
                    sql.end_send, self._ledger, self._run, intent, is_sent=is_sent
                )
                self._cache.wrote(intent.key, number)

        self._has_gaps |= not is_sent
        try:
            self._persist(end)
        finally:
            self._sending.discard(intent.key)

    def _try(self, intent: Publication) -> Literal["send", "skip", "wait"]:
        with self._lock:
            self._state.raise_if_cancelled()
            if intent.key in self._sending:
                return "wait"
            if self._counts_as_sent(self._cache.find(intent.key), intent):
                return "skip"
            if self._run.dry_run:
                self.counts["withheld"] += 1
                return "skip"
            begun = self._store.write(
                sql.begin_send,
                self._ledger,
                self._run,
                intent,
                self._input_key,
                has_source=bool(self._source),
            )
            if begun is None:
                self._state.cancelled = True
                raise Cancelled
            number, found, is_mine = begun
            self._cache.wrote(intent.key, number)
            if is_mine:
                self._sending.add(intent.key)
                if self._source:
                    self._source = self._source._replace(sends=self._source.sends + 1)
                return "send"
            return "skip" if self._counts_as_sent(found, intent) else "wait"

    def _counts_as_sent(self, found: Publication | None, intent: Publication) -> bool:
        """Return whether the record was already sent, and if so count it as unchanged."""
        if found is None or not entries.is_sent(found, intent, force_full=self._run.force_full):
            return False
        # What an earlier attempt of this run sent is already counted as published.
        self.counts["unchanged"] += found.handle != intent.handle or found.claims == intent.claims
        return True

    def _persist(self, work: Callable[[], T]) -> T:
        """Retry through an outage, which then costs no attempt. On an event loop, raise instead."""
        while True:
            try:
                return work()
            except Exception as error:
                if not is_outage(error) or asyncio._get_running_loop():
                    raise
            time.sleep(WAIT_SECONDS)
            self._state.raise_if_cancelled()
