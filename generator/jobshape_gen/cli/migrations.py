"""The commands that bring a database, and the inputs in it, up to the schemas."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Annotated, Literal

import typer
from jobshape import ALL_SCOPES
from jobshape._rules.revisions import Revision
from jobshape._store.migrate import formats, job_tables
from jobshape.model._schema import without_prose

from jobshape_gen.cli import views
from jobshape_gen.cli.options import Against, AppName, AsJson, DryRun, JobName, OwnApp
from jobshape_gen.cli.session import Session, session
from jobshape_gen.cli.terminal import count, fail, say
from jobshape_gen.compare.compatibility import is_compatible
from jobshape_gen.diagnostics import DiagnosticError
from jobshape_gen.output import find_changes
from jobshape_gen.project import jobs_at, load_project, render
from jobshape_gen.settings import find_settings

commands = typer.Typer()


@commands.command()
def migrate(
    app: AppName = None,
    sql: Annotated[bool, typer.Option("--sql", help="Print the SQL; change nothing.")] = False,
    reference: Against = None,
    dialect: Annotated[
        Literal["postgresql", "sqlite"] | None,
        typer.Option(help="With --against; else that of the App's database."),
    ] = None,
) -> None:
    """Create tables, add columns and relax constraints, in one transaction."""
    if (reference is not None and not sql) or (dialect and reference is None):
        raise typer.BadParameter("--dialect needs --against, and --against needs --sql")
    with session(app, "write" if reference is None else "offline") as found:
        if not found.jobs:
            fail("there are no jobs; run `jobshape generate`")
        if _is_stale():
            say(
                "The generated files are out of date; run `jobshape generate`, and migrate again.",
                aside=True,
            )
        name = dialect or found.app.engine.name
        if reference is not None:
            return _print_sql(list(_since(found, reference, name)), name)
        jobs = found.app._named_or_all(list(found.jobs.values()))
        done = found.app._setup.migrate(jobs, dry_run=sql, prove=is_compatible)
    if sql:
        return _print_sql(done.statements, name)
    if done.runtime and not done.created:
        say("migrated jobshape's own tables")
    for verb, tables in (("created", done.created), ("altered", done.altered)):
        for table in tables:
            say(f"{verb} {table}")
    if done.moved:
        say(f"moved newly declared keys to their columns in {count(done.moved, 'row')}")
    if not (done.created or done.altered or done.moved or done.runtime):
        say("Nothing to migrate: the tables are up to date.")


def _is_stale() -> bool:
    """A deployed image may well have no schemas."""
    with suppress(DiagnosticError):
        project = load_project(find_settings())
        files = {path: text for path, text in render(project).items() if path.suffix == ".py"}
        return any(change.new for change in find_changes(project.settings, files))
    return False


def _since(found: Session, reference: str, dialect: str) -> Iterator[str]:
    """For a database that is as the reference would have left it."""
    recorded = {
        (v.name, v.version): job_tables.Found(
            Revision(
                v.name, v.version, v.digests, without_prose(v.input.document), v.targets, v.table
            )
        )
        for job in jobs_at(find_settings(), reference)
        for v in job.versions
    }
    yield from formats.without_database(dialect)
    for version in (each for job in found.jobs.values() for each in job.versions):
        before = recorded.get((version.name, version.version))
        yield from job_tables.plan(Revision.of(version), before, dialect, is_compatible).statements


def _print_sql(statements: Sequence[str], dialect: str) -> None:
    if statements:
        typer.echo("".join(f"{each};\n\n" for each in statements).rstrip().encode())
    advice = f"For {dialect}; run it in one transaction, and stop at any error."
    say(advice if statements else "Nothing to migrate: the tables are up to date.", aside=True)


@commands.command()
def upgrade(
    app: OwnApp = None, job: JobName = None, dry_run: DryRun = False, as_json: AsJson = False
) -> None:
    """Move stored inputs of every scope to their present version. Exit 1 if any is stranded."""
    with session(app, "act") as found, views.progress_bar() as bar:
        task = bar.add_task("Trying" if dry_run else "Upgrading", total=None, visible=False)
        done = found.app.upgrade_stored(
            *map(found.job, job or ()),
            dry_run=dry_run,
            progress=lambda done, total: bar.update(
                task, completed=done, total=total, visible=True
            ),
        )
    if as_json:
        views.print_json(done)
    else:
        stranded = sum(each.runs for each in done.stranded)
        said = [f"{'Would upgrade' if dry_run else 'Upgraded'} {count(done.moved, 'run')}"]
        said += [f"{done.left_for_later:,} in use, left for later"] * bool(done.left_for_later)
        say("; ".join(said + [f"{stranded:,} stranded"] * bool(stranded)) + ".")
        views.print_stranded(done.stranded)
    if done.stranded:
        raise typer.Exit(1)


@commands.command()
def status(
    app: AppName = None,
    scope: Annotated[str | None, typer.Option(help="Only this scope; else all of them.")] = None,
    as_json: AsJson = False,
) -> None:
    """Count runs by job, version and status, and stranded ones by reason."""
    with session(app) as found:
        summary = found.app.summary(scope=ALL_SCOPES if scope is None else scope)
    if as_json:
        return views.print_json(summary)
    if not summary.tallies:
        return say("No runs.")
    views.print_table(
        ("job", "version", "status", "runs"),
        ((each.job, each.version, each.status, f"{each.runs:,}") for each in summary.tallies),
    )
    views.print_stranded(summary.stranded)
