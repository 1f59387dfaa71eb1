"""Lists all changes between two revisions of a job, and decides if they need a new version."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import get_args

from jobshape.model import Concurrency, Rate

from jobshape_gen.compare.changes.differences import Affected, Difference, Origin
from jobshape_gen.compare.changes.tables import table_differences
from jobshape_gen.compare.compatibility import Verdict
from jobshape_gen.compare.declared import declared_between
from jobshape_gen.compare.paths import Path, format_path
from jobshape_gen.compare.results import compare_results
from jobshape_gen.compare.schemas import compare_schemas
from jobshape_gen.compare.secrets import without_example_secrets
from jobshape_gen.description import JobDescription
from jobshape_gen.diagnostics import quote
from jobshape_gen.limits import allowance


@dataclass(frozen=True)
class Change:
    """One line of `jobshape diff`: what changed at a path, and what that affects."""

    path: str
    message: str
    affects: tuple[Affected, ...]  # This is empty for a change that only allows more values.
    needs_version: bool
    origin: Origin
    is_declared: bool  # Whether this is a declared rename.

    @property
    def definition(self) -> str | None:
        """The shared definition whose edit caused this change, or None for the job's own."""
        return self.origin.definition

    @property
    def shared_message(self) -> str:
        """The message without the name that this job gives to a column of the definition's type."""
        if self.origin.path:
            return self.message
        return re.sub(r"^the column \S+", "its column", self.message)


@dataclass(frozen=True)
class Comparison:
    """The verdicts on a job's stored inputs, stored results and older readers, and its changes."""

    verdict: Verdict
    changes: tuple[Change, ...]
    result_verdict: Verdict
    result_needs_version: bool
    reader_verdict: Verdict

    @property
    def needs_version(self) -> bool:
        return self.worst[1].kind != "compatible" or any(c.needs_version for c in self.changes)

    @property
    def worst(self) -> tuple[str, Verdict]:
        """The worse verdict, and whether it is on the "input" or the "result"."""
        both = ("input", self.verdict), ("result", self.result_verdict)
        return min(both, key=lambda each: ("breaking", "unknown", "compatible").index(each[1].kind))


def compare(old: JobDescription, new: JobDescription, *, by_keywords: bool = False) -> Comparison:
    """Compare the input and result schemas, tables and options of two revisions of a job.

    `by_keywords` is for revisions of which `old` may not be a baseline; see `declared_between`.
    """
    declared, of_holder = declared_between(old, new, by_keywords=by_keywords)
    verdict, differences = compare_schemas(old.input, new.input, declared=declared)
    result_verdict, reader_verdict, of_result = compare_results(old.result, new.result, of_holder)
    renames = {each.old: each.new for each in declared.renames if not each.path}
    differences += table_differences(old.table, new.table, renames)
    differences += _option_differences(old, new, renames)
    return Comparison(
        without_example_secrets(verdict, old.input, new.input),
        _merged(differences + of_result, verdict, new),
        result_verdict,
        result_needs_version=any(each.needs_version for each in of_result),
        reader_verdict=reader_verdict,
    )


def _option_differences(
    old: JobDescription, new: JobDescription, renames: Mapping[str, str]
) -> Iterator[Difference]:
    limits = {
        option: replace(limit, by=tuple(renames.get(name, name) for name in limit.by))
        for option, limit in old.limits.items()
    }
    for name, was, now in (
        ("targets", old.targets and renames.get(old.targets, old.targets), new.targets),
        ("coalesce", old.coalesce, new.coalesce),
        *((option, limits.get(option), new.limits.get(option)) for option in limits | new.limits),
    ):
        if was != now:
            words = [_in_words(was), _in_words(now)]
            message = f"went from {words[0]} to {words[1]}"
            yield Difference(
                ("x-job", name), message, ("behaviour",), needs_version=name == "targets"
            )


def _in_words(option: str | Concurrency | Rate | None) -> str:
    if isinstance(option, Concurrency | Rate):
        return f"{allowance(option)} by {quote(list(option.by))}"
    return "unset" if option is None else quote(option)


def _origin_at(path: Path, known: Mapping[Path, Origin], job: JobDescription) -> Origin:
    """Return the origin of a difference that follows from others, such as one in the table."""
    for length in range(len(path), 0, -1):
        if path[:length] in known:
            return known[path[:length]]
    root = job.input.origins["#"]
    if path[:1] == ("x-job",):
        return Origin(root / "x-job" / str(path[1]))
    return Origin(root / "properties" / str(path[0]) if path else root)


def _merged(
    differences: list[Difference], verdict: Verdict, job: JobDescription
) -> tuple[Change, ...]:
    """Merge the differences that describe the same thing into changes, sorted by path."""
    in_table = {(d.path, d.topic) for d in differences if d.topic and d.affects == ("table",)}
    joined = in_table & {(d.path, d.topic) for d in differences if d.affects != ("table",)}
    # Where both a shared definition and the job's own rules changed at a path, the job's win.
    origins = {d.path: d.origin for d in differences if d.origin}
    origins |= {d.path: d.origin for d in differences if d.origin and not d.origin.definition}
    changes: dict[tuple[str, str], Change] = {}
    for difference in differences:
        affects = set(difference.affects)
        if verdict.kind == "compatible" and not difference.needs_version:
            affects.discard("inputs")
        if (difference.path, difference.topic) in joined:
            if difference.affects == ("table",):
                continue
            affects.add("table")
        key = format_path(difference.path), difference.message
        origin = difference.origin or _origin_at(difference.path, origins, job)
        earlier = changes.get(key, Change(*key, (), False, origin, difference.is_declared))
        changes[key] = replace(
            earlier,
            affects=tuple(a for a in get_args(Affected) if a in affects or a in earlier.affects),
            needs_version=earlier.needs_version or difference.needs_version or "inputs" in affects,
        )
    return tuple(sorted(changes.values(), key=lambda change: change.path))
