"""Makes new runs of ended runs' undelivered targets, with the same input or a corrected one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from jobshape import _tracing
from jobshape._errors import GateRefused, RetryRefused
from jobshape._job import Job
from jobshape._queue.catalog import Catalog
from jobshape._queue.rules.appending import narrowed
from jobshape._queue.rules.lifecycle import RunState
from jobshape._queue.rules.limits import concurrency_key
from jobshape._queue.rules.requests import match_key
from jobshape._queue.store.db.tables import ASSIGNMENTS, TARGET_STATUS, runs, targets
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.query.filters import Condition, among
from jobshape._queue.store.query.reads import LACKS_PREDECESSOR
from jobshape._queue.store.queue import inputs
from jobshape._queue.store.queue.changes import SELECT_RUNS, Changes, load_runs
from jobshape._queue.store.queue.control import RETRYABLE, UNHANDLED, lock
from jobshape._queue.store.queue.enqueue import new_run
from jobshape._queue.store.store import Store
from jobshape._queue.store.waiting import followups
from jobshape._records import Enqueued, Scope, Target
from jobshape.model import Model
from jobshape.model._reader import as_stored


class Original(NamedTuple):
    """A run from which a corrected retry is made."""

    run: RunState
    model: Model | None  # Its exact input, or None if this process cannot read that.
    undelivered: list[Target]


class NewInput(NamedTuple):
    """What a retry will run."""

    job: Job[Any, Any]
    model: Model
    targets: list[Target]


Refusals = Mapping[str, str]
"""Why runs may not be retried, by their `schedule`. This does not apply to one that `overrode`."""


def eligible(refusals: Refusals) -> Condition:
    """Match the runs that a retry by filter takes."""
    is_gated = sa.func.coalesce(runs.c.schedule, "").in_(list(refusals)) & runs.c.overrode.is_(None)
    return UNHANDLED & ~is_gated & ~LACKS_PREDECESSOR


def retry(
    transaction: Transaction,
    which: Condition,
    *,
    store: Store,
    refusals: Refusals,
    skipped: set[str] | None,
    dry_run: bool,
) -> list[Enqueued[Any]]:
    """Make a new run of each matching run's undelivered targets, unless it has one already.

    The handle of a run that cannot be read is added to `skipped`. If that is None, this raises.
    """
    found, catalog = lock(transaction, which, RETRYABLE), store.catalog
    undelivered, new = _undelivered(transaction, found), dict[str, NewInput]()
    first_time = [run for run in found if not run.retried_as]
    models = inputs.load_models(transaction, catalog, first_time)
    for run in first_time:
        _require_allowed(run, refusals)
        job, wanted = catalog.reader(run.job, run.digest), undelivered[run.handle]
        if job is None or run.handle not in models:
            if skipped is None:
                raise unreadable(run)
            skipped.add(run.handle)
            undelivered[run.handle] = []
        elif not dry_run:
            with as_stored(stored := models[run.handle]):
                model = narrowed(job, stored, wanted).with_defaults()
            new[run.handle] = NewInput(job, model, wanted)
    retried = _save(transaction, store, new)
    return [
        Enqueued(target, run.retried_as or retried.get(run.handle, run.handle), "queued")
        for run in found
        for target in undelivered[run.handle]
    ]


def read_original(
    transaction: Transaction, catalog: Catalog, handle: str, scope: Scope
) -> Original:
    """Return a run with its input and its undelivered targets, or raise LookupError."""
    run = _only(load_runs(transaction, SELECT_RUNS.where(among([handle], scope))), handle)
    model = inputs.load_models(transaction, catalog, [run]).get(handle)
    return Original(run, model, _undelivered(transaction, [run])[handle])


def read_outdated(
    transaction: Transaction, catalog: Catalog, handles: list[str], scope: Scope
) -> list[Original]:
    """Return the runs whose retry would need an upgrade that this process can judge."""
    query = SELECT_RUNS.where(among(handles, scope), RETRYABLE, runs.c.retried_as.is_(None))
    query = query.where(runs.c.digest.in_(catalog.older_digests(catalog.jobs.values())))
    if not catalog.steps:  # It may be a producer, which cannot tell what workers can upgrade.
        query = query.where(runs.c.stranded.is_not(None))
    found = load_runs(transaction, query)
    models = inputs.load_models(transaction, catalog, found)
    undelivered = _undelivered(transaction, found)
    return [
        Original(r, models[r.handle], undelivered[r.handle]) for r in found if r.handle in models
    ]


def retry_corrected(
    transaction: Transaction,
    store: Store,
    handle: str,
    scope: Scope,
    new: NewInput,
    refusals: Refusals,
    *,
    dry_run: bool,
) -> list[Enqueued[Any]]:
    """Make a run's one retry with this input. With `dry_run`, return the old handle instead."""
    require_correctable(_only(lock(transaction, among([handle], scope)), handle), refusals)
    retry = handle if dry_run else _save(transaction, store, {handle: new})[handle]
    return [Enqueued(target, retry, "queued") for target in new.targets]


