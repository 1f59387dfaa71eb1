"""Decides which of a schema's declarations lead into its version, given the job's baselines."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from jobshape_gen.describe.upgrades.derivation import (
    Derivation,
    Raised,
    keywords_in,
    location_of,
    raised_in,
)
from jobshape_gen.description import DerivedUpgrade, JobDescription, SchemaDescription
from jobshape_gen.diagnostics import Diagnostic, did_you_mean, quote
from jobshape_gen.source import RENAMED_FROM, SHARED_VERSION

if TYPE_CHECKING:
    from jobshape_gen.load.documents import Location

# A rename as it is written: the job or shared definition that has it, the new name and the old.
_Written = tuple[str, str, str]


def with_derived_upgrades(
    jobs: Sequence[JobDescription],
    baselines: Sequence[JobDescription],
    diagnostics: list[Diagnostic],
    *,
    is_whole_project: bool = True,
) -> tuple[tuple[JobDescription, ...], tuple[JobDescription, ...]]:
    """Return the jobs and the baselines with their derived upgrades, and report wrong claims."""
    by_job: dict[str, list[JobDescription]] = {}
    for each in baselines:
        earlier = by_job.setdefault(each.name, [])
        earlier.append(_with_rules(each, earlier[-1]) if earlier else each)
    history = _History(jobs, baselines)
    derived = tuple(history.derive(job, by_job.get(job.name, [])) for job in jobs)
    diagnostics += history.errors
    if is_whole_project:  # A keyword in a definition may be there for another job.
        diagnostics += history.unused_keywords()
    diagnostics += (error for each in by_job.values() for error in _retired_too_soon(each))
    return derived, tuple(each for own in by_job.values() for each in own)


def renames_between(old: SchemaDescription, new: SchemaDescription) -> DerivedUpgrade:
    """Return what the keywords of one schema declare about any earlier one."""
    if (claims := keywords_in(new, RENAMED_FROM)) or keywords_in(new, SHARED_VERSION):
        return Derivation(old, new, claims).upgrade
    return DerivedUpgrade()


def _replayed(
    old: SchemaDescription, new: SchemaDescription, kept: DerivedUpgrade
) -> DerivedUpgrade:
    """Return the upgrade that follows from recorded renames, whatever keywords the schema has."""
    if (claims := _recorded(kept)) or keywords_in(new, SHARED_VERSION):
        return Derivation(old, new, claims, claims, kept.renames).upgrade
    return DerivedUpgrade()


def input_and_result(job: JobDescription | None) -> tuple[SchemaDescription | None, ...]:
    """Return a job's two schemas, with None in the place of one that is missing."""
    return (job.input, job.result.holder if job.result else None) if job else (None, None)


def _upgrades(job: JobDescription | None) -> tuple[DerivedUpgrade, ...]:
    return (job.upgrade, job.result_upgrade) if job else (DerivedUpgrade(),) * 2


def _recorded(upgrade: DerivedUpgrade) -> dict[str, str]:
    return {each.pointer: each.old for each in upgrade.renames}


def _with_rules(baseline: JobDescription, previous: JobDescription) -> JobDescription:
    """Work out a baseline's upgrade from the renames that it records."""
    of_input, of_result = (
        replace(_replayed(old, new, kept), renames=kept.renames) if old and new else kept
        for old, new, kept in zip(
            input_and_result(previous), input_and_result(baseline), _upgrades(baseline), strict=True
        )
    )
    return replace(baseline, upgrade=of_input, result_upgrade=of_result)


def _retired_too_soon(baselines: Sequence[JobDescription]) -> Iterator[Diagnostic]:
    """Report a deleted baseline without which the runs of an older version would miss a rename."""
    kept, oldest = {each.version for each in baselines}, baselines[0]
    steps = (step for step in baselines[-1].derived_steps if oldest.version <= step[0])
    for version in sorted({version for step in steps for version in step} - kept):
        message = (
            f"runs of this version are upgraded through version {version}, whose baseline is gone; "
            f"restore {oldest.name}.v{version}.json, or retire this version too"
        )
        yield oldest.input.origins["#"].error(message)


def _written(job: str, schema: SchemaDescription, pointer: str, old: str) -> _Written:
    steps = pointer.split("/")
    use = schema.uses.get(steps[2]) if steps[1] == "$defs" else None
    return f"shared {use.name}" if use else job, steps[-1], old


