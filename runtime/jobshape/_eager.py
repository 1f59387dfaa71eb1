"""Runs each job as it is enqueued, for `testing.eager`."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import sqlalchemy as sa

from jobshape._app import App
from jobshape._queue.store.connections.given import connection_of, is_django_connection


class Eager:
    """Drains an App's queue as soon as a worker would be able to see a new run."""

    def __init__(self, app: App, drain: Callable[[], None]):
        self._app, self._drain = app, drain
        self._draining, self._is_wanted = threading.Lock(), False
        self._has_runs = WeakKeyDictionary[sa.Connection, bool]()  # In its present transaction.

    def __call__(self, given: Any) -> None:
        """React to a change. `given` is the `connection=` that it was made in, or None."""
        if is_django_connection(given) and self._app._store is not self._app._test_store():
            given.on_commit(self._run)
        elif given is None or is_django_connection(given):
            self._run()
        else:
            if (connection := connection_of(given)) not in self._has_runs:
                sa.event.listen(connection, "commit", self._commit_and_run)
                sa.event.listen(connection, "rollback", self._forget)
            self._has_runs[connection] = True

    def _forget(self, connection: sa.Connection) -> None:
        self._has_runs[connection] = False

    def _commit_and_run(self, connection: sa.Connection) -> None:
        """Commit now, since SQLAlchemy has an event before a Connection's commit but none after."""
        if self._has_runs[connection]:
            self._forget(connection)
            connection.exec_driver_sql("COMMIT")
            self._run()

    def _run(self) -> None:
        """Drain, unless a worker is running already. So a handler's enqueue only queues its run."""
        self._is_wanted = self._app._eager is self
        while self._is_wanted and not self._app._workers and self._draining.acquire(blocking=False):
            try:
                self._is_wanted = False
                self._drain()
            finally:
                self._draining.release()
