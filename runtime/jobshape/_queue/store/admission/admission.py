"""Answers a worker's one question: which runs may start now?

`Turns` locks the due runs that come next. Each `Rule` then parks those that it holds back, which
takes them out of the queue, and the claim looks again until its slots are full.
"""

from __future__ import annotations

import math
import random
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

import sqlalchemy as sa

from jobshape._clock import monotonic
from jobshape._queue.catalog import Catalog
from jobshape._queue.rules import lifecycle, limits, starting
from jobshape._queue.rules.leases import Renewal
from jobshape._queue.rules.lifecycle import RunState
from jobshape._queue.rules.starting import Capabilities
from jobshape._queue.store.admission.concurrency import Concurrency
from jobshape._queue.store.admission.due import IS_PAUSED, DueRuns
from jobshape._queue.store.admission.max_running import MaxRunning
from jobshape._queue.store.admission.rate import Rate
from jobshape._queue.store.admission.rule import Rule, Rules, park
from jobshape._queue.store.admission.turns import Turns
from jobshape._queue.store.db.tables import IS_DELAYED, IS_DUE, IS_PARKED, runs, workers
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.queue.control import unsend
from jobshape._queue.store.waiting import parking, upkeep
from jobshape._queue.store.waiting.upkeep import any_run

# Rate comes first, since Concurrency parks a key's whole line without reading its runs.
RULES: tuple[type[Rule], ...] = (Rate, Concurrency, MaxRunning)

