"""Turns scopes, handles and filters into SQL conditions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime, time, timedelta
from decimal import Decimal
from typing import Any, cast

import sqlalchemy as sa
from sqlalchemy.sql import operators, visitors

from jobshape._job import Job
from jobshape._queue.catalog import Catalog
from jobshape._queue.rules import selection
from jobshape._queue.rules.derived import earlier_names
from jobshape._queue.rules.selection import Filter, checked_scope, filterable_columns
from jobshape._queue.store.db.membership import is_one_of, with_packed_lists
from jobshape._queue.store.db.tables import FOLLOWS_RUN, HAS_PROBLEM, IS_UNFINISHED, runs, targets
from jobshape._records import AllScopes, Scope
from jobshape.model._wire import to_wire
from jobshape.table import HANDLE, Column
from jobshape.table._column import INT64
from jobshape.table._types import json_text

Condition = sa.ColumnElement[bool]

RUN_TIME = sa.func.coalesce(runs.c.ended_at, runs.c.created_at)
IS_FAILURE = (targets.c.written_status == "failed") & HAS_PROBLEM  # The second part has an index.
_IS_UNRESOLVED = (runs.c.status == "failed") & runs.c.retried_as.is_(None) & ~runs.c.dismissed

_X_TYPES = {"decimal": Decimal, "timedelta": timedelta, "time": time}
_WIRE_TYPES = {
    "integer": (int,),
    "wide integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
}


def in_scope(scope: Scope, *, by_index: bool = False) -> Condition:
    """Match the runs of a scope. The scope's index is used only with `by_index`.

    Otherwise SQLite would scan a whole scope, even where a handle narrows the search far more.
    """
    column = runs.c.scope if by_index else runs.c.scope.concat(sa.literal_column("''"))
    return sa.true() if isinstance(checked_scope(scope), AllScopes) else column == scope


def among(handles: Iterable[object], scope: Scope) -> Condition:
    """Match the runs that have these handles, within a scope."""
    return is_one_of(runs.c.handle, selection.well_formed(handles)) & in_scope(scope)


def matching(catalog: Catalog, only: Filter) -> Condition:
    """Return a filter's condition, for a query that joins runs and targets.

    `error` and `stranded_reason` need a look-up, so only `groups.selected` applies those.
    """
    return sa.and_(sa.true(), *(_condition(catalog, only, name) for name in only))


def _condition(catalog: Catalog, only: Filter, name: str) -> Condition:
    """Return the SQL of one filter. Each row of `_operate.filters.FILTERS` has a case here."""
    value = only[name]
    match name:
        case "job":
            return runs.c.job.in_(selection.job_names(value))
        case "where":
            inputs = _inputs_by_version(only.get("job"), value).values()
            return runs.c.handle.in_(sa.union_all(*inputs))
        case "version":
            return runs.c.version == int(value)
        case "run_status":
            return _with_status(runs.c.status.in_, value)
        case "target_status":
            return _with_status(_target_is_in, value)
        case "handle" if isinstance(value, frozenset):
            return is_one_of(runs.c.handle, selection.well_formed(value))
        case "handle":
            is_whole = selection.well_formed(value)
            return runs.c.handle == value if is_whole else runs.c.handle.endswith(value)
        case "since":
            return cast(datetime, value) <= RUN_TIME
        case "until":
            return cast(datetime, value) > RUN_TIME
        case "unresolved":
            return _IS_UNRESOLVED & IS_FAILURE if value else ~_IS_UNRESOLVED
        case "stranded":
            is_stranded = runs.c.stranded.is_not(None) | ~is_known(catalog)
            return is_stranded if value else ~is_stranded
        case "error" | "stranded_reason":
            return sa.true()
    raise NotImplementedError(f"the filter {name} has no SQL")


def is_known(catalog: Catalog) -> Condition:
    """Match the runs whose revision this process can read."""
    return runs.c.digest.in_(catalog.all_digests())


def reads_targets(which: Condition) -> bool:
    """Return whether a condition tests the assignment, and not only its run."""
    return any(getattr(each, "table", None) is targets for each in visitors.iterate(which))


def has_assignment(which: Condition) -> Condition:
    """Match the runs that have a matching assignment, with one look-up for each run.

    In an incident, PostgreSQL's statistics still say that hardly any run has failed. It may then
    plan a join, or an EXISTS, by comparing every failed run with every failed target.
    """
    is_list = isinstance(which, sa.BooleanClauseList) and which.operator is operators.and_
    parts = cast(list[Condition], list(which.get_children()) if is_list else [which])
    of_run = [each for each in parts if not reads_targets(each)]
    if of_target := list(filter(reads_targets, parts)):
        first = sa.select(targets.c.position).where(targets.c.handle == runs.c.handle, *of_target)
        first = first.correlate(runs).order_by(targets.c.position).limit(1)
        of_run.append(first.scalar_subquery().is_not(None))
    return sa.and_(sa.true(), *of_run)


def versions_left_out(job: Job[Any, Any], where: Mapping[str, Any] | Condition) -> list[int]:
    """Return the kept versions of a job whose columns `where` cannot match."""
    matched = _inputs_by_version(job, where)
    return [each.version for each in job.versions if each.version not in matched]


def _inputs_by_version(
    job: object, where: Mapping[str, Any] | Condition
) -> dict[int, sa.Select[str]]:
    """Return a query for each version that has the columns. Raise ValueError if none has."""
    if not isinstance(job, Job):
        raise TypeError("where needs job=, as the generated Job")
    if isinstance(where, Mapping):
        selection.check_fields(job, where)
    found, errors = {}, []
    names = (
        {name: _names_by_version(job, name) for name in where} if isinstance(where, Mapping) else {}
    )
    for version in job.versions:
        try:
            handles = sa.select(version.storage.table.c[HANDLE])
            found[version.version] = handles.where(*_on_columns(version, where, names))
        except ValueError as error:
            errors.append(error)
    if not found:
        raise errors[-1]
    return found


def _names_by_version(job: Job[Any, Any], name: str) -> dict[int, str]:
    """Follow a field back through its renames, from the latest version that has this name."""
    versions = list(job.versions)
    while name not in (columns := filterable_columns(versions[-1])):
        versions.pop()
    wire = columns[name].property_name
    # Where nothing was renamed, an attribute's name may stand for another spelling in each version.
    return {n: name if old == wire else old for n, old in earlier_names(versions, wire)}


def _target_is_in(statuses: list[str]) -> Condition:
    """Test TARGET_STATUS. PostgreSQL would expect hardly any row to pass a plain comparison."""
    written = targets.c.written_status.in_(statuses)
    return sa.case((FOLLOWS_RUN, runs.c.status.in_(statuses)), else_=written)


def _with_status(is_in: Callable[[list[str]], Condition], statuses: list[str]) -> Condition:
    """Test a status, with the implied conditions that let the database use its partial indexes."""
    if {"pending", "running"}.issuperset(statuses):
        implied = IS_UNFINISHED if "pending" in statuses else runs.c.worker.is_not(None)
        return is_in(statuses) & implied
    is_problem = {"failed", "cancelled", "degraded"}.issuperset(statuses)
    return is_in(statuses) & HAS_PROBLEM if is_problem else is_in(statuses)


def _on_columns(
    job: Job[Any, Any], where: Mapping[str, Any] | Condition, names: Mapping[str, Mapping[int, str]]
) -> Iterator[Condition]:
    """Yield the conditions on one version's table. `names` has each field's name by version."""
    columns, table = filterable_columns(job), job.storage.table

    def not_filterable(name: str) -> ValueError:
        return ValueError(f"{job.name} cannot be filtered by {name!r}; use {', '.join(columns)}")

    if not isinstance(where, Mapping):
        allowed = {table.c[column.name] for column in columns.values()}
        for each in visitors.iterate(where):
            if isinstance(each, sa.ColumnClause | sa.TextClause) and each not in allowed:
                raise not_filterable(getattr(each, "name", "text()"))
        yield with_packed_lists(where)
        return
    for name, wanted in where.items():
        own = names[name].get(job.version)
        if own is None or own not in columns:
            raise not_filterable(name)
        column, cell = columns[own], table.c[columns[own].name]
        values = list(wanted) if isinstance(wanted, list | tuple | set | frozenset) else [wanted]
        cells = [_cell(column, value) for value in values if value is not None]
        among = is_one_of(sa.cast(cell, sa.Text) if column.kind == "json" else cell, cells)
        yield among | cell.is_(None) if None in values else among


def _cell(column: Column, value: Any) -> Any:
    """Convert a filter's value to a cell of the column, or raise ValueError if it cannot match."""
    is_amount = column.kind == "decimal" and type(value) in (int, float)
    wire, errors = to_wire(str(value) if is_amount else value, _X_TYPES.get(column.kind))
    if column.kind == "json":
        if not errors and not isinstance(wire, dict | list):
            return json_text(wire)
    elif not errors and type(wire) in _WIRE_TYPES.get(column.kind, (str,)):
        with suppress(ValueError):
            if column.kind != "integer" or wire in INT64:
                return column.encode(wire)
    raise ValueError(f"{column.property_name} is a {column.kind} column; {value!r} cannot match it")
