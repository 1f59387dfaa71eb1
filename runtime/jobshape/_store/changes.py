"""Loads locked runs, and saves the moves that the rules make together with their events."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from jobshape._records import Target
from jobshape._rules.lifecycle import Origin, RunState, Step
from jobshape._store.database import Transaction, storable
from jobshape._store.tables import events, runs, targets

SELECT_RUNS = sa.select(*(runs.c[name] for name in RunState._fields))

_FIXED = {"handle", "job", "scope", "created_at", "retry_of", *Origin._fields}
_STATUS_AFTER = {
    "started": "running",
    "retrying": "pending",
    "crashed": "pending",
    "released": "pending",
}

_UPDATE_RUN = runs.update().where(runs.c.handle == sa.bindparam("of"))
_UPDATE_TARGET = targets.update().where(
    targets.c.handle == sa.bindparam("of"), targets.c.position == sa.bindparam("at")
)


def load_runs(transaction: Transaction, query: sa.Select[*tuple[Any, ...]]) -> list[RunState]:
    return [RunState._make(row) for row in transaction.execute(query)]


class Changes:
    """Collects what one transaction does, to write it in a few statements."""

    def __init__(self, transaction: Transaction):
        self._transaction = transaction
        self._new: set[str] = set()
        self._runs: dict[str, RunState] = {}
        self._new_targets: list[dict[str, Any]] = []
        self._targets: dict[tuple[str, int], dict[str, Any]] = {}
        self._events: list[dict[str, Any]] = []

    def create(self, run: RunState, wanted: Sequence[Target]) -> RunState:
        self._new.add(run.handle)
        return self.append(run, wanted)

    def append(self, run: RunState, wanted: Sequence[Target]) -> RunState:
        added = dict(enumerate(wanted, run.size))
        self._new_targets += (
            {
                "handle": run.handle,
                "position": position,
                "target": target,
                "label": None if target is None else storable(str(target)),
                "status": "pending",
                "attempts": 0,
            }
            for position, target in added.items()
        )
        return self.move(
            run._replace(size=run.size + len(added)), (Step(p, "queued") for p in added)
        )

    def move(self, run: RunState, steps: Iterable[Step] = ()) -> RunState:
        self._runs[run.handle] = run
        for step in steps:
            reason = storable(step.reason, 4000)
            text = {"reason": reason, "traceback": storable(step.traceback)}
            self._events.append(
                step._asdict() | text | {"handle": run.handle, "at": self._transaction.now}
            )
            if step.kind == "started":
                self.set(
                    run.handle, step.position, attempts=step.attempt, progress=None, result=None
                )
            elif step.kind != "queued":
                self.set(run.handle, step.position, reason=reason)
            if step.kind != "queued":
                self.set(run.handle, step.position, status=_STATUS_AFTER.get(step.kind, step.kind))
        return run

    def set(self, handle: str, position: int, **columns: Any) -> None:
        self._targets.setdefault((handle, position), {}).update(columns)

    def save(self) -> None:
        each, states = self._transaction.each, self._runs.values()
        each(runs.insert(), [run._asdict() for run in states if run.handle in self._new])
        each(_UPDATE_RUN, [_changeable(run) for run in states if run.handle not in self._new])
        each(targets.insert(), self._new_targets)
        by_columns: dict[frozenset[str], list[dict[str, Any]]] = {}
        for (handle, position), columns in self._targets.items():
            by_columns.setdefault(frozenset(columns), []).append(
                {"of": handle, "at": position, **columns}
            )
        for rows in by_columns.values():
            each(_UPDATE_TARGET, rows)
        each(events.insert(), self._events)


def _changeable(run: RunState) -> dict[str, Any]:
    return {"of": run.handle} | {
        k: v for k, v in zip(run._fields, run, strict=True) if k not in _FIXED
    }
