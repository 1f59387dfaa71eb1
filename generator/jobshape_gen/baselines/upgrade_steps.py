"""Checks that an App's upgrade steps can move every older version's inputs to the current one."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

from jobshape import Job, UnstorableValue
from jobshape.codegen import (
    RESULT,
    Scrubber,
    Steps,
    UpgradeError,
    redact,
    upgrade,
    upgrade_result,
    without_prose,
)
from pydantic import ValidationError
from pydantic_core import to_json

from jobshape_gen.baselines.old_names import under_old_names
from jobshape_gen.baselines.review import version_location
from jobshape_gen.compare.paths import format_path
from jobshape_gen.compare.random_inputs import random_inputs
from jobshape_gen.compare.schemas import compare_schemas, removed_properties
from jobshape_gen.compare.witnesses import Witnesses
from jobshape_gen.description import JobDescription, SchemaDescription
from jobshape_gen.diagnostics import Diagnostic, quote
from jobshape_gen.source import SHARED_VERSION

_RANDOM_INPUTS = 200
_MAX_REPORTED = 10
_MAX_SHOWN_LENGTH = 500


def check_steps(
    described: JobDescription, job: Job[Any, Any], steps: Steps
) -> Iterator[Diagnostic]:
    """Report a job's missing upgrade steps, and the inputs that its steps would strand.

    Args:
        described: The job's description, with its older versions.
        job: The same job, imported from the generated code.
        steps: The App's upgrade steps and conversions.
    """
    if missing := list(_missing_conversions(described, steps)):
        yield from missing
        return
    at = version_location(described)
    for (old, new), source in zip(pairwise(described.versions), job.older, strict=True):
        start = f"in version {old.version} of {job.name}, "
        has_step = (job.name, old.version) in steps
        remedy = f"add @app.upgrade({described.module}, from_version={old.version})"
        if new is described:
            remedy += _other_remedy(old, new)
        # A derived upgrade may be all that is needed, which only trying it shows.
        if not (has_step or new.upgrade.rules) and (why := _why_step_is_needed(old, new, source)):
            message = f"{job.name} has no upgrade step from version {old.version}, but {why}"
            yield at.error(f"{message}; {remedy}")
            continue
        for message, is_warning in _try_steps(old, new, source, job, steps):
            ending = f"; {remedy}" if f"no step from version {old.version}," in message else ""
            error = at.error(start + message + (ending if new.upgrade.rules else ""))
            yield replace(error, is_warning=is_warning)
        if old.result and new.result_upgrade.conversions:
            for message, is_warning in _try_on_results(old.result.holder, source, job, steps):
                yield replace(at.error(start + message), is_warning=is_warning)


def _missing_conversions(job: JobDescription, steps: Steps) -> Iterator[Diagnostic]:
    """Yield errors that do not name the job, so that those of all jobs are the same."""
    current = {
        use.source: schema.origins[f"#/$defs/{key}"]
        for schema in job.schemas
        for key, use in schema.uses.items()
    }
    for version in job.versions[1:]:
        for each in (*version.upgrade.conversions, *version.result_upgrade.conversions):
            if (each.source, each.from_version) not in steps:
                message = f"{each.source} has no conversion from version {each.from_version}"
                remedy = f"add @app.upgrade({quote(each.source)}, from_version={each.from_version})"
                yield current.get(each.source, each.location).error(f"{message}; {remedy}")


def _other_remedy(old: JobDescription, new: JobDescription) -> str:
    """Offer one conversion in place of a step for each job, if a shared definition has changed."""
    before = {use.source: old.input.bundled["$defs"][key] for key, use in old.input.uses.items()}
    handled = {each.source for each in new.upgrade.conversions}
    for key, use in new.input.uses.items():
        now = new.input.bundled["$defs"][key]
        was = before.get(use.source, now)
        if use.source not in handled and without_prose(was) != without_prose(now):
            version = now.get(SHARED_VERSION, 1)
            return (
                f"; or, to convert {use.source} once for all jobs, give it "
                f"{SHARED_VERSION}: {version + 1} and run `jobshape accept --rewrite`"
            )
    return ""


def _try_on_results(
    holder: SchemaDescription, source: Job[Any, Any], job: Job[Any, Any], steps: Steps
) -> Iterator[tuple[str, bool]]:
    """Upgrade results of an older version, and yield the problem with the smallest that has one."""
    assert source.result is not None
    results = (each[RESULT] for each in random_inputs(holder, _RANDOM_INPUTS))
    for result in sorted(results, key=lambda each: len(repr(each))):
        if source.result.hold_stored(result) is None:
            continue
        shown = to_json(source.result.read(result)).decode()
        start = f"the result {shown[:_MAX_SHOWN_LENGTH]}"
        try:
            moved = upgrade_result(job, steps, source.version, result, Scrubber())
        except UpgradeError as error:
            yield f"{start} would strand its run: {error}", False
            return
        if moved is None:
            yield f"{start} would not fit version {job.version}, and would stay as it is", True
            return


def _try_steps(
    old: JobDescription,
    new: JobDescription,
    source: Job[Any, Any],
    job: Job[Any, Any],
    steps: Steps,
) -> Iterator[tuple[str, bool]]:
    """Upgrade inputs of the version `old`, and yield each message and whether it is a warning."""

    def stranded(inputs: Iterable[Any]) -> list[tuple[Any, str]]:
        distinct = {json.dumps(each): each for each in inputs}.values()
        return [
            (each, why) for each in distinct if (why := _why_stranded(each, source, job, steps))
        ]

    for number, example in enumerate(old.input.document.get("examples", ()), 1):
        if why := _why_stranded(example, source, job, steps):
            yield f"example {number} would be stranded: {why}", False
    # With nothing to run, the new version has been proved to accept every input as it is.
    has_step = any((job.name, each) in steps for each in range(old.version, new.version))
    if not (new.upgrade.rules or has_step):
        return
    witnesses = Witnesses(old.input, under_old_names(new))
    # A random input is harder to read than a witness, so only the smallest is ever shown.
    found = (
        stranded(witnesses)
        or sorted(
            stranded(random_inputs(old.input, _RANDOM_INPUTS)), key=lambda each: len(repr(each[0]))
        )[:1]
    )
    # One input for each reason comes first, so that a common reason cannot crowd out a rare one.
    firsts = {why: index for index, (_, why) in reversed(list(enumerate(found)))}
    order = sorted(range(len(found)), key=lambda index: firsts[found[index][1]] != index)
    for value, why in (found[index] for index in order[:_MAX_REPORTED]):
        yield f"the input {_shown(source, value)} would be stranded: {why}", False
    if more := len(found[_MAX_REPORTED:]):
        yield f"{more:,} more of the inputs that were tried would be stranded", False
    if witnesses.missed:
        paths = ", ".join(map(format_path, list(witnesses.missed)[:5]))
        yield f"not every change could be tried at {paths}; test the step there yourself", True


def _why_stranded(
    value: Any, source: Job[Any, Any], job: Job[Any, Any], steps: Steps
) -> str | None:
    """Return why an input would be stranded, or None if it upgrades or could not be stored."""
    try:
        stored = source.model.model_validate(value).with_defaults()
        source.storage.row_of(stored)
    except (ValidationError, UnstorableValue):
        return None
    try:
        job.storage.row_of(upgrade(job, steps, source, stored))
    except (UpgradeError, UnstorableValue) as error:
        return str(error)
    return None


def _why_step_is_needed(
    old: JobDescription, new: JobDescription, source: Job[Any, Any]
) -> str | None:
    if lost := removed_properties(old.input, new.input):
        return f"version {new.version} does not declare {', '.join(lost[:5])}"
    verdict = compare_schemas(old.input, new.input)[0]
    if verdict.kind == "breaking":
        return f"version {new.version} refuses {_shown(source, verdict.witness)}"
    return f"version {new.version} may refuse its inputs" if verdict.kind == "unknown" else None


def _shown(source: Job[Any, Any], value: Any) -> str:
    """Format a valid input for a message. A secret may come from a default, enum or example."""
    try:
        text: str = json.dumps(
            redact(source.model.model_validate(value)).model_dump(mode="json", warnings=False),
            ensure_ascii=False,
        )
    except ValidationError:
        return "an input that is past the limits"
    return text if len(text) <= _MAX_SHOWN_LENGTH else f"{text[:_MAX_SHOWN_LENGTH]}..."
