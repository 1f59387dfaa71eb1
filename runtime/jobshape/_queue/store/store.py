"""The Store, which is the runtime's only way to the database."""

from __future__ import annotations

import copy
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cache, partial
from typing import Any, Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa

from jobshape import _records as records
from jobshape._features.schedules.definition import Definition, ScheduleState
from jobshape._job import Job
from jobshape._queue.catalog import Catalog
from jobshape._queue.rules.leases import Renewal
from jobshape._queue.rules.requests import Request
from jobshape._queue.rules.revisions import Prover, covers
from jobshape._queue.rules.selection import Filter
from jobshape._queue.rules.starting import Capabilities
from jobshape._queue.store import ledger, schedules
from jobshape._queue.store.admission.admission import Admission
from jobshape._queue.store.claiming import claims, leases, messages
from jobshape._queue.store.connections.given import connection_of
from jobshape._queue.store.counts import changes as counts
from jobshape._queue.store.db import listener
from jobshape._queue.store.db.database import Database, chunks
from jobshape._queue.store.db.tables import IS_DUE, runs
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.events import archiving, backlog, callbacks, delivery
from jobshape._queue.store.events.feed import assign_positions, end, read_page
from jobshape._queue.store.ledger_cache import LedgerCache
from jobshape._queue.store.migrate import job_tables, reset, upgrades
from jobshape._queue.store.migrate.setup import Setup
from jobshape._queue.store.query import (
    groups,
    news,
    predecessors,
    reads,
    stranded,
    summary,
    workers,
)
from jobshape._queue.store.query.filters import Condition
from jobshape._queue.store.queue import control, corrections, prune, retries
from jobshape._queue.store.queue.enqueue import EnqueueResult, admit
from jobshape._queue.store.waiting import followups
from jobshape._records import Enqueued, Scope
from jobshape.model import Model

P = ParamSpec("P")
T = TypeVar("T")
Handles = str | Iterable[str] | None
Jobs = Sequence[Job[Any, Any]]

_MIN_IDLE_TIMEOUT = timedelta(seconds=5)


def _reads(work: Callable[Concatenate[Transaction, P], T]) -> Callable[Concatenate[Store, P], T]:
    """Make a method that runs `work` in a read transaction, with the method's own arguments."""
    return lambda store, /, *args, **kw: store._database.read(lambda t: work(t, *args, **kw))


def _writes(work: Callable[Concatenate[Transaction, P], T]) -> Callable[Concatenate[Store, P], T]:
    """Make a method that runs `work` in a write transaction, with the method's own arguments."""
    return lambda store, /, *args, **kw: store._database.write(lambda t: work(t, *args, **kw))


def _batches(work: Callable[Concatenate[Database, P], T]) -> Callable[Concatenate[Store, P], T]:
    """Make a method that calls `work` with the database, in which it runs several transactions."""
    return lambda store, /, *args, **kw: work(store._database, *args, **kw)


def _with_catalog(
    work: Callable[Concatenate[Transaction, Catalog, P], T], *, write: bool = False
) -> Callable[Concatenate[Store, P], T]:
    """Make a method as `_reads` or `_writes` does, for work that also takes the catalog."""

    def method(store: Store, /, *args: P.args, **kw: P.kwargs) -> T:
        run = store._database.write if write else store._read_inputs
        return run(lambda t: work(t, store._catalog, *args, **kw))

    return method


