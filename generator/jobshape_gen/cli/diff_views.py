"""Formats the output of `jobshape diff` as text, as a pull-request comment or as JSON."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from jobshape_gen import markdown
from jobshape_gen.cli.diff_sections import Diff, Example, Section, sections_of
from jobshape_gen.cli.term_views import clash_as_cells, clash_as_json, clash_as_text
from jobshape_gen.compare.jobs import Change
from jobshape_gen.diagnostics import printable
from jobshape_gen.terms.clashes import NewClash

__all__ = ["Diff", "as_json", "as_markdown", "as_text"]

_AFFECTS = {
    "inputs": "stored inputs",
    "results": "stored results",
    "readers": "older readers",
    "table": "the table",
    "names": "generated names",
    "behaviour": "behaviour",
}
_MAX_ROWS = 50  # Hosts limit a comment's length, so each table is cut at this many rows.
_MAX_WITNESS_LENGTH = 2000
_CLASH_ADVICE = "Use the existing type and spelling, or another name if the meaning differs."
_UNCHANGED = "No job has changed."


def _affects(change: Change) -> str:
    affected = ", ".join(_AFFECTS[each] for each in change.affects)
    return "; ".join(filter(None, [affected, "needs a new version" * change.needs_version]))


def _introduction(example: Example, section: Section, code: Callable[[str], str]) -> str:
    of_job = f" of {code(example.job)}" if section.place else ""
    if example.affected == "readers":
        return f"This result{of_job} is now valid, and breaks older readers"
    subject = "input" if example.affected == "inputs" else "result"
    return f"This {subject}{of_job} was valid, and would be refused"


def _undecided(example: Example) -> str:
    return "Undecided for older readers" if example.affected == "readers" else "Undecided"


def _witness(example: Example) -> str:
    text = printable(json.dumps(example.verdict.witness, ensure_ascii=False))
    cut = "... (--format json has all of it)" * (len(text) > _MAX_WITNESS_LENGTH)
    return text[:_MAX_WITNESS_LENGTH] + cut


def _affected_jobs(section: Section, code: Callable[[str], str]) -> str:
    groups = (f"{', '.join(map(code, jobs))} ({versions})" for versions, jobs in section.jobs)
    return f"Affects {'; '.join(groups)}."


def as_text(diffs: Sequence[Diff], clashes: Sequence[NewClash]) -> str:
    lines = [line for section in sections_of(diffs) for line in _as_lines(section)] or [_UNCHANGED]
    if clashes:
        lines += ["", *(line for each in clashes for line in clash_as_text(each)), _CLASH_ADVICE]
    return "\n".join(map(printable, lines))


def _as_lines(section: Section) -> Iterator[str]:
    place = f" in {section.place}" if section.place else ""
    yield f"{section.name}{place}: {section.summary}"
    for change in section.changes:
        affects = _affects(change)
        yield f"  {change.path}: {change.message}" + (affects and f" [{affects}]")
    for example in section.examples:
        if example.verdict.kind == "breaking":
            yield f"  {_introduction(example, section, str)}:"
            yield f"    {_witness(example)}"
            yield f"    {example.verdict.reason}"
        else:
            yield f"  {_undecided(example)}: {example.verdict.reason}"
    if section.jobs:
        yield f"  {_affected_jobs(section, str)}"
    yield from (f"  {each}" for each in section.advice)


def as_markdown(diffs: Sequence[Diff], clashes: Sequence[NewClash]) -> str:
    blocks = [block for section in sections_of(diffs) for block in _as_blocks(section)]
    if clashes:
        table = _table(("Name", "Gets another", "New", "Existing"), [*map(clash_as_cells, clashes)])
        blocks += ["### Names that now clash", table, _CLASH_ADVICE]
    return "\n\n".join(blocks) or _UNCHANGED


def _as_blocks(section: Section) -> Iterator[str]:
    place = f" in {markdown.code(section.place)}" if section.place else ""
    yield f"### {markdown.code(section.name)}{place}: {section.summary}"
    if section.changes:
        urgent_first = sorted(section.changes, key=lambda change: not change.needs_version)
        cells = [
            (markdown.code(c.path), markdown.message(c.message), _affects(c)) for c in urgent_first
        ]
        yield _table(("Path", "Change", "Affects"), cells)
    for example in section.examples:
        reason = markdown.message(example.verdict.reason or "")
        if example.verdict.kind == "breaking":
            introduction = f"{_introduction(example, section, markdown.code)} ({reason}):"
            if len(section.examples) > 1:  # Two code blocks would make the summary long.
                yield f"{introduction} {markdown.code(_witness(example))}"
            else:  # The witness is one line of JSON, so it cannot close the code fence.
                yield f"{introduction}\n```json\n{_witness(example)}\n```"
        else:
            yield f"{_undecided(example)}: {reason}"
    closing = list(section.advice)
    if section.lacks_version:
        closing[0] = f"**{closing[0]}**"
    if section.jobs:
        closing.insert(0, _affected_jobs(section, markdown.code))
    if closing:
        yield " ".join(closing)


def _table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    shown = list(rows[:_MAX_ROWS])
    if more := len(rows) - len(shown):
        shown.append(["", f"and {more:,} more", *[""] * (len(heading) - 2)])
    return markdown.table(heading, shown)


def as_json(diffs: Sequence[Diff], clashes: Sequence[NewClash], *, is_single: bool) -> str:
    jobs = _job_as_json(diffs[0]) if is_single else {"jobs": list(map(_job_as_json, diffs))}
    return json.dumps(jobs | {"clashes": list(map(clash_as_json, clashes))}, indent=2)


def _job_as_json(diff: Diff) -> dict[str, Any]:
    comparison = diff.comparison
    subject, worst = comparison.worst if comparison else (None, None)
    readers = comparison.reader_verdict if comparison else None
    return {
        "job": diff.job,
        "old_version": diff.old_version,
        "new_version": diff.new_version,
        "verdict": worst and worst.kind,
        "subject": subject,
        "witness": worst and worst.witness,
        "reason": worst and worst.reason,
        "changes": list(map(_change_as_json, diff.changes)),
        "needs_version": bool(comparison and comparison.needs_version),
        "lacks_version": diff.lacks_version,
        "readers": readers
        and {"verdict": readers.kind, "witness": readers.witness, "reason": readers.reason},
    }


def _change_as_json(change: Change) -> dict[str, Any]:
    return {
        "path": change.path,
        "message": change.message,
        "affects": change.affects,
        "needs_version": change.needs_version,
        "place": change.origin.location.position,
        "definition": change.definition,
    }
