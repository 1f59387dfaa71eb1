"""Exchanges a worker's outcomes for new claims, in one transaction."""

from __future__ import annotations

import random
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from jobshape._clock import monotonic
from jobshape._queue.catalog import Catalog
from jobshape._queue.rules import lifecycle
from jobshape._queue.rules.leases import LeaseLost, Renewal
from jobshape._queue.rules.lifecycle import NewEvent, Outcome, RunState
from jobshape._queue.rules.requests import Request
from jobshape._queue.rules.starting import Capabilities
from jobshape._queue.store.admission.admission import Admission, Admitted
from jobshape._queue.store.claiming import leases
from jobshape._queue.store.counts import changes as counts
from jobshape._queue.store.db.tables import ASSIGNMENTS, runs, targets, workers
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.queue import children
from jobshape._queue.store.queue.changes import SELECT_RUNS, Changes, load_runs, remember_runs
from jobshape._queue.store.queue.inputs import load_rows
from jobshape._queue.store.waiting import followups, parking
from jobshape._records import Target

_SLOW_SHARE = 0.1  # An exchange that uses up this much of its lease renews it again at the end.
_IS_MINE = runs.c.worker == sa.bindparam("worker")
_MINE = SELECT_RUNS.where(_IS_MINE)
_CANCELLED = sa.select(runs.c.handle).where(_IS_MINE, runs.c.cancelled)
_LEASE = sa.select(workers.c.id).where(workers.c.id == sa.bindparam("worker"))
_LOCK_WITH_LEASE = parking.for_claim(SELECT_RUNS.where(_LEASE.with_for_update().exists()))
_LOCK_MINE = _LOCK_WITH_LEASE.where(_IS_MINE)
# IS NOT DISTINCT FROM keeps PostgreSQL from using the index of held runs.
_LOCK_REPORTED = _LOCK_WITH_LEASE.where(runs.c.worker.is_not_distinct_from(sa.bindparam("worker")))
_TARGETS = sa.select(runs.c.handle, targets.c.target).select_from(ASSIGNMENTS)
_CURRENT_TARGETS = _TARGETS.where(targets.c.position == runs.c.position)


class Report(NamedTuple):
    """A worker's report on one claim. Without an outcome, the attempt is still running."""

    run: RunState  # The run as it was claimed.
    columns: Mapping[str, Any] = {}  # The assignment's progress, counts and result.
    outcome: Outcome | None = None
    on_delivery: Callable[[Transaction], None] | None = None  # A feature's write, if delivered.
    age: float = 0  # How long the attempt has been running, in seconds.
    children: Sequence[Request] = ()  # The runs to store if the attempt is delivered.

    @property
    def is_delivered(self) -> bool:
        return self.outcome is not None and self.outcome.kind == "delivered"

    @property
    def is_large(self) -> bool:
        """Whether the report must go to `settle_alone`, since it would hold up an exchange."""
        return bool(self.children) and self.is_delivered and children.are_many(self.children)


class Demand(NamedTuple):
    """The runs that a worker asks for."""

    slots: int = 0
    handles: list[str] | None = None  # Claim only these runs. None takes the next in queue order.


class Claim(NamedTuple):
    """A run that a worker has started, with its current target and its input's row."""

    run: RunState
    target: Target
    row: Mapping[Any, Any] | None  # None if someone deleted the input, or spoiled a cell.


class Exchange(NamedTuple):
    """What a worker gets in return for its reports."""

    now: datetime
    held: dict[str, RunState]  # The earlier claims that the worker still holds, by handle.
    ended: Sequence[RunState]  # The runs that the reports ended.
    refused: Mapping[str, Outcome]  # The errors recorded for attempts whose children were refused.
    # The runs taken back from lost workers, as those held them, each with its new event.
    reclaimed: list[tuple[RunState, NewEvent]]
    claims: Sequence[Claim]
    admitted: Admitted  # This says why other runs did not start.


def exchange(
    transaction: Transaction,
    catalog: Catalog,
    admission: Admission,
    renewal: Renewal,
    reports: Mapping[str, Report],
    demand: Demand,
) -> Exchange | None:
    """Renew a lease, record the reports and claim more runs. Return None if the lease is lost."""
    slow_at = monotonic() + _SLOW_SHARE * renewal.length.total_seconds()
    transaction.prepare_statements(replan=renewal.reclaim)
    transaction.merges_counts = False  # Once a second is enough.
    is_due = renewal.is_due(transaction.now)
    if is_due and not leases.renew_lease(transaction, renewal, transaction.now):
        return None
    reclaimed, capabilities = leases.recover(transaction, renewal), admission.capabilities
    by_handle = admission.begin(transaction, renewal)
    mine = _lock_mine(transaction, renewal.worker, reports, by_handle=by_handle)
    # Any of these locks the lease, so that no worker can end it however long this exchange takes.
    if not (is_due or mine or leases.renew_lease(transaction, renewal, transaction.now)):
        return None
    held, ended, refused = _settle(transaction, capabilities, mine, reports)
    if reports.keys() - {run.handle for run in mine}:
        # Some runs are locked by someone else, or are no longer this worker's.
        held = {r.handle: r for r in load_runs(transaction, _MINE, {"worker": renewal.worker})}
    freed = {report.run.job for report in reports.values() if report.outcome}
    admission.review(transaction, renewal, freed)
    if renewal.reclaim:
        counts.merge_changes(transaction)
    admitted = Admitted()
    if demand.slots > 0:
        ages = [(run, reports[h].age if h in reports else 0) for h, run in held.items()]
        if demand.handles is None:
            admitted = admission.next(transaction, demand.slots, ages)
        else:
            admitted = admission.named(transaction, demand.handles, demand.slots, ages)
    claims = _start(transaction, catalog, capabilities, renewal.worker, admitted.runs)
    if monotonic() >= slow_at:
        leases.renew_lease(transaction, renewal, transaction.read_clock())
    return Exchange(transaction.now, held, ended, refused, reclaimed, claims, admitted)


