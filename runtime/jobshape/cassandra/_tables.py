"""Writes the parts of records to their tables, and reads them back."""

from __future__ import annotations

import hashlib
import logging
import math
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, NamedTuple

from cassandra import InvalidRequest

from jobshape import ArchiveRefused, Scope
from jobshape._features.archive.backend import Detail, Saved, SavedAssignment, Update
from jobshape.cassandra._connection import Connection, Statement

log = logging.getLogger("jobshape.cassandra")

# These sizes bound the partitions. They are part of the stored format, and must not change.
_ASSIGNMENTS_PER_PAGE = 250
_SEQUENCES_PER_PAGE = 4096
_PERIOD_MICROSECONDS = 600_000_000

_MAX_INLINE_BYTES = 16_000  # A longer text is stored in pieces, and its cell refers to them.
_PIECE_CHARACTERS = 250_000  # Each piece is at most 1 MB.
_SPARE_SECONDS = 2  # TTLs are whole seconds, and a record is not read in its last second.
_REFERENCE = "@"  # No JSON text starts with this.
_EPOCH = datetime.fromtimestamp(0, UTC)
# Cassandra refuses a later expiry, unless it is upgraded. The margin allows for its clock.
_LAST_EXPIRY, _MARGIN = datetime.fromtimestamp(2**31 - 2, UTC), timedelta(days=1)
_USING = "USING TIMESTAMP ? AND TTL ?"
_OF_RUN = "WHERE scope = ? AND handle = ?"


class Place(NamedTuple):
    """Where a run is in its scope's listing."""

    created: int
    number: int
    handle: str


class _Expired(Exception):
    """Part of a record expired while the record was being read."""


def _key(scope: str) -> str:
    return f"/{scope}"  # Cassandra allows no empty partition key, and the default scope is empty.


class Tables:
    """The archive's back end. The protocol `Backend` describes its methods."""

    def __init__(self, connection: Connection, ttl: timedelta | None):
        self._connection, self.keyspace, self.ttl = connection, connection.keyspace, ttl
        self.name = f"cassandra:{self.keyspace}"

    def write(self, updates: Sequence[Update]) -> None:
        # Each stage refers only to earlier ones, so a reader never follows a dangling reference.
        stages: list[list[Statement]] = [[], [], [], []]
        periods: dict[tuple[str, int], Statement] = {}
        for update in sorted(updates, key=lambda each: each.created_at):
            seconds = self._seconds_left(update.created_at)
            if seconds is not None:
                writer = _RecordWriter(update, seconds, *stages)
                writer.add_parts()
                period = writer.created // _PERIOD_MICROSECONDS
                periods[update.scope, period] = self._period(update.scope, period)
        stages[0] += periods.values()
        for stage in stages:
            self._connection.run(stage)

    def _seconds_left(self, created_at: datetime) -> int | None:
        """Return the TTL with which a record's parts expire together, or None if they have.

        A TTL of 0 keeps them for ever.
        """
        if self.ttl is None:
            return 0
        expiry = created_at + self.ttl
        if expiry > _LAST_EXPIRY - _MARGIN and not self._can_expire_after_2038:
            return 0  # An earlier expiry would lose the record while it is still wanted.
        seconds = math.ceil(expiry.timestamp() - time.time())
        return seconds + _SPARE_SECONDS if seconds > 0 else None

    @cached_property
    def _can_expire_after_2038(self) -> bool:
        """Ask the server whether it takes such an expiry, with a write that stores nothing."""
        seconds = max(1, math.ceil((_LAST_EXPIRY + _MARGIN).timestamp() - time.time()))
        cql = "UPDATE {}.jobshape_handles USING TTL ? SET scope = null WHERE handle = 'none'"
        try:
            self._connection.rows(cql, seconds)
        except ArchiveRefused as error:
            if not isinstance(error.__cause__, InvalidRequest):
                raise
            log.warning(
                "Cassandra refuses an expiry after January 2038, so records with one are kept for "
                "ever. To have new ones expire, shorten ttl, or move Cassandra 5 to "
                "storage_compatibility_mode NONE and restart this process."
            )
            return False
        return True

    def _period(self, scope: str, period: int) -> Statement:
        """Return the write that lists a period for as long as any of its runs can be kept."""
        end = _EPOCH + timedelta(microseconds=(period + 1) * _PERIOD_MICROSECONDS)
        # The longest `ttl` has the highest timestamp, so lowering `ttl` hides no earlier record.
        rank = math.ceil(self.ttl.total_seconds()) if self.ttl else 2**31
        cql = f"INSERT INTO {{}}.jobshape_periods (scope, period) VALUES (?, ?) {_USING}"
        stamp = period * _PERIOD_MICROSECONDS - 2**31 + rank
        return cql, (_key(scope), period, stamp, self._seconds_left(end) or 0)

    def keep_alive(self, owner: str, seconds: int) -> None:
        if seconds:
            cql = "INSERT INTO {}.jobshape_owners (owner) VALUES (?) USING TTL ?"
            self._connection.rows(cql, owner, seconds)
        else:
            self._connection.rows("DELETE FROM {}.jobshape_owners WHERE owner = ?", owner)

    def read(self, handle: str, scope: Scope, detail: Detail) -> Saved | None:
        if not isinstance(scope, str):
            cql = "SELECT scope FROM {}.jobshape_handles WHERE handle = ?"
            if not (found := self._connection.rows(cql, handle)):
                return None
            scope = str(found[0][0][1:])
        try:
            return _RecordReader(self._connection, scope, handle).read(detail)
        except _Expired:
            return None

    def newest_first(self, scope: str, after: Place | None, batch: int) -> Iterator[Place]:
        """Yield the places of a scope's runs that come after a place, reading `batch` at a time."""
        rows, key = self._connection.rows, _key(scope)
        periods = "SELECT period FROM {}.jobshape_periods WHERE scope = ? AND period < ? LIMIT ?"
        places = (
            "SELECT created, number, handle FROM {}.jobshape_listing WHERE scope = ? "
            "AND period = ? AND (created, number, handle) < (?, ?, ?) LIMIT ?"
        )
        last = after or Place(2**62, 0, "")
        period = last.created // _PERIOD_MICROSECONDS + 1
        while found := rows(periods, key, period, batch):
            for (period,) in found:
                while listed := [Place(*each) for each in rows(places, key, period, *last, batch)]:
                    yield from listed
                    last = listed[-1]
                    if len(listed) < batch:
                        break


