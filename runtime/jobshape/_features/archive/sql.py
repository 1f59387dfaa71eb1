"""Reads what has changed since an archive's position, which is stored like a callback's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from jobshape._queue.catalog import Catalog
from jobshape._queue.store.db.database import chunks
from jobshape._queue.store.db.tables import (
    ASSIGNMENTS,
    DISMISSAL,
    IS_PUBLIC,
    callbacks,
    events,
    runs,
    targets,
    workers,
)
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.events import feed
from jobshape._queue.store.query import reads
from jobshape._queue.store.queue.inputs import load_models
from jobshape._records import Assignment, Run
from jobshape._secrets.scrubber import redact

_IS_CURRENT = (targets.c.handle == runs.c.handle) & (targets.c.position == runs.c.position)
_IS_LOGGED = (targets.c.handle == events.c.handle) & (targets.c.position == events.c.position)
_NOT_ARCHIVED = ("place", "in_feed", "digest")


class ChangedRun(NamedTuple):
    """A run, with only the parts that have changed. Everything in it is redacted."""

    run: Run  # It has no assignments. It has its input only if it has gained a target or ended.
    number: int
    assignments: dict[int, tuple[Assignment, int]]  # By position, with the number of attempts.
    events: list[dict[str, Any]]  # The rows of its new events, from which attempts can be rebuilt.
    size: int
    sequences: list[int]  # Those of all its events if it has ended, and otherwise none.


class Batch(NamedTuple):
    """The runs that an archive should store next."""

    now: datetime
    runs: list[ChangedRun]
    reached: feed.Position | None  # The position to save afterwards, or None if it has not moved.
    is_full: bool
    progress: Mapping[str, Any]  # The progress of each running run, by handle.
    unreadable: str | None = None  # The digest of the next input, if only another worker knows it.


def unarchived(
    transaction: Transaction,
    catalog: Catalog,
    name: str,
    worker: str | None,
    limit: int,
    archived_progress: Mapping[str, Any] | None,
) -> Batch:
    """Read the runs of the next events, and with `archived_progress` those with newer progress."""
    now = transaction.now
    seen = transaction.execute(sa.select(callbacks.c.seen).filter_by(name=name)).scalar()
    if seen is None:  # Someone has forgotten the archive.
        return Batch(now, [], None, False, {})
    logged, unreadable = feed.read_rows(transaction, sa.true(), seen, limit), None
    if (stop := _first_for_others(transaction, catalog, name, worker, logged)) is not None:
        unreadable, logged = logged[stop].digest, logged[:stop]
    reached = feed.position_of(logged[-1]) if logged else None

    progress: dict[str, Any] = {}
    if archived_progress is not None:
        running = sa.select(*targets.c["handle", "position", "progress"]).join(runs, _IS_CURRENT)
        found = transaction.execute(running.where(runs.c.worker.is_not(None)))
        progress = {row.handle: (row.position, row.progress) for row in found if row.progress}
    advanced = [h for h, each in progress.items() if (archived_progress or {}).get(h) != each]

    changed = _changed_runs(
        transaction, catalog, logged, advanced, reached.number if reached else seen
    )
    return Batch(now, changed, reached, len(logged) == limit, progress, unreadable)


def _first_for_others(
    transaction: Transaction, catalog: Catalog, name: str, worker: str | None, logged: Sequence[Any]
) -> int | None:
    """Return the index of the first event whose input only another live worker can read."""
    unknown = {d for job, d in {(e.job, e.digest) for e in logged} if not catalog.reader(job, d)}
    if not (unknown and worker):
        return None
    others = workers.select().where(workers.c.id != worker, workers.c.expires_at > transaction.now)
    unknown &= {d for w in transaction.execute(others) if name in w.callbacks for d in w.digests}
    return next((index for index, each in enumerate(logged) if each.digest in unknown), None)


def _changed_runs(
    transaction: Transaction,
    catalog: Catalog,
    logged: Sequence[Any],
    advanced: Sequence[str],
    reached: int,
) -> list[ChangedRun]:
    rows = _load_runs(transaction, {each.handle for each in logged}.union(advanced), reached)
    grown = {each.handle for each in logged if each.kind == "queued"}
    # A retry sets `retried_as` in the earlier run, which gets no event for that.
    retried = {row.retry_of for row in rows if row.retry_of and row.handle in grown}
    rows += _load_runs(transaction, retried - {row.handle for row in rows}, reached)

    with_input = [r for r in rows if r.handle in grown or (r.ended_at and not r.is_ahead)]
    inputs = redact(load_models(transaction, catalog, with_input))
    changed = {}
    for row, run in zip(rows, reads.as_runs(transaction, rows, inputs, {}), strict=True):
        if row.is_ahead:  # A record must not look ended while it lacks some of its events.
            run = replace(run, status="running", ended_at=None)
        changed[row.handle] = ChangedRun(run, row.id, {}, [], row.size, [])
    for chunk in chunks(handle for handle, each in changed.items() if each.run.ended_at):
        query = sa.select(events.c.handle, events.c.sequence).where(events.c.handle.in_(chunk))
        for handle, sequence in transaction.execute(query.where(IS_PUBLIC)):
            changed[handle].sequences.append(sequence)

    logged = [each for each in logged if each.kind != DISMISSAL]
    for each in logged:
        columns = {k: v for k, v in each._asdict().items() if k not in _NOT_ARCHIVED}
        changed[each.handle].events.append(columns | vars(reads.as_event(each)))
    one_for_each = {(each.handle, each.position): each.sequence for each in logged}.values()
    shown = sa.select(*reads.SHOWN).select_from(ASSIGNMENTS)
    for query in (
        *(
            shown.join(events, _IS_LOGGED).where(events.c.sequence.in_(c))
            for c in chunks(one_for_each)
        ),
        *(shown.where(_IS_CURRENT, runs.c.handle.in_(c)) for c in chunks(advanced)),
    ):
        for row in transaction.execute(query):
            changed[row.handle].assignments[row.position] = reads.as_assignment(row), row.attempts
    return list(changed.values())


def _load_runs(transaction: Transaction, handles: set[str], reached: int) -> list[Any]:
    """Return the rows of runs. `is_ahead` marks one that ended after the position `reached`."""
    later = sa.exists().where(
        events.c.handle == runs.c.handle, IS_PUBLIC, feed.is_after(transaction, reached)
    )
    is_ahead = sa.case((runs.c.ended_at.is_(None), sa.false()), else_=later)
    query = sa.select(runs, is_ahead.label("is_ahead"))
    return [
        row
        for chunk in chunks(handles)
        for row in transaction.execute(query.where(runs.c.handle.in_(chunk)))
    ]


def mark_archived(transaction: Transaction, name: str, position: feed.Position) -> None:
    """Move an archive's position forward, unless the database has since lost that event."""
    behind = callbacks.update().where(callbacks.c.name == name, callbacks.c.seen < position.number)
    transaction.execute(
        behind.where(feed.is_intact(transaction, position)).values(seen=position.number)
    )
