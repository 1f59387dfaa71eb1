"""The command that lists the field names of all the jobs."""

from __future__ import annotations

from typing import Annotated, Literal

import typer

from jobshape_gen.cli.schemas import load
from jobshape_gen.cli.term_views import terms_as_json, terms_as_markdown, terms_as_text
from jobshape_gen.cli.terminal import reporting, say
from jobshape_gen.diagnostics import Diagnostic, DiagnosticError
from jobshape_gen.terms.clashes import terms_of
from jobshape_gen.terms.pins import load_pins

commands = typer.Typer()

_VIEWS = {"text": terms_as_text, "markdown": terms_as_markdown, "json": terms_as_json}


@commands.command()
def vocabulary(
    style: Annotated[
        Literal["text", "markdown", "json"],
        typer.Option("--format", help="json has the place of every use."),
    ] = "text",
) -> None:
    """List every field name with its types, its spellings and its jobs. Clashes come first.

    Spellings of one name differ only in case and separators. Objects have the
    same type if they have the same field names, and enums if they have the same
    values. Null, required, bounds and patterns do not count. General names, such
    as id, kind and status, are compared only within one kind of object.

    With --format json, each of "terms" has name, clashes, types, spellings, jobs,
    pin and uses. A use has spelling, type, job, path and place.
    """
    with reporting():
        project = load()
        errors: list[Diagnostic] = []
        load_pins(project, errors)
        if errors:
            raise DiagnosticError(*errors)
        say(_VIEWS[style](terms_of(project.jobs, project.settings.vocabulary)))
