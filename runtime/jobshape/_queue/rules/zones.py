"""Makes time zones from any library follow the standard library's rules for wall times."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

_DAY = timedelta(days=1)


def standard_zone(zone: tzinfo) -> tzinfo:
    """Return a zone that is safe to attach to a wall time, and that honours `fold`."""
    return zone if isinstance(zone, ZoneInfo | timezone) else _StandardZone(zone)


def intended_moment(moment: datetime) -> datetime:
    """Read `datetime(..., tzinfo=pytz_zone)` as that wall time in that zone.

    Without `localize`, pytz gives such a datetime the offset from before the zone had standard
    time, which is wrong by minutes or hours. Every other datetime is returned as it is.
    """
    zone = moment.tzinfo
    if zone and hasattr(zone, "localize") and moment.tzname() in ("LMT", "-00"):
        return moment.replace(tzinfo=standard_zone(zone)) if 1 < moment.year < 9999 else moment
    return moment


def zone_name(zone: tzinfo) -> str:
    """Return a name that is the same in every process, which a default repr is not."""
    name = str(zone)
    return type(zone).__qualname__ if name == object.__repr__(zone) else name


class _StandardZone(tzinfo):
    """Derives everything from conversions out of UTC, the one thing that all libraries agree on.

    pytz ignores the date of a wall time, and dateutil ignores `fold` in a skipped hour.
    """

    def __init__(self, zone: tzinfo):
        self._zone = zone

    def _offset_at(self, utc: datetime) -> timedelta:
        return utc.astimezone(self._zone).replace(tzinfo=UTC) - utc

    def utcoffset(self, moment: datetime | None, /) -> timedelta | None:
        if moment is None:
            return None
        wall = moment.replace(tzinfo=UTC)
        offsets = self._offset_at(wall - _DAY), self._offset_at(wall + _DAY)
        fitting = [offset for offset in offsets if self._offset_at(wall - offset) == offset]
        # Both offsets fit a repeated time, and neither fits a skipped one.
        return fitting[0] if len(fitting) == 1 else offsets[moment.fold]

    def fromutc(self, moment: datetime, /) -> datetime:
        offset = self._offset_at(moment.replace(tzinfo=UTC))
        local = moment + offset
        return local if local.utcoffset() == offset else local.replace(fold=1)

    def dst(self, moment: datetime | None, /) -> None:
        return None

    def tzname(self, moment: datetime | None, /) -> str:
        return zone_name(self._zone)
