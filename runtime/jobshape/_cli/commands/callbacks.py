"""The commands that list callbacks, and deal with the events on which they have failed."""

from typing import Annotated

import typer

from jobshape import ALL_SCOPES
from jobshape._cli import views
from jobshape._cli.options import AppName, AsJson, OnlyScope
from jobshape._cli.session import open_session
from jobshape._cli.terminal import count, say

commands = typer.Typer(
    name="callbacks",
    no_args_is_help=True,
    help="List callbacks, and retry, replay or discard the events that they fail on.",
)

Name = Annotated[str, typer.Argument(help="The callback's name.")]


@commands.command("list")
def list_(app: AppName = None, as_json: AsJson = False) -> None:
    """Count each callback's waiting, retrying and failed events, and show its last error."""
    with open_session(app) as session:
        callbacks = session.app.callbacks()
    if as_json:
        return views.print_json(callbacks)
    if not callbacks:
        return say("No callbacks.")
    views.print_callbacks(callbacks)


@commands.command("try-now")
def try_now(name: Name, app: AppName = None, scope: OnlyScope = None) -> None:
    """Have workers try a callback's retrying events now, instead of after their backoff."""
    with open_session(app) as session:
        number = session.app.try_callback_now(name, scope=ALL_SCOPES if scope is None else scope)
    say(f"Made {count(number, 'retrying event')} due now.")


@commands.command()
def replay(name: Name, app: AppName = None, scope: OnlyScope = None) -> None:
    """Have workers try a callback's failed events again, for up to another day."""
    with open_session(app) as session:
        number = session.app.replay_callback(name, scope=ALL_SCOPES if scope is None else scope)
    say(f"Queued {count(number, 'failed event')} for replay.")


@commands.command()
def discard(name: Name, app: AppName = None, scope: OnlyScope = None) -> None:
    """Drop a callback's failed events, so that their runs can be pruned."""
    with open_session(app) as session:
        within = ALL_SCOPES if scope is None else scope
        number = session.app.discard_callback_failures(name, scope=within)
    say(f"Discarded {count(number, 'failed event')}.")
