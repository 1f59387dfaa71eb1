"""Everything that the commands use of the App, the store and the worker that is not public."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from jobshape import App, Job, Migrated, Scope
from jobshape._app.working import GRACE
from jobshape._rules.revisions import Prover, Revision
from jobshape._store.migrate import formats, job_tables
from jobshape._store.query.filters import Filter, filterable_columns
from jobshape._worker.signals import calling_on_signal

__all__ = ["GRACE", "Filter", "calling_on_signal", "filterable_columns"]


def handled_jobs(app: App) -> dict[str, Job[Any, Any]]:
    """Return the jobs for which the App has a handler, by name."""
    return {name: handler.job for name, handler in app._registry.handlers.items()}


def is_in_memory(app: App) -> bool:
    """Return whether the App's database exists only in this process."""
    return app._database.is_in_memory


def run_exists(app: App, handle: str, scope: Scope) -> bool:
    """Return whether the scope has a run with this handle, without loading the run."""
    return app._has_ended(handle, scope) is not None


def migrate(app: App, jobs: Iterable[Job[Any, Any]], prove: Prover, *, dry_run: bool) -> Migrated:
    """Migrate as `App.migrate` does, with `prove` to decide whether a change is compatible."""
    return app._setup.migrate(app._named_or_all(list(jobs)), dry_run=dry_run, prove=prove)


def migration_sql(
    jobs: Iterable[Job[Any, Any]],
    earlier: Mapping[tuple[str, int], Mapping[str, Any]],
    dialect: str,
    prove: Prover,
) -> Iterator[str]:
    """Yield the statements that migrate a database, without connecting to it.

    `earlier` says what the database holds: for each job name and version, the other fields of
    its Revision.
    """
    yield from formats.without_database(dialect)
    for version in (each for job in jobs for each in job.versions):
        key = version.name, version.version
        found = job_tables.Found(Revision(*key, **earlier[key])) if key in earlier else None
        yield from job_tables.plan(Revision.of(version), found, dialect, prove).statements
