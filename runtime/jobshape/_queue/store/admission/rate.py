"""The rule for `x-job.rate`, which limits how many attempts of one key start in any window.

Each claim logs its starts in `jobshape_starts`. When those leave their window, `end_windows`
unparks as many of the key's runs. A request parks its own runs that are beyond a key's limit. A
run's key is made from its input again at each claim, so the worker's options decide.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from datetime import datetime, timedelta
from functools import cache
from typing import Any

import sqlalchemy as sa

from jobshape._job import Job
from jobshape._queue.rules import limits
from jobshape._queue.rules.leases import CLOCK_TOLERANCE
from jobshape._queue.rules.lifecycle import RunState
from jobshape._queue.rules.starting import Capabilities
from jobshape._queue.rules.turns import Lane
from jobshape._queue.store.admission.rule import Rule, park
from jobshape._queue.store.db.tables import IS_DUE, IS_PARKED, TURN_ORDER, runs, starts
from jobshape._queue.store.db.transaction import Query, Transaction, as_json
from jobshape._queue.store.dialects.base import Dialect
from jobshape._queue.store.queue import inputs
from jobshape._queue.store.waiting import parking
from jobshape.model import Rate as Options

# A row is kept after its window, since a slow exchange counts from the time at which it began.
_KEPT_FOR = timedelta(minutes=1)
_TICK = timedelta(microseconds=1)
NEEDS_UPKEEP = starts.c.due_at <= sa.bindparam("now", type_=starts.c.due_at.type)
_BATCH = sa.select(*starts.primary_key).where(NEEDS_UPKEEP).order_by(starts.c.due_at)
_IN_BATCH = sa.tuple_(*starts.primary_key).in_(
    _BATCH.limit(sa.literal_column("1000")).with_for_update(skip_locked=True).correlate(None)
)
_DELETE = starts.delete().where(_IN_BATCH, starts.c.is_over)
_END = starts.update().where(_IN_BATCH, ~starts.c.is_over).returning(*starts.c["key", "number"])
_ENDING_KEYS = sa.select(starts.c.key).where(NEEDS_UPKEEP, ~starts.c.is_over)


def end_windows(transaction: Transaction) -> None:
    """Unpark a run for each start that has left its window, and delete older rows, in batches."""
    now, left = transaction.now, Counter[str]()
    transaction.execute(_DELETE, {"now": now})
    given = {"now": now, "is_over": True, "due_at": now + _KEPT_FOR}
    for key, number in transaction.execute(_END, given).all():
        left[key] += number
    parking.make_room(transaction, left)


class Rate(Rule):
    """Counts a key's starts while it holds the key's lock."""

    def __init__(self, *arguments: Any):
        super().__init__(*arguments)
        self._keys: dict[str, str] = {}  # By handle.
        self._logs: dict[str, Any] = {}  # The row of `_select_logs`, by key.

    @staticmethod
    def prefix(job: Job[Any, Any], capabilities: Capabilities) -> str | None:
        if job.rate is None or capabilities.ignore_delays:
            return None
        return limits.prefix(job.name, job.rate)

    def admit(self, due: Sequence[RunState]) -> Collection[str]:
        self._make_keys([run for run in due if run.handle not in self._keys])
        keys = self.try_lock({self._keys[run.handle] for run in due})
        rooms = self._rooms(keys)
        parked = self._ask(_select_first_parked, [key for key in keys if rooms[key]])
        first = {row.key: (-row.priority, row.run_at) for row in parked}
        allowed, refused = set[str](), list[RunState]()
        for run in due:
            if (key := self._keys[run.handle]) not in keys:
                continue
            place = -run.priority, run.run_at
            if rooms[key] and place <= first.get(key, place):
                rooms[key] -= 1
                allowed.add(run.handle)
            else:
                refused.append(run)
        if refused:
            park(self.transaction, {run.handle: self._keys[run.handle] for run in refused})
            # A run that was refused in spite of room changes places with a parked one ahead of it.
            counts = Counter(self._keys[run.handle] for run in refused) & Counter(rooms)
            # This rate's runs may also be parked under a concurrency key, in front of runs that
            # could start. Unparking two for each refused one reaches those in a few rounds.
            counts.update(2 * [run.concurrency_key for run in refused if run.concurrency_key])
            parking.unpark_first(self.transaction, counts)
        return allowed

    def note_started(self, started: Sequence[RunState]) -> Collection[datetime]:
        # The later of the two times is nearer to the moment at which the handlers begin.
        now, rows = max(self.transaction.now, self.transaction.read_clock()), []
        for key, number in Counter(self._keys[run.handle] for run in started).items():
            log = self._logs[key]
            at = max(now, log.at + _TICK) if log.at else now
            rows.append(self._row(key, at, number, (log.total or 0) + number))
        self.transaction.each(starts.insert(), rows)
        return [row["due_at"] for row in rows]

    def review(self, keys: Collection[str]) -> None:
        # `end_windows` is about to deal with these.
        ending = self.transaction.execute(_ENDING_KEYS, {"now": self.transaction.now}).scalars()
        rooms = +Counter(self._rooms(set(keys).difference(ending)))
        # Unparked runs use no room until they start, so while they wait for slots, each review
        # would unpark as many again. A run that is far back in its lane can stay parked.
        if rooms:
            depth = max(10, parking.BATCH // len(rooms))
            for [key] in self._ask(_select_far_back, rooms, depth=depth):
                del rooms[key]
        if rooms:
            counts = rooms & Counter(dict.fromkeys(self.try_lock(rooms), parking.share(rooms)))
            self.transaction.keys_to_review |= rooms.keys() - counts.keys()
            parking.unpark_first(self.transaction, counts, self.capabilities.digests)

    def _options(self, job: str) -> Options:
        options = self.catalog.jobs[job].rate
        assert options is not None
        return options

    def _window(self, job: str) -> timedelta:
        return timedelta(seconds=self._options(job).seconds)

    def _row(self, key: str, at: datetime, number: int, total: int) -> dict[str, Any]:
        row = {"group_key": limits.group_of(key), "key": key, "number": number, "total": total}
        return row | {"at": at, "due_at": at + self._window(limits.job_of(key))}

    def _make_keys(self, found: Sequence[RunState]) -> None:
        with_values = [run for run in found if self._options(run.job).by]
        models = inputs.load_models(self.transaction, self.catalog, with_values)
        for run in found:
            job, model = self.catalog.jobs[run.job], models.get(run.handle)
            self._keys[run.handle] = limits.key_of(job, self._options(run.job), run.scope, model)

    def _rooms(self, keys: Collection[str]) -> dict[str, int]:
        """Return how many more starts each key's window has room for."""
        now, rooms, query = self.transaction.now, {}, _select_logs(self.transaction.dialect)
        for job in set(map(limits.job_of, keys)):
            own = {limits.group_of(key): key for key in keys if limits.job_of(key) == job}
            given = {"among": as_json(own), "since": now - self._window(job)}
            for log in self.transaction.execute(query, given).all():
                self._logs[key := own[log.group_key]] = log
                used = 0 if log.before is None else log.total - log.before
                rooms[key] = max(0, self._options(job).limit - used)
        ahead = [k for k in keys if (at := self._logs[k].at) and at > now + CLOCK_TOLERANCE]
        return self._rooms(keys) if ahead and self._redate_future_starts(ahead) else rooms

    def _redate_future_starts(self, keys: Collection[str]) -> bool:
        """Date from now the starts that were logged before the clock was set back, if any were."""
        now, moved = self.transaction.read_clock(), []
        for key in self.try_lock(keys):
            if self._logs[key].at > now + CLOCK_TOLERANCE:
                is_future = (starts.c.group_key == limits.group_of(key)) & (starts.c.at >= now)
                delete = starts.delete().where(is_future).returning(*starts.c["number", "total"])
                if rows := self.transaction.execute(delete).all():
                    number, total = sum(row.number for row in rows), max(r.total for r in rows)
                    moved.append(self._row(key, now, number, total))
        self.transaction.each(starts.insert(), moved)
        return bool(moved)

    def _ask(self, select: Callable[[Dialect], Query], keys: Collection[str], **more: int) -> Any:
        """Return the rows of a query about each key's first parked run."""
        digests = as_json(self.capabilities.digests)
        given = {"among": as_json(keys), "digests": digests, "count": 1, **more}
        return keys and self.transaction.execute(select(self.transaction.dialect), given).all()


