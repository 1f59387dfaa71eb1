"""Gives a stored run's input and results the types that its job generates."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic_core import to_json

from jobshape._job import Job
from jobshape._queue.catalog import Catalog
from jobshape._queue.rules.upgrading import UpgradeError, upgrade_result
from jobshape._records import Run
from jobshape._results import has_secrets, without_secrets
from jobshape._secrets.scrubber import Scrubber
from jobshape.model import Result
from jobshape.model._builder import restore
from jobshape.model._properties import REDACTED
from jobshape.model._redaction import redact
from jobshape.model._result import RESULT


def with_typed_results(
    run: Run, job: Job[Any, Any] | None, catalog: Catalog, *, upgrade: bool, reveal: bool
) -> Run:
    """Read each result with the schema of the run's version, or else with the job's current one.

    With `upgrade`, a result is read in the current version if it can be. One that fits neither
    schema whole is left to `Result.read` of the first.
    """
    reveal = reveal and not run.archived  # An archive has only the redacted results.
    versions = job.versions if job else ()
    current = [each.result for each in versions[-1:] if each.result]
    own = [each.result for each in versions[:-1] if each.version == run.version and each.result]
    must_change = any(each.result_upgrade for each in versions if each.version > run.version)

    def read(stored: Any) -> Any:
        if upgrade and not must_change:
            return _read(current + own, stored, reveal)
        if upgrade and job:
            with suppress(UpgradeError):
                if moved := upgrade_result(job, catalog.steps, run.version, stored, Scrubber()):
                    return _read(current, moved[RESULT], reveal)
        # The current schema might fit the old names, and give them another meaning.
        return _read(own + current, stored, reveal)

    assignments = tuple(
        each if each.result is None else replace(each, result=read(each.result))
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
