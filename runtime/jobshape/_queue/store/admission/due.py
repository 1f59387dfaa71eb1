"""The queries that find and lock due runs.

The index of due runs is made of lanes. A lane has the runs of one job, priority and scope, in the
order in which they became due. Each query reads only the first few runs of a few lanes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

import sqlalchemy as sa

from jobshape._queue.rules.lifecycle import RunState
from jobshape._queue.rules.starting import Capabilities
from jobshape._queue.rules.turns import Candidate, Lane, lane_of
from jobshape._queue.store.admission.bookmark import AT_OR_AFTER, Bookmark
from jobshape._queue.store.db.tables import IS_DUE, QUEUE_ORDER, TURN_ORDER, pauses, runs
from jobshape._queue.store.db.transaction import Query, Transaction, as_json
from jobshape._queue.store.dialects.base import Dialect
from jobshape._queue.store.query.filters import Condition
from jobshape._queue.store.queue.changes import SELECT_RUNS, load_runs
from jobshape._queue.store.waiting.parking import for_claim

_PAUSED = sa.select(pauses.c.job)
IS_PAUSED = runs.c.job.in_(_PAUSED)
_COUNT, _ONE = sa.bindparam("count", type_=sa.Integer), sa.literal_column("1", sa.Integer)
_JOB, _SCOPE = sa.bindparam("job", type_=sa.Text), sa.bindparam("scope", type_=sa.Text)
_PRIORITY = sa.bindparam("priority", type_=sa.Integer)
_LANE: dict[str, Any] = {"job": sa.Text(), "priority": sa.Integer(), "scope": sa.Text()}
_LANE_NAME = runs.c.job + " " + sa.cast(runs.c.priority, sa.Text) + " " + runs.c.scope
# These ranges cover a job's part of the index, in the order of turns after the lane served last.
# That lane is read apart, since only a search within one lane can start at the bookmark.
_IS_LEVEL = runs.c.priority == _PRIORITY
_IN_LAST_LANE = _IS_LEVEL & (runs.c.scope == _SCOPE)
_RANGES = (
    runs.c.priority > _PRIORITY,
    _IS_LEVEL & (runs.c.scope < _SCOPE),
    _IS_LEVEL & (runs.c.scope > _SCOPE),
    _IN_LAST_LANE,
    runs.c.priority < _PRIORITY,
)


def may_start(digests: Any) -> Condition:
    """Match the runs that are due, have one of these digests, and belong to no paused job."""
    return IS_DUE & runs.c.digest.in_(digests) & ~IS_PAUSED


class DueRuns:
    """The runs that `may_start` matches for one worker.

    Where a method takes `skipped`, it leaves out the runs and lanes whose handle or name is there.
    """

    def __init__(self, capabilities: Capabilities):
        self.bookmark = Bookmark(capabilities)
        self._given = {
            "jobs": as_json(sorted(capabilities.policies)),
            "digests": as_json(sorted(capabilities.digests)),
        }

    def _values(self, skipped: Collection[str] = (), **more: Any) -> dict[str, Any]:
        return {**self._given, **self.bookmark.values, "skipped": as_json(skipped), **more}

    def jobs(self, transaction: Transaction) -> list[str]:
        """Return the jobs that have such a run."""
        return list(transaction.execute(_due_jobs(transaction.dialect), self._values()).scalars())

    def first(
        self, transaction: Transaction, last: Lane, count: int, skipped: Collection[str]
    ) -> list[Candidate]:
        """Return at least the first `count` runs of each job, without locking them.

        They come by priority, then by scope starting after the `last` lane, then by age.
        """
        query = _first_runs(transaction.dialect, bool(skipped))
        rows = transaction.execute(query, self._values(skipped, **last._asdict(), count=count))
        return [Candidate(*row) for row in rows.all()]

    def heads(
        self,
        transaction: Transaction,
        after: Sequence[Lane],
        scope: str,
        count: int,
        skipped: Collection[str],
    ) -> list[Candidate]:
        """Return the first run of each of the next `count` scopes `after` each of some lanes.

        They come by scope starting after `scope`, then by age.
        """
        lanes = as_json([each._asdict() for each in after])
        given = self._values(skipped, lanes=lanes, scope=scope, count=count)
        rows = transaction.execute(_heads(transaction.dialect, bool(skipped)), given)
        return [Candidate(*row) for row in rows.all()]

    def lock(
        self, transaction: Transaction, wanted: Sequence[Candidate], skipped: Collection[str]
    ) -> list[RunState]:
        """Lock the wanted runs. For one that is locked already, take the next in its lane."""
        if transaction.dialect.has_one_writer:
            return self.lock_named(transaction, [each.handle for each in wanted])
        shares = Counter(map(lane_of, wanted)).items()
        lanes = as_json([{**lane._asdict(), "share": share} for lane, share in shares])
        query = _lock_shares(transaction.dialect, bool(skipped))
        return load_runs(transaction, query, self._values(skipped, lanes=lanes))

    def lock_alone(self, transaction: Transaction, lane: Lane, count: int) -> list[RunState]:
        """Lock the first runs of a lane, or none if another lane is at or above its priority."""
        given = self._values(**lane._asdict(), count=count)
        return load_runs(transaction, _lock_alone(transaction.dialect, self.bookmark.is_set), given)

    def lock_named(self, transaction: Transaction, handles: Collection[str]) -> list[RunState]:
        """Lock those of the named runs that are free, and return them in queue order."""
        query = _named(transaction.dialect, locks=True)
        return load_runs(transaction, query, {**self._given, "among": as_json(handles)})

    def among(self, transaction: Transaction, handles: Collection[str]) -> set[str]:
        """Return those of the handles that name such a run, whether it is locked or not."""
        given = {**self._given, "among": as_json(handles)}
        return set(transaction.execute(_named(transaction.dialect, locks=False), given).scalars())


def _in_order(dialect: Dialect, *which: Condition, skips: bool = False) -> Query:
    """Select the worker's due runs in the order of the index. Pauses are tested for each job."""
    query = sa.select(runs.c.id).where(IS_DUE, dialect.is_among(runs.c.digest, "digests"), *which)
    if not dialect.has_one_writer:
        query = query.where(AT_OR_AFTER)
    if skips:
        query = query.where(*(~dialect.is_among(e, "skipped") for e in (runs.c.handle, _LANE_NAME)))
    return query.order_by(*TURN_ORDER)


