"""Wakes a worker on PostgreSQL's NOTIFY. Nothing depends on it, since workers also poll."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from jobshape._store.database import CHANNEL, Database, log
from jobshape._store.engines import is_direct

_SECONDS_TO_RECONNECT = 1.0


def listen(database: Database, wake: Callable[[], None], closed: threading.Event) -> None:
    while not closed.is_set():
        try:
            pooled = database.engine.raw_connection()
            connection: Any = pooled.driver_connection
            pooled.detach()  # Or it would keep one of the pool's places for good.
            with connection:
                connection.autocommit = True
                if not is_direct(connection):
                    return  # A pooler would hand the notifications to its other clients.
                connection.execute(f"LISTEN {CHANNEL}")
                while not closed.is_set():
                    if list(connection.notifies(timeout=0.5, stop_after=1)):
                        wake()
        except Exception as error:  # noqa: BLE001 - The worker reports an outage itself.
            log.debug("Not listening for notifications: %s", error)
            closed.wait(_SECONDS_TO_RECONNECT)
