"""Runs, events, listings and counts, as callers see them: with secrets redacted."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import fields, replace
from itertools import accumulate
from typing import Any

import sqlalchemy as sa

from jobshape._catalog import Catalog
from jobshape._records import (
    Assignment,
    Attempt,
    Entry,
    Event,
    Page,
    Progress,
    Run,
    RunEntry,
    Status,
    TargetState,
)
from jobshape._rules.requests import MAX_TARGETS
from jobshape._store.db.database import Transaction
from jobshape._store.db.tables import events, runs, targets
from jobshape._store.query.filters import STATUSES, Condition
from jobshape._store.queue.inputs import load_models
from jobshape.model._redaction import redact

MAX_PAGE = 1000
RUN_CURSOR = "[0-9]{1,18}"

ASSIGNMENTS = runs.join(targets, targets.c.handle == runs.c.handle)
EVENTS = events.join(runs, runs.c.handle == events.c.handle).join(
    targets, (targets.c.handle == events.c.handle) & (targets.c.position == events.c.position)
)
TARGET_STATE = targets.c["target", "status", "reason", "progress", "attempts"]
_SHOWN = [column for column in targets.c if column.name != "exact_result"]
SELECT_EVENTS = sa.select(
    events, runs.c.job, runs.c.digest, runs.c.scope, targets.c.target
).select_from(EVENTS)


def checked_limit(limit: int) -> int:
    if not 1 <= limit <= MAX_PAGE:
        raise ValueError(f"limit should be from 1 to {MAX_PAGE:,}")
    return limit


def _copy(kind: type[Any], row: sa.Row[*tuple[Any, ...]], **rest: Any) -> Any:
    """A record whose fields are the row's columns of the same names, unless they are given."""
    return kind(
        **{f.name: getattr(row, f.name) for f in fields(kind) if f.name not in rest}, **rest
    )


def as_event(row: sa.Row[*tuple[Any, ...]]) -> Event:
    event: Event = _copy(Event, row)
    return event


def _progress(stored: dict[str, Any] | None) -> Progress | None:
    return None if stored is None else Progress(**stored)


def as_target_state(row: sa.Row[*tuple[Any, ...]]) -> TargetState:
    return TargetState(row.target, row.status, row.reason, _progress(row.progress), row.attempts)


def has_ended(transaction: Transaction, which: Condition) -> bool | None:
    """None if there is no such run."""
    return transaction.execute(sa.select(runs.c.ended_at.is_not(None)).where(which)).scalar()


def get_run(
    transaction: Transaction, catalog: Catalog, which: Condition, *, reveal: bool = False
) -> Run | None:
    run = transaction.execute(runs.select().where(which)).one_or_none()
    if run is None:
        return None
    logged = events.select().where(events.c.handle == run.handle).order_by(events.c.sequence)
    attempts = _attempts(transaction.execute(logged))
    columns = targets.c if reveal else _SHOWN
    held = sa.select(*columns).where(targets.c.handle == run.handle).order_by(targets.c.position)
    assignments = tuple(
        _copy(
            Assignment,
            row,
            progress=_progress(row.progress),
            result=row.exact_result if reveal and row.exact_result is not None else row.result,
            attempts=tuple(attempts.get(row.position, ())),
        )
        for row in transaction.execute(held)
    )
    model = load_models(transaction, catalog, [run]).get(run.handle)
    found: Run = _copy(Run, run, input=model if reveal else redact(model), assignments=assignments)
    return found


def _attempts(logged: Iterable[Any]) -> dict[int, list[Attempt]]:
    """By position. The log is their only record."""
    found: dict[int, list[Attempt]] = {}
    for event in logged:
        if event.kind == "started":
            found.setdefault(event.position, []).append(Attempt(event.attempt, event.at))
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


def get_events(transaction: Transaction, which: Condition, after: int) -> list[Event]:
    query = SELECT_EVENTS.where(which, events.c.sequence > after).order_by(events.c.sequence)
    return list(map(as_event, transaction.execute(query)))


def list_entries(
    transaction: Transaction, catalog: Catalog, which: Condition, after: str | None, limit: int
) -> Page[Entry]:
    """Newest run first. The cursor is a place, so new runs shift no page."""
    columns = runs.c["id", "job", "version", "digest", "scope", "created_at", "stranded"]
    query = sa.select(*_SHOWN, *columns).select_from(ASSIGNMENTS).where(which)
    if after is not None:
        if not (place := re.fullmatch(r"([0-9]{1,18})\.([0-9]{1,9})", after)):
            raise ValueError("after should be the cursor of an earlier page")
        run_id, position = int(place[1]), int(place[2])
        query = query.where(
            runs.c.id <= run_id, (runs.c.id < run_id) | (targets.c.position > position)
        )
    query = query.order_by(runs.c.id.desc(), targets.c.position).limit(checked_limit(limit) + 1)
    rows = transaction.execute(query).all()
    rows, more = rows[:limit], rows[limit:]
    models = {
        handle: redact(model) for handle, model in load_models(transaction, catalog, rows).items()
    }
    entries = [
        _copy(Entry, row, input=models.get(row.handle), progress=_progress(row.progress))
        for row in rows
    ]
    return Page(entries, f"{rows[-1].id}.{rows[-1].position}" if more else None)


def of_some_assignment(which: Condition) -> Condition:
    """For a query of runs alone."""
    return sa.exists().where(targets.c.handle == runs.c.handle, which).correlate(runs)


def list_runs(
    transaction: Transaction, catalog: Catalog, which: Condition, after: str | None, limit: int
) -> Page[RunEntry]:
    """Newest first. A page ends early rather than hold more targets than one run may."""
    query = runs.select().where(which).order_by(runs.c.id.desc()).limit(checked_limit(limit) + 1)
    if after is not None:
        if not re.fullmatch(RUN_CURSOR, after):
            raise ValueError("after should be the cursor of an earlier page")
        query = query.where(runs.c.id < int(after))
    found = transaction.execute(query).all()
    fitting = sum(size <= MAX_TARGETS for size in accumulate(row.size for row in found))
    rows = found[: min(limit, max(fitting, 1))]

    standings: dict[str, list[TargetState]] = {row.handle: [] for row in rows}
    held = sa.select(targets.c.handle, *TARGET_STATE).where(targets.c.handle.in_(standings))
    for each in transaction.execute(held.order_by(targets.c.position)):
        standings[each.handle].append(as_target_state(each))
    models = load_models(transaction, catalog, rows)
    outlines = [
        _copy(
            RunEntry,
            row,
            input=redact(models.get(row.handle)),
            targets=tuple(standings[row.handle]),
        )
        for row in rows
    ]
    return Page(outlines, str(rows[-1].id) if len(found) > len(rows) else None)


def count(transaction: Transaction, which: Condition) -> dict[Status, int]:
    query = sa.select(targets.c.status, sa.func.count()).select_from(ASSIGNMENTS).where(which)
    return _by_status(transaction.execute(query.group_by(targets.c.status)))


def count_runs(transaction: Transaction, which: Condition) -> dict[Status, int]:
    query = sa.select(runs.c.status, sa.func.count()).where(which)
    return _by_status(transaction.execute(query.group_by(runs.c.status)))


def _by_status(found: Iterable[Any]) -> dict[Status, int]:
    return dict.fromkeys(STATUSES, 0) | {row[0]: row[1] for row in found}
