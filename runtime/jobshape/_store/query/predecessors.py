"""Reads a follow-up's predecessors, with their exact results."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from jobshape._catalog import Catalog
from jobshape._records import ALL_SCOPES, Run
from jobshape._store.db.database import chunks
from jobshape._store.db.tables import dependencies, targets
from jobshape._store.db.transaction import Transaction
from jobshape._store.query.reads import get_runs


def read(transaction: Transaction, catalog: Catalog, handle: str) -> list[Run]:
    """Return the runs that a run waited for, in the order given, with nothing redacted.

    A predecessor's retry stands in for it. A retry has only the targets that were not delivered, so
    the assignments of the others are taken from the earlier runs.
    """
    query = sa.select(*dependencies.c["number", "predecessor"]).filter_by(handle=handle)
    links = transaction.execute(query.order_by(*dependencies.c["number", "retries"])).all()
    found = {
        run.handle: run
        for chunk in chunks({link.predecessor for link in links})
        for run in get_runs(transaction, catalog, chunk, ALL_SCOPES, reveal=True)
    }
    latest: dict[int, Run] = {}
    for number, predecessor in links:
        if run := found.get(predecessor):
            if earlier := latest.get(number):
                merged = {each.target: each for each in (*earlier.assignments, *run.assignments)}
                run = replace(run, assignments=tuple(merged.values()))
            latest[number] = run
    return list(latest.values())


def redacted_results(transaction: Transaction, handle: str) -> list[tuple[Any, Any]]:
    """Return the exact and the shown form of each predecessor's result that had a secret."""
    query = sa.select(*targets.c["exact_result", "result"])
    query = query.join_from(dependencies, targets, targets.c.handle == dependencies.c.predecessor)
    query = query.where(dependencies.c.handle == handle, targets.c.exact_result.is_not(None))
    return [(exact, shown) for exact, shown in transaction.execute(query) if exact is not None]
