"""Feeds callbacks the events of the feed, in its order, and keeps each one's place.

A callback that is slow or has failed sits out, and the others go on without it.
"""

from __future__ import annotations

import inspect
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from jobshape._catalog import Catalog
from jobshape._records import Notice
from jobshape._registry import Function
from jobshape._rules.upgrading import Unmovable
from jobshape._store import cursors, feed, inputs
from jobshape._store.database import Database, Transaction, is_outage, log
from jobshape._store.reads import as_event
from jobshape._worker.attempts import describe
from jobshape._worker.calls import Call, Caller
from jobshape._worker.lease import Lease
from jobshape.model import Model
from jobshape.model._redaction import Scrubber

_BATCH = 100  # A crash repeats at most this many events for each callback.
_WAITS = (0.2, 1.0)  # In seconds, after a first and a second failed try.
_TRIES = len(_WAITS) + 1
_TIMEOUT_SECONDS = 60
_PATIENCE_SECONDS = 0.25  # How long one callback may hold up the others in a batch.

Functions = Mapping[tuple[str, str | None], Function]


@dataclass
class _Flight:
    call: Call
    ended: Future[BaseException | None]
    times_out: float


@dataclass
class _Held:
    """A callback that this worker feeds."""

    name: str
    cursor: cursors.Cursor
    stored: cursors.Cursor
    # The last holder may have died of one of its next events, so each try is stored before it is
    # made, until this many have passed.
    careful_for: int = _BATCH
    not_before: float = 0
    flight: _Flight | None = None
    failed: list[tuple[int, str]] = field(default_factory=list)

    def is_ready(self, now: float) -> bool:
        if self.flight:
            return self.flight.ended.done() or now >= self.flight.times_out
        return now >= self.not_before


