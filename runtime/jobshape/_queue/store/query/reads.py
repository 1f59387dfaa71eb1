"""Reads runs, events, listings and counts as callers see them, with secrets redacted."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from functools import cache
from itertools import accumulate, groupby
from typing import Any, TypeVar

import sqlalchemy as sa

from jobshape._queue.catalog import Catalog
from jobshape._queue.rules.requests import MAX_PREDECESSORS, MAX_TARGETS
from jobshape._queue.rules.selection import (
    LISTED_PREDECESSORS,
    RUN_CURSOR,
    STATUSES,
    Filter,
    checked_limit,
    checked_scope,
    well_formed,
)
from jobshape._queue.store.counts import totals
from jobshape._queue.store.db.database import chunks
from jobshape._queue.store.db.tables import (
    ASSIGNMENTS,
    IS_PUBLIC,
    TARGET_ATTEMPTS,
    TARGET_STATUS,
    dependencies,
    events,
    runs,
    targets,
)
from jobshape._queue.store.db.transaction import Transaction, as_json
from jobshape._queue.store.dialects.base import Dialect
from jobshape._queue.store.query.filters import Condition, among, reads_targets
from jobshape._queue.store.query.groups import selected
from jobshape._queue.store.query.workers import WAITING_COLUMNS, held_by, why_waiting
from jobshape._queue.store.queue.inputs import load_models
from jobshape._records import (
    AllScopes,
    Assignment,
    Attempt,
    Entry,
    Event,
    Page,
    Progress,
    Run,
    RunEntry,
    Scope,
    Status,
    TargetState,
)
from jobshape._secrets.scrubber import redact

R = TypeVar("R", bound=Assignment | Entry | Event | Run | RunEntry)


def _lacks_predecessor() -> Condition:
    """Match the follow-ups whose retry would need a run that has been pruned."""
    other = runs.alias("predecessor_run")
    named = sa.select(dependencies.c.predecessor).where(dependencies.c.handle == runs.c.handle)
    needed = named.correlate(runs).cte("needed", recursive=True, nesting=True)
    retries = sa.select(other.c.retried_as).where(
        other.c.handle == needed.c.predecessor,
        other.c.retried_as.is_not(None),
        runs.c.waiting_for > 0,  # Only then does its retry wait for each predecessor's latest one.
    )
    needed = needed.union(retries.correlate(runs))
    is_stored = sa.exists().where(other.c.handle == needed.c.predecessor)
    return sa.select(needed).where(~is_stored).exists()


LACKS_PREDECESSOR = _lacks_predecessor()
SELECT_LINKS = sa.select(*dependencies.c["handle", "number", "predecessor"]).order_by(
    *dependencies.primary_key
)
_SELECT_RUNS = sa.select(runs, runs.c.status.label("run_status"))
EVENTS = events.join(runs, runs.c.handle == events.c.handle).join(
    targets, (targets.c.handle == events.c.handle) & (targets.c.position == events.c.position)
)
TARGET_STATE = *targets.c["target", "reason", "progress"], TARGET_STATUS, TARGET_ATTEMPTS
SHOWN = (
    *TARGET_STATE,
    *targets.c["handle", "position", "label", "result", "published", "unchanged", "withheld"],
)
SELECT_EVENTS = sa.select(
    events, runs.c.job, runs.c.digest, runs.c.scope, targets.c.target
).select_from(EVENTS)


def _copy(kind: type[R], row: sa.Row[*tuple[Any, ...]], **rest: Any) -> R:
    """Make a record from the row's columns of the same names, except for the fields in `rest`."""
    return kind(
        **{f.name: getattr(row, f.name) for f in fields(kind) if f.name not in rest}, **rest
    )


def as_event(row: sa.Row[*tuple[Any, ...]]) -> Event:
    return _copy(Event, row)


def _progress(stored: dict[str, Any] | None) -> Progress | None:
    return None if stored is None else Progress(**stored)


def as_target_state(row: sa.Row[*tuple[Any, ...]]) -> TargetState:
    return TargetState(row.target, row.status, row.reason, _progress(row.progress), row.attempts)


def has_ended(transaction: Transaction, handle: str, scope: Scope) -> bool | None:
    """Return whether a run has ended, or None if there is no such run."""
    query = sa.select(runs.c.ended_at.is_not(None)).where(among([handle], scope))
    return transaction.execute(query).scalar()


def get_run(
    transaction: Transaction, catalog: Catalog, handle: str, scope: Scope, *, reveal: bool = False
) -> Run | None:
    """Return a run with its assignments and attempts, or None."""
    return next(iter(get_runs(transaction, catalog, [handle], scope, reveal=reveal)), None)


