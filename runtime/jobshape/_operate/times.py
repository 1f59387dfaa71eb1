"""Reads the durations and times that a person types."""

from __future__ import annotations

import re
from datetime import UTC, datetime, timedelta

_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}


def read_duration(text: str) -> timedelta | None:
    """Parse a number with a unit, such as `30s` or `1.5h`, or return None."""
    found = re.fullmatch(rf"([0-9]{{1,5}}(?:\.[0-9]+)?) ?({'|'.join(_SECONDS)})", text.strip())
    return timedelta(seconds=float(found[1]) * _SECONDS[found[2]]) if found else None


def as_rfc_3339(text: str) -> str:
    """Complete a time such as `2027-01-31 09:30`, which is in UTC. Leave other text as it is."""
    found = re.fullmatch(r"(.{10})[T ](\d\d:\d\d)(:[0-9.]+)? ?(?:UTC|(Z|[-+]\d\d:\d\d))?", text)
    return f"{found[1]}T{found[2]}{found[3] or ':00'}{found[4] or 'Z'}" if found else text


def read_iso_time(text: str) -> datetime:
    """Parse an ISO 8601 time, or raise ValueError. A leap second counts as the second before it."""
    return datetime.fromisoformat(re.sub(r"(?<=:\d\d):60", ":59", text.upper()))


def read_bound(text: str) -> datetime:
    """Parse the start or end of a period: a time ago, a day or a time. Raise ValueError if not."""
    text = text.strip()
    if (ago := read_duration(text.removesuffix(" ago"))) is not None:
        return datetime.now(UTC) - ago
    if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
        text += " 00:00"
    # The calendar's first and last years could overflow, and nearby ones select the same runs.
    text = re.sub("^9999-", "9998-", re.sub("^000[01]-", "0004-", text))
    return read_iso_time(as_rfc_3339(text))