_MOST_ROUNDS = 10  # How often one claim looks further after runs were parked or had expired.
_MOST_EXTRA = 500  # How many runs beyond its slots a claim then looks at.
_LATE_WHILE_BUSY = timedelta(milliseconds=100)  # How late a busy worker may see a new delay end.
_SOON = timedelta(milliseconds=10)  # The shortest pause before coming back to unfinished work.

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

    Attributes:
        look_at: When a worker with free slots should ask again, by `_clock.monotonic`.
    """

    def __init__(self, catalog: Catalog, capabilities: Capabilities):
        self.capabilities, self.look_at = capabilities, math.inf
        self._due = DueRuns(capabilities)
        self._turns = Turns(self._due)
        jobs = [catalog.jobs[name] for name in capabilities.policies]
        # For each rule, the prefix of its keys for each job that it applies to.
        prefixes = {
            rule: own
            for rule in RULES
            if (own := {j.name: prefix for j in jobs if (prefix := rule.prefix(j, capabilities))})
        }
        self._rules = partial(Rules, prefixes, catalog, capabilities)
        self._has_rates = Rate in prefixes
        self._to_review: set[str] = set()  # The last exchange's `keys_to_review`.
        self._reviewed_to = ""  # The last parked key that the periodic review has reached.
        self._busy_until: datetime | None = None  # Until then, claims skip `upkeep.catch_up`.
        self._takes_messages = False

    def begin(self, transaction: Transaction, renewal: Renewal) -> bool:
        """Return whether to avoid the index of held runs, which an old transaction has bloated."""
        if transaction.dialect.has_one_writer:
            return False
        has_searched = self._due.bookmark.update(transaction, may_search=renewal.reclaim)
        return self._due.bookmark.is_set and not has_searched

    def review(self, transaction: Transaction, renewal: Renewal, ended: Collection[str]) -> None:
        """Unpark runs that have room. `ended` has the jobs of the attempts that have just ended.

        About once a second this also looks at the next batch of parked keys, which is what frees
        runs after a crash, a rollback or a change of options.
        """
        keys, policies = set(self._to_review), self.capabilities.policies
        if self._takes_messages:
            keys.update(limits.job_key(job) for job in ended if policies[job].max_running)
        # `drain` ignores rates, under which any handler's children may just have been parked.
        if renewal.reclaim or renewal.previous is None or self.capabilities.ignore_delays:
            found = parking.parked_keys(transaction, self._reviewed_to)
            self._reviewed_to = found[-1] if len(found) == parking.BATCH else ""
            keys.update(key for key in found if limits.job_of(key) in policies)
        if keys:
            self._rules(transaction).review(keys)
        if renewal.reclaim:
            self._catch_up(transaction)
        self._note_keys(transaction)

    def next(self, transaction: Transaction, slots: int, held: Held) -> Admitted:
        """Lock the runs whose turn it is, and look past those that may not start."""
        if not self._busy_until or self._busy_until <= transaction.now:
            self._catch_up(transaction)
        rules, extra = self._rules(transaction), 0
        for number in range(_MOST_ROUNDS):
            rooms_of = partial(rules.rooms, extra=extra)
            found = self._turns.lock_next(transaction, slots + extra, rooms_of)
            allowed = rules.admit(live := _unexpired(transaction, found))
            due = rules.fitting(allowed)[:slots]
            is_done = len(due) == len(rules.fitting(found)[:slots])
            # Whoever has a key's lock may want these runs, so let go of them soon.
            if is_done or (rules.met_a_lock and (number or len(found) < slots)):
                break
            extra = min(2 * (len(live) - len(allowed)), _MOST_EXTRA)
        admitted = self._choose(transaction, rules, due, held)
        self._turns.note_served(admitted.runs)
        if len(due) < slots:
            self._busy_until = None
        if not is_done:
            self._look_soon(transaction)
        return admitted

    def named(
        self, transaction: Transaction, handles: list[str], slots: int, held: Held
    ) -> Admitted:
        """Lock the runs that messages name, and say why the others may not start."""
        self._takes_messages, self.look_at, rules = True, math.inf, self._rules(transaction)
        found = self._due.lock_named(transaction, handles)
        allowed = rules.admit(_unexpired(transaction, found[:slots]))
        due = rules.fitting(allowed)
        over = {run.handle: limits.job_key(run.job) for run in allowed if run not in due}
        if over:  # They get new messages when their jobs have room.
            park(transaction, over)
        missed = set(handles) - {run.handle for run in (*due, *found[slots:])}
        locked = missed and self._due.among(transaction, missed)
        if unavailable := missed - locked:
            # A paused run's message is used up, so resuming must send another.
            unsend(transaction, list(unavailable), IS_PAUSED)
        admitted = self._choose(transaction, rules, due, held)
        return admitted._replace(locked=locked, unavailable=unavailable)

    def has_due(self, transaction: Transaction) -> bool:
        """Return whether a run may start, or an exchange has other work to do."""
        transaction.prefer_indexes()
        times = upkeep.next_times(transaction, self._until(transaction))
        self._note_upkeep(transaction, times)
        if self._to_review or min(times) <= transaction.now:
            return True
        jobs = self._due.jobs(transaction)
        rooms = self._rules(transaction).rooms(jobs, lock=False)
        return any(rooms.get(job) != 0 for job in jobs)

    def is_idle(self, transaction: Transaction, since: datetime) -> bool:
        """Return whether no run is due, parked, backing off, or held by a silent worker.

        A worker is silent if it has not renewed its lease after `since`.
        """
        is_allowed = runs.c.digest.in_(self.capabilities.digests) & ~IS_PAUSED
        is_handled = runs.c.job.in_(list(self.capabilities.policies))
        alive = sa.select(workers.c.id).where(workers.c.renewed_at > since)
        is_awaited = (runs.c.run_at <= self._until(transaction)) | (runs.c.claims > 0)
        busy = (
            any_run(IS_DUE, is_allowed, is_handled)
            | any_run(IS_PARKED, is_allowed, is_handled)
            | upkeep.HAS_RUNS_TO_END
            | any_run(IS_DELAYED, is_allowed, is_awaited)
            | any_run(runs.c.worker.is_not(None), runs.c.worker.not_in(alive), is_allowed)
        )
        return not transaction.execute(sa.select(busy), {"now": transaction.now}).scalar()

    def _choose(
        self, transaction: Transaction, rules: Rules, due: list[RunState], held: Held
    ) -> Admitted:
        chosen = starting.choose(due, held, self.capabilities)
        if times := rules.note_started(chosen):
            self._look_by(transaction, min(times))
        if rules.met_a_lock:
            self._look_soon(transaction)
        self._note_keys(transaction)
        outdated = [run.handle for run in due if run.digest in self.capabilities.outdated]
        return Admitted(chosen, outdated)

    def _until(self, transaction: Transaction) -> datetime:
        return upkeep.NEVER if self.capabilities.ignore_delays else transaction.now

    def _catch_up(self, transaction: Transaction) -> None:
        self._note_upkeep(transaction, upkeep.catch_up(transaction, self._until(transaction)))

    def _note_upkeep(self, transaction: Transaction, times: upkeep.Times) -> None:
        now, self.look_at = transaction.now, math.inf
        if not self.capabilities.ignore_delays:
            self._busy_until = min([now + _LATE_WHILE_BUSY, *times])
        if self._has_rates and times.rates > now:  # Polling is too slow for a short window.
            self._look_by(transaction, times.rates)

    def _note_keys(self, transaction: Transaction) -> None:
        self._to_review = set(transaction.keys_to_review)
        if self._to_review:
            self._look_soon(transaction)

    def _look_soon(self, transaction: Transaction) -> None:
        """Come back after a random pause, so that two workers do not keep meeting."""
        self._look_by(transaction, transaction.now + _SOON * random.uniform(1, 5))

    def _look_by(self, transaction: Transaction, moment: datetime) -> None:
        self._busy_until = self._busy_until and min(self._busy_until, moment)
        seconds = (moment - transaction.now).total_seconds()
        self.look_at = min(self.look_at, monotonic() + seconds)


def _unexpired(transaction: Transaction, found: list[RunState]) -> list[RunState]:
    """Cancel the runs that would start too late, and return the others."""
    now = transaction.now
    if expired := [run for run in found if run.expires_at and lifecycle.has_expired(run, now)]:
        upkeep.expire(transaction, expired)
        return [run for run in found if not lifecycle.has_expired(run, now)]
    return found
