"""Everything that the commands use of the App, the store and the worker that is not public."""

# Every name that this module imports is exported.
# mypy: implicit-reexport
# ruff: noqa: F401

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from jobshape import App, Job, Migrated, Scope
from jobshape._queue.rules.correcting import apply as apply_changes
from jobshape._queue.rules.correcting import path_of
from jobshape._queue.rules.revisions import Prover, Revision
from jobshape._queue.rules.selection import filterable_columns
from jobshape._queue.store.migrate import scripts
from jobshape._queue.store.migrate.reset import count_runs
from jobshape._queue.store.query.reads import has_ended
from jobshape._queue.worker.config import GRACE
from jobshape._queue.worker.signals import Interrupted, calling_on_signal, interrupting
from jobshape._records import FINISHED_REMEDY


def handled_jobs(app: App) -> dict[str, Job[Any, Any]]:
    """Return the jobs for which the App has a handler, by name."""
    return {name: handler.job for name, handler in app._registry.handlers.items()}


def has_archive(app: App) -> bool:
    return app._archive is not None


def is_in_memory(app: App) -> bool:
    """Return whether the App's database exists only in this process."""
    return app._store.database.is_in_memory


def run_exists(app: App, handle: str, scope: Scope) -> bool:
    """Return whether the queue has this run in the scope, without loading the run."""
    return app._ready().read(has_ended, handle, scope) is not None


def migrate(app: App, jobs: Iterable[Job[Any, Any]], prove: Prover, *, dry_run: bool) -> Migrated:
    """Migrate as `App.migrate` does, with `prove` to decide whether a change is compatible."""
    chosen = app._catalog.named_or_all(list(jobs))
    return app._store.setup.migrate(chosen, dry_run=dry_run, prove=prove)


def runs_to_reset(app: App, jobs: Iterable[Job[Any, Any]]) -> int:
    """Return how many runs `reset` would delete, even if the tables do not match the jobs."""
    return app._store.read(count_runs, [job.name for job in jobs])


def reset(app: App, jobs: Iterable[Job[Any, Any]]) -> int:
    """Start the jobs' tables afresh, and return how many runs that deleted."""
    return app._store.setup.reset(list(jobs), app._store.observers)


def migration_sql(
    jobs: Iterable[Job[Any, Any]],
    earlier: Mapping[tuple[str, int], Mapping[str, Any]],
    dialect: str,
    prove: Prover,
    is_committed: Callable[[str], bool],
) -> list[str]:
    """Return the statements that migrate a database, without connecting to it.

    `earlier` says what the database holds: for each job name and version, the other fields of
    its Revision. `is_committed` says whether the SQL that was printed earlier has some text.
    """
    recorded = [Revision(*key, **fields) for key, fields in earlier.items()]
    has_format = is_committed(scripts.FORMAT_MARKER)
    return scripts.offline_migration(dialect, list(jobs), recorded, prove, has_format=has_format)
