"""The entry point of the `jobshape` command, which imports only the command that is run."""

from __future__ import annotations

import atexit
import gc
from functools import partial
from importlib import import_module
from importlib.metadata import version
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from jobshape._cli.terminal import say

_OBJECTS_PER_COLLECTION = 200_000
_OBJECTS_PER_COLLECTION_IN_A_PROJECT = 2_000_000

# Each command's module, in the order of `jobshape --help`.
COMMANDS = {
    "generate": "jobshape_gen.cli.schemas",
    "validate": "jobshape_gen.cli.schemas",
    "sample": "jobshape_gen.cli.samples",
    "init": "jobshape_gen.cli.schemas",
    "import": "jobshape_gen.cli.schemas",
    "export": "jobshape_gen.cli.export",
    "docs": "jobshape_gen.cli.schemas",
    "vocabulary": "jobshape_gen.cli.vocabulary",
    "diff": "jobshape_gen.cli.baselines",
    "accept": "jobshape_gen.cli.baselines",
    "check": "jobshape_gen.cli.baselines",
    "migrate": "jobshape._cli.commands.migrations",
    "upgrade": "jobshape._cli.commands.migrations",
    "status": "jobshape._cli.commands.status",
    "worker": "jobshape._cli.commands.worker",
    "enqueue": "jobshape._cli.commands.runs",
    "runs": "jobshape._cli.commands.runs",
    "show": "jobshape._cli.commands.runs",
    "failures": "jobshape._cli.commands.runs",
    "cancel": "jobshape._cli.commands.runs",
    "retry": "jobshape._cli.commands.runs",
    "dismiss": "jobshape._cli.commands.runs",
    "pause": "jobshape._cli.commands.runs",
    "resume": "jobshape._cli.commands.runs",
    "prune": "jobshape._cli.commands.runs",
    "serve": "jobshape._cli.commands.serve",
    "schedule": "jobshape._cli.commands.schedules",
    "callbacks": "jobshape._cli.commands.callbacks",
}


class _LazyGroup(TyperGroup):
    """Imports a command on first use, so that a worker never loads the generator."""

    def __init__(self, **options: Any):
        # Typer reads these names for the help, and to suggest one for a misspelled command.
        options["commands"] = dict.fromkeys(COMMANDS)
        super().__init__(**options)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in COMMANDS:
            _collect_garbage_seldom(ctx, args[0])  # Importing the command gains from this too.
        return super().resolve_command(ctx, args)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            return None
        group = typer.main.get_group(import_module(COMMANDS[cmd_name]).commands)
        return group if group.name == cmd_name else group.commands[cmd_name]


def _collect_garbage_seldom(context: typer.Context, command: str) -> None:
    """Spare a short command the collections that would only slow it, since it keeps what it builds.

    A command that loads every job keeps the most, so it also skips the collection at exit.
    """
    if command in ("serve", "worker"):
        return
    context.call_on_close(partial(_collect_garbage_as_usual, gc.get_threshold()))
    if command == "migrate" or COMMANDS[command].startswith("jobshape_gen."):
        gc.set_threshold(_OBJECTS_PER_COLLECTION_IN_A_PROJECT)
        atexit.register(gc.freeze)
    else:
        gc.set_threshold(_OBJECTS_PER_COLLECTION)


def _collect_garbage_as_usual(thresholds: tuple[int, int, int]) -> None:
    # This makes every object old. Otherwise the lower threshold would have them all examined now.
    gc.freeze()
    gc.unfreeze()
    gc.set_threshold(*thresholds)


app = typer.Typer(
    cls=_LazyGroup,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # Typer's tracebacks can show local variables, and so inputs.
)


def _print_version(wanted: bool) -> None:
    if wanted:
        say(f"jobshape {version('jobshape')}")
        raise typer.Exit


@app.callback()
def main(
    show_version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Background jobs from one JSON Schema each: exact models, tables and types, and a worker."""
