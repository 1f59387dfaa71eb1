"""The commands that enqueue, run, read and control jobs."""

from datetime import datetime, timedelta
from typing import Annotated

import typer
from jobshape._app.working import GRACE
from jobshape._records import Scope

from jobshape_gen.cli import views
from jobshape_gen.cli.options import (
    AllScopes,
    AppName,
    AsJson,
    DryRun,
    Handles,
    Job,
    JobName,
    OnlyStranded,
    OwnApp,
    ScopeName,
    Statuses,
    Version,
    Where,
    duration,
    moment,
    scope_of,
)
from jobshape_gen.cli.session import Session, session
from jobshape_gen.cli.terminal import count, fail, log_aside, say
from jobshape_gen.diagnostics import DiagnosticError, printable, quote
from jobshape_gen.inputs import check_file, check_text

commands = typer.Typer()


@commands.command()
def worker(
    app: OwnApp = None,
    concurrency: Annotated[int, typer.Option(min=1, help="The most attempts at once.")] = 10,
    jobs: Annotated[list[str] | None, typer.Option(help="Only these; a,b or repeated.")] = None,
    grace: Annotated[
        timedelta,
        typer.Option(
            parser=duration, metavar="TIME", show_default="20s", help="How long SIGTERM drains."
        ),
    ] = GRACE,
    until_idle: Annotated[
        bool, typer.Option("--until-idle", help="End when nothing is due or backing off.")
    ] = False,
) -> None:
    """Run the App's handlers, callbacks and schedules."""
    with session(app, "work") as found:
        log_aside()
        names = [found.job(name) for each in jobs for name in each.split(",")] if jobs else None
        found.app.work(until_idle=until_idle, concurrency=concurrency, jobs=names, grace=grace)


@commands.command()
def enqueue(
    job: Job,
    inputs: Annotated[
        list[str], typer.Argument(help="JSON objects, or JSON (Lines) files; - is stdin.")
    ],
    app: AppName = None,
    scope: ScopeName = "",
    run_at: Annotated[
        datetime | None, typer.Option(parser=moment, metavar="MOMENT", help="Not before this.")
    ] = None,
    debounce: Annotated[
        timedelta | None,
        typer.Option(parser=duration, metavar="TIME", help="Wait this long for more."),
    ] = None,
    priority: Annotated[int, typer.Option(help="Higher starts first.")] = 0,
    idempotency_key: Annotated[str | None, typer.Option(help="Makes a repeat harmless.")] = None,
    as_json: AsJson = False,
) -> None:
    """Enqueue all of the inputs or, if any is invalid, none."""
    with session(app, "write") as found:
        chosen = found.job(job)
        checked = [
            each
            for given in inputs
            for each in (
                [check_text(chosen.model, given, "<argument>")]
                if given.lstrip().startswith(("{", "["))
                else check_file(chosen.model, given)
            )
        ]
        diagnostics = [each for _, faults in checked for each in faults]
        if any(model is None for model, _ in checked):
            raise DiagnosticError(*diagnostics)
        for warning in diagnostics:
            say(warning, aside=True)
        answers = found.app.enqueue_many(
            chosen,
            [model for model, _ in checked],
            scope=scope,
            run_at=run_at,
            debounce=debounce,
            priority=priority,
            idempotency_key=idempotency_key,
        )
    (views.print_json if as_json else views.print_enqueued)(
        [each for answer in answers for each in answer]
    )


@commands.command()
def runs(
    app: AppName = None,
    job: JobName = None,
    status: Statuses = None,
    where: Where = None,
    version: Version = None,
    stranded: OnlyStranded = False,
    scope: ScopeName = "",
    all_scopes: AllScopes = False,
    limit: Annotated[int, typer.Option(help="The length of a page.")] = 50,
    after: Annotated[str | None, typer.Option(help="The cursor of the page before.")] = None,
    as_json: AsJson = False,
) -> None:
    """List assignments, newest run first."""
    with session(app) as found:
        only = found.filter(job, status, where, version, stranded)
        within = scope_of(scope, all_scopes)
        page = found.app.list(scope=within, after=after, limit=limit, **only)
        if as_json:
            return views.print_json(page)
        counts, paused = found.app.counts(scope=within, **only), found.app.paused()
    if page.items:
        views.print_entries(page.items)
    summary = (
        ", ".join(f"{number:,} {name}" for name, number in counts.items() if number) or "No runs"
    )
    summary += f". For the next page: --after {page.cursor}" if page.cursor else "."
    say(summary + (f" Paused: {printable(', '.join(paused))}." if paused else ""), aside=True)


