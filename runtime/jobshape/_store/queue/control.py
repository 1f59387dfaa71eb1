"""Cancels, retries and hurries runs, and pauses and resumes jobs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa

from jobshape import _tracing
from jobshape._catalog import Catalog
from jobshape._job import Job
from jobshape._records import Enqueued, Scope, Target
from jobshape._rules import lifecycle
from jobshape._rules.lifecycle import RunState
from jobshape._rules.limits import concurrency_key
from jobshape._rules.requests import match_key
from jobshape._rules.selection import Filter, well_formed
from jobshape._schedules import definition as scheduling
from jobshape._store import schedules
from jobshape._store.db.database import Database, Transaction, chunks
from jobshape._store.db.tables import IS_PENDING, dependencies, input_tables, pauses, runs, targets
from jobshape._store.query.filters import Condition, among, matching, selected
from jobshape._store.query.reads import ASSIGNMENTS
from jobshape._store.queue import inputs
from jobshape._store.queue.changes import SELECT_RUNS, Changes, load_runs
from jobshape._store.queue.enqueue import new_run
from jobshape._store.waiting import followups

T = TypeVar("T")

CANCELLABLE = runs.c.ended_at.is_(None) & ~runs.c.cancelled
RETRYABLE = runs.c.ended_at.is_not(None) & (runs.c.status != "delivered")


class InputState(NamedTuple):
    """What changes when a run's input does: an upgrade sets the digest, and a target the size."""

    digest: str
    size: int


def in_batches(
    database: Database,
    work: Callable[..., list[T]],
    eligible: Condition,
    handles: str | Iterable[str] | None,
    scope: Scope,
    only: Filter,
) -> list[T]:
    """Apply `work` to the named or matching runs in batches, so that no lock is held for long."""
    which, done = selected(only, scope), list[T]()
    if handles is not None:
        for chunk in chunks(well_formed(handles)):
            done += database.write(partial(work, which=among(chunk, scope)))
        return done
    found = database.read(lambda t: find(t, which & eligible))
    by_state = matching({**only, "where": None}) & eligible

    def work_on_matching(chunk: list[str], transaction: Transaction) -> list[T]:
        states = {handle: found[handle] for handle in chunk}
        still = lock_still_matching(transaction, states, by_state=by_state, by_input=which)
        return work(transaction, which=among(still, scope))

    for chunk in chunks(sorted(found)):
        done += database.write(partial(work_on_matching, chunk))
    return done


def can_retry(retired: Iterable[str]) -> Condition:
    """Match the runs that a retry by filter takes, given the names of the retired schedules."""
    is_gated = sa.func.coalesce(runs.c.schedule, "").in_(retired) & runs.c.overrode.is_(None)
    other = runs.alias()
    is_stored = sa.exists().where(other.c.handle == dependencies.c.predecessor)
    lacks_predecessor = sa.exists().where(dependencies.c.handle == runs.c.handle, ~is_stored)
    return RETRYABLE & runs.c.retried_as.is_(None) & ~is_gated & ~lacks_predecessor


def find(transaction: Transaction, which: Condition) -> dict[str, InputState]:
    """Return the runs that have a matching assignment, by handle, without locking them."""
    query = sa.select(*runs.c["handle", "digest", "size"]).select_from(ASSIGNMENTS).where(which)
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


def _lock(transaction: Transaction, *which: Condition) -> list[RunState]:
    query = SELECT_RUNS.where(*which).order_by(runs.c.id).with_for_update()
    return load_runs(transaction, query)


def cancel(transaction: Transaction, which: Condition, *, dry_run: bool) -> list[str]:
    """Cancel the matching unfinished runs, and return their handles."""
    found = _lock(transaction, which, CANCELLABLE)
    if found and not dry_run:
        moves = [lifecycle.cancel(run, transaction.now) for run in found]
        followups.conclude(Changes(transaction), moves, notify=True)
    return [run.handle for run in found]


def run_now(transaction: Transaction, which: Condition) -> list[str]:
    """Make the matching delayed runs due now, and return their handles."""
    changes, now = Changes(transaction), transaction.now
    found = _lock(transaction, which, IS_PENDING, runs.c.run_at > now)
    for run in found:
        changes.move(run._replace(run_at=now))
    changes.save(notify=True)
    return [run.handle for run in found]


def retry(
    transaction: Transaction,
    which: Condition,
    *,
    catalog: Catalog,
    retired: Mapping[str, str],
    dry_run: bool,
) -> list[Enqueued[Any]]:
    """Make a new run of each matching run's undelivered targets, unless it has one already."""
    found, now = _lock(transaction, which, RETRYABLE), transaction.now
    undelivered = _undelivered(transaction, found)
    models = inputs.load_models(transaction, catalog, [run for run in found if not run.retried_as])
    changes, result = Changes(transaction), list[Enqueued[Any]]()
    rows: dict[str, tuple[Job[Any, Any], dict[str, inputs.Row]]] = {}
    retried: dict[str, str] = {}
    for run in found:
        handle, wanted = run.retried_as, undelivered[run.handle]
        if handle is None and run.schedule and run.schedule in retired and not run.overrode:
            raise scheduling.retired_error(run.schedule, retired[run.schedule])
        job = catalog.reader(run.job, run.digest)
        if handle is None and run.handle not in models:
            raise LookupError(
                f"the input of {run.handle} cannot be read as {run.job} version {run.version}; "
                "import the generated code of that revision or a later one, and check its row"
            )
        if handle is None and job and not dry_run:
            origin = run.origin._replace(trigger="retry")  # A dry run's retry is dry too.
            model = inputs.narrowed(job, models[run.handle], wanted).with_defaults()
            may_coalesce = origin.may_coalesce and not run.start_when
            new = new_run(job, run.scope, now, origin)._replace(
                priority=run.priority,
                match_key=match_key(job, run.scope, model) if may_coalesce else None,
                concurrency_key=concurrency_key(job, run.scope, model),
                start_when=run.start_when,
                retry_of=run.handle,
                trace=_tracing.current(),
            )
            handle = retried[run.handle] = changes.append(new, wanted).handle
            rows.setdefault(job.digest, (job, {}))[1][handle] = job.storage.row_of(model)
            if origin.schedule is not None:
                schedules.record(transaction, origin, now, [handle])
            changes.move(run._replace(retried_as=handle))
        result += (Enqueued(target, handle or run.handle, "queued") for target in wanted)
    changes.save(*(inputs.to_write(*each, new=True) for each in rows.values()), notify=True)
    followups.link_retries(transaction, retried)
    return result


def _undelivered(transaction: Transaction, found: Sequence[RunState]) -> dict[str, list[Target]]:
    wanted: dict[str, list[Target]] = {run.handle: [] for run in found}
    query = sa.select(targets.c.handle, targets.c.target).order_by(targets.c.position)
    query = query.where(targets.c.handle.in_(wanted), targets.c.status != "delivered")
    for handle, target in transaction.execute(query):
        wanted[handle].append(target)
    return wanted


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
