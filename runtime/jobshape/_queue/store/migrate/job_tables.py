"""Plans the SQL that brings jobs' tables up to their schemas. That SQL only adds and relaxes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import sqlalchemy as sa

from jobshape._errors import TableMismatch
from jobshape._job import Job
from jobshape._queue.rules.revisions import Prover, Revision, compare_revisions, covers
from jobshape._queue.store.db import tables
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.dialects.base import Dialect
from jobshape._queue.store.migrate import records, repair
from jobshape.table import HANDLE, REST, Column, Layout, create_statements
from jobshape.table._alteration import SqliteTable, alter_statements
from jobshape.table._layout import obstacles


class ExistingTable(NamedTuple):
    """What is known about a job's table that already exists."""

    recorded: Revision | None  # None if it was made from its .sql file.
    columns: frozenset[str] | None = None  # None means that the record is trusted.
    sqlite: SqliteTable | None = None
    unrecorded: frozenset[str] = frozenset()  # The columns of a revision that the record lost.


class Plan(NamedTuple):
    """The statements that create or alter one table, and that record its revision."""

    revision: Revision  # What the database will have recorded.
    create: list[str]
    alter: list[str]
    record: list[str]
    to_index: frozenset[str] = frozenset()  # The columns that exist, if an index is added.
    start: Revision | None = None  # What the database had recorded.
    is_behind: bool = False  # Whether the database has a later revision than the one planned for.
    can_wait: bool = False  # Whether the table works without the changes.

    @property
    def statements(self) -> list[str]:
        return [*self.create, *self.alter, *self.record]


def versions_of(jobs: Sequence[Job[Any, Any]]) -> list[Job[Any, Any]]:
    """List every version of these jobs, once each."""
    return list({(v.name, v.version): v for job in jobs for v in job.versions}.values())


def plan(
    mine: Revision, found: ExistingTable | None, dialect: Dialect, prove: Prover = covers
) -> Plan:
    """Plan the changes to one version's table. Raise TableMismatch if it has another schema."""
    if found is None:
        create = create_statements(mine.layout, dialect.name)
        return Plan(mine, create, [], [records.write(mine, dialect)])
    recorded = found.recorded or _presumed(mine, found)
    relation = compare_revisions(mine, recorded, prove)
    if relation == "incompatible" and _is_merged_into(mine, recorded, prove):
        merged = records.with_branch(recorded, mine.digests)
        return Plan(merged, [], [], [records.write(merged, dialect)], is_behind=True)
    if relation == "incompatible":
        # Only `jobshape migrate` has a stronger proof than `covers`.
        retry = "run `jobshape migrate` if `jobshape diff` calls the change compatible, or else "
        raise TableMismatch(
            f"version {mine.version} of {mine.job} is at odds with the schema that the database "
            f"recorded for {mine.layout.name}, and could break the inputs stored there; "
            f"{retry if prove is covers else ''}restore that schema or raise x-job.version; "
            f"in development, `jobshape migrate --reset {mine.job}` deletes the job's runs "
            "and starts its tables afresh"
        )
    if relation == "older":
        return Plan(recorded, [], [], [], is_behind=True)

    # Leave out the columns that someone dropped, so that they are added again.
    present = found.columns or {column.name for column in recorded.layout.columns}
    columns = tuple(column for column in recorded.layout.columns if column.name in present)
    columns += tuple(
        replace(each, comment=None) for each in mine.layout.columns if each.name in found.unrecorded
    )
    old = replace(recorded.layout, columns=columns)
    added = {each.name for each in mine.layout.columns} - {each.name for each in columns}
    if taken := added & present:
        raise TableMismatch(
            f"the table {old.name} already has a column {min(taken)}, which jobshape did not add; "
            "rename it, then run `jobshape migrate`"
        )
    alter = alter_statements(old, mine.layout, dialect.name, found.sqlite)
    branch = repair.branch_digests(mine, recorded)
    if found.unrecorded or (alter and branch):  # The table may not be as the record describes it.
        alter = alter_statements(old, mine.layout, dialect.name, found.sqlite, restate=True)
    if relation == "same":
        lineage = replace(mine, digests=recorded.digests)
    elif branch:
        lineage = replace(mine, digests=(*recorded.digests, mine.digests[-1]))
        lineage = records.with_branch(lineage, branch)
    else:
        lineage = mine.after(recorded)
    revision = replace(lineage, layout=mine.layout if alter else old)
    to_index = frozenset(present if set(mine.layout.indexes) - set(old.indexes) else ())
    is_recorded = found.recorded is not None and relation == "same" and not alter
    record = [] if is_recorded else [records.write(revision, dialect)]
    # Another version of jobshape may read other defaults from the same schema. A row that jobshape
    # inserts has a value for every column, so it never gets a DEFAULT.
    is_intact = found.recorded is not None and relation == "same" and not found.unrecorded
    can_wait = bool(is_intact and alter) and not alter_statements(
        _without_defaults(old), _without_defaults(mine.layout), dialect.name
    )
    return Plan(revision, [], alter, record, to_index, found.recorded, can_wait=can_wait)


