"""Cancels, dismisses and hurries runs, and pauses and resumes jobs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple, TypeVar

import sqlalchemy as sa

from jobshape._catalog import Catalog
from jobshape._records import Scope
from jobshape._rules import lifecycle
from jobshape._rules.lifecycle import RunState
from jobshape._rules.selection import Filter, checked_scope, well_formed
from jobshape._store.db.database import Database, Transaction, chunks
from jobshape._store.db.tables import (
    DISMISSAL,
    IS_PENDING,
    events,
    input_tables,
    pauses,
    runs,
)
from jobshape._store.query.filters import Condition, among, matching
from jobshape._store.query.groups import ASSIGNMENTS, selected
from jobshape._store.queue.changes import SELECT_RUNS, Changes, load_runs
from jobshape._store.waiting import followups

T = TypeVar("T")

CANCELLABLE = runs.c.ended_at.is_(None) & ~runs.c.cancelled
RETRYABLE = runs.c.ended_at.is_not(None) & (runs.c.status != "delivered")
DISMISSABLE = RETRYABLE & ~runs.c.dismissed


class InputState(NamedTuple):
    """What changes with a run's input: an upgrade sets the digest or reason, a target the size."""

    digest: str
    size: int
    stranded: str | None


def in_batches(
    database: Database,
    catalog: Catalog,
    work: Callable[..., list[T]],
    eligible: Condition,
    handles: str | Iterable[str] | None,
    scope: Scope,
    only: Filter,
) -> list[T]:
    """Apply `work` to the named or matching runs in batches, so that no lock is held for long."""
    done = list[T]()
    if handles is not None:
        matching(catalog, only)  # This raises for an unknown filter.
        checked_scope(scope)
        for chunk in chunks(well_formed(handles)):
            done += database.write(partial(work, which=among(chunk, scope)))
        return done

    def search(transaction: Transaction) -> tuple[Condition, dict[str, InputState]]:
        which = selected(transaction, catalog, only, scope)
        return which, find(transaction, which & eligible)

    which, found = database.read(search)
    # A failed target's error never changes, so `error` needs no second test.
    by_state = matching(catalog, {**only, "where": None}) & eligible

    def work_on_matching(chunk: list[str], transaction: Transaction) -> list[T]:
        states = {handle: found[handle] for handle in chunk}
        still = lock_still_matching(transaction, states, by_state=by_state, by_input=which)
        return work(transaction, which=among(still, scope))

    for chunk in chunks(sorted(found)):
        done += database.write(partial(work_on_matching, chunk))
    return done


def find(transaction: Transaction, which: Condition) -> dict[str, InputState]:
    """Return the runs that have a matching assignment, by handle, without locking them."""
    query = (
        sa.select(*runs.c["handle", "digest", "size", "stranded"])
        .select_from(ASSIGNMENTS)
        .where(which)
    )
    return {handle: InputState(*state) for handle, *state in transaction.execute(query.distinct())}


def lock_still_matching(
    transaction: Transaction,
    found: Mapping[str, InputState],
    *,
    by_state: Condition,
    by_input: Condition,
) -> list[str]:
    """Lock runs that `find` returned, and return the handles of those that still match.

    `by_input` may have to read a whole table, so only inputs that have changed are tested again.
    """
    is_found = runs.c.handle.in_(list(found))
    locking = sa.select(runs.c.id).where(is_found).order_by(runs.c.id).with_for_update()
    transaction.execute(locking).all()
    # This must be a second statement. One that waits for a lock sees only the locked table anew.
    current = find(transaction, is_found & by_state)
    changed = {handle for handle, state in current.items() if state != found[handle]}
    confirmed = find(transaction, runs.c.handle.in_(changed) & by_input) if changed else {}
    return [handle for handle in current if handle not in changed or handle in confirmed]


def lock(transaction: Transaction, *which: Condition) -> list[RunState]:
    """Lock and return the matching runs."""
    query = SELECT_RUNS.where(*which).order_by(runs.c.id).with_for_update()
    return load_runs(transaction, query)


def cancel(transaction: Transaction, which: Condition, *, dry_run: bool) -> list[str]:
    """Cancel the matching unfinished runs, and return their handles."""
    found = lock(transaction, which, CANCELLABLE)
    if found and not dry_run:
        moves = [lifecycle.cancel(run, transaction.now) for run in found]
        followups.conclude(Changes(transaction), moves, notify=True)
    return [run.handle for run in found]


def run_now(transaction: Transaction, which: Condition) -> list[str]:
    """Make the matching delayed runs due now, and return their handles."""
    changes, now = Changes(transaction), transaction.now
    found = lock(transaction, which, IS_PENDING, runs.c.run_at > now)
    for run in found:
        changes.move(run._replace(run_at=now))
    changes.save(notify=True)
    return [run.handle for run in found]


def dismiss(transaction: Transaction, which: Condition, *, dry_run: bool) -> list[str]:
    """Mark the matching undelivered runs as dealt with, and return their handles."""
    handles = [run.handle for run in lock(transaction, which, DISMISSABLE)]
    if handles and not dry_run:
        transaction.execute(runs.update().where(runs.c.handle.in_(handles)).values(dismissed=True))
        event = {"kind": DISMISSAL, "position": 0, "at": transaction.now}
        transaction.each(events.insert(), [event | {"handle": each} for each in handles])
    return handles


def known_jobs(transaction: Transaction) -> set[str]:
    """Return the name of each job that has ever had a table in this database, or is paused."""
    names = sa.union(sa.select(input_tables.c.job), sa.select(pauses.c.job))
    return set(transaction.execute(names).scalars())


def set_paused(transaction: Transaction, job: str, *, paused: bool) -> None:
    """Pause or resume a job in every scope."""
    if paused:
        transaction.execute(transaction.insert(pauses).on_conflict_do_nothing(), {"job": job})
    else:
        transaction.execute(pauses.delete().where(pauses.c.job == job))
        transaction.notify()


def paused_jobs(transaction: Transaction) -> list[str]:
    """Return the names of the paused jobs, in alphabetical order."""
    return sorted(transaction.execute(sa.select(pauses.c.job)).scalars())
