"""Reads the counts. Only endings are recorded, so the pending runs are those that remain."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cache
from typing import Any

import sqlalchemy as sa

from jobshape._queue.rules.selection import STATUSES, Filter, checked_scope, job_names
from jobshape._queue.store.counts.changes import EPOCH, MINUTE, STORED, Kind, as_totals, minute_of
from jobshape._queue.store.db.tables import IN_READY_INDEX, count_changes, counts, runs
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.query.filters import in_scope
from jobshape._records import AllScopes, Ending, Scope, Status

_SCOPE = sa.bindparam("scope", type_=sa.Text)


@cache
def _rows(kind: Kind, is_scoped: bool) -> sa.Subquery:
    """Return one kind's totals, with the changes that have not been added to them."""
    changes = as_totals(count_changes, kind)
    totals = counts.select().where(counts.c.kind == kind)
    if kind != "endings":  # This lets the primary key find a scope.
        totals = totals.where(counts.c.minute == 0)
    if is_scoped:
        changes = changes.where(count_changes.c.scope == _SCOPE)
        totals = totals.where(counts.c.scope == _SCOPE)
    return sa.union_all(totals, changes).subquery()


def _given(scope: Scope) -> dict[str, Any]:
    return {} if isinstance(checked_scope(scope), AllScopes) else {"scope": scope}


def _sum(number: sa.ColumnElement[int]) -> sa.ColumnElement[int]:
    return sa.cast(sa.func.sum(number), sa.BigInteger)


def by_keys(
    transaction: Transaction, kind: Kind, scope: Scope, keys: Sequence[str]
) -> dict[tuple[Any, ...], int]:
    """Count runs or assignments by these columns and then by status, leaving out zeros."""
    rows = _rows(kind, bool(given := _given(scope)))
    grouped = rows.c[(*keys, "status")]
    found = Counter[tuple[Any, ...]]()
    query = sa.select(*grouped, _sum(rows.c.number)).group_by(*grouped)
    for *key, status, number in transaction.execute(query, given):
        found[(*key, "pending")] += number if status == STORED else -number
        if status != STORED:
            found[(*key, status)] += number
    held = sa.select(*runs.c[tuple(keys)]).where(runs.c.worker.is_not(None), in_scope(scope))
    for row in transaction.execute(held):  # Each of these runs has one running assignment.
        found[(*row, "pending")] -= 1
        found[(*row, "running")] += 1
    return {key: number for key, number in found.items() if number}


def by_status(
    transaction: Transaction, only: Filter, scope: Scope, *, by_run: bool
) -> dict[Status, int] | None:
    """Count the runs or assignments that match a filter, or return None if no total can tell."""
    given = dict(only)
    statuses = given.pop("run_status" if by_run else "target_status", STATUSES)
    keys = ("job", "version") if by_run else ("job",)
    if not given.keys() <= set(keys):
        return None
    wanted = {key: job_names(value) if key == "job" else [value] for key, value in given.items()}
    transaction.prefer_indexes()
    found = Counter[str]()
    counted = by_keys(transaction, "runs" if by_run else "assignments", scope, keys)
    for (*values, status), number in counted.items():
        if all(values[keys.index(key)] in wanted[key] for key in wanted):
            found[status] += number
    return {status: found[status] if status in statuses else 0 for status in STATUSES}


def first_ready(transaction: Transaction, scope: Scope) -> dict[tuple[str, int], datetime | None]:
    """Return the earliest `run_at` of the runs that wait for no other run, by job and version."""
    rows = _rows("runs", bool(given := _given(scope)))
    keys = rows.c["scope", "job", "version"]
    unfinished = sa.func.sum(sa.case((rows.c.status == STORED, 1), else_=-1) * rows.c.number)
    groups = sa.select(*keys).group_by(*keys).having(unfinished > 0).subquery()
    is_own = (runs.c[key.name] == key for key in groups.c)
    own = sa.select(runs.c.run_at).where(IN_READY_INDEX, *is_own)
    first = own.order_by(runs.c.run_at).limit(1).scalar_subquery()
    query = sa.select(groups.c.job, groups.c.version, sa.func.min(first))
    found = transaction.execute(query.group_by(groups.c.job, groups.c.version), given)
    return {(job, version): run_at for job, version, run_at in found}


def endings(
    transaction: Transaction, scope: Scope, starts: Sequence[datetime]
) -> Iterator[tuple[str, int, Ending, int]]:
    """Count the runs that ended in the periods that begin at `starts`. The last has no end.

    Whole minutes come from the totals. Runs are read only for a minute in which a period begins.

    Yields:
        A job, the index of a period, an ending, and a number of runs to add to those.
    """
    rows, minutes = _rows("endings", bool(given := _given(scope))), list(map(minute_of, starts))
    period = _last_reached(rows.c.minute, [minute + 1 for minute in minutes])
    split = sa.case((rows.c.minute.in_(set(minutes)), rows.c.minute)).label("split")
    columns = rows.c.job, period, rows.c.status, split, rows.c.number
    placed = sa.select(*columns).where(rows.c.minute >= minutes[0]).subquery()
    keys = placed.c["job", "period", "status", "split"]
    query: Any = sa.select(*keys, _sum(placed.c.number)).group_by(*keys)
    to_read = set()
    for job, index, status, minute, number in transaction.execute(query, given).all():
        if number and minute is None:
            yield job, index, status, number
        elif number:
            to_read.add(minute)
    for minute in to_read:
        yield from _endings_in_minute(transaction, scope, starts, EPOCH + minute * MINUTE)


def _endings_in_minute(
    transaction: Transaction, scope: Scope, starts: Sequence[datetime], begin: datetime
) -> Iterator[tuple[str, int, Ending, int]]:
    first, last = bisect_left(starts, begin), bisect_left(starts, begin + MINUTE)
    period = _last_reached(runs.c.ended_at, starts[first:last])
    within = runs.c.ended_at >= max(begin, starts[0]), runs.c.ended_at < begin + MINUTE
    ended = sa.select(runs.c.job, period, runs.c.status).where(*within, in_scope(scope)).subquery()
    query = sa.select(ended, sa.func.count()).group_by(*ended.c)
    for job, index, status, number in transaction.execute(query).all():
        yield job, first + index, status, number


def _last_reached(column: sa.ColumnElement[Any], starts: Sequence[Any]) -> sa.Label[int]:
    """Return the index of the last of the ascending `starts` that a column has reached, or -1."""
    reached = [(column >= start, index) for index, start in enumerate(starts)]
    return sa.case(*reversed(reached), else_=-1).label("period")
