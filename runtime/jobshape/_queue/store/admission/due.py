"""Finds the runs that are next. A worker skips a run that is locked, and comes back to it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from typing import Any

import sqlalchemy as sa

from jobshape._queue.catalog import Catalog
from jobshape._queue.rules.lifecycle import RunState
from jobshape._queue.rules.starting import Capabilities
from jobshape._queue.store.admission.bookmark import Bookmark
from jobshape._queue.store.admission.limits import Limits
from jobshape._queue.store.admission.turns import CURSOR, PRIORITY, Heads, first_of_each_scope
from jobshape._queue.store.db import bulk
from jobshape._queue.store.db.tables import (
    IS_DELAYED,
    IS_DUE,
    IS_PARKED,
    TURN_ORDER,
    pauses,
    runs,
    workers,
)
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.query.filters import Condition
from jobshape._queue.store.queue.changes import SELECT_RUNS, load_runs
from jobshape._queue.store.waiting import upkeep
from jobshape._queue.store.waiting.upkeep import UNTIL, any_run

SLOTS = sa.bindparam("slots", type_=sa.Integer)
IS_PAUSED = runs.c.job.in_(sa.select(pauses.c.job))
_LATE_WHILE_BUSY = timedelta(milliseconds=100)  # How late a busy worker may see a due run.
_NEVER = datetime.max.replace(tzinfo=UTC)
_MOST_CURSORS = 1000

_IS_NOT_TAKEN = runs.c.handle.not_in(sa.bindparam("taken", expanding=True))
# These are ranges of the index of due runs.
_RANGES: dict[str, tuple[Condition, ...]] = {
    "all": (),
    "higher": (runs.c.priority > PRIORITY,),
    "next scopes": (runs.c.priority == PRIORITY, runs.c.scope < CURSOR),
    "served scopes": (runs.c.priority == PRIORITY, runs.c.scope >= CURSOR),
    "lower": (runs.c.priority < PRIORITY,),
    "earlier scopes": (runs.c.priority == PRIORITY, runs.c.scope > CURSOR),
    "own scope": (runs.c.priority == PRIORITY, runs.c.scope == CURSOR),
}
_IN_TURNS = ("next scopes", "served scopes", "lower")  # With "higher", these cover the index.
# These ranges also cover the index. They single out one scope and priority, within which a search
# can start at the bookmark.
_AROUND_ONE_SCOPE = ("higher", "earlier scopes", "own scope", "next scopes", "lower")

Room = Callable[[str], int | None]
"""Returns how many more runs of a job may start, or None if there is no limit."""


def in_queue_order(found: Iterable[RunState]) -> list[RunState]:
    """Sort runs as QUEUE_ORDER does. Runs that tie keep their order."""
    return sorted(found, key=lambda run: (-run.priority, run.run_at))


def is_allowed(digests: Any) -> Condition:
    """Match the runs that nothing but time keeps from a worker which can read these digests."""
    return runs.c.digest.in_(digests) & ~IS_PAUSED


def may_start(digests: Any) -> Condition:
    """Match the runs that may start now. Claims, idle checks and Celery's messages all use this."""
    return IS_DUE & is_allowed(digests)


