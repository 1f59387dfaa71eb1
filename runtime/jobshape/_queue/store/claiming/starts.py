"""Starts the runs that a worker has locked, and loads the target and the input of each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import sqlalchemy as sa

from jobshape._queue.catalog import Catalog
from jobshape._queue.rules import lifecycle
from jobshape._queue.rules.lifecycle import Policy, RunState
from jobshape._queue.store.db import bulk
from jobshape._queue.store.db.tables import ASSIGNMENTS, runs, targets
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.dialects.base import Dialect
from jobshape._queue.store.queue.changes import Changes
from jobshape._queue.store.queue.inputs import load_rows
from jobshape._records import Target


class Claim(NamedTuple):
    """A run that a worker has started, with its current target and its input's row."""

    run: RunState
    target: Target
    row: Mapping[Any, Any] | None  # None if someone deleted the input, or spoiled a cell.


def start(
    transaction: Transaction,
    catalog: Catalog,
    policies: Mapping[str, Policy],
    worker: str,
    admitted: Sequence[RunState],
) -> list[Claim]:
    """Mark locked runs as running, and return their claims."""
    changes = Changes(transaction)
    started = [changes.move(*lifecycle.start(run, worker, policies[run.job])) for run in admitted]
    changes.save()
    rows, current = load_rows(transaction, catalog, started), dict[str, Target]()
    if handles := [run.handle for run in started if catalog.jobs[run.job].targets is not None]:
        query = _select_current_targets(transaction.dialect)
        current.update(transaction.execute(query, bulk.listed(handles)).all())
    return [Claim(run, current.get(run.handle), rows.get(run.handle)) for run in started]


@cache
def _select_current_targets(dialect: Dialect) -> sa.Select[str, Any]:
    query = sa.select(runs.c.handle, targets.c.target).select_from(ASSIGNMENTS)
    is_current = targets.c.position == runs.c.position
    return query.where(is_current, dialect.is_among(runs.c.handle))
