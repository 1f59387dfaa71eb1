"""A schedule as it was registered: when it next fires, and who may run it by hand."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from jobshape._errors import GateRefused
from jobshape._job import Job
from jobshape._records import Trigger
from jobshape._rules.cadence import EPOCH, Cadence
from jobshape._rules.lifecycle import Origin
from jobshape.model import Model


class Place(NamedTuple):
    """What the database knows of a schedule."""

    cadence: str
    active_since: (
        datetime  # When it got that cadence, or was resumed. No earlier tick is made up for.
    )
    last_due: datetime | None = None
    last_fire: datetime | None = None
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
    registered_at: datetime = field(compare=False)

    def input_at(self, due: datetime) -> Any:
        given = self.input
        return given if isinstance(given, Model) else given(due.astimezone(self.cadence.zone))

    def placed(self, stored: Place | None) -> Place:
        """A new cadence starts when it is registered, and makes up for nothing before that."""
        first = Place(str(self.cadence), self.registered_at)
        if stored is None or stored.cadence == first.cadence:
            return stored or first
        return stored._replace(
            cadence=first.cadence, active_since=max(first.active_since, stored.active_since)
        )

    def registered(self, stored: Place) -> Place:
        """One that comes out of retirement makes up for nothing."""
        place = self.placed(stored)
        since = max(place.active_since, self.registered_at) if place.retired else place.active_since
        return place._replace(active_since=since, retired=self.retired)

    def floor(self, stored: Place | None) -> datetime | None:
        """Only later ticks fire; None while none does. A single moment fires however late."""
        place = self.placed(stored)
        if self.retired or place.retired or place.paused:
            return None
        return max(place.last_due or EPOCH, EPOCH if self.cadence.is_once else place.active_since)

    def next_fire(self, stored: Place | None, now: datetime) -> datetime | None:
        """After downtime, that is the latest of the ticks that were missed."""
        if (floor := self.floor(stored)) is None:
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
