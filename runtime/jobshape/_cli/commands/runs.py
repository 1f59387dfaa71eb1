"""The commands that enqueue, read and control runs."""

from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from typing import Annotated, Any, Literal

import typer

from jobshape import App, Scope
from jobshape._cli import assignments, views
from jobshape._cli.assignments import SetFields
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
from jobshape._cli.selection import (
    Selection,
    mention_other_scopes,
    not_found,
    option_value,
    stored_handles,
    whole_handle,
    with_selection,
)
from jobshape._cli.session import open_session
from jobshape._cli.terminal import count, fail, say
from jobshape._operate.operations import ACTIONS, Action
from jobshape._queue.rules import correcting
from jobshape.model import Model

commands = typer.Typer()

Job = Annotated[str, typer.Argument(help="The job's name.")]
Handles = Annotated[list[str] | None, typer.Argument(help="Or give a filter instead.")]


@commands.command()
def enqueue(
    job: Job,
    inputs: Annotated[
        list[str] | None, typer.Argument(help="JSON objects, or JSON (Lines) files; - is stdin.")
    ] = None,
    settings: SetFields = None,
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
    if bool(inputs) == bool(settings):
        raise typer.BadParameter("give either inputs, or --set for each field of one input")
    with open_session(app, "create") as session, assignments.listing_errors():
        chosen = session.job(job)
        changes = assignments.changes_from(chosen, settings or ())
        enqueued = session.app.enqueue_many(
            chosen,
            read_inputs(chosen.model.model_validate, inputs, chosen.max_input_bytes)
            if inputs
            else [correcting.apply(chosen, changes, {})],
            scope=scope,
            run_at=run_at,
            debounce=debounce,
            priority=priority,
            idempotency_key=idempotency_key,
            after=[_predecessor(session.app, each, scope) for each in after] if after else None,
            when=when or "delivered",
            expires_at=expires_at,
        )
    (views.print_json if as_json else views.print_enqueued)(
        [each for targets in enqueued for each in targets]
    )


def _predecessor(app: App, given: str, scope: Scope) -> str:
    """Expand a shortened handle. `enqueue` itself reports any other that is unknown."""
    return whole_handle(app, given, scope) if len(given) < 32 else given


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
        only, within = selection.only(session), selection.scope
        page = session.app.list(scope=within, after=after, limit=limit, **only)
        if as_json:
            return views.print_json(page)
        counts, paused = session.app.counts(scope=within, **only), session.app.paused()
        mention_other_scopes(session.app, within)
    if page.items:
        views.print_entries(page.items)
    tally = ", ".join(f"{number:,} {name}" for name, number in counts.items() if number)
    more = f" For the next page: --after {page.cursor}" if page.cursor else ""
    held = f" Paused: {printable(', '.join(paused))}." if paused else ""
    say(f"{tally or 'No runs'}.{more}{held}", aside=True)


@commands.command()
def show(
    handle: Annotated[str, typer.Argument(help="The whole handle, or its last characters.")],
    app: AppName = None,
    scope: ScopeName = "",
    all_scopes: AllScopes = False,
    follow: Annotated[bool, typer.Option("--follow", help="Show progress until it ends.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show a run: its input, targets, attempts, events and tracebacks."""
    with open_session(app, "record") as session:
        within = scope_of(scope, all_scopes)
        handle = whole_handle(session.app, handle, within)
        run = session.app.get(handle, scope=within)
        if run and follow:
            views.follow(session.app, run)
            run = session.app.get(handle, scope=within)
        if run is None:
            fail(not_found(handle))
        events = session.app.events(handle, scope=within)
    if as_json:
        counts = {name: getattr(run, name) for name in ("published", "unchanged", "withheld")}
        return views.print_json({**vars(run), **counts, "events": events})
    views.print_run(run, events)


@commands.command()
@with_selection
def failures(
    app: AppName = None,
    *,
    selection: Selection,
    limit: Annotated[int, typer.Option(help="The most groups to show.")] = 50,
    as_json: AsJson = False,
) -> None:
    """Count failures by job and error, largest group first."""
    with open_session(app) as session:
        only, within = selection.only(session), selection.scope
        groups = session.app.failures(scope=within, limit=limit, **only)
        if not as_json:
            mention_other_scopes(session.app, within)
    if as_json:
        return views.print_json(groups)
    if not groups:
        return say("No failures.", aside=True)
    views.print_failures(groups)
    more = " For more groups, raise --limit." * (len(groups) == limit)
    say(f"Give a key as --error to runs, retry or dismiss.{more}", aside=True)


def _add_command(name: str, action: Action) -> None:
    """Add the command for an action that returns the handles of the runs that it changed."""

    @commands.command(name, help=f"{action.summary}.")
    @with_selection
    def change(
        handles: Handles = None,
        app: AppName = None,
        *,
        selection: Selection,
        dry_run: DryRun = False,
        as_json: AsJson = False,
    ) -> None:
        with open_session(app) as session:
            only, within = selection.only(session), selection.scope
            handles = stored_handles(session.app, handles, within)
            changed = getattr(session.app, name)(handles, scope=within, dry_run=dry_run, **only)
            if not (handles or as_json):
                mention_other_scopes(session.app, within)
        if as_json:
            return views.print_json(changed)
        for handle in changed:
            say(handle)
        verb = f"Would {name}" if dry_run else action.done
        say(f"{verb} {count(len(changed), 'run')}.", aside=True)
        if left := len({*(handles or ())} - {*changed}):
            say(f"Left {count(left, 'run')}: {action.left}.", aside=True)


for _name, _action in ACTIONS.items():
    if _action.returns == "Changed":
        _add_command(_name, _action)


@commands.command(help=f"{ACTIONS['retry'].summary}. One run's input can be corrected.")
@with_selection
def retry(
    handles: Handles = None,
    app: AppName = None,
    *,
    selection: Selection,
    settings: SetFields = None,
    unset: Annotated[
        list[str] | None, typer.Option(metavar="FIELD", help="Remove a field. Repeatable.")
    ] = None,
    whole: Annotated[
        str | None,
        typer.Option(
            "--input",
            metavar="INPUT",
            help="A whole new input, as for enqueue. <redacted> keeps a secret.",
        ),
    ] = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    is_corrected = bool(settings or unset or whole is not None)
    if is_corrected and len(handles or ()) != 1:
        raise typer.BadParameter("--set, --unset and --input correct one run; give its handle")
    if whole is not None and (settings or unset):
        raise typer.BadParameter("give either --input, or --set and --unset")
    with open_session(app) as session, assignments.listing_errors():
        only, within = selection.only(session), selection.scope
        handles, input, changes = stored_handles(session.app, handles, within), None, None
        if handles and is_corrected and (run := session.app.get(handles[0], scope=within)):
            job = session.job(run.job)
            if whole is None:
                changes = assignments.changes_from(job, settings or (), unset or ())
            else:
                dry_retry = partial(session.app.retry, handles, scope=within, dry_run=True, **only)
                input = _one_input(dry_retry, job.model, whole)
        elif is_corrected:  # The run was pruned just now.
            fail("the run no longer exists")
        enqueued = session.app.retry(
            handles, scope=within, dry_run=dry_run, input=input, changes=changes, **only
        )
        if not (handles or as_json):
            mention_other_scopes(session.app, within)
    if as_json:
        return views.print_json(enqueued)
    if enqueued:
        views.print_table(("handle", "target"), ((each.handle, each.target) for each in enqueued))
    number = len({each.handle for each in enqueued})
    say(f"{'Would retry' if dry_run else 'Retried as'} {count(number, 'run')}.", aside=True)


def _one_input(dry_retry: Callable[..., object], model: type[Model], argument: str) -> Any:
    """Read a corrected input. Only a retry can validate it, since `<redacted>` keeps a secret."""
    from jobshape_gen.cli.services import read_inputs

    def validate(data: Any) -> Any:
        if not isinstance(data, dict):
            return model.model_validate(data)
        dry_retry(input=data)
        return data

    limit = model.__schema__.schema.max_input_bytes
    if len(found := read_inputs(validate, [argument], limit)) != 1:
        fail(f"--input should hold one input, and holds {len(found):,}")
    return found[0]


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
        chosen = session.job(option_value("job", job)) if job else None
        known = {each.name: each for each in session.app.callbacks()}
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
        if not as_json:
            mention_other_scopes(session.app, within)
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
        if callback.waiting or callback.retrying:
            say(f"For the events that it has yet to see, {remedy}.")
