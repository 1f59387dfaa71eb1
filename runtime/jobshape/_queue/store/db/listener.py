"""Wakes a worker on PostgreSQL's NOTIFY. Nothing depends on it, since workers also poll."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Any

from jobshape._log import log
from jobshape._queue.store.connections import deadlines, failures
from jobshape._queue.store.connections.settings import is_direct
from jobshape._queue.store.db.database import Database
from jobshape._queue.store.db.transaction import CHANNEL

_SECONDS_TO_RECONNECT = 1.0


def listen(database: Database, wake: Callable[[], None], closed: threading.Event) -> None:
    """Call `wake` on each NOTIFY until `closed` is set, reconnecting after any error."""
    if database.engine.dialect.driver != "psycopg":
        log.info("Not listening for notifications, which needs psycopg; polling instead")
        return
    while not closed.is_set():
        try:
            with deadlines.watching(database.engine):
                _listen_until_closed(database, wake, closed)
        except Exception as error:  # noqa: BLE001 - The worker reports an outage itself.
            log.debug("Not listening for notifications: %s", failures.first_line(error))
            closed.wait(_SECONDS_TO_RECONNECT)
        else:
            return


def _listen_until_closed(
    database: Database, wake: Callable[[], None], closed: threading.Event
) -> None:
    pooled = database.engine.raw_connection()
    connection: Any = pooled.driver_connection
    pooled.detach()  # The connection must not take up a slot of the pool for good.
    with connection:
        connection.autocommit = True
        if not is_direct(connection):
            return  # A pooler would hand the notifications to its other clients.
        check_at = 0.0
        while not closed.is_set():
            if time.monotonic() >= check_at:  # Repeating LISTEN reveals a silent connection.
                connection.execute(f"LISTEN {CHANNEL}", prepare=False)
                check_at = time.monotonic() + deadlines.SILENT_SECONDS
            if list(connection.notifies(timeout=0.5, stop_after=1)):
                wake()
