"""Compares each schema with its baseline, and works out what `jobshape accept` would write."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from jobshape_gen.baselines.files import content_of, path_of, text_of
from jobshape_gen.compare import compare
from jobshape_gen.description import JobDescription
from jobshape_gen.diagnostics import Diagnostic, DiagnosticError, quote
from jobshape_gen.output import Change
from jobshape_gen.project import Project
from jobshape_gen.settings import display_path


@dataclass(frozen=True)
class Finding:
    """One way in which a baseline file is missing or out of date.

    Attributes:
        job: The job that `accept` writes to `path`, or None if `accept` deletes the file.
        needs_rewrite: Whether the change is unsafe, so that a plain `accept` rejects it.
    """

    path: Path
    message: str
    job: JobDescription | None = None
    is_warning: bool = False
    needs_rewrite: bool = False

    @property
    def diagnostic(self) -> Diagnostic:
        return Diagnostic(display_path(self.path), 1, 1, self.message, self.is_warning)


def review(project: Project) -> Iterator[Finding]:
    """Yield a finding for each baseline that does not match the project's schemas."""
    settings, jobs = project.settings, {job.name: job for job in project.jobs}
    for each in project.baselines:
        path, job = path_of(settings, each), jobs.get(each.name)
        if job is None:
            remedy = "restore its schema or, once `jobshape status` shows no runs, delete this file"
            yield Finding(path, f"the job {each.name} was removed; {remedy}", needs_rewrite=True)
        elif each.version > job.version:
            message = f"the version of {job.name} went down from {each.version} to {job.version}"
            remedy = f"to undo a change, make it version {each.version + 1}; {_IF_UNDEPLOYED}"
            yield Finding(path, f"{message}; {remedy}", needs_rewrite=True)
    for job in project.jobs:
        path, accepted = path_of(settings, job), project.baseline_of(job)
        if accepted is None or accepted.version != job.version:
            what = f"version {job.version} of {job.name}" if accepted else job.name
            message = f"{what} has no baseline yet; run `jobshape accept`"
            yield Finding(path, message, job, is_warning=accepted is None)
        elif job.declares_new_version:
            message = f"{job.name} needs a new version, since {_declared_change(job)}"
            remedy = f"set x-job.version to {job.version + 1}; {_IF_UNDEPLOYED}"
            yield Finding(path, f"{message}; {remedy}", job, needs_rewrite=True)
        elif accepted.digests[-1] not in job.digests or breaks_results(accepted, job):
            remedy = f"set x-job.version to {job.version + 1}"
            if accepted.digests[-1] not in job.digests:
                remedy += " and add an upgrade step"
            message = f"{job.name} needs a new version, since {_why_new_version(accepted, job)}"
            yield Finding(path, f"{message}; {remedy}; {_IF_UNDEPLOYED}", job, needs_rewrite=True)
        elif content_of(accepted) != content_of(job):
            message = f"{job.name} differs from its baseline, safely; run `jobshape accept`"
            yield Finding(path, message, job)


_IF_UNDEPLOYED = "if that version was never deployed, run `jobshape accept --rewrite`"


def breaks_results(old: JobDescription, new: JobDescription) -> bool:
    """Return whether the result's change needs a new version, which no digest shows."""
    return old.result is not None and compare(old, new).result_needs_version


def _declared_change(job: JobDescription) -> str:
    upgrade = next(each for each in job.unaccepted if each.rules)
    if upgrade.renames:
        return f"{quote(upgrade.renames[0].old)} is renamed to {quote(upgrade.renames[0].new)}"
    return f"{upgrade.conversions[0].source} has one"


def _why_new_version(old: JobDescription, new: JobDescription) -> str:
    comparison = compare(old, new)
    subject, verdict = comparison.worst
    if verdict.kind == "breaking":
        return f"it would refuse the stored {subject} {quote(verdict.witness)}"
    if verdict.kind == "unknown":
        return f"the change cannot be proved safe ({verdict.reason})"
    change = next(each for each in comparison.changes if each.needs_version)
    return f"of {change.path}: {change.message}"


def changes_to_accept(project: Project, *, rewrite: bool) -> list[Change]:
    """Return the changes to baseline files that `jobshape accept` makes.

    Raises:
        DiagnosticError: A job was removed, or a change is unsafe and `rewrite` is false.
    """
    findings = list(review(project))
    # `--rewrite` never deletes a removed job's baseline, because the user may have meant the option
    # for another job.
    names = {job.name for job in project.jobs}
    errors = [
        each.diagnostic
        for each in findings
        if each.needs_rewrite and not (rewrite and each.path.name.partition(".")[0] in names)
    ]
    if errors:
        raise DiagnosticError(*errors)
    return [
        Change(
            each.path, "" if each.path.exists() else None, text_of(each.job) if each.job else None
        )
        for each in findings
    ]
