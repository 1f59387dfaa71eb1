"""The command that summarizes a database."""

import typer

from jobshape import ALL_SCOPES
from jobshape._cli import views
from jobshape._cli.options import AppName, AsJson, OnlyScope
from jobshape._cli.session import open_session
from jobshape._cli.terminal import count, say

commands = typer.Typer()


@commands.command()
def status(app: AppName = None, scope: OnlyScope = None, as_json: AsJson = False) -> None:
    """Count runs by job, version and status. Show what is stranded, behind or hung."""
    with open_session(app) as session:
        summary = session.app.summary(scope=ALL_SCOPES if scope is None else scope)
    if as_json:
        return views.print_json(summary)
    if summary.tallies:
        rows = ((each.job, each.version, each.status, f"{each.runs:,}") for each in summary.tallies)
        views.print_table(("job", "version", "status", "runs"), rows)
    else:
        say("No runs.")
    views.print_stranded(summary.stranded)
    if behind := [each for each in summary.callbacks if each.waiting or each.failed]:
        say("")
        views.print_callbacks(behind)
    if summary.abandoned_threads:
        say(
            f"\n{count(summary.abandoned_threads, 'abandoned thread')} still running after a "
            "timeout; the workers' logs say which. Restart a worker to end its threads."
        )
