"""Writes migrations as SQL that runs later, and so must check the database that it meets."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from jobshape._job import Job
from jobshape._queue.rules.revisions import Prover, Revision
from jobshape._queue.store.connections import servers
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.dialects import BY_NAME
from jobshape._queue.store.dialects.base import Dialect
from jobshape._queue.store.migrate import formats, guards, job_tables, records
from jobshape._queue.store.migrate.guards import Step
from jobshape.table._expressions import text

_REMEDY = (
    "Nothing was changed. Apply any earlier migration first. If another branch changed this job, "
    "merge it and replace this migration with a new one, from alembic revision --autogenerate or "
    "jobshape migrate --sql --against that branch. jobshape migrate works from any revision"
)


def for_plans(plans: Iterable[job_tables.Plan], dialect: Dialect) -> list[Step]:
    """Return a step for each plan that changes its table or brings a newer revision."""
    return [_step(plan, dialect) for plan in plans if plan.record and not plan.is_behind]


def _step(plan: job_tables.Plan, dialect: Dialect) -> Step:
    revision, start, name = plan.revision, plan.start, plan.revision.layout.name
    has_table = dialect.has_table(name)
    has_reached = records.exists(revision, records.has_reached(revision, dialect), dialect)
    done = f"{has_table} AND {has_reached}"
    if plan.create:
        why = f"the table {name} already exists, and this SQL would create it. {_REMEDY}"
        return Step(dialect.stop_if(has_table, why), plan.statements, done)

    if start is None:
        unexpected, expected = "true", "the unrecorded state"
    else:
        unexpected = f"NOT {records.is_at(start, revision.digests, dialect)}"
        expected = f"the revision {start.digests[-1]}"
    stop = f"NOT {has_table} OR {records.exists(revision, unexpected, dialect)}"
    why = f"the table {name} is not at {expected}, from which this SQL starts. {_REMEDY}"
    record = records.extend(revision, dialect)
    if not plan.alter:  # A process may have recorded this revision, and later ones too.
        stop, record = f"({stop}) AND NOT ({done})", f"{record}\nWHERE NOT {has_reached}"
    restores_columns = start is not None and start.digests[-1] == revision.digests[-1]
    statements = [*plan.alter, record]
    return Step(dialect.stop_if(stop, why), statements, None if restores_columns else done)


def offline_migration(
    dialect_name: str,
    jobs: Sequence[Job[Any, Any]],
    recorded: Iterable[Revision],
    prove: Prover,
    *,
    has_format: bool = False,
) -> list[str]:
    """Return the SQL that migrates a database with the `recorded` revisions, without connecting.

    `has_format` says that earlier SQL brings the runtime's tables to the present format.
    """
    dialect = BY_NAME[dialect_name]
    before = {(each.job, each.version): job_tables.ExistingTable(each) for each in recorded}
    plans = [
        job_tables.plan(each, before.get((each.job, each.version)), dialect, prove)
        for each in map(Revision.of, job_tables.versions_of(jobs))
    ]
    steps = for_plans(plans, dialect)
    if not before:
        return [*formats.without_database(dialect), *guards.script(steps, dialect)]
    if has_format and not steps:
        return []
    runtime = formats.for_existing_tables(dialect, may_be_old=not has_format)
    return guards.script([runtime, *steps], dialect)


def pending_sql(
    connection: sa.Connection,
    schema: str | None,
    jobs: Sequence[Job[Any, Any]],
    dialect_names: Iterable[str],
) -> Iterator[tuple[str, str, list[str], str | None]]:
    """Yield the changes that a database's tables need, in each dialect.

    Each is the dialect's name, what is changed, the statements, and a condition for skipping them
    if they cannot test it. A revision that leaves its table alone is left out, since the first
    process records it.
    """
    transaction = Transaction(connection, BY_NAME[connection.dialect.name])
    revisions = list(map(Revision.of, job_tables.versions_of(jobs)))
    with _looking_in(connection, schema):
        found_format = formats.stored_format(transaction)
        pairs = list(zip(revisions, job_tables.find(transaction, revisions), strict=True))
    for dialect in (BY_NAME[name] for name in dialect_names):
        runtime = formats.steps_from(found_format, dialect)
        names = ["the table of formats", "the runtime tables"][2 - len(runtime) :]
        steps = dict(zip(names, runtime, strict=True))
        for plan in (job_tables.plan(mine, found, dialect) for mine, found in pairs):
            if plan.create or plan.alter:
                steps[plan.revision.layout.name] = _step(plan, dialect)
        for subject, step in steps.items():
            skip_if = None if dialect.has_conditional_ddl else step.done
            yield dialect.name, subject, guards.script([step], dialect), skip_if


def other_schema(connection: sa.Connection, engine: sa.Engine) -> str | None:
    """Return the PostgreSQL schema of an App's Engine, unless the connection uses that one too."""
    if not connection.dialect.name == engine.name == "postgresql":
        return None
    with engine.connect() as own:
        schema = servers.examine(own, None).path[0]
    default = servers.mapped_schema(connection) or connection.scalar(sa.func.current_schema())
    return None if schema == default else schema


def in_schema(statement: str, schema: str | None, connection: sa.Connection | None) -> str:
    """Make a PostgreSQL statement run in a schema, by default the one the connection maps to."""
    if connection and not schema:
        schema = servers.mapped_schema(connection)
    if not schema:
        return statement
    path = text(servers.quoted(schema), "postgresql")
    return guards.block(
        [
            "PERFORM set_config('jobshape.search_path', current_setting('search_path'), true)",
            f"PERFORM set_config('search_path', {path}, true)",
            statement,
            "PERFORM set_config('search_path', current_setting('jobshape.search_path'), true)",
        ]
    )


@contextmanager
def _looking_in(connection: sa.Connection, schema: str | None) -> Iterator[None]:
    if connection.dialect.name != "postgresql":
        yield
        return
    path = servers.quoted(schema or servers.examine(connection, None).path[0])
    before = connection.scalar(sa.select(sa.func.current_setting("search_path")))
    connection.execute(sa.select(sa.func.set_config("search_path", path, False)))
    yield  # After an error, the rollback restores the setting.
    connection.execute(sa.select(sa.func.set_config("search_path", before, False)))
