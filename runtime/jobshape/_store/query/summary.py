"""Counts runs by version and status, and their endings over time."""

from __future__ import annotations

from datetime import datetime, timedelta

import sqlalchemy as sa

from jobshape._catalog import Catalog
from jobshape._records import Ending, RunCount, Scope, Summary
from jobshape._rules.lifecycle import ENDINGS
from jobshape._rules.selection import checked_time
from jobshape._store.db.database import Transaction
from jobshape._store.db.tables import IS_READY, runs
from jobshape._store.events import callbacks
from jobshape._store.query import stranded
from jobshape._store.query.filters import in_scope
from jobshape._store.queue import leases

_MAX_BUCKETS = 500


def summarise(transaction: Transaction, catalog: Catalog, scope: Scope) -> Summary:
    which = in_scope(scope, by_index=True)
    keys = runs.c.job, runs.c.version, runs.c.status
    due = sa.case((IS_READY & (runs.c.run_at <= transaction.now), runs.c.run_at))
    query = sa.select(*keys, sa.func.count(), sa.func.min(due)).where(which).group_by(*keys)
    tallies = tuple(RunCount(*row) for row in transaction.execute(query.order_by(*keys)))
    groups = stranded.groups(transaction, catalog, which)
    behind = tuple(callbacks.describe(transaction, which))
    abandoned = leases.abandoned_threads(transaction)
    return Summary(transaction.now, tallies, groups, behind, abandoned)


def endings(
    transaction: Transaction, scope: Scope, since: datetime, buckets: int
) -> dict[str, list[dict[Ending, int]]]:
    """Count each job's runs by their ending, in equal periods from `since` until now."""
    since = checked_time("since", since)
    if type(buckets) is not int or not 0 < buckets <= _MAX_BUCKETS:
        raise ValueError(f"buckets should be from 1 to {_MAX_BUCKETS}")
    width = max(transaction.now - since, timedelta(0)) / buckets
    starts = [(runs.c.ended_at >= since + n * width, n) for n in reversed(range(buckets))]
    ended = sa.select(runs.c.job, sa.case(*starts).label("bucket"), runs.c.status)
    rows = ended.where(in_scope(scope, by_index=True), runs.c.ended_at >= since).subquery()
    query = sa.select(rows.c.job, rows.c.bucket, rows.c.status, sa.func.count())
    query = query.group_by(*rows.c).order_by(rows.c.job)
    found: dict[str, list[dict[Ending, int]]] = {}
    for job, bucket, status, number in transaction.execute(query):
        if job not in found:
            found[job] = [dict.fromkeys(ENDINGS, 0) for _ in range(buckets)]
        found[job][bucket][status] = number
    return found