class Store:
    """Takes and returns plain values, and owns every transaction. Threads may share it.

    Call `prepare` before any method that needs the tables. A method that is made by `_reads`,
    `_writes`, `_batches` or `_with_catalog` is documented on the function that it runs.
    """

    def __init__(
        self,
        database: str | sa.URL | sa.Engine,
        catalog: Catalog,
        callback_paths: callbacks.Paths,
        *,
        create_tables: bool = True,
    ):
        self._database, self._catalog = Database(database), catalog
        self._setup = Setup(self._database, catalog, callback_paths, create_tables=create_tables)
        self._admission = self._new_admissions()
        self._looked_up: set[tuple[str, str]] = set()  # The catalog's misses at the last look-up.
        self.engine, self.close = self._database.engine, self._database.close
        self.is_sqlite, self.is_in_memory = self._database.is_sqlite, self._database.is_in_memory
        self.advance_clock = self._database.advance_clock

    # Connections, the clock and the tables

    @contextmanager
    def with_own_pool(self) -> Iterator[Store]:
        """Yield a copy with its own connection pool, so that handlers cannot starve a worker."""
        twin = copy.copy(self)
        twin._admission = self._new_admissions()
        with self._database.with_own_pool() as twin._database:
            yield twin

    def _new_admissions(self) -> Callable[[Capabilities], Admission]:
        return cache(partial(Admission, self._catalog, is_sqlite=self._database.is_sqlite))

    def listen(self, wake: Callable[[], None], closed: threading.Event) -> None:
        """Call `wake` on each notification of new work, until `closed` is set. This blocks."""
        if not self.is_sqlite:
            listener.listen(self._database, wake, closed)

    def now(self) -> datetime:
        """Return the time by the database's clock, which all workers share."""
        return self._database.read(lambda transaction: transaction.now)

    def clock_offset(self) -> timedelta:
        """Return how far `advance_clock` has moved the clock."""
        return self._database.skew()

    def prepare(self, jobs: Jobs, wants: callbacks.Wants) -> None:
        """Check or create the tables of these jobs, and register these callbacks, on first use."""
        self._setup.ensure(jobs, wants)

    def migrate(self, jobs: Jobs, *, dry_run: bool, prove: Prover = covers) -> records.Migrated:
        """Bring the runtime's tables and those of these jobs up to date, in one transaction."""
        return self._setup.migrate(jobs, dry_run=dry_run, prove=prove)

    def reset_jobs(self, jobs: Jobs) -> int:
        """Start these jobs' tables afresh, and return how many runs that deleted."""
        return self._setup.reset(jobs)

    runs_to_reset = _reads(reset.count_runs)
    recorded_defaults = _reads(job_tables.recorded_defaults)

    # Enqueueing

    def enqueue(self, request: Request) -> list[EnqueueResult]:
        """Store and commit a request, and return the assignments for each of its inputs."""
        return self._database.write(lambda t: admit(t, self._catalog, request))

    def enqueue_within(
        self, given: Any, request: Request, wants: callbacks.Wants
    ) -> list[EnqueueResult]:
        """Store a request in the transaction of a caller's Connection or Session."""
        connection = connection_of(given)
        check = partial(self._setup.require_same, connection)
        with self._database.borrow(connection, check) as transaction:
            self._setup.ensure([request.job], wants, transaction)
            return admit(transaction, self._catalog, request)

    def check_children(self, request: Request, unstored: Collection[str] = ()) -> None:
        """Prepare the table for a handler's request, and raise LookupError for an unknown handle.

        `unstored` has the handles of the attempt's earlier children, which `after` may also name.
        """
        self._setup.ensure([request.job], {})
        if named := [handle for handle in request.after or () if handle not in unstored]:
            self._database.read(lambda t: followups.require_stored(t, named, request.scope))

    # Reading runs

    def _read_inputs(self, work: Callable[[Transaction], T]) -> T:
        """Run a read. If it meets a new unknown revision, learn the recorded ones and repeat it.

        A job without baselines lists no earlier revisions, so only the database knows them.
        """
        looked_up, result = self._looked_up, self._database.read(work)
        if (misses := self._catalog.misses.copy()) <= looked_up:
            return result
        self.learn_revisions()
        self._looked_up = misses
        return self._database.read(work)

    get = _with_catalog(reads.get_run)
    predecessors = _with_catalog(predecessors.read)
    has_ended = _reads(reads.has_ended)
    events = _reads(reads.get_events)
    feed = _batches(read_page)
    news = _with_catalog(news.read)
    live_workers = _reads(workers.describe)
    page = _with_catalog(reads.list_page)
    failures = _with_catalog(groups.failures)

    def learn_revisions(self) -> None:
        """Learn which earlier revisions the database has proved this process able to read."""
        self._database.read(self._setup.learn_revisions)

    def _read_counts(self, work: Callable[[Transaction], T]) -> T:
        """Run a read of the counts, and afterwards add up any changes that have piled up."""
        result, is_behind = self._database.read(lambda t: (work(t), counts.is_behind(t)))
        if is_behind:
            counts.merge_all_changes(self._database)
        return result

    def count(self, only: Filter, scope: Scope, *, by_run: bool) -> dict[records.Status, int]:
        return self._read_counts(
            lambda t: reads.count(t, self._catalog, only, scope, by_run=by_run)
        )

    def endings(
        self, scope: Scope, since: datetime, buckets: int
    ) -> dict[str, list[dict[records.Ending, int]]]:
        return self._read_counts(lambda t: summary.endings(t, scope, since, buckets))

    def summary(self, scope: Scope) -> records.Summary:
        read = partial(summary.summarise, catalog=self._catalog, scope=scope)
        found = self._read_counts(read)
        if not any(each.is_unknown for each in found.stranded):
            return found
        self.learn_revisions()
        return self._database.read(read)

    # Controlling runs and jobs

    def _in_batches(
        self,
        work: Callable[..., list[T]],
        eligible: Condition,
        handles: Handles,
        scope: Scope,
        only: Filter,
    ) -> list[T]:
        database, catalog = self._database, self._catalog
        return control.in_batches(database, catalog, work, eligible, handles, scope, only)

    def cancel(self, handles: Handles, scope: Scope, only: Filter, *, dry_run: bool) -> list[str]:
        work, eligible = partial(control.cancel, dry_run=dry_run), control.CANCELLABLE
        if only.get("stranded"):  # An outdated checkout must not cancel what newer workers can do.
            readable = self._database.read(workers.readable_digests)
            eligible &= runs.c.stranded.is_not(None) | runs.c.digest.not_in(readable)
        since = self._database.read(control.last_sequence)
        found = self._in_batches(work, eligible, handles, scope, only)
        return control.with_follow_ups(self._database, found, since, dry_run=dry_run)

    def dismiss(self, handles: Handles, scope: Scope, only: Filter, *, dry_run: bool) -> list[str]:
        work = partial(control.dismiss, dry_run=dry_run)
        eligible = control.DISMISSABLE & runs.c.retried_as.is_(None)
        return self._in_batches(work, eligible, handles, scope, only)

    def retry(
        self,
        handles: Handles,
        scope: Scope,
        only: Filter,
        retired: Mapping[str, str],
        *,
        dry_run: bool,
    ) -> list[Enqueued[Any]]:
        """Retry runs. `retired` has the reason for each retired schedule, by name."""
        skipped = set[str]() if handles is None else None
        work = partial(
            retries.retry, catalog=self._catalog, retired=retired, skipped=skipped, dry_run=dry_run
        )
        self.learn_revisions()
        database, catalog, eligible = self._database, self._catalog, retries.eligible(retired)
        keep = partial(corrections.without_stranding, database, catalog, scope, skipped)
        enqueued = control.in_batches(database, catalog, work, eligible, handles, scope, only, keep)
        if skipped:
            retries.warn_of_skipped(skipped)
        return enqueued

    _original = _with_catalog(retries.read_original)

    def retry_input(self, handle: str, scope: Scope) -> Model:
        """Return the exact input from which a run's corrected retry starts."""
        return corrections.present_input(self._catalog, self._original(handle, scope))

    def can_upgrade(self, handle: str, scope: Scope) -> bool:
        """Return whether a run's retry can be upgraded, as far as this process can tell."""
        database, catalog = self._database, self._catalog
        return bool(corrections.without_stranding(database, catalog, scope, set(), [handle]))

    def retry_corrected(
        self,
        handle: str,
        scope: Scope,
        given: Model | Mapping[str, Any] | None,
        changes: Mapping[str, Any],
        retired: Mapping[str, str],
        *,
        dry_run: bool,
    ) -> list[Enqueued[Any]]:
        """Retry one run with a whole new input, or else with changes to its own."""
        original = self._original(handle, scope)
        retries.require_correctable(original.run, retired)
        new = corrections.new_input(self._catalog, original, given, changes)
        self._setup.ensure([new.job], {})
        return self._database.write(
            lambda t: retries.retry_corrected(t, handle, scope, new, retired, dry_run=dry_run)
        )

    def run_now(self, handles: Handles, scope: Scope) -> list[str]:
        return self._in_batches(control.run_now, sa.true(), handles, scope, {})

    prune_gently = _batches(prune.prune_gently)
    prune = _batches(prune.prune)
    set_paused = _writes(control.set_paused)
    paused_jobs = _reads(control.paused_jobs)
    known_jobs = _reads(control.known_jobs)

    # Leases and claims

    open_lease = _writes(leases.open_lease)
    close_lease = _writes(leases.close_lease)
    cancelled_handles = _reads(claims.cancelled_handles)
    settle_alone = _writes(claims.settle_alone)

    def exchange(
        self,
        capabilities: Capabilities,
        renewal: Renewal,
        reports: Mapping[str, claims.Report],
        demand: claims.Demand,
    ) -> claims.Exchange | None:
        """Renew a lease, record outcomes and claim runs at once. Return None for a lost lease."""
        arguments = self._catalog, self._admission(capabilities), renewal, reports, demand
        idle_timeout = max(renewal.length, _MIN_IDLE_TIMEOUT)
        return self._database.write(
            lambda t: claims.exchange(t, *arguments), idle_timeout, prefer_indexes=True
        )

    def has_due(self, capabilities: Capabilities) -> bool:
        """Return whether a claim might find a run. Unlike a claim, this writes nothing."""
        return self._database.read(self._admission(capabilities).has_due)

    def is_idle(
        self,
        capabilities: Capabilities,
        worker: str,
        names: Collection[str],
        since: datetime,
        started_at: datetime,
    ) -> bool:
        """Return whether neither runs nor the named callbacks leave a worker anything to await."""
        admission = self._admission(capabilities)
        return self._database.read(
            lambda t: (
                not callbacks.any_behind(t, worker, names, since, started_at)
                and admission.is_idle(t, since)
            )
        )

    # Upgrading inputs

    def upgrade_all(
        self, jobs: Jobs, progress: Callable[[int, int], object], *, only_these: bool, dry_run: bool
    ) -> records.Upgraded:
        """Upgrade these jobs' inputs. Without `only_these`, also report runs of unknown jobs."""
        which = runs.c.job.in_([job.name for job in jobs]) if only_these else sa.true()
        self.learn_revisions()
        return upgrades.upgrade_all(
            self._database, self._catalog, jobs, which, progress, dry_run=dry_run
        )

    def upgrade_runs(
        self, digests: Collection[str], handles: Sequence[str] | None = None
    ) -> Iterator[Counter[tuple[str, str]]]:
        """Upgrade the named or all stranded runs. Yield each batch's counts by job and reason."""
        return upgrades.upgrade_runs(self._database, self._catalog, digests, handles)

    def unreadable_runs(self, jobs: Collection[str]) -> list[records.Stranded]:
        """Return the due runs of these jobs whose revision this process lacks, in groups."""
        which = IS_DUE & runs.c.job.in_(jobs)
        return self._database.read(lambda t: stranded.unknown(t, self._catalog, which))

    # Callbacks

    describe_callbacks = _reads(callbacks.describe)
    extend_feed = _batches(assign_positions)
    new_events = _with_catalog(delivery.new_events)
    due_retries = _with_catalog(delivery.due_retries)
    save_callbacks = _writes(callbacks.advance)
    hand_over_callback = _writes(callbacks.hand_over)
    end_callback_backoffs = _writes(backlog.end_backoffs)
    forget_callback = _writes(callbacks.forget)
    replay_callback = _writes(backlog.replay)
    discard_callback_failures = _writes(backlog.discard)

    def require_callbacks(self, wants: callbacks.Wants) -> None:
        """Register a worker's callbacks afresh. Raise ValueError for one that may have moved."""
        self._setup.require_callbacks(wants)

    def take_callbacks(
        self, worker: str, names: Collection[str]
    ) -> tuple[datetime, list[tuple[str, int, bool]]]:
        """Take the free callbacks, and return the time and `callbacks.held_by` for the worker."""
        if self._database.read(lambda t: callbacks.any_free(t, names)):
            self._database.write(lambda t: callbacks.take(t, worker, names))
        return self._database.read(lambda t: (t.now, callbacks.held_by(t, worker)))

    # An archive

    unarchived = _with_catalog(archiving.unarchived)
    mark_archived = _writes(archiving.mark_archived)

    def holds_callback(self, worker: str, name: str) -> bool:
        """Take a position in the feed if it is free, and return whether the worker holds it."""
        return any(each[0] == name for each in self.take_callbacks(worker, [name])[1])

    def end_of_feed(self) -> int:
        """Return the position of the last event that has been committed."""
        self.extend_feed()
        return self._database.read(end)

    # Schedules

    register_schedules = _writes(schedules.register)
    set_schedule_paused = _writes(schedules.set_paused)
    fire_schedule = _with_catalog(schedules.fire, write=True)
    trigger_schedule = _with_catalog(schedules.trigger, write=True)
    describe_schedules = _reads(schedules.describe)
    ticks = _reads(schedules.latest_ticks)

    def schedule_states(self) -> tuple[datetime, dict[str, ScheduleState]]:
        """Return the database's time, and the stored state of each schedule by name."""
        return self._database.read(lambda t: (t.now, schedules.states(t)))

    def rewind_schedule(self, definition: Definition) -> datetime | None:
        """Resume a schedule after the clock was set back. Return the time that it had reached."""

        def rewind(transaction: Transaction) -> datetime | None:
            if reached := schedules.rewind(transaction, definition):
                # A run from the future would wait for the clock, and block every tick meanwhile.
                control.run_now(transaction, schedules.runs_made_ahead(definition, transaction.now))
            return reached

        return self._database.write(rewind)

    # The ledger

    begin_send = _writes(ledger.begin_send)
    end_send = _writes(ledger.end_send)
    find_source = _reads(ledger.find_source)

    def ledger_cache(self, name: str) -> LedgerCache:
        """Return a new, empty cache of one ledger's entries, for one attempt."""
        return LedgerCache(self._database, name)

    def adopt(self, name: str, identities: Iterable[tuple[str, str]]) -> int:
        """Enter keys and fingerprints in a ledger as sent, and return how many were new."""
        adopt = partial(ledger.adopt, ledger=name)
        return sum(self._database.write(partial(adopt, identities=c)) for c in chunks(identities))

    # Messages to a broker

    has_unsent = _reads(messages.has_unsent)
    outstanding_messages = _reads(messages.outstanding)
    take_unsent = _writes(messages.take_unsent)
    take_overdue = _writes(messages.take_overdue)
    unsend = _writes(messages.unsend)
