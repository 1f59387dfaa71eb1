"""Reads what has happened to many runs since each was last seen."""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import cache
from typing import Any

import sqlalchemy as sa

from jobshape._queue.catalog import Catalog
from jobshape._queue.rules.selection import well_formed
from jobshape._queue.store.db.tables import IS_PUBLIC, events, runs, targets
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.dialects.base import Dialect
from jobshape._queue.store.query.filters import in_scope
from jobshape._queue.store.query.reads import SELECT_EVENTS, TARGET_STATE, as_event, as_target_state
from jobshape._queue.store.query.workers import WAITING_COLUMNS, why_waiting
from jobshape._records import Event, News, Scope

MOST_EVENTS = 500  # The limit for each run, which bounds what a slow follower holds.


def read(
    transaction: Transaction, catalog: Catalog, seen: Mapping[str, int], scope: Scope
) -> dict[str, News]:
    """Return each run's events after its sequence number in `seen`, with its current state.

    If a run has no event with that number, as after a failover, its events start from the first.
    """
    given = {"seen": json.dumps({handle: seen[handle] for handle in well_formed(seen)})}
    select_runs, select_events = _statements(transaction.dialect)
    unseen: dict[str, list[Event]] = {}
    for row in transaction.execute(select_events.where(in_scope(scope), IS_PUBLIC), given):
        unseen.setdefault(row.handle, []).append(as_event(row))
    rows = transaction.execute(select_runs.where(in_scope(scope)), given).all()
    waiting = why_waiting(transaction, catalog, rows)
    return {
        row.handle: News(
            events=tuple(logged[:MOST_EVENTS]),
            more=len(logged) > MOST_EVENTS,
            running=None if row.status is None else as_target_state(row),
            ended=row.ended,
            run_at=row.run_at,
            waiting=waiting.get(row.handle),
        )
        for row in rows
        for logged in [unseen.get(row.handle, [])]
    }


@cache
def _statements(dialect: Dialect) -> tuple[sa.Select[*tuple[Any, ...]], ...]:
    """Return the queries for runs and for events. Both take all handles as one JSON object."""
    seen = dialect.pairs("seen")

    is_running = sa.and_(
        targets.c.handle == runs.c.handle,
        targets.c.position == runs.c.position,
        runs.c.status == "running",
    )
    select_runs = (
        sa.select(runs.c.handle, runs.c.ended_at.is_not(None).label("ended"), *TARGET_STATE)
        .add_columns(*WAITING_COLUMNS)
        .select_from(runs.outerjoin(targets, is_running))
        .where(runs.c.handle.in_(sa.select(seen.c.key)))
    )

    log, last = events.alias("log"), events.alias("last")
    is_last = last.c.sequence == sa.cast(seen.c.value, sa.BigInteger), last.c.handle == seen.c.key
    start = sa.func.coalesce(sa.select(last.c.sequence).where(*is_last).scalar_subquery(), 0)
    number = sa.func.row_number().over(partition_by=log.c.handle, order_by=log.c.sequence)
    numbered = (
        sa.select(log.c.sequence, number.label("number"))
        .join_from(seen, log, log.c.handle == seen.c.key)
        .where(log.c.sequence > start)
        .subquery()
    )
    first = sa.select(numbered.c.sequence).where(numbered.c.number <= MOST_EVENTS + 1)
    return select_runs, SELECT_EVENTS.where(events.c.sequence.in_(first)).order_by(
        events.c.sequence
    )
