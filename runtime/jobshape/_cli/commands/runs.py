"""The commands that enqueue, read and control runs."""

from datetime import datetime, timedelta
from typing import Annotated, Literal

import typer

from jobshape import App, Scope
from jobshape._cli import internals, views
from jobshape._cli.diagnostics import printable, quote
from jobshape._cli.options import (
    AllScopes,
    AppName,
    AsJson,
    DryRun,
    JobName,
    ScopeName,
    duration,
    moment,
    scope_of,
)
from jobshape._cli.selection import Selection, with_selection
from jobshape._cli.session import open_session
from jobshape._cli.terminal import count, fail, say

commands = typer.Typer()

Job = Annotated[str, typer.Argument(help="The job's name.")]
Handles = Annotated[list[str] | None, typer.Argument(help="Or give a filter instead.")]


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
    after: Annotated[
        list[str] | None, typer.Option(metavar="HANDLE", help="Wait for this run; repeat for more.")
    ] = None,
    when: Annotated[
        Literal["delivered", "failed", "ended"] | None,
        typer.Option(help="How the runs of --after must end; delivered by default."),
    ] = None,
    expires_at: Annotated[
        datetime | None,
        typer.Option(parser=moment, metavar="MOMENT", help="Cancel it if not started by this."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Enqueue all of the inputs or, if any is invalid, none."""
    from jobshape_gen.cli.services import read_inputs

    if when and not after:
        raise typer.BadParameter("give --after as well", param_hint="--when")
    with open_session(app, "create") as session:
        chosen = session.job(job)
        enqueued = session.app.enqueue_many(
            chosen,
            read_inputs(chosen.model, inputs),
            scope=scope,
            run_at=run_at,
            debounce=debounce,
            priority=priority,
            idempotency_key=idempotency_key,
            after=after or None,
            when=when or "delivered",
            expires_at=expires_at,
        )
    (views.print_json if as_json else views.print_enqueued)(
        [each for targets in enqueued for each in targets]
    )


@commands.command()
@with_selection
def runs(
    app: AppName = None,
    *,
    selection: Selection,
    limit: Annotated[int, typer.Option(help="The length of a page.")] = 50,
    after: Annotated[str | None, typer.Option(help="The cursor of the page before.")] = None,
    as_json: AsJson = False,
) -> None:
    """List assignments, newest run first."""
    with open_session(app) as session:
        only, within = selection.resolve(session)
        page = session.app.list(scope=within, after=after, limit=limit, **only)
        if as_json:
            return views.print_json(page)
        counts, paused = session.app.counts(scope=within, **only), session.app.paused()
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
    """Show a run: its input, targets, attempts and events."""
    with open_session(app, "record") as session:
        within = scope_of(scope, all_scopes)
        run = session.app.get(handle, scope=within)
        if run and follow:
            views.follow(session.app, run)
            run = session.app.get(handle, scope=within)
        if run is None:
            fail(_not_found(handle))
        events = session.app.events(handle, scope=within)
    if as_json:
        counts = {name: getattr(run, name) for name in ("published", "unchanged", "withheld")}
        return views.print_json({**vars(run), **counts, "events": events})
    views.print_run(run, events)


def _not_found(handle: str) -> str:
    return f"there is no run {quote(handle)}; if it has a scope, give --scope or --all-scopes"


def _require_all(app: App, handles: list[str] | None, scope: Scope) -> None:
    """Fail if any handle is unknown, so that a mistyped one is noticed before anything changes."""
    for handle in handles or ():
        if not internals.run_exists(app, handle, scope):
            if app.get(handle, scope=scope):
                fail(f"the run {handle} is only in the archive, so it cannot be changed")
            fail(_not_found(handle))


@commands.command()
@with_selection
def cancel(
    handles: Handles = None,
    app: AppName = None,
    *,
    selection: Selection,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Cancel runs: waiting targets end at once, and a running one is told to stop."""
    with open_session(app) as session:
        only, within = selection.resolve(session)
        _require_all(session.app, handles, within)
        cancelled = session.app.cancel(handles or None, scope=within, dry_run=dry_run, **only)
    if as_json:
        return views.print_json(cancelled)
    for handle in cancelled:
        say(handle)
    say(f"{'Would cancel' if dry_run else 'Cancelled'} {count(len(cancelled), 'run')}.", aside=True)


@commands.command()
@with_selection
def retry(
    handles: Handles = None,
    app: AppName = None,
    *,
    selection: Selection,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Make a new run of each ended run's undelivered targets."""
    with open_session(app) as session:
        only, within = selection.resolve(session)
        _require_all(session.app, handles, within)
        enqueued = session.app.retry(handles or None, scope=within, dry_run=dry_run, **only)
    if as_json:
        return views.print_json(enqueued)
    if enqueued:
        views.print_table(("handle", "target"), ((each.handle, each.target) for each in enqueued))
    number = len({each.handle for each in enqueued})
    say(f"{'Would retry' if dry_run else 'Retried as'} {count(number, 'run')}.", aside=True)


@commands.command()
def pause(job: Job, app: AppName = None, as_json: AsJson = False) -> None:
    """Start no more attempts of a job, on any worker, until it is resumed."""
    with open_session(app) as session:
        session.app.pause(session.job(job))
        _print_paused(session.app.paused(), as_json=as_json)


@commands.command()
def resume(job: Job, app: AppName = None, as_json: AsJson = False) -> None:
    """Let a paused job run again."""
    with open_session(app) as session:
        session.app.resume(job if job in session.app.paused() else session.job(job))
        _print_paused(session.app.paused(), as_json=as_json)


def _print_paused(paused: list[str], *, as_json: bool) -> None:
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
    with open_session(app) as session:
        chosen, known = session.only_job(job), {each.name: each for each in session.app.callbacks()}
        if unknown := [name for name in forget_callback or () if name not in known]:
            fail(
                f"there is no callback {quote(unknown[0])}; there are: {', '.join(known) or 'none'}"
            )
        within = scope_of(scope, all_scopes)
        pruned = session.app.prune(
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
        kept, callback = f"Kept {count(number, 'run')}", known.get(name)
        remedy = "run a worker that has this callback, or give --forget-callback"
        if callback is None or not callback.failed:
            say(f"{kept} that {printable(name)} has yet to see; {remedy}.")
            continue
        say(f"{kept} that {printable(name)} has not handled; {views.failed_events_remedy(name)}.")
        if callback.waiting:
            say(f"For the events that it has yet to see, {remedy}.")