class ClaimQuery:
    """One worker's queries for due runs. Building one costs more than running it, so it is kept.

    Within a priority, scopes take turns. A claim gives one slot to each scope, starting after the
    last one served, and the slots that remain go to the scopes in the same order.
    """

    def __init__(self, catalog: Catalog, capabilities: Capabilities, *, is_sqlite: bool):
        self.limits = Limits(catalog, capabilities)
        self._cursors: dict[int, str] = {}  # The scope that was served last, by priority.
        # A job with `max_running` also has its own turns, since it is full during most of those.
        self._capped = {job for job, policy in capabilities.policies.items() if policy.max_running}
        self._job_cursors: dict[tuple[str, int], str] = {}
        self._contested: set[int] = set()  # The priorities at which several scopes were waiting.
        self.capabilities, self._ignore_delays = capabilities, capabilities.ignore_delays
        # When delayed runs were last marked as due, if every claim since has filled its slots.
        self._full_at: datetime | None = None
        digests = _constants(capabilities.digests)
        self._is_allowed, self._may_start = is_allowed(digests), may_start(digests)
        self._is_handled = runs.c.job.in_(_constants(self.capabilities.policies))
        self._named = SELECT_RUNS.where(self._may_start, runs.c.handle.in_(sa.bindparam("handles")))
        self.bookmark = Bookmark(self._is_allowed & self._is_handled)
        self._last: RunState | None = None  # The last run that a claim found.
        if not is_sqlite:
            self._may_start &= self.bookmark.at_or_after
        self._lock_named = self._named.with_for_update(skip_locked=True, of=runs)
        self._lock, self._leading = cache(self._build_lock), cache(self._build_leading)
        self._heads = Heads(self._may_start)
        higher = any_run(self._may_start, self._is_handled, *_RANGES["higher"])
        self._top_heads = Heads(self._may_start, unless=higher)
        self._crowded: int | None = None  # The priority whose scopes last outnumbered the slots.
        # CASE keeps a planner with old statistics from reading the whole index of due runs.
        still_may_start = sa.case((self._may_start, sa.true()), else_=sa.false())
        self._lock_in_turns = (
            SELECT_RUNS.where(still_may_start, runs.c.id.in_(sa.bindparam("ids")))
            .order_by(runs.c.scope >= CURSOR, runs.c.scope.desc())
            .limit(SLOTS)
            .with_for_update(skip_locked=True, of=runs)
        )
        self._any = sa.select(any_run(self._may_start, self._is_handled) | upkeep.IS_NEEDED)

    def _times(self, transaction: Transaction) -> dict[str, Any]:
        return {"until": _NEVER if self._ignore_delays else transaction.now, "now": transaction.now}

    def has_due(self, transaction: Transaction) -> bool:
        """Return whether a run may start, or an exchange has other work to do."""
        transaction.prefer_indexes()
        query = self._any
        if full := self.limits.full_jobs(transaction):
            others = runs.c.job.in_(self.capabilities.policies.keys() - full)
            query = sa.select(any_run(self._may_start, others) | upkeep.IS_NEEDED)
        is_due = transaction.execute(query, self._times(transaction)).scalar()
        return bool(is_due or self.limits.contested_keys)

    def catch_up(self, transaction: Transaction, *, always: bool) -> None:
        """Mark delayed runs as due and expire late ones, unless a busy worker just did that."""
        is_busy = self._full_at and transaction.now - self._full_at < _LATE_WHILE_BUSY
        if always or self._ignore_delays or not is_busy:
            upkeep.catch_up(transaction, self._times(transaction)["until"])
            self._full_at = transaction.now

    def lock_next(self, transaction: Transaction, slots: int) -> list[RunState]:
        """Lock and return the runs whose turn it is. Others stay unlocked for other workers."""
        room = cache(partial(self.limits.room, transaction))
        parts: Sequence[str] = ["all"]
        given, found = dict[str, Any](), list[RunState]()
        jobs = sorted(self.capabilities.policies)
        if (level := self._crowded) is not None:  # This saves looking for the level.
            cursor = self._cursors.get(level, "")
            heads = self._top_heads.after(transaction, jobs, level, cursor, slots)
            if len(heads) == slots:
                given = {"level": level, "cursor": cursor}
                found += self._lock_first(transaction, heads, cursor, slots)
        if not given and (self._contested or self._capped):
            for level, has_higher in self._levels(transaction, slots, room).items():
                given = {"level": level, "cursor": self._cursors.get(level, "")}
                if has_higher and (free := slots - len(found)):
                    found += self._lock_part(transaction, "higher", given, free, room, found)
                if free := slots - len(found):
                    found += self._lock_heads(transaction, given, free, room, found)
        is_crowded = given and not self._capped and 1 < slots == len({r.scope for r in found})
        self._crowded = given["level"] if is_crowded else None
        took_turns = bool(given.get("cursor"))
        if given:
            parts = _IN_TURNS if took_turns else _IN_TURNS[1:]
        elif self.bookmark.is_set and (last := self._last):
            parts, given = _AROUND_ONE_SCOPE, {"level": last.priority, "cursor": last.scope}
        for part in parts:
            if len(found) < slots:
                found += self._lock_part(transaction, part, given, slots - len(found), room, found)
        if len(found) < slots:
            self._full_at = None
        self._last = found[-1] if found else self._last
        if found and self._sees_rivals(transaction, jobs, found, took_turns=took_turns):
            self._contested.add(found[-1].priority)
        elif found:
            self._contested.discard(found[-1].priority)
        return found

    def _levels(self, transaction: Transaction, slots: int, room: Room) -> dict[int, bool]:
        """Return the priorities at which scopes compete, and whether a run waits above each.

        Scopes compete only where the slots run out, or the room of a job with `max_running` does.
        """
        free = sorted(self.capabilities.policies.keys() - self._capped)
        rows = list(self._peek(transaction, free, "all", slots, {})) if free else []
        levels = set[int]()
        for job in self._capped:
            most = min(slots, room(job) or 0)
            if own := most and self._peek(transaction, [job], "all", most, {}):
                rows += own
                levels.add(own[-1].priority)
        leading = sorted((row.priority for row in rows), reverse=True)[:slots]
        # Forget the priorities at which nothing is waiting any more.
        self._contested = {p for p in self._contested if leading and p <= leading[0]}
        return {p: p < leading[0] for p in leading if p in levels or p == leading[-1]}

    def _lock_heads(
        self,
        transaction: Transaction,
        given: Mapping[str, Any],
        slots: int,
        room: Room,
        taken: Sequence[RunState],
    ) -> list[RunState]:
        """Lock the first run of each of the next scopes at one priority, in the order of turns."""
        level, cursor = given["level"], given["cursor"]
        free = sorted(self.capabilities.policies.keys() - self._capped)
        heads = self._heads.after(transaction, free, level, cursor, slots) if free else []
        for job in self._capped:
            if most := min(slots, (room(job) or 0) - sum(run.job == job for run in taken)):
                own = self._job_cursors.get((job, level), "")
                heads += self._heads.after(transaction, [job], level, own, most)
        return self._lock_first(transaction, heads, cursor, slots)

    def _lock_first(
        self, transaction: Transaction, heads: Sequence[Any], cursor: str, slots: int
    ) -> list[RunState]:
        ids = [row.id for row in first_of_each_scope(heads)]
        values = {"ids": ids, "cursor": cursor, "slots": slots}
        return load_runs(transaction, self._lock_in_turns, values) if ids else []

    def note_served(self, served: Sequence[RunState]) -> None:
        """Record that the scopes of these runs, in this order, have had their turn."""
        if len(self._cursors) > _MOST_CURSORS:
            self._cursors.clear()
            self._job_cursors.clear()
        for run in served:
            self._cursors[run.priority] = run.scope
            if run.job in self._capped:
                self._job_cursors[run.job, run.priority] = run.scope

    def _sees_rivals(
        self, transaction: Transaction, jobs: list[str], found: list[RunState], *, took_turns: bool
    ) -> bool:
        """Return whether another scope may be waiting at the priority of the last run found."""
        last = found[-1]
        if any(run.priority == last.priority and run.scope != last.scope for run in found):
            return True
        if took_turns:  # A scope gets two turns in a row only if it is alone.
            return self._cursors.get(last.priority) != last.scope
        given = {"level": last.priority, "cursor": last.scope}
        return bool(last.scope and self._peek(transaction, jobs, "next scopes", 1, given))

    def _lock_part(
        self,
        transaction: Transaction,
        part: str,
        given: Mapping[str, Any],
        slots: int,
        room: Room,
        taken: Sequence[RunState],
    ) -> list[RunState]:
        """Lock the first runs in one of `_RANGES`, within the room that each job has left."""
        jobs, found = set(self.capabilities.policies), list[RunState]()
        if taken:  # SKIP LOCKED does not skip this transaction's own locks.
            given = {**given, "taken": [run.handle for run in taken]}
        while jobs:
            shares: Mapping[str, int] = dict.fromkeys(jobs, slots - len(found))
            if len(jobs) > 1:
                leading = self._peek(transaction, sorted(jobs), part, slots - len(found), given)
                shares = Counter(row.job for row in leading)
            locked = {}
            for job, share in shares.items():
                most = room(job)
                most = share if most is None else most - sum(run.job == job for run in taken)
                values = {**given, "job": job, "slots": min(share, most)}
                query = self._lock(part, bool(taken))
                locked[job] = load_runs(transaction, query, values) if most else []
            # These jobs are at their limit, or others hold the rest of their runs, so their slots
            # go to the remaining jobs.
            spent = {job for job, share in shares.items() if len(locked[job]) < share}
            found += (run for job in spent or shares for run in locked[job])
            jobs = jobs - spent if spent else set()
        return sorted(in_queue_order(found), key=lambda r: (r.priority, r.scope), reverse=True)

    def lock_named(
        self, transaction: Transaction, handles: list[str]
    ) -> tuple[list[RunState], set[str], set[str]]:
        """Lock those of the named runs that may start.

        Returns:
            Those runs in queue order, the handles of the runs that another transaction has
            locked, and the handles of the runs that may not start.
        """
        given = {"handles": handles}
        found = load_runs(transaction, self._lock_named, given)
        missed = set(handles) - {run.handle for run in found}
        locked = missed and missed & {row.handle for row in transaction.execute(self._named, given)}
        return in_queue_order(found), locked, missed - locked

    def _peek(
        self,
        transaction: Transaction,
        jobs: list[str],
        part: str,
        slots: int,
        given: Mapping[str, Any],
    ) -> Sequence[Any]:
        """Return the job and priority of the first runs in one of `_RANGES`, without locking."""
        query = self._leading(part, "taken" in given, transaction.is_sqlite)
        return transaction.execute(query, {**given, **bulk.listed(jobs), "slots": slots}).all()

    def _build_lock(self, part: str, skips: bool) -> sa.Select[*tuple[Any, ...]]:
        of_one_job = self._may_start, runs.c.job == sa.bindparam("job"), *_RANGES[part]
        query = (
            SELECT_RUNS.where(*of_one_job, *[_IS_NOT_TAKEN] * skips)
            .order_by(*TURN_ORDER)
            .limit(SLOTS)
        )
        return query.with_for_update(skip_locked=True, of=runs)

    def _build_leading(
        self, part: str, skips: bool, is_sqlite: bool
    ) -> sa.Select[*tuple[Any, ...]]:
        jobs = bulk.as_table(is_sqlite=is_sqlite)
        first = sa.select(*runs.c["id", "job", "priority", "scope", "run_at"]).correlate(jobs)
        first = first.where(self._may_start, runs.c.job == jobs.c.value, *_RANGES[part])
        first = first.where(*[_IS_NOT_TAKEN] * skips).order_by(*TURN_ORDER).limit(SLOTS)
        heads: Any = runs.alias() if is_sqlite else first.lateral()
        joined = heads.c.id.in_(first.with_only_columns(runs.c.id)) if is_sqlite else sa.true()
        order = heads.c.priority.desc(), heads.c.scope.desc(), heads.c.run_at, heads.c.id
        query = sa.select(heads.c.job, heads.c.priority).select_from(jobs.join(heads, joined))
        return query.order_by(*order).limit(SLOTS)

    def is_idle(self, transaction: Transaction, since: datetime) -> bool:
        """Return whether no run is due, parked, backing off, or held by a silent worker.

        A worker is silent if it has not renewed its lease after `since`.
        """
        alive = sa.select(workers.c.id).where(workers.c.renewed_at > since)
        busy = (
            any_run(IS_DUE, self._is_allowed, self._is_handled)
            | any_run(IS_PARKED, self._is_allowed, self._is_handled)
            | upkeep.HAS_RUNS_TO_END
            | any_run(IS_DELAYED, self._is_allowed, (runs.c.run_at <= UNTIL) | (runs.c.claims > 0))
            | any_run(runs.c.worker.is_not(None), runs.c.worker.not_in(alive), self._is_allowed)
        )
        return not transaction.execute(sa.select(busy), self._times(transaction)).scalar()


def _constants(texts: Iterable[str]) -> list[sa.ColumnElement[str]]:
    """Return texts as SQL literals. A plain list would be expanded again on each execution."""
    return [sa.literal(each, sa.Text) for each in sorted(texts)]