class _RecordWriter:
    """Adds the statements for one update to the four stages of a write."""

    def __init__(self, update: Update, seconds: int, *stages: list[Statement]):
        self._update, self._seconds = update, seconds
        self._texts, self._parts, self._heads, self._indexes = stages
        self._key = {"scope": _key(update.scope), "handle": update.handle}
        self.created = (update.created_at - _EPOCH) // timedelta(microseconds=1)

    def add_parts(self) -> None:
        update, pages = self._update, set[tuple[str, int]]()
        for position, each in update.assignments.items():
            page, column = position // _ASSIGNMENTS_PER_PAGE, _column(each.has_ended)
            # A null would leave a tombstone, so "null" stands for no result.
            cells = {column: each.state, f"{column}_result": each.result or "null"}
            self._insert(self._parts, "assignments", {"page": page, "position": position}, cells)
            pages.add(("assignments", page))
        for sequence, event in update.events.items():
            page = sequence // _SEQUENCES_PER_PAGE
            self._insert(
                self._parts, "events", {"page": page, "sequence": sequence}, {"event": event}
            )
            pages.add(("events", page))
        for kind, page in pages:
            self._insert(self._parts, "pages", {"kind": kind, "page": page})

        head = {_column(update.has_ended): update.run, "input": update.input, "owner": update.owner}
        self._insert(self._heads, "runs", {}, {k: v for k, v in head.items() if v is not None})
        if 0 in update.assignments:  # Every run has that assignment, and it is archived first.
            self._insert(self._indexes, "handles", {})
            period = self.created // _PERIOD_MICROSECONDS
            place = {"period": period, "created": self.created, "number": update.number}
            self._insert(self._indexes, "listing", place)

    def _insert(
        self,
        stage: list[Statement],
        table: str,
        key: dict[str, Any],
        texts: dict[str, str] | None = None,
    ) -> None:
        cells = self._key | key | {name: self._cell(text) for name, text in (texts or {}).items()}
        cql = (
            f"INSERT INTO {{}}.jobshape_{table} ({', '.join(cells)}) "
            f"VALUES ({', '.join('?' * len(cells))}) {_USING}"
        )
        stage.append((cql, (*cells.values(), self._update.stamp, self._seconds)))

    def _cell(self, text: str) -> str:
        """Return a short text as it is. Store a long one in pieces, and return a reference."""
        if len(encoded := text.encode()) <= _MAX_INLINE_BYTES:
            return text
        digest, starts = hashlib.sha256(encoded).hexdigest(), range(0, len(text), _PIECE_CHARACTERS)
        for piece, start in enumerate(starts):
            content = text[start : start + _PIECE_CHARACTERS]
            self._insert(
                self._texts, "texts", {"digest": digest, "piece": piece, "content": content}
            )
        return f"{_REFERENCE}{digest}:{len(starts)}"


