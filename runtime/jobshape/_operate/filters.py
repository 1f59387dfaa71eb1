"""The table of filters, which select runs in the same way in every interface.

A new filter needs a row of `FILTERS`, a line of `Filter`, and its SQL in `store/query/filters.py`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict

from jobshape._job import Job
from jobshape._operate.times import read_bound
from jobshape._queue.rules.selection import STATUSES, ServedJobs, checked_time, job_names
from jobshape._records import Status

if TYPE_CHECKING:
    from sqlalchemy import ColumnElement

_GIVE_ONE = "give either handles, or a filter such as job, status or where"


class Filter(TypedDict, total=False):
    """The static types of `FILTERS`. A list matches any of its values; an empty one, nothing."""

    job: Job[Any, Any] | str | None
    where: Mapping[str, Any] | ColumnElement[bool] | None
    version: int | None
    status: Status | Collection[Status] | None
    run_status: Status | Collection[Status] | None
    target_status: Status | Collection[Status] | None
    handle: str | None
    since: datetime | str | None
    until: datetime | str | None
    unresolved: bool | None
    error: str | None
    stranded: bool | None
    stranded_reason: str | None


class Kind(NamedTuple):
    """A kind of value that filters take."""

    wanted: str  # This completes the error "NAME should be".
    schema: Mapping[str, Any]  # The JSON Schema of its usual spelling in a query.
    read: Callable[[Any], Any]  # Returns the value for the SQL, or None or ValueError if it is bad.
    metavar: str = "TEXT"  # The value's name in a command's help.
    is_list: bool = False  # Whether an option may be repeated.


class Row(NamedTuple):
    """One filter."""

    kind: Kind
    description: str
    # Whether a value leaves out more than a few runs, given the present time.
    narrows: Callable[[Any, datetime], bool] = lambda value, now: True
    label: str | None = None  # With a label, the view's form always shows the filter.
    placeholder: str = ""


class NotNarrowed(TypeError):
    """An action was asked for without one clear choice of runs."""


def _text(pattern: str, given: object) -> str | None:
    return given if isinstance(given, str) and re.fullmatch(pattern, given, re.DOTALL) else None


def _handle(given: object) -> str | frozenset[str] | None:
    """Return the characters of a whole or shortened handle, without a leading ellipsis."""
    if isinstance(given, frozenset):  # The view limits a filter to the runs that were confirmed.
        return given
    text = given.strip().lstrip("….").lower() if isinstance(given, str) else None
    return _text("[0-9a-f]{4,32}", text)


def _statuses(given: Status | Collection[Status]) -> list[str] | None:
    listed = [given] if isinstance(given, str) else list(given)
    return sorted(set(listed)) if all(each in STATUSES for each in listed) else None


def _time(given: object) -> datetime:
    return checked_time("time", read_bound(given) if isinstance(given, str) else given)


_STRING = {"type": "string"}
_JOB = Kind("a job or its name", _STRING, lambda job: job if job_names(job) else None)
# Each interface has its own syntax for a job's fields, and the store checks them against the job.
_FIELDS = Kind("a mapping or a condition", {}, lambda where: where, "FIELD=VALUE", True)
_TEXT = Kind("text", _STRING, lambda given: _text(".*", given))
_FLAG = Kind("true or false", {"type": "boolean"}, lambda v: v if isinstance(v, bool) else None)
_VERSION = Kind(
    "a positive 32-bit integer",
    {"type": "integer", "minimum": 1, "maximum": 2**31 - 1},
    lambda number: number if type(number) is int and 0 < number < 2**31 else None,
    "NUMBER",
)
_STATUSES = Kind(
    f"one or more of {', '.join(STATUSES)}",
    {"type": "array", "items": {"$ref": "#/components/schemas/Status"} | _STRING},
    _statuses,
    "STATUS",
    True,
)
_HANDLE = Kind(
    "a run's handle, or at least its last 4 characters",
    _STRING | {"pattern": "^[0-9a-f]{4,32}$"},
    _handle,
)
_TIME = Kind(
    "a time ago, such as 30m, 1.5h or 7d, a time in UTC, such as 2027-01-31 09:30, or a time with "
    "its zone",
    _STRING | {"format": "date-time"},
    _time,
    "TIME",
)
_KEY = Kind(
    "the key of a group of failures",
    _STRING | {"pattern": "^[0-9a-f]{16}$"},
    lambda given: _text("[0-9a-f]{16}", given),
    "KEY",
)


def _is_true(flag: bool, now: datetime) -> bool:
    return flag


def _lacks_a_status(statuses: list[str], now: datetime) -> bool:
    return len(statuses) < len(STATUSES)


FILTERS = {
    "job": Row(_JOB, "Only this job.", lambda job, now: not isinstance(job, ServedJobs)),
    "where": Row(_FIELDS, "Only this value of one of the job's fields."),
    "version": Row(_VERSION, "Only this version of the job."),
    "status": Row(
        _STATUSES,
        "Only this status of the run, or of a target where those are listed.",
        _lacks_a_status,
    ),
    "run_status": Row(_STATUSES, "Only this status of the whole run.", _lacks_a_status),
    "target_status": Row(_STATUSES, "Only runs with a target in this status.", _lacks_a_status),
    "handle": Row(_HANDLE, "Only the run whose handle is, or ends with, this.", label="Handle"),
    "since": Row(
        _TIME,
        "Only runs that ended, or else were created, since this time, such as 1h ago.",
        lambda time, now: time.year > 1970,
        label="Since",
        placeholder="1h, 7d or a date",
    ),
    "until": Row(
        _TIME,
        "Only runs that ended, or else were created, before this time.",
        # The minute allows for a caller whose clock is a little ahead.
        lambda time, now: time < now + timedelta(minutes=1),
        label="Until",
    ),
    "unresolved": Row(
        _FLAG,
        "Only failures that are neither dismissed nor retried, or only the others.",
        _is_true,
        label="Unresolved failures",
    ),
    "error": Row(_KEY, "Only the failures in the group that has this key."),
    "stranded": Row(_FLAG, "Only stranded runs, or only the others.", _is_true),
    "stranded_reason": Row(_TEXT, "Only runs that are stranded for this reason."),
}


def checked_value(name: str, given: object) -> Any:
    """Return one filter's value as its SQL takes it, or raise ValueError."""
    kind = FILTERS[name].kind
    with suppress(ValueError):
        if (value := kind.read(given)) is not None:
            return value
    raise ValueError(f"{name} should be {kind.wanted}")


