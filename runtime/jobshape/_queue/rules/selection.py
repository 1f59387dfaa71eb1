"""Checks the arguments that select runs: scopes, handles, fields and page sizes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from difflib import get_close_matches
from typing import Any, TypeAlias, get_args

from jobshape._job import Job
from jobshape._records import MAX_SCOPE_LENGTH, AllScopes, Scope, Status, is_scope
from jobshape._text import storable
from jobshape.model._properties import declared_properties, holds_secret
from jobshape.table import Column

MAX_PAGE = 1000
LISTED_PREDECESSORS = 10
RUN_CURSOR = "[0-9]{1,18}"
STATUSES: tuple[Status, ...] = get_args(Status)

Filter: TypeAlias = Mapping[str, Any]
"""The value of each filter by name, as `_operate.filters.checked` returns them."""


class ServedJobs(frozenset[str]):
    """The value of the filter `job` with which a server hides all other jobs, as a scope would."""


def checked_scope(scope: Scope) -> Scope:
    """Return the scope, or raise if it is neither ALL_SCOPES nor text that can be stored."""
    if not isinstance(scope, AllScopes):
        if not isinstance(scope, str):
            raise TypeError("scope should be a string, or ALL_SCOPES")
        if not is_scope(scope):
            raise ValueError(
                f"scope should be text of at most {MAX_SCOPE_LENGTH} characters, without U+0000"
            )
    return scope


def well_formed(handles: str | Iterable[object]) -> list[str]:
    """Return the values that can be handles, sorted and without repeats."""
    given = [handles] if isinstance(handles, str) else handles
    return sorted({h for h in given if isinstance(h, str) and re.fullmatch("[0-9a-f]{32}", h)})


def checked_time(name: str, time: object) -> datetime:
    """Return an aware datetime in UTC, or raise ValueError."""
    if not isinstance(time, datetime) or time.utcoffset() is None:
        raise ValueError(f"{name} should be a datetime with a time zone")
    try:
        return time.astimezone(UTC)
    except OverflowError:
        raise ValueError(f"{name} should be in the years 1 to 9999") from None


def job_name(job: Job[Any, Any] | str) -> str:
    if not isinstance(job, Job | str):
        raise TypeError(f"job should be a job from the generated jobs.py or its name, not {job!r}")
    return job.name if isinstance(job, Job) else storable(job) or ""


def job_names(job: Job[Any, Any] | str | ServedJobs) -> list[str]:
    """Return the names that a value of the filter `job` matches."""
    return sorted(job) if isinstance(job, ServedJobs) else [job_name(job)]


def filterable_columns(job: Job[Any, Any]) -> dict[str, Column]:
    """Return the columns that `where` may use, by wire name and by attribute name.

    Secrets are left out, since a filter would let a caller guess them.
    """
    model: Any = job.model
    members = declared_properties(model).by_wire
    return {
        name: column
        for column in job.storage.columns
        for member in [members[column.property_name]]
        for name in (member.attribute, member.wire)
        if not member.secret and not holds_secret(member.annotation)
    }


def check_fields(job: Job[Any, Any], where: Mapping[str, Any]) -> None:
    """Raise ValueError for a field that no kept version of the job can compare with its values."""
    members = declared_properties(job.model)
    secret = {*members.by_wire, *members.by_attribute} - filterable_columns(job).keys()
    columns = [
        (name, column)
        for version in reversed(job.versions)
        for name, column in filterable_columns(version).items()
        if name not in secret
    ]
    comparable = {name: column.property_name for name, column in columns if _has_scalars(column)}
    for name in (each for each in where if each not in comparable):
        is_column = any(name == each for each, _ in columns)
        if not (is_column and where[name] in (None, [None], (None,), {None})):
            reason = ", which holds a list or an object" if is_column else ""
            usable = ", ".join(dict.fromkeys(comparable.values()))
            remedy = f"use {usable}" if usable else "none of its fields can be compared"
            raise ValueError(f"{job.name} cannot be filtered by {name!r}{reason}; {remedy}")


def _has_scalars(column: Column) -> bool:
    return column.json_types is None or not {"array", "object", "null"} >= {*column.json_types}


def checked_limit(limit: int) -> int:
    if not 1 <= limit <= MAX_PAGE:
        raise ValueError(f"limit should be from 1 to {MAX_PAGE:,}")
    return limit


def suggestion(name: str, known: Iterable[str]) -> str | None:
    """Return a "did you mean" hint if a known name is close to `name`."""
    by_lowercase = {each.lower(): each for each in known}
    near = get_close_matches(name.lower(), by_lowercase, n=1, cutoff=0.8)
    return f"did you mean {by_lowercase[near[0]]!r}?" if near else None
