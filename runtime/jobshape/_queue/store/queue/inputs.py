"""Reads and writes runs' inputs in their jobs' generated tables."""

from __future__ import annotations

import sqlite3
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, cast

import sqlalchemy as sa
from pydantic import ValidationError

from jobshape._errors import TableMismatch, UnstorableValue
from jobshape._job import Job
from jobshape._log import log
from jobshape._queue.catalog import Catalog
from jobshape._queue.store.connections import failures
from jobshape._queue.store.db.database import chunks
from jobshape._queue.store.db.tables import runs
from jobshape._queue.store.db.transaction import Query, Transaction, as_json
from jobshape._queue.store.dialects.base import Dialect, Shape, Write
from jobshape._queue.store.queue.changes import SELECT_RUNS, Changes, load_runs
from jobshape.model import Model
from jobshape.model._redaction import may_hold_secret
from jobshape.table import HANDLE, REST
from jobshape.table._storage import MAX_INDEX_BYTES

Row = dict[str, Any]


def load_rows(transaction: Transaction, catalog: Catalog, wanted: Iterable[Any]) -> dict[str, Row]:
    """Return input rows by handle, without those of unknown revisions or with an unreadable cell.

    Each item of `wanted` needs the attributes `handle`, `job` and `digest`.
    """
    handles: dict[tuple[str, str], set[str]] = {}
    for each in wanted:
        handles.setdefault((each.job, each.digest), set()).add(each.handle)
    rows: dict[str, Row] = {}
    for key, group in handles.items():
        if version := catalog.reader(*key):
            for chunk in chunks(group):
                rows |= _select(transaction, version.storage.table, chunk)
    return rows


@lru_cache(maxsize=1024)
def _by_handles(table: sa.Table, dialect: Dialect) -> Query:
    return table.select().where(dialect.is_among(table.c[HANDLE]))


def load_short_texts(
    transaction: Transaction, job: Job[Any, Any], handles: list[str], max_bytes: int
) -> dict[str, Row]:
    """Return the text and JSON fields of inputs by handle. Longer ones stay in the database."""
    table, dialect = job.storage.table, transaction.dialect
    names = {c.name: c.property_name for c in job.storage.columns if c.kind in ("text", "json")}
    cells = [
        sa.case((dialect.size_in_bytes(sa.cast(cell, sa.Text)) <= max_bytes, cell)).label(cell.name)
        for cell in (table.c[name] for name in (*names, REST))
    ]
    query = _by_handles(table, dialect).with_only_columns(table.c[HANDLE], *cells)
    return {
        handle: {wire: row[name] for name, wire in names.items()}
        | (row[REST] or {}).get("extra", {})
        for handle, row in _select(transaction, table, handles, query).items()
    }


def _select(
    transaction: Transaction, table: sa.Table, handles: list[str], query: Query | None = None
) -> dict[str, Row]:
    """Return rows by handle. If some cell cannot be converted, read the rows one by one."""
    query = _by_handles(table, transaction.dialect) if query is None else query
    try:
        with transaction.execute(query, {"among": as_json(handles)}) as result:
            names = list(result.keys())
            return {row[0]: dict(zip(names, row, strict=True)) for row in result.all()}
    except sa.exc.DBAPIError as error:
        if _lacks_columns(transaction, table, error):
            raise TableMismatch(f"{failures.first_line(error)}; run `jobshape migrate`") from None
        if failures.sqlstate(error) or failures.sqlite_code(error) or failures.is_outage(error):
            raise
    except (TypeError, ValueError):
        pass
    if len(handles) == 1:
        log.warning("The row of %s in %s has a cell that cannot be read", handles[0], table.name)
        return {}
    singly = (_select(transaction, table, [each], query) for each in handles)
    return {handle: row for found in singly for handle, row in found.items()}


