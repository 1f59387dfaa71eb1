"""The commands that compare schemas with their baselines: diff, accept and check."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from jobshape.codegen import generated_jobs, import_app, unhandled_jobs, upgrade_steps
from typer.core import TyperCommand

from jobshape_gen.baselines.branches import check_against
from jobshape_gen.baselines.bumping import bumped_files, versions_needed
from jobshape_gen.baselines.edits import replacing
from jobshape_gen.baselines.files import KEYWORD, load_baselines, read_baseline
from jobshape_gen.baselines.git import checked_out, unstaged_files
from jobshape_gen.baselines.merging import resolving_conflicts
from jobshape_gen.baselines.review import changes_to_accept, review
from jobshape_gen.cli.schemas import load, write_output
from jobshape_gen.cli.terminal import Against, count, fail, reporting, say
from jobshape_gen.describe.job import describe
from jobshape_gen.description import JobDescription
from jobshape_gen.diagnostics import Diagnostic, DiagnosticError, printable
from jobshape_gen.load.documents import read_document
from jobshape_gen.load.sources import load_file
from jobshape_gen.names import job_name
from jobshape_gen.output import Change, apply_changes, find_changes
from jobshape_gen.project import Project, jobs_at, load_project, render
from jobshape_gen.settings import Settings, display_path, find_settings
from jobshape_gen.terms.pin_checks import check_pins

commands = typer.Typer()

_SHORT_DIFF = 15  # A diff of this many lines leaves room on the screen for the errors above it.


@commands.command()
def diff(
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="[OLD NEW]", help="Two schema files instead.")
    ] = None,
    reference: Against = None,
    style: Annotated[
        Literal["text", "markdown", "json"],
        typer.Option("--format", help="markdown is for a pull request."),
    ] = "text",
) -> None:
    """Show how schema changes affect stored inputs. Exit 1 if a needed version bump is missing.

    Each schema is compared with its baseline, and is compatible, breaking or
    unknown. Changes are listed by cause: a shared definition or a job's own file.
    In a path, [] is any item, .* is any undeclared property, and x-job.result is
    the result. Secrets that a schema spells out are shown as <redacted>.

    With --format json, "jobs" has an object for each job; for two files, that
    object is the whole output. Its keys are job, old_version, new_version,
    verdict, witness, reason, needs_version, lacks_version and these:

      subject  "result" if results have the worse verdict, and otherwise "input"
      readers  the verdict, witness and reason for older readers of results
      changes  each one's path, message, affects, needs_version, place, and
               shared definition or null

    "clashes" has each new clash's name, its clash ("type" or "spelling"), the new
    uses and one existing use.
    """
    # Loading these would slow the other commands.
    from jobshape_gen.cli import diff_views
    from jobshape_gen.terms.clashes import new_clashes

    if files and (len(files) != 2 or reference):
        raise typer.BadParameter("give two files, or --against, or neither")
    with reporting():
        if files:
            name = job_name(files[1].name) or "job"
            old, new = ({name: _describe_file(name, path)} for path in files)
            pins: Mapping[str, str] = {}
        else:
            project = load()
            if reference is None:
                nearest = filter(None, map(project.baseline_of, project.jobs))
                before: Sequence[JobDescription] = [*project.baselines, *nearest]
            else:
                before = jobs_at(project.settings, reference)
            old, new = ({job.name: job for job in each} for each in (before, project.jobs))
            pins = project.settings.vocabulary
        diffs = [diff_views.Diff.of(old.get(name), new.get(name)) for name in sorted(old | new)]
        clashes = list(new_clashes(old.values(), new.values(), pins))
    if style == "json":
        say(diff_views.as_json(diffs, clashes, is_single=bool(files)))
    else:
        say((diff_views.as_text if style == "text" else diff_views.as_markdown)(diffs, clashes))
    if any(each.lacks_version for each in diffs):
        raise typer.Exit(1)


def _describe_file(name: str, path: Path) -> JobDescription:
    """Describe a single schema or baseline file as the job `name`."""
    settings, diagnostics = Settings(Path.cwd(), draft=find_settings().draft), list[Diagnostic]()
    content = read_document(path.absolute()).value
    if isinstance(content, dict) and KEYWORD in content:
        return describe(replace(read_baseline(path, settings), name=name), [])
    try:
        job = describe(load_file(name, path, settings, diagnostics), diagnostics)
    except DiagnosticError as error:
        raise DiagnosticError(*diagnostics, *error.diagnostics) from None
    if not all(each.is_warning for each in diagnostics):
        raise DiagnosticError(*diagnostics)
    return job


@commands.command()
def accept(
    rewrite: Annotated[
        bool,
        typer.Option(
            "--rewrite",
            help="Replace the baseline of a version that was never deployed, and remove those of "
            "later versions.",
        ),
    ] = False,
    bump: Annotated[
        bool, typer.Option("--bump", help="Raise x-job.version in each job that needs it.")
    ] = False,
    generate: Annotated[
        bool, typer.Option("--generate", help="Then do what `jobshape generate` does.")
    ] = False,
) -> None:
    """Update the baselines to match the schemas. If any job needs a new version, update none.

    After a merge or a rebase, this also resolves git's conflicts in the baselines.
    """
    if bump and rewrite:
        raise typer.BadParameter("give either --bump or --rewrite")
    with reporting(), ExitStack() as edits:
        resolved = edits.enter_context(resolving_conflicts(find_settings()))
        project = load()
        versions = versions_needed(project) if bump else {}
        if versions:
            edits.enter_context(replacing(bumped_files(project.settings, versions)))
            project = load_project(project.settings)
        changes = changes_to_accept(project, rewrite=rewrite)
        apply_changes(changes)
    for path in resolved:
        say(f"resolved {printable(display_path(path))}")
    for name, version in versions.items():
        say(f"raised {name} to version {version}")
    for change in changes:
        verb = "removed" if change.new is None else "created" if change.old is None else "updated"
        say(f"{verb} {printable(display_path(change.path))}")
    if not (changes or resolved):
        say("The baselines are already up to date.")
    if generate:
        with reporting():
            # The built-in outputs are the same before and after a plain `accept`. That is not
            # certain of `--rewrite`, and a team's emitter may read the baselines themselves.
            if changes and (rewrite or project.settings.emitters):
                project = load_project(project.settings)
            say(write_output(project))


class _WithBareApp(TyperCommand):
    """A command whose `--app` option may have no value, which selects the App in the settings."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        pairs = zip(args, [*args[1:], "-"], strict=False)
        given = ["--app=" if a == "--app" and b.startswith("-") else a for a, b in pairs]
        return super().parse_args(ctx, given)


