"""Calls callbacks with the events of the feed, in its order, and retries those that fail.

Callbacks at the same position are called together, event by event. One that is slow falls behind,
and the others go on without it. Each callback has one call in progress at a time.
"""

from __future__ import annotations

import copy
import inspect
import math
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from jobshape._clock import faked_now, monotonic
from jobshape._log import log
from jobshape._queue.registry import Function, Functions
from jobshape._queue.rules import callbacks as rules
from jobshape._queue.rules.callbacks import Delivery
from jobshape._queue.rules.upgrading import UpgradeError
from jobshape._queue.store import Exchange
from jobshape._queue.store.events import callbacks, feed
from jobshape._queue.store.events.callbacks import EventWithInput, due_retries, new_events
from jobshape._queue.store.events.feed import Position
from jobshape._queue.worker.attempts import describe
from jobshape._queue.worker.calls import Call, Caller
from jobshape._queue.worker.config import POLL_SECONDS, WorkerConfig
from jobshape._queue.worker.hooks import call_inside
from jobshape._queue.worker.outages import ErrorLog
from jobshape._queue.worker.services import Service, WorkerView
from jobshape._records import Event, Notice
from jobshape._secrets.scrubber import Scrubber

_BATCH = 100  # A crash repeats at most this many events for each callback.
_TIMEOUT_SECONDS = 60
_SLOW_SECONDS = 0.25  # How long one callback may hold up the others in a batch.


@dataclass
class _CallInProgress:
    call: Call
    ended: Future[BaseException | None]
    deadline: float
    delivery: Delivery
    is_stored: bool  # Whether the delivery has a row in the backlog.
    position: Position  # Where the callback will be in the feed after this call.
    scrubber: Scrubber


@dataclass
class _Subscriber:
    """A callback that this worker holds."""

    name: str
    functions: Functions
    position: Position
    saved_position: int
    is_outdated: bool = False  # Its progress cannot be saved, so it must start from the stored one.
    changed: dict[Delivery, bool] = field(default_factory=dict)  # False means handled.
    blocked: set[str] = field(default_factory=set)  # Runs whose next events must wait.
    # The previous holder may have been killed by one of the next events. So this many calls are
    # recorded before they are made.
    calls_to_record: int = _BATCH
    retried_last: bool = False  # Retries and new events alternate, so that neither starves.
    current: _CallInProgress | None = None

    def can_go_on_from(self, stored: int) -> bool:
        """Return whether the database's position is still the one that this worker builds on."""
        return stored == self.saved_position and not self.is_outdated

    def function_for(self, event: Event) -> Function | None:
        return self.functions.get((event.kind, event.job)) or self.functions.get((event.kind, None))


