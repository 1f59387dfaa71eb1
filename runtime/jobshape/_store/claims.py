"""A worker's side of the store: its lease, the runs that it holds, and their outcomes.

One lease covers all of a worker's claims, so renewing it never waits for a run's lock. For the
same reason a worker skips any run that is locked, and comes back to it.
"""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import takewhile
from typing import Any, NamedTuple

import sqlalchemy as sa

from jobshape._catalog import Catalog
from jobshape._records import Target
from jobshape._rules import lifecycle
from jobshape._rules.lifecycle import Outcome, Policy, RunState
from jobshape._store import inputs, ledger
from jobshape._store.changes import SELECT_RUNS, Changes, load_runs
from jobshape._store.database import Transaction, chunks
from jobshape._store.filters import Condition
from jobshape._store.tables import IS_CLAIMABLE, callbacks, pauses, runs, targets, workers


class Offer(NamedTuple):
    """What a worker can run."""

    policies: Mapping[str, Policy]  # By job.
    present: frozenset[str]  # Digests.
    older: frozenset[str]  # Of runs that it must upgrade first.

    @property
    def condition(self) -> Condition:
        is_known = runs.c.digest.in_(self.present | self.older)
        return is_known & runs.c.job.not_in(sa.select(pauses.c.job))


class Claim(NamedTuple):
    run: RunState
    target: Target
    row: Mapping[Any, Any] | None  # None if someone deleted the input, or spoiled a cell.


class Report(NamedTuple):
    """What a worker has to say of one claim. With no outcome, it is still running."""

    claims: int
    columns: Mapping[str, Any] = {}  # Progress, counts and result.
    outcome: Outcome | None = None
    source: ledger.Source | None = None  # To keep, if it is delivered.


def open_lease(
    transaction: Transaction,
    worker: str,
    lease: timedelta,
    callbacks: Collection[str] = (),
    digests: Collection[str] = (),
) -> None:
    times = {"renewed_at": transaction.now, "expires_at": transaction.now + lease}
    abilities = {"callbacks": sorted(callbacks), "digests": sorted(digests)}
    transaction.execute(workers.insert(), {"id": worker, **times, **abilities})


def renew_lease(transaction: Transaction, worker: str, lease: timedelta) -> bool:
    """False if another worker has ended it. While this transaction lasts, none can."""
    times = {"renewed_at": transaction.now, "expires_at": transaction.now + lease}
    return bool(transaction.execute(workers.update().where(workers.c.id == worker), times).rowcount)


def close_lease(transaction: Transaction, worker: str) -> None:
    transaction.execute(workers.delete().where(workers.c.id == worker))
    transaction.notify()


def reclaim(transaction: Transaction) -> list[RunState]:
    """Ends expired leases, and takes back the runs that have no lease any more."""
    expired = sa.select(workers.c.id).where(workers.c.expires_at < transaction.now)
    transaction.execute(
        workers.delete().where(workers.c.id.in_(expired.with_for_update(skip_locked=True)))
    )
    orphaned = SELECT_RUNS.where(
        runs.c.worker.is_not(None), runs.c.worker.not_in(sa.select(workers.c.id))
    )
    company = Counter(run.worker for run in load_runs(transaction, orphaned))
    if not company:
        return []
    found = load_runs(
        transaction, orphaned.where(runs.c.worker.in_(company)).with_for_update(skip_locked=True)
    )
    company.update(
        transaction.execute(sa.select(callbacks.c.worker).where(callbacks.c.is_calling)).scalars()
    )
    changes = Changes(transaction)
    for run in found:
        changes.move(*lifecycle.crash(run, transaction.now, alone=company[run.worker] == 1))
    changes.save()
    return found


def settle(
    transaction: Transaction, worker: str, offer: Offer, reports: Mapping[str, Report]
) -> dict[str, RunState]:
    """Records the reports that are not stale. Returns the runs that the worker still holds."""
    mine, changes = SELECT_RUNS.where(runs.c.worker == worker), Changes(transaction)
    for run in load_runs(transaction, mine.with_for_update(skip_locked=True)):
        report = reports.get(run.handle)
        if report is None or report.claims != run.claims:
            # The worker never learned that the transaction which claimed it had committed.
            changes.move(*lifecycle.release(run, transaction.now))
            continue
        if report.columns:
            changes.set(run.handle, run.position, **report.columns)
        if report.outcome:
            if report.source and report.outcome.kind == "delivered":
                ledger.keep_source(transaction, report.source)
            policy = offer.policies[run.job]
            changes.move(
                *lifecycle.finish(run, report.outcome, policy, transaction.now, random.random())
            )
    changes.save()
    return {run.handle: run for run in load_runs(transaction, mine)}


def claim(
    transaction: Transaction,
    worker: str,
    catalog: Catalog,
    offer: Offer,
    *,
    slots: int,
    held: Sequence[RunState] = (),
    can_drain: bool = True,
    ignore_delays: bool = False,
) -> tuple[list[Claim], list[str]]:
    """Also returns the handles of the runs whose turn it is, but which must be upgraded first."""
    query = SELECT_RUNS.where(IS_CLAIMABLE, offer.condition)
    if not ignore_delays:
        query = query.where(runs.c.run_at <= transaction.now)
    query = query.order_by(runs.c.priority.desc(), runs.c.run_at, runs.c.id).limit(slots)
    due = load_runs(transaction, query.with_for_update(skip_locked=True, of=runs))
    outdated = [run.handle for run in due if run.digest in offer.older]
    ahead = list(takewhile(lambda run: run.digest in offer.present, due))
    chosen = lifecycle.choose(ahead, held, offer.policies, can_drain=can_drain)

    changes = Changes(transaction)
    started = [
        changes.move(*lifecycle.start(run, worker, offer.policies[run.job])) for run in chosen
    ]
    changes.save()
    present = (targets.c.handle == runs.c.handle) & (targets.c.position == runs.c.position)
    named = sa.select(runs.c.handle, targets.c.target).join_from(runs, targets, present)
    found = {
        handle: target
        for chunk in chunks(run.handle for run in started)
        for handle, target in transaction.execute(named.where(runs.c.handle.in_(chunk)))
    }
    rows = inputs.load_rows(transaction, catalog, started)
    return [Claim(run, found[run.handle], rows.get(run.handle)) for run in started], outdated


def _exists(transaction: Transaction, *which: Condition) -> bool:
    return transaction.execute(sa.select(sa.literal(1)).where(*which).limit(1)).first() is not None


def has_due(transaction: Transaction, offer: Offer) -> bool:
    return _exists(transaction, IS_CLAIMABLE, offer.condition, runs.c.run_at <= transaction.now)


def cancelled_handles(transaction: Transaction, worker: str) -> set[str]:
    query = sa.select(runs.c.handle).where(runs.c.worker == worker, runs.c.cancelled)
    return set(transaction.execute(query).scalars())


def is_idle(
    transaction: Transaction, offer: Offer, since: datetime, *, ignore_delays: bool
) -> bool:
    """Nothing is due or backing off, and whoever holds other runs was alive after `since`."""
    alive = sa.select(workers.c.id).where(workers.c.renewed_at > since)
    offered, soon = offer.condition, (runs.c.run_at <= transaction.now) | (runs.c.claims > 0)
    return not (
        _exists(transaction, IS_CLAIMABLE, offered, sa.true() if ignore_delays else soon)
        or _exists(transaction, runs.c.worker.is_not(None), runs.c.worker.not_in(alive), offered)
    )
