"""Compares each schema with its baseline, and works out what `jobshape accept` would write."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from jobshape_gen.baselines.files import KEYWORD, content_of, path_of, text_of
from jobshape_gen.compare import compare
from jobshape_gen.compare.changes.differences import join_words
from jobshape_gen.description import JobDescription
from jobshape_gen.diagnostics import Diagnostic, DiagnosticError, quote
from jobshape_gen.output import Change
from jobshape_gen.project import Project
from jobshape_gen.settings import display_path

if TYPE_CHECKING:
    from jobshape_gen.load.documents import Location

_IF_UNDEPLOYED = "if that version was never deployed, run `jobshape accept --rewrite`"


@dataclass(frozen=True)
class Finding:
    """One way in which a baseline file is missing or out of date.

    Attributes:
        job: The job that `accept` writes to `path`, or None if `accept` deletes the file.
        needs_rewrite: Whether the change is unsafe, so that a plain `accept` rejects it.
        location: The place in a schema to report, or None to report the baseline file.
        shared_cause: The change of a shared definition that alone gave rise to this, in words.
    """

    path: Path
    message: str
    job: JobDescription | None = None
    is_warning: bool = False
    needs_rewrite: bool = False
    location: Location | None = None
    shared_cause: str | None = None

    @property
    def diagnostic(self) -> Diagnostic:
        if self.location is None:
            return Diagnostic(display_path(self.path), 1, 1, self.message, self.is_warning)
        return replace(self.location.error(self.message), is_warning=self.is_warning)


def review(project: Project) -> Iterator[Finding]:
    """Yield the findings to report, with one for all the jobs that a shared change affects."""
    return _once_for_each_cause(findings_of(project))


def findings_of(project: Project) -> Iterator[Finding]:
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
            yield Finding(
                path, f"{message}; {remedy}", needs_rewrite=True, location=version_location(job)
            )
    for job in project.jobs:
        path, accepted = path_of(settings, job), project.baseline_of(job)
        if accepted is None or accepted.version != job.version:
            what = f"version {job.version} of {job.name}" if accepted else job.name
            message = f"{what} has no baseline yet; run `jobshape accept`"
            yield Finding(
                path, message, job, is_warning=accepted is None, location=version_location(job)
            )
        elif (
            job.declares_new_version
            or accepted.digests[-1] not in job.digests
            or breaks_results(accepted, job)
        ):
            yield _unsafe(path, accepted, job)
        elif content_of(accepted) != content_of(job):
            yield _safe(path, accepted, job)


def version_location(job: JobDescription) -> Location:
    """Return where a job's version is written, which is the nearest place if it is left out."""
    return job.input.origins["#"] / "x-job" / "version"


def breaks_results(old: JobDescription, new: JobDescription) -> bool:
    """Return whether the result's change needs a new version, which no digest shows."""
    return old.result is not None and compare(old, new).result_needs_version


def _declared_change(job: JobDescription) -> str:
    upgrade = next(each for each in job.unaccepted if each.rules)
    if upgrade.renames:
        return f"{quote(upgrade.renames[0].old)} is renamed to {quote(upgrade.renames[0].new)}"
    return f"{upgrade.conversions[0].source} has one"


def _unsafe(path: Path, accepted: JobDescription, job: JobDescription) -> Finding:
    comparison = compare(accepted, job)
    causes = [each for each in comparison.changes if each.needs_version]
    change = min(
        causes,
        key=lambda each: (bool(each.definition), not each.is_declared, each.affects == ("table",)),
    )
    subject, verdict = comparison.worst
    if job.declares_new_version:
        why = f"since {_declared_change(job)}"
    # The witness may be one that only a shared definition's change breaks.
    elif verdict.kind == "compatible" or any(each.definition for each in causes):
        why = f"because of {change.path}: {change.message}"
    elif verdict.kind == "breaking":
        why = f"since it would refuse the stored {subject} {quote(verdict.witness)}"
    else:
        why = f"since the change cannot be proved safe ({verdict.reason})"
    remedy = f"set x-job.version to {job.version + 1}"
    if accepted.digests[-1] not in job.digests and not job.declares_new_version:
        remedy += " and add an upgrade step"
    return Finding(
        path,
        f"{job.name} needs a new version, {why}; {remedy}; {_IF_UNDEPLOYED}",
        job,
        needs_rewrite=True,
        location=change.origin.location,
        shared_cause=change.definition and f"{change.origin.label}: {change.shared_message}",
    )


def _safe(path: Path, accepted: JobDescription, job: JobDescription) -> Finding:
    comparison = compare(accepted, job)
    how = "safely"
    if comparison.reader_verdict.kind == "breaking":
        how = "in a way that breaks older readers of results (see `jobshape diff`)"
    change = min(comparison.changes, key=lambda each: each.definition is not None, default=None)
    return Finding(
        path,
        f"{job.name} differs from its baseline, {how}; run `jobshape accept`",
        job,
        is_warning=_lacks_only_shared_names(accepted, job),
        location=change.origin.location if change else job.input.origins["#"],
        shared_cause=f"{change.definition} has changed, {how}"
        if change and change.definition
        else None,
    )


def _lacks_only_shared_names(accepted: JobDescription, job: JobDescription) -> bool:
    """Return whether a baseline has the job's very schema, in a format without shared names."""
    old, new = content_of(accepted), content_of(job)
    return old.pop(KEYWORD)["format"] < new.pop(KEYWORD)["format"] and old == new


def _once_for_each_cause(findings: Iterable[Finding]) -> Iterator[Finding]:
    groups: dict[str, list[Finding]] = {}
    for each in findings:
        if each.shared_cause:
            groups.setdefault(each.shared_cause, []).append(each)
        else:
            yield each
    for cause, (first, *others) in groups.items():
        jobs = join_words((each.job.name for each in (first, *others) if each.job), "and")
        if not others:
            yield first
        elif first.needs_rewrite:
            remedy = f"run `jobshape accept --bump`; {_IF_UNDEPLOYED}"
            yield replace(first, message=f"{jobs} need new versions, because of {cause}; {remedy}")
        else:
            yield replace(first, message=f"{cause}, in {jobs}; run `jobshape accept`")


def changes_to_accept(project: Project, *, rewrite: bool) -> list[Change]:
    """Return the changes to baseline files that `jobshape accept` makes.

    Raises:
        DiagnosticError: A job was removed, a change would make older runs skip a conversion, or a
            change is unsafe and `rewrite` is false.
    """
    findings = list(findings_of(project))
    # `--rewrite` never deletes a removed job's baseline, because the user may have meant the option
    # for another job.
    names = {job.name for job in project.jobs}
    errors = [
        each
        for each in findings
        if each.needs_rewrite and not (rewrite and each.path.name.partition(".")[0] in names)
    ]
    if errors:
        raise DiagnosticError(*(each.diagnostic for each in _once_for_each_cause(errors)))
    upgrades = (upgrade for each in findings if each.job for upgrade in each.job.unaccepted)
    if obstacles := [each for upgrade in upgrades for each in upgrade.obstacles]:
        raise DiagnosticError(*obstacles)
    return [
        Change(
            each.path, "" if each.path.exists() else None, text_of(each.job) if each.job else None
        )
        for each in findings
    ]
