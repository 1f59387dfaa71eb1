"""The two steps of generation: load a project, then render it as a map from path to text."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePosixPath

from jobshape_gen.baselines.describing import by_name, describe_all, nearest
from jobshape_gen.baselines.files import read_baselines
from jobshape_gen.baselines.git import checked_out
from jobshape_gen.compare import compare
from jobshape_gen.describe.secrets import with_secrets_of
from jobshape_gen.describe.shared.library import Library
from jobshape_gen.describe.upgrades.history import with_derived_upgrades
from jobshape_gen.description import JobDescription, SharedDescription
from jobshape_gen.diagnostics import Diagnostic, DiagnosticError
from jobshape_gen.emit.outputs import BUILT_IN
from jobshape_gen.load.job_files import job_files
from jobshape_gen.load.sources import load_sources
from jobshape_gen.plugins import run_emitters
from jobshape_gen.settings import Settings


@dataclass(frozen=True)
class Project:
    """The description of a whole project, which is all that an emitter reads.

    Attributes:
        settings: The project's root folder and its `[tool.jobshape]` settings.
        jobs: The current version of each job, in an order that is the same on every machine.
        shared: The definitions that jobs take from files other than their own.
        baselines: The accepted versions, by job name and then by version. `jobshape accept`
            changes these, so output should use each job's `older` instead.
        warnings: The warnings about the schema files.
    """

    settings: Settings
    jobs: tuple[JobDescription, ...]
    shared: SharedDescription
    baselines: tuple[JobDescription, ...]
    warnings: tuple[Diagnostic, ...]

    def baseline_of(self, job: JobDescription) -> JobDescription | None:
        """Return the baseline of the job's own version, or else its latest baseline, or None."""
        return nearest(self._baselines_by_job.get(job.name, ()), job.version)

    @cached_property
    def _baselines_by_job(self) -> dict[str, list[JobDescription]]:
        return by_name(self.baselines)


def load_project(settings: Settings, only: str | None = None) -> Project:
    """Load and describe the project's jobs and baselines.

    Args:
        settings: The project's settings.
        only: The name of the one job to load, or None for all of them.

    Raises:
        DiagnosticError: A file has an error. The exception lists every error and warning.
    """
    diagnostics: list[Diagnostic] = []
    stored = read_baselines(settings, diagnostics)
    sources = list(load_sources(settings, diagnostics, only))
    latest = {each.name: each for each in stored}.values()
    uses = (
        use for job in latest for each in (job, job.result) if each for use in each.shared.values()
    )
    library = Library(sources, settings.root / settings.schema, uses)
    diagnostics += library.warnings
    jobs, accepted = describe_all(sources, stored, library, diagnostics)
    if not all(each.is_warning for each in diagnostics):
        raise DiagnosticError(*diagnostics)
    derived, baselines = with_derived_upgrades(
        jobs, accepted, diagnostics, is_whole_project=only is None
    )
    if not all(each.is_warning for each in diagnostics):
        raise DiagnosticError(*diagnostics)
    by_job = by_name(baselines)
    described = tuple(_with_baselines(job, by_job.get(job.name, [])) for job in derived)
    return Project(
        settings, described, library.description, baselines, tuple(sorted(set(diagnostics)))
    )


def jobs_at(settings: Settings, reference: str) -> tuple[JobDescription, ...]:
    """Load the project's jobs as they are at a git reference."""
    with checked_out(settings, reference) as there:
        return load_project(there).jobs if job_files(there) else ()


def _with_baselines(job: JobDescription, own: list[JobDescription]) -> JobDescription:
    """Add a job's older versions and the digests of its earlier revisions, from its baselines.

    The result is the same before and after `jobshape accept`. Earlier digests are added only if the
    job is proved to accept the inputs of those revisions.
    """
    older = [each for each in own if each.version < job.version]
    for index, each in enumerate(older):
        versions = (*older[index + 1 :], job)
        later, renames = [v.input for v in versions], [r for v in versions for r in v.renames]
        older[index] = replace(each, input=with_secrets_of(later, each.input, renames))
        if each.result:
            later = [v.result.holder for v in versions if v.result]
            renames = [r for v in versions for r in v.result_upgrade.renames]
            holder = with_secrets_of(later, each.result.holder, renames)
            older[index] = replace(older[index], result=replace(each.result, holder=holder))
    job = replace(job, older=tuple(older))
    for accepted in (each for each in own if each.version == job.version):
        if accepted.digests[-1:] == job.digests:
            return replace(job, digests=accepted.digests)
        if job.unaccepted[0].rules:
            break
        if not compare(accepted, replace(job, result=accepted.result)).needs_version:
            return replace(job, digests=accepted.digests + job.digests)
    return job


def render(project: Project) -> dict[PurePosixPath, str]:
    """Return the text of every generated file, by its path from the project's root.

    Raises:
        DiagnosticError: One of the team's own emitters failed.
    """
    settings = project.settings
    files, outputs = {}, {}
    for name in settings.outputs:
        for path, text in BUILT_IN[name](project).items():
            files[at := settings.out / path], outputs[at] = text, name
    return files | run_emitters(project, outputs) if settings.emitters else files