def _lacks_columns(transaction: Transaction, table: sa.Table, error: Exception) -> bool:
    if failures.sqlite_code(error) != sqlite3.SQLITE_ERROR:
        return failures.sqlstate(error) in failures.MISSING
    # SQLite has one code for all mistakes in a statement, so look at the table itself.
    query = sa.text("SELECT name FROM pragma_table_xinfo(:table)")
    found = transaction.execute(query, {"table": table.name}).scalars()
    return not set(found).issuperset(table.c.keys())


def load_models(
    transaction: Transaction, catalog: Catalog, wanted: Sequence[Any]
) -> dict[str, Model]:
    """Return inputs by handle, without those that are missing, invalid or unreadable."""
    rows = load_rows(transaction, catalog, wanted)
    models = {}
    for each in wanted:
        row = rows.pop(each.handle, None)
        if row is not None and (version := catalog.reader(each.job, each.digest)):
            try:
                models[each.handle] = version.storage.from_row(row)
            except ValidationError:
                log.warning("The stored input of %s %s is not valid", each.job, each.handle)
    return models


def to_write(job: Job[Any, Any], rows: Mapping[str, dict[str, Any]], *, new: bool) -> Write:
    """Return the insert or update for input rows from `to_row`, which are given by handle."""
    columns = (*(column.name for column in job.storage.columns), REST, HANDLE)
    cells = [(*row.values(), handle) for handle, row in rows.items()]
    shape = Shape(job.storage.table, columns, keys=0 if new else 1)
    return Write(shape, cells, may_hold_secret(cast(Any, job.model)))


def move_extras(transaction: Transaction, job: Job[Any, Any]) -> int:
    """Move each key that has gained a column out of `_rest`, and return how many rows changed."""
    storage, table = job.storage, job.storage.table
    declared = {column.property_name for column in storage.columns}
    query = sa.select(table.c[HANDLE], table.c[REST]).order_by(table.c[HANDLE]).limit(100)
    query = query.where(sa.cast(table.c[REST], sa.Text).contains('"extra"'))
    moved, after = 0, ""
    while page := transaction.execute(query.where(table.c[HANDLE] > after)).all():
        after = page[-1][0]
        handles = [handle for handle, rest in page if declared & rest.get("extra", {}).keys()]
        if not handles:
            continue
        locking = SELECT_RUNS.where(runs.c.handle.in_(handles)).order_by(runs.c.id)
        locked = load_runs(transaction, locking.with_for_update())
        rows = {}
        for handle, row in _select(transaction, table, handles).items():
            try:
                rows[handle] = storage.row_of(storage.from_row(row))
            except (ValidationError, UnstorableValue):
                log.warning("The input of %s does not fit its new columns, and stays as is", handle)
        changes = Changes(transaction)
        for run in locked:
            if run.handle in rows:  # A worker of an earlier revision would no longer find the key.
                changes.move(run._replace(digest=job.digest))
        changes.save(to_write(job, rows, new=False))
        transaction.runs.clear()  # A large table's runs would otherwise pile up in memory.
        moved += len(rows)
    return moved


def require_indexable(transaction: Transaction, job: Job[Any, Any], found: Collection[str]) -> None:
    """Raise TableMismatch if stored rows are too large for a new index on the `found` columns."""
    table, texts = job.storage.table, {c.name for c in job.storage.columns if c.kind == "text"}
    for index in job.storage.layout.indexes:
        cells = [table.c[name] for name in index if name in texts and name in found]
        sizes = map(transaction.dialect.size_in_bytes, cells)
        total = sum((sa.func.coalesce(size, 0) + 8 for size in sizes), sa.literal(0))
        large = sa.select(table.c[HANDLE]).where(total > MAX_INDEX_BYTES).limit(3)
        if cells and (handles := transaction.execute(large).scalars().all()):
            raise TableMismatch(
                f"{table.name} has rows too large for the index on {', '.join(index)}, such as "
                f"{', '.join(handles)}; prune them, or leave the index out"
            )
