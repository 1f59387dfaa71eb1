"""A schedule as it was registered: when it next fires, and who may run it by hand."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from jobshape._errors import GateRefused
from jobshape._job import Job
from jobshape._records import Trigger
from jobshape._rules.leases import CLOCK_TOLERANCE
from jobshape._rules.lifecycle import Origin
from jobshape._schedules.cadence import EPOCH, Cadence
from jobshape.model import Model


class Place(NamedTuple):
    """What the database knows of a schedule."""

    cadence: str
    # When the schedule got that cadence, or was resumed. No earlier tick is made up for.
    active_since: datetime
    last_due: datetime | None = None
    last_fire: datetime | None = None  # Never goes back, so no later tick can have fired.
    paused: bool = False
    retired: str | None = None  # As the latest worker to start had it, so that older ones stop.
    job: str | None = None
    scope: str | None = None


@dataclass(frozen=True)
class Definition:
    name: str
    job: Job[Any, Any]
    input: Model | Callable[[datetime], Any]
    cadence: Cadence
    retired: str | None
    scope: str
    priority: int
    # The time since this process registered it. The machine's clock may not be the database's.
    age: Callable[[], timedelta] = field(compare=False)

    def input_at(self, due: datetime) -> Any:
        given = self.input
        return given if isinstance(given, Model) else given(due.astimezone(self.cadence.zone))

    def placed(self, stored: Place | None, now: datetime) -> Place:
        """A new cadence starts when it is registered, and makes up for nothing before that."""
        cadence = str(self.cadence)
        if stored is None:
            return Place(cadence, now - self.age(), job=self.job.name, scope=self.scope)
        if stored.cadence == cadence:
            return stored
        return stored._replace(cadence=cadence, active_since=self._restarted(stored, now))

    def registered(self, stored: Place, now: datetime) -> Place:
        """One that comes out of retirement makes up for nothing."""
        place = self.placed(stored, now)
        since = self._restarted(place, now) if place.retired else place.active_since
        return place._replace(active_since=since, retired=self.retired)

    def _restarted(self, place: Place, now: datetime) -> datetime:
        return max(place.active_since, min(now - self.age(), now))

    def time_ahead(self, place: Place, now: datetime) -> datetime | None:
        """Return the recorded time which shows that the clock has been set back, if any does."""
        is_spent = place.last_due == self.cadence.rule  # A single moment that has fired.
        latest = max(place.active_since, (None if is_spent else place.last_due) or EPOCH)
        return latest if latest > now + CLOCK_TOLERANCE else None

    def rewound(self, place: Place, now: datetime, last_past_tick: datetime | None) -> Place:
        """Return the place without its future times, so that the schedule goes on from `now`."""
        if place.last_due and place.last_due > now and place.last_due != self.cadence.rule:
            place = place._replace(last_due=last_past_tick)
        return place._replace(active_since=min(place.active_since, now))

    def floor(self, stored: Place | None, now: datetime) -> datetime | None:
        """Only later ticks fire; None while none does. A single moment fires however late."""
        place = self.placed(stored, now)
        if self.retired or place.retired or place.paused:
            return None
        return max(place.last_due or EPOCH, EPOCH if self.cadence.is_once else place.active_since)

    def next_fire(self, stored: Place | None, now: datetime) -> datetime | None:
        """After downtime, that is the latest of the ticks that were missed."""
        if (floor := self.floor(stored, now)) is None:
            return None
        first = next(self.cadence.after(floor), None)
        return first if first is None or first > now else self.cadence.latest(floor, now)

    def by_hand(
        self, stored: Place | None, *, backfill: bool, force_full: bool, dry_run: bool
    ) -> Origin:
        """The gate."""
        retired = self.retired or (stored.retired if stored else None)
        if retired and not backfill:
            raise refusal(self.name, retired)
        if backfill and not retired:
            raise GateRefused(
                f"the schedule {self.name} is live, so there is nothing to backfill; "
                "to publish everything again, give --force-full (force_full=True)"
            )
        trigger: Trigger = "backfill" if backfill else "manual"
        return Origin(trigger, self.name, retired, bool(dry_run), bool(force_full))


def refusal(name: str, reason: str) -> GateRefused:
    return GateRefused(
        f"the schedule {name} is retired: {reason}; "
        "to run it all the same, give `schedule run` --backfill (backfill=True)"
    )
