"""Caches a ledger's entries in a temporary file, so that a long pass needs few queries."""

from __future__ import annotations

import sqlite3
import weakref

from jobshape._clock import monotonic
from jobshape._features.ledger import sql
from jobshape._features.ledger.entries import Publication
from jobshape._queue.store.db.database import Database
from jobshape._queue.store.db.transaction import Transaction

_DIRECT = 20  # Copying starts after this many lookups, so a small run copies nothing.
_PAGE = 1000  # Entries that each further lookup in the database brings along.
_TRUSTED_SECONDS = 0.1  # How late the cache may notice what another run has published.


class LedgerCache:
    """A cache of one ledger's entries. Only one thread may use it at a time."""

    def __init__(self, database: Database, name: str):
        self._database, self._ledger = database, name
        self._copy = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._copy.close)
        self._copy.execute(
            f"CREATE TABLE copy ({', '.join(Publication._fields)}, PRIMARY KEY (key)) WITHOUT ROWID"
        )
        self._writes = self._misses = 0
        self._copied_to: str | None = ""  # None once every entry is copied.
        self._trusted_until = 0.0

    def peek(self, key: str) -> Publication | None:
        """Return a key's cached entry without a query. None means only that it is not cached."""
        if monotonic() >= self._trusted_until:
            return None
        row = self._copy.execute("SELECT * FROM copy WHERE key = ?", (key,)).fetchone()
        return row and Publication(*row)

    def find(self, key: str) -> Publication | None:
        """Return a key's entry from the database, and copy a page of entries into the cache."""

        def read(transaction: Transaction) -> Publication | None:
            self._expect(sql.writes(transaction, self._ledger), own=0)
            self._misses += 1
            if self._misses > _DIRECT and self._copied_to is not None:
                rows = sql.page(transaction, self._ledger, self._copied_to, _PAGE)
                self._copy.executemany("REPLACE INTO copy VALUES (?, ?, ?, ?, ?)", rows)
                self._copied_to = rows[-1].key if len(rows) == _PAGE else None
            return sql.find(transaction, self._ledger, key)

        return self._database.read(read)

    def wrote(self, key: str, number: int) -> None:
        """Drop a key that this attempt has written. `number` is the number of that write."""
        self._expect(number, own=1)
        self._copy.execute("DELETE FROM copy WHERE key = ?", (key,))

    def _expect(self, writes: int, own: int) -> None:
        """Empty the cache if the ledger has had other writes than this attempt's `own`."""
        if writes != self._writes + own:
            self._copy.execute("DELETE FROM copy")
            self._misses, self._copied_to = 0, ""
        self._writes, self._trusted_until = writes, monotonic() + _TRUSTED_SECONDS
