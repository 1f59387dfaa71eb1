"""Fires schedules. Every worker tries each tick, and the database lets one of them fire it."""

from __future__ import annotations

import math
import time
from collections.abc import Collection
from datetime import datetime
from functools import partial

from pydantic import ValidationError

from jobshape._features.schedules.definition import Definition
from jobshape._log import log
from jobshape._queue.rules.requests import Request, make_request
from jobshape._queue.rules.upgrading import summarize_errors
from jobshape._queue.store import Store, first_line, is_outage
from jobshape._text import message_of

_MAX_POLL_SECONDS = 0.5  # Someone may have resumed a schedule.


def request_at(definition: Definition, due: datetime) -> Request | str:
    """Return the request for a schedule's tick, or the reason why its input cannot be made."""
    try:
        given = [definition.input_at(due)]
        return make_request(
            definition.job, given, scope=definition.scope, priority=definition.priority
        )
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # noqa: BLE001 - A failing function must cost only this tick.
        why = summarize_errors(error) if isinstance(error, ValidationError) else message_of(error)
        return f"its input could not be made: {type(error).__name__}: {why}"


class Ticker:
    """Fires the schedules that are due, each time that a worker calls `tick`."""

    def __init__(self, store: Store, definitions: Collection[Definition]):
        self._store, self._definitions = store, definitions  # Another thread may add to these.
        self._registered: set[str] = set()
        self._poll_at = 0.0

    @property
    def poll_at(self) -> float:
        return self._poll_at if self._definitions else math.inf

    def tick(self) -> bool:
        """Fire the due schedules. Return whether one was due, or will be before the next poll."""
        definitions = list(self._definitions)
        if new := [each for each in definitions if each.name not in self._registered]:
            self._store.register_schedules([each.with_fixed_age() for each in new])
            self._registered.update(each.name for each in new)
        now, states = self._store.schedule_states()
        for each in definitions:
            if each.name in states and each.time_ahead(states[each.name], now):
                self._resume(each, now)
                now, states = self._store.schedule_states()
        began, wait = time.monotonic(), _MAX_POLL_SECONDS
        for each in definitions:
            if due := each.next_fire(states.get(each.name), now):
                wait = min(wait, (due - now).total_seconds())
                if due <= now:
                    self._fire(each, due)
        self._poll_at = began + wait
        return wait < _MAX_POLL_SECONDS

    def _resume(self, definition: Definition, now: datetime) -> None:
        """Go on from the present time, after the database's clock has been set back."""

        if reached := self._store.rewind_schedule(definition):
            log.warning(
                "The clock has gone back: the schedule %s had reached %s, but it is now %s. "
                "The schedule resumes from now, and repeats no tick that has already fired.",
                definition.name,
                reached,
                now,
            )

    def _fire(self, definition: Definition, due: datetime) -> None:
        fire = partial(self._store.fire_schedule, definition, due)
        try:
            self._store.prepare([definition.job], {})  # The schedule may be newer than the worker.
            reason = fire(request_at(definition, due))
        except Exception as error:
            if is_outage(error):
                raise
            reason = fire(f"its run could not be stored: {first_line(error)}")
        if reason:
            log.warning("The schedule %s made no run for %s: %s", definition.name, due, reason)
