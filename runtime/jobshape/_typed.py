"""Gives a stored run's input and results the types that its job generates."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic_core import to_json

from jobshape._archive.inputs import restore
from jobshape._catalog import Catalog
from jobshape._job import Job
from jobshape._records import Run
from jobshape._results import has_secrets, without_secrets
from jobshape._rules.upgrading import UpgradeError
from jobshape._secrets.scrubber import Scrubber
from jobshape.model import Result
from jobshape.model._properties import REDACTED
from jobshape.model._redaction import redact
from jobshape.model._result import RESULT


def with_typed_results(
    run: Run, job: Job[Any, Any] | None, *, reveal: bool, prefer_current: bool = False
) -> Run:
    """Read each result with the schema of the run's version, or else with the job's current one.

    With `prefer_current`, the current one is tried first. A result that fits neither whole
    is left to `Result.read` of the first.
    """
    own = [each for each in job.older if each.version == run.version] if job else []
    versions = [job, *own] if prefer_current else [*own, job]
    schemas = [each.result for each in versions if each and each.result]
    reveal = reveal and not run.archived  # An archive has only the redacted results.
    assignments = tuple(
        each if each.result is None else replace(each, result=_read(schemas, each.result, reveal))
        for each in run.assignments
    )
    return replace(run, assignments=assignments)


def upgraded_input(run: Run, catalog: Catalog) -> Any:
    """Return a run's exact input in its job's current version, or as it is if that fails."""
    job = catalog.jobs.get(run.job)
    for version in job.older if job and run.input is not None else ():
        if version.version == run.version:
            with suppress(UpgradeError):
                return catalog.upgraded(version, run.input)
    return run.input


def _read(schemas: list[Result[Any]], stored: Any, reveal: bool) -> Any:
    if not schemas:  # A result may have been stored before credentials were hidden by name.
        return stored if reveal else without_secrets(None, stored, Scrubber())
    for schema in schemas:
        hides = not reveal and has_secrets(schema)
        if held := schema.hold_stored(stored):
            return getattr(redact(held) if hides else held, RESULT)
        if hides and REDACTED.encode() in to_json(stored):
            with suppress(ValueError):  # The placeholder is text, whatever the secret's type was.
                return getattr(restore(schema.holder, {RESULT: stored}), RESULT)
    return schemas[0].read(stored, reveal=reveal)
