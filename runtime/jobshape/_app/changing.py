"""Bringing the database, and the inputs in it, up to the schemas."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import sqlalchemy as sa

from jobshape._app.base import Base
from jobshape._job import Job
from jobshape._records import (
    Migrated,
    Upgraded,
)
from jobshape._store.db.tables import runs
from jobshape._store.migrate import upgrades


class Changing(Base):
    def migrate(self, *jobs: Job[Any, Any], dry_run: bool = False) -> Migrated:
        """Creates, adds to and relaxes the tables of these jobs, or of all that are imported."""
        return self._setup.migrate(self._named_or_all(jobs), dry_run=dry_run)

    def upgrade_stored(
        self,
        *jobs: Job[Any, Any],
        dry_run: bool = False,
        progress: Callable[[int, int], object] = lambda done, total: None,
    ) -> Upgraded:
        """Moves every scope's stored inputs, finished ones too, to their jobs' present versions."""
        chosen = self._named_or_all(jobs)
        which = runs.c.job.in_([job.name for job in jobs]) if jobs else sa.true()
        database = self._prepare(*(job for job in chosen if job.older))
        database.read(self._setup.learn_revisions)
        return upgrades.upgrade_all(
            database, self._catalog, chosen, which, progress, dry_run=dry_run
        )

    def _named_or_all(self, jobs: Sequence[Job[Any, Any]]) -> list[Job[Any, Any]]:
        return list(map(self._catalog.know, jobs) if jobs else self._catalog.jobs.values())
