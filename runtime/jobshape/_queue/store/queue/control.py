"""Cancels, dismisses and hurries runs, and pauses and resumes jobs."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import sqlalchemy as sa

from jobshape._queue.catalog import Catalog
from jobshape._queue.rules import lifecycle
from jobshape._queue.rules.dependencies import count_ending
from jobshape._queue.rules.lifecycle import RunState
from jobshape._queue.rules.selection import Filter, checked_scope, well_formed
from jobshape._queue.store.db.database import Database, chunks
from jobshape._queue.store.db.membership import is_one_of
from jobshape._queue.store.db.tables import (
    DISMISSAL,
    IS_PENDING,
    dependencies,
    events,
    input_tables,
    pauses,
    runs,
)
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.query.filters import Condition, among, has_assignment, matching
from jobshape._queue.store.query.groups import selected
from jobshape._queue.store.queue.changes import SELECT_RUNS, Changes, load_runs
from jobshape._queue.store.waiting import followups, upkeep
from jobshape._records import Scope

T = TypeVar("T")

CANCELLABLE = runs.c.ended_at.is_(None) & ~runs.c.cancelled
RETRYABLE = runs.c.ended_at.is_not(None) & (runs.c.status != "delivered")
DISMISSABLE = RETRYABLE & ~runs.c.dismissed
UNHANDLED = DISMISSABLE & runs.c.retried_as.is_(None)

_PAUSE_SECONDS = 0.05  # A pause between batches lets other writers take SQLite's one lock.
_FOLLOWERS = SELECT_RUNS.add_columns(dependencies.c.predecessor).join_from(
    dependencies, runs, dependencies.c.handle == runs.c.handle
)
_IS_WAITING = (dependencies.c.awaits == "ending") & runs.c.ended_at.is_(None)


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
    keep: Callable[[list[str]], list[str]] = list,
) -> list[T]:
    """Apply `work` to the named or matching runs in batches, so that no lock is held for long.

    `keep` may drop handles from each batch. It runs outside any transaction.
    """
    done = list[T]()
    if handles is not None:
        checked_scope(scope)
        for chunk in chunks(well_formed(handles)):
            done += database.write(partial(work, which=among(keep(chunk), scope)))
        return done

    def search(transaction: Transaction) -> tuple[Condition, dict[str, InputState]]:
        which = selected(transaction, catalog, only, scope)
        return which, find(transaction, which & eligible)

    which, found = database.read(search)
    # A run's handle and a failed target's error never change, so those need no second test.
    changing = {name: each for name, each in only.items() if name not in ("where", "handle")}
    by_state = matching(catalog, changing) & eligible

    def work_on_matching(chunk: list[str], transaction: Transaction) -> list[T]:
        states = {handle: found[handle] for handle in chunk}
        still = lock_still_matching(transaction, states, by_state=by_state, by_input=which)
        return work(transaction, which=among(still, scope))

    for chunk in chunks(sorted(found)):
        done += database.write(partial(work_on_matching, keep(chunk)))
    return done


def find(transaction: Transaction, which: Condition) -> dict[str, InputState]:
    """Return the runs that have a matching assignment, by handle, without locking them."""
    query = sa.select(*runs.c["handle", "digest", "size", "stranded"]).where(has_assignment(which))
    return {handle: InputState(*state) for handle, *state in transaction.execute(query)}


def some_handles(transaction: Transaction, which: Condition, limit: int | None) -> list[str]:
    """Return up to `limit` of the runs that have a matching assignment, in no particular order."""
    query = sa.select(runs.c.handle).where(has_assignment(which))
    return list(transaction.execute(query.limit(limit)).scalars())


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
    """Cancel the matching unfinished runs and return them. `with_follow_ups` does the rest."""
    found = {run.handle: run for run in lock(transaction, which, CANCELLABLE)}
    followers = _follow_ups_ended_by(transaction, found.values(), runs.c.handle.in_(list(found)))
    # A matching follow-up comes last, so that its reason can name the predecessor that ended it.
    for handles in ([h for h in found if h not in followers], [h for h in found if h in followers]):
        if handles and not dry_run:
            moves = [lifecycle.cancel(transaction.runs[h], transaction.now) for h in handles]
            followups.conclude(Changes(transaction), [m for m in moves if m[1]], notify=True)
    return list(found)


def last_sequence(transaction: Transaction) -> int:
    """Return the sequence number of the latest event."""
    return transaction.execute(sa.select(sa.func.max(events.c.sequence))).scalar() or 0


def with_follow_ups(
    database: Database, handles: list[str], since: int, *, dry_run: bool
) -> list[str]:
    """Finish a cancel that began after the event `since`. Return its runs and their follow-ups.

    Workers may have ended some of the follow-ups by now, and may go on doing so.
    """
    is_recent = sa.exists().where(events.c.handle == runs.c.handle, events.c.sequence > since)
    has_just_ended = runs.c.cancelled & (runs.c.waiting_for > 0) & is_recent

    def find_all(transaction: Transaction) -> dict[str, RunState]:
        is_named = is_one_of(runs.c.handle, handles)
        has_links = sa.exists().where(dependencies.c.predecessor == runs.c.handle)
        first = load_runs(transaction, SELECT_RUNS.where(is_named, has_links))
        followers = _follow_ups_ended_by(transaction, first, sa.true(), has_just_ended)
        return {run.handle: run for run in first} | followers

    found = database.read(find_all) if handles else {}
    for chunk in chunks(h for h, run in found.items() if run.has_followers and not dry_run):
        while database.write(partial(upkeep.pass_on_endings, which=runs.c.handle.in_(chunk))):
            time.sleep(_PAUSE_SECONDS if database.dialect.has_one_writer else 0)
    return list(dict.fromkeys([*handles, *found]))


def _follow_ups_ended_by(
    transaction: Transaction, found: Iterable[RunState], which: Condition, *ended_too: Condition
) -> dict[str, RunState]:
    """Return the matching follow-ups that cancelling these runs ends, without changing anything.

    Each comes after its predecessors. `ended_too` matches those to include that have ended already.
    """
    now, passed_on, followers = transaction.now, set[str](), dict[str, RunState]()
    moved = [lifecycle.cancel(run, now)[0] for run in found if run.has_followers or ended_too]
    affected = _FOLLOWERS.where(which, sa.or_(_IS_WAITING, *ended_too))
    while ended := {r.handle: r for r in moved if r.ended_at and r.handle not in passed_on}:
        passed_on |= ended.keys()
        query = affected.where(is_one_of(dependencies.c.predecessor, list(ended)))
        moved = []
        for *state, predecessor in transaction.execute(query):
            run = RunState._make(state)
            if not (run.handle in followers and followers[run.handle].ended_at):
                run = count_ending(followers.pop(run.handle, run), ended[predecessor], now)[0]
                followers[run.handle] = run
                moved.append(run)
    return {handle: run for handle, run in followers.items() if run.ended_at}


def run_now(transaction: Transaction, which: Condition) -> list[str]:
    """Make the matching delayed runs due now, and return their handles."""
    changes, now = Changes(transaction), transaction.now
    found = lock(transaction, which, IS_PENDING, runs.c.run_at > now)
    for run in found:
        changes.move(run._replace(run_at=now))
    changes.save(notify=True)
    return [run.handle for run in found]


def unsend(transaction: Transaction, handles: Sequence[str], *which: Condition) -> None:
    """Forget that a broker was told of these runs, so that it is told again."""
    free = sa.select(runs.c.id).where(runs.c.handle.in_(handles), *which)
    free = free.with_for_update(skip_locked=True, of=runs)
    transaction.execute(runs.update().where(runs.c.id.in_(free)).values(sent_at=None))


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
