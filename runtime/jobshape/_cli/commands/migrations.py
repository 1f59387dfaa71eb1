"""The commands that bring a database, and the inputs in it, up to the schemas."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Literal

import typer

from jobshape._cli import views
from jobshape._cli.imports import how_to_generate
from jobshape._cli.options import Against, AppName, AsJson, DryRun, JobName, OwnApp
from jobshape._cli.session import Session, open_session
from jobshape._cli.settings import find_settings
from jobshape._cli.terminal import count, fail, say
from jobshape._queue.rules.revisions import Revision
from jobshape._queue.store.migrate import formats, scripts
from jobshape._queue.store.migrate.reset import count_runs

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
    reset: Annotated[
        list[str] | None,
        typer.Option(metavar="JOB", help="Delete this job's runs, and start its tables afresh."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="With --reset; do not ask first.")] = False,
) -> None:
    """Create tables, add columns and relax constraints, in one transaction."""
    from jobshape_gen.cli.services import has_text_at, is_compatible, is_output_stale, versions_at

    if (reference is not None and not sql) or (dialect and reference is None):
        raise typer.BadParameter("--dialect needs --against, and --against needs --sql")
    if (reset and sql) or (yes and not reset):
        raise typer.BadParameter("--yes needs --reset, and --reset cannot be used with --sql")
    with open_session(app, "create" if reference is None else "offline") as session:
        if not session.jobs:
            fail(f"there are no jobs; {how_to_generate(find_settings())}")
        if is_output_stale(session.jobs.values()):
            say(
                "The generated files are out of date; run `jobshape generate`, and migrate again.",
                aside=True,
            )
        if reset:
            return _reset(session, reset, is_confirmed=yes)
        name = dialect or session.app.engine.name
        jobs = list(map(session.app._catalog.register, session.jobs.values()))
        if reference is not None:
            recorded = [Revision(*key, **fields) for key, fields in versions_at(reference).items()]
            has_format = has_text_at(reference, formats.MARKER)
            statements = scripts.offline_migration(
                name, jobs, recorded, is_compatible, has_format=has_format
            )
            return _print_sql(statements, name)
        done = session.app._store.setup.migrate(jobs, dry_run=sql, prove=is_compatible)
    if sql:
        return _print_sql(done.statements, name)
    say("\n".join(views.migration_lines(done)) or "Nothing to migrate: the tables are up to date.")


def _reset(session: Session, names: Sequence[str], *, is_confirmed: bool) -> None:
    jobs = {job.name: job for job in map(session.job, names)}
    listed, url, store = ", ".join(jobs), session.app.engine.url, session.app._store
    counted = store.read(count_runs, list(jobs))
    what = f"{count(counted, 'run')} of {listed}, in every scope and version, from {url}"
    say(f"This deletes {what}, and cancels any unfinished follow-ups.", aside=True)
    if not is_confirmed:
        try:
            typer.confirm("Go on?", abort=True, err=True)
        except typer.Abort:
            fail("nothing was changed; answer y, or give --yes")
    most = None if is_confirmed else counted
    deleted = store.setup.reset(list(jobs.values()), store.observers, most)
    say(f"Started {listed} afresh: deleted {count(deleted, 'run')}.")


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
    with open_session(app, "own app") as session, views.progress_bar() as bar:
        task = bar.add_task("Trying" if dry_run else "Upgrading", total=None, visible=False)
        done = session.app.upgrade_stored(
            *map(session.job, job or ()),
            dry_run=dry_run,
            progress=lambda done, total: bar.update(
                task, completed=done, total=total, visible=True
            ),
        )
    if as_json:
        views.print_json(done)
    else:
        stranded = sum(each.runs for each in done.stranded)
        parts = [f"{'Would upgrade' if dry_run else 'Upgraded'} {count(done.moved, 'run')}"]
        parts += [f"{done.left_for_later:,} in use, left for later"] * bool(done.left_for_later)
        say("; ".join(parts + [f"{stranded:,} stranded"] * bool(stranded)) + ".")
        views.print_stranded(done.stranded)
    if done.stranded:
        raise typer.Exit(1)
