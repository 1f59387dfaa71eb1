"""Resolves git's conflicts in baselines, keeping the revisions of both branches.

Either branch may have been deployed. So a resolution must accept what both of them stored, and it
lists the digests of both.
"""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import groupby, takewhile
from pathlib import Path
from typing import Any

from jobshape_gen.baselines.edits import replacing
from jobshape_gen.baselines.files import (
    as_text,
    content_of,
    parse_baseline,
    path_of,
    restamped,
)
from jobshape_gen.baselines.git import merge_stages
from jobshape_gen.compare import compare
from jobshape_gen.describe.job import describe
from jobshape_gen.description import JobDescription
from jobshape_gen.diagnostics import Diagnostic, DiagnosticError, file_error, quote
from jobshape_gen.project import load_project
from jobshape_gen.settings import Settings, display_path

Content = dict[str, Any]

_MARKER = re.compile(rb"^<{7}", re.MULTILINE)
_ABSENT: Any = object()


@contextmanager
def resolving_conflicts(settings: Settings) -> Iterator[list[Path]]:
    """Resolve the baselines that have conflict markers, and yield their paths.

    The markers are put back if anything raises. git's index is left alone.

    Raises:
        DiagnosticError: A schema has an error, or two branches accepted schemas that clash.
    """
    conflicts = list(_conflicts(settings))
    if not conflicts:
        yield []
        return
    # The schemas can only be described beside baselines that can be read.
    with replacing({each.path: as_text(each.sides[0]).encode() for each in conflicts}):
        jobs = {path_of(settings, job): job for job in load_project(settings).jobs}
        resolved, errors = {}, list[Diagnostic]()
        for each in conflicts:
            try:
                resolved[each.path] = as_text(each.resolve(jobs.get(each.path))).encode()
            except DiagnosticError as error:
                errors += error.diagnostics
        if errors:
            raise DiagnosticError(*errors)
        with replacing(resolved):
            yield list(resolved)


@dataclass(frozen=True)
class _Conflict:
    """One baseline file, as the two branches and their common ancestor have it."""

    settings: Settings
    path: Path
    base: Content  # This is empty if both branches added the file.
    sides: list[Content]

    def resolve(self, job: JobDescription | None) -> Content:
        """Return a baseline that builds on each side. `job` is this version's schema, if any."""
        sides = [self._describe(each) for each in self.sides]
        first, last = self.sides[0], self.sides[-1]
        if _upgrade_into(sides[0]) != _upgrade_into(sides[-1]):
            raise self._clash(sides, job)
        # A version that the schema has left behind can only be merged from the baselines.
        candidates = [
            *([content_of(job)] if job and not job.declares_new_version else []),
            *(_merged(self.base, *pair) for pair in ((first, last), (last, first))),
            *self.sides,
        ]
        for content in candidates:
            with suppress(DiagnosticError):  # Merging two schemas can give an invalid one.
                merged = self._describe(restamped(content, ()))
                if not any(compare(side, merged).needs_version for side in sides):
                    histories = [side.digests for side in sides]
                    return restamped(content, _joined(histories, merged.digests[-1]))
        raise self._clash(sides, job)

    def _describe(self, content: Content) -> JobDescription:
        return describe(parse_baseline(as_text(content), self.path, self.settings), [])

    def _clash(
        self, sides: Sequence[JobDescription], job: JobDescription | None
    ) -> DiagnosticError:
        file = display_path(self.path)
        message = f"both branches accepted version {sides[0].version} of {sides[0].name}, and clash"
        for subject, verdict in (compare(side, job).worst for side in sides if job):
            if verdict.kind == "breaking":
                message += f": the merge would refuse the stored {subject} {quote(verdict.witness)}"
                break
        remedy = (
            f"keep the baseline of the deployed branch with `git restore --source BRANCH "
            f"{shlex.quote(file)}`, then run `jobshape accept --bump`"
        )
        return file_error(file, f"{message}; {remedy}")


def _conflicts(settings: Settings) -> Iterator[_Conflict]:
    """Yield the baselines that have conflict markers, and whose sides git still has."""
    for path in sorted(settings.baseline_folder.glob("[!.]*.json")):
        if path.is_file() and _MARKER.search(path.read_bytes()):
            stages = merge_stages(path)
            base, *sides = (_content(stages.get(n, b""), path, settings) for n in (1, 2, 3))
            if any(sides):
                yield _Conflict(settings, path, base, list(filter(None, sides)))


def _content(data: bytes, path: Path, settings: Settings) -> Content:
    """Parse one stage of a baseline, or return an empty dict if it is of no use."""
    if not data:
        return {}
    text = data.decode(json.detect_encoding(data), errors="replace")
    source = parse_baseline(text, path, settings)
    # If one branch retired a version and added the next, git takes that for a renamed file.
    return json.loads(text) if path.name == f"{source.name}.v{source.version}.json" else {}


def _upgrade_into(job: JobDescription) -> object:
    """Return what is derived on the way into a version, which decides what its names mean."""
    return job.derived_steps, [
        {(each.path, each.old, each.new) for each in upgrade.renames}
        for upgrade in (job.upgrade, job.result_upgrade)
    ]


def _merged(base: Any, ours: Any, theirs: Any) -> Any:
    """Apply both sides' changes to a JSON value. Where they disagree, `ours` wins."""
    if theirs in (base, ours):
        return ours
    if ours == base:
        return theirs
    if isinstance(ours, dict) and isinstance(theirs, dict):
        base = base if isinstance(base, dict) else {}
        members = {
            key: _merged(*(each.get(key, _ABSENT) for each in (base, ours, theirs)))
            for key in ours | theirs
        }
        return {key: value for key, value in members.items() if value is not _ABSENT}
    if isinstance(ours, list) and isinstance(theirs, list):
        base = base if isinstance(base, list) else []
        kept = [each for each in ours if each in theirs or each not in base]
        return kept + [each for each in theirs if each not in ours and each not in base]
    return ours


def _joined(histories: Sequence[Sequence[str]], own: str) -> list[str]:
    """Return the digests that come before `own` in a revision that follows all the histories.

    A revision reads the inputs of those listed before it, but one branch cannot read another's.
    So each digest after the fork is listed twice, which is how a database's record marks that.
    """
    rows = zip(*histories, strict=False)
    joined = [row[0] for row in takewhile(lambda row: len(set(row)) == 1, rows)]
    ordered = sorted(histories, key=lambda each: each[-1] == own)
    forks = [fork for each in ordered if (fork := each[len(joined) :])]
    for fork in forks:
        for digest, repeats in groupby(fork):
            joined += [digest] * max(len(list(repeats)), len(forks))
    return joined[:-1] if joined[-1:] == [own] else joined
