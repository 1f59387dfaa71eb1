"""Finds and locks the runs that a request may join, without waiting for a caller's transaction.

A run must be locked to be joined, or it could start before the request commits and miss the change
behind it. A run that cannot be locked is left out, which at worst makes an extra run.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import TypeVar

import sqlalchemy as sa

from jobshape._queue.rules.lifecycle import RunState
from jobshape._queue.store.connections import failures
from jobshape._queue.store.db.database import chunks
from jobshape._queue.store.db.tables import runs
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.queue.changes import SELECT_RUNS, load_runs
from jobshape._queue.store.waiting import parking

T = TypeVar("T")

_MATCHING = SELECT_RUNS.where(runs.c.match_key.in_(sa.bindparam("keys"))).order_by(runs.c.id)
_LOCK_MATCHING = parking.after_workers(_MATCHING)
_LOCK_FREE = SELECT_RUNS.with_for_update(skip_locked=True)
_ISOLATION = sa.text("SELECT current_setting('transaction_isolation')")
_TRY_TURN = sa.text("SELECT pg_try_advisory_xact_lock(hashtext(current_schema()), -1)")


class Joinable:
    """The runs with some match keys, as one request sees them.

    A transaction of jobshape's own is short, so it locks them all, and waits for others like it. A
    caller's may stay open for long, so it locks only those that it joins, and waits for nobody.
    """

    def __init__(self, transaction: Transaction, keys: Collection[str], *, is_callers: bool):
        self._transaction, self._keys = transaction, sorted(keys)
        self._locks_late = is_callers and not transaction.dialect.has_one_writer
        self._locked, self._left_out = set[str](), set[str]()
        self._isolation = ""
        if not self._locks_late:
            transaction.lock(keys)
        elif keys:
            self._isolation = transaction.execute(_ISOLATION).scalar_one()
        if self._isolation == "serializable" and not self._unless_outdated(self._take_turn):
            self._keys = []

    def load(self) -> list[RunState]:
        """Return the runs, oldest first, without those that `lock` has found to be taken."""
        query = _MATCHING if self._locks_late else _LOCK_MATCHING
        return [
            run
            for chunk in chunks(self._keys)
            for run in load_runs(self._transaction, query, {"keys": chunk})
            if run.handle not in self._left_out
        ]

    def lock(self, handles: Collection[str]) -> bool:
        """Lock loaded runs. Return False if one is taken or has changed, so `load` is due again."""
        if not self._locks_late or not (new := set(handles) - self._locked):
            return True
        found = self._unless_outdated(lambda: self._lock_free(new)) or {}
        self._locked.update(found)
        self._left_out |= new - found.keys()
        return all(found.get(handle) == self._transaction.runs[handle] for handle in new)

    def _lock_free(self, handles: Collection[str]) -> dict[str, RunState]:
        rows = self._transaction.select_among(_LOCK_FREE, runs.c.handle, handles)
        return {row.handle: RunState._make(row) for row in rows}

    def _take_turn(self) -> bool:
        """Return whether no overlapping serializable transaction has looked for runs to join.

        If two did, each would miss the run that the other adds, and PostgreSQL would abort one.
        """
        if is_free := bool(self._transaction.execute(_TRY_TURN).scalar_one()):
            self._transaction.lock(["serializable"])
        return is_free

    def _unless_outdated(self, lock: Callable[[], T]) -> T | None:
        """Return the result of `lock`, or None if a row is newer than the caller's snapshot."""
        if self._isolation == "read committed":
            return lock()
        run_sql, result = self._transaction.connection.exec_driver_sql, None
        run_sql("SAVEPOINT jobshape_join")
        try:
            result = lock()
        except sa.exc.DBAPIError as error:
            if failures.sqlstate(error) not in failures.CONFLICTS:
                raise
            run_sql("ROLLBACK TO SAVEPOINT jobshape_join")
        run_sql("RELEASE SAVEPOINT jobshape_join")
        return result
