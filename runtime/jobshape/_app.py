"""The App, which is the public face of the runtime. It checks arguments and delegates."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, datetime, timedelta, tzinfo
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, Unpack, overload

import sqlalchemy as sa

from jobshape._aio import AsyncApp, pauses_within
from jobshape._catalog import Catalog
from jobshape._context import Context, Degraded
from jobshape._job import InputT, Job, TargetT
from jobshape._ledger import fingerprints
from jobshape._records import (
    ALL_SCOPES,
    AllScopes,
    Announcement,
    Callback,
    Enqueued,
    Entry,
    Event,
    Migrated,
    News,
    Notice,
    Page,
    Pruned,
    Run,
    RunEntry,
    Schedule,
    Scope,
    Status,
    Summary,
    Tick,
    Upgraded,
)
from jobshape._registry import ANNOUNCEMENTS, Function, Handler, Registry, check_plain, check_policy
from jobshape._rules import selection
from jobshape._rules.lifecycle import Policy
from jobshape._rules.requests import EnqueueOptions, Request, make_request
from jobshape._rules.selection import Filter, job_name
from jobshape._rules.upgrading import Step
from jobshape._schedules import checking, ticker
from jobshape._store import Store
from jobshape._worker.config import GRACE, WorkerConfig
from jobshape._worker.signals import calling_on_signal
from jobshape._worker.sources import Polling
from jobshape._worker.worker import Worker

if TYPE_CHECKING:
    from builtins import list as List  # App has a method called `list`.

    from sqlalchemy.orm import Session

DEFAULT_URL = "sqlite:///jobshape.db"

T = TypeVar("T")
Returned = TypeVar("Returned", bound=Degraded | Awaitable[Degraded | None] | None)

StepT = TypeVar("StepT", bound=Step)


class _HandlerDecorator(Protocol[InputT, TargetT]):
    def __call__(
        self, function: Callable[[InputT, Context[TargetT]], Returned], /
    ) -> Callable[[InputT, Context[TargetT]], Returned]: ...


class _CallbackDecorator(Protocol[InputT]):
    def __call__(
        self, function: Callable[[Notice[InputT]], T], /
    ) -> Callable[[Notice[InputT]], T]: ...


class App:
    """Registers handlers, callbacks and schedules, and enqueues, reads and controls runs.

    Any call that uses the database can raise the database's error, which `is_outage` classifies,
    or TableMismatch if the tables need `migrate`.
    """

    def __init__(
        self,
        database: str | sa.URL | sa.Engine | None = None,
        *,
        lease: timedelta = timedelta(seconds=30),
        create_tables: bool = True,
    ):
        """Connects to nothing until first used.

        `lease` is how long a silent worker keeps its runs. Too short, and a worker that stalls
        has its jobs run twice; too long, and a crashed worker's jobs wait.
        """
        if not isinstance(lease, timedelta) or not timedelta(0) < lease <= timedelta(days=36_500):
            raise ValueError("lease should be a positive timedelta of at most 100 years")
        self._lease, self._registry = lease, Registry()
        self._catalog, self._create_tables = Catalog(), create_tables
        self._workers: set[Worker] = set()
        self._announce: Callable[[list[str]], None] | None = None  # Tells a broker of new runs.
        self._store = self._open_store(
            database or os.environ.get("JOBSHAPE_DATABASE_URL") or DEFAULT_URL
        )

    @cached_property
    def aio(self) -> AsyncApp:
        """The methods that use the database, as coroutines: `await app.aio.get(handle)`."""
        return AsyncApp(self)

    @property
    def engine(self) -> sa.Engine:
        """The SQLAlchemy Engine of the App's database, for your own queries and transactions."""
        return self._store.engine

    @property
    def jobs(self) -> dict[str, Job[Any, Any]]:
        """Each job that this process has imported, by name."""
        return dict(sorted(self._catalog.jobs.items()))

    def close(self) -> None:
        """Close the App's own connections. An Engine that the App was given stays open."""
        self._store.close()

    # Registering

    def handler(
        self,
        job: Job[InputT, TargetT],
        *,
        max_attempts: int = 3,
        max_run_failures: int | None = None,
        max_crashes: int = 3,
        timeout: timedelta | None = None,
        backoff: timedelta = timedelta(seconds=1),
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
        self._catalog.know(job)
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
        """Registers a callback. Its place in the feed is kept under `name`, or its dotted path."""
        if kind not in ANNOUNCEMENTS:
            raise ValueError(f"there is no callback for {kind!r}; use {', '.join(ANNOUNCEMENTS)}")
        only = None if job is None else self._catalog.know(job).name

        def register(function: Function) -> Function:
            self._registry.add_callback(kind, only, name, function)
            return function

        return register

    def upgrade(self, job: Job[Any, Any], *, from_version: int) -> Callable[[StepT], StepT]:
        """Registers a step that takes an input of that version, and returns one of the next."""
        self._catalog.know(job)
        if type(from_version) is not int or not 0 < from_version < job.version:
            raise ValueError(
                f"{job.name} is at version {job.version}, so no step leads from {from_version!r}"
            )

        def register(step: StepT) -> StepT:
            check_plain(step, "input")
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
    ) -> list[Enqueued[TargetT]]:
        """One answer for each distinct target. With `connection`, the caller commits."""
        return self.enqueue_many(job, [input], connection=connection, **options)[0]

    def enqueue_many(
        self,
        job: Job[InputT, TargetT],
        inputs: Iterable[InputT | Mapping[str, Any]],
        *,
        connection: sa.Connection | Session | None = None,
        **options: Unpack[EnqueueOptions],
    ) -> list[list[Enqueued[TargetT]]]:
        """All of them in one transaction, or none. The options are for the batch as a whole."""
        request = self._request(job, inputs, options, joins=connection is not None)
        if connection is not None:
            return self._store.enqueue_within(connection, request, self._registry.wants())
        answers = self._waking(self._store.enqueue(request))
        if self._announce:
            self._announce([each.handle for answer in answers for each in answer])
        return answers

    # Reading

    def get(self, handle: str, *, scope: Scope = "", reveal: bool = False) -> Run | None:
        """Return a run with its assignments, or None if there is no such run.

        Args:
            handle: The run's handle, from `enqueue`.
            scope: The tenant that the run belongs to.
            reveal: Return the exact input and results, with their `writeOnly` values. Reasons,
                tracebacks and progress are stored redacted, and stay so.
        """
        return self._ready().get(handle, scope, reveal=reveal)

    def events(self, handle: str, *, after: int = 0, scope: Scope = "") -> List[Event]:
        """In order, and only those whose sequence number is past `after`."""
        return self._ready().events(handle, scope, after)

    def news(self, seen: Mapping[str, int], *, scope: Scope = "") -> dict[str, News]:
        """For many runs at once, by handle, what follows the sequence number that was last seen.

        A run that is not found is left out.
        """
        return self._ready().news(seen, scope)

    def wait(
        self, handle: str, timeout: float | timedelta | None = None, *, scope: Scope = ""
    ) -> Run | None:
        """The run once it has ended, or None if it is not found. Raises TimeoutError."""
        for pause in pauses_within(timeout):
            if self._has_ended(handle, scope) is not False:
                break
            time.sleep(pause)
        return self.get(handle, scope=scope)

    def list(
        self,
        *,
        scope: Scope = "",
        after: str | None = None,
        limit: int = 100,
        **only: Unpack[Filter],
    ) -> Page[Entry]:
        """One entry for each assignment, newest run first."""
        return self._ready_for(only).page(only, scope, after, limit, by_run=False)

    def runs(
        self,
        *,
        scope: Scope = "",
        after: str | None = None,
        limit: int = 100,
        **only: Unpack[Filter],
    ) -> Page[RunEntry]:
        """Each run that has a matching assignment, newest first."""
        return self._ready_for(only).page(only, scope, after, limit, by_run=True)

    def counts(self, *, scope: Scope = "", **only: Unpack[Filter]) -> dict[Status, int]:
        """Of assignments."""
        return self._ready_for(only).count(only, scope, by_run=False)

    def run_counts(self, *, scope: Scope = "", **only: Unpack[Filter]) -> dict[Status, int]:
        """Of the runs that `runs` would list, by their own status."""
        return self._ready_for(only).count(only, scope, by_run=True)

    def feed(self, *, after: str | None = None, limit: int = 100, scope: Scope = "") -> Page[Event]:
        """Events across runs. Its cursor always goes on, and never skips one."""
        return self._ready().feed(scope, after, limit)

    def summary(self, *, scope: Scope = "") -> Summary:
        """Counts runs by job, version and status, and stranded ones by reason."""
        return self._ready().summary(scope)

    # Controlling

    def cancel(
        self,
        handles: str | Iterable[str] | None = None,
        *,
        scope: Scope = "",
        dry_run: bool = False,
        **only: Unpack[Filter],
    ) -> List[str]:
        """Cancel runs, by handle or by filter, and return the handles of those that changed.

        Args:
            handles: The runs to cancel. Give either these or a filter.
            scope: The tenant that the runs belong to.
            dry_run: Return the handles, but cancel nothing.
            **only: A filter, as for `list`. A run is cancelled whole if one of its assignments
                matches at the moment when the run is locked.

        Raises:
            TypeError: Both handles and a filter were given, or neither.
            ValueError: The filter is not valid, or misspells a job's name.
        """
        store = self._ready_to_change(handles, only)
        return self._waking(store.cancel(handles, scope, only, dry_run=dry_run))

    def retry(
        self,
        handles: str | Iterable[str] | None = None,
        *,
        scope: Scope = "",
        dry_run: bool = False,
        **only: Unpack[Filter],
    ) -> List[Enqueued[Any]]:
        """A new run of each ended run's undelivered targets. A dry run gives the old handles."""
        store = self._ready_to_change(handles, only)
        schedules: List[tuple[str, Any]] = [
            *store.schedule_states()[1].items(),
            *self._registry.schedules.items(),
        ]
        retired = {name: each.retired for name, each in schedules if each.retired}
        return self._waking(store.retry(handles, scope, only, retired, dry_run=dry_run))

    def run_now(self, handles: str | Iterable[str], *, scope: Scope = "") -> List[str]:
        """Ends a delay or a backoff. Returns the handles of the runs that had one."""
        return self._waking(self._ready_to_change(handles, {}).run_now(handles, scope))

    def pause(self, job: Job[Any, Any] | str) -> None:
        """Start no more attempts of a job, in any scope, until `resume`. Running attempts go on.

        Args:
            job: The generated job, or its name.

        Raises:
            LookupError: Neither this process nor the database knows a job of that name.
        """
        self._ready().set_paused(self._existing_name(job), paused=True)

    def resume(self, job: Job[Any, Any] | str) -> None:
        """Let a paused job run again. For a job that is not paused, do nothing.

        Args:
            job: The generated job, or its name.

        Raises:
            LookupError: Neither this process nor the database knows a job of that name.
        """
        self._ready().set_paused(self._existing_name(job), paused=False)
        self._waking(None)

    def paused(self) -> List[str]:
        """Return the names of the paused jobs, in alphabetical order."""
        return self._ready().paused_jobs()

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
        self._reject_misspelling(job)
        name = None if job is None else job_name(job)
        pruned = self._ready().prune(name, scope, older_than, forget_callbacks, dry_run=dry_run)
        for callback in () if dry_run else forget_callbacks:
            self.forget_callback(callback)
        return pruned

    # Callbacks

    def callbacks(self) -> List[Callback]:
        """All that the database knows, whichever process registered them."""
        return self._ready().describe_callbacks()

    def replay_callback(self, name: str, *, scope: Scope = ALL_SCOPES) -> int:
        """Have workers try a callback's failed events again, for up to another day.

        Args:
            name: The callback's name, as `callbacks()` lists it.
            scope: Replay only the events of this tenant.

        Returns:
            How many events will be tried again.

        Raises:
            LookupError: The database knows no such callback.
        """
        return self._waking(self._ready().replay_callback(name, scope))

    def discard_callback_failures(self, name: str, *, scope: Scope = ALL_SCOPES) -> int:
        """Drop a callback's failed events, so that their runs can be pruned.

        Args:
            name: The callback's name, as `callbacks()` lists it.
            scope: Drop only the events of this tenant.

        Returns:
            How many events were dropped.

        Raises:
            LookupError: The database knows no such callback.
        """
        return self._ready().discard_callback_failures(name, scope)

    def forget_callback(self, name: str) -> bool:
        """Drops its place in the feed, so that it holds back no pruning. False if it is unknown."""
        return self._ready().forget_callback(name)

    # Schedules and the ledger

    def schedule(
        self,
        name: str,
        job: Job[InputT, Any],
        input: InputT | Mapping[str, Any] | Callable[[datetime], InputT | Mapping[str, Any]],
        *,
        cron: str | None = None,
        every: timedelta | None = None,
        at: datetime | None = None,
        timezone: str | tzinfo | None = None,
        retired: str | None = None,
        scope: str = "",
        priority: int = 0,
    ) -> None:
        """Workers fire it. The input is validated now, or is a function of the due time."""
        job, when = self._catalog.know(job), (cron, every, at, timezone)
        definition = checking.define(
            name, job, input, when, retired, scope, priority, lambda: self._store.clock_offset()
        )
        self._registry.add_schedule(definition)

    def trigger(
        self, name: str, *, backfill: bool = False, force_full: bool = False, dry_run: bool = False
    ) -> List[Enqueued[Any]]:
        """Enqueues a schedule's input now. Raises GateRefused."""
        definition = self._registry.schedule(name)
        now, states = self._ready(definition.job).schedule_states()
        origin = definition.by_hand(
            states.get(name), backfill=backfill, force_full=force_full, dry_run=dry_run
        )
        if isinstance(request := ticker.request_at(definition, now), str):
            raise ValueError(f"the schedule {name}: {request}")  # noqa: TRY004
        return self._waking(self._store.trigger_schedule(definition, request.coming_from(origin)))

    def schedules(self, *, scope: Scope = "") -> List[Schedule]:
        """Those that this App has registered, with their next fire and their counts."""
        return self._ready().describe_schedules(self._registry.schedules_in(scope))

    def ticks(self, name: str, *, limit: int = 100) -> List[Tick]:
        """Newest first."""
        self._registry.schedule(name)
        return self._ready().ticks(name, selection.checked_limit(limit))

    def plan(self, day: date, *, scope: Scope = "") -> dict[str, List[datetime]]:
        """When each schedule that is not retired is due on that day, in its own time zone."""
        if not 1 < day.year < 9999:
            raise ValueError("the day should be in the years 2 to 9998")
        return {
            each.name: [due.astimezone(each.cadence.zone) for due in each.cadence.on(day)]
            for each in self._registry.schedules_in(scope)
            if each.retired is None
        }

    def pause_schedule(self, name: str) -> None:
        """It fires no more, on any worker. It can still be run by hand."""
        self._ready().set_schedule_paused(self._registry.schedule(name), paused=True)

    def resume_schedule(self, name: str) -> None:
        """It goes on from its next tick."""
        self._ready().set_schedule_paused(self._registry.schedule(name), paused=False)
        self._waking(None)

    def adopt(
        self,
        job: Job[Any, TargetT],
        records: Mapping[Any, object] | Iterable[tuple[Any, object]],
        *,
        target: TargetT | None = None,
        scope: str = "",
        volatile: Collection[str] = (),
    ) -> int:
        """Enters keys and records as already published. Returns how many the ledger lacked."""
        if (target is None) != (self._catalog.know(job).targets is None):
            need = "a ledger for each target; give target=" if target is None else "no targets"
            raise ValueError(f"{job.name} has {need}")
        if isinstance(selection.checked_scope(scope), AllScopes):
            raise TypeError("a ledger belongs to one scope, which is a string")
        name = fingerprints.ledger_of(job.name, scope, target)
        pairs = records.items() if isinstance(records, Mapping) else records
        identities = (fingerprints.identify(key, record, volatile) for key, record in pairs)
        return self._ready().adopt(name, identities)

    # Changing schemas

    def migrate(self, *jobs: Job[Any, Any], dry_run: bool = False) -> Migrated:
        """Creates, adds to and relaxes the tables of these jobs, or of all that are imported."""
        return self._store.migrate(self._catalog.named_or_all(jobs), dry_run=dry_run)

    def upgrade_stored(
        self,
        *jobs: Job[Any, Any],
        dry_run: bool = False,
        progress: Callable[[int, int], object] = lambda done, total: None,
    ) -> Upgraded:
        """Moves every scope's stored inputs, finished ones too, to their jobs' present versions."""
        chosen = self._catalog.named_or_all(jobs)
        store = self._ready(*(job for job in chosen if job.older))
        return store.upgrade_all(chosen, progress, only_these=bool(jobs), dry_run=dry_run)

    # Working

    def work(
        self,
        *,
        until_idle: bool = False,
        concurrency: int = 10,
        jobs: Iterable[Job[Any, Any] | str] | None = None,
        grace: timedelta = GRACE,
    ) -> None:
        """Runs handlers, callbacks and schedules until SIGTERM, SIGINT or `stop()`.

        With `until_idle`, it returns once nothing is due or backing off.
        """
        config = self._worker_config(
            jobs, concurrency=concurrency, until_idle=until_idle, grace=grace
        )
        with self._worker(config) as worker, calling_on_signal(worker.stop):
            worker.run()

    def stop(self) -> None:
        """Does to this App's workers in this process what SIGTERM does."""
        for worker in self._workers.copy():
            worker.stop()

    # Helpers, which `AsyncApp`, `testing`, the commands and Celery also use

    def _open_store(self, database: str | sa.URL | sa.Engine) -> Store:
        return Store(database, self._catalog, create_tables=self._create_tables)

    def _ready(self, *jobs: Job[Any, Any]) -> Store:
        """Return the store, once its tables, these jobs' tables and the callbacks are set up."""
        self._store.prepare(jobs, self._registry.wants())
        return self._store

    def _ready_for(self, only: Filter) -> Store:
        """Return the store, with the job's own table set up if the filter reads that."""
        if isinstance(job := only.get("job"), Job) and only.get("where") is not None:
            return self._ready(self._catalog.know(job))
        return self._ready()

    def _ready_to_change(self, handles: object, only: Filter) -> Store:
        selection.require_handles_or_filter(handles, only)
        self._reject_misspelling(only.get("job"))
        return self._ready_for(only)

    def _waking(self, result: T) -> T:
        """Wake this process's workers after a change, and pass on the change's result."""
        for worker in self._workers.copy():
            worker.wake()
        return result

    def _request(
        self, job: Job[Any, Any], inputs: Iterable[Any], options: EnqueueOptions, *, joins: bool
    ) -> Request:
        if unknown := options.keys() - EnqueueOptions.__annotations__.keys():
            known = ", ".join(["connection", *EnqueueOptions.__annotations__])
            raise TypeError(f"enqueue has no option {min(unknown)!r}; its options are {known}")
        request = make_request(self._catalog.know(job), inputs, **options)
        if not (joins and self._store.is_sqlite):  # The caller may hold SQLite's one lock.
            self._ready(job)
        return request

    def _has_ended(self, handle: str, scope: Scope) -> bool | None:
        return self._ready().has_ended(handle, scope)

    def _existing_name(self, job: Job[Any, Any] | str) -> str:
        name = job_name(job)
        if isinstance(job, Job) or name in (known := self._job_names()):
            return name
        listing = f"the jobs are: {', '.join(known)}" if known else "import the generated jobs.py"
        raise LookupError(
            f"there is no job {name!r}; {selection.suggestion(name, known) or listing}"
        )

    def _reject_misspelling(self, job: Job[Any, Any] | str | None) -> None:
        """Let any other unknown name match nothing, since that job may not have been used yet."""
        if isinstance(job, str) and job not in self._catalog.jobs:
            known = self._job_names()
            if job not in known and (suggestion := selection.suggestion(job, known)):
                raise ValueError(f"there is no job {job!r}; {suggestion}")

    def _job_names(self) -> List[str]:
        return sorted({*self._catalog.jobs, *self._ready().known_jobs()})

    def _worker_config(self, jobs: Any = None, **options: Any) -> WorkerConfig:
        jobs = [jobs] if isinstance(jobs, str | Job) else jobs
        handlers = self._registry.handlers_for(None if jobs is None else map(job_name, jobs))
        schedules = list(self._registry.schedules.values())
        return WorkerConfig(
            store=self._store,
            catalog=self._catalog,
            prepare=partial(self._ready, *(h.job for h in handlers), *(s.job for s in schedules)),
            handlers=handlers,
            callbacks={name: dict(each) for name, each in self._registry.callbacks.items()},
            schedules=schedules,
            lease=self._lease,
            **options,
        )

    @contextmanager
    def _worker(
        self, config: WorkerConfig, loop: asyncio.AbstractEventLoop | None = None
    ) -> Iterator[Worker]:
        """Yield a polling worker, which `stop` and `_waking` reach until the block ends."""
        with self._store.with_own_pool() as store:
            self._workers.add(worker := Worker(store, config, Polling(config.concurrency), loop))
            try:
                yield worker
            finally:
                self._workers.discard(worker)
