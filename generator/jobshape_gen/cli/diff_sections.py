"""Arranges the changes of all jobs by their cause: a shared definition, or a job's own file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, get_args

from jobshape_gen.compare.causes import verdict_on_cause
from jobshape_gen.compare.changes.differences import Affected, join_words
from jobshape_gen.compare.compatibility import Verdict
from jobshape_gen.compare.jobs import Change, Comparison, compare
from jobshape_gen.description import JobDescription

_CHECK_STEPS = "Run `jobshape check --app` to see whether stored inputs can be upgraded."
_MIGRATE = "Run `jobshape migrate` before the new code starts."
_READERS_FIRST = "Deploy the code that reads these results before the code that returns them."


@dataclass(frozen=True, eq=False)
class Diff:
    """The comparison of one job's old and new schemas."""

    job: str
    old: JobDescription | None  # None if the job is new.
    new: JobDescription | None  # None if the job was removed.
    comparison: Comparison | None

    @classmethod
    def of(cls, old: JobDescription | None, new: JobDescription | None) -> Diff:
        either = new or old
        assert either is not None
        comparison = compare(old, new, by_keywords=True) if old and new else None
        return cls(either.name, old, new, comparison)

    @property
    def old_version(self) -> int | None:
        return self.old.version if self.old else None

    @property
    def new_version(self) -> int | None:
        return self.new.version if self.new else None

    @property
    def versions(self) -> str:
        old, new = self.old_version, self.new_version
        return f"version {new}" if old == new else f"version {old} to {new}"

    @property
    def lacks_version(self) -> bool:
        """Whether the version went down, or stayed the same although the change needs a new one."""
        if not (self.comparison and self.old and self.new):
            return False
        return self.new.version < self.old.version + self.comparison.needs_version

    @property
    def changes(self) -> Sequence[Change]:
        return self.comparison.changes if self.comparison else ()

    def verdict_on(self, definition: str | None, affected: Affected) -> Verdict:
        if not (self.comparison and self.old and self.new):
            return Verdict("compatible")
        return verdict_on_cause(self.old, self.new, self.comparison, definition, affected)


class Example(NamedTuple):
    """A verdict other than compatible, on one job's stored inputs, stored results or readers."""

    job: str
    affected: Affected
    verdict: Verdict


@dataclass(frozen=True)
class Section:
    """The changes that have one cause, ready to print.

    Attributes:
        name: The name of the shared definition or of the job.
        place: Where a shared definition changed, or None for a job.
        changes: The changes, of which `needs_version` is true only if that version is missing.
        examples: At most one example for stored values, and then at most one for older readers.
        jobs: The jobs that a shared definition's changes affect, by their versions in words.
    """

    name: str
    summary: str
    place: str | None = None
    changes: Sequence[Change] = ()
    examples: Sequence[Example] = ()
    jobs: Sequence[tuple[str, list[str]]] = ()
    advice: Sequence[str] = ()
    lacks_version: bool = False


def sections_of(diffs: Sequence[Diff]) -> Iterator[Section]:
    """Yield a section for each changed definition, and then for each job that changed by itself."""
    users: dict[str, list[Diff]] = {}
    for diff in diffs:
        for definition in {each.definition for each in diff.changes if each.definition}:
            users.setdefault(definition, []).append(diff)
    yield from (_of_definition(name, users[name]) for name in sorted(users))
    for diff in diffs:
        if diff.old is None:
            yield Section(diff.job, f"new, at version {diff.new_version}")
        elif diff.new is None:
            advice = "No worker will run what is stored of it; see `jobshape status`."
            yield Section(diff.job, "removed", advice=[advice])
        elif _changes(diff, None) or _has_unexplained_version(diff.old, diff.new, diff):
            yield _of_job(diff, diff.old)


def _has_unexplained_version(old: JobDescription, new: JobDescription, diff: Diff) -> bool:
    return new.version < old.version or (new.version > old.version and not diff.changes)


def _changes(diff: Diff, definition: str | None) -> list[Change]:
    own = (each for each in diff.changes if each.definition == definition)
    return [replace(c, needs_version=c.needs_version and diff.lacks_version) for c in own]


