"""The `jobshape` command."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from jobshape_gen.adopt.pydantic_schema import import_model
from jobshape_gen.adopt.scaffold import scaffold
from jobshape_gen.diagnostics import Refused, printable, refuse
from jobshape_gen.inputs import check_file
from jobshape_gen.output import apply_changes, find_changes
from jobshape_gen.packages import generated_aside, open_package
from jobshape_gen.project import Project, load_project, render
from jobshape_gen.settings import find_settings, shown

app = typer.Typer(
    help="One JSON Schema for each job gives exact models, SQL tables and API types.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # Its tracebacks can show local variables, and so inputs.
)


def _say(text: object, *, aside: bool = False) -> None:
    stream = sys.stderr if aside else sys.stdout
    encoding = stream.encoding or "utf-8"
    print(str(text).encode(encoding, "backslashreplace").decode(encoding), file=stream)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


@contextmanager
def _reporting() -> Iterator[None]:
    try:
        yield
    except Refused as refused:
        _say(refused, aside=True)
        raise typer.Exit(1) from None
    except OSError as error:
        _say(refuse(error.filename or "jobshape", error.strerror or str(error)), aside=True)
        raise typer.Exit(1) from None


def _load() -> Project:
    project = load_project(find_settings())
    for warning in project.warnings:
        _say(warning, aside=True)
    return project


@app.command()
def generate() -> None:
    """Write the models, tables and API types: all of them, or nothing."""
    with _reporting():
        project = _load()
        changes = find_changes(project.settings, render(project))
        apply_changes(changes)
    removed = sum(change.new is None for change in changes)
    outcome = f"{_count(len(changes) - removed, 'file')} written" + f", {removed:,} removed" * bool(
        removed
    )
    _say(f"{_count(len(project.jobs), 'job')}: {outcome if changes else 'already up to date'}.")


@app.command()
def check() -> None:
    """Exit 1 with a diff if the output is stale, edited by hand or orphaned. Writes nothing."""
    with _reporting():
        project = _load()
        changes = find_changes(project.settings, render(project))
    for change in changes:
        _say("\n".join(map(printable, change.diff().expandtabs().splitlines())))
    if changes:
        _say(f"{_count(len(changes), 'file')} out of date; run `jobshape generate`.", aside=True)
        raise typer.Exit(1)
    _say(f"{_count(len(project.jobs), 'job')}: up to date.")


@app.command()
def validate(
    job: Annotated[str, typer.Argument(help="The job's name.")],
    files: Annotated[list[str], typer.Argument(help="JSON or JSON Lines files; - is stdin.")],
) -> None:
    """Report each fault in files of inputs, by the schema as it is now."""
    inputs = invalid = 0
    with _reporting():
        project = load_project(find_settings(), only=Path(job).name)
        [chosen] = project.jobs
        with generated_aside(project) as aside:
            models = open_package(aside.root / aside.out)(f"{chosen.module}.models")
        for file in files:
            for found in check_file(getattr(models, chosen.input_name), file):
                inputs += 1
                invalid += not all(each.is_warning for each in found)
                for each in found:
                    _say(each)
    _say(
        f"{_count(inputs, 'input')}: {f'{invalid:,} invalid' if invalid else 'valid'}.", aside=True
    )
    if invalid:
        raise typer.Exit(1)


@app.command()
def init() -> None:
    """Add an example schema, settings, make targets and a snapshot test to this folder."""
    with _reporting():
        for step in scaffold(Path.cwd()):
            _say(step)
    _say("Next: `jobshape generate`. The test needs pytest and syrupy.")


@app.command("import")
def import_(
    model: Annotated[str, typer.Argument(metavar="MODULE:MODEL")],
    name: Annotated[str | None, typer.Option(help="The job's name; else the model's.")] = None,
) -> None:
    """Write a closed schema from a Pydantic model, and list what it could not carry over."""
    with _reporting():
        path, losses = import_model(find_settings(), model, name)
    _say(f"created {shown(path)}")
    _say('It refuses unknown keys, and values that Pydantic would convert, such as "1" for 1.')
    if losses:
        _say("Not carried over; say these in the schema, or check them in the handler:")
    for loss in losses:
        _say(f"  {printable(loss)}")