def checked(only: Mapping[str, Any], *, lists_targets: bool = False) -> dict[str, Any]:
    """Return the filters that have a value, as the store takes them.

    `status` becomes `target_status` for a call that lists targets, and else `run_status`.

    Raises:
        TypeError: A filter is unknown.
        ValueError: A value is not valid.
    """
    if name := min(only.keys() - FILTERS.keys(), default=None):
        remedy = f"for a job's own field, write where={{{name!r}: ...}}"
        raise TypeError(f"{name} is not a filter; {remedy}")
    found = {name: checked_value(name, each) for name, each in only.items() if each is not None}
    if isinstance(where := found.get("where"), Mapping) and not where:
        del found["where"]
    if (statuses := found.pop("status", None)) is not None:
        meant = "target_status" if lists_targets else "run_status"
        found[meant] = [each for each in found.get(meant, statuses) if each in statuses]
    return found


def within_jobs(only: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Keep a filter that names no job to these jobs. That does not count as narrowing it."""
    return {"job": ServedJobs(names), **only}


def narrows(only: Mapping[str, Any], now: datetime) -> bool:
    """Return whether checked filters leave out enough runs for an action to go by them."""
    return any(FILTERS[name].narrows(value, now) for name, value in only.items())


def require_handles_or_filter(handles: object, only: Mapping[str, Any], now: datetime) -> None:
    """Raise TypeError unless exactly one is given, so that no call acts on all runs by mistake."""
    if (handles is None) != bool(only):
        raise NotNarrowed(_GIVE_ONE)
    if only and not narrows(only, now):
        raise NotNarrowed(f"{_GIVE_ONE}; this filter leaves out almost no run")
