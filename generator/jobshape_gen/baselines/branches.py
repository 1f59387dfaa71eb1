"""Holds a project's baselines to those of another branch, which may already be deployed."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from functools import cache

from jobshape_gen.baselines.files import path_of
from jobshape_gen.baselines.git import is_merged
from jobshape_gen.baselines.review import breaks_results
from jobshape_gen.compare import compare
from jobshape_gen.description import JobDescription
from jobshape_gen.diagnostics import Diagnostic
from jobshape_gen.project import Project
from jobshape_gen.settings import display_path


def check_against(
    project: Project, theirs: Sequence[JobDescription], reference: str
) -> Iterator[Diagnostic]:
    """Report the baselines of another branch that this project does not build on.

    `theirs` holds that branch's baselines, and `reference` is its name in git.
    """
    jobs = {job.name for job in project.jobs}
    ours = {(each.name, each.version): each for each in project.baselines}
    latest = {each.name: each.version for each in theirs}
    has_merged = cache(lambda: is_merged(project.settings, reference))

    def remedy(file: str) -> str:
        if not has_merged():
            return f"merge {reference}, and run `jobshape accept` again"
        restore = shlex.join(["git", "restore", "--source", reference, file])
        return (
            "a baseline must not be undone, as by `git revert`, since it may be deployed; "
            f"run `{restore}`, `jobshape accept --bump` and `jobshape generate`"
        )

    for other in theirs:
        mine = ours.get((other.name, other.version))
        file = display_path(path_of(project.settings, other))
        what = f"version {other.version} of {other.name}"
        if other.name not in jobs:
            advice = "make sure that `jobshape status` shows no runs of it"
            yield Diagnostic(file, 1, 1, f"{reference} has {what}; {advice}", is_warning=True)
        elif mine is None and other.version == latest[other.name]:
            message = f"{reference} is at {what}, whose baseline is missing here"
            yield Diagnostic(file, 1, 1, f"{message}; {remedy(file)}")
        elif mine and not _builds_on(mine, other):
            message = f"{reference} has accepted another {what}, which this does not build on"
            yield Diagnostic(file, 1, 1, f"{message}; {remedy(file)}")


def _builds_on(mine: JobDescription, other: JobDescription) -> bool:
    if mine.digests == other.digests:
        return not breaks_results(other, mine)
    # After a merge, a second branch's digests may lie between those of the first.
    remaining = iter(mine.digests)
    is_later = all(each in remaining for each in other.digests)
    return is_later and not compare(other, mine).needs_version
