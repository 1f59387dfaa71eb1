"""Cancelling, retrying, pausing and pruning."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar, Unpack

import sqlalchemy as sa

from jobshape._app.base import Base
from jobshape._job import Job
from jobshape._records import (
    Enqueued,
    Pruned,
    Scope,
)
from jobshape._store import control, cursors, prune, reads, schedules
from jobshape._store.database import chunks
from jobshape._store.filters import (
    Condition,
    Filter,
    among,
    job_name,
    well_formed,
)
from jobshape._store.tables import runs

T = TypeVar("T")


class Controlling(Base):
    def cancel(
        self,
        handles: str | Iterable[str] | None = None,
        *,
        scope: Scope = "",
        dry_run: bool = False,
        **only: Unpack[Filter],
    ) -> list[str]:
        """Returns the handles of the runs that it cancelled."""
        work = partial(control.cancel, dry_run=dry_run)
        return self._for_runs(work, handles, scope, only, control.CANCELLABLE)

    def retry(
        self,
        handles: str | Iterable[str] | None = None,
        *,
        scope: Scope = "",
        dry_run: bool = False,
        **only: Unpack[Filter],
    ) -> list[Enqueued[Any]]:
        """A new run of each ended run's undelivered targets. A dry run gives the old handles."""
        stored = self._read(schedules.places)
        retired = {name: each.retired for name, each in stored.items() if each.retired}
        retired |= {d.name: d.retired for d in self._registry.schedules.values() if d.retired}
        work = partial(control.retry, catalog=self._catalog, retired=retired, dry_run=dry_run)
        is_gated = sa.func.coalesce(runs.c.schedule, "").in_(retired) & runs.c.overrode.is_(None)
        eligible = control.RETRYABLE & runs.c.retried_as.is_(None) & ~is_gated
        return self._for_runs(work, handles, scope, only, eligible)

    def run_now(self, handles: str | Iterable[str], *, scope: Scope = "") -> list[str]:
        """Ends a delay or a backoff. Returns the handles of the runs that had one."""
        return self._for_runs(control.run_now, handles, scope, {}, sa.true())

    def pause(self, job: Job[Any, Any] | str) -> None:
        """No worker starts the job, in any scope, until `resume`. Running attempts go on."""
        self._prepare().write(lambda t: control.set_paused(t, job_name(job), paused=True))

    def resume(self, job: Job[Any, Any] | str) -> None:
        self._change(lambda t: control.set_paused(t, job_name(job), paused=False))

    def prune(
        self,
        older_than: timedelta,
        *,
        job: Job[Any, Any] | str | None = None,
        scope: Scope = "",
        forget_callbacks: Sequence[str] = (),
        dry_run: bool = False,
    ) -> Pruned:
        """Deletes runs that ended that long ago, unless a callback has yet to see their events."""
        which = self._matching({"job": job}, scope)
        pruned = prune.prune(self._prepare(), which, older_than, forget_callbacks, dry_run=dry_run)
        for name in () if dry_run else forget_callbacks:
            self.forget_callback(name)
        return pruned

    def forget_callback(self, name: str) -> bool:
        """Drops its place in the feed, so that it holds back no pruning. False if it is unknown."""
        return self._prepare().write(lambda transaction: cursors.forget(transaction, name))

    def _for_runs(
        self,
        work: Callable[..., list[T]],
        handles: str | Iterable[str] | None,
        scope: Scope,
        only: Filter,
        eligible: Condition,
    ) -> list[T]:
        """A batch at a time, so that a large filter holds no lock for long."""
        which = self._matching(only, scope)
        is_filtered = any(
            value is not None and not (isinstance(value, Mapping) and not value)
            for value in only.values()
        )
        if (handles is None) != is_filtered:
            raise TypeError("give either handles, or a filter such as job, status or where")
        if handles is None:
            handles = self._read(lambda t: reads.handles_of(t, which & eligible))
        done: list[T] = []
        for chunk in chunks(well_formed(handles)):
            done += self._change(partial(work, which=among(chunk, scope)))
        return done
