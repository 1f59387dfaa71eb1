"""The App: handlers and callbacks, and the way to enqueue, read and control runs."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Protocol, TypedDict, TypeVar, Unpack, overload

import sqlalchemy as sa

from jobshape._catalog import Catalog
from jobshape._context import Context, Degraded
from jobshape._job import InputT, Job, TargetT
from jobshape._records import (
    Announcement,
    Callback,
    Enqueued,
    Entry,
    Event,
    Migrated,
    Notice,
    Page,
    Pruned,
    Run,
    Scope,
    Status,
    Summary,
    Upgraded,
)
from jobshape._registry import ANNOUNCEMENTS, Function, Handler, Registry, check_policy, check_step
from jobshape._rules.lifecycle import Policy
from jobshape._rules.upgrading import Step
from jobshape._store import control, cursors, feed, prune, reads, summary, upgrades
from jobshape._store.database import Database, Transaction, chunks
from jobshape._store.enqueue import Answer, Request, admit, make_request
from jobshape._store.filters import Condition, Filter, in_scope, job_name, matching, well_formed
from jobshape._store.setup import Setup
from jobshape._store.tables import runs
from jobshape._worker.signals import calling_on_signal
from jobshape._worker.worker import Options, Worker

if TYPE_CHECKING:
    from builtins import list as List  # App has a method of that name.

    from sqlalchemy.orm import Session

    from jobshape._aio import AsyncApp

T = TypeVar("T")
Returned = TypeVar("Returned", bound=Degraded | Awaitable[Degraded | None] | None)

StepT = TypeVar("StepT", bound=Step)

DEFAULT_URL = "sqlite:///jobshape.db"
GRACE = timedelta(seconds=20)


class EnqueueOptions(TypedDict, total=False):
    scope: str
    run_at: datetime | None  # Not before this moment.
    debounce: timedelta | None  # Not before this long from now, even if it joins a waiting run.
    priority: int  # Higher starts first.
    idempotency_key: str | None  # A repeat gets the first answer, until those runs are pruned.


class _HandlerDecorator(Protocol[InputT, TargetT]):
    def __call__(
        self, function: Callable[[InputT, Context[TargetT]], Returned], /
    ) -> Callable[[InputT, Context[TargetT]], Returned]: ...


class _CallbackDecorator(Protocol[InputT]):
    def __call__(
        self, function: Callable[[Notice[InputT]], T], /
    ) -> Callable[[Notice[InputT]], T]: ...


class App:
    def __init__(
        self,
        database: str | sa.URL | sa.Engine | None = None,
        *,
        lease: timedelta = timedelta(seconds=30),
        create_tables: bool = True,  # False leaves that to `migrate`, or to its SQL.
    ):
        """Connects to nothing until first used.

        `lease` is how long a silent worker keeps its runs. Too short, and a worker that stalls
        has its jobs run twice; too long, and a crashed worker's jobs wait.
        """
        if not isinstance(lease, timedelta) or lease <= timedelta(0):
            raise ValueError("lease should be a positive timedelta")
        self._lease, self._registry = lease, Registry()
        self._catalog, self._create_tables = Catalog(), create_tables
        self._workers: set[Worker] = set()
        self._connect(Database(database or os.environ.get("JOBSHAPE_DATABASE_URL") or DEFAULT_URL))

    def _connect(self, database: Database) -> None:
        self._database = database
        self._setup = Setup(database, self._catalog, create_tables=self._create_tables)

    @property
    def engine(self) -> sa.Engine:
        return self._database.engine

    @cached_property
    def aio(self) -> AsyncApp:
        """The methods that use the database, for awaiting."""
        from jobshape._aio import AsyncApp

        return AsyncApp(self)

    def close(self) -> None:
        """Closes the App's own connections. An Engine that it was given stays open."""
        self._database.close()

    # Registering

    def handler(
        self,
        job: Job[InputT, TargetT],
        *,
        max_attempts: int = 3,  # For each target.
        max_run_failures: int | None = None,  # One failed attempt more fails all that is owed.
        max_crashes: int = 3,
        timeout: timedelta | None = None,  # Without one, a hung handler keeps its run for good.
        backoff: timedelta = timedelta(seconds=1),  # The first wait, which then doubles.
        max_backoff: timedelta = timedelta(minutes=10),
    ) -> _HandlerDecorator[InputT, TargetT]:
        """Registers a `def` or `async def` that takes the input and a Context."""
        policy = Policy(
            max_attempts=max_attempts,
            max_run_failures=max_run_failures,
            max_crashes=max_crashes,
            timeout=timeout,
            backoff=backoff,
            max_backoff=max_backoff,
        )
        self._know(job)
        check_policy(policy)

        def register(function: T) -> T:
            self._registry.add_handler(Handler(job, function, policy))  # type: ignore[arg-type]
            return function

        return register

    @overload
    def on(
        self, kind: Announcement, *, job: Job[InputT, Any], name: str | None = None
    ) -> _CallbackDecorator[InputT]: ...
    @overload
    def on(self, kind: Announcement, *, name: str | None = None) -> _CallbackDecorator[Any]: ...
    def on(
        self, kind: Announcement, *, job: Job[Any, Any] | None = None, name: str | None = None
    ) -> Callable[..., Any]:
        """Registers a callback. Its place in the log is kept under `name`, or its dotted path."""
        if kind not in ANNOUNCEMENTS:
            raise ValueError(f"there is no callback for {kind!r}; use {', '.join(ANNOUNCEMENTS)}")
        only = None if job is None else self._know(job).name

        def register(function: Function) -> Function:
            self._registry.add_callback(kind, only, name, function)
            return function

        return register

    def upgrade(self, job: Job[Any, Any], *, from_version: int) -> Callable[[StepT], StepT]:
        """Registers a step that takes an input of that version, and returns one of the next."""
        self._know(job)
        if type(from_version) is not int or not 0 < from_version < job.version:
            raise ValueError(
                f"{job.name} is at version {job.version}, so no step leads from {from_version!r}"
            )

        def register(step: StepT) -> StepT:
            check_step(step)
            self._catalog.add_step(job, from_version, step)
            return step

        return register

    # Enqueueing

    def enqueue(
        self,
        job: Job[InputT, TargetT],
        input: InputT | Mapping[str, Any],
        *,
        connection: sa.Connection | Session | None = None,
        **options: Unpack[EnqueueOptions],
    ) -> List[Enqueued[TargetT]]:
        """One answer for each distinct target. With `connection`, the caller commits."""
        return self.enqueue_many(job, [input], connection=connection, **options)[0]

    def enqueue_many(
        self,
        job: Job[InputT, TargetT],
        inputs: Iterable[InputT | Mapping[str, Any]],
        *,
        connection: sa.Connection | Session | None = None,
        **options: Unpack[EnqueueOptions],
    ) -> List[List[Enqueued[TargetT]]]:
        """All of them in one transaction, or none. The options are for the batch as a whole."""
        request = self._request(job, inputs, options, joins=connection is not None)
        if connection is not None:
            return self._enqueue_within(connection, request)
        return self._change(lambda transaction: admit(transaction, self._catalog, request))

    def _request(
        self, job: Job[Any, Any], inputs: Iterable[Any], options: EnqueueOptions, *, joins: bool
    ) -> Request:
        request = make_request(self._know(job), inputs, **options)
        if not (joins and self._database.is_sqlite):  # The caller may hold SQLite's one lock.
            self._prepare(job)
        return request

    def _enqueue_within(self, given: Any, request: Request) -> List[Answer]:
        if hasattr(given, "run_sync"):
            raise TypeError("an async connection needs `await app.aio.enqueue(...)`")
        connection = given if isinstance(given, sa.Connection) else given.connection()
        self._setup.require_same(connection)
        transaction = self._database.join(connection)
        self._setup.ensure([request.job], self._registry.wants(), transaction)
        return admit(transaction, self._catalog, request)

    # Reading

    def get(self, handle: str, *, scope: Scope = "") -> Run | None:
        return self._read(lambda t: reads.get_run(t, self._catalog, _among([handle], scope)))

    def events(self, handle: str, *, after: int = 0, scope: Scope = "") -> List[Event]:
        """In order, and only those whose sequence number is past `after`."""
        return self._read(lambda t: reads.get_events(t, _among([handle], scope), after))

    def wait(
        self, handle: str, timeout: float | timedelta | None = None, *, scope: Scope = ""
    ) -> Run | None:
        """The run once it has ended, or None if it is not found. Raises TimeoutError."""
        for pause in pauses_within(timeout):
            if self._has_ended(handle, scope) is not False:
                break
            time.sleep(pause)
        return self.get(handle, scope=scope)

    def _has_ended(self, handle: str, scope: Scope) -> bool | None:
        return self._read(lambda t: reads.has_ended(t, _among([handle], scope)))

    def list(
        self,
        *,
        scope: Scope = "",
        after: str | None = None,
        limit: int = 100,
        **only: Unpack[Filter],
    ) -> Page[Entry]:
        """One entry for each assignment, newest run first."""
        which = self._matching(only, scope)
        return self._read(lambda t: reads.list_entries(t, self._catalog, which, after, limit))

    def counts(self, *, scope: Scope = "", **only: Unpack[Filter]) -> dict[Status, int]:
        """Of assignments."""
        which = self._matching(only, scope)
        return self._read(lambda transaction: reads.count(transaction, which))

    def feed(self, *, after: str | None = None, limit: int = 100, scope: Scope = "") -> Page[Event]:
        """Events across runs. Its cursor always goes on, and never skips one."""
        return feed.read_page(self._prepare(), in_scope(scope), after, limit)

    def summary(self, *, scope: Scope = "") -> Summary:
        """Counts runs by job, version and status, and stranded ones by reason."""
        which = in_scope(scope, by_index=True)
        return self._read(lambda t: summary.summarise(t, self._catalog, which))

    def paused(self) -> List[str]:
        return self._read(control.paused_jobs)

    def callbacks(self) -> List[Callback]:
        """All that the database knows, whichever process registered them."""
        return self._read(cursors.describe)

    # Controlling

    def cancel(
        self,
        handles: str | Iterable[str] | None = None,
        *,
        scope: Scope = "",
        dry_run: bool = False,
        **only: Unpack[Filter],
    ) -> List[str]:
        """Returns the handles of the runs that it cancelled."""
        work = partial(control.cancel, dry_run=dry_run)
        return self._for_runs(work, handles, scope, only, control.CANCELLABLE)

    def retry(
        self,
        handles: str | Iterable[str] | None = None,
        *,
        scope: Scope = "",
        dry_run: bool = False,
        **only: Unpack[Filter],
    ) -> List[Enqueued[Any]]:
        """A new run of each ended run's undelivered targets. A dry run gives the old handles."""
        work = partial(control.retry, catalog=self._catalog, dry_run=dry_run)
        return self._for_runs(
            work, handles, scope, only, control.RETRYABLE & runs.c.retried_as.is_(None)
        )

    def run_now(self, handles: str | Iterable[str], *, scope: Scope = "") -> List[str]:
        """Ends a delay or a backoff. Returns the handles of the runs that had one."""
        return self._for_runs(control.run_now, handles, scope, {}, sa.true())

    def pause(self, job: Job[Any, Any] | str) -> None:
        """No worker starts the job, in any scope, until `resume`. Running attempts go on."""
        self._prepare().write(lambda t: control.set_paused(t, job_name(job), paused=True))

    def resume(self, job: Job[Any, Any] | str) -> None:
        self._change(lambda t: control.set_paused(t, job_name(job), paused=False))

    def prune(
        self,
        older_than: timedelta,
        *,
        job: Job[Any, Any] | str | None = None,
        scope: Scope = "",
        forget_callbacks: Sequence[str] = (),
        dry_run: bool = False,
    ) -> Pruned:
        """Deletes runs that ended that long ago, unless a callback has yet to see their events."""
        which = self._matching({"job": job}, scope)
        pruned = prune.prune(self._prepare(), which, older_than, forget_callbacks, dry_run=dry_run)
        for name in () if dry_run else forget_callbacks:
            self.forget_callback(name)
        return pruned

    def forget_callback(self, name: str) -> bool:
        """Drops its place in the log, so that it holds back no pruning. False if it is unknown."""
        return self._prepare().write(lambda transaction: cursors.forget(transaction, name))

    def _for_runs(
        self,
        work: Callable[..., List[T]],
        handles: str | Iterable[str] | None,
        scope: Scope,
        only: Filter,
        eligible: Condition,
    ) -> List[T]:
        """A batch at a time, so that a large filter holds no lock for long."""
        which = self._matching(only, scope)
        is_filtered = any(
            value is not None and not (isinstance(value, Mapping) and not value)
            for value in only.values()
        )
        if (handles is None) != is_filtered:
            raise TypeError("give either handles, or a filter such as job, status or where")
        if handles is None:
            handles = self._read(lambda t: reads.handles_of(t, which & eligible))
        done: List[T] = []
        for chunk in chunks(well_formed(handles)):
            done += self._change(partial(work, which=_among(chunk, scope)))
        return done

    # Changing schemas

    def migrate(self, *jobs: Job[Any, Any], dry_run: bool = False) -> Migrated:
        """Creates, adds to and relaxes the tables of these jobs, or of all that are imported."""
        return self._setup.migrate(self._named_or_all(jobs), dry_run=dry_run)

    def upgrade_stored(
        self,
        *jobs: Job[Any, Any],
        dry_run: bool = False,
        progress: Callable[[int, int], object] = lambda done, total: None,
    ) -> Upgraded:
        """Moves every scope's stored inputs, finished ones too, to their jobs' present versions."""
        chosen = self._named_or_all(jobs)
        which = runs.c.job.in_([job.name for job in jobs]) if jobs else sa.true()
        database = self._prepare(*(job for job in chosen if job.older))
        return upgrades.upgrade_all(
            database, self._catalog, chosen, which, progress, dry_run=dry_run
        )

    def _named_or_all(self, jobs: Sequence[Job[Any, Any]]) -> List[Job[Any, Any]]:
        return list(map(self._know, jobs) if jobs else self._catalog.jobs.values())

    # Working

    def work(
        self,
        *,
        until_idle: bool = False,
        concurrency: int = 10,
        jobs: Iterable[Job[Any, Any] | str] | None = None,
        grace: timedelta = GRACE,  # Past your platform's own wait, a deploy is a crash.
    ) -> None:
        """Runs handlers and callbacks until SIGTERM, SIGINT or `stop()`.

        With `until_idle`, it returns once nothing is due or backing off.
        """
        options = Options(concurrency=concurrency, until_idle=until_idle, grace=grace)
        with self._worker(jobs, options) as worker, calling_on_signal(worker.stop):
            worker.run()

    def stop(self) -> None:
        """Does to this App's workers in this process what SIGTERM does."""
        for worker in self._workers.copy():
            worker.stop()

    @contextmanager
    def _worker(
        self, jobs: Any, options: Options, loop: asyncio.AbstractEventLoop | None = None
    ) -> Iterator[Worker]:
        if type(options.concurrency) is not int or options.concurrency < 1:
            raise ValueError("concurrency should be an integer of at least 1")
        jobs = [jobs] if isinstance(jobs, str | Job) else jobs
        handlers = self._registry.handlers_for(None if jobs is None else map(job_name, jobs))
        prepare = partial(self._prepare, *(each.job for each in handlers))
        callbacks = {name: dict(each) for name, each in self._registry.callbacks.items()}
        with self._database.apart() as database:
            worker = Worker(
                database, prepare, self._catalog, handlers, callbacks, self._lease, options, loop
            )
            self._workers.add(worker)
            try:
                yield worker
            finally:
                self._workers.discard(worker)

    # The way to the store

    def _know(self, job: Job[Any, Any]) -> Job[Any, Any]:
        return self._catalog.know(job)

    def _matching(self, only: Filter, scope: Scope) -> Condition:
        which = matching(only) & in_scope(scope, by_index=True)
        if isinstance(job := only.get("job"), Job) and only.get("where") is not None:
            self._prepare(self._know(job))
        return which

    def _prepare(self, *jobs: Job[Any, Any]) -> Database:
        self._setup.ensure(jobs, self._registry.wants())
        return self._database

    def _read(self, work: Callable[[Transaction], T]) -> T:
        return self._prepare().read(work)

    def _change(self, work: Callable[[Transaction], T]) -> T:
        result = self._prepare().write(work)
        for worker in self._workers.copy():
            worker.wake()
        return result


def _among(handles: Iterable[object], scope: Scope) -> Condition:
    return runs.c.handle.in_(well_formed(handles)) & in_scope(scope)


def pauses_within(timeout: float | timedelta | None) -> Iterator[float]:
    """How long to sleep between polls. It raises TimeoutError instead of ending."""
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    deadline, pause = time.monotonic() + (float("inf") if seconds is None else seconds), 0.005
    while (left := deadline - time.monotonic()) > 0:
        pause = min(pause * 1.5, 0.25)
        yield min(pause, left)
    yield 0
    raise TimeoutError(f"the run did not end within {seconds:g} s")
