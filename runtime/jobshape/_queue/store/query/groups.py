"""Groups failures by their error, and selects the runs of a failure group or a stranded one."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import lru_cache
from heapq import nlargest
from typing import Any, NamedTuple, cast

import sqlalchemy as sa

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
from jobshape._queue.store.queue.inputs import Row, load_short_texts
from jobshape._records import FailureGroup, Scope, Stranded
from jobshape._secrets.scrubber import redact
from jobshape.model._properties import Names, names_within

_MAX_FIELD_BYTES = 4000  # A stored error is no longer, and an input may be a megabyte.
_CACHED_ERRORS = 1000
_UNREADABLE: tuple[Row, Names] = {}, Names(set(), set(), False)
_ERROR = sa.func.coalesce(targets.c.reason, sa.literal_column("''")).label("error")
_FAILURES = (
    sa.select(*runs.c["handle", "job", "digest"], RUN_TIME.label("at"), _ERROR)
    .add_columns(*targets.c["position", "label"])
    .select_from(ASSIGNMENTS)
    .where(IS_FAILURE)
    .order_by(RUN_TIME, runs.c.id, targets.c.position)
    .execution_options(yield_per=2000)
)
_ASSIGNMENT = runs.c.handle + " " + sa.cast(targets.c.position, sa.Text)


class _Failure(NamedTuple):
    """A row of _FAILURES."""

    handle: str
    job: str
    digest: str
    at: datetime
    error: str
    position: int
    label: str | None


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
    """Match a group's failures. Keys are not stored, so this reads every matching error."""
    found = _keyed(transaction, catalog, which, key)
    members = [f"{each.handle} {each.position}" for _, each in found]
    return IS_FAILURE & is_one_of(_ASSIGNMENT, members)


def _keyed(
    transaction: Transaction, catalog: Catalog, which: Condition, wanted: str | None
) -> Iterator[tuple[str, _Failure]]:
    """Yield each matching failure with its key, earliest run first. `wanted` keeps only one key."""
    kind_of = lru_cache(_CACHED_ERRORS)(grouping.kind_of)
    key_of = lru_cache(_CACHED_ERRORS)(grouping.error_key)

    def may_be_wanted(failure: _Failure) -> bool:
        return not wanted or grouping.may_have_key(kind_of(failure.job, failure.error), wanted)

    with transaction.execute(_FAILURES.where(which)) as rows:
        for batch in chunks(filter(may_be_wanted, map(_Failure._make, rows))):
            inputs = _inputs(transaction, catalog, batch)
            for each in batch:
                error = _without_own_values(each, *inputs.get(each.handle, _UNREADABLE))
                key = key_of(kind_of(each.job, each.error), error)
                if wanted in (None, key):
                    yield key, each


def _inputs(
    transaction: Transaction, catalog: Catalog, batch: Sequence[_Failure]
) -> dict[str, tuple[Row, Names]]:
    """Return the fields that an error may quote and the names of the secrets, by handle."""
    by_revision = defaultdict[tuple[str, str], set[str]](set)
    for each in batch:
        by_revision[each.job, each.digest].add(each.handle)
    found = {}
    for revision, handles in by_revision.items():
        if version := catalog.reader(*revision):
            names = names_within(cast(Any, version.model))
            rows = load_short_texts(transaction, version, list(handles), _MAX_FIELD_BYTES)
            for handle, row in rows.items():
                row.pop(version.targets or "", None)  # Each failure has only its own target.
                found[handle] = row, names
    return found


def _without_own_values(failure: _Failure, data: Row, names: Names) -> str:
    def quoted(data: Row) -> list[str]:
        return [each for each in grouping.texts_in(data, names.is_secret) if each in failure.error]

    # A map of secrets may have any key, so then only a top-level name proves a value to be public.
    if names.secret_extras:
        data = {name: each for name, each in data.items() if isinstance(each, str)}
    values = quoted(data) and quoted(redact(data))  # Redacting is slow, and seldom needed.
    return grouping.without_values(failure.error, [failure.label or "", *values], names.declared)


def failures(
    transaction: Transaction, catalog: Catalog, only: Filter, scope: Scope, limit: int
) -> list[FailureGroup]:
    """Return the matching failed targets in groups, with the largest group first."""
    checked_limit(limit)
    others = {name: value for name, value in only.items() if name != "error"}
    which = selected(transaction, catalog, others, scope)
    latest, errors = dict[str, _Failure](), defaultdict[str, dict[str, None]](dict)
    run_counts, target_counts = Counter[str](), Counter[str]()
    for key, each in _keyed(transaction, catalog, which, only.get("error")):
        run_counts[key] += key not in latest or latest[key].handle != each.handle
        target_counts[key] += 1
        latest[key], errors[key][each.error] = each, None
    found = []
    for key in nlargest(limit, latest, key=lambda key: (run_counts[key], latest[key].at)):
        last, error = latest[key], grouping.shared_text(errors[key])
        sizes = run_counts[key], target_counts[key]
        found.append(FailureGroup(last.job, error, key, *sizes, last.at, last.handle))
    return found