class _History:
    """Holds each job's claims to its baselines.

    A claim in a shared definition is wrong only if it is wrong for every job, since a job may have
    started to use the definition after the rename.
    """

    def __init__(self, jobs: Sequence[JobDescription], baselines: Sequence[JobDescription]):
        self.errors: list[Diagnostic] = []
        self._raised: dict[str, Raised] = {}
        for schema in (each for job in jobs for each in job.schemas):
            self._raised |= raised_in(schema)
        self._definitions = {
            label
            for job in baselines
            for schema in job.schemas
            for use in schema.uses.values()
            for label in (use.source, use.name)
        }
        self._accepted = {
            _written(job.name, schema, pointer, old)
            for job in baselines
            for schema in job.schemas
            for pointer, old in keywords_in(schema, RENAMED_FROM).items()
        }
        self._misplaced: list[Diagnostic] = []
        self._matched: set[_Written] = set()
        self._doubts: dict[tuple[_Written, Location], Diagnostic] = {}

    def unused_keywords(self) -> list[Diagnostic]:
        """Report the keywords that had an effect on none of the jobs."""
        doubts = (each for (key, _), each in self._doubts.items() if key not in self._matched)
        return [*doubts, *self._misplaced]

    def derive(self, job: JobDescription, baselines: Sequence[JobDescription]) -> JobDescription:
        same = next((each for each in baselines if each.version == job.version), None)
        previous = next((each for each in baselines[::-1] if each.version < job.version), None)
        versions = zip(
            input_and_result(job),
            input_and_result(same),
            _upgrades(same),
            input_and_result(previous),
            strict=True,
        )
        (of_input, pending), (of_result, pending_result) = (
            self._of_schema(job, *each) for each in versions
        )
        steps = same.derived_steps if same and not previous else ()
        if previous:
            known = (same or previous).derived_steps
            steps = tuple(each for each in known if each != (previous.version, job.version))
            if of_input.rules or of_result.rules:
                steps += ((previous.version, job.version),)
        return replace(
            job,
            upgrade=of_input,
            result_upgrade=of_result,
            unaccepted=(pending, pending_result),
            derived_steps=steps,
        )

    def _of_schema(
        self,
        job: JobDescription,
        new: SchemaDescription | None,
        same: SchemaDescription | None,
        recorded: DerivedUpgrade,
        previous: SchemaDescription | None,
    ) -> tuple[DerivedUpgrade, DerivedUpgrade]:
        """Return the upgrades into a schema from the previous version and from its own baseline."""
        written = keywords_in(new, RENAMED_FROM) if new else {}
        versioned = any(keywords_in(each, SHARED_VERSION) for each in (new, same, previous) if each)
        # A definition that the job is giving up may get a version in the same change.
        latest = same or previous
        versioned |= bool(latest and any(e.source in self._raised for e in latest.uses.values()))
        if new is None or not (written or recorded.renames or versioned):
            return DerivedUpgrade(), DerivedUpgrade()
        for pointer in keywords_in(new, SHARED_VERSION).keys() - {f"#/$defs/{k}" for k in new.uses}:
            remedy = "put it at the top of one, or raise x-job.version and write an upgrade step"
            message = f"{SHARED_VERSION} is only for a shared definition; {remedy}"
            self._misplaced.append(location_of(new, pointer).error(message))
        keys = {pointer: _written(job.name, new, pointer, old) for pointer, old in written.items()}
        known = {pointer for pointer, key in keys.items() if key in self._accepted}

        claims, pending, upgrade = written, DerivedUpgrade(), DerivedUpgrade()
        derivations = []
        if same:
            derivations.append(since := Derivation(same, new, written, known))
            pending = since.upgrade
            self.errors += self._unknown_definitions(new, since)
            # A new keyword that is not about this baseline corrects it, or was forgotten in it.
            late = written.keys() - known - _recorded(pending).keys()
            claims = _carried(since, _recorded(recorded)) | {k: written[k] for k in late}
        if previous:
            settled = claims.keys() - (written.keys() - known) if same else known
            derivations.append(
                whole := Derivation(previous, new, claims, settled, recorded.renames)
            )
            # The baseline will have only the claims that hold, and must give the same upgrade.
            upgrade = _replayed(previous, new, whole.upgrade)
            if not same:
                self.errors += self._unknown_definitions(new, whole)
            elif recorded.conversions and upgrade.rules != recorded.rules:
                self.errors += self._unknown_definitions(new, whole) or _dropped(
                    new, recorded, since
                )
            if same and (pending.conversions or recorded.conversions):
                obstacles = _obstacles(job, new, same, whole, recorded, pending)
                pending = replace(pending, obstacles=tuple(dict.fromkeys(obstacles)))
        elif same:  # The previous version is retired, and the baseline need not change for that.
            upgrade = recorded

        if derivations and versioned:
            raised = self._raised | raised_in(new)
            self.errors += (
                each.location.error(
                    f"in {job.name}, the values under {name} would not be converted, since they "
                    f"are moved or removed too; declare that with {RENAMED_FROM}, or accept the "
                    "two changes as separate versions"
                )
                for name, each in derivations[0].missed_conversions(raised.values())
            )
        for each in derivations:
            self.errors += each.errors
            self._matched.update(keys[r.pointer] for r in each.upgrade.renames if r.pointer in keys)
        for pointer in written.keys() - known:
            at = location_of(new, pointer)
            doubt = _unmatched(at, written[pointer], pointer, derivations)
            if not doubt.is_warning or (keys[pointer], at) not in self._doubts:
                self._doubts[keys[pointer], at] = doubt
        return upgrade, pending

    def _unknown_definitions(self, new: SchemaDescription, derived: Derivation) -> list[Diagnostic]:
        """Report a definition that would lose its conversion by moving to a file of a new name."""
        return [
            error
            for key, error in derived.unconverted.items()
            if self._definitions.isdisjoint((new.uses[key].source, new.uses[key].name))
        ]


