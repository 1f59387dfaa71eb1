"""Runs' inputs, in their jobs' generated tables."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

import sqlalchemy as sa
from pydantic import ValidationError

from jobshape._errors import TableMismatch, UnstorableValue
from jobshape._job import Job
from jobshape._records import Target
from jobshape._store.database import Transaction, chunks
from jobshape.model import Model
from jobshape.model._members import holds_secret, members_of
from jobshape.model._wire import properties_of, to_wire
from jobshape.table import HANDLE

MAX_TARGETS = 10_000

Jobs = Mapping[tuple[str, int], Job[Any, Any]]


def targets_of(job: Job[Any, Any], model: Model) -> list[Target]:
    """In wire form and in order, with any repeats."""
    if job.targets is None:
        return [None]
    items = getattr(model, members_of(type(model)).by_wire[job.targets].attribute)
    return [each if isinstance(each, str) else int(each) for each in to_wire(items)[0]]


def with_targets(job: Job[Any, Any], model: Model, targets: Sequence[Target]) -> Model | None:
    """None if the input would not be valid or storable with these."""
    assert job.targets is not None
    try:
        changed: Model = job.model.model_validate(
            properties_of(model) | {job.targets: list(targets)}
        )
        job.storage.to_row(changed)
    except (ValidationError, UnstorableValue):
        return None
    return changed


def narrowed(job: Job[Any, Any], model: Model, targets: Sequence[Target]) -> Model:
    """The input for a run of some of its targets. It lists them all if it could not list fewer."""
    if set(targets) == set(targets_of(job, model)):
        return model
    return with_targets(job, model, targets) or model


def load_rows(
    transaction: Transaction, jobs: Jobs, wanted: Iterable[Any]
) -> dict[str, sa.RowMapping]:
    """By handle, for each of `wanted` (with a handle, job and version) whose job is known."""
    handles: dict[tuple[str, int], set[str]] = {}
    for each in wanted:
        handles.setdefault((each.job, each.version), set()).add(each.handle)
    rows: dict[str, sa.RowMapping] = {}
    for key in handles.keys() & jobs.keys():
        table = jobs[key].storage.table
        for chunk in chunks(handles[key]):
            rows |= _select(transaction, table, chunk)
    return rows


def _select(
    transaction: Transaction, table: sa.Table, handles: list[str]
) -> dict[str, sa.RowMapping]:
    """A cell that Python cannot hold, such as an infinite time, loses only its own row."""
    try:
        with transaction.execute(table.select().where(table.c[HANDLE].in_(handles))) as found:
            return {row[HANDLE]: row for row in found.mappings()}
    except (sa.exc.DataError, TypeError, ValueError):
        singles = [[handle] for handle in handles if len(handles) > 1]
        return {h: row for each in singles for h, row in _select(transaction, table, each).items()}
    except (sa.exc.OperationalError, sa.exc.ProgrammingError) as error:
        if not re.search("no such (column|table)|does not exist", str(error.orig)):
            raise
        cause = str(error.orig).splitlines()[0]
        raise TableMismatch(
            f"{cause}; raise x-job.version to get a new table, or add the column"
        ) from None


def load_models(transaction: Transaction, jobs: Jobs, wanted: Sequence[Any]) -> dict[str, Model]:
    """Without those that cannot be read, as after a bad edit by hand."""
    rows = load_rows(transaction, jobs, wanted)
    models = {}
    for each in wanted:
        if (row := rows.pop(each.handle, None)) is not None:
            try:
                models[each.handle] = jobs[each.job, each.version].storage.from_row(row)
            except ValidationError:
                continue
    return models


def write_rows(
    transaction: Transaction, job: Job[Any, Any], rows: Mapping[str, dict[str, Any]], *, new: bool
) -> None:
    if not rows:
        return
    table, model = job.storage.table, cast(Any, job.model)
    # No column's name starts with an underscore, bar the two of jobshape's own.
    key = HANDLE if new else "_of"
    statement = (
        table.insert() if new else table.update().where(table.c[HANDLE] == sa.bindparam(key))
    )
    try:
        transaction.execute(statement, [{key: handle, **row} for handle, row in rows.items()])
    except sa.exc.DBAPIError as error:
        if not holds_secret(model):
            raise
        # The parameters, and PostgreSQL's "Failing row contains", would show the secret.
        error.params, error.args = None, (str(error.args[0]).partition("\n")[0],)
        raise error from None
