"""The commands that work on schemas and generated files."""

from __future__ import annotations

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from jobshape_gen.baselines.review import review
from jobshape_gen.cli.terminal import count, fail, reporting, say
from jobshape_gen.diagnostics import printable
from jobshape_gen.inputs import check_file
from jobshape_gen.output import Change, apply_changes, find_changes, find_page_changes
from jobshape_gen.packages import generated_temporarily, open_package
from jobshape_gen.project import Project, load_project, render
from jobshape_gen.settings import display_path, find_settings
from jobshape_gen.stamp import is_marker

commands = typer.Typer()


def load() -> Project:
    """Load the project around the current directory, and print its warnings."""
    project = load_project(find_settings())
    for warning in project.warnings:
        say(warning, aside=True)
    return project


@commands.command()
def generate(
    watch: Annotated[
        bool,
        typer.Option(
            "--watch",
            help="Keep running, and generate again whenever you save a schema, the settings, or a "
            "file that an emitter imports or reads.",
        ),
    ] = False,
) -> None:
    """Write the models, tables and API types. If anything fails, write nothing."""
    with reporting():
        if watch:
            from jobshape_gen.cli.watching import generate_on_each_save  # It is slow to load.

            generate_on_each_save(load, _write)
        else:
            _write(load())


def _write(project: Project) -> None:
    summary = write_output(project)
    for each in review(project):
        if each.needs_rewrite:
            say(replace(each.diagnostic, is_warning=True), aside=True)
    say(summary)


def write_output(project: Project) -> str:
    """Bring the generated files up to date, and return a line that says what changed."""
    changes = find_changes(project.settings, render(project))
    apply_changes(changes)
    return f"{count(len(project.jobs), 'job')}: {outcome(changes)}."


def outcome(changes: list[Change]) -> str:
    """Say how many files were written and removed."""
    counted = [change for change in changes if not is_marker(change.path)]
    removed = sum(change.new is None for change in counted)
    text = f"{count(len(counted) - removed, 'file')} written"
    text += f", {removed:,} removed" if removed else ""
    return text if changes else "already up to date"


@commands.command()
def docs(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write the pages.")],
) -> None:
    """Write a Markdown catalogue of the jobs and their shared definitions.

    The pages are README.md, jobs/JOB.md and shared/NAME.md. Pages that an
    earlier run wrote, and that no longer apply, are removed.
    """
    from jobshape_gen.catalogue import emit_catalogue  # Loading it would slow the other commands.

    with reporting():
        project = load()
        changes = find_page_changes(folder, emit_catalogue(project))
        apply_changes(changes)
    say(f"{count(len(project.jobs), 'job')}: {outcome(changes)}.")


@commands.command()
def validate(
    job: Annotated[str, typer.Argument(help="The job's name.")],
    files: Annotated[list[str], typer.Argument(help="JSON or JSON Lines files; - is stdin.")],
) -> None:
    """Validate files of inputs against a job's current schema, and report every error.

    A file holds one JSON object, one JSON array of objects, or JSON Lines. It is
    read as JSON Lines if its first line is a whole object, or if it is named
    .jsonl or .ndjson and is not pretty-printed. The size limit applies to each
    input.
    """
    inputs = invalid = 0
    with reporting():
        project = load_project(find_settings(), only=Path(job).name)
        [described] = project.jobs
        with generated_temporarily(project) as aside:
            models = open_package(aside.root / aside.out)(f"{described.module}.models")
        model = getattr(models, described.input_name)
        limit = model.__schema__.schema.max_input_bytes
        for file in files:
            for _, diagnostics in check_file(model.model_validate, file, limit):
                inputs += 1
                invalid += not all(each.is_warning for each in diagnostics)
                for each in diagnostics:
                    say(each)
    say(f"{count(inputs, 'input')}: {f'{invalid:,} invalid' if invalid else 'valid'}.", aside=True)
    if invalid:
        raise typer.Exit(1)


@commands.command()
def init() -> None:
    """Add an example schema, settings, make targets and a snapshot test to this folder.

    What is already there is kept, and the example is only for a project with no
    schema. In a src/ layout, the generated code goes under src/. The targets are
    generate, check and accept, or jobshape-check and so on if a name may be
    taken.

    It also sets up completion in your editor, has GitHub and GitLab collapse the
    generated files, and has git ignore the queue's default database.
    """
    from jobshape_gen.adopt.scaffold import scaffold  # Loading it would slow the other commands.

    with reporting():
        for step in scaffold(Path.cwd()):
            say(step)
    say("Next: `jobshape generate`, then `jobshape accept`. The test needs pytest and syrupy.")


@commands.command("import")
def import_(
    code: Annotated[
        str | None,
        typer.Argument(
            metavar="[MODULE:NAME]",
            help="A function, task, dataclass, TypedDict or Pydantic model.",
        ),
    ] = None,
    samples: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="Infer the schema from this file instead. Repeatable."),
    ] = None,
    name: Annotated[str | None, typer.Option(help="The job's name; else the code's.")] = None,
    celery: Annotated[
        str | None,
        typer.Option(metavar="MODULE:APP", help="Import every task of this Celery app instead."),
    ] = None,
) -> None:
    """Write a closed schema from Python code or sample inputs, and list what to check in it.

    From code, each field or parameter becomes a property, except self, *args and
    **kwargs. One with no type accepts any value, and one whose default is None
    accepts null. A Decimal, timedelta or time gets an x-type, and a URL gets a
    format, whose edge cases differ from Pydantic's. Validators, regex flags,
    bounds on dates, and defaults that are computed or secret are left out. The
    module can be in the working directory, the project or its src/.

    From samples, the schema accepts every sample, and requires the keys that all
    of them have. An object whose keys look like data, such as ids or dates,
    becomes a map.

    An existing job is never replaced.
    """
    from jobshape_gen.adopt.importing import import_code, import_samples  # It is slow to load.

    with reporting():
        if celery and not (code or samples or name):
            return _import_celery(celery)
        if celery:
            raise typer.BadParameter("--celery takes no MODULE:NAME, --samples or --name")
        if code and not samples:
            path, notes = import_code(find_settings(), code, name)
            summary = 'values that Pydantic would convert, such as "1" for 1.'
            heading = "Not carried over; say these in the schema, or check them in the handler:"
        elif samples and name and not code:
            path, notes = import_samples(find_settings(), samples, name)
            summary = "types that no sample has. Check that no property's name is private data."
            heading = "Check these in the schema:"
        else:
            raise typer.BadParameter("give either MODULE:NAME, or --samples FILE with --name JOB")
    say(f"created {display_path(path)}")
    say(f"It refuses unknown keys, and {summary}")
    if notes:
        say(heading)
    for note in notes:
        say(f"  {printable(note)}")


def _import_celery(reference: str) -> None:
    if find_spec("celery") is None:
        fail("--celery needs Celery; install jobshape in your project's own environment")
    from jobshape_gen.adopt.celery.importing import import_celery

    lines, is_complete = import_celery(find_settings(), reference)
    for line in lines:
        say(printable(line))
    if not is_complete:
        raise typer.Exit(1)
