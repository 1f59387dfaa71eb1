"""Writes migrations as SQL that runs later, and so must check the database that it meets."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from jobshape._job import Job
from jobshape._queue.rules.revisions import Prover, Revision
from jobshape._queue.store.dialects import BY_NAME
from jobshape._queue.store.dialects.base import Dialect
from jobshape._queue.store.migrate import formats, guards, job_tables, records
from jobshape._queue.store.migrate.guards import Step

_REMEDY = (
    "Nothing was changed. Apply any earlier migration first. If another branch changed this job, "
    "merge it and replace this migration with a new one, from alembic revision --autogenerate or "
    "jobshape migrate --sql --against that branch. jobshape migrate works from any revision"
)


def for_plans(plans: Iterable[job_tables.Plan], dialect: Dialect) -> list[Step]:
    """Return a step for each plan that changes its table or brings a newer revision."""
    return [step_for(plan, dialect) for plan in plans if plan.record and not plan.is_behind]


def step_for(plan: job_tables.Plan, dialect: Dialect) -> Step:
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
