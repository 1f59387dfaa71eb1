"""Answers a worker's one question: which runs may start now?"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

from jobshape._queue.catalog import Catalog
from jobshape._queue.rules import lifecycle, starting
from jobshape._queue.rules.leases import Renewal
from jobshape._queue.rules.lifecycle import RunState
from jobshape._queue.rules.starting import Capabilities
from jobshape._queue.store.admission.due import IS_PAUSED, ClaimQuery
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.queue.control import unsend
from jobshape._queue.store.waiting import upkeep

_MOST_ROUNDS = 10  # How often one exchange looks further after runs were parked or had expired.

Held = Sequence[tuple[RunState, float]]
"""Each run that a worker is running, with the age of its attempt in seconds."""


class Admitted(NamedTuple):
    """The runs that may start, and why others may not."""

    runs: Sequence[RunState] = ()  # These are locked, and the transaction must start them all.
    outdated: Sequence[str] = ()  # The runs that are next, but must be upgraded first.
    locked: Collection[str] = ()  # The named runs that another transaction has locked.
    unavailable: Collection[str] = ()  # The named runs that may not start.


class Admission:
    """Admits runs for one worker.

    An exchange calls `begin`, saves its endings, calls `review`, and then calls `next` or `named`
    if the worker has free slots.
    """

    def __init__(self, catalog: Catalog, capabilities: Capabilities, *, is_sqlite: bool):
        self.capabilities = capabilities
        self._query = ClaimQuery(catalog, capabilities, is_sqlite=is_sqlite)

    def begin(self, transaction: Transaction, renewal: Renewal) -> bool:
        """Return whether to avoid the index of held runs, which an old transaction has bloated."""
        if transaction.is_sqlite:
            return False
        has_searched = self._query.bookmark.update(transaction, may_search=renewal.reclaim)
        return self._query.bookmark.is_set and not has_searched

    def review(self, transaction: Transaction, renewal: Renewal, ended: Collection[str]) -> None:
        """Let waiting runs go on. `ended` has the jobs of the attempts that have just ended."""
        limits = self._query.limits
        limits.review(transaction, ended, sweep=renewal.reclaim or renewal.previous is None)
        if renewal.reclaim:
            self._query.catch_up(transaction, always=True)
        limits.contested_keys |= transaction.contested_keys

    def next(self, transaction: Transaction, slots: int, held: Held) -> Admitted:
        """Lock the runs whose turn it is, and look past those that may not start."""
        query, refused = self._query, set[str]()
        query.catch_up(transaction, always=False)
        for _ in range(_MOST_ROUNDS):
            found = query.lock_next(transaction, slots)
            due = query.limits.admit(transaction, _unexpired(transaction, found))
            earlier, refused = refused, {run.handle for run in found} - {r.handle for r in due}
            if refused <= earlier:
                break
        admitted = self._choose(transaction, due, held)
        # A run that must wait for an upgrade or for an idle worker keeps its scope's turn.
        query.note_served(found if len(admitted.runs) == len(due) else admitted.runs)
        return admitted

    def named(
        self, transaction: Transaction, handles: list[str], slots: int, held: Held
    ) -> Admitted:
        """Lock the runs that messages name, and say why the others may not start."""
        query = self._query
        found, locked, unavailable = query.lock_named(transaction, handles)
        if unavailable:  # A paused run's message is used up, so resuming must send another.
            unsend(transaction, list(unavailable), IS_PAUSED)
        found = found[:slots]
        due = query.limits.admit_named(transaction, _unexpired(transaction, found))
        if refused := {run.handle for run in found} - {run.handle for run in due}:
            _, _, gone = query.lock_named(transaction, list(refused))
            locked, unavailable = locked | (refused - gone), unavailable | gone
        return self._choose(transaction, due, held)._replace(locked=locked, unavailable=unavailable)

    def has_due(self, transaction: Transaction) -> bool:
        """Return whether a run may start, or an exchange has other work to do."""
        return self._query.has_due(transaction)

    def is_idle(self, transaction: Transaction, since: datetime) -> bool:
        """Return whether no run is due, parked, backing off, or held by a silent worker."""
        return self._query.is_idle(transaction, since)

    def _choose(self, transaction: Transaction, due: list[RunState], held: Held) -> Admitted:
        self._query.limits.contested_keys |= transaction.contested_keys
        outdated = [run.handle for run in due if run.digest in self.capabilities.outdated]
        return Admitted(starting.choose(due, held, self.capabilities), outdated)


def _unexpired(transaction: Transaction, found: list[RunState]) -> list[RunState]:
    """Cancel the runs that would start too late, and return the others."""
    now = transaction.now
    if expired := [run for run in found if run.expires_at and lifecycle.has_expired(run, now)]:
        upkeep.expire(transaction, expired)
        return [run for run in found if not lifecycle.has_expired(run, now)]
    return found
