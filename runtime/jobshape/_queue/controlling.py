"""Cancels, retries, dismisses and hurries runs, in as many transactions as that takes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import sqlalchemy as sa

from jobshape._job import Job
from jobshape._queue.rules.selection import Filter, job_name, suggestion
from jobshape._queue.store import Store
from jobshape._queue.store.db.tables import runs
from jobshape._queue.store.query import workers
from jobshape._queue.store.queue import control, corrections, retries
from jobshape._queue.store.queue.control import in_batches
from jobshape._queue.store.queue.retries import Refusals
from jobshape._records import Enqueued, Scope
from jobshape.model import Model

Handles = str | Iterable[str] | None


def cancel(store: Store, handles: Handles, scope: Scope, only: Filter, dry_run: bool) -> list[str]:
    """Cancel the named or matching runs, and return them with the follow-ups that this ends."""
    work, eligible = partial(control.cancel, dry_run=dry_run), control.CANCELLABLE
    if only.get("stranded"):  # An outdated checkout must not cancel what newer workers can do.
        readable = store.read(workers.readable_digests)
        eligible &= runs.c.stranded.is_not(None) | runs.c.digest.not_in(readable)
    since = store.read(control.last_sequence)
    found = in_batches(store.database, store.catalog, work, eligible, handles, scope, only)
    return control.with_follow_ups(store.database, found, since, dry_run=dry_run)


def dismiss(store: Store, handles: Handles, scope: Scope, only: Filter, dry_run: bool) -> list[str]:
    """Mark the named or matching runs as dealt with, and return those that changed."""
    work = partial(control.dismiss, dry_run=dry_run)
    eligible = control.DISMISSABLE & runs.c.retried_as.is_(None)
    return in_batches(store.database, store.catalog, work, eligible, handles, scope, only)


def run_now(store: Store, handles: Handles, scope: Scope) -> list[str]:
    """End the delay of the named runs, and return those that had one."""
    return in_batches(store.database, store.catalog, control.run_now, sa.true(), handles, scope, {})


def retry(
    store: Store, handles: Handles, scope: Scope, only: Filter, refusals: Refusals, dry_run: bool
) -> list[Enqueued[Any]]:
    """Retry the named or matching runs with their own inputs."""
    skipped = set[str]() if handles is None else None
    work = partial(retries.retry, store=store, refusals=refusals, skipped=skipped, dry_run=dry_run)
    store.learn_revisions()
    database, catalog, eligible = store.database, store.catalog, retries.eligible(refusals)
    keep = partial(corrections.without_stranding, database, catalog, scope, skipped)
    enqueued = in_batches(database, catalog, work, eligible, handles, scope, only, keep)
    if skipped:
        retries.warn_of_skipped(skipped)
    return enqueued


def retry_corrected(
    store: Store,
    handle: str,
    scope: Scope,
    given: Model | Mapping[str, Any] | None,
    changes: Mapping[str, Any] | None,
    refusals: Refusals,
    dry_run: bool,
) -> list[Enqueued[Any]]:
    """Retry one run with a whole new input, or else with changes to its own."""
    original = store.read_inputs(retries.read_original, handle, scope)
    retries.require_correctable(original.run, refusals)
    new = corrections.new_input(store.catalog, original, given, changes or {})
    store.setup.ensure([new.job], {})
    retry = partial(retries.retry_corrected, dry_run=dry_run)
    return store.write(retry, store, handle, scope, new, refusals)


def existing_name(store: Store, job: Job[Any, Any] | str) -> str:
    """Return a job's name, or raise LookupError if no process has ever known that job."""
    name = job_name(job)
    if isinstance(job, Job) or name in (known := _job_names(store)):
        return name
    listing = f"the jobs are: {', '.join(known)}" if known else "import the generated jobs.py"
    raise LookupError(f"there is no job {name!r}; {suggestion(name, known) or listing}")


def reject_misspelling(store: Store, job: Job[Any, Any] | str | None) -> None:
    """Raise if a name is close to a known job's. Any other name may be a job not yet used."""
    if isinstance(job, str) and job not in store.catalog.jobs:
        known = _job_names(store)
        if job not in known and (suggested := suggestion(job, known)):
            raise ValueError(f"there is no job {job!r}; {suggested}")


def _job_names(store: Store) -> list[str]:
    return sorted({*store.catalog.jobs, *store.read(control.known_jobs)})
