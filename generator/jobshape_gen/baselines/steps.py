"""Whether an App's upgrade steps carry every kept version to the present one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

from jobshape import Job, UnstorableValue
from jobshape._rules.upgrading import Step, Unmovable, upgrade
from pydantic import ValidationError

from jobshape_gen.baselines.files import path_of
from jobshape_gen.compare.jobs import compare, undeclared
from jobshape_gen.description import JobDescription
from jobshape_gen.diagnostics import Diagnostic, quote
from jobshape_gen.settings import Settings, shown


def check_steps(
    settings: Settings, described: JobDescription, job: Job[Any, Any], steps: Mapping[int, Step]
) -> Iterator[Diagnostic]:
    for (old, new), source in zip(pairwise(described.versions), job.older, strict=True):
        file = shown(path_of(settings, old))
        if old.version not in steps and (why := _why_a_step(old, new)):
            remedy = f"add @app.upgrade({described.module}, from_version={old.version})"
            message = f"{job.name} has no upgrade step from version {old.version}, but {why}"
            yield Diagnostic(file, 1, 1, f"{message}; {remedy}")
            continue
        examples = list(_valid(source, old.schema.get("examples", ())))
        if old.version in steps and not examples:
            message = f"version {old.version} of {job.name} has no examples to try its step on"
            yield Diagnostic(file, 1, 1, message, is_warning=True)
        for number, model in examples:
            try:
                job.storage.row_of(upgrade(job, steps, source, model))
            except (Unmovable, UnstorableValue) as error:
                yield Diagnostic(file, 1, 1, f"example {number} would be stranded: {error}")


def _why_a_step(old: JobDescription, new: JobDescription) -> str | None:
    if lost := undeclared(old, new):
        return f"version {new.version} does not declare {', '.join(lost[:5])}"
    verdict = compare(old, new).verdict
    if verdict.kind == "breaking":
        return f"version {new.version} refuses {quote(verdict.witness)}"
    return f"version {new.version} may refuse its inputs" if verdict.kind == "unknown" else None


def _valid(source: Job[Any, Any], examples: Any) -> Iterator[tuple[int, Any]]:
    """As they would have been stored."""
    for number, example in enumerate(examples, 1):
        try:
            yield number, source.model.model_validate(example).with_defaults()
        except ValidationError:
            continue
