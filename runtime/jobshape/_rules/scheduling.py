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
    since: datetime  # When it got that cadence, or was resumed. No earlier tick is made up for.
    last_due: datetime | None = None
    last_fire: datetime | None = None
    paused: bool = False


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
        return stored._replace(cadence=first.cadence, since=max(first.since, stored.since))

    def floor(self, stored: Place | None) -> datetime | None:
        """Only later ticks fire; None while none does. A single moment fires however late."""
        place = self.placed(stored)
        if self.retired is not None or place.paused:
            return None
        return max(place.last_due or EPOCH, EPOCH if self.cadence.is_once else place.since)

    def next_fire(self, stored: Place | None, now: datetime) -> datetime | None:
        """After downtime, that is the latest of the ticks that were missed."""
        if (floor := self.floor(stored)) is None:
            return None
        first = next(self.cadence.after(floor), None)
        return first if first is None or first > now else self.cadence.latest(floor, now)

    def by_hand(self, *, backfill: bool, force_full: bool, dry_run: bool) -> Origin:
        """The gate."""
        if self.retired is not None and not backfill:
            raise GateRefused(
                f"the schedule {self.name} is retired: {self.retired}; "
                "to run it all the same, give --backfill (backfill=True)"
            )
        if self.retired is None and backfill:
            raise GateRefused(
                f"the schedule {self.name} is live, so there is nothing to backfill; "
                "to publish everything again, give --force-full (force_full=True)"
            )
        trigger: Trigger = "backfill" if backfill else "manual"
        return Origin(trigger, self.name, self.retired, bool(dry_run), bool(force_full))