@commands.command(cls=_WithBareApp)
def check(
    reference: Against = None,
    app: Annotated[
        str | None,
        typer.Option(
            "--app",
            metavar="[MODULE:APP]",
            help="Also check this App's upgrade steps. With no value, use the app setting.",
        ),
    ] = None,
    staged: Annotated[
        bool,
        typer.Option(
            "--staged",
            envvar="PRE_COMMIT",
            help="Also require the settings, schemas, baselines and output to be staged in git.",
        ),
    ] = False,
) -> None:
    """Exit 1 if the output is stale, or a schema departs from its baseline or a pinned term.

    It writes nothing. It also fails if a job was removed or its version went
    down. A job that has no baseline yet passes, and line endings do not count.

    With --against, your baselines must also build on those at that reference.
    """
    with reporting():
        project = load()
        files = render(project)
        changes = find_changes(project.settings, files)
        diagnostics = [each.diagnostic for each in review(project)] + check_pins(project)
        if staged:
            diagnostics += unstaged_files(project.settings, files, project.jobs)
        if reference is not None:
            diagnostics += check_against(
                project, _baselines_at(project.settings, reference), reference
            )
        # The App imports the generated files, so they must be up to date.
        if app is not None and not changes:
            diagnostics += dict.fromkeys(_check_app(project, app))
    for each in diagnostics:
        say(each, aside=True)
    if changes:
        _print_stale(changes)
    if changes or not all(each.is_warning for each in diagnostics):
        raise typer.Exit(1)
    say(f"{count(len(project.jobs), 'job')}: up to date.")


def _print_stale(changes: list[Change]) -> None:
    """Say what to run, and then print the diff. A terminal gets only the start of a long diff."""
    remedy = f"{count(len(changes), 'file')} out of date; run `jobshape generate`."
    say(remedy, aside=True)
    # The models go first, since they show a change of the schema most plainly.
    ordered = sorted(changes, key=lambda change: change.path.name != "models.py")
    lines = "".join(change.diff() for change in ordered).expandtabs().splitlines()
    is_long = len(lines) > _SHORT_DIFF
    if is_long and sys.stdout.isatty():
        rest = count(len(lines) - _SHORT_DIFF, "more line")
        lines[_SHORT_DIFF:] = [f"For {rest}, run `jobshape check | less`."]
    say("\n".join(map(printable, lines)))
    if is_long:  # A long log is read from its end.
        sys.stdout.flush()
        say(remedy, aside=True)


def _baselines_at(settings: Settings, reference: str) -> list[JobDescription]:
    with checked_out(settings, reference) as there:
        diagnostics: list[Diagnostic] = []
        baselines = load_baselines(there, diagnostics)
        if diagnostics:
            raise DiagnosticError(*diagnostics)
    return baselines


def _check_app(project: Project, given: str) -> Iterator[Diagnostic]:
    """Try the App's upgrade steps, and name the jobs that it leaves to another service."""
    from jobshape_gen.baselines.upgrade_steps import check_steps  # It is slow to load.

    settings = project.settings
    if not (reference := given or settings.app):
        fail("name the App with --app module:app, or set app in [tool.jobshape]")
    if "python" not in settings.outputs:
        remedy = 'add "python" to `outputs`, and run `jobshape generate`'
        raise DiagnosticError(settings.error(f"--app needs the jobs' code; {remedy}", "outputs"))
    app, jobs = import_app(settings, reference), generated_jobs(settings)
    if names := [name for name in unhandled_jobs(app) if name in jobs]:
        say(f"{reference} has no handler for {', '.join(names)}.")
    for job in project.jobs:
        yield from check_steps(job, jobs[job.name], upgrade_steps(app))