class Feeder:
    def __init__(
        self,
        database: Database,
        catalog: Catalog,
        callbacks: Mapping[str, Functions],
        lease: Lease,
        caller: Caller,
        *,
        ignore_delays: bool,
        on_error: Callable[[BaseException], None],
    ):
        self._database, self._catalog, self._callbacks = database, catalog, callbacks
        self._lease, self._caller = lease, caller
        self._ignore_delays, self._on_error = ignore_delays, on_error
        self._worker = ""
        self._held: dict[str, _Held] = {}
        self.nudge, self.closed = threading.Event(), threading.Event()

    def run(self, poll: float) -> None:
        """Once closed, it only sees through the calls that it has begun."""
        while not self.closed.is_set() or (
            self._lease.worker and any(h.flight for h in self._held.values())
        ):
            is_busy = False
            self.nudge.clear()
            try:
                is_busy = self._pass()
            except Exception as error:  # noqa: BLE001 - Callbacks must not stop the jobs.
                if not is_outage(error):
                    log.exception("Callbacks could not be fed")
            if not is_busy:
                self.nudge.wait(poll)

    def _pass(self) -> bool:
        """Whether there may be more to do at once."""
        database, worker, names = self._database, self._lease.worker, list(self._callbacks)
        if worker != self._worker:
            self._worker, self._held = worker, {}
        if not worker:
            return False
        if database.read(lambda t: cursors.any_free(t, names)):
            database.write(lambda t: cursors.take(t, worker, names))
        stored = database.read(lambda t: cursors.held_by(t, worker))
        self._held = {
            name: self._held.get(name) or _Held(name, at, at) for name, at in stored.items()
        }

        by_place: dict[int, list[_Held]] = {}
        for held in self._held.values():
            if held.is_ready(time.monotonic()) and (held.flight or not self.closed.is_set()):
                by_place.setdefault(held.cursor.seen, []).append(held)
        if by_place:
            feed.assign_places(database)
        return sum(self._feed(group, start) for start, group in sorted(by_place.items())) > 0

    def _feed(self, group: list[_Held], start: int) -> int:
        def load(transaction: Transaction) -> tuple[Sequence[Any], dict[str, Model], int]:
            which = cursors.wanted({want for held in group for want in self._callbacks[held.name]})
            rows, reached = feed.read_rows(transaction, which, start, _BATCH)
            return rows, inputs.load_models(transaction, self._catalog, rows), reached

        rows, models, reached = self._database.read(load)
        patience = {held.name: _PATIENCE_SECONDS for held in group}
        active = list(group)
        for row in rows:
            version, model = self._catalog.reader(row.job, row.digest), models.get(row.handle)
            if version is None:
                active = [held for held in active if not self._hands_over(held, row)]
            notice: Notice[Any] = Notice(**vars(as_event(row)), input=None)
            if version and model is not None:
                with suppress(Unmovable):
                    notice = replace(notice, input=self._catalog.upgraded(version, model))
            for held in active.copy():
                began = time.monotonic()
                if self._offer(held, notice, row.in_feed, patience[held.name]):
                    patience[held.name] -= time.monotonic() - began
                else:
                    active.remove(held)
        for held in active:
            if reached > held.cursor.seen:
                held.cursor = held.cursor._replace(seen=reached)
        self._save(group)
        return len(rows)

    def _hands_over(self, held: _Held, row: Any) -> bool:
        """During a deploy, an old worker must not feed a callback an input that it cannot read."""
        if (
            held.flight
            or not {(row.kind, row.job), (row.kind, None)} & self._callbacks[held.name].keys()
        ):
            return False
        self._save([held])
        if not self._database.write(
            lambda t: cursors.hand_over(t, self._worker, held.name, row.digest)
        ):
            return False
        del self._held[held.name]
        return True

    def _save(self, group: list[_Held]) -> None:
        def save(transaction: Transaction) -> None:
            for held in changed:
                cursors.advance(transaction, self._worker, held.name, held.cursor, held.failed)

        if changed := [held for held in group if held.cursor != held.stored]:
            self._database.write(save)
        for held in changed:
            held.stored, held.failed = held.cursor, []

    def _offer(self, held: _Held, notice: Notice[Any], place: int, patience: float) -> bool:
        """Whether the callback is done with this event, for better or worse."""
        functions = self._callbacks[held.name]
        function = functions.get((notice.kind, notice.job)) or functions.get((notice.kind, None))
        if function is None:
            return True
        error: BaseException | None = RuntimeError("its worker was lost during each try")
        if held.flight is None and held.cursor.tries < _TRIES:
            if self.closed.is_set() or self._lease.worker != self._worker:
                return False
            held.flight = self._begin(held, function, notice)
        if flight := held.flight:
            if wait([flight.ended], max(patience, 0)).done:
                error = flight.ended.result()
            elif time.monotonic() < flight.times_out:
                return False
            else:
                self._caller.interrupt(flight.call)
                error = TimeoutError(f"the callback took more than {_TIMEOUT_SECONDS} s")
            held.flight = None
        if error is not None and not self._gives_up(held, notice, error):
            return False
        held.cursor, held.careful_for = cursors.Cursor(place), held.careful_for - 1
        return True

    def _begin(self, held: _Held, function: Function, notice: Notice[Any]) -> _Flight:
        trying = cursors.Cursor(held.cursor.seen, held.cursor.tries + 1, is_calling=True)
        if held.careful_for > 0:
            self._database.write(
                lambda t: cursors.advance(t, self._worker, held.name, trying, held.failed)
            )
            held.stored = trying
        held.cursor = trying
        ended: Future[BaseException | None] = Future()
        ended.add_done_callback(lambda _: self.nudge.set())
        call = Call(
            partial(function, notice),
            lambda _, error: ended.set_result(error),
            is_async=inspect.iscoroutinefunction(function),
        )
        self._caller.start([call])
        return _Flight(call, ended, time.monotonic() + _TIMEOUT_SECONDS)

    def _gives_up(self, held: _Held, notice: Notice[Any], error: BaseException) -> bool:
        self._on_error(error)
        held.cursor, name = held.cursor._replace(is_calling=False), held.name
        summary, trace = describe(error, Scrubber(notice.input))
        if held.cursor.tries < _TRIES:
            log.warning(
                "The callback %s failed on %s, and will be tried again: %s",
                name,
                notice.handle,
                summary,
            )
            held.not_before = (
                0 if self._ignore_delays else time.monotonic() + _WAITS[held.cursor.tries - 1]
            )
            return False
        log.error("The callback %s failed on %s for the last time:\n%s", name, notice.handle, trace)
        held.failed.append((notice.sequence, summary))
        return True
