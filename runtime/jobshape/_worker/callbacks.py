"""Calls callbacks with the events of the feed, in its order, and retries those that fail.

Callbacks at the same position are called together, event by event. One that is slow falls behind,
and the others go on without it. Each callback has one call in progress at a time.
"""

from __future__ import annotations

import copy
import inspect
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from jobshape._catalog import Catalog
from jobshape._records import Notice
from jobshape._registry import Function
from jobshape._rules import callbacks as rules
from jobshape._rules.callbacks import Delivery
from jobshape._rules.upgrading import UpgradeError
from jobshape._store.db.database import Database, Transaction, log
from jobshape._store.events import backlog, feed
from jobshape._store.events import callbacks as cursors
from jobshape._store.query.reads import as_event
from jobshape._store.queue import inputs
from jobshape._worker.attempts import describe
from jobshape._worker.calls import Call, Caller
from jobshape._worker.lease import Lease
from jobshape._worker.outages import ErrorLog
from jobshape.model import Model
from jobshape.model._redaction import Scrubber

_BATCH = 100  # A crash repeats at most this many events for each callback.
_TIMEOUT_SECONDS = 60
_SLOW_SECONDS = 0.25  # How long one callback may hold up the others in a batch.

Functions = Mapping[tuple[str, str | None], Function]
"""One callback's functions, by the event's kind and the job's name, or None for any job."""


@dataclass
class _CallInProgress:
    call: Call
    ended: Future[BaseException | None]
    deadline: float
    delivery: Delivery
    is_stored: bool  # Whether the delivery has a row in the backlog.
    position: int  # Where the callback will be in the feed after this call.
    scrubber: Scrubber


@dataclass
class _Subscriber:
    """A callback that this worker holds."""

    name: str
    functions: Functions
    position: int
    saved_position: int
    changed: dict[Delivery, bool] = field(default_factory=dict)  # As `backlog.save` takes it.
    blocked: set[str] = field(default_factory=set)  # Runs whose next events must wait.
    # The previous holder may have been killed by one of the next events. So this many calls are
    # recorded before they are made.
    calls_to_record: int = _BATCH
    retried_last: bool = False  # Retries and new events alternate, so that neither starves.
    current: _CallInProgress | None = None

    def function_for(self, event: Any) -> Function | None:
        return self.functions.get((event.kind, event.job)) or self.functions.get((event.kind, None))


