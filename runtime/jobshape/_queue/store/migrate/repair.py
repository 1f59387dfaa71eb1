"""Finds what a record has lost, if one branch's SQL has overwritten the record of another's."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa
from pydantic import ValidationError

from jobshape._job import Job
from jobshape._queue.rules.revisions import Revision
from jobshape._queue.store.db.tables import runs
from jobshape._queue.store.db.transaction import Transaction
from jobshape.table import HANDLE, Column
from jobshape.table._types import TYPES


def branch_digests(mine: Revision, recorded: Revision) -> list[str]:
    """Return the earlier digests of `mine` that the record lacks, if the histories have forked."""
    if recorded.digests[-1] in mine.digests:
        return []
    return [each for each in mine.digests[:-1] if each not in recorded.digests]


def unrecorded_columns(
    transaction: Transaction, mine: Revision, recorded: Revision, present: Sequence[str]
) -> frozenset[str]:
    """Return the columns of `mine` that the record lacks, although a migration added them.

    Such a column has the right type, and something shows that a revision is missing from the
    record. Any other column of that name is the user's own.
    """
    listed = {column.name for column in recorded.layout.columns}
    suspects = [c for c in mine.layout.columns if c.name in present and c.name not in listed]
    if not suspects:
        return frozenset()
    name, dialect = mine.layout.name, transaction.connection.dialect
    types = {c["name"]: c["type"] for c in sa.inspect(transaction.connection).get_columns(name)}
    is_overwritten = branch_digests(mine, recorded) or _unrecorded_digests(transaction, recorded)

    def has_its_type(column: Column) -> bool:
        found = types[column.name]
        return not isinstance(found, sa.types.NullType) and (
            found.compile(dialect) == TYPES[column.kind].compile(dialect)
        )

    def was_passed_over(column: Column) -> bool:
        """Return whether a later migration added columns, and this one was never used."""
        cell = sa.cast(sa.column(sa.quoted_name(column.name, True)), sa.Text)
        values = sa.select(sa.func.count(cell.distinct()))
        values = values.select_from(sa.table(sa.quoted_name(name, True)))
        return not listed.isdisjoint(present[present.index(column.name) :]) and (
            transaction.execute(values).scalar_one() <= (column.default is not None)
        )

    return frozenset(
        c.name for c in suspects if has_its_type(c) and (is_overwritten or was_passed_over(c))
    )


def lost_digests(transaction: Transaction, job: Job[Any, Any], recorded: Revision) -> list[str]:
    """Return the digests that only stored runs still have, if `job` can read all those runs."""
    digests, table = _unrecorded_digests(transaction, recorded), job.storage.table
    if not digests:
        return []
    columns = sa.inspect(transaction.connection).get_columns(table.name)
    if any(each["name"] not in table.c for each in columns):  # It may hold a part of their inputs.
        return []

    def is_readable(digest: str) -> bool:
        query = table.select().join_from(table, runs, runs.c.handle == table.c[HANDLE])
        query = query.where(runs.c.digest == digest).execution_options(yield_per=100)
        with transaction.execute(query) as rows:
            try:
                for row in rows.mappings():
                    job.storage.from_row(row)
            except ValidationError:
                return False
        return True

    return list(filter(is_readable, digests))


def _unrecorded_digests(transaction: Transaction, recorded: Revision) -> Collection[str]:
    query = sa.select(runs.c.digest).filter_by(job=recorded.job, version=recorded.version)
    query = query.where(runs.c.digest.not_in(recorded.digests)).distinct()
    return sorted(transaction.execute(query).scalars())
