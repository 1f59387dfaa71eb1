"""Creates jobshape's own tables, and takes them from an older format to the present one.

A process checks the format only on first use, so older processes may still be running after a
migration. Each step therefore renames a column that their statements name, wherever they could
misread a row, store one that would be lost, or exceed a limit. They get an error instead.

No statement here holds a semicolon followed by a line break, since users split printed SQL there.
"""

from __future__ import annotations

import sqlalchemy as sa
from sqlalchemy.schema import CreateColumn, CreateIndex, CreateTable

from jobshape._errors import TableMismatch
from jobshape._queue.store.db import tables
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.dialects.base import Dialect
from jobshape._queue.store.migrate import guards
from jobshape._queue.store.migrate.guards import Step
from jobshape.table._definition import compiled

# Printed SQL has this comment if it brings tables of any earlier format to the present one.
MARKER = f"-- This brings the jobshape runtime tables to format {tables.FORMAT}."
FORMER_TABLES = frozenset({"jobshape_callback_failures"})  # Only earlier formats have these.

_LIVE_WORKERS = (
    "a worker of an older jobshape still holds a lease: stop every worker, "
    "or wait for the lease of a killed one to expire, and run jobshape migrate again"
)
_NEW_RUN_COLUMNS = (
    *("isolations", "waiting_for", "predecessor_failed", "has_followers"),
    *("expires_at", "start_when", "concurrency_key", "parked", "dismissed"),
)
_FORMAT = "(SELECT format FROM jobshape_store)"


def stored_format(transaction: Transaction) -> int | None:
    """Return the format of the database's tables, or None if it has none."""
    if not sa.inspect(transaction.connection).has_table(tables.store.name):
        return None
    found: int | None = transaction.execute(sa.select(tables.store.c.format)).scalar()
    if found is not None and found > tables.FORMAT:
        raise TableMismatch(
            f"jobshape's own tables are in format {found}, and this jobshape knows formats up to "
            f"{tables.FORMAT}; upgrade jobshape"
        )
    return found


def missing(transaction: Transaction, remedy: str) -> list[str]:
    """Return the SQL that creates the tables if there are none. Raise if they are too old."""
    found = stored_format(transaction)
    if found not in (None, tables.FORMAT):
        raise TableMismatch(
            f"jobshape's own tables are in format {found}, and this jobshape needs format "
            f"{tables.FORMAT}; stop the older workers, then {remedy}"
        )
    return [] if found else _create_all(transaction.dialect)


def pending(transaction: Transaction, *, dry_run: bool) -> list[str]:
    """Return the SQL that creates the tables or brings them to the present format."""
    found, dialect = stored_format(transaction), transaction.dialect
    if found is None or found == tables.FORMAT:
        return [] if found else _create_all(dialect)
    # The SQL checks this too, but its error would be the database's.
    if (
        not dry_run
        and transaction.execute(sa.text(f"SELECT {_has_live_workers(dialect)}")).scalar()
    ):
        raise TableMismatch(_LIVE_WORKERS)
    return guards.script([_upgrade(found, dialect)], dialect)


def steps_from(found: int | None, dialect: Dialect) -> list[Step]:
    """Return the steps from a known format, or from no tables, which are safe to run twice."""
    done = f"EXISTS (SELECT 1 FROM jobshape_store WHERE format >= {tables.FORMAT})"
    if found is not None:
        return [] if found == tables.FORMAT else [_upgrade(found, dialect)._replace(done=done)]
    store = _create(tables.store, dialect)
    rest = [each for each in _create_all(dialect) if each not in store]
    return [Step([], store), Step(_stop_if_old(dialect), rest, done)]


def without_database(dialect: Dialect) -> list[str]:
    """Return SQL for a database that may have no tables yet, or those of any format."""
    store, first_row = _create(tables.store, dialect)[0], _first_row(dialect)
    upgrade = guards.script([_upgrade_if_old(dialect)], dialect)
    rest = [each for each in _create_all(dialect) if each not in (store, first_row)]
    return [store, first_row, *upgrade, *rest]