def _of_job(diff: Diff, old: JobDescription) -> Section:
    changes, examples = _changes(diff, None), _examples([diff], None)
    went_down = (diff.new_version or 0) < old.version
    lacks_version = went_down or any(each.needs_version for each in changes)
    quiet = "" if diff.changes else ", no changes"
    missing = f"This needs a new version: set x-job.version to {old.version + 1}."
    return Section(
        diff.job,
        f"{_verdict_in_words(examples)}{quiet} ({diff.versions})",
        changes=changes,
        examples=_worth_showing(examples, changes),
        advice=_advice([diff], changes, missing if lacks_version else None),
        lacks_version=lacks_version,
    )


def _of_definition(name: str, diffs: Sequence[Diff]) -> Section:
    changes = _once_each([each for diff in diffs for each in _changes(diff, name)])
    examples = _examples(diffs, name)
    lacking = [d.job for d in diffs if any(each.needs_version for each in _changes(d, name))]
    missing = (
        f"{_who_needs(lacking, len(diffs))}: run `jobshape accept --bump`." if lacking else None
    )
    jobs: dict[str, list[str]] = {}
    for diff in diffs:
        jobs.setdefault(diff.versions, []).append(diff.job)
    first = min(changes, key=lambda each: not {"inputs", "results"} & {*each.affects})
    return Section(
        name,
        f"{_verdict_in_words(examples)} ({len(diffs):,} job{'s' * (len(diffs) > 1)})",
        first.origin.location.position,
        changes,
        _worth_showing(examples, changes),
        list(jobs.items()),
        _advice(diffs, changes, missing),
        lacks_version=bool(lacking),
    )


def _who_needs(lacking: Sequence[str], total: int) -> str:
    if len(lacking) == total:
        return f"{'Each' if total > 1 else 'It'} needs a new version"
    if len(lacking) == 1:
        return f"Of these, {lacking[0]} needs a new version"
    return f"Of these, {join_words(lacking, 'and')} need new versions"


def _once_each(changes: Sequence[Change]) -> list[Change]:
    """Merge what the jobs say of one definition, with paths that start at that definition."""
    merged: dict[tuple[str, str], Change] = {}
    for change in changes:
        key = path, message = change.origin.label, change.shared_message
        earlier = merged.get(key, change)
        merged[key] = replace(
            earlier,
            path=path,
            message=message,
            affects=tuple(a for a in get_args(Affected) if a in earlier.affects + change.affects),
            needs_version=earlier.needs_version or change.needs_version,
        )
    return sorted(merged.values(), key=lambda change: change.path)


def _examples(diffs: Sequence[Diff], definition: str | None) -> list[Example]:
    found = _worst(diffs, definition, "inputs", "results"), _worst(diffs, definition, "readers")
    return [each for each in found if each]


def _worth_showing(examples: Sequence[Example], changes: Sequence[Change]) -> list[Example]:
    """Leave out a stored value that only a declared rename breaks, since an upgrade mends it."""
    stored = (each for each in changes if {"inputs", "results"} & {*each.affects})
    is_mended = all(each.is_declared for each in stored)
    return [each for each in examples if each.affected == "readers" or not is_mended]


def _worst(diffs: Sequence[Diff], definition: str | None, *subjects: Affected) -> Example | None:
    """Return the first example that is breaking, or else the first that is undecided."""
    undecided = None
    for affected in subjects:
        for diff in diffs:
            example = Example(diff.job, affected, diff.verdict_on(definition, affected))
            if example.verdict.kind == "breaking":
                return example
            if example.verdict.kind == "unknown":
                undecided = undecided or example
    return undecided


def _verdict_in_words(examples: Sequence[Example]) -> str:
    stored = next((e.verdict.kind for e in examples if e.affected != "readers"), "compatible")
    readers = next((e.verdict.kind for e in examples if e.affected == "readers"), None)
    if readers is None:
        return stored
    verb = "breaks" if readers == "breaking" else "may break"
    return f"{stored}, {'but' if stored == 'compatible' else 'and'} {verb} older readers"


def _advice(diffs: Sequence[Diff], changes: Sequence[Change], missing: str | None) -> list[str]:
    """Return the next steps for the user. `missing` says how to add a version that is missing."""
    affected = {each for change in changes for each in change.affects}
    advice = []
    if missing:
        advice.append(missing)
    elif any(diff.old_version != diff.new_version for diff in diffs):
        advice.append(_CHECK_STEPS)
    elif "table" in affected:
        advice.append(_MIGRATE)
    return advice + [_READERS_FIRST] * ("readers" in affected)
