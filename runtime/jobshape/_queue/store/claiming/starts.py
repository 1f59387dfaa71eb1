"""Starts the runs that a worker has locked, and loads the target and the input of each."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import sqlalchemy as sa

from jobshape._queue.catalog import Catalog
from jobshape._queue.rules import lifecycle
from jobshape._queue.rules.lifecycle import RunState
from jobshape._queue.rules.starting import Capabilities
from jobshape._queue.store.db import bulk
from jobshape._queue.store.db.tables import ASSIGNMENTS, runs, targets
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.queue.changes import Changes
from jobshape._queue.store.queue.inputs import load_rows
from jobshape._records import Target


class Claim(NamedTuple):
    """A run that a worker has started, with its current target and its input's row."""

    run: RunState
    target: Target
    row: Mapping[Any, Any] | None  # None if someone deleted the input, or spoiled a cell.


Prepare = Callable[[Sequence[Claim]], None]
"""Called with new claims while the database is still writing them. They may yet be rolled back."""


class Starter:
    """Starts runs for one worker in one transaction.

    Attributes:
        postponed: Changes that no claim depends on. They are saved just before the first starts.
    """

    def __init__(
        self,
        transaction: Transaction,
        catalog: Catalog,
        capabilities: Capabilities,
        worker: str,
        prepare: Prepare | None,
    ):
        self._transaction, self._catalog, self._worker = transaction, catalog, worker
        self._policies, self._prepare = capabilities.policies, prepare
        self.postponed: Changes | None = None

    def may_postpone(self, ended: Sequence[RunState]) -> bool:
        """Return whether to save these endings later, as none of them lets another run start."""
        if self._transaction.is_sqlite:  # There is no server to keep busy.
            return False
        jobs = {run.job for run in ended}
        if any(self._policies[j].max_running or self._catalog.jobs[j].concurrency for j in jobs):
            return False
        return not any(run.has_followers or run.concurrency_key for run in ended)

    def save_postponed(self) -> None:
        changes, self.postponed = self.postponed, None
        if changes:
            changes.save()

    def start(self, chosen: Sequence[RunState]) -> list[Claim]:
        """Mark locked runs as running, and return their claims."""
        if not chosen:
            return []
        transaction, current = self._transaction, self._current_targets(chosen)
        self.save_postponed()
        rows, changes, claims = (
            load_rows(transaction, self._catalog, chosen),
            Changes(transaction),
            [],
        )
        for run in chosen:
            started = changes.move(*lifecycle.start(run, self._worker, self._policies[run.job]))
            claims.append(Claim(started, current.get(run.handle), rows.get(run.handle)))
        changes.save()
        return claims

    def _current_targets(self, chosen: Sequence[RunState]) -> dict[str, Target]:
        known = self._catalog.jobs
        jobs = {job for job in {run.job for run in chosen} if known[job].targets is not None}
        if not jobs:
            return {}
        handles = bulk.listed([run.handle for run in chosen if run.job in jobs])
        query = _select_current_targets(self._transaction.is_sqlite)
        return dict(self._transaction.execute(query, handles).all())


@cache
def _select_current_targets(is_sqlite: bool) -> sa.Select[str, Any]:
    query = sa.select(runs.c.handle, targets.c.target).select_from(ASSIGNMENTS)
    is_current = targets.c.position == runs.c.position
    return query.where(is_current, bulk.is_among(runs.c.handle, is_sqlite=is_sqlite))