def settle_alone(
    transaction: Transaction, capabilities: Capabilities, renewal: Renewal, report: Report
) -> Outcome | None:
    """Record one outcome outside any exchange.

    Returns:
        The outcome that was recorded, which is an error if a child was refused. None means that
        the report must be tried again, or that the run is no longer this worker's.

    Raises:
        LeaseLost: The worker's lease has ended. Nothing is recorded.
    """
    handle = report.run.handle
    claim = _MINE.where(runs.c.handle == handle, runs.c.claims == report.run.claims)
    mine = load_runs(transaction, parking.after_workers(claim), {"worker": renewal.worker})
    held, _, refused = _settle(transaction, capabilities, mine, {handle: report})
    # The lease is locked last, so that the worker's exchanges can go on renewing it until now.
    if not leases.renew_lease(transaction, renewal, transaction.read_clock()):
        raise LeaseLost
    return refused.get(handle, report.outcome) if mine and not held else None


def _settle(
    transaction: Transaction,
    capabilities: Capabilities,
    mine: Sequence[RunState],
    reports: Mapping[str, Report],
) -> tuple[dict[str, RunState], list[RunState], dict[str, Outcome]]:
    """Record the reports on a worker's locked runs.

    Returns:
        The fields `held`, `ended` and `refused` of an Exchange.
    """
    # The worker never learned that the transactions which made its other claims had committed.
    reported = {
        run.handle: each
        if (each := reports.get(run.handle)) and each.run.claims == run.claims
        else Report(run, outcome=Outcome("stopped"))
        for run in mine
    }
    wanted = {
        h: each.children for h, each in reported.items() if each.children and each.is_delivered
    }
    unstored = children.store(transaction, wanted)
    changes, held, moves = Changes(transaction), {}, []
    for handle, report in reported.items():
        run = transaction.runs[handle]  # A child may have become its follow-up.
        outcome, columns = unstored.get(handle, report.outcome), report.columns
        if handle in unstored:
            columns = {k: v for k, v in columns.items() if k not in ("result", "exact_result")}
        elif report.on_delivery and report.is_delivered:
            report.on_delivery(transaction)
        if columns:
            changes.set(handle, run.position, columns)
        if outcome is None:
            held[handle] = run
        else:
            policy = capabilities.policies[run.job]
            moves.append(lifecycle.finish(run, outcome, policy, transaction.now, random.random()))
    refused = {handle: error for handle, error in unstored.items() if error}
    return held, followups.conclude(changes, moves), refused


def _lock_mine(
    transaction: Transaction, worker: str, reports: Mapping[str, Report], *, by_handle: bool
) -> list[RunState]:
    """Lock a worker's lease and runs, and return the runs that no other transaction has locked.

    This finds none if the lease has ended. With `by_handle`, it avoids the index of held runs, and
    so overlooks unreported claims.
    """
    if not by_handle:
        return load_runs(transaction, _LOCK_MINE, {"worker": worker})
    rows = transaction.select_among(_LOCK_REPORTED, runs.c.handle, reports.keys(), worker=worker)
    return remember_runs(transaction, rows)


def _start(
    transaction: Transaction,
    catalog: Catalog,
    capabilities: Capabilities,
    worker: str,
    admitted: Sequence[RunState],
) -> list[Claim]:
    """Mark locked runs as running, and return their claims, each with its target and input."""
    changes, policies = Changes(transaction), capabilities.policies
    started = [changes.move(*lifecycle.start(run, worker, policies[run.job])) for run in admitted]
    changes.save()
    rows = load_rows(transaction, catalog, started)
    handles = [run.handle for run in started if catalog.jobs[run.job].targets is not None]
    current = dict(transaction.select_among(_CURRENT_TARGETS, runs.c.handle, handles))
    return [Claim(run, current.get(run.handle), rows.get(run.handle)) for run in started]


def cancelled_handles(transaction: Transaction, worker: str) -> set[str]:
    """Return the handles of a worker's runs that someone has cancelled."""
    return set(transaction.execute(_CANCELLED, {"worker": worker}).scalars())