@commands.command()
def show(
    handle: Annotated[str, typer.Argument(help="As enqueue or runs printed it.")],
    app: AppName = None,
    scope: ScopeName = "",
    all_scopes: AllScopes = False,
    follow: Annotated[bool, typer.Option("--follow", help="Show progress until it ends.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show a run: its input, targets and events."""
    with session(app) as found:
        within = scope_of(scope, all_scopes)
        run = found.app.get(handle, scope=within)
        if run and follow:
            views.follow(found.app, run)
            run = found.app.get(handle, scope=within)
        if run is None:
            fail(_not_found(handle))
        events = found.app.events(handle, scope=within)
    if as_json:
        counts = {name: getattr(run, name) for name in ("published", "unchanged", "withheld")}
        return views.print_json({**vars(run), **counts, "events": events})
    views.print_run(run, events)


def _not_found(handle: str) -> str:
    return f"there is no run {quote(handle)}; if it has a scope, give --scope or --all-scopes"


def _require_all(found: Session, handles: list[str] | None, scope: Scope) -> None:
    """Before anything changes, since a mistyped handle would otherwise pass unnoticed."""
    for handle in handles or ():
        if found.app._has_ended(handle, scope) is None:
            fail(_not_found(handle))


@commands.command()
def cancel(
    handles: Handles = None,
    app: AppName = None,
    job: JobName = None,
    status: Statuses = None,
    where: Where = None,
    version: Version = None,
    stranded: OnlyStranded = False,
    scope: ScopeName = "",
    all_scopes: AllScopes = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Cancel runs: waiting targets end at once, and a running one is told to stop."""
    with session(app) as found:
        only = found.filter(job, status, where, version, stranded)
        within = scope_of(scope, all_scopes)
        _require_all(found, handles, within)
        cancelled = found.app.cancel(handles or None, scope=within, dry_run=dry_run, **only)
    if as_json:
        return views.print_json(cancelled)
    for handle in cancelled:
        say(handle)
    say(f"{'Would cancel' if dry_run else 'Cancelled'} {count(len(cancelled), 'run')}.", aside=True)


@commands.command()
def retry(
    handles: Handles = None,
    app: AppName = None,
    job: JobName = None,
    status: Statuses = None,
    where: Where = None,
    version: Version = None,
    stranded: OnlyStranded = False,
    scope: ScopeName = "",
    all_scopes: AllScopes = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Make a new run of each ended run's undelivered targets."""
    with session(app) as found:
        only = found.filter(job, status, where, version, stranded)
        within = scope_of(scope, all_scopes)
        _require_all(found, handles, within)
        answers = found.app.retry(handles or None, scope=within, dry_run=dry_run, **only)
    if as_json:
        return views.print_json(answers)
    if answers:
        views.print_table(("handle", "target"), ((each.handle, each.target) for each in answers))
    number = len({each.handle for each in answers})
    say(f"{'Would retry' if dry_run else 'Retried as'} {count(number, 'run')}.", aside=True)


@commands.command()
def pause(job: Job, app: AppName = None, as_json: AsJson = False) -> None:
    """Start no more attempts of a job, on any worker, until it is resumed."""
    with session(app) as found:
        found.app.pause(found.job(job))
        _print_paused(found, as_json=as_json)


@commands.command()
def resume(job: Job, app: AppName = None, as_json: AsJson = False) -> None:
    """Let a paused job run again."""
    with session(app) as found:
        found.app.resume(job if job in found.app.paused() else found.job(job))
        _print_paused(found, as_json=as_json)


def _print_paused(found: Session, *, as_json: bool) -> None:
    paused = found.app.paused()
    if as_json:
        return views.print_json(paused)
    say(f"Paused: {printable(', '.join(paused)) or 'nothing'}.")


@commands.command()
def prune(
    older_than: Annotated[
        timedelta, typer.Option(parser=duration, metavar="TIME", help="Such as 30d.")
    ],
    app: AppName = None,
    job: JobName = None,
    scope: ScopeName = "",
    all_scopes: AllScopes = False,
    forget_callback: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Stop waiting for a removed callback.")
    ] = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Delete runs that ended long ago, with their inputs and events."""
    with session(app) as found:
        chosen, known = found.only_job(job), [each.name for each in found.app.callbacks()]
        if unknown := [name for name in forget_callback or () if name not in known]:
            fail(
                f"there is no callback {quote(unknown[0])}; there are: {', '.join(known) or 'none'}"
            )
        within = scope_of(scope, all_scopes)
        pruned = found.app.prune(
            older_than,
            job=chosen,
            scope=within,
            forget_callbacks=forget_callback or (),
            dry_run=dry_run,
        )
    if as_json:
        return views.print_json(pruned)
    say(f"{'Would prune' if dry_run else 'Pruned'} {count(pruned.runs, 'run')}.")
    for name, number in pruned.held_back.items():
        remedy = "run a worker that has this callback, or give --forget-callback"
        say(f"Kept {count(number, 'run')} that {printable(name)} has yet to see; {remedy}.")
