"""Reads the predecessors of follow-ups, with their exact results."""

from __future__ import annotations

import random
from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import sqlalchemy as sa

from jobshape._queue.catalog import Catalog
from jobshape._queue.store.db.database import chunks
from jobshape._queue.store.db.tables import dependencies, targets
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.query.reads import SELECT_LINKS, get_runs
from jobshape._records import ALL_SCOPES, Run

_REPLAN_SHARE = 0.02  # Any connection may do the next read, so chance decides when to plan again.
_RESULTS = sa.select(*targets.c["handle", "exact_result", "result"])
_REDACTED = _RESULTS.where(targets.c.exact_result.is_not(None))


class Predecessors(NamedTuple):
    """The runs that one follow-up waited for."""

    runs: list[Run]  # In the order given, with nothing redacted.
    redacted: list[tuple[Any, Any]]  # The exact and the shown form of each result with a secret.


def read(transaction: Transaction, catalog: Catalog, handles: Sequence[str]) -> list[Predecessors]:
    """Return the predecessors of each of these runs, in the same order."""
    transaction.prefer_indexes()
    transaction.prepare_statements(replan=random.random() < _REPLAN_SHARE)
    rows = transaction.select_among(SELECT_LINKS, dependencies.c.handle, handles)
    links = {handle: list(group) for handle, group in groupby(rows, lambda row: row.handle)}
    stored: dict[str, Run] = {}
    redacted: dict[str, list[tuple[Any, Any]]] = {}
    for chunk in chunks({link.predecessor for link in rows}):
        for run in get_runs(transaction, catalog, chunk, ALL_SCOPES, reveal=True):
            stored[run.handle], redacted[run.handle] = run, []
    named = [h for h, run in stored.items() if any(a.result is not None for a in run.assignments)]
    for handle, exact, shown in transaction.select_among(_REDACTED, targets.c.handle, named):
        if exact is not None:
            redacted[handle].append((exact, shown))

    found, given = list[Predecessors](), set[str]()
    for handle in handles:
        own = [(n, stored[name]) for _, n, name in links.get(handle, ()) if name in stored]
        # A handler may change what it is given, so two attempts must not share a Run.
        own = [(n, deepcopy(run) if run.handle in given else run) for n, run in own]
        given.update(run.handle for _, run in own)
        results = [each for _, run in own for each in redacted[run.handle]]
        found.append(Predecessors(_latest(own), results))
    return found


def _latest(numbered: Iterable[tuple[int, Run]]) -> list[Run]:
    """Let each predecessor's last retry stand in for it.

    A retry has only the targets that were not delivered, so the assignments of the others are taken
    from the earlier runs.
    """
    latest: dict[int, Run] = {}
    for number, run in numbered:
        if earlier := latest.get(number):
            merged = {each.target: each for each in (*earlier.assignments, *run.assignments)}
            run = replace(run, assignments=tuple(merged.values()))
        latest[number] = run
    return list(latest.values())