def _obstacles(
    job: JobDescription,
    new: SchemaDescription,
    same: SchemaDescription,
    whole: Derivation,
    recorded: DerivedUpgrade,
    pending: DerivedUpgrade,
) -> Iterator[Diagnostic]:
    """Report the conversions that older runs would skip, if a schema replaced its own baseline.

    Args:
        job: The job that has the schema.
        new: The schema.
        same: The schema's baseline.
        whole: The derivation of `new` from the previous version.
        recorded: The baseline's upgrade from the previous version.
        pending: The upgrade from the baseline to `new`.
    """
    raised = raised_in(same) | raised_in(new)
    unaccepted = {each.source for each in pending.conversions}
    converted = unaccepted | {each.source for each in recorded.conversions}
    missed = whole.missed_conversions(raised[each] for each in sorted(converted & raised.keys()))
    skipped = {each.use.source for _, each in missed}
    skipped |= unaccepted & {new.uses[key].source for key in whole.unconverted}
    for source in sorted(skipped):
        remedy = f"set the x-job.version of {job.name} to {job.version + 1}"
        if source in unaccepted:
            baseline = f"{job.name}.v{job.version}.json"
            remedy += f", or delete {baseline} if the job's step already gives converted values"
        message = f"runs from before version {job.version} would skip the conversion of {source}"
        yield raised[source].location.error(f"{message}; {remedy}")


def _dropped(new: SchemaDescription, kept: DerivedUpgrade, since: Derivation) -> list[Diagnostic]:
    """Report each accepted conversion whose definition has been replaced within its version."""
    return [
        new.origins["#"].error(
            f"older runs reach this version through a conversion of {source}, which this change "
            "would skip; raise x-job.version"
        )
        for source in sorted(since.displaced & {each.source for each in kept.conversions})
    ]


def _carried(since: Derivation, recorded: Mapping[str, str]) -> dict[str, str]:
    """Return the name in the previous version of each property that has had another one since."""
    renamed, claims = _recorded(since.upgrade), {}
    for pointer, (_, before) in since.predecessors.items():
        if first := [recorded[each] for each in before if each in recorded]:
            claims[pointer] = first[0]
        elif pointer in renamed:
            claims[pointer] = renamed[pointer]
    return claims


def _unmatched(
    at: Location, old: str, pointer: str, derivations: Sequence[Derivation]
) -> Diagnostic:
    if not derivations:
        remedy = "run `jobshape accept` on the schema as it was, and then rename"
        return at.warning(f"{RENAMED_FROM} has no effect without a baseline; {remedy}")
    names = [name for each in derivations for name in each.unmatched.get(pointer, ())]
    remedy = did_you_mean(old, names, "give the name that it has there, or remove the keyword")
    message = f"{RENAMED_FROM} names {quote(old)}, which this object does not have in the baseline"
    return at.error(f"{message}; {remedy}")
