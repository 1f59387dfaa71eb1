"""The commands that work on schemas and generated files."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from jobshape_gen.adopt.pydantic_schema import import_model
from jobshape_gen.adopt.scaffold import scaffold
from jobshape_gen.baselines.review import review
from jobshape_gen.cli.terminal import count, reporting, say
from jobshape_gen.diagnostics import printable
from jobshape_gen.inputs import check_file
from jobshape_gen.output import apply_changes, find_changes
from jobshape_gen.packages import generated_aside, open_package
from jobshape_gen.project import Project, load_project, render
from jobshape_gen.settings import find_settings, shown

commands = typer.Typer()


def load() -> Project:
    project = load_project(find_settings())
    for warning in project.warnings:
        say(warning, aside=True)
    return project


@commands.command()
def generate() -> None:
    """Write the models, tables and API types: all of them, or nothing."""
    with reporting():
        project = load()
        changes = find_changes(project.settings, render(project))
        apply_changes(changes)
        unsafe = [each for each in review(project) if each.needs_rewrite]
    for each in unsafe:
        say(replace(each.diagnostic, is_warning=True), aside=True)
    removed = sum(change.new is None for change in changes)
    outcome = f"{count(len(changes) - removed, 'file')} written"
    outcome += f", {removed:,} removed" if removed else ""
    say(f"{count(len(project.jobs), 'job')}: {outcome if changes else 'already up to date'}.")


@commands.command()
def validate(
    job: Annotated[str, typer.Argument(help="The job's name.")],
    files: Annotated[list[str], typer.Argument(help="JSON or JSON Lines files; - is stdin.")],
) -> None:
    """Report each fault in files of inputs, by the schema as it is now."""
    inputs = invalid = 0
    with reporting():
        project = load_project(find_settings(), only=Path(job).name)
        [chosen] = project.jobs
        with generated_aside(project) as aside:
            models = open_package(aside.root / aside.out)(f"{chosen.module}.models")
        for file in files:
            for _, found in check_file(getattr(models, chosen.input_name), file):
                inputs += 1
                invalid += not all(each.is_warning for each in found)
                for each in found:
                    say(each)
    say(f"{count(inputs, 'input')}: {f'{invalid:,} invalid' if invalid else 'valid'}.", aside=True)
    if invalid:
        raise typer.Exit(1)


@commands.command()
def init() -> None:
    """Add an example schema, settings, make targets and a snapshot test to this folder."""
    with reporting():
        for step in scaffold(Path.cwd()):
            say(step)
    say("Next: `jobshape generate`, then `jobshape accept`. The test needs pytest and syrupy.")


@commands.command("import")
def import_(
    model: Annotated[
        str, typer.Argument(metavar="MODULE:MODEL", help="Such as acme.mail:SendMail.")
    ],
    name: Annotated[str | None, typer.Option(help="The job's name; else the model's.")] = None,
) -> None:
    """Write a closed schema from a Pydantic model, and list what it could not carry over."""
    with reporting():
        path, losses = import_model(find_settings(), model, name)
    say(f"created {shown(path)}")
    say('It refuses unknown keys, and values that Pydantic would convert, such as "1" for 1.')
    if losses:
        say("Not carried over; say these in the schema, or check them in the handler:")
    for loss in losses:
        say(f"  {printable(loss)}")
