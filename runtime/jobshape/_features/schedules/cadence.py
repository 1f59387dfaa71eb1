"""Works out when a schedule is due. Every moment here is in UTC, where no hour repeats."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from itertools import count, takewhile
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from jobshape._queue.rules.zones import intended_moment, standard_zone, zone_name

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
SHORTEST, LONGEST = timedelta(milliseconds=100), timedelta(days=3660)
_INSTANT = timedelta(microseconds=1)
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_UP_TO_SUNDAY = re.compile(r"\b([1-7]|mon|tue|wed|thu|fri|sat)-(?:0|sun)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Cadence:
    """The rule for when a schedule is due, and the time zone in which it is read."""

    rule: str | timedelta | datetime  # A cron expression, an interval, or one moment.
    zone: tzinfo

    def __str__(self) -> str:
        if isinstance(self.rule, str):
            return f"{self.rule} ({zone_name(self.zone)})"
        if isinstance(self.rule, timedelta):
            return f"every {self.rule}".removesuffix(", 0:00:00")
        return f"at {self.rule.astimezone(self.zone).isoformat()}"

    @property
    def is_once(self) -> bool:
        return isinstance(self.rule, datetime)

    def after(self, moment: datetime) -> Iterator[datetime]:
        """Yield the due times that are later than `moment`, in order."""
        rule = self.rule
        if isinstance(rule, timedelta):  # A fixed origin makes every process agree.
            return (EPOCH + n * rule for n in count((moment - EPOCH) // rule + 1))
        if isinstance(rule, datetime):
            return iter([rule] if rule > moment else [])
        local = moment.astimezone(standard_zone(self.zone))
        follows_clock = any(field.startswith("*") for field in rule.split()[:2])
        return _rising(
            _by_the_clock(rule, local) if follows_clock else CronSim(rule, local), moment
        )

    def latest(self, floor: datetime, now: datetime) -> datetime | None:
        """Return the last due time after `floor` and up to `now`, or None if there is none."""
        window = timedelta(seconds=1)
        while True:
            start = max(floor, now - window)
            found = max(takewhile(now.__ge__, self.after(start)), default=None)
            if found or start == floor:
                return found
            window *= 4

    def on(self, day: date) -> list[datetime]:
        """Return the due times on a day of the cadence's own time zone."""
        zone = standard_zone(self.zone)
        start, end = (
            datetime.combine(day + timedelta(days=n), time(), zone).astimezone(UTC) for n in (0, 1)
        )
        return list(takewhile(end.__gt__, self.after(start - _INSTANT)))


def _by_the_clock(rule: str, start: datetime) -> Iterator[datetime]:
    """Yield each time that a wall clock matches the rule. cronsim misses half-hour changes."""
    zone, waiting = start.tzinfo, list[datetime]()
    repeated = start.replace(fold=1).astimezone(UTC) - start.replace(fold=0).astimezone(UTC)
    for shown in CronSim(rule, start.replace(tzinfo=None) - repeated):
        first, second = (shown.replace(tzinfo=zone, fold=n).astimezone(UTC) for n in (0, 1))
        if first <= second:  # Otherwise the clock skips this time.
            while waiting and waiting[0] < first:
                yield waiting.pop(0)
            yield first
            waiting += [second] * (second > first)


def _rising(moments: Iterator[datetime], last: datetime) -> Iterator[datetime]:
    """Yield strictly increasing times after `last`. A clock change can repeat or reorder them."""
    for local in moments:
        if (moment := local.astimezone(UTC)) > last:
            yield (last := moment)


def make_cadence(
    cron: str | None, every: timedelta | None, at: datetime | None, timezone: str | tzinfo | None
) -> Cadence:
    """Return the cadence for the options of `App.schedule`, or raise ValueError."""
    if sum(each is not None for each in (cron, every, at)) != 1:
        raise ValueError("give one of cron=, every= and at=")
    zone = _zone(timezone)
    if cron is not None:
        return Cadence(_checked_cron(cron, zone), zone)
    if every is not None:
        if not isinstance(every, timedelta) or not SHORTEST <= every <= LONGEST:
            raise ValueError(f"every should be a timedelta from 0.1 s to ten years, not {every!r}")
        return Cadence(every, zone)
    if not isinstance(at, datetime) or (at.utcoffset() is None and timezone is None):
        raise ValueError(f"at should be a datetime, with a time zone or timezone=, not {at!r}")
    if at.utcoffset() is None:
        at = at.replace(tzinfo=standard_zone(zone))
    return Cadence(intended_moment(at).astimezone(UTC), zone)


def _checked_cron(cron: object, zone: tzinfo) -> str:
    """Return a cron expression in the form that cronsim reads, or raise ValueError."""
    fields = _NICKNAMES.get(cron.strip().lower(), cron).split() if isinstance(cron, str) else []
    if len(fields) != 5:
        raise ValueError(
            f"the cron expression {cron!r} should have five fields: minute, hour, day, month "
            f"and weekday, or be one of {', '.join(_NICKNAMES)}; for seconds, use every="
        )
    rule = " ".join([*fields[:4], _UP_TO_SUNDAY.sub(r"\1-7", fields[4])])  # Sunday is 0 and 7.
    try:
        next(CronSim(rule, datetime.now(standard_zone(zone))))
    except (CronSimError, StopIteration) as error:
        why = str(error).lower() or "it is never due"
        raise ValueError(f"the cron expression {cron!r} is not valid: {why}") from None
    return rule


def _zone(timezone: str | tzinfo | None) -> tzinfo:
    if timezone is None or isinstance(timezone, tzinfo):
        return timezone or UTC
    try:
        return ZoneInfo(timezone)
    except (LookupError, OSError, TypeError, ValueError):
        raise ValueError(f"{timezone!r} is not a time zone; write it like Europe/Oslo") from None