def get_runs(
    transaction: Transaction, catalog: Catalog, handles: list[str], scope: Scope, *, reveal: bool
) -> list[Run]:
    """Return the runs that exist among one batch of handles, in no particular order."""
    rows = transaction.select_among(_SELECT_RUNS, runs.c.handle, well_formed(handles))
    if not isinstance(checked_scope(scope), AllScopes):
        rows = [row for row in rows if row.scope == scope]
    if not (found := [row.handle for row in rows]):
        return []
    (logged, held), given = _select_parts(transaction.dialect, reveal), {"among": as_json(found)}
    in_order = transaction.execute(logged, given)
    attempts = {h: attempts_of(group) for h, group in groupby(in_order, lambda row: row.handle)}
    in_order = transaction.execute(held, given)
    assignments = {
        handle: tuple(
            as_assignment(row, attempts.get(handle, {}).get(row.position, ()), reveal=reveal)
            for row in group
        )
        for handle, group in groupby(in_order, lambda row: row.handle)
    }
    models = load_models(transaction, catalog, rows)
    waiting = why_waiting(transaction, catalog, rows)
    limited = [row for row in rows if waiting.get(row.handle) == "limit"]
    holders = {row.handle: held_by(transaction, catalog, row, scope) for row in limited}
    retryable = _retryable(transaction, [row for row in rows if row.handle in models])
    return [
        replace(
            run,
            waiting=waiting.get(run.handle),
            held_by=holders.get(run.handle, ()),
            can_retry=run.handle in retryable,
        )
        for run in as_runs(transaction, rows, models if reveal else redact(models), assignments)
    ]


@cache
def _select_parts(dialect: Dialect, reveal: bool) -> tuple[sa.Executable, sa.Executable]:
    """Return the queries for the events and for the assignments of some runs."""
    logged = events.select().where(dialect.is_among(events.c.handle))
    held = sa.select(*SHOWN, *[targets.c.exact_result] * reveal).select_from(ASSIGNMENTS)
    held = held.where(dialect.is_among(targets.c.handle)).order_by(*targets.primary_key)
    return logged.order_by(events.c.handle, events.c.sequence), held


def _retryable(transaction: Transaction, rows: Sequence[Any]) -> set[str]:
    """Return the handles of the runs that can be retried, unless their schedule is retired."""
    rows = [row for row in rows if row.ended_at and row.status != "delivered"]
    handles = {row.handle for row in rows if not row.retried_as}
    if follow_ups := [row.handle for row in rows if row.start_when]:
        query = sa.select(runs.c.handle).where(runs.c.handle.in_(follow_ups), LACKS_PREDECESSOR)
        handles.difference_update(transaction.execute(query).scalars())
    return handles


def _is_cancelling(row: Any) -> bool:
    return bool(row.cancelled and not row.ended_at)


def _waits(
    transaction: Transaction, rows: Sequence[Any], most: int = MAX_PREDECESSORS
) -> dict[str, dict[str, Any]]:
    """Return the fields that say what each run waits for, with up to `most` predecessors."""
    after: dict[str, dict[int, str]] = {row.handle: {} for row in rows}
    for chunk in chunks({row.handle for row in rows if row.start_when}):
        query = SELECT_LINKS.where(dependencies.c.number < most)
        for link in transaction.execute(query.where(dependencies.c.handle.in_(chunk))):
            after[link.handle][link.number] = link.predecessor
    return {
        row.handle: {
            "after": tuple(after[row.handle].values()),
            "when": row.start_when,
            "waiting_for": 0 if row.ended_at else row.waiting_for,
        }
        for row in rows
    }


def as_runs(
    transaction: Transaction,
    rows: Sequence[Any],
    inputs: Mapping[str, Any],
    assignments: Mapping[str, tuple[Assignment, ...]],
) -> list[Run]:
    """Make runs from their rows. Fill in any new field here, so that the archive gets it too."""
    waits = _waits(transaction, rows)
    return [
        _copy(
            Run,
            row,
            input=inputs.get(row.handle),
            assignments=assignments.get(row.handle, ()),
            waiting=None,
            held_by=(),
            cancelling=_is_cancelling(row),
            can_retry=False,
            archived=False,
            interrupted=False,
            **waits[row.handle],
        )
        for row in rows
    ]


def as_assignment(
    row: Any, attempts: Iterable[Attempt] = (), *, reveal: bool = False
) -> Assignment:
    """Make an assignment from its row, for `get_run` and for the archive."""
    result = row.exact_result if reveal and row.exact_result is not None else row.result
    progress = _progress(row.progress)
    return _copy(Assignment, row, progress=progress, result=result, attempts=tuple(attempts))


def attempts_of(logged: Iterable[Any]) -> dict[int, list[Attempt]]:
    """Rebuild a run's attempts from its events, by the position of their target."""
    found: dict[int, list[Attempt]] = {}
    for event in logged:
        if event.kind == "started":
            # A worker's id is `host:pid:random`. Events from before format 2 have none.
            worker = re.fullmatch("(.*):([0-9]+):[^:]*", getattr(event, "worker", None) or "")
            host, pid = (worker[1], int(worker[2])) if worker else (None, None)
            attempt = Attempt(event.attempt, event.at, host=host, pid=pid)
            found.setdefault(event.position, []).append(attempt)
        elif event.attempt is not None:
            tries, error = found[event.position], None if event.kind == "degraded" else event.reason
            tries[-1] = replace(
                tries[-1],
                ended_at=event.at,
                outcome=event.kind,
                error=error,
                traceback=event.traceback,
            )
    return found


