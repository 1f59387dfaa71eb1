"""Support for projects that run their own migrations with Alembic."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import sqlalchemy as sa
from alembic import context, op
from alembic.autogenerate import renderers
from alembic.operations import MigrateOperation
from alembic.util import CommandError

from jobshape._app import App  # This also declares the features' tables.
from jobshape._errors import TableMismatch
from jobshape._queue.rules.revisions import Revision
from jobshape._queue.store.connections import servers
from jobshape._queue.store.db.tables import metadata
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.dialects import BY_NAME
from jobshape._queue.store.migrate import formats, guards, job_tables, scripts
from jobshape.table import HANDLE, REST
from jobshape.table._expressions import text

if TYPE_CHECKING:
    from alembic.autogenerate.api import AutogenContext
    from alembic.operations.ops import MigrationScript
    from alembic.runtime.migration import MigrationContext

__all__ = ["attach", "include_object", "run_sql"]


def attach(app: App, *, dialects: Sequence[Literal["postgresql", "sqlite"]] = ()) -> None:
    """Make `alembic revision --autogenerate` and `alembic check` cover jobshape's tables.

    Call it in `env.py`, after `context.configure`. Your own `include_object` and
    `process_revision_directives` go on working.

    A downgrade changes none of these tables. The next upgrade skips what is already there, except
    that with `--sql` on SQLite it stops.

    Args:
        app: The App, whose jobs must be imported. On PostgreSQL, its schema is used.
        dialects: The kinds of database that revisions must run on, besides the kind that Alembic
            is connected to.
    """
    options = context.get_context().opts
    their_filter = options.get("include_object")
    their_hook = options.get("process_revision_directives")

    def include(*arguments: Any) -> bool:
        return include_object(*arguments) and (not their_filter or their_filter(*arguments))

    def add_changes(migration: MigrationContext, at: Any, made: list[MigrationScript]) -> None:
        if made and options["revision_context"].command_args["autogenerate"]:
            assert migration.connection is not None
            try:
                changes = _changes(migration.connection, app, dialects)
            except TableMismatch as error:
                raise CommandError(str(error)) from None
            if changes:
                made[0].upgrade_ops_list[-1].ops[:0] = changes
                made[0].downgrade_ops_list[-1].ops.append(_Keep())
        if their_hook:
            their_hook(migration, at, made)

    options.update(include_object=include, process_revision_directives=add_changes)


def include_object(item: sa.schema.SchemaItem, *_: object) -> bool:
    """Keep Alembic's autogenerate away from jobshape's tables. Pass it to `context.configure`.

    Returns:
        False for the runtime's tables, any job's table and their parts, and True for all else.
    """
    table = item if isinstance(item, sa.Table) else getattr(item, "table", None)
    return table is None or not (
        table.name in {*metadata.tables, *formats.FORMER_TABLES}
        or (HANDLE in table.c and REST in table.c)
    )


def run_sql(
    *,
    postgresql: Sequence[str] | None = None,
    sqlite: Sequence[str] | None = None,
    schema: str | None = None,
    sqlite_skip_if: str | None = None,
) -> None:
    """Run statements exactly as written, or print them under `--sql`. Revisions call this.

    Args:
        postgresql: The statements for PostgreSQL.
        sqlite: The statements for SQLite.
        schema: The PostgreSQL schema to run them in. The default is the connection's own.
        sqlite_skip_if: A condition that is true if a SQLite database already has the change.

    Raises:
        CommandError: There are no statements for this kind of database.
    """
    migration = op.get_context()
    dialect, connection = migration.dialect.name, None if migration.as_sql else migration.connection
    statements = {"postgresql": postgresql, "sqlite": sqlite}.get(dialect)
    if statements is None:
        raise CommandError(
            f"this revision has no SQL for jobshape's tables on {dialect}; give "
            'dialects=["postgresql", "sqlite"] to jobshape.alembic.attach, and generate it again'
        )

    def run(sql: str) -> Any:
        assert connection is not None
        return connection.exec_driver_sql(sql, execution_options={"no_parameters": True})

    if dialect == "postgresql":
        statements = [_in_schema(each, schema, connection) for each in statements]
    elif connection and sqlite_skip_if and run(f"SELECT {sqlite_skip_if}").scalar():
        return
    for each in statements:
        if connection:
            run(each)
        else:
            migration.impl.static_output(each + migration.impl.command_terminator)


@dataclass
class _Change(MigrateOperation):
    """One call of `run_sql` in a revision."""

    subject: str
    arguments: Mapping[str, str | list[str]]

    def to_diff_tuple(self) -> tuple[str, str]:
        return "migrate_jobshape", self.subject

    def reverse(self) -> MigrateOperation:
        return _Keep()


class _Keep(MigrateOperation):
    """The downgrade of a `_Change`, which does nothing."""

    def to_diff_tuple(self) -> tuple[str]:
        return ("keep_jobshape",)


def _changes(connection: sa.Connection, app: App, others: Sequence[str]) -> list[_Change]:
    """Return the changes that a database's tables need, with their SQL in each dialect.

    A revision that leaves its table alone is left out, since the first process records it.
    """
    jobs = app._catalog.named_or_all([])
    if not jobs:
        raise CommandError("jobshape knows no jobs; import your generated jobs.py in env.py")
    revisions = list(map(Revision.of, job_tables.versions_of(jobs)))
    transaction = Transaction(connection, BY_NAME[connection.dialect.name])
    schema = _other_schema(connection, app.engine)
    with _looking_in(connection, schema):
        found_format = formats.stored_format(transaction)
        pairs = list(zip(revisions, job_tables.find(transaction, revisions), strict=True))

    dialects, calls = sorted({connection.dialect.name, *others}), dict[str, dict[str, Any]]()
    for dialect in (BY_NAME[name] for name in dialects):
        runtime = formats.steps_from(found_format, dialect)
        names = ["the table of formats", "the runtime tables"][2 - len(runtime) :]
        steps = dict(zip(names, runtime, strict=True))
        for plan in (job_tables.plan(mine, found, dialect) for mine, found in pairs):
            if plan.create or plan.alter:
                steps[plan.revision.layout.name] = scripts.step_for(plan, dialect)
        for subject, step in steps.items():
            call = calls.setdefault(subject, dict.fromkeys(dialects, ()))
            call[dialect.name] = guards.script([step], dialect)
            skip_if = None if dialect.has_conditional_ddl else step.done
            optional = {"schema": schema, "sqlite_skip_if": skip_if}
            call |= {key: value for key, value in optional.items() if value}
    return [_Change(subject, arguments) for subject, arguments in calls.items()]


def _other_schema(connection: sa.Connection, engine: sa.Engine) -> str | None:
    """Return the PostgreSQL schema of an App's Engine, unless the connection uses that one too."""
    if not connection.dialect.name == engine.name == "postgresql":
        return None
    with engine.connect() as own:
        schema = servers.examine(own, None).path[0]
    default = servers.mapped_schema(connection) or connection.scalar(sa.func.current_schema())
    return None if schema == default else schema


def _in_schema(statement: str, schema: str | None, connection: sa.Connection | None) -> str:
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


@renderers.dispatch_for(_Change)
def _render_change(autogenerate: AutogenContext, change: _Change) -> list[str]:
    autogenerate.imports.add("import jobshape.alembic")
    lines = ["jobshape.alembic.run_sql("]
    for name, value in change.arguments.items():
        if isinstance(value, str):
            lines.append(f"    {name}={value!r},")
            continue
        lines.append(f"    {name}=[")
        for statement in value:
            lines += (f"        {line!r}" for line in statement.splitlines(keepends=True))
            lines[-1] += ","
        lines.append("    ],")
    return [f"# jobshape: {change.subject}", "\n".join([*lines, ")"])]


@renderers.dispatch_for(_Keep)
def _render_keep(*_: object) -> list[str]:
    return ["pass  # A downgrade leaves jobshape's tables and their runs as they are."]