class CallbackRunner:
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
        self._subscribers: dict[str, _Subscriber] = {}
        self._clock = datetime.now(UTC), time.monotonic()  # The database's time, and when read.
        self.wake_up, self.closed = threading.Event(), threading.Event()

    def run(self, poll_seconds: float) -> None:
        """Call callbacks until `closed` is set and the calls in progress have ended."""
        errors = ErrorLog("Callbacks")
        while not self.closed.is_set() or (
            self._lease.worker and any(each.current for each in self._subscribers.values())
        ):
            is_busy = False
            self.wake_up.clear()
            try:
                is_busy = self._step()
                errors.recovered()
            except Exception as error:  # noqa: BLE001 - Callbacks must not stop the jobs.
                errors.failed(error)
            if not is_busy:
                self.wake_up.wait(poll_seconds)

    def _now(self) -> datetime:
        then, read_at = self._clock
        return then + timedelta(seconds=time.monotonic() - read_at)

    def _step(self) -> bool:
        """Give each callback one batch. Return whether there may be more to do at once."""
        if self._lease.worker != self._worker:
            for each in self._subscribers.values():
                if each.current:
                    self._caller.abandon(each.current.call, f"the callback {each.name}")
            self._worker, self._subscribers = self._lease.worker, {}
        if not self._worker:
            return False
        for each in self._subscribers.values():
            self._wait_for_call(each, 0)
        self._save(list(self._subscribers.values()))
        if self.closed.is_set():
            return False

        with_retries = self._take_callbacks()
        is_busy, by_position = False, dict[int, list[_Subscriber]]()
        for each in [each for each in self._subscribers.values() if not each.current]:
            each.retried_last = each.name in with_retries and not each.retried_last
            if each.retried_last:
                self._retry(each)
            else:
                by_position.setdefault(each.position, []).append(each)
            is_busy |= each.name in with_retries
        if by_position:
            feed.assign_places(self._database)
        for position, group in sorted(by_position.items()):
            is_busy |= self._deliver_new(group, position)
        return is_busy

    def _take_callbacks(self) -> set[str]:
        """Take the callbacks that no worker holds. Return the names that have a retry due."""
        database, worker, names = self._database, self._worker, list(self._callbacks)
        if database.read(lambda t: cursors.any_free(t, names)):
            database.write(lambda t: cursors.take(t, worker, names))
        now, held = database.read(lambda t: (t.now, cursors.held_by(t, worker)))
        self._clock = now, time.monotonic()
        self._subscribers = {
            name: self._subscribers.get(name)
            or _Subscriber(name, self._callbacks[name], position, position)
            for name, position, _ in held
        }
        return {name for name, _, has_retries in held if has_retries}

    def _deliver_new(self, group: list[_Subscriber], start: int) -> bool:
        def load(transaction: Transaction) -> tuple[Sequence[Any], dict[str, Model], int]:
            which = cursors.wanted({want for each in group for want in each.functions})
            rows, reached = feed.read_rows(transaction, which, start, _BATCH)
            for each in group if rows else ():
                handles = {row.handle for row in rows}
                each.blocked = backlog.blocked_runs(transaction, each.name, handles)
            return rows, inputs.load_models(transaction, self._catalog, rows), reached

        rows, models, reached = self._database.read(load)
        seconds_left = {each.name: _SLOW_SECONDS for each in group}
        keeping_up = list(group)
        for row in rows:
            for each in [each for each in keeping_up if each.function_for(row)]:
                delivery, began = Delivery(row.sequence, row.handle, self._now()), time.monotonic()
                if row.handle in each.blocked:
                    each.changed[delivery], each.position = True, row.in_feed
                elif not (
                    self._begin_call(each, row, models, delivery, row.in_feed)
                    and self._wait_for_call(each, seconds_left[each.name])
                ):
                    keeping_up.remove(each)
                seconds_left[each.name] -= time.monotonic() - began
        for each in keeping_up:
            each.position = max(each.position, reached)
        self._save(group)
        return bool(rows)

    def _retry(self, subscriber: _Subscriber) -> None:
        def load(transaction: Transaction) -> tuple[Sequence[Any], dict[str, Model]]:
            rows = backlog.due(transaction, subscriber.name, _BATCH)
            return rows, inputs.load_models(transaction, self._catalog, rows)

        rows, models = self._database.read(load)
        deadline = time.monotonic() + _SLOW_SECONDS
        for row in rows:
            delivery = Delivery._make(getattr(row, name) for name in Delivery._fields)
            if not (
                self._begin_call(subscriber, row, models, delivery, subscriber.position)
                and self._wait_for_call(subscriber, deadline - time.monotonic())
            ):
                break
        self._save([subscriber])

    def _begin_call(
        self,
        subscriber: _Subscriber,
        row: Any,
        models: Mapping[str, Model],
        delivery: Delivery,
        position: int,
    ) -> bool:
        """Start a call. Return False if this worker should not go on with the callback."""
        if self.closed.is_set() or self._lease.worker != self._worker:
            return False
        version, model = self._catalog.reader(row.job, row.digest), None
        if version is None and self._hand_over(subscriber, row.digest):
            return False
        if version and row.handle in models:
            with suppress(UpgradeError):  # Each call gets a copy, which it is free to change.
                model = copy.deepcopy(self._catalog.upgraded(version, models[row.handle]))

        is_stored = delivery.retry_at is not None or subscriber.calls_to_record > 0
        if is_stored:
            delivery = rules.begin(delivery, self._now())
            self._save([subscriber], starting=(delivery, position))
            subscriber.calls_to_record -= 1
            if delivery.failed:
                log.error("The callback %s killed its worker on %s", subscriber.name, row.handle)
                return True

        function = subscriber.function_for(row) or _not_registered
        ended: Future[BaseException | None] = Future()
        ended.add_done_callback(lambda _: self.wake_up.set())
        call = Call(
            partial(function, Notice(**vars(as_event(row)), input=model)),
            lambda _, error: ended.set_result(error),
            is_async=inspect.iscoroutinefunction(function),
        )
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        subscriber.current = _CallInProgress(
            call, ended, deadline, delivery, is_stored, position, Scrubber(model)
        )
        self._caller.start([call])
        return True

    def _hand_over(self, subscriber: _Subscriber, digest: str) -> bool:
        """Pass a callback to a newer worker that can read an input which this one cannot."""
        self._save([subscriber])
        if not self._database.write(
            lambda t: cursors.hand_over(t, self._worker, subscriber.name, digest)
        ):
            return False
        del self._subscribers[subscriber.name]
        return True

    def _wait_for_call(self, subscriber: _Subscriber, seconds: float) -> bool:
        """Note the result of the call in progress. Return False if it is still running."""
        if (current := subscriber.current) is None:
            return True
        if wait([current.ended], max(seconds, 0)).done:
            error = current.ended.result()
        elif time.monotonic() < current.deadline:
            return False
        else:
            self._caller.abandon(current.call, f"the callback {subscriber.name}")
            error = TimeoutError(f"the callback took more than {_TIMEOUT_SECONDS} s")
        subscriber.current, subscriber.position = None, current.position
        if error is not None:
            self._note_failure(subscriber, current, error)
        elif current.is_stored:
            subscriber.changed[current.delivery] = False
        return True

    def _note_failure(
        self, subscriber: _Subscriber, call: _CallInProgress, error: BaseException
    ) -> None:
        self._on_error(error)
        summary, trace = describe(error, call.scrubber)
        delivery = rules.fail(
            call.delivery, summary, self._now(), ignore_delays=self._ignore_delays
        )
        subscriber.changed[delivery] = True
        subscriber.blocked.add(delivery.handle)
        said = f"The callback {subscriber.name} failed on {delivery.handle}"
        if delivery.failed:
            log.error("%s for a day; see `jobshape callbacks`:\n%s", said, trace)
        else:
            detail = trace if delivery.tries == 1 else summary
            log.warning("%s, and will be tried again: %s", said, detail)

    def _save(self, group: list[_Subscriber], starting: tuple[Delivery, int] | None = None) -> None:
        """Store what has changed, and with `starting` the call that is about to be made."""

        def save(transaction: Transaction) -> None:
            for each in unsaved:
                changed = each.changed | ({starting[0]: True} if starting else {})
                position = starting[1] if starting else each.position
                is_calling = bool(each.current or (starting and not starting[0].failed))
                cursors.advance(
                    transaction, self._worker, each.name, position, changed, is_calling=is_calling
                )

        unsaved = [e for e in group if starting or e.changed or e.position != e.saved_position]
        if unsaved:
            self._database.write(save)
        for each in unsaved:
            each.position = each.saved_position = starting[1] if starting else each.position
            each.changed = {}


def _not_registered(event: Notice[Any]) -> None:
    raise LookupError(f"this worker's callback takes no {event.kind} events of {event.job}")