@cache
def _select_logs(dialect: Dialect) -> sa.Executable:
    """Select each key's last time and total, and its total before the first start after `since`."""
    keys = dialect.items()

    def first(value: Any, order: Any, *which: Any) -> Any:
        query = sa.select(value).where(starts.c.group_key == keys.c.value, *which).order_by(order)
        return query.limit(sa.literal_column("1")).correlate(keys).scalar_subquery()

    is_recent = starts.c.at > sa.bindparam("since", type_=starts.c.at.type)
    return sa.select(
        keys.c.value.label("group_key"),
        first(starts.c.at, starts.c.at.desc()).label("at"),
        first(starts.c.total, starts.c.at.desc()).label("total"),
        first(starts.c.total - starts.c.number, starts.c.at, is_recent).label("before"),
    )


@cache
def _select_first_parked(dialect: Dialect) -> Query:
    is_readable = dialect.is_among(runs.c.digest, "digests")
    return parking.first_of_each(dialect, runs.c.parked, IS_PARKED, is_readable, shares_lock=True)


@cache
def _select_far_back(dialect: Dialect) -> Query:
    """Select the keys whose first parked run has more than `depth` due runs ahead in its lane."""
    first, run = _select_first_parked(dialect).subquery(), runs.alias()
    ahead = sa.select(runs.c.id).where(
        IS_DUE & dialect.is_among(runs.c.digest, "digests"),
        *(runs.c[name] == run.c[name] for name in Lane._fields),
        sa.tuple_(runs.c.run_at, runs.c.id) < sa.tuple_(run.c.run_at, run.c.id),
    )
    ahead = ahead.order_by(*TURN_ORDER).offset(sa.bindparam("depth", type_=sa.Integer))
    return sa.select(first.c.key).where(run.c.id == first.c.id, ahead.exists())