def for_existing_tables(dialect: Dialect, *, may_be_old: bool) -> Step:
    """Return the step for a database that should already have the tables."""
    absent = f"NOT {dialect.has_table(tables.store.name)}"
    why = "the runtime tables are missing: apply the earlier SQL first, or run jobshape migrate"
    step = _upgrade_if_old(dialect) if may_be_old else Step(_stop_if_old(dialect), [])
    return step._replace(guards=[*dialect.stop_if(absent, why), *step.guards])


def _upgrade(found: int, dialect: Dialect) -> Step:
    expected = f"the runtime tables are not in format {found}, from which this SQL starts"
    return Step(dialect.stop_if(f"{_FORMAT} <> {found}", expected), _from_format(found, dialect))


def _upgrade_if_old(dialect: Dialect) -> Step:
    if not dialect.has_conditional_ddl:
        return Step(_stop_if_old(dialect), [])
    first, *others = (
        guards.only_if(f"{_FORMAT} = {found}", _from_format(found, dialect))
        for found in range(1, tables.FORMAT)
    )
    return Step([], [f"{MARKER}\n{first}", *others])


def _stop_if_old(dialect: Dialect) -> list[str]:
    old = "the runtime tables are in an older format: run jobshape migrate, or its --sql"
    return dialect.stop_if(f"coalesce({_FORMAT} < {tables.FORMAT}, false)", old)


def _create(table: sa.Table, dialect: Dialect) -> list[str]:
    unused = tables.POSTGRESQL_ONLY if dialect.has_one_writer else ()
    indexes = (each for each in table.indexes if each not in unused)
    create = compiled(CreateTable(table, if_not_exists=True), dialect.name)
    storage = table.info.get(f"{dialect.name}_with")  # SQLAlchemy 2.0 cannot write this clause.
    return [
        f"{create}\n WITH ({storage})" if storage else create,
        *sorted(compiled(CreateIndex(each, if_not_exists=True), dialect.name) for each in indexes),
    ]


def _create_all(dialect: Dialect) -> list[str]:
    return [
        *(each for table in tables.metadata.tables.values() for each in _create(table, dialect)),
        _create_view(dialect),
        _first_row(dialect),
    ]


def _create_view(dialect: Dialect) -> str:
    return f"{dialect.create_view} {tables.VIEW_NAME} AS\n{tables.VIEW}"


def _first_row(dialect: Dialect) -> str:
    return (
        "INSERT INTO jobshape_store (format, id, last_place)\n"
        f"SELECT {tables.FORMAT}, {dialect.random_id_sql}, 0"
        " WHERE NOT EXISTS (SELECT 1 FROM jobshape_store)"
    )


def _has_live_workers(dialect: Dialect) -> str:
    return f"EXISTS (SELECT 1 FROM jobshape_workers WHERE expires_at > {dialect.now_sql})"


def _add(column: sa.Column[object], dialect: Dialect) -> str:
    definition = compiled(CreateColumn(column), dialect.name)
    return f"ALTER TABLE {column.table.name} ADD COLUMN {definition}"


def counting_all(dialect: Dialect) -> list[str]:
    """Return the SQL that fills an empty table of counts from the stored runs."""
    ended, minute = "jobshape_runs WHERE ended_at IS NOT NULL", dialect.minute_ended_sql
    ended_targets = f"{tables.VIEW_NAME} WHERE status NOT IN ('pending', 'running')"
    parts = [
        ("'runs', 0, scope, job, 'stored', digest, version, count(*)", "jobshape_runs"),
        ("'runs', 0, scope, job, status, digest, version, count(*)", ended),
        ("'assignments', 0, scope, job, 'stored', '', 0, sum(size)", "jobshape_runs"),
        ("'assignments', 0, scope, job, status, '', 0, count(*)", ended_targets),
        (f"'endings', {minute}, scope, job, status, '', 0, count(*)", ended),
    ]
    return [
        f"INSERT INTO jobshape_counts\nSELECT {values} FROM {source} GROUP BY 1, 2, 3, 4, 5, 6, 7"
        for values, source in parts
    ]