@cache
def _due_jobs(dialect: Dialect, *, is_exact: bool = True) -> Query:
    """Select the unpaused jobs that have a due run, or without `is_exact`, that might have one."""
    job = dialect.items("jobs").c.value
    first = _in_order(dialect, runs.c.job == job).limit(_ONE).correlate(job.table)
    has_run: Condition = first.scalar_subquery().is_not(None)
    if not is_exact:  # This look-up could not start at the bookmark.
        has_run = sa.bindparam("has_bookmark", type_=sa.Boolean) | has_run
    return sa.select(job.label("job")).where(job.not_in(_PAUSED), has_run)


@cache
def _first_runs(dialect: Dialect, skips: bool) -> Query:
    jobs, parts = _due_jobs(dialect, is_exact=False).cte("jobs"), []
    names = "handle", "job", "priority", "scope", "run_at", "id"
    for number, which in enumerate(_RANGES):
        query = _in_order(dialect, runs.c.job == jobs.c.job, which, skips=skips).limit(_COUNT)
        join, found = dialect.join_each(jobs, query.with_only_columns(*runs.c[names]), runs)
        part = sa.literal_column(str(number), sa.Integer).label("part")
        parts.append(sa.select(*found.c[names], part).select_from(join))
    run = sa.union_all(*parts).subquery().c
    order = run.part, run.priority.desc(), run.scope.desc(), run.run_at, run.id
    return sa.select(run.handle, run.job, run.priority, run.scope).order_by(*order)


