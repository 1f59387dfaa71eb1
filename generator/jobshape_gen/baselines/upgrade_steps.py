"""Checks that an App's upgrade steps can move every older version's inputs to the current one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

from jobshape import Job, UnstorableValue
from jobshape.codegen import Step, UpgradeError, upgrade
from pydantic import ValidationError

from jobshape_gen.baselines.files import path_of
from jobshape_gen.compare.schemas import compare_schemas, removed_properties
from jobshape_gen.description import JobDescription
from jobshape_gen.diagnostics import Diagnostic, quote
from jobshape_gen.settings import Settings, display_path


def check_steps(
    settings: Settings, described: JobDescription, job: Job[Any, Any], steps: Mapping[int, Step]
) -> Iterator[Diagnostic]:
    """Report a job's missing upgrade steps, and the examples that its steps would strand.

    Args:
        settings: The project's settings.
        described: The job's description, with its older versions.
        job: The same job, imported from the generated code.
        steps: The App's upgrade steps for the job, by the version that each upgrades from.
    """
    for (old, new), source in zip(pairwise(described.versions), job.older, strict=True):
        file = display_path(path_of(settings, old))
        if old.version not in steps and (why := _why_step_is_needed(old, new)):
            remedy = f"add @app.upgrade({described.module}, from_version={old.version})"
            message = f"{job.name} has no upgrade step from version {old.version}, but {why}"
            yield Diagnostic(file, 1, 1, f"{message}; {remedy}")
            continue
        examples = list(_valid_examples(source, old.input.document.get("examples", ())))
        if old.version in steps and not examples:
            message = f"version {old.version} of {job.name} has no examples to try its step on"
            yield Diagnostic(file, 1, 1, message, is_warning=True)
        for number, model in examples:
            try:
                job.storage.row_of(upgrade(job, steps, source, model))
            except (UpgradeError, UnstorableValue) as error:
                yield Diagnostic(file, 1, 1, f"example {number} would be stranded: {error}")


def _why_step_is_needed(old: JobDescription, new: JobDescription) -> str | None:
    if lost := removed_properties(old.input, new.input):
        return f"version {new.version} does not declare {', '.join(lost[:5])}"
    verdict = compare_schemas(old.input, new.input)[0]
    if verdict.kind == "breaking":
        return f"version {new.version} refuses {quote(verdict.witness)}"
    return f"version {new.version} may refuse its inputs" if verdict.kind == "unknown" else None


def _valid_examples(source: Job[Any, Any], examples: Any) -> Iterator[tuple[int, Any]]:
    """Yield the number and model of each valid example, with defaults filled in as when stored."""
    for number, example in enumerate(examples, 1):
        try:
            yield number, source.model.model_validate(example).with_defaults()
        except ValidationError:
            continue