def _from_format(found: int, dialect: Dialect) -> list[str]:
    """Return the SQL that takes the tables from an older format to the present one."""
    steps = (_from_format_1, _from_format_2)[found - 1 :]
    # A format 2 worker would ignore rates. Without this column, it cannot take a new lease.
    rename = ["ALTER TABLE jobshape_workers RENAME COLUMN jobs TO max_running"]
    recreate = ["DROP TABLE jobshape_workers", *_create(tables.workers, dialect)]
    return [
        *([] if dialect.has_one_writer else ["LOCK TABLE jobshape_workers"]),
        *dialect.stop_if(_has_live_workers(dialect), _LIVE_WORKERS),
        "DELETE FROM jobshape_workers",  # Their runs are then reclaimed, as after any crash.
        *(recreate if found == 1 else rename),
        *(statement for step in steps for statement in step(dialect)),
        f"UPDATE jobshape_store SET format = {tables.FORMAT}",
    ]


def _from_format_1(dialect: Dialect) -> list[str]:
    if dialect.name == "postgresql":
        store_key = ["ALTER TABLE jobshape_store ADD PRIMARY KEY (id)"]
    else:
        store_key = [
            "CREATE TEMP TABLE jobshape_old_store AS SELECT * FROM jobshape_store",
            "DROP TABLE jobshape_store",
            *_create(tables.store, dialect),
            "INSERT INTO jobshape_store SELECT * FROM jobshape_old_store",
            "DROP TABLE jobshape_old_store",
        ]
    return [
        *store_key,
        "ALTER TABLE jobshape_runs RENAME COLUMN worst TO worst_ending",
        *(_add(column, dialect) for column in tables.runs.c[_NEW_RUN_COLUMNS]),
        *(f"DROP INDEX IF EXISTS jobshape_runs_{name}" for name in ("due", "delayed", "unsent")),
        *_create(tables.runs, dialect)[1:],
        *_create(tables.dependencies, dialect),
        _add(tables.events.c.worker, dialect),
        "ALTER TABLE jobshape_targets RENAME COLUMN status TO written_status",
        _add(tables.targets.c.exact_result, dialect),
        *([f"DROP VIEW IF EXISTS {tables.VIEW_NAME}"] if dialect.name == "sqlite" else []),
        _create_view(dialect),
        *_create(tables.count_changes, dialect),
        *_create(tables.counts, dialect),
        *counting_all(dialect),
        *tables.FEATURE_STEPS[2],
        "ALTER TABLE jobshape_callbacks DROP COLUMN tries",
        *_create(tables.callback_backlog, dialect),
        (
            "INSERT INTO jobshape_callback_backlog "
            "(name, sequence, handle, added_at, tries, crashes, failed, error)\n"
            "SELECT f.name, f.sequence, e.handle, e.at, 3, 0, true, f.error "
            "FROM jobshape_callback_failures AS f "
            "JOIN jobshape_events AS e ON e.sequence = f.sequence"
        ),
        "DROP TABLE jobshape_callback_failures",
    ]


def _from_format_2(dialect: Dialect) -> list[str]:
    return [
        "DROP INDEX IF EXISTS jobshape_runs_in_line",
        # Concurrency keys have a new form. Claims renew them in queue order, and park runs again.
        "UPDATE jobshape_runs SET parked = NULL WHERE parked IS NOT NULL",
        *(each for each in _create(tables.runs, dialect) if "jobshape_runs_in_line" in each),
        *_create(tables.starts, dialect),
        *tables.FEATURE_STEPS[3],
    ]
