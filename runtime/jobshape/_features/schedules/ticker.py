"""Fires schedules. Every worker tries each tick, and the database lets one of them fire it."""

from __future__ import annotations

import math
from collections.abc import Collection
from datetime import datetime
from typing import Any

from pydantic import ValidationError

from jobshape._clock import monotonic
from jobshape._features.schedules import sql
from jobshape._features.schedules.definition import Definition
from jobshape._log import log
from jobshape._queue.rules.requests import Request, make_request
from jobshape._queue.rules.upgrading import summarize_errors
from jobshape._queue.store import Exchange, Store, is_outage
from jobshape._queue.store.connections.failures import first_line
from jobshape._queue.worker.services import Service, WorkerView
from jobshape._records import Enqueued
from jobshape._text import message_of

_MAX_POLL_SECONDS = 0.5  # Someone may have resumed a schedule.


def request_at(definition: Definition, due: datetime) -> Request | str | None:
    """Return a tick's request, the reason why its input cannot be made, or None to skip it."""
    try:
        if (given := definition.input_at(due)) is None:
            return None
        return make_request(
            definition.job, [given], scope=definition.scope, priority=definition.priority
        )
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # noqa: BLE001 - A failing function must cost only this tick.
        why = summarize_errors(error) if isinstance(error, ValidationError) else message_of(error)
        return f"its input could not be made: {type(error).__name__}: {why}"


class Ticker(Service):
    """Fires the schedules that are due."""

    def __init__(self, definitions: Collection[Definition]):
        self._definitions = definitions  # Another thread may add to these.
        self._registered: set[str] = set()

    def poll(self, worker: WorkerView, exchange: Exchange | None) -> float:
        return self.due_at if self._definitions else math.inf

    def run(self, worker: WorkerView) -> bool:
        """Fire the due schedules. Return whether one was due, or will be before the next poll."""
        store, definitions = worker.store, list(self._definitions)
        if new := [each for each in definitions if each.name not in self._registered]:
            store.write(sql.register, [each.with_fixed_age() for each in new])
            self._registered.update(each.name for each in new)
        now, states = store.read(sql.states)
        for each in definitions:
            if each.name in states and each.time_ahead(states[each.name], now):
                _resume(store, each, now)
                now, states = store.read(sql.states)
        began, wait = monotonic(), _MAX_POLL_SECONDS
        for each in definitions:
            if due := each.next_fire(states.get(each.name), now):
                wait = min(wait, (due - now).total_seconds())
                if due <= now:
                    _fire(worker, each, due)
        self.due_at = began + wait
        return wait < _MAX_POLL_SECONDS


def _resume(store: Store, definition: Definition, now: datetime) -> None:
    """Go on from the present time, after the database's clock has been set back."""
    if reached := store.write(sql.rewind, definition):
        log.warning(
            "The clock has gone back: the schedule %s had reached %s, but it is now %s. "
            "The schedule resumes from now, and repeats no tick that has already fired.",
            definition.name,
            reached,
            now,
        )


def _fire(worker: WorkerView, definition: Definition, due: datetime) -> None:
    store = worker.store

    def fire(request: Request | str | None) -> str | None:
        return store.write(sql.fire, store.catalog, definition, due, request)

    try:
        store.setup.ensure([definition.job], {})  # The schedule may be newer than the worker.
        with worker.around_user_code():
            request = request_at(definition, due)
        reason = fire(request)
    except Exception as error:
        if is_outage(error):
            raise
        reason = fire(f"its run could not be stored: {first_line(error)}")
    if reason:
        log.warning("The schedule %s made no run for %s: %s", definition.name, due, reason)


def trigger(
    store: Store, definition: Definition, idempotency_key: str | None, **options: bool
) -> list[Enqueued[Any]]:
    """Enqueue a schedule's input now, with the options and errors of `App.trigger`."""
    key = None if idempotency_key is None else sql.answer_key(definition, idempotency_key)
    now, states = store.read(sql.states)
    origin = definition.manual_origin(states.get(definition.name), **options)
    if isinstance(request := request_at(definition, now), str):
        raise ValueError(f"the schedule {definition.name}: {request}")  # noqa: TRY004
    return store.write(sql.trigger, store.catalog, definition, origin, request, key)