def _without_defaults(layout: Layout) -> Layout:
    return replace(layout, columns=tuple(replace(each, default=None) for each in layout.columns))


def _is_merged_into(mine: Revision, recorded: Revision, prove: Prover) -> bool:
    """Return whether `mine` is a branch off the recorded history, which the record now includes."""
    return (
        not set(mine.digests[:-1]).isdisjoint(recorded.digests)
        and recorded.digests[-1] not in mine.digests
        and mine.targets == recorded.targets
        and not any(obstacles(mine.layout.columns, recorded.layout.columns))
        and prove(recorded.schema, mine.schema)
    )


def _presumed(mine: Revision, found: ExistingTable) -> Revision:
    """Guess the revision of an unrecorded table. One that lacks columns is taken to be older."""
    wanted, present = {HANDLE, REST, *(c.name for c in mine.layout.columns)}, found.columns or ()
    if wanted.issubset(present):
        return mine
    if not wanted.issuperset(present) or HANDLE not in present:
        raise TableMismatch(
            f"the table {mine.layout.name} is not that of the job {mine.job}; "
            "rename it, or raise x-job.version"
        )
    bare = tuple(Column(c.name, c.kind, wire=c.wire, not_null=True) for c in mine.layout.columns)
    return replace(mine, layout=Layout(mine.layout.name, bare))


def find(transaction: Transaction, revisions: Iterable[Revision]) -> Iterator[ExistingTable | None]:
    """Yield what the database has for each revision's table, or None if the table is missing."""
    inspector, known = sa.inspect(transaction.connection), tables.input_tables
    has_records = inspector.has_table(known.name)
    for each in revisions:
        if not inspector.has_table(each.layout.name):
            yield None
            continue
        query = sa.select(known.c.revision).filter_by(job=each.job, version=each.version)
        stored = transaction.execute(query).scalar() if has_records else None
        empty = sa.select(sa.text("*")).select_from(
            sa.table(sa.quoted_name(each.layout.name, True))
        )
        with transaction.execute(empty.limit(0)) as result:
            columns = list(result.keys())
        sqlite = transaction.dialect.describe_for_rebuild(transaction.connection, each.layout.name)
        found = ExistingTable(stored and records.read(stored), frozenset(columns), sqlite)
        if found.recorded:
            lost = repair.unrecorded_columns(transaction, each, found.recorded, columns)
            found = found._replace(unrecorded=lost)
        yield found


def stored_records(transaction: Transaction) -> dict[tuple[str, int], str]:
    """Return the text of each table's record, by job and version."""
    known = tables.input_tables
    if not sa.inspect(transaction.connection).has_table(known.name):
        return {}
    rows = transaction.execute(sa.select(*known.c["job", "version", "revision"]))
    return {(job, version): text for job, version, text in rows}


def recorded_defaults(transaction: Transaction, job: Job[Any, Any]) -> dict[str, Any]:
    """Return the DEFAULT of each column that a later revision gave one, as a cell value."""
    [found] = find(transaction, [Revision.of(job)])
    columns = found.recorded.layout.columns if found and found.recorded else ()
    own = {column.name: column.default for column in job.storage.columns}
    return {
        c.name: c.encode(c.default) for c in columns if c.default not in (None, own.get(c.name))
    }


def execute(transaction: Transaction, statements: Iterable[str]) -> None:
    """Run DDL statements exactly as written, apart from comments that the encoding cannot hold."""
    for statement in statements:
        sql = statement
        if transaction.codec and statement.startswith("COMMENT ON"):
            sql = statement.encode(transaction.codec, "replace").decode(transaction.codec)
        transaction.connection.exec_driver_sql(sql, execution_options={"no_parameters": True})
