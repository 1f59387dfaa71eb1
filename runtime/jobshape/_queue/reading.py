"""The reads that take more than one transaction, or more than the database can tell."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, Concatenate, ParamSpec, TypeVar

from jobshape._job import Job
from jobshape._queue.catalog import Catalog
from jobshape._queue.controlling import without_stranding
from jobshape._queue.rules.lifecycle import ENDINGS
from jobshape._queue.rules.selection import Filter, checked_time
from jobshape._queue.store import Store
from jobshape._queue.store.claiming import leases
from jobshape._queue.store.counts import changes, totals
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.events import callbacks
from jobshape._queue.store.query import reads, stranded, workers
from jobshape._queue.store.query.filters import in_scope
from jobshape._queue.store.queue.retries import Refusals
from jobshape._queue.typed import upgraded_input, with_typed_results
from jobshape._records import Ending, Run, RunCount, Scope, Status, Summary
from jobshape._secrets.scrubber import redact

P = ParamSpec("P")
T = TypeVar("T")

_MAX_BUCKETS = 500


def prepare_filter(store: Store, only: Filter) -> None:
    """Look up the revisions, or set up the job's own table, if the filter reads those."""
    if any(only.get(name) is not None for name in ("stranded", "stranded_reason", "error")):
        store.learn_revisions()
    if isinstance(job := only.get("job"), Job) and only.get("where") is not None:
        store.setup.ensure([store.catalog.register(job)], {})


def with_can_retry(store: Store, run: Run, refusals: Callable[[Store], Refusals]) -> Run:
    """Clear `can_retry` if a retry would be refused, or if its input could not be upgraded."""
    if run.can_retry and run.schedule and not run.overrode:
        run = replace(run, can_retry=run.schedule not in refusals(store))
    if run.can_retry and run.version < store.catalog.jobs[run.job].version:
        kept = without_stranding(store, run.scope, set(), [run.handle])
        run = replace(run, can_retry=bool(kept))
    return run


def typed(store: Store, run: Run, job: Job[Any, Any] | None, *, reveal: bool) -> Run:
    """Give a run's results their types. With `job`, bring them and the input to its version."""
    if job is None:
        known = store.catalog.jobs.get(run.job)
        return with_typed_results(run, known, store.catalog, upgrade=False, reveal=reveal)
    if run.job != job.name:
        raise ValueError(f"{run.handle} is a run of {run.job}, not of {job.name}")
    if run.version < job.version and (
        exact := store.read_inputs(reads.get_run, run.handle, run.scope, reveal=True)
    ):
        upgraded = upgraded_input(exact, store.catalog)
        run = replace(run, input=upgraded if reveal else redact(upgraded))
    return with_typed_results(run, job, store.catalog, upgrade=True, reveal=reveal)


def read_counts(
    store: Store, work: Callable[Concatenate[Transaction, P], T], /, *args: P.args, **kw: P.kwargs
) -> T:
    """Run a read of the counts, and afterwards add up any changes that have piled up."""
    result, is_behind = store.read(lambda t: (work(t, *args, **kw), changes.is_behind(t)))
    if is_behind:
        changes.merge_all_changes(store.database)
    return result


def count(store: Store, only: Filter, scope: Scope, *, by_run: bool) -> dict[Status, int]:
    """Count the matching assignments, or their runs, by status."""
    return read_counts(store, reads.count, store.catalog, only, scope, by_run=by_run)


def summarise(store: Store, scope: Scope) -> Summary:
    """Summarise a scope. A revision counts as unknown only after it has been looked up."""
    found = read_counts(store, _summary, store.catalog, scope)
    if not any(each.is_unknown for each in found.stranded):
        return found
    store.learn_revisions()
    return store.read(_summary, store.catalog, scope)


def _summary(transaction: Transaction, catalog: Catalog, scope: Scope) -> Summary:
    """Count a scope's runs by version and status, with what is stranded, behind or hung."""
    # This comes before `prefer_indexes`, which would slow its queries.
    behind = tuple(callbacks.describe(transaction, in_scope(scope)))
    transaction.prefer_indexes()
    by_version = totals.by_keys(transaction, "runs", scope, ("job", "version"))
    ready = totals.first_ready(transaction, scope), stranded.first_ready(transaction, scope)
    unserved, now = workers.without_worker(transaction, scope), transaction.now

    def tally(job: str, version: int, status: Status, number: int) -> RunCount:
        if status != "pending":
            return RunCount(job, version, status, number, None)
        times = (each.get((job, version)) for each in ready)
        due = min((at for at in times if at and at <= now), default=None)
        return RunCount(job, version, status, number, due, without_worker=unserved[job, version])

    tallies = tuple(tally(j, v, status, n) for (j, v, status), n in sorted(by_version.items()))
    groups = stranded.groups(transaction, catalog, scope)
    return Summary(now, tallies, groups, behind, leases.abandoned_threads(transaction))


def endings(
    transaction: Transaction, scope: Scope, since: datetime, buckets: int
) -> dict[str, list[dict[Ending, int]]]:
    """Count each job's runs by their ending, in equal periods from `since` until now."""
    since = checked_time("since", since)
    if type(buckets) is not int or not 0 < buckets <= _MAX_BUCKETS:
        raise ValueError(f"buckets should be from 1 to {_MAX_BUCKETS}")
    width = max(transaction.now - since, timedelta(0)) / buckets
    starts = [since + index * width for index in range(buckets)]
    transaction.prefer_indexes()
    found: dict[str, list[dict[Ending, int]]] = {}
    for job, index, status, number in sorted(totals.endings(transaction, scope, starts)):
        if job not in found:
            found[job] = [dict.fromkeys(ENDINGS, 0) for _ in range(buckets)]
        found[job][index][status] += number
    return found