class CallbackRunner(Service):
    """Calls the callbacks that a worker holds."""

    is_endless = True

    def __init__(
        self,
        worker: WorkerView,
        config: WorkerConfig,
        caller: Caller,
        on_error: Callable[[BaseException], None],
    ):
        self._store, self._lease, self._closed = worker.store, worker.lease, worker.closed
        self._config, self._caller, self._on_error = config, caller, on_error
        self.wants = {name: frozenset(functions) for name, functions in config.callbacks.items()}
        self.seconds_to_finish = max(1, config.grace.total_seconds())
        self._worker = ""
        self._subscribers: dict[str, _Subscriber] = {}
        self._clock = datetime.now(UTC), monotonic()  # The database's time, and when read.
        self._wake_up = threading.Event()

    def poll(self, worker: WorkerView, exchange: Exchange | None) -> float:
        if exchange or self._config.until_idle or self._closed.is_set():
            self._wake_up.set()
        return 0 if self.wants else math.inf

    def run(self, worker: WorkerView) -> None:
        """Call callbacks until the worker has closed and the calls in progress have ended."""
        errors = ErrorLog("Callbacks")
        while not self._closed.is_set() or (
            self._lease.worker and any(each.current for each in self._subscribers.values())
        ):
            is_busy = False
            self._wake_up.clear()
            try:
                is_busy = self._step()
                errors.recovered()
            except Exception as error:  # noqa: BLE001 - Callbacks must not stop the jobs.
                errors.failed(error)
            if not is_busy:
                self._wake_up.wait(POLL_SECONDS)

    def _now(self) -> datetime:
        then, read_at = self._clock
        return then if faked_now() else then + timedelta(seconds=monotonic() - read_at)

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
        if self._closed.is_set():
            return False

        with_retries = self._take_callbacks()
        is_busy, by_position = False, dict[int, list[_Subscriber]]()
        for each in [each for each in self._subscribers.values() if not each.current]:
            each.retried_last = each.name in with_retries and not each.retried_last
            if each.retried_last:
                self._retry(each)
            else:
                by_position.setdefault(each.position.number, []).append(each)
            is_busy |= each.name in with_retries
        if by_position:
            feed.assign_positions(self._store.database)
        for position, group in sorted(by_position.items()):
            is_busy |= self._deliver_new(group, position)
        return is_busy

    def _take_callbacks(self) -> set[str]:
        """Take the callbacks that no worker holds. Return the names that have a retry due."""
        now, held = callbacks.take_free(self._store.database, self._worker, self._config.callbacks)
        self._clock = now, monotonic()
        earlier, self._subscribers = self._subscribers, {}
        for name, (stored, _) in held.items():
            known = earlier.get(name)
            if known and (known.current or known.can_go_on_from(stored)):
                self._subscribers[name] = known
            elif functions := self._config.callbacks.get(name):  # A service's position has none.
                self._subscribers[name] = _Subscriber(name, functions, Position(stored), stored)
        return {name for name, (_, has_retries) in held.items() if has_retries}

    def _deliver_new(self, group: list[_Subscriber], start: int) -> bool:
        """Call callbacks with the events after `start`, and return whether there were any."""
        wants = {each.name: each.functions for each in group}
        found, reached, blocked = self._store.read_inputs(new_events, wants, start, _BATCH)
        for each in group if found else ():
            each.blocked = blocked[each.name]
        seconds_left = {each.name: _SLOW_SECONDS for each in group}
        keeping_up, uses = list(group), Counter(item.event.handle for item, _ in found)
        for item, position in found:
            event = item.event
            for each in [each for each in keeping_up if each.function_for(event)]:
                own = item if len(group) == uses[event.handle] == 1 else _with_own_input(item)
                delivery = Delivery(event.sequence, event.handle, self._now())
                began = monotonic()
                if event.handle in each.blocked:
                    each.changed[delivery], each.position = True, position
                elif not (
                    self._begin_call(each, own, delivery, position)
                    and self._wait_for_call(each, seconds_left[each.name])
                ):
                    keeping_up.remove(each)
                seconds_left[each.name] -= monotonic() - began
        for each in keeping_up if reached.number > start else ():
            each.position = reached
        self._save(group)
        return bool(found)

    def _retry(self, subscriber: _Subscriber) -> None:
        found = self._store.read_inputs(due_retries, subscriber.name, _BATCH)
        deadline = monotonic() + _SLOW_SECONDS
        for item, delivery in found:
            if not (
                self._begin_call(subscriber, _with_own_input(item), delivery, subscriber.position)
                and self._wait_for_call(subscriber, deadline - monotonic())
            ):
                break
        self._save([subscriber])

    def _begin_call(
        self, subscriber: _Subscriber, item: EventWithInput, delivery: Delivery, position: Position
    ) -> bool:
        """Start a call. Return False if this worker should not go on with the callback."""
        if self._closed.is_set() or self._lease.worker != self._worker:
            return False
        catalog, event = self._store.catalog, item.event
        version, model = catalog.reader(event.job, item.digest), None
        if version is None and self._hand_over(subscriber, item.digest):
            return False
        if version and item.input is not None:
            try:
                model = catalog.upgraded(version, item.input)
            except UpgradeError as error:
                log.warning("%s gets no input for %s: %s", subscriber.name, event.handle, error)

        is_stored = delivery.retry_at is not None or subscriber.calls_to_record > 0
        if is_stored:
            delivery = rules.begin(delivery, self._now())
            self._save([subscriber], starting=(delivery, position))
            if subscriber.is_outdated:
                return False
            subscriber.calls_to_record -= 1
            if delivery.failed:
                log.error("The callback %s killed its worker on %s", subscriber.name, event.handle)
                return True

        function = subscriber.function_for(event) or _not_registered
        ended: Future[BaseException | None] = Future()
        ended.add_done_callback(lambda _: self._wake_up.set())
        invoke = partial(function, Notice(**vars(event), input=model))
        call: Call = Call(
            lambda: call_inside((), None, self._caller, call, invoke),
            lambda _, error: ended.set_result(error),
            is_async=inspect.iscoroutinefunction(function),
        )
        deadline = monotonic() + _TIMEOUT_SECONDS
        subscriber.current = _CallInProgress(
            call, ended, deadline, delivery, is_stored, position, Scrubber(model)
        )
        self._caller.start([call])
        return True

    def _hand_over(self, subscriber: _Subscriber, digest: str) -> bool:
        """Pass a callback to a newer worker that can read an input which this one cannot."""
        self._save([subscriber])
        if not self._store.write(callbacks.hand_over, self._worker, subscriber.name, digest):
            return False
        del self._subscribers[subscriber.name]
        return True

    def _wait_for_call(self, subscriber: _Subscriber, seconds: float) -> bool:
        """Note the result of the call in progress. Return False if it is still running."""
        if (current := subscriber.current) is None:
            return True
        with suppress(TimeoutError):
            current.ended.result(max(seconds, 0))
        if current.ended.done():
            error = current.ended.result()
        elif monotonic() < current.deadline:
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
        if self._config.raise_errors:
            self._on_error(error)
        summary, trace = describe(error, call.scrubber)
        delivery = rules.fail(
            call.delivery, summary, self._now(), ignore_delays=self._config.ignore_delays
        )
        subscriber.changed[delivery] = True
        subscriber.blocked.add(delivery.handle)
        said = f"The callback {subscriber.name} failed on {delivery.handle}"
        if delivery.failed:
            log.error("%s for a day; see `jobshape callbacks`:\n%s", said, trace)
        else:
            detail = trace if delivery.tries == 1 else summary
            log.warning("%s, and will be tried again: %s", said, detail)

    def _save(
        self, group: list[_Subscriber], starting: tuple[Delivery, Position] | None = None
    ) -> None:
        """Store what has changed, and with `starting` the call that is about to be made."""
        unsaved = [
            each
            for each in group
            if not each.is_outdated
            and (starting or each.changed or each.position.number != each.saved_position)
        ]
        progress = [
            callbacks.CallbackProgress(
                each.name,
                each.saved_position,
                starting[1] if starting else each.position,
                each.changed | ({starting[0]: True} if starting else {}),
                is_calling=bool(each.current or (starting and not starting[0].failed)),
            )
            for each in unsaved
        ]
        refused = (
            self._store.write(callbacks.advance, self._worker, progress) if progress else set()
        )
        for each, saved in zip(unsaved, progress, strict=True):
            each.position, each.saved_position = saved.position, saved.position.number
            each.changed, each.is_outdated = {}, each.name in refused


def _with_own_input(item: EventWithInput) -> EventWithInput:
    """Copy an input that several calls may get, since each is free to change its own."""
    return item._replace(input=copy.deepcopy(item.input))


def _not_registered(event: Notice[Any]) -> None:
    raise LookupError(f"this worker's callback takes no {event.kind} events of {event.job}")
