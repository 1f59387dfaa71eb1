"""Groups by reason the runs whose input cannot be upgraded, or cannot be read by this process."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from jobshape._queue.catalog import Catalog
from jobshape._queue.rules.lifecycle import ENDINGS
from jobshape._queue.store.counts import totals
from jobshape._queue.store.db.tables import IS_DUE, IS_PENDING, runs
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.query.filters import Condition, in_scope, is_known
from jobshape._records import Scope, Stranded

_MAX_REASONS = 50  # A step's errors may each quote a value, and so all differ.
OTHERS = "other reasons"
_COUNTS = (
    sa.func.count(),
    sa.func.count() - sa.func.count(runs.c.ended_at),
    sa.func.min(runs.c.handle),
)


class Reasons:
    """Groups stranded runs by reason. Past 50 groups, further reasons are counted together."""

    def __init__(self) -> None:
        self._groups: dict[tuple[str, int, str], Stranded] = {}

    def add(self, more: Stranded) -> None:
        key = more.job, more.version, more.reason
        if key not in self._groups and len(self._groups) >= _MAX_REASONS and not more.is_unknown:
            key, more = (more.job, more.version, OTHERS), replace(more, reason=OTHERS)
        if group := self._groups.get(key):
            more = replace(
                group, runs=group.runs + more.runs, unfinished=group.unfinished + more.unfinished
            )
        self._groups[key] = more

    def records(self) -> tuple[Stranded, ...]:
        return tuple(sorted(self._groups.values(), key=lambda g: (g.job, g.version, -g.runs)))


def unknown(transaction: Transaction, catalog: Catalog, which: Condition) -> list[Stranded]:
    """Return the matching runs whose revision this process lacks, grouped by job and version."""
    query = sa.select(runs.c.job, runs.c.version, *_COUNTS).group_by(runs.c.job, runs.c.version)
    rows = transaction.execute(query.where(which, ~is_known(catalog)))
    return [
        Stranded(
            job, version, _why_unknown(catalog, job, version), number, unfinished, handle, True
        )
        for job, version, number, unfinished, handle in rows
    ]


def unknown_and_due(
    transaction: Transaction, catalog: Catalog, jobs: Collection[str]
) -> list[Stranded]:
    """Return the due runs of these jobs whose revision this process lacks, in groups."""
    return unknown(transaction, catalog, IS_DUE & runs.c.job.in_(jobs))


def _why_unknown(catalog: Catalog, name: str, version: int) -> str:
    job = catalog.jobs.get(name)
    if job is None:
        return "this checkout does not know the job; restore its schema"
    if version > job.version:
        return f"this checkout does not know version {version}, only {job.version}; roll forward"
    if all(each.version != version for each in job.versions):
        return f"this checkout does not know version {version}; restore its baseline"
    return f"this checkout does not know their revision (digest) of version {version}; roll forward"


def groups(transaction: Transaction, catalog: Catalog, scope: Scope) -> tuple[Stranded, ...]:
    """Return a scope's runs that are stranded or unknown here, grouped by reason."""
    reasons = Reasons()
    for each in _unknown_by_totals(transaction, catalog, scope):
        reasons.add(each)
    keys = runs.c.job, runs.c.version, runs.c.stranded
    marked = sa.select(*keys, *_COUNTS).group_by(*keys).order_by(sa.func.count().desc(), *keys)
    for row in transaction.execute(
        marked.where(in_scope(scope), is_known(catalog), runs.c.stranded.is_not(None))
    ):
        reasons.add(Stranded(*row))
    return reasons.records()


def first_ready(transaction: Transaction, scope: Scope) -> dict[tuple[str, int], datetime]:
    """Return the earliest `run_at` of the stranded runs that could otherwise start, by version."""
    keys = runs.c.job, runs.c.version
    query = sa.select(*keys, sa.func.min(runs.c.run_at)).group_by(*keys)
    query = query.where(runs.c.stranded.is_not(None), IS_PENDING, runs.c.waiting_for == 0)
    rows = transaction.execute(query.where(in_scope(scope)))
    return {(job, version): run_at for job, version, run_at in rows}


def _unknown_by_totals(
    transaction: Transaction, catalog: Catalog, scope: Scope
) -> Iterator[Stranded]:
    """Return what `unknown` would for a whole scope, but read only up to each group's first run."""
    known, stored, unfinished = catalog.all_digests(), Counter[Any](), Counter[Any]()
    counted = totals.by_keys(transaction, "runs", scope, ("job", "version", "digest"))
    for (job, version, digest, status), number in counted.items():
        if digest not in known:
            stored[job, version] += number
            unfinished[job, version] += 0 if status in ENDINGS else number
    for (job, version), number in stored.items():
        own = sa.select(runs.c.handle).filter_by(job=job, version=version)
        own = own.where(in_scope(scope, by_index=True), ~is_known(catalog))
        if handle := transaction.execute(own.order_by(runs.c.id).limit(1)).scalar():
            why = _why_unknown(catalog, job, version)
            yield Stranded(job, version, why, number, unfinished[job, version], handle, True)
