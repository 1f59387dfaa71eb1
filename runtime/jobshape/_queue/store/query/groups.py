"""Groups failures by their error, and selects the runs of a failure group or a stranded one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from heapq import nlargest
from itertools import groupby, islice
from operator import attrgetter
from typing import Any

import sqlalchemy as sa
from pydantic import ValidationError

from jobshape._job import Job
from jobshape._queue.catalog import Catalog
from jobshape._queue.rules import grouping
from jobshape._queue.rules.selection import Filter, checked_limit
from jobshape._queue.store.db.database import chunks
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
from jobshape._queue.store.queue.inputs import Row, load_rows
from jobshape._records import FailureGroup, Scope, Stranded
from jobshape._secrets.scrubber import redact
from jobshape.model._wire import to_wire

_MAX_VALUES = 1000  # Each is looked for in each of a run's errors.
_ERROR = sa.func.coalesce(targets.c.reason, sa.literal_column("''")).label("error")
_FAILURES = (
    sa.select(*runs.c["handle", "job", "digest"], RUN_TIME.label("at"), _ERROR)
    .add_columns(*targets.c["position", "label"])
    .select_from(ASSIGNMENTS)
    .where(IS_FAILURE)
    .order_by(RUN_TIME, runs.c.id, targets.c.position)
)
_ASSIGNMENT = runs.c.handle + " " + sa.cast(targets.c.position, sa.Text)


def selected(transaction: Transaction, catalog: Catalog, only: Filter, scope: Scope) -> Condition:
    """Match the assignments that a filter selects within a scope."""
    which = matching(catalog, only) & in_scope(scope, by_index=True)
    if (reason := only.get("stranded_reason")) is not None:
        which &= _stranded_for(catalog, stranded.groups(transaction, catalog, scope), reason)
    if (key := only.get("error")) is not None:
        which &= _failed_with(transaction, catalog, which, key)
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


def _failed_with(
    transaction: Transaction, catalog: Catalog, which: Condition, key: str
) -> Condition:
    """Match a group's failures. Keys are not stored, so this reads every matching failure."""
    found = _keyed(transaction, catalog, which)
    members = [f"{row.handle} {row.position}" for own, row in found if own == key]
    return IS_FAILURE & is_one_of(_ASSIGNMENT, members)


def _keyed(
    transaction: Transaction, catalog: Catalog, which: Condition
) -> Iterator[tuple[str, Any]]:
    """Yield each matching failure's key and row, with the earliest run first."""
    rows = transaction.execute(_FAILURES.where(which)).all()
    by_run = [list(own) for _, own in groupby(rows, attrgetter("handle"))]
    codes_in, key_of = cache(grouping.codes_in), cache(grouping.error_key)
    reader = cache(catalog.reader)
    for batch in chunks(by_run):
        inputs = load_rows(transaction, catalog, [own[0] for own in batch])
        for own in batch:
            run, values = own[0], []
            version = reader(run.job, run.digest)
            if version and run.handle in inputs:
                values = _public_values(version, inputs[run.handle], [row.error for row in own])
            fields = version.storage.table.c.keys() if version else []
            for row in own:
                error = grouping.without_values(row.error, [row.label or "", *values], fields)
                yield key_of(row.job, codes_in(row.error), error), row


def _public_values(version: Job[Any, Any], stored: Row, errors: Sequence[str]) -> list[str]:
    """Return the strings of an input that its errors may hold, except secrets and targets."""
    # Only a model knows its secrets, but building one is slow, and most errors do not need it.
    if len(errors) == 1 and not any(each in errors[0] for each in grouping.texts_in(stored)):
        return []
    try:
        data = to_wire(redact(version.storage.from_row(stored)))[0]
    except ValidationError:
        return []
    data.pop(version.targets, None)
    return list(islice(grouping.texts_in(data), _MAX_VALUES))


def failures(
    transaction: Transaction, catalog: Catalog, only: Filter, scope: Scope, limit: int
) -> list[FailureGroup]:
    """Return the matching failed targets in groups, with the largest group first."""
    checked_limit(limit)
    others = {name: value for name, value in only.items() if name != "error"}
    members = defaultdict[str, list[Any]](list)
    for key, row in _keyed(transaction, catalog, selected(transaction, catalog, others, scope)):
        if only.get("error") in (None, key):
            members[key].append(row)
    sizes = {key: len({row.handle for row in rows}) for key, rows in members.items()}
    largest = nlargest(limit, members, key=lambda key: (sizes[key], members[key][-1].at))
    found = []
    for key in largest:
        rows, last = members[key], members[key][-1]
        error = grouping.shared_text(dict.fromkeys(row.error for row in rows))
        found.append(
            FailureGroup(last.job, error, key, sizes[key], len(rows), last.at, last.handle)
        )
    return found
