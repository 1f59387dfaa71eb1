"""Counts runs by version and status, and their endings over time."""

from __future__ import annotations

from datetime import datetime, timedelta

from jobshape._queue.catalog import Catalog
from jobshape._queue.rules.lifecycle import ENDINGS
from jobshape._queue.rules.selection import checked_time
from jobshape._queue.store.claiming import leases
from jobshape._queue.store.counts import totals
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.events import callbacks
from jobshape._queue.store.query import stranded
from jobshape._queue.store.query.filters import in_scope
from jobshape._records import Ending, RunCount, Scope, Summary

_MAX_BUCKETS = 500


def summarise(transaction: Transaction, catalog: Catalog, scope: Scope) -> Summary:
    # This comes before `prefer_indexes`, which would slow its queries.
    behind = tuple(callbacks.describe(transaction, in_scope(scope)))
    transaction.prefer_indexes()
    by_version = totals.by_keys(transaction, "runs", scope, ("job", "version"))
    ready, now = totals.first_ready(transaction, scope), transaction.now
    due = {(*key, "pending"): at for key, at in ready.items() if at and at <= now}
    tallies = tuple(
        RunCount(job, version, status, number, due.get((job, version, status)))
        for (job, version, status), number in sorted(by_version.items())
    )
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