@cache
def _heads(dialect: Dialect, skips: bool) -> Query:
    """Walk from scope to scope, reading one run of each, and go round at most once.

    Each step goes to the `following` scope, or after the last one back to the `top`. A walk ends
    when it meets its `first` run again.
    """
    start, run = dialect.rows("lanes", **_LANE).c, runs.alias()
    none = sa.cast(sa.null(), sa.BigInteger)
    walk = sa.select(
        *start[tuple(_LANE)], (_ONE - _ONE).label("step"), none.label("id"), none.label("first")
    ).cte("walk", recursive=True)
    same = runs.c.job == walk.c.job, runs.c.priority == walk.c.priority
    searches = (
        _in_order(dialect, *same, *which, skips=skips).order_by(None)
        for which in ([runs.c.scope < walk.c.scope], [])
    )
    # If the order named the fixed priority, a recent SQLite would sort all of its runs.
    following, top = (
        each.order_by(*TURN_ORDER[1:]).limit(_ONE).correlate(walk).scalar_subquery()
        for each in searches
    )
    first = sa.func.coalesce(walk.c.first, run.c.id)
    walk = walk.union_all(
        sa.select(*run.c[tuple(_LANE)], walk.c.step + _ONE, run.c.id, first)
        .join_from(walk, run, run.c.id == sa.func.coalesce(following, top))
        .where(walk.c.step < _COUNT, run.c.id.is_distinct_from(walk.c.first))
    )
    # Only the database can put scopes in order, since its collation may differ from Python's.
    order = walk.c.scope >= _SCOPE, walk.c.scope.desc(), run.c.run_at, run.c.id
    query = sa.select(run.c.handle, *walk.c[(*_LANE, "step")])
    return query.join_from(walk, run, run.c.id == walk.c.id).order_by(*order)


@cache
def _lock_shares(dialect: Dialect, skips: bool) -> Query:
    lanes = dialect.rows("lanes", **_LANE, share=sa.Integer())
    query = _in_order(dialect, *(runs.c[name] == lanes.c[name] for name in _LANE), skips=skips)
    query = query.with_only_columns(*SELECT_RUNS.selected_columns).limit(lanes.c.share)
    join, found = dialect.join_each(lanes, for_claim(query), runs)
    return sa.select(*found.c).select_from(join)


@cache
def _lock_alone(dialect: Dialect, has_bookmark: bool) -> Query:
    """A rival that the worker cannot read counts too, which only costs the longer search."""
    job = dialect.items("jobs").c.value

    def has_run(name: Any, ranges: Sequence[Condition]) -> Condition:
        due = sa.select(runs.c.id).where(IS_DUE, runs.c.job == name, *[AT_OR_AFTER] * has_bookmark)
        first = due.order_by(*TURN_ORDER).limit(_ONE).correlate(job.table)
        return sa.or_(*(first.where(each).scalar_subquery().is_not(None) for each in ranges))

    ranges = _RANGES[:4] if has_bookmark else [runs.c.priority >= _PRIORITY]
    other_jobs = sa.select(job).where(job != _JOB, job.not_in(_PAUSED), has_run(job, ranges))
    must_wait = other_jobs.exists() | has_run(_JOB, _RANGES[:3]) | _JOB.in_(_PAUSED)
    query = _in_order(dialect, runs.c.job == _JOB, _IN_LAST_LANE)
    query = query.limit(sa.case((must_wait, _ONE - _ONE), else_=_COUNT))
    return for_claim(query.with_only_columns(*SELECT_RUNS.selected_columns))


@cache
def _named(dialect: Dialect, *, locks: bool) -> Query:
    # CASE keeps a planner with old statistics from reading the whole index of due runs.
    is_due = sa.case((may_start(sa.select(dialect.items("digests").c.value)), True), else_=False)
    query = SELECT_RUNS.where(dialect.is_among(runs.c.handle), is_due)
    return for_claim(query.order_by(*QUEUE_ORDER)) if locks else query
