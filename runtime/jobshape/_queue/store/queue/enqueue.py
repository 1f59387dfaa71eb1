"""Turns requests into runs. Everything is decided before anything but a lock is written."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from jobshape._job import Job
from jobshape._queue.catalog import Catalog
from jobshape._queue.rules import coalescing, dependencies
from jobshape._queue.rules.appending import GrowingInput, narrowed
from jobshape._queue.rules.lifecycle import NewEvent, Origin, RunState
from jobshape._queue.rules.limits import concurrency_key, key_of, starts_in_order
from jobshape._queue.rules.requests import MAX_TARGETS, Item, Request, digest_of, new_handle
from jobshape._queue.rules.zones import intended_moment
from jobshape._queue.store.counts import changes as counts
from jobshape._queue.store.db import tables
from jobshape._queue.store.db.database import chunks
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.dialects.base import ROWS_AT_ONCE, Write
from jobshape._queue.store.queue import answers, inputs
from jobshape._queue.store.queue.changes import Changes
from jobshape._queue.store.queue.joinable import Joinable
from jobshape._queue.store.waiting import followups
from jobshape._records import Enqueued, Target
from jobshape.model import Model
from jobshape.model._wire import to_wire

EnqueueResult = list[Enqueued[Any]]

_HELD = sa.select(*tables.targets.c["handle", "target", "position"]).where(
    tables.targets.c.handle.in_(sa.bindparam("handles"))
)


def new_run(
    job: Job[Any, Any], scope: str, now: datetime, origin: Origin, handle: str | None = None
) -> RunState:
    """Return a run that is due now and has no targets yet."""
    handle = handle or new_handle(now)
    return RunState(handle, job.name, job.version, job.digest, scope, now, now, **origin._asdict())


def is_one_statement(request: Request) -> bool:
    """Return whether `store_request` reads nothing, and has few enough rows to write at once."""
    if request.key or request.after is not None or any(each.match_key for each in request.items):
        return False
    return sum(len(each.targets) for each in request.items) <= ROWS_AT_ONCE


def store_request(
    transaction: Transaction, catalog: Catalog, request: Request, *, is_callers: bool = False
) -> list[EnqueueResult]:
    """Store a request within a transaction, applying its idempotency key and coalescing."""
    if request.key:
        transaction.lock([request.key])  # This can wait for a caller, so nothing is locked before.
        if first := answers.load(transaction, request.key, digests := _input_digests(request)):
            return [first[item] for item in range(len(request.items))]
    if request.after:
        followups.lock_predecessors(transaction, request.after, request.scope)
    # Runs start in the order of their inputs, and handles in that order share their index pages.
    handles = sorted(new_handle(transaction.now) for _ in request.items)
    keys = {item.match_key for item in request.items if item.match_key}
    joinable, always_validate = Joinable(transaction, keys, is_callers=is_callers), False
    while True:
        placement = _Placement(request, Changes(transaction), always_validate=always_validate)
        placement.add_matches(transaction, catalog, joinable.load())
        results = list(map(placement.place, request.items, handles))
        if not (always_validate or placement.is_storable()):
            always_validate = True  # A schema does not state every limit, such as an index's size.
        elif joinable.lock(placement.joined - placement.new_rows.keys()):
            break
    if not (keys or request.key or request.after):  # A look-up's plan could go stale.
        transaction.prepare_statements(replan=False)
    counts.write(transaction, placement.writes(), notify=True)
    if request.after is not None:
        followups.link(transaction, placement.links())
    if request.key:
        answers.save(transaction, request.key, digests, results)
    return results


def store_children(transaction: Transaction, requests: Sequence[Request]) -> None:
    """Store requests whose handles are already chosen. Their predecessors must be locked."""
    changes, links = Changes(transaction), dict[str, list[dependencies.Dependency]]()
    rows: dict[tuple[str, str], tuple[Job[Any, Any], dict[str, inputs.Row]]] = {}
    rated = Counter[tuple[str, int, datetime]]()
    for request in requests:
        placement, job = _Placement(request, changes), request.job
        placement.rated = rated  # Each of a handler's children is a request of its own.
        for item, handle in zip(request.items, request.handles or (), strict=True):
            if item.targets:
                placement.create(item, item.targets, handle)
        rows.setdefault((job.name, job.digest), (job, {}))[1].update(placement.new_rows)
        links |= placement.links()
    changes.save(*(inputs.to_write(*each, new=True) for each in rows.values()), notify=True)
    followups.link(transaction, links)


class _Placement:
    """Places a request's inputs in runs. Each input sees the runs made by the earlier ones."""

    def __init__(self, request: Request, changes: Changes, *, always_validate: bool = False):
        self._request, self._job, self._changes = request, request.job, changes
        self.new_rows: dict[str, dict[str, Any]] = {}
        self.joined: set[str] = set()
        self._always_validate = always_validate
        self._growing: dict[str, GrowingInput] = {}
        self._grown: set[str] = set()
        self._models: dict[str, Model] = {}
        self._runs: dict[str, RunState] = {}
        self._matches: dict[str | None, coalescing.Matches] = {}  # By match key.
        now = changes.now
        run_at = intended_moment(request.run_at) if request.run_at else now
        self._run_at = max(run_at, now + (request.debounce or timedelta(0)))
        self.rated = Counter[tuple[str, int, datetime]]()  # New runs, by rate key and queue order.

    def add_matches(
        self, transaction: Transaction, catalog: Catalog, found: list[RunState]
    ) -> None:
        """Load the inputs and targets of the stored runs that the request may join."""
        self._models = inputs.load_models(transaction, catalog, found)
        self._runs = {run.handle: run for run in found if run.handle in self._models}
        positions: dict[str, dict[Target, int]] = {handle: {} for handle in self._runs}
        for chunk in chunks(self._runs):
            for handle, target, position in transaction.execute(_HELD, {"handles": chunk}):
                positions[handle][target] = position
        for run in self._runs.values():
            self._index(run, positions[run.handle])

    def _index(self, run: RunState, positions: dict[Target, int]) -> None:
        if run.match_key not in self._matches:
            self._matches[run.match_key] = coalescing.Matches(self._job.coalesce)
        self._matches[run.match_key].add(run, positions)

    def place(self, item: Item, new: str) -> EnqueueResult:
        """Cover, append or queue each target of one input, in the run `new` if it needs one."""
        if not item.targets:
            return []
        if (matches := self._matches.get(item.match_key)) is None:
            self.create(item, item.targets, new)
            return [Enqueued(target, new, "queued") for target in item.targets]
        plan = coalescing.plan(item.targets, matches, self._has_room)
        covered, appended = _by_handle(plan.covered), _by_handle(plan.appended)
        for handle in covered | appended:
            self._join(handle, covered.get(handle, []), appended.get(handle, []))
        if plan.queued:
            self.create(item, plan.queued, new)
        joined = {t: Enqueued(t, handle, "covered") for t, handle in plan.covered.items()}
        joined |= {t: Enqueued(t, handle, "appended") for t, handle in plan.appended.items()}
        return [joined.get(target) or Enqueued(target, new, "queued") for target in item.targets]

    def _input(self, handle: str) -> GrowingInput:
        if handle not in self._growing:
            self._growing[handle] = GrowingInput(
                self._job, self._models[handle], always_validate=self._always_validate
            )
        return self._growing[handle]

    def _has_room(self, handle: str, more: Sequence[Target]) -> bool:
        fits = self._runs[handle].size + len(more) <= MAX_TARGETS
        return fits and self._input(handle).accepts(more)

    def _join(self, handle: str, covered: list[Target], appended: list[Target]) -> None:
        request = self._request
        self.joined.add(handle)
        positions = self._matches[self._runs[handle].match_key].positions[handle]
        debounce = request.debounce is not None
        run = coalescing.join(self._runs[handle], self._run_at, request.priority, debounce=debounce)
        run = self._changes.move(run, [NewEvent(positions[each], "queued") for each in covered])
        if appended:
            self._input(handle).append(appended)
            self._grown.add(handle)
            self._index(run, {target: n for n, target in enumerate(appended, run.size)})
            run = self._changes.append(run._replace(digest=self._job.digest), appended)
        self._runs[handle] = run

    def create(self, item: Item, targets: list[Target], handle: str) -> None:
        """Make a new run of an input with these targets."""
        job, request = self._job, self._request
        model = item.model if targets == item.targets else narrowed(job, item.model, targets)
        run = new_run(job, request.scope, self._changes.now, request.origin, handle)._replace(
            run_at=self._run_at,
            priority=request.priority,
            match_key=item.match_key,
            trace=request.trace,
            start_when=None if request.after is None else request.when,
            waiting_for=len(request.after or ()),
            expires_at=request.expires_at and intended_moment(request.expires_at),
            concurrency_key=concurrency_key(job, request.scope, model),
            parked=self._spent_rate(model),
        )
        run = self._changes.append(run, targets)
        self.new_rows[handle] = item.row if model is item.model else job.storage.row_of(model)
        if item.match_key:
            self._runs[handle], self._models[handle] = run, model
            self._index(run, {target: position for position, target in enumerate(targets)})

    def _spent_rate(self, model: Model) -> str | None:
        """Return a new run's rate key if the new runs before it will fill that key's window.

        Parking the run now spares a worker from reading its input while other keys wait.
        """
        job, request, rate = self._job, self._request, self._job.rate
        if not (rate and starts_in_order(job)) or request.after or self._run_at > self._changes.now:
            return None
        key = key_of(job, rate, request.scope, model)
        self.rated[place := (key, request.priority, self._run_at)] += 1
        return key if self.rated[place] > rate.limit else None

    def links(self) -> dict[str, list[dependencies.Dependency]]:
        """Return the links of each new run, if the request is for follow-ups."""
        after = self._request.after
        return {} if after is None else {h: dependencies.named(h, after) for h in self.new_rows}

    def is_storable(self) -> bool:
        """Return whether every input that gained targets is still valid and fits its table."""
        return all(self._growing[handle].model() is not None for handle in self._grown)

    def writes(self) -> list[Write]:
        row_of = self._job.storage.row_of
        grown = {handle: row_of(self._growing[handle].model()) for handle in self._grown}
        new = {handle: grown.pop(handle, row) for handle, row in self.new_rows.items()}
        return [
            inputs.to_write(self._job, new, new=True),
            inputs.to_write(self._job, grown, new=False),
            *self._changes.writes(),
        ]


def _by_handle(handles: dict[Target, str]) -> dict[str, list[Target]]:
    grouped: dict[str, list[Target]] = {}
    for target, handle in handles.items():
        grouped.setdefault(handle, []).append(target)
    return grouped


def _input_digests(request: Request) -> list[str]:
    """Return the inputs' digests as given and with defaults, so a changed default still matches."""
    forms = [item.given for item in request.items], [item.model for item in request.items]
    return [digest_of(*(to_wire(model)[0] for model in models)) for models in forms]
