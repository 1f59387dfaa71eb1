"""A worker's side of the store: the runs that it claims, and their outcomes."""

from __future__ import annotations

import random
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import takewhile
from operator import attrgetter
from typing import Any, NamedTuple

import sqlalchemy as sa

from jobshape._catalog import Catalog
from jobshape._records import Target
from jobshape._rules import lifecycle
from jobshape._rules.lifecycle import Outcome, RunState
from jobshape._store import ledger
from jobshape._store.db import bulk
from jobshape._store.db.database import Transaction
from jobshape._store.db.tables import runs, targets
from jobshape._store.queue import inputs
from jobshape._store.queue.changes import SELECT_RUNS, Changes, load_runs
from jobshape._store.queue.due import ClaimQuery

_IS_MINE = runs.c.worker == sa.bindparam("worker")
_MINE = SELECT_RUNS.where(_IS_MINE)
_LOCK_MINE = _MINE.with_for_update(skip_locked=True)
# While a run is held, whatever else changes and matters to its outcome changes one of these.
_CHANGE_COLUMNS = ("handle", "claims", "size", "cancelled", "digest")
_change_columns = attrgetter(*_CHANGE_COLUMNS)
_LOCK_CHANGE_COLUMNS = _LOCK_MINE.with_only_columns(*runs.c[_CHANGE_COLUMNS])
_CANCELLED = sa.select(runs.c.handle).where(_IS_MINE, runs.c.cancelled)


class Claim(NamedTuple):
    run: RunState
    target: Target
    row: Mapping[Any, Any] | None  # None if someone deleted the input, or spoiled a cell.


class Report(NamedTuple):
    """What a worker has to say of one claim. With no outcome, it is still running."""

    run: RunState  # As it was claimed.
    columns: Mapping[str, Any] = {}  # Progress, counts and result.
    outcome: Outcome | None = None
    source: ledger.Source | None = None  # To keep, if it is delivered.


def settle(
    transaction: Transaction, worker: str, offer: ClaimQuery, reports: Mapping[str, Report]
) -> dict[str, RunState]:
    """Records the reports that are not stale. Returns the runs that the worker still holds."""
    changes, held, unseen = Changes(transaction), {}, set(reports)
    for run in _lock_mine(transaction, worker, reports):
        report = reports.get(run.handle)
        unseen.discard(run.handle)
        if report is None or report.run.claims != run.claims:
            # The worker never learned that the transaction which claimed it had committed.
            changes.move(*lifecycle.release(run, transaction.now))
            continue
        if report.columns:
            changes.set(run.handle, run.position, report.columns)
        if report.outcome is None:
            held[run.handle] = run
            continue
        if report.source and report.outcome.kind == "delivered":
            ledger.keep_source(transaction, report.source)
        policy = offer.policies[run.job]
        changes.move(
            *lifecycle.finish(run, report.outcome, policy, transaction.now, random.random())
        )
    changes.save()
    if unseen:  # Someone else has them locked, or they are no longer its own.
        return {run.handle: run for run in load_runs(transaction, _MINE, {"worker": worker})}
    return held


def _lock_mine(
    transaction: Transaction, worker: str, reports: Mapping[str, Report]
) -> list[RunState]:
    """It reads them whole only if one is no longer as it was claimed."""
    claimed = {_change_columns(each.run): each.run for each in reports.values()}
    locked = list(map(tuple, transaction.execute(_LOCK_CHANGE_COLUMNS, {"worker": worker}).all()))
    if not all(each in claimed for each in locked):
        return load_runs(transaction, _LOCK_MINE, {"worker": worker})
    found = [claimed[each] for each in locked]
    transaction.runs.update((run.handle, run) for run in found)
    return found


def claim(
    transaction: Transaction,
    worker: str,
    catalog: Catalog,
    offer: ClaimQuery,
    *,
    slots: int,
    held: Sequence[tuple[RunState, float]] = (),
) -> tuple[list[Claim], list[str]]:
    """Also returns the handles of the runs whose turn it is, but which must be upgraded first."""
    due = offer.lock_next(transaction, slots)
    outdated = [run.handle for run in due if run.digest in offer.older]
    ahead = list(takewhile(lambda run: run.digest in offer.present, due))
    chosen = lifecycle.choose(ahead, held, offer.policies)

    changes = Changes(transaction)
    started = [
        changes.move(*lifecycle.start(run, worker, offer.policies[run.job])) for run in chosen
    ]
    changes.save()
    fanning = {
        name for name in {run.job for run in started} if catalog.jobs[name].targets is not None
    }
    found: dict[str, Target] = {}
    if fanning:
        handles = bulk.listed([run.handle for run in started if run.job in fanning])
        found = {
            row[0]: row[1] for row in transaction.execute(_present(transaction.is_sqlite), handles)
        }
    rows = inputs.load_rows(transaction, catalog, started)
    return [Claim(run, found.get(run.handle), rows.get(run.handle)) for run in started], outdated


@cache
def _present(is_sqlite: bool) -> sa.Select[str, Any]:
    at = (targets.c.handle == runs.c.handle) & (targets.c.position == runs.c.position)
    query = sa.select(runs.c.handle, targets.c.target).join_from(runs, targets, at)
    return query.where(bulk.is_among(runs.c.handle, is_sqlite=is_sqlite))


def cancelled_handles(transaction: Transaction, worker: str) -> set[str]:
    return set(transaction.execute(_CANCELLED, {"worker": worker}).scalars())
