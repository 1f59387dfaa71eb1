"""The rules of one schedule: when it next fires, and when it may be run by hand."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from jobshape._errors import GateRefused
from jobshape._features.schedules.cadence import EPOCH, Cadence
from jobshape._job import Job
from jobshape._queue.rules.leases import CLOCK_TOLERANCE
from jobshape._queue.rules.lifecycle import Origin
from jobshape._records import Trigger
from jobshape.model import Model


class ScheduleState(NamedTuple):
    """The stored state of a schedule."""

    cadence: str
    # When the schedule got that cadence, or was resumed. No earlier tick is made up for.
    active_since: datetime
    last_due: datetime | None = None
    last_fire: datetime | None = None  # Never goes back, so no later tick can have fired.
    paused: bool = False
    retired: str | None = None  # Set by the last worker to start, so that older ones stop firing.
    job: str | None = None
    scope: str | None = None


@dataclass(frozen=True)
class Definition:
    """A schedule as this process registered it."""

    name: str
    job: Job[Any, Any]
    input: Model | Callable[[datetime], Any]
    cadence: Cadence
    retired: str | None
    scope: str
    priority: int
    # The time since this process registered it. The machine's clock may not be the database's.
    age: Callable[[], timedelta] = field(compare=False)

    def with_fixed_age(self) -> Definition:
        """Return a copy whose age stays as it is now.

        An age that is measured after the database's clock was read would date the registration too
        early, and a tick from just before it would fire.
        """
        age = self.age() - timedelta(milliseconds=1)  # SQLite's clock rounds down to that.
        return replace(self, age=lambda: age)

    def input_at(self, due: datetime) -> Any:
        given = self.input
        return given if isinstance(given, Model) else given(due.astimezone(self.cadence.zone))

    def current_state(self, stored: ScheduleState | None, now: datetime) -> ScheduleState:
        """Return the schedule's state. A changed cadence makes up for no past ticks."""
        cadence = str(self.cadence)
        if stored is None:
            return ScheduleState(cadence, now - self.age(), job=self.job.name, scope=self.scope)
        if stored.cadence == cadence:
            return stored
        return stored._replace(cadence=cadence, active_since=self._restarted(stored, now))

    def registered(self, stored: ScheduleState, now: datetime) -> ScheduleState:
        """Return the state to store when a worker starts. Ticks missed while retired are lost."""
        state = self.current_state(stored, now)
        since = self._restarted(state, now) if state.retired else state.active_since
        return state._replace(active_since=since, retired=self.retired)

    def _restarted(self, state: ScheduleState, now: datetime) -> datetime:
        return max(state.active_since, min(now - self.age(), now))

    def time_ahead(self, state: ScheduleState, now: datetime) -> datetime | None:
        """Return the recorded time which shows that the clock has been set back, if any does."""
        is_spent = state.last_due == self.cadence.rule  # A single moment that has fired.
        latest = max(state.active_since, (None if is_spent else state.last_due) or EPOCH)
        return latest if latest > now + CLOCK_TOLERANCE else None

    def rewound(
        self, state: ScheduleState, now: datetime, last_past_tick: datetime | None
    ) -> ScheduleState:
        """Return the state without its future times, so that the schedule goes on from `now`."""
        if state.last_due and state.last_due > now and state.last_due != self.cadence.rule:
            state = state._replace(last_due=last_past_tick)
        return state._replace(active_since=min(state.active_since, now))

    def floor(self, stored: ScheduleState | None, now: datetime) -> datetime | None:
        """Return the time after which ticks may fire, or None if it is paused or retired.

        A schedule for a single moment fires however late it is seen.
        """
        state = self.current_state(stored, now)
        if self.retired or state.retired or state.paused:
            return None
        return max(state.last_due or EPOCH, EPOCH if self.cadence.is_once else state.active_since)

    def next_fire(self, stored: ScheduleState | None, now: datetime) -> datetime | None:
        """Return the next tick to fire, if any. After downtime, that is the latest missed tick."""
        if (floor := self.floor(stored, now)) is None:
            return None
        first = next(self.cadence.after(floor), None)
        return first if first is None or first > now else self.cadence.latest(floor, now)

    def manual_origin(
        self, stored: ScheduleState | None, *, backfill: bool, force_full: bool, dry_run: bool
    ) -> Origin:
        """Return the origin of a manual run. Raise if `backfill` is missing or misplaced."""
        retired = self.retired or (stored.retired if stored else None)
        if retired and not backfill:
            raise GateRefused(retirement(self.name, retired))
        if backfill and not retired:
            raise GateRefused(
                f"the schedule {self.name} is live, so there is nothing to backfill; "
                "to publish everything again, give --force-full (force_full=True)"
            )
        trigger: Trigger = "backfill" if backfill else "manual"
        return Origin(trigger, self.name, retired, bool(dry_run), bool(force_full))


def retirement(name: str, reason: str) -> str:
    """Return the message for running a retired schedule without a backfill."""
    return (
        f"the schedule {name} is retired: {reason}; "
        "to run it all the same, give `schedule run` --backfill (backfill=True)"
    )
