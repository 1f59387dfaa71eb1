"""Groups failures by their error, and selects the runs of a failure group or a stranded one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import sqlalchemy as sa

from jobshape._queue.catalog import Catalog
from jobshape._queue.rules.grouping import error_key
from jobshape._queue.rules.selection import Filter, checked_limit
from jobshape._queue.store.db.membership import is_one_of
from jobshape._queue.store.db.tables import ASSIGNMENTS, runs, targets
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.query import stranded
from jobshape._queue.store.query.filters import (
    IS_FAILURE,
    RUN_TIME,
    Condition,
    in_scope,
    is_known,
    matching,
)
from jobshape._records import FailureGroup, Scope, Stranded

_ERROR = sa.func.coalesce(targets.c.reason, sa.literal_column("''"))


def selected(transaction: Transaction, catalog: Catalog, only: Filter, scope: Scope) -> Condition:
    """Match the assignments that a filter selects within a scope."""
    which = matching(catalog, only) & in_scope(scope, by_index=True)
    if (reason := only.get("stranded_reason")) is not None:
        which &= _stranded_for(catalog, stranded.groups(transaction, catalog, scope), reason)
    if (key := only.get("error")) is not None:
        which &= _failed_with(transaction, which, key)
    return which


def _stranded_for(catalog: Catalog, groups: Sequence[Stranded], reason: str) -> Condition:
    def is_in(group: Stranded) -> Condition:
        version = (runs.c.job == group.job) & (runs.c.version == group.version)
        if group.is_unknown:
            return version & ~is_known(catalog)
        if group.reason != stranded.OTHERS:
            return version & is_known(catalog) & (runs.c.stranded == group.reason)
        named = [g.reason for g in groups if (g.job, g.version) == (group.job, group.version)]
        is_other = runs.c.stranded.is_not(None) & runs.c.stranded.not_in(named)
        return version & is_known(catalog) & is_other

    return sa.or_(sa.false(), *(is_in(group) for group in groups if group.reason == reason))


def _failed_with(transaction: Transaction, which: Condition, key: str) -> Condition:
    """Match a group's failures. Keys are not stored, so this reads each distinct error."""
    query = sa.select(runs.c.job, _ERROR).select_from(ASSIGNMENTS).where(which, IS_FAILURE)
    found = [row for row in transaction.execute(query.distinct()) if error_key(*row) == key]
    if not found:
        return IS_FAILURE & sa.false()
    return sa.and_(IS_FAILURE, runs.c.job == found[0][0], is_one_of(_ERROR, [e for _, e in found]))


def failures(
    transaction: Transaction, catalog: Catalog, only: Filter, scope: Scope, limit: int
) -> list[FailureGroup]:
    """Return the matching failed targets in groups, with the largest group first."""
    checked_limit(limit)
    columns = runs.c.id, runs.c.job, runs.c.handle, RUN_TIME, _ERROR
    query = sa.select(*columns, sa.func.count()).select_from(ASSIGNMENTS).group_by(*columns)
    query = query.where(selected(transaction, catalog, only, scope), IS_FAILURE)
    groups: dict[str, FailureGroup] = {}
    key_of = cache(error_key)
    for _, job, handle, at, error, number in transaction.execute(
        query.order_by(RUN_TIME, runs.c.id)
    ):
        group = FailureGroup(job, error, key_of(job, error), 1, number, at, handle)
        if old := groups.get(group.key):
            is_new_run = old.handle != handle
            group = replace(group, runs=old.runs + is_new_run, targets=old.targets + number)
        groups[group.key] = group
    return sorted(groups.values(), key=lambda g: (g.runs, g.last_at), reverse=True)[:limit]
