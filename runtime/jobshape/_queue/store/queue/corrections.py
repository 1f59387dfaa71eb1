"""Prepares and checks a retry's input. Users' upgrade steps run outside any transaction."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from jobshape._errors import UnstorableValue
from jobshape._queue.catalog import Catalog
from jobshape._queue.rules import correcting
from jobshape._queue.rules.requests import make_request
from jobshape._queue.rules.upgrading import UpgradeError
from jobshape._queue.store.db.database import Database
from jobshape._queue.store.queue import inputs
from jobshape._queue.store.queue.retries import NewInput, Original, read_outdated, unreadable
from jobshape._records import Scope
from jobshape.model import Model


def present_input(catalog: Catalog, original: Original) -> Model:
    """Return a run's input in its job's present version, narrowed to the undelivered targets.

    Raises:
        LookupError: The input cannot be read, or cannot be upgraded.
    """
    run, model, undelivered = original
    if model is None or (source := catalog.reader(run.job, run.digest)) is None:
        raise unreadable(run)
    try:
        model = catalog.upgraded(source, model)
    except UpgradeError as error:
        raise LookupError(f"the input of {run.handle} cannot be upgraded: {error}") from None
    return inputs.narrowed(catalog.jobs[run.job], model, undelivered) if undelivered else model


def without_stranding(
    database: Database, catalog: Catalog, scope: Scope, skipped: set[str] | None, handles: list[str]
) -> list[str]:
    """Return the handles, except those of runs whose retry with the same input would strand.

    Those are added to `skipped`. If that is None, this raises LookupError instead.
    """
    for run, model, undelivered in database.read(
        lambda t: read_outdated(t, catalog, handles, scope)
    ):
        source = catalog.reader(run.job, run.digest)
        assert source is not None
        assert model is not None
        try:
            upgraded = catalog.upgraded(source, inputs.narrowed(source, model, undelivered))
            catalog.jobs[run.job].storage.row_of(upgraded)
        except (UpgradeError, UnstorableValue) as error:
            if skipped is None:
                raise LookupError(
                    f"the input of {run.handle} cannot be upgraded: {error}; "
                    "fix the upgrade step, or retry the run with a corrected input"
                ) from None
            skipped.add(run.handle)
    return [each for each in handles if each not in (skipped or ())]


def new_input(
    catalog: Catalog,
    original: Original,
    given: Model | Mapping[str, Any] | None,
    changes: Mapping[str, Any],
) -> NewInput:
    """Validate the whole input that was given, or else the run's own input with the changes."""
    run, stored, undelivered = original
    job, source = catalog.jobs.get(run.job), catalog.reader(run.job, run.digest)
    if job is None:
        raise unreadable(run)
    base, base_version, why = None, job, ""
    try:
        base = present_input(catalog, original)
    except LookupError as error:
        why = str(error)
    if base is not None:
        given = correcting.changed(job, base, changes) if given is None else given
    elif stored is not None and source is not None:  # The input cannot be upgraded as it is.
        base, base_version = inputs.narrowed(source, stored, undelivered), source
        if given is None:
            steps = catalog.steps_of(job.name)
            given = correcting.changed_while_upgrading(job, steps, source, base, changes, why)
    elif given is None:
        raise LookupError(f"{unreadable(run)}; or give the whole input")
    [item] = make_request(job, [given], scope=run.scope).items
    wanted = correcting.targets_to_run(item.targets, base_version, base, undelivered)
    return NewInput(job, item.model, wanted)
