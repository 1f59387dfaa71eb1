"""Describes a project's jobs and baselines, and a job that equals its baseline only once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from jobshape_gen.baselines.files import content_of, describe_baselines
from jobshape_gen.describe.job import describe
from jobshape_gen.describe.shared.library import Library
from jobshape_gen.description import DerivedUpgrade, JobDescription
from jobshape_gen.diagnostics import Diagnostic, DiagnosticError
from jobshape_gen.source import Source


def describe_all(
    sources: Sequence[Source],
    stored: Sequence[Source],
    library: Library,
    diagnostics: list[Diagnostic],
) -> tuple[list[JobDescription], list[JobDescription]]:
    """Return the jobs, and the baselines in the order of `stored`, and append any problems."""
    by_version = {(each.name, each.version): each for each in stored}
    jobs: dict[int, JobDescription] = {}
    known: dict[tuple[str, int], JobDescription] = {}
    for index, source in enumerate(sources):
        key = source.name, source.version
        if key in by_version and (
            both := _unchanged(source, by_version[key], library, diagnostics)
        ):
            jobs[index], known[key] = both
    others = (each for key, each in by_version.items() if key not in known)
    known |= {(e.name, e.version): e for e in describe_baselines(others, library, diagnostics)}
    baselines = [known[key] for key in by_version if key in known]

    by_job = by_name(baselines)
    for index, source in enumerate(sources):
        if index not in jobs:
            accepted = nearest(by_job.get(source.name, ()), source.version)
            try:
                jobs[index] = describe(source, diagnostics, accepted, library)
            except DiagnosticError as error:
                diagnostics += error.diagnostics
    return [jobs[index] for index in sorted(jobs)], baselines


def by_name(baselines: Iterable[JobDescription]) -> dict[str, list[JobDescription]]:
    """Group baselines by their job, keeping their order."""
    groups: dict[str, list[JobDescription]] = {}
    for each in baselines:
        groups.setdefault(each.name, []).append(each)
    return groups


def nearest(baselines: Iterable[JobDescription], version: int) -> JobDescription | None:
    """Return a job's baseline of one version, or else its latest baseline, or None."""
    return max(baselines, key=lambda each: (each.version == version, each.version), default=None)


def _unchanged(
    source: Source, stored: Source, library: Library, diagnostics: list[Diagnostic]
) -> tuple[JobDescription, JobDescription] | None:
    """Return a job and its baseline if accepting the job afresh would write that very baseline."""
    if source.document | {"type": "object"} != stored.document:
        return None
    try:
        job = describe(source, diagnostics, library=library)
    except DiagnosticError:
        return None  # The job is described again, which reports the error.
    baseline = replace(
        job,
        digests=(*stored.earlier, *job.digests),
        upgrade=DerivedUpgrade(stored.property_renames),
        result_upgrade=DerivedUpgrade(stored.result.property_renames if stored.result else ()),
        derived_steps=stored.derived_steps,
    )
    # The text is compared, since the order of properties matters, and in Python True == 1.
    is_same = repr(content_of(baseline)) == repr(stored.origins["#"].value)
    return (job, baseline) if is_same else None
