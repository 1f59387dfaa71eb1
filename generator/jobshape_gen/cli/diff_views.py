"""Formats the output of `jobshape diff` as text, as a pull-request comment or as JSON."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from jobshape_gen.cli import markdown
from jobshape_gen.cli.term_views import clash_as_cells, clash_as_json, clash_as_text
from jobshape_gen.compare.jobs import Change, Comparison, compare
from jobshape_gen.description import JobDescription
from jobshape_gen.diagnostics import printable
from jobshape_gen.terms.clashes import NewClash

_AFFECTS = {
    "inputs": "stored inputs",
    "results": "stored results",
    "table": "the table",
    "names": "generated names",
    "behaviour": "behaviour",
}
_MAX_ROWS = 50  # Hosts limit a comment's length, so each table is cut at this many rows.
_MAX_WITNESS_LENGTH = 2000
_CLASH_ADVICE = "Use the existing type and spelling, or another name if the meaning differs."


@dataclass(frozen=True)
class Diff:
    """The comparison of one job's old and new schemas, ready to print."""

    job: str
    old_version: int | None  # None if the job is new.
    new_version: int | None  # None if the job was removed.
    comparison: Comparison | None

    @classmethod
    def of(cls, old: JobDescription | None, new: JobDescription | None) -> Diff:
        either = new or old
        assert either is not None
        before, after = (each.version if each else None for each in (old, new))
        return cls(either.name, before, after, compare(old, new) if old and new else None)

    @property
    def lacks_version(self) -> bool:
        """Whether the version went down, or stayed the same although the change needs a new one."""
        if not (self.comparison and self.old_version and self.new_version):
            return False
        return self.new_version < self.old_version + self.comparison.needs_version

    @property
    def changes(self) -> Sequence[Change]:
        return self.comparison.changes if self.comparison else ()

    @property
    def has_changed(self) -> bool:
        return bool(self.changes) or self.old_version != self.new_version

    @property
    def heading(self) -> str:
        old, new = self.old_version, self.new_version
        if self.comparison is None:
            return "removed" if old else f"new, at version {new}"
        versions = f"version {new}" if old == new else f"version {old} to {new}"
        quiet = "" if self.changes else ", no changes"
        return f"{self.comparison.worst[1].kind}{quiet} ({versions})"

    @property
    def witness(self) -> str | None:
        """An input or result that the change breaks, as shortened JSON, if there is one."""
        if self.comparison is None or self.comparison.worst[1].kind != "breaking":
            return None
        text = printable(json.dumps(self.comparison.worst[1].witness, ensure_ascii=False))
        cut = "... (--format json has all of it)" * (len(text) > _MAX_WITNESS_LENGTH)
        return text[:_MAX_WITNESS_LENGTH] + cut

    @property
    def subject(self) -> str | None:
        """Whether the verdict is on the "input" or the "result"."""
        return self.comparison.worst[0] if self.comparison else None

    @property
    def reason(self) -> str | None:
        return self.comparison.worst[1].reason if self.comparison else None

    @property
    def advice(self) -> str | None:
        """The next step for the user, if there is one."""
        if self.old_version is None:
            return None
        if self.comparison is None:
            return "No worker will run what is stored of it; see `jobshape status`."
        if self.lacks_version:
            return f"This needs a new version: set x-job.version to {self.old_version + 1}."
        if self.new_version != self.old_version:
            return "Run `jobshape check --app` to see whether stored inputs can be upgraded."
        if any("table" in each.affects for each in self.changes):
            return "Run `jobshape migrate` before the new code starts."
        return None


def _affects(change: Change, diff: Diff) -> str:
    affected = ", ".join(_AFFECTS[each] for each in change.affects)
    return "; ".join(
        filter(
            None, [affected, "needs a new version" * (change.needs_version and diff.lacks_version)]
        )
    )


def as_text(diffs: Sequence[Diff], clashes: Sequence[NewClash]) -> str:
    lines = []
    for diff in diffs:
        lines.append(f"{diff.job}: {diff.heading}")
        for change in diff.changes:
            affects = _affects(change, diff)
            lines.append(f"  {change.path}: {change.message}" + (affects and f" [{affects}]"))
        if diff.witness:
            lines += [
                f"  This {diff.subject} was valid, and would be refused:",
                f"    {diff.witness}",
            ]
        if diff.reason:
            lines.append(f"    {diff.reason}" if diff.witness else f"  Undecided: {diff.reason}")
        if diff.advice:
            lines.append(f"  {diff.advice}")
    if clashes:
        lines += ["", *(line for each in clashes for line in clash_as_text(each)), _CLASH_ADVICE]
    return "\n".join(map(printable, lines))


def as_markdown(diffs: Sequence[Diff], clashes: Sequence[NewClash]) -> str:
    blocks = []
    for diff in (each for each in diffs if each.has_changed):
        blocks.append(f"### {markdown.code(diff.job)}: {diff.heading}")
        if diff.changes:
            urgent_first = sorted(diff.changes, key=lambda change: not change.needs_version)
            cells = [
                (markdown.code(c.path), markdown.escape(c.message), _affects(c, diff))
                for c in urgent_first
            ]
            blocks.append(_table(("Path", "Change", "Affects"), cells))
        # The witness is one line of JSON, so it cannot close the code fence.
        if diff.witness:
            blocks += [
                f"This {diff.subject} was valid, and would be refused:",
                f"```json\n{diff.witness}\n```",
            ]
        if diff.reason:
            blocks.append(f"Why: {markdown.escape(diff.reason)}")
        if diff.advice:
            blocks.append(f"**{diff.advice}**" if diff.lacks_version else diff.advice)
    if clashes:
        table = _table(("Name", "Gets another", "New", "Existing"), [*map(clash_as_cells, clashes)])
        blocks += ["### Names that now clash", table, _CLASH_ADVICE]
    return "\n\n".join(blocks) or "No job has changed."


def _table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    shown = list(rows[:_MAX_ROWS])
    if more := len(rows) - len(shown):
        shown.append(["", f"and {more:,} more", *[""] * (len(heading) - 2)])
    return markdown.table(heading, shown)


def as_json(diffs: Sequence[Diff], clashes: Sequence[NewClash], *, is_single: bool) -> str:
    def entry(diff: Diff) -> dict[str, Any]:
        comparison = diff.comparison
        return {
            "job": diff.job,
            "old_version": diff.old_version,
            "new_version": diff.new_version,
            "verdict": comparison and comparison.worst[1].kind,
            "subject": diff.subject,
            "witness": comparison and comparison.worst[1].witness,
            "reason": diff.reason,
            "changes": list(map(asdict, diff.changes)),
            "needs_version": bool(comparison and comparison.needs_version),
            "lacks_version": diff.lacks_version,
        }

    jobs = entry(diffs[0]) if is_single else {"jobs": list(map(entry, diffs))}
    return json.dumps(jobs | {"clashes": list(map(clash_as_json, clashes))}, indent=2)
