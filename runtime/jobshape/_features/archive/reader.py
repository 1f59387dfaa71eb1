"""Turns what an archive returns into the same records that the queue gives."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from types import SimpleNamespace
from typing import Any, TypeVar

from jobshape._features.archive.backend import Backend, Detail, Saved
from jobshape._features.archive.encoding import decode
from jobshape._queue.catalog import Catalog
from jobshape._queue.rules.selection import LISTED_PREDECESSORS, checked_scope, well_formed
from jobshape._queue.store.db import tables
from jobshape._queue.store.query.reads import attempts_of
from jobshape._records import Assignment, Attempt, Event, Run, RunEntry, Scope, TargetState
from jobshape._secrets.scrubber import redact
from jobshape.model._builder import restore

_Record = TypeVar("_Record", Run, RunEntry)

_INTERRUPTED = "interrupted: the process that held its queue in memory has ended"
_EMPTY_ROW = dict.fromkeys(tables.events.c.keys())  # A column that an event lacks reads as None.
_UNFINISHED = ("pending", "running")


class Reader:
    """Reads an archive. Each method raises ArchiveUnavailable if it cannot be reached."""

    def __init__(self, backend: Backend, catalog: Catalog):
        self._backend, self._catalog = backend, catalog

    def get(self, handle: str, scope: Scope) -> Run | None:
        """Return a run with its assignments, or None if the archive has no such run."""
        if (saved := self._read(handle, scope, "all")) is None:
            return None
        attempts = attempts_of(_event_rows(saved))
        assignments = tuple(
            decode(
                Assignment,
                state,
                result=None if each.result is None else json.loads(each.result),
                attempts=_all_attempts(state, attempts.get(state["position"], []), saved),
            )
            for each, state in zip(saved.assignments, _states(saved), strict=True)
        )
        given = {"assignments": assignments, "interrupted": bool(saved.lost_at), "archived": True}
        return self._decode(Run, saved, **given)

    def entry(self, saved: Saved) -> RunEntry:
        """Return a record, which was read with the detail "entry", as an item of a listing."""
        targets = tuple(decode(TargetState, each) for each in _states(_without_lost_parts(saved)))
        entry = self._decode(RunEntry, saved, targets=targets)
        return replace(entry, after=entry.after[:LISTED_PREDECESSORS])

    def events(self, handle: str, scope: Scope, after: int) -> list[Event]:
        """Return a run's events after a sequence number, in order."""
        saved = self._read(handle, scope, "events")
        events = (decode(Event, json.loads(each)) for each in (saved.events if saved else ()))
        return [each for each in events if each.sequence > after]

    def has_ended(self, handle: str, scope: Scope) -> bool | None:
        """Return whether a run has ended, or None if the archive has no such run."""
        if (saved := self._read(handle, scope, "run")) is None:
            return None
        return bool(saved.lost_at or json.loads(saved.run)["ended_at"])

    def _read(self, handle: str, scope: Scope, detail: Detail) -> Saved | None:
        scope = checked_scope(scope)
        saved = self._backend.read(handle, scope, detail) if well_formed([handle]) else None
        return saved and _without_lost_parts(saved)

    def _decode(self, kind: type[_Record], saved: Saved, **given: Any) -> _Record:
        data, model = json.loads(saved.run), None
        if saved.input is not None:
            stored = json.loads(saved.input)
            data["version"], job = stored["version"], self._catalog.jobs.get(data["job"])
            for version in job.versions if job else ():
                if version.version == data["version"]:
                    with suppress(ValueError):  # A later revision wrote the input.
                        model = redact(restore(version.model, stored["input"]))
        if saved.lost_at:
            given |= {"status": "failed", "ended_at": saved.lost_at, "cancelling": False}
        return decode(kind, data, input=model, **given)


def _without_lost_parts(saved: Saved) -> Saved:
    """Leave out what was archived of a run, but then lost to the queue in a failover or restore."""
    if "sequences" not in (run := json.loads(saved.run)):
        return saved
    kept = set(run["sequences"])
    events = [each for each in saved.events if json.loads(each)["sequence"] in kept]
    return saved._replace(assignments=saved.assignments[: run["size"]], events=events)


def _event_rows(saved: Saved) -> Iterator[Any]:
    """Yield a run's events. A write may be half done, so skip an attempt that lacks its start."""
    started = set()
    for text in saved.events:
        data = json.loads(text)
        row = SimpleNamespace(**_EMPTY_ROW | data | vars(decode(Event, data)))
        if row.kind == "started":
            started.add((row.position, row.attempt))
        if row.attempt is None or (row.position, row.attempt) in started:
            yield row


def _states(saved: Saved) -> list[dict[str, Any]]:
    states = [json.loads(each.state) for each in saved.assignments]
    for state in states:
        if saved.lost_at and state["status"] in _UNFINISHED:
            state |= {"status": "failed", "reason": _INTERRUPTED}
    return states


def _all_attempts(
    state: dict[str, Any], logged: list[Attempt], saved: Saved
) -> tuple[Attempt, ...]:
    """Return an assignment's attempts. Its state may be newer than its archived events."""
    if state["status"] == "running" and not logged:
        started_at = datetime.fromisoformat(json.loads(saved.run)["run_at"])
        return (decode(Attempt, {}, number=state["attempts"], started_at=started_at),)
    if state["reason"] == _INTERRUPTED and logged and logged[-1].ended_at is None:
        ended = replace(logged[-1], ended_at=saved.lost_at, outcome="crashed", error=_INTERRUPTED)
        return (*logged[:-1], ended)
    return tuple(logged)
