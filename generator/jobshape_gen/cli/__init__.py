"""The `jobshape` command."""

from __future__ import annotations

from importlib.metadata import version
from typing import Annotated

import typer

from jobshape_gen.cli import baselines, migrations, runs, schedules, schemas, serve
from jobshape_gen.cli.terminal import say

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # Its tracebacks can show local variables, and so inputs.
)
app.add_typer(schemas.commands)
app.add_typer(baselines.commands)
app.add_typer(migrations.commands)
app.add_typer(runs.commands)
app.add_typer(serve.commands)
app.add_typer(schedules.commands, name="schedule")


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
