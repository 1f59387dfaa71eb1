"""Cancelling, retrying, pausing and pruning."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from difflib import get_close_matches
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
from jobshape._store import schedules
from jobshape._store.db.database import Transaction, chunks
from jobshape._store.db.tables import runs
from jobshape._store.events import callbacks
from jobshape._store.query.filters import (
    Condition,
    Filter,
    among,
    job_name,
    matching,
    well_formed,
)
from jobshape._store.queue import control, prune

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
        """Cancel runs, by handle or by filter, and return the handles of those that changed.

        Args:
            handles: The runs to cancel. Give either these or a filter.
            scope: The tenant that the runs belong to.
            dry_run: Return the handles, but cancel nothing.
            **only: A filter, as for `list`. A run is cancelled whole if one of its assignments
                matches at the moment when the run is locked.

        Raises:
            TypeError: Both handles and a filter were given, or neither.
            ValueError: The filter is not valid, or misspells a job's name.
        """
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
        """Start no more attempts of a job, in any scope, until `resume`. Running attempts go on.

        Args:
            job: The generated job, or its name.

        Raises:
            LookupError: Neither this process nor the database knows a job of that name.
        """
        name = self._existing_name(job)
        self._prepare().write(lambda t: control.set_paused(t, name, paused=True))

    def resume(self, job: Job[Any, Any] | str) -> None:
        """Let a paused job run again. For a job that is not paused, do nothing.

        Args:
            job: The generated job, or its name.

        Raises:
            LookupError: Neither this process nor the database knows a job of that name.
        """
        name = self._existing_name(job)
        self._change(lambda t: control.set_paused(t, name, paused=False))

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
        self._reject_misspelling(job)
        name = None if job is None else job_name(job)
        pruned = prune.prune(
            self._prepare(), name, scope, older_than, forget_callbacks, dry_run=dry_run
        )
        for callback in () if dry_run else forget_callbacks:
            self.forget_callback(callback)
        return pruned

    def forget_callback(self, name: str) -> bool:
        """Drops its place in the feed, so that it holds back no pruning. False if it is unknown."""
        return self._prepare().write(lambda transaction: callbacks.forget(transaction, name))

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
        done: list[T] = []
        if handles is not None:
            for chunk in chunks(well_formed(handles)):
                done += self._change(partial(work, which=among(chunk, scope)))
            return done

        self._reject_misspelling(only.get("job"))
        found = self._read(lambda t: control.find(t, which & eligible))
        by_state = matching({**only, "where": None}) & eligible

        def work_on_matching(transaction: Transaction, chunk: list[str]) -> list[T]:
            states = {handle: found[handle] for handle in chunk}
            still = control.lock_still_matching(
                transaction, states, by_state=by_state, by_input=which
            )
            return work(transaction, which=among(still, scope))

        for chunk in chunks(sorted(found)):
            done += self._change(partial(work_on_matching, chunk=chunk))
        return done

    def _existing_name(self, job: Job[Any, Any] | str) -> str:
        name = job_name(job)
        if isinstance(job, Job) or name in (known := self._job_names()):
            return name
        listing = f"the jobs are: {', '.join(known)}" if known else "import the generated jobs.py"
        raise LookupError(f"there is no job {name!r}; {_suggestion(name, known) or listing}")

    def _reject_misspelling(self, job: Job[Any, Any] | str | None) -> None:
        """Let any other unknown name match nothing, since that job may not have been used yet."""
        if isinstance(job, str) and job not in self._catalog.jobs:
            known = self._job_names()
            if job not in known and (suggestion := _suggestion(job, known)):
                raise ValueError(f"there is no job {job!r}; {suggestion}")

    def _job_names(self) -> list[str]:
        return sorted({*self._catalog.jobs, *self._read(control.known_jobs)})


def _suggestion(name: str, known: Iterable[str]) -> str | None:
    by_lowercase = {each.lower(): each for each in known}
    near = get_close_matches(name.lower(), by_lowercase, n=1, cutoff=0.8)
    return f"did you mean {by_lowercase[near[0]]!r}?" if near else None
