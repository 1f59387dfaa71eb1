"""Cancels, retries, dismisses and hurries runs, in as many transactions as that takes.

A retry's input is prepared here, so that users' upgrade steps run outside any transaction.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import sqlalchemy as sa

from jobshape._errors import UnstorableValue
from jobshape._job import Job
from jobshape._log import log
from jobshape._queue.catalog import Catalog
from jobshape._queue.rules import correcting
from jobshape._queue.rules.appending import narrowed
from jobshape._queue.rules.requests import make_request
from jobshape._queue.rules.selection import Filter, job_name, suggestion
from jobshape._queue.rules.upgrading import UpgradeError
from jobshape._queue.store import Store
from jobshape._queue.store.db.tables import HAS_ENDING_TO_PASS_ON, HAS_PROBLEM, runs
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.query import workers
from jobshape._queue.store.query.filters import Condition, among, is_known
from jobshape._queue.store.query.groups import selected
from jobshape._queue.store.queue import control, retries
from jobshape._queue.store.queue.control import in_batches
from jobshape._queue.store.queue.retries import NewInput, Original, Refusals, unreadable
from jobshape._records import Enqueued, Scope
from jobshape.model import Model

Handles = str | Iterable[str] | None

_FEW_RUNS = 200


def cancel(store: Store, handles: Handles, scope: Scope, only: Filter, dry_run: bool) -> list[str]:
    """Cancel the named or matching runs, and return them with the follow-ups that this ends."""
    work, eligible = partial(control.cancel, dry_run=dry_run), _cancellable(store, only)
    since = store.read(control.last_sequence)
    found = in_batches(store.database, store.catalog, work, eligible, handles, scope, only)
    if isinstance(confirmed := only.get("handle"), frozenset):
        # An earlier request for these runs may have been interrupted before their follow-ups.
        is_begun = among(confirmed, scope) & runs.c.cancelled & HAS_ENDING_TO_PASS_ON
        found += store.read(control.some_handles, is_begun, None)
    return control.with_follow_ups(store.database, found, since, dry_run=dry_run)


def _cancellable(store: Store, only: Filter) -> Condition:
    if not only.get("stranded"):
        return control.CANCELLABLE
    # An outdated checkout must not cancel what newer workers can do.
    readable = store.read(workers.readable_digests)
    return control.CANCELLABLE & (runs.c.stranded.is_not(None) | runs.c.digest.not_in(readable))


def dismiss(store: Store, handles: Handles, scope: Scope, only: Filter, dry_run: bool) -> list[str]:
    """Mark the named or matching runs as dealt with, and return those that changed."""
    work = partial(control.dismiss, dry_run=dry_run)
    return in_batches(store.database, store.catalog, work, control.UNHANDLED, handles, scope, only)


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
    keep = partial(without_stranding, store, scope, skipped)
    enqueued = in_batches(database, catalog, work, eligible, handles, scope, only, keep)
    if skipped:
        log.warning(
            "Skipped %d of the matching runs, such as %s, whose input this process cannot read or "
            "upgrade; retry them with their generated code and upgrade steps, or correct each "
            "input",
            len(skipped),
            min(skipped),
        )
    return enqueued


def changeable(
    store: Store, action: str, scope: Scope, only: Filter, refusals: Refusals, *, is_sample: bool
) -> list[str]:
    """Return the matching runs that an action by filter would take, without locking any.

    Upgrade steps are tried only if the runs are few, so a long list may hold some that fail them.
    """
    if action == "cancel":
        eligible = _cancellable(store, only)
    elif action == "dismiss":
        eligible = control.UNHANDLED & HAS_PROBLEM
    else:
        store.learn_revisions()
        eligible = retries.eligible(refusals) & HAS_PROBLEM & is_known(store.catalog)

    def search(transaction: Transaction) -> list[str]:
        which = selected(transaction, store.catalog, only, scope) & eligible
        return control.some_handles(transaction, which, _FEW_RUNS if is_sample else None)

    found = store.read(search)
    is_checked = action == "retry" and 0 < len(found) < _FEW_RUNS
    return without_stranding(store, scope, set(), found) if is_checked else found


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
    new = new_input(store.catalog, original, given, changes or {})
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


def present_input(catalog: Catalog, original: Original) -> Model:
    """Return a run's input in its job's present version, narrowed to the undelivered targets.

    Raises:
        LookupError: The input cannot be read, or cannot be upgraded.
    """
    run, model, undelivered = original
    if model is None or (source := catalog.reader(run.job, run.digest)) is None:
        raise unreadable(run)
    try:
        model = catalog.upgraded(source, model)
    except UpgradeError as error:
        raise LookupError(f"the input of {run.handle} cannot be upgraded: {error}") from None
    return narrowed(catalog.jobs[run.job], model, undelivered) if undelivered else model


def without_stranding(
    store: Store, scope: Scope, skipped: set[str] | None, handles: list[str]
) -> list[str]:
    """Return the handles, except those of runs whose retry with the same input would strand.

    Those are added to `skipped`. If that is None, this raises LookupError instead.
    """
    catalog = store.catalog
    for run, model, undelivered in store.read(retries.read_outdated, catalog, handles, scope):
        source = catalog.reader(run.job, run.digest)
        assert source is not None
        assert model is not None
        try:
            upgraded = catalog.upgraded(source, narrowed(source, model, undelivered))
            catalog.jobs[run.job].storage.row_of(upgraded)
        except (UpgradeError, UnstorableValue) as error:
            if skipped is None:
                raise LookupError(
                    f"the input of {run.handle} cannot be upgraded: {error}; "
                    "fix the upgrade step, or retry the run with a corrected input"
                ) from None
            skipped.add(run.handle)
    return [each for each in handles if each not in (skipped or ())]


def new_input(
    catalog: Catalog,
    original: Original,
    given: Model | Mapping[str, Any] | None,
    changes: Mapping[str, Any],
) -> NewInput:
    """Validate the whole input that was given, or else the run's own input with the changes."""
    run, stored, undelivered = original
    job, source = catalog.jobs.get(run.job), catalog.reader(run.job, run.digest)
    if job is None:
        raise unreadable(run)
    base, base_version, why = None, job, ""
    try:
        base = present_input(catalog, original)
    except LookupError as error:
        why = str(error)
    if base is not None:
        if given is None or isinstance(given, Mapping):
            given = correcting.corrected(job, base, given, changes)
    elif stored is not None and source is not None:  # The input cannot be upgraded as it is.
        base, base_version = narrowed(source, stored, undelivered), source
        if given is None:
            steps = catalog.steps
            given = correcting.changed_while_upgrading(job, steps, source, base, changes, why)
    elif given is None:
        raise LookupError(f"{unreadable(run)}; or give the whole input")
    [item] = make_request(job, [given], scope=run.scope).items
    wanted = correcting.targets_to_run(item.targets, base_version, base, undelivered)
    return NewInput(job, item.model, wanted)