def _column(has_ended: bool) -> str:
    return "ended" if has_ended else "unfinished"


class _RecordReader:
    """Reads one run's record."""

    def __init__(self, connection: Connection, scope: str, handle: str):
        self._connection, self._key = connection, (_key(scope), handle)

    def read(self, detail: Detail) -> Saved | None:
        if (head := self._head()) is None:
            return None
        lost_at = None
        if head.owner and not head.ended and not self._is_alive(head.owner):
            head = self._head() or head  # The owner may have ended the run just before it left.
            lost_at = None if head.ended else _EPOCH + timedelta(microseconds=head.stamp)
        run = self._text(head.ended or head.unfinished)
        if detail == "run":
            return Saved(run, None, (), (), lost_at)

        pages = self._connection.rows(
            f"SELECT kind, page FROM {{}}.jobshape_pages {_OF_RUN}", *self._key
        )
        results = "ended_result, unfinished_result" if detail == "all" else "page, position"
        assignments = [
            SavedAssignment(
                self._text(ended or unfinished),
                self._text(final if ended else latest) if detail == "all" else None,
                has_ended=bool(ended),
            )
            for ended, unfinished, final, latest in self._paged(
                "assignments", f"ended, unfinished, {results}", pages
            )
        ]
        logged = [] if detail == "entry" else self._paged("events", "event", pages)
        events = [self._text(each) for (each,) in logged]
        # The parts were written first, and so may expire a moment before the head does.
        if not assignments or (head.seconds_left is not None and not self._will_last()):
            raise _Expired
        return Saved(run, head.input and self._text(head.input), assignments, events, lost_at)

    def _head(self) -> _Head | None:
        columns = (
            "unfinished, ended, input, owner, WRITETIME(unfinished), TTL(ended), TTL(unfinished)"
        )
        found = self._connection.rows(
            f"SELECT {columns} FROM {{}}.jobshape_runs {_OF_RUN}", *self._key
        )
        for unfinished, ended, input, owner, stamp, *ttls in found:
            if ended or unfinished:
                return _Head(unfinished, ended, input, owner, stamp, ttls[0 if ended else 1])
        return None

    def _will_last(self) -> bool:
        head = self._head()
        return head is not None and (head.seconds_left is None or head.seconds_left > 1)

    def _is_alive(self, owner: str) -> bool:
        cql = "SELECT owner FROM {}.jobshape_owners WHERE owner = ?"
        return bool(self._connection.rows(cql, owner))

    def _paged(self, table: str, columns: str, pages: Sequence[Any]) -> list[Any]:
        cql = f"SELECT {columns} FROM {{}}.jobshape_{table} {_OF_RUN} AND page = ?"
        found = self._connection.run(
            (cql, (*self._key, page)) for kind, page in pages if kind == table
        )
        return [row for rows in found for row in rows]

    def _text(self, cell: str) -> str:
        """Return the text that a cell holds or refers to."""
        if not cell.startswith(_REFERENCE):
            return cell
        digest, pieces = cell.removeprefix(_REFERENCE).split(":")
        cql = f"SELECT content FROM {{}}.jobshape_texts {_OF_RUN} AND digest = ? AND piece = ?"
        found = self._connection.run(
            (cql, (*self._key, digest, each)) for each in range(int(pieces))
        )
        if not all(found):
            raise _Expired
        return "".join(rows[0][0] for rows in found)


class _Head(NamedTuple):
    unfinished: str
    ended: str | None
    input: str | None
    owner: str | None
    stamp: int
    seconds_left: int | None
