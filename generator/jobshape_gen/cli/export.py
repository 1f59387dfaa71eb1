"""The command that exports the jobs' models and types as a package."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from jobshape_gen.cli.schemas import load, outcome
from jobshape_gen.cli.terminal import count, fail, reporting, say
from jobshape_gen.export.folder import find_export_changes
from jobshape_gen.export.package import Package, default_version
from jobshape_gen.export.render import render_export
from jobshape_gen.output import apply_changes

commands = typer.Typer()


@commands.command()
def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write the package.")],
    name: Annotated[str, typer.Option(help="The Python package's name, such as acme_jobs.")],
    types_only: Annotated[
        bool, typer.Option("--types-only", help="Write TypedDicts, which need no Pydantic.")
    ] = False,
    version: Annotated[
        str | None,
        typer.Option(help="Such as 1.4.0 or 1.4.0-rc.1. Defaults to the project's, or else 0.1.0."),
    ] = None,
    npm_name: Annotated[
        str | None, typer.Option(help="The npm package's name. Defaults to --name with hyphens.")
    ] = None,
) -> None:
    """Write the models and types as a package for pip and npm that does not need jobshape."""
    if types_only and find_spec("datamodel_code_generator") is None:
        fail(
            "--types-only needs datamodel-code-generator; run `pip install 'jobshape[types-only]'`"
        )
    with reporting():
        project = load()
        try:
            package = Package(
                name=name,
                npm_name=npm_name or name.replace("_", "-"),
                version=version or default_version(project.settings),
                types_only=types_only,
            )
        except ValueError as error:
            fail(str(error))
        changes = find_export_changes(folder, render_export(project, package))
        apply_changes(changes)
    jobs = count(len(project.jobs), "job")
    say(f"{name} {package.version}, {jobs}: {outcome(changes)}.")
