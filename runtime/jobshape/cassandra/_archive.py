"""Attaches an App to a keyspace, and lists the runs that are archived there."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable
from datetime import timedelta

from cassandra.cluster import Session

from jobshape import App, ArchiveRefused, ArchiveUnavailable, Page, RunEntry
from jobshape._features.archive.archiver import Archiver
from jobshape._features.archive.reader import Reader
from jobshape._queue.rules.selection import checked_limit, checked_scope
from jobshape.cassandra._connection import Connection
from jobshape.cassandra._tables import Place, Tables

log = logging.getLogger("jobshape.cassandra")

_MAX_TTL = timedelta(days=3650)
_MAX_TARGETS = 10_000  # A page ends once it holds this many targets.


def archive(
    app: App,
    session: Session | Callable[[], Session],
    *,
    keyspace: str | None = None,
    ttl: timedelta | None = None,
) -> Archive:
    """Keep an App's records in Cassandra, and have its reads fall back to them.

    Call this in every process that works or reads. Attaching again changes nothing.

    Args:
        app: The App whose runs to archive, including those that it already has.
        session: Your own Session, which jobshape never closes. A Session does not survive a fork,
            so under Celery give a function that returns one. Each process calls it on first use,
            or at once if the App is on memory://.
        keyspace: An existing keyspace, in which missing tables are created. The default is the
            Session's own.
        ttl: How long after a run was enqueued its record expires. None keeps records for ever.
            So does an expiry after January 2038, on a server that cannot store one.

    Returns:
        The archive, which can list its runs.

    Raises:
        TypeError: `session` is neither a Session nor a function.
        ValueError: The keyspace does not exist, `ttl` is not valid, or the App is already attached
            with other options.
    """
    if not (isinstance(session, Session) or callable(session)):
        raise TypeError(
            "session should be a cassandra-driver Session, or a function that gives one"
        )
    if ttl is not None and not (isinstance(ttl, timedelta) and timedelta(0) < ttl <= _MAX_TTL):
        raise ValueError("ttl should be a positive timedelta of at most 10 years, or None")
    if keyspace is None and isinstance(session, Session):
        keyspace = session.keyspace
    if not (isinstance(keyspace, str) and re.fullmatch(r"\w{1,48}", keyspace, re.ASCII)):
        raise ValueError("keyspace should be the name of an existing keyspace")

    if attached := app._archive:
        tables = attached.backend
        if not isinstance(tables, Tables) or (tables.keyspace, tables.ttl) != (keyspace, ttl):
            raise ValueError("this App already has an archive, with another keyspace or ttl")
        return Archive(tables, attached.reader)

    connection = Connection(session, keyspace)
    if isinstance(session, Session):
        try:
            connection.open()
        except (ArchiveRefused, ArchiveUnavailable) as error:
            log.warning("The archive's tables will be checked later: %s", error)
    elif app._store.database.is_in_memory:
        # Such an App writes its last records as Python exits, when the driver cannot connect.
        try:
            connection.open()
        except Exception as error:  # noqa: BLE001 - The function may work only after start-up.
            log.warning("The archive will be opened later: %s", error)
    tables = Tables(connection, ttl)
    app._archiver = Archiver(app._store, tables)
    return Archive(tables, app._archiver.reader)


class Archive:
    """The records in one keyspace. Get it from `archive`, and read single runs with `app.get`."""

    def __init__(self, tables: Tables, reader: Reader):
        self._tables, self._reader = tables, reader

    def runs(
        self, *, scope: str = "", after: str | None = None, limit: int = 100
    ) -> Page[RunEntry]:
        """Return a page of a scope's archived runs, newest first.

        Args:
            scope: The tenant that the runs belong to.
            after: The `cursor` of the previous page, or None for the first page.
            limit: The most items to return, from 1 to 1,000.

        Raises:
            ArchiveRefused: Cassandra rejects the request, as for a missing permission.
            ArchiveUnavailable: Cassandra cannot be reached.
            TypeError: The scope is not a string.
            ValueError: The scope, the cursor or the limit is not valid.
        """
        if not isinstance(checked_scope(scope), str):
            raise TypeError("the archive lists one scope at a time, so scope should be a string")
        checked_limit(limit)
        items: list[RunEntry] = []
        targets, cursor = 0, None
        for place in self._tables.newest_first(scope, _parse_cursor(after), limit + 1):
            if len(items) == limit or targets >= _MAX_TARGETS:
                return Page(items, cursor)
            if saved := self._tables.read(place.handle, scope, "entry"):
                items.append(self._reader.entry(saved))
                targets += len(saved.assignments)
                cursor = ".".join(map(str, place))
        return Page(items, None)


def _parse_cursor(cursor: str | None) -> Place | None:
    if cursor is None:
        return None
    if not (found := re.fullmatch(r"([0-9]{1,18})\.([0-9]{1,18})\.([0-9a-f]{32})", cursor)):
        raise ValueError("after should be the cursor of an earlier page of the archive")
    return Place(int(found[1]), int(found[2]), found[3])