def get_events(transaction: Transaction, handle: str, scope: Scope, after: int) -> list[Event]:
    """Return a run's events after a sequence number, in order."""
    query = SELECT_EVENTS.where(among([handle], scope), events.c.sequence > after, IS_PUBLIC)
    return list(map(as_event, transaction.execute(query.order_by(events.c.sequence))))


def list_page(
    transaction: Transaction,
    catalog: Catalog,
    only: Filter,
    scope: Scope,
    after: str | None,
    limit: int,
    *,
    by_run: bool,
) -> Page[Any]:
    """Return a page of assignments, or with `by_run` of whole runs, with the newest run first.

    The cursor names the last item, so new runs do not shift the pages.
    """
    columns = (
        *runs.c["id", "version", "scope", "created_at", "ended_at"],
        *runs.c["start_when", "expires_at", "dismissed"],
        *WAITING_COLUMNS,
    )
    query = _SELECT_RUNS if by_run else sa.select(*SHOWN, *columns).select_from(ASSIGNMENTS)
    order = [runs.c.id.desc()] if by_run else [runs.c.id.desc(), targets.c.position]
    query = query.where(
        _listed(transaction, catalog, only, scope, by_run=by_run),
        _after_cursor(after, by_run=by_run),
    ).order_by(*order)
    found = transaction.execute(query.limit(checked_limit(limit) + 1)).all()
    if by_run:  # A page ends early rather than hold more targets than one run may have.
        fitting = sum(size <= MAX_TARGETS for size in accumulate(row.size for row in found))
        limit = min(limit, max(fitting, 1))
    rows = found[:limit]
    shown = redact(load_models(transaction, catalog, rows))
    waits = _waits(transaction, rows, LISTED_PREDECESSORS)
    waiting = why_waiting(transaction, catalog, rows)
    states = _target_states(transaction, [row.handle for row in rows]) if by_run else {}

    def entry(row: Any) -> Any:
        own = {"input": shown.get(row.handle), **waits[row.handle]}
        own["waiting"] = waiting.get(row.handle) if row.status == "pending" else None
        if not by_run:
            return _copy(Entry, row, progress=_progress(row.progress), **own)
        own["cancelling"] = _is_cancelling(row)
        return _copy(RunEntry, row, targets=states[row.handle], **own)

    items = list(map(entry, rows))
    if len(found) == len(rows):
        return Page(items, None)
    return Page(items, str(rows[-1].id) if by_run else f"{rows[-1].id}.{rows[-1].position}")


def _after_cursor(cursor: str | None, *, by_run: bool) -> Condition:
    if cursor is None:
        return sa.true()
    if not re.fullmatch(RUN_CURSOR if by_run else RUN_CURSOR + r"\.[0-9]{1,9}", cursor):
        raise ValueError("after should be the cursor of an earlier page")
    run_id, *position = map(int, cursor.split("."))
    if by_run:
        return runs.c.id < run_id
    return (runs.c.id <= run_id) & ((runs.c.id < run_id) | (targets.c.position > position[0]))


def _target_states(
    transaction: Transaction, handles: list[str]
) -> dict[str, tuple[TargetState, ...]]:
    query = sa.select(targets.c.handle, *TARGET_STATE).select_from(ASSIGNMENTS)
    query = query.where(targets.c.handle.in_(handles))
    rows = transaction.execute(query.order_by(targets.c.handle, targets.c.position))
    by_run = groupby(rows, lambda row: row.handle)
    return {handle: tuple(map(as_target_state, group)) for handle, group in by_run}


def _listed(
    transaction: Transaction, catalog: Catalog, only: Filter, scope: Scope, *, by_run: bool
) -> Condition:
    """Match the assignments that a filter selects, or with `by_run` the runs that have one."""
    which = selected(transaction, catalog, only, scope)
    if by_run and reads_targets(which):
        return (
            sa.exists()
            .select_from(targets)
            .where(targets.c.handle == runs.c.handle, which)
            .correlate(runs)
        )
    return which


def count(
    transaction: Transaction, catalog: Catalog, only: Filter, scope: Scope, *, by_run: bool
) -> dict[Status, int]:
    """Count the matching assignments by status, or with `by_run` the matching runs."""
    if (counted := totals.by_status(transaction, only, scope, by_run=by_run)) is not None:
        return counted
    which = _listed(transaction, catalog, only, scope, by_run=by_run)
    return count_by_status(transaction, which, by_run=by_run)


def count_by_status(
    transaction: Transaction, which: Condition, *, by_run: bool
) -> dict[Status, int]:
    status, source = (runs.c.status, runs) if by_run else (TARGET_STATUS, ASSIGNMENTS)
    rows = sa.select(status).select_from(source).where(which).subquery()
    query = sa.select(rows.c.status, sa.func.count()).group_by(rows.c.status)
    return dict.fromkeys(STATUSES, 0) | dict(transaction.execute(query).all())
