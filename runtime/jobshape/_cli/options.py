"""The options that several commands share."""

from __future__ import annotations

from contextlib import suppress
from datetime import datetime, timedelta
from typing import Annotated

import typer

from jobshape import ALL_SCOPES, Scope
from jobshape._cli.terminal import fail
from jobshape._operate.times import read_duration

DEFAULT_SCOPE_HINT = "This is the default scope. For tenants' runs, add --all-scopes."


def duration(text: str | timedelta) -> timedelta:
    """Parse an option such as `30s` or `2w`. Typer also passes the default, as a timedelta."""
    if (value := text if isinstance(text, timedelta) else read_duration(text)) is None:
        raise typer.BadParameter("write a number and a unit, such as 30s, 15m, 12h, 30d or 2w")
    return value


def moment(text: str) -> datetime:
    """Parse an ISO 8601 time, which must have an offset."""
    with suppress(ValueError):
        if (value := datetime.fromisoformat(text)).tzinfo is not None:
            return value
    raise typer.BadParameter("write a time with its offset, such as 2027-03-01T09:30:00Z")


def scope_of(scope: str, all_scopes: bool) -> Scope:
    """Return the scope that `--scope` and `--all-scopes` select."""
    if scope and all_scopes:
        fail("give --scope or --all-scopes, not both")
    return ALL_SCOPES if all_scopes else scope


OwnApp = Annotated[
    str | None, typer.Option("--app", metavar="MODULE:APP", help="Else the app setting.")
]
AppName = Annotated[
    str | None,
    typer.Option(
        "--app",
        metavar="MODULE:APP",
        help="Else the app setting, else JOBSHAPE_DATABASE_URL, else ./jobshape.db.",
    ),
]
JobName = Annotated[list[str] | None, typer.Option("--job", help="Only this job.")]
OnlyScope = Annotated[str | None, typer.Option(help="Only this scope; else all of them.")]
ScopeName = Annotated[str, typer.Option("--scope", help="The tenant or workspace.")]
AllScopes = Annotated[bool, typer.Option("--all-scopes", help="Look across every scope.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would happen; change nothing.")]
Against = Annotated[
    str | None, typer.Option("--against", metavar="GIT_REF", help="A branch, tag or commit.")
]
