"""The commands that list, plan, run, pause and resume schedules."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated

import typer

from jobshape import ALL_SCOPES, Schedule
from jobshape._cli import views
from jobshape._cli.diagnostics import printable
from jobshape._cli.options import AsJson, OwnApp
from jobshape._cli.session import open_session
from jobshape._cli.terminal import say
from jobshape._operate.operations import SCHEDULE_OPTIONS

commands = typer.Typer(
    name="schedule", no_args_is_help=True, help="List, plan, run, pause and resume schedules."
)

_TIMES_SHOWN = 24
Name = Annotated[str, typer.Argument(help="The schedule's name.")]


def _state(schedule: Schedule) -> str:
    if schedule.retired is not None:
        return f"retired: {schedule.retired}"
    return "paused" if schedule.paused else "live"


def _local(schedule: Schedule, moment: datetime | None) -> str | None:
    return f"{moment.astimezone(schedule.timezone):%Y-%m-%d %H:%M:%S %Z}" if moment else None


def _last_run(schedule: Schedule) -> str | None:
    return schedule.last_handle and f"{schedule.last_status} {schedule.last_handle[-8:]}"


@commands.command("list")
def list_(app: OwnApp = None, as_json: AsJson = False) -> None:
    """Show each schedule's next fire and last run in its own time zone, and how its runs ended."""
    with open_session(app, "own app") as session:
        schedules = session.app.schedules(scope=ALL_SCOPES)
    if as_json:
        return views.print_json(schedules)
    if not schedules:
        return say("This App has no schedules.")

    def counts(each: Schedule) -> str | None:
        numbers = [*each.runs.items(), ("skipped", each.skipped), ("in error", each.errors)]
        return ", ".join(f"{n:,} {name}" for name, n in numbers if n) or None

    views.print_table(
        ("schedule", "job", "cadence", "next", "last", "last run", "runs", "state"),
        (
            (
                s.name,
                s.job,
                s.cadence,
                _local(s, s.next_fire),
                _local(s, s.last_created_at),
                _last_run(s),
                counts(s),
                _state(s),
            )
            for s in schedules
        ),
    )
    for each in schedules:
        if each.last_tick and each.last_tick.reason:
            say(printable(f"{each.name} made no run at its last tick: {each.last_tick.reason}"))


@commands.command()
def plan(
    date: Annotated[
        datetime | None,
        typer.Option(formats=["%Y-%m-%d"], help="In each schedule's time zone; else today in UTC."),
    ] = None,
    app: OwnApp = None,
    as_json: AsJson = False,
) -> None:
    """Show what is due on a day."""
    day = (date or datetime.now(UTC)).date()
    with open_session(app, "own app") as session:
        times = session.app.plan(day, scope=ALL_SCOPES)
        paused = {each.name for each in session.app.schedules(scope=ALL_SCOPES) if each.paused}
    due = {name: moments for name, moments in times.items() if moments and name not in paused}
    if as_json:
        return views.print_json(due)
    if due:
        rows = ((name, f"{len(moments):,}", _times(moments)) for name, moments in due.items())
        views.print_table(("schedule", "ticks", f"on {day}"), rows)
    else:
        say(f"Nothing is due on {day}.")
    if paused:
        say(printable(f"Paused: {', '.join(sorted(paused))}."), aside=True)


def _times(moments: Sequence[datetime]) -> str:
    def clock(moment: datetime) -> str:
        return moment.strftime("%H:%M:%S %Z" if moment.second else "%H:%M %Z")

    if len(moments) > _TIMES_SHOWN:
        return f"{', '.join(map(clock, moments[:3]))}, ..., {clock(moments[-1])}"
    return ", ".join(map(clock, moments))


def _flag(name: str) -> object:
    return typer.Option(f"--{name.replace('_', '-')}", help=SCHEDULE_OPTIONS[name])


@commands.command()
def run(
    name: Name,
    app: OwnApp = None,
    backfill: Annotated[bool, _flag("backfill")] = False,
    force_full: Annotated[bool, _flag("force_full")] = False,
    dry_run: Annotated[bool, _flag("dry_run")] = False,
    as_json: AsJson = False,
) -> None:
    """Enqueue a schedule's input now. A worker runs it."""
    with open_session(app, "own app") as session:
        enqueued = session.app.trigger(
            name, backfill=backfill, force_full=force_full, dry_run=dry_run
        )
    if not (enqueued or as_json):
        return say(printable(f"{name} made no run: it has no input or no targets now."))
    (views.print_json if as_json else views.print_enqueued)(enqueued)


@commands.command()
def pause(name: Name, app: OwnApp = None) -> None:
    """Fire a schedule no more, on any worker, until it is resumed."""
    with open_session(app, "own app") as session:
        session.app.pause_schedule(name)
    say(f"Paused {name}.")


@commands.command()
def resume(name: Name, app: OwnApp = None) -> None:
    """Go on from a schedule's next tick."""
    with open_session(app, "own app") as session:
        session.app.resume_schedule(name)
        [schedule] = (each for each in session.app.schedules(scope=ALL_SCOPES) if each.name == name)
    still = "" if schedule.retired is None else f" It is still {printable(_state(schedule))}"
    say(f"Resumed {name}.{still}")
