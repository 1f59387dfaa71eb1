"""The options that several commands share."""

from __future__ import annotations

import re
from datetime import datetime, timedelta
from typing import Annotated

import typer
from jobshape import ALL_SCOPES, Scope

from jobshape_gen.cli.terminal import fail

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def duration(text: str | timedelta) -> timedelta:
    if isinstance(text, timedelta):
        return text
    if not (match := re.fullmatch(r"([0-9]{1,5}(?:\.[0-9]+)?) ?([smhdw])", text.strip())):
        raise typer.BadParameter("write a number and a unit, such as 30s, 15m, 12h, 30d or 2w")
    return timedelta(**{_UNITS[match[2]]: float(match[1])})


def moment(text: str) -> datetime:
    try:
        if (value := datetime.fromisoformat(text)).tzinfo is not None:
            return value
    except ValueError:
        pass
    raise typer.BadParameter("write a time with its offset, such as 2027-03-01T09:30:00Z")


def scope_of(scope: str, all_scopes: bool) -> Scope:
    if scope and all_scopes:
        fail("give --scope or --all-scopes, not both")
    return ALL_SCOPES if all_scopes else scope


OwnApp = Annotated[
    str | None, typer.Option("--app", metavar="MODULE:APP", help="Else the app setting.")
]
Job = Annotated[str, typer.Argument(help="The job's name.")]
AppName = Annotated[
    str | None,
    typer.Option(
        "--app",
        metavar="MODULE:APP",
        help="Else the app setting, else JOBSHAPE_DATABASE_URL, else ./jobshape.db.",
    ),
]
Handles = Annotated[list[str] | None, typer.Argument(help="Or give a filter instead.")]
JobName = Annotated[list[str] | None, typer.Option("--job", help="Only this job.")]
Statuses = Annotated[
    list[str] | None, typer.Option("--status", help="Only this status; repeatable.")
]
Where = Annotated[
    list[str] | None,
    typer.Option("--where", metavar="FIELD=VALUE", help="Only this value of a field; repeatable."),
]
ScopeName = Annotated[str, typer.Option("--scope", help="The tenant or workspace.")]
AllScopes = Annotated[bool, typer.Option("--all-scopes", help="Look across every scope.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would happen; change nothing.")]
Version = Annotated[int | None, typer.Option("--version", help="Only this version of the job.")]
OnlyStranded = Annotated[bool, typer.Option("--stranded", help="Only stranded runs.")]
Against = Annotated[
    str | None, typer.Option("--against", metavar="GIT_REF", help="A branch, tag or commit.")
]
