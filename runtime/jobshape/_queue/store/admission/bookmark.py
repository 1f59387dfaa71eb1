"""Keeps claims quick on PostgreSQL while an old transaction, such as a backup's, stays open.

PostgreSQL cannot remove the index entry of a claimed run while an open transaction might still see
that run as pending. Each claim would then read past every run that was claimed in the meantime.
So a worker that finds many such entries notes the earliest unfinished run, and starts from there.
"""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from jobshape._clock import monotonic
from jobshape._queue.rules.starting import Capabilities
from jobshape._queue.store.db.tables import IS_UNFINISHED, pauses, runs
from jobshape._queue.store.db.transaction import Transaction

MOST_DEAD_ENTRIES = 2000
_BEGINNING = datetime.min.replace(tzinfo=UTC), 0
# An enqueue in one statement reads the clock a round trip before it has a transaction id. If it
# stalls for longer than this in between, only the next search finds its runs.
_MARGIN = timedelta(seconds=2)
_PAUSE_FACTOR = 10  # The pause between two searches, as a multiple of the last one's duration.
_KEY = runs.c.run_at, runs.c.id
# Given a bookmark's `values`, this matches the runs from its place on, or all if it is not set.
AT_OR_AFTER = sa.tuple_(*_KEY) >= sa.tuple_(
    sa.bindparam("from_time", type_=runs.c.run_at.type),
    sa.bindparam("from_id", type_=sa.BigInteger),
)

_ENTRIES_READ = "coalesce(pg_stat_get_xact_tuples_returned(to_regclass('jobshape_runs_held')), 0)"
_BEFORE = sa.text(f"SELECT {_ENTRIES_READ}, CAST(pg_current_xact_id() AS text)")
_AFTER = sa.text(f"SELECT {_ENTRIES_READ} - count(*) FROM jobshape_runs WHERE worker IS NOT NULL")
# A run can appear before the bookmark when an old transaction commits, or when a job is resumed.
_CONDITIONS = sa.text(
    "SELECT count(*), ARRAY(SELECT job FROM jobshape_pauses ORDER BY job)"
    " FROM pg_snapshot_xip(pg_current_snapshot()) AS open(id)"
    " WHERE id < CAST(CAST(:before AS text) AS xid8)"
)


class Bookmark:
    """One worker's place in the queue. No run that it could claim comes before that place."""

    def __init__(self, capabilities: Capabilities):
        unfinished = sa.select(*_KEY).where(
            IS_UNFINISHED,
            runs.c.stranded.is_(None),
            runs.c.digest.in_(capabilities.digests),
            runs.c.job.in_(list(capabilities.policies)),
            runs.c.job.not_in(sa.select(pauses.c.job)),
        )
        self._first = unfinished.order_by(*_KEY).limit(1)
        self._place = _BEGINNING
        self._last_search: tuple[str, datetime] | None = None  # Its transaction id and its time.
        self._search_at = 0.0
        self._xid_limit = ""  # Transactions with a lower id may have enqueued before the place.
        self._valid_while: Any = None

    @property
    def is_set(self) -> bool:
        return self._place is not _BEGINNING

    @property
    def values(self) -> dict[str, Any]:
        return {"from_time": self._place[0], "from_id": self._place[1], "has_bookmark": self.is_set}

    def update(self, transaction: Transaction, *, may_search: bool) -> bool:
        """Drop the place if it may no longer hold. Return whether a new one was searched for."""
        if not self._xid_limit or (may_search and monotonic() >= self._search_at):
            began = monotonic()
            self._search(transaction)
            self._search_at = began + _PAUSE_FACTOR * (monotonic() - began)
            return True
        if self.is_set and (
            transaction.now < self._place[0] + _MARGIN  # The clock was set back.
            or self._read_conditions(transaction) != self._valid_while
        ):
            self._place = _BEGINNING
        return False

    def _search(self, transaction: Transaction) -> None:
        read, own_id = transaction.execute(_BEFORE).one()
        dead = transaction.execute(_AFTER).scalar_one() - read
        previous, self._last_search = self._last_search, (own_id, transaction.now)
        self._place = _BEGINNING
        if previous is None:
            return
        self._xid_limit, then = previous
        if dead > MOST_DEAD_ENTRIES:
            self._valid_while = self._read_conditions(transaction)
            first = transaction.execute(self._first).first()
            # Any transaction that began after the previous search enqueues its runs after this.
            latest = min(then, transaction.now) - _MARGIN, 0
            self._place = min((first.run_at, first.id), latest) if first else latest

    def _read_conditions(self, transaction: Transaction) -> Any:
        return transaction.execute(_CONDITIONS, {"before": self._xid_limit}).one()
