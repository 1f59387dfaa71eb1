"""Checks that an App's upgrade steps can move every older version's inputs to the current one."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

from jobshape import Job, UnstorableValue
from jobshape.codegen import Step, UpgradeError, redact, upgrade
from pydantic import ValidationError

from jobshape_gen.baselines.files import path_of
from jobshape_gen.compare.paths import format_path
from jobshape_gen.compare.random_inputs import random_inputs
from jobshape_gen.compare.schemas import compare_schemas, removed_properties
from jobshape_gen.compare.witnesses import Witnesses
from jobshape_gen.description import JobDescription
from jobshape_gen.diagnostics import Diagnostic
from jobshape_gen.settings import Settings, display_path

_RANDOM_INPUTS = 200
_MAX_REPORTED = 10
_MAX_SHOWN_LENGTH = 500


def check_steps(
    settings: Settings, described: JobDescription, job: Job[Any, Any], steps: Mapping[int, Step]
) -> Iterator[Diagnostic]:
    """Report a job's missing upgrade steps, and the inputs that its steps would strand.

    Args:
        settings: The project's settings.
        described: The job's description, with its older versions.
        job: The same job, imported from the generated code.
        steps: The App's upgrade steps for the job, by the version that each upgrades from.
    """
    for (old, new), source in zip(pairwise(described.versions), job.older, strict=True):
        file = display_path(path_of(settings, old))
        if old.version not in steps and (why := _why_step_is_needed(old, new, source)):
            remedy = f"add @app.upgrade({described.module}, from_version={old.version})"
            message = f"{job.name} has no upgrade step from version {old.version}, but {why}"
            yield Diagnostic(file, 1, 1, f"{message}; {remedy}")
            continue
        for message, is_warning in _try_steps(old, new, source, job, steps):
            yield Diagnostic(file, 1, 1, message, is_warning)


def _try_steps(
    old: JobDescription,
    new: JobDescription,
    source: Job[Any, Any],
    job: Job[Any, Any],
    steps: Mapping[int, Step],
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
    # Without a step, the new version has been proved to accept every input as it is.
    if not any(old.version <= version < new.version for version in steps):
        return
    witnesses = Witnesses(old.input, new.input)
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
    value: Any, source: Job[Any, Any], job: Job[Any, Any], steps: Mapping[int, Step]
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