def require_correctable(run: RunState, refusals: Refusals) -> None:
    """Raise RetryRefused or GateRefused unless a new retry can be made of the run."""
    if run.retried_as:
        raise RetryRefused(
            f"{run.handle} was already retried as {run.retried_as}; correct that run once it ends"
        )
    if not run.ended_at:
        raise RetryRefused(f"{run.handle} has not ended; wait for it, or cancel it first")
    if run.status == "delivered":
        raise RetryRefused(f"{run.handle} was delivered, so there is nothing to retry")
    _require_allowed(run, refusals)


def unreadable(run: RunState) -> LookupError:
    """Return the error for a run whose input this process cannot read."""
    return LookupError(
        f"the input of {run.handle} cannot be read as {run.job} version {run.version}; "
        "import the generated code of that revision or a later one, and check its row"
    )


def _only(found: Sequence[RunState], handle: str) -> RunState:
    if not found:
        raise LookupError(f"there is no run {str(handle)[:64]!a} in this scope")
    return found[0]


def _require_allowed(run: RunState, refusals: Refusals) -> None:
    if run.schedule and run.schedule in refusals and not run.overrode:
        raise GateRefused(refusals[run.schedule])


def _save(transaction: Transaction, store: Store, new: Mapping[str, NewInput]) -> dict[str, str]:
    """Store the retries of locked runs, and return each new handle by the old one."""
    changes, now, retried = Changes(transaction), transaction.now, dict[str, str]()
    rows: dict[str, tuple[Job[Any, Any], dict[str, inputs.Row]]] = {}
    for old, (job, model, wanted) in new.items():
        run = transaction.runs[old]
        origin = run.origin._replace(trigger="retry")  # A dry run's retry is dry too.
        may_coalesce = origin.may_coalesce and not run.start_when
        made = new_run(job, run.scope, now, origin)._replace(
            priority=run.priority,
            match_key=match_key(job, run.scope, model) if may_coalesce else None,
            concurrency_key=concurrency_key(job, run.scope, model),
            start_when=run.start_when,
            retry_of=old,
            trace=_tracing.current(),
        )
        handle = retried[old] = changes.append(made, wanted).handle
        rows.setdefault(job.digest, (job, {}))[1][handle] = job.storage.row_of(model)
        for observer in store.observers:
            observer.on_retry(transaction, made)
        changes.move(run._replace(retried_as=handle))
    changes.save(*(inputs.to_write(*each, new=True) for each in rows.values()), notify=True)
    followups.link_retries(transaction, retried)
    return retried


def _undelivered(transaction: Transaction, found: Sequence[RunState]) -> dict[str, list[Target]]:
    wanted: dict[str, list[Target]] = {run.handle: [] for run in found}
    query = (
        sa.select(targets.c.handle, targets.c.target)
        .select_from(ASSIGNMENTS)
        .order_by(targets.c.position)
    )
    query = query.where(targets.c.handle.in_(wanted), TARGET_STATUS != "delivered")
    for handle, target in transaction.execute(query):
        wanted[handle].append(target)
    return wanted
