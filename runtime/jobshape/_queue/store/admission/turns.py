"""Finds the first due run of each scope whose turn is next, reading one index entry for each.

Only the database puts these scopes in order, since its collation may differ from Python's.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from operator import attrgetter
from typing import Any

import sqlalchemy as sa

from jobshape._queue.store.db import bulk
from jobshape._queue.store.db.tables import TURN_ORDER, runs
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.query.filters import Condition

PRIORITY, CURSOR = sa.bindparam("level", type_=sa.Integer), sa.bindparam("cursor", type_=sa.Text)


def first_of_each_scope(heads: Sequence[Any]) -> list[Any]:
    """Return the earliest run of each scope, and keep the scopes in their order."""
    first: dict[str, Any] = {}
    for row in heads:
        first[row.scope] = min(first.get(row.scope, row), row, key=attrgetter("run_at", "id"))
    return list(first.values())


class Heads:
    """One worker's query for the first run of each scope, among those that `may_start` matches."""

    def __init__(self, may_start: Condition, unless: Condition | None = None):
        self._may_start, self._query = may_start, cache(self._build)
        self._guard = [] if unless is None else [~unless]  # While `unless` holds, nothing is found.

    def after(
        self, transaction: Transaction, jobs: list[str], level: int, cursor: str, count: int
    ) -> list[Any]:
        """Return the first runs of up to `count` scopes at one priority, in the order of turns."""
        given = {**bulk.listed(jobs), "level": level, "cursor": cursor, "count": count}
        found: list[Any] = []
        for wraps in (False, True) if cursor else (True,):
            if len({row.scope for row in found}) < count:
                found += transaction.execute(self._query(transaction.is_sqlite, wraps), given).all()
        return first_of_each_scope(found)[:count]

    def _build(self, is_sqlite: bool, wraps: bool) -> sa.Select[*tuple[Any, ...]]:
        def first(job: Any, source: Any, *which: Condition) -> Any:
            query = sa.select(runs.c.id).where(self._may_start, runs.c.priority == PRIORITY)
            query = query.where(runs.c.job == job, *which).order_by(*TURN_ORDER)
            return query.limit(one).correlate(source).scalar_subquery().label("id")

        side = runs.c.scope >= CURSOR if wraps else runs.c.scope < CURSOR
        one = sa.literal_column("1", sa.Integer)
        jobs, last, head = bulk.as_table(is_sqlite=is_sqlite), runs.alias(), runs.alias()
        start = first(jobs.c.value, jobs, side)
        found = (
            sa.select(start, one.label("number"))
            .select_from(jobs)
            .where(*self._guard)
            .cte(recursive=True)
        )
        # Given two upper bounds, SQLite might search by the wrong one.
        later = runs.c.scope < last.c.scope, *([side] if wraps else [])
        step = sa.select(first(last.c.job, last, *later), found.c.number + one)
        step = step.select_from(found.join(last, last.c.id == found.c.id))
        found = found.union_all(
            step.where(found.c.number < sa.bindparam("count", type_=sa.Integer))
        )
        # Sorting by an expression keeps PostgreSQL from reading a whole index to order a few rows.
        query = sa.select(*head.c["id", "scope", "run_at"]).order_by((head.c.scope + "").desc())
        return query.select_from(found.join(head, head.c.id == found.c.id))
