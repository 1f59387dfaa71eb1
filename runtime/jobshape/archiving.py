"""The seam between the runtime and an archive, such as `jobshape.cassandra`.

It is not part of the public interface, and may change in any release.
"""

from __future__ import annotations

from jobshape._app import App
from jobshape._features.archive.archiver import Archiver
from jobshape._features.archive.backend import Backend, Detail, Saved, SavedAssignment, Update
from jobshape._features.archive.reader import Reader
from jobshape._queue.rules.selection import checked_limit, checked_scope

__all__ = [
    "Backend",
    "Detail",
    "Reader",
    "Saved",
    "SavedAssignment",
    "Update",
    "attach",
    "attached",
    "checked_limit",
    "checked_scope",
    "is_in_memory",
]


def attach(app: App, backend: Backend) -> Reader:
    """Have an App keep its records in an archive and fall back to it. Return its reader."""
    app._archiver = Archiver(app._store, backend)
    return app._archiver.reader


def is_in_memory(app: App) -> bool:
    """Return whether an App's queue is lost when its process ends."""
    return app._store.database.is_in_memory


def attached(app: App) -> tuple[Backend, Reader] | None:
    """Return the archive of an App's present database with its reader, if there is one."""
    archiver = app._archive
    return None if archiver is None else (archiver.backend, archiver.reader)
