"""The App, which is the public face of the runtime. It checks arguments and delegates."""

from __future__ import annotations

import asyncio
import os
import re
import time
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    contextmanager,
    nullcontext,
)
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Protocol, Unpack, cast, overload

import sqlalchemy as sa
from typing_extensions import TypeVar

from jobshape import _records as records
from jobshape._aio import AsyncApp, pauses_within
from jobshape._context import Context, Degraded
from jobshape._features.archive.archiver import Archiver
from jobshape._features.ledger import ledger
from jobshape._features.ledger.sending import Sender
from jobshape._features.schedules import sql as schedule_sql
from jobshape._features.schedules import ticker
from jobshape._features.schedules.registry import Schedules, define
from jobshape._job import InputT, Job, JobOf, ReturnT_contra, RunT_co, TargetT
from jobshape._log import log
from jobshape._operate.filters import Filter, checked, require_handles_or_filter
from jobshape._queue import controlling, reading
from jobshape._queue.catalog import Catalog
from jobshape._queue.registry import (
    ANNOUNCEMENTS,
    Function,
    Handler,
    Registry,
    as_hook,
    check_plain,
    check_policy,
    exception_types,
)
from jobshape._queue.rules import selection
from jobshape._queue.rules.lifecycle import Policy
from jobshape._queue.rules.requests import EnqueueOptions, Request, make_request
from jobshape._queue.rules.selection import job_name
from jobshape._queue.rules.upgrading import Conversion, Step
from jobshape._queue.store import Store
from jobshape._queue.store.connections.given import adapters_for, django_alias, stand_in_for
from jobshape._queue.store.db.database import Database
from jobshape._queue.store.events import backlog, callbacks, feed
from jobshape._queue.store.migrate import upgrades
from jobshape._queue.store.query import filters, groups, news, reads, workers
from jobshape._queue.store.queue import control, prune, retries
from jobshape._queue.worker.config import GRACE, WorkerConfig
from jobshape._queue.worker.hooks import django_calls
from jobshape._queue.worker.maintenance import Listener, Pruner, StrandedRetrier
from jobshape._queue.worker.services import Service
from jobshape._queue.worker.signals import calling_on_signal
from jobshape._queue.worker.sources import Polling
from jobshape._queue.worker.worker import Worker
from jobshape._records import ALL_SCOPES, Announcement, Page, Scope, Status
from jobshape._secrets.scrubber import redact
from jobshape.model import Model

if TYPE_CHECKING:
    from builtins import list as List  # App has a method called `list`.

    from sqlalchemy.orm import Session

DEFAULT_URL = "sqlite:///jobshape.db"

T = TypeVar("T")
Returned = TypeVar("Returned", bound=Degraded | Awaitable[Degraded | None] | None)
_AnyInputT = TypeVar("_AnyInputT", bound=Model, default=Any)
_InputT_contra = TypeVar("_InputT_contra", contravariant=True)
_TargetT_contra = TypeVar("_TargetT_contra", contravariant=True)
_AllowedT_co = TypeVar("_AllowedT_co", covariant=True)
_ReturnT_co = TypeVar("_ReturnT_co", covariant=True)

StepT = TypeVar("StepT", bound=Step)
ConversionT = TypeVar("ConversionT", bound=Conversion)
_Hook = (
    AbstractContextManager[Any]
    | AbstractAsyncContextManager[Any]
    | Iterator[Any]
    | AsyncIterator[Any]
)
AroundT = TypeVar("AroundT", bound=Callable[[Context[Any]], _Hook])
LifespanT = TypeVar("LifespanT", bound=Callable[[], _Hook])


class DjangoConnection(Protocol):
    """The type of `django.db.connection`, which needs no Django to be installed."""

    @property
    def in_atomic_block(self) -> bool: ...


class _Returning(Protocol[_InputT_contra, _TargetT_contra, _AllowedT_co, _ReturnT_co]):
    """A handler, which must match both forms: one keeps its return type, and one checks it."""

    @overload
    def __call__(self, job: _InputT_contra, ctx: Context[_TargetT_contra], /) -> _ReturnT_co: ...
    @overload
    def __call__(  # type: ignore[overload-cannot-match]
        self, job: _InputT_contra, ctx: Context[_TargetT_contra], /
    ) -> _AllowedT_co: ...


class _HandlerDecorator(Protocol[InputT, TargetT, ReturnT_contra]):
    @overload
    def __call__(
        self, function: Callable[[InputT, Context[TargetT]], Returned], /
    ) -> Callable[[InputT, Context[TargetT]], Returned]: ...
    @overload
    def __call__(
        self,
        function: _Returning[
            InputT,
            TargetT,
            ReturnT_contra | Degraded | Awaitable[ReturnT_contra | Degraded | None] | None,
            T,
        ],
        /,
    ) -> Callable[[InputT, Context[TargetT]], T]: ...


class _CallbackDecorator(Protocol[InputT]):
    def __call__(
        self, function: Callable[[records.Notice[InputT]], T], /
    ) -> Callable[[records.Notice[InputT]], T]: ...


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
        keep: timedelta | None = None,
    ):
        """Create an App. It connects to nothing until it is first used.

        Args:
            database: A URL or a SQLAlchemy Engine. The default is $JOBSHAPE_DATABASE_URL, or else
                the SQLite file jobshape.db. "memory://" keeps everything in this process.
            lease: How long a silent worker keeps its runs. Too short, and a stalled worker's jobs
                run twice; too long, and a crashed worker's jobs wait.
            create_tables: Create missing tables on first use. False leaves that to `migrate`.
            keep: How long to keep a run after it has ended. Workers then prune every job and scope,
                as `prune` would. The default keeps everything.

        Raises:
            ValueError: An argument is not valid, or the database is not supported.
        """
        if not isinstance(lease, timedelta) or not timedelta(0) < lease <= timedelta(days=36_500):
            raise ValueError("lease should be a positive timedelta of at most 100 years")
        if keep is not None and (not isinstance(keep, timedelta) or keep <= timedelta(0)):
            raise ValueError("keep should be a positive timedelta, or None to keep everything")
        self._lease, self._keep, self._registry = lease, keep, Registry()
        self._catalog, self._create_tables = Catalog(), create_tables
        self._schedules = Schedules()
        self._workers: set[Worker] = set()
        self._announce: Callable[[list[str]], None] | None = None  # Tells a broker of new runs.
        self._eager: Callable[[Any], None] | None = None  # Set by `testing.eager`.
        self._archiver: Archiver | None = None
        self._django_alias, self._stand_in = django_alias(database), stand_in_for(database)
        self._test_stores: dict[Database, Store] = {}  # For Django's test databases.
        self._substitute: Store | None = None  # Set by `testing.use_database`.
        self._own_store = self._open_store(
            database or os.environ.get("JOBSHAPE_DATABASE_URL") or DEFAULT_URL
        )

    @cached_property
    def aio(self) -> AsyncApp:
        """The methods that use the database, as coroutines: `await app.aio.get(handle)`."""
        return AsyncApp(self)

    @property
    def engine(self) -> sa.Engine:
        """The SQLAlchemy Engine of the App's database, for your own queries and transactions."""
        return self._store.database.engine

    @property
    def jobs(self) -> dict[str, Job[Any, Any]]:
        """Each job that this process has imported, by name."""
        return dict(sorted(self._catalog.jobs.items()))

    def close(self) -> None:
        """Close the App's own connections. An Engine that the App was given stays open."""
        if self._archive:
            self._archive.close()
        (self._substitute or self._own_store).database.close()

    # Registering

    def handler(
        self,
        job: Job[InputT, TargetT, Any, ReturnT_contra],
        *,
        max_attempts: int = 3,
        max_run_failures: int | None = None,
        max_crashes: int = 3,
        timeout: timedelta | None = None,
        backoff: timedelta = timedelta(seconds=1),
        max_backoff: timedelta = timedelta(minutes=10),
        retry_on: type[BaseException] | Iterable[type[BaseException]] | None = None,
        max_running: int | None = None,
    ) -> _HandlerDecorator[InputT, TargetT, ReturnT_contra]:
        """Return a decorator that registers a job's handler.

        The handler is a `def` or `async def` that takes the input and a Context. It returns None
        or Degraded, or the result if the job has a result schema.

        Args:
            job: The job, from the generated jobs.py.
            max_attempts: How many attempts each target gets.
            max_run_failures: How many failed attempts a run may have over all its targets. One more
                fails every remaining target. None sets no limit.
            max_crashes: How many workers in a row may be lost before the target fails.
            timeout: The time limit of each attempt. Without one, a hung handler keeps its run for
                ever.
            backoff: The wait before the first retry. It doubles after each failure.
            max_backoff: The longest wait between two attempts.
            retry_on: The exception types that are worth a retry. Any other fails the target at
                once, and a timeout counts as TimeoutError. The default retries every exception.
            max_running: How many runs of the job may run at once, over all scopes and workers.

        Raises:
            ValueError: An option is out of range, or the job already has another handler.
            TypeError: The function does not take an input and a context.
        """
        policy = Policy(
            max_attempts=max_attempts,
            max_run_failures=max_run_failures,
            max_crashes=max_crashes,
            timeout=timeout,
            backoff=backoff,
            max_backoff=max_backoff,
            max_running=max_running,
        )
        retried = exception_types(retry_on)
        self._catalog.register(job)
        check_policy(policy)

        def register(function: Any, /) -> Any:
            self._registry.add_handler(Handler(job, function, policy, retried))
            return function

        return register

    def around(self, hook: AroundT) -> AroundT:
        """Register a context manager that wraps each attempt. Use this as a decorator.

        The first hook that is registered is the outermost. A hook sees the handler's exception,
        and an exception of its own fails the attempt. If it suppresses the handler's, the handler
        counts as having returned None. Its time counts towards the handler's `timeout`.

        A hook runs in the handler's thread or task, except that an async hook around a plain
        handler runs on the event loop. The handler always sees the context variables that it sets.

        Args:
            hook: A function of the Context. It returns a plain or async context manager, or is a
                plain or async generator that yields once.

        Raises:
            TypeError: The function does not take a context.
        """
        self._registry.around.setdefault(hook, as_hook(hook, "ctx"))
        return hook

    def lifespan(self, hook: LifespanT) -> LifespanT:
        """Register a context manager that wraps each worker. Use this as a decorator.

        It is entered before the first attempt or callback, and left after the last. If it raises
        while it starts, the worker ends with that error. Stopping the worker interrupts its start,
        though for a plain one only by a signal to a worker in the main thread.

        Args:
            hook: A function without arguments. It returns a plain or async context manager, or is
                a generator that yields once. An async one runs on the async handlers' event loop.

        Raises:
            TypeError: The function needs arguments.
        """
        self._registry.lifespans.setdefault(hook, as_hook(hook))
        return hook

    def on(
        self,
        kind: Announcement,
        *,
        job: Job[_AnyInputT, Any] | None = None,
        name: str | None = None,
    ) -> _CallbackDecorator[_AnyInputT]:
        """Return a decorator that registers a callback, which workers call with a Notice.

        Args:
            kind: The event to receive: "queued", "delivered", "degraded", "failed" or "cancelled".
            job: Receive only this job's events. The default is every job's.
            name: The name under which the callback's position in the feed is stored. The default is
                the function's dotted path.

        Raises:
            ValueError: The kind is unknown, or another function has this name and kind.
        """
        if kind not in ANNOUNCEMENTS:
            raise ValueError(f"there is no callback for {kind!r}; use {', '.join(ANNOUNCEMENTS)}")
        only = None if job is None else self._catalog.register(job).name

        def register(function: Function) -> Function:
            self._registry.add_callback(kind, only, name, function)
            return function

        return register

    @overload
    def upgrade(self, job: Job[Any, Any], *, from_version: int) -> Callable[[StepT], StepT]: ...

    @overload
    def upgrade(self, job: str, *, from_version: int) -> Callable[[ConversionT], ConversionT]: ...

    def upgrade(self, job: Job[Any, Any] | str, *, from_version: int) -> Callable[[Any], Any]:
        """Return a decorator that registers a step from one version to the next.

        A job's step is a plain function that takes an input as a dict and returns a dict. A shared
        definition's step, its conversion, takes and returns one JSON value, wherever any job has
        it. Both see the names that `x-renamed-from` has already changed.

        Args:
            job: The job, from the generated jobs.py. For a conversion, give the definition's `$ref`
                from the schema folder, such as "shared/money.yaml".
            from_version: The `x-job.version` or `x-shared-version` of the values that it takes.

        Raises:
            ValueError: That version is not older than the job's, or already has another step.
        """
        is_version = type(from_version) is int and from_version > 0
        if isinstance(job, str):
            if not re.search(r"\.(json|ya?ml)(#|$)", job, re.IGNORECASE):
                raise TypeError(
                    f"expected a job from the generated jobs.py, or a schema file, not {job!r}"
                )
            if not is_version:
                raise ValueError(f"from_version should be a positive integer, not {from_version!r}")
        elif self._catalog.register(job) and not (is_version and from_version < job.version):
            raise ValueError(
                f"{job.name} is at version {job.version}, so no step leads from {from_version!r}"
            )
        name, kind = (job, "conversion") if isinstance(job, str) else (job.name, "step")

        def register(step: ConversionT) -> ConversionT:
            check_plain(step, "value" if isinstance(job, str) else "input")
            if self._catalog.steps.setdefault((name, from_version), step) != step:
                raise ValueError(f"{name} already has a {kind} from version {from_version}")
            return step

        return register

    # Enqueueing

    def enqueue(
        self,
        job: Job[InputT, TargetT],
        input: InputT | Mapping[str, Any],
        *,
        connection: sa.Connection | Session | DjangoConnection | None = None,
        **options: Unpack[EnqueueOptions],
    ) -> list[records.Enqueued[TargetT]]:
        """Validate an input and store it as a run.

        Args:
            job: The job, from the generated jobs.py.
            input: The job's model, or a mapping of its wire form.
            connection: Your Connection, your Session or `django.db.connection`. The run is then
                stored when you commit.
            **options: `scope` is the tenant. `run_at` is the earliest start. `debounce` delays the
                start by that long from now, even for a joined run that has not begun. A higher
                `priority` starts first. A repeat with the same `idempotency_key` returns the first
                result, until its runs are pruned. `after` has the handles of up to 10,000 runs to
                wait for, and `when` says how they must end: all "delivered" (the default), one
                "failed" once all have ended, or just "ended". A run that has not started by
                `expires_at` is cancelled.

        Returns:
            One item for each distinct target, with the handle of the run that will do it.

        Raises:
            ValidationError: The input does not match the schema.
            UnstorableValue: A valid value does not fit its column or index.
            IdempotencyConflict: The key was already used with another input.
            LookupError: `after` has a handle that is not in this scope.
        """
        return self.enqueue_many(job, [input], connection=connection, **options)[0]

    def enqueue_many(
        self,
        job: Job[InputT, TargetT],
        inputs: Iterable[InputT | Mapping[str, Any]],
        *,
        connection: sa.Connection | Session | DjangoConnection | None = None,
        **options: Unpack[EnqueueOptions],
    ) -> list[list[records.Enqueued[TargetT]]]:
        """Enqueue several inputs in one transaction, so that all are stored or none is.

        Args:
            job: The job, from the generated jobs.py.
            inputs: The inputs, each as for `enqueue`.
            connection: As for `enqueue`. The runs are then stored when you commit.
            **options: As for `enqueue`. They apply to the batch as a whole.

        Returns:
            What `enqueue` returns, for each input in order.

        Raises:
            ValueError: An input or an option is rejected, with the same subclasses as in `enqueue`.
        """
        if connection is not None:
            own_errors, adapted = adapters_for(connection)
            with own_errors:
                request = self._request(job, inputs, options, joins=True)
                with adapted as joined:
                    results = self._store.enqueue_within(joined, request, self._registry.wants())
            if self._eager:
                self._eager(connection)
            return results
        request = self._request(job, inputs, options, joins=False)
        results = self._waking(self._store.enqueue(request))
        if self._announce:
            self._announce([each.handle for result in results for each in result])
        return results

    # Reading

    def get(
        self,
        handle: str,
        *,
        job: JobOf[RunT_co] | None = None,
        scope: Scope = "",
        reveal: bool = False,
    ) -> RunT_co | None:
        """Return a run with its assignments, or None if there is no such run.

        Args:
            handle: The run's handle, from `enqueue`.
            job: The run's job, which gives the input and the results their static types. An input
                of an older version is then upgraded, if there are steps for it.
            scope: The tenant that the run belongs to.
            reveal: Return the exact input and results, with their `writeOnly` values. Reasons,
                tracebacks and progress are stored redacted, and stay so. So does a run that comes
                from the archive.

        Raises:
            ArchiveRefused: The queue does not have the run, and the archive rejects the request.
            ArchiveUnavailable: The queue does not have the run, and the archive is unreachable.
            ValueError: The run belongs to another job than `job`.
        """
        known = None if job is None else self._catalog.register(job)
        store = self._ready()
        run = store.read_inputs(reads.get_run, handle, scope, reveal=reveal)
        if run is None and self._archive:
            run = self._archive.reader.get(handle, scope)
        if run is None:
            return None
        run = reading.with_can_retry(store, run, self._schedules.refusals)
        return cast("RunT_co", reading.typed(store, run, known, reveal=reveal))

    def events(self, handle: str, *, after: int = 0, scope: Scope = "") -> List[records.Event]:
        """Return a run's events in order. The list is empty if there is no such run.

        Args:
            handle: The run's handle, from `enqueue`.
            after: Return only the events whose sequence number is higher than this.
            scope: The tenant that the runs belong to, or ALL_SCOPES.
        """
        found = self._ready().read(reads.get_events, handle, scope, after)
        if not found and self._archive and self._store.read(reads.has_ended, handle, scope) is None:
            return self._archive.reader.events(handle, scope, after)
        return found

    def news(self, seen: Mapping[str, int], *, scope: Scope = "") -> dict[str, records.News]:
        """Return what has happened to many runs since they were last seen.

        Args:
            seen: The last sequence number seen of each run, by handle. Use 0 for a new run. If
                the run has no such event, as after a failover, its events start from the first.
            scope: The tenant that the runs belong to, or ALL_SCOPES.

        Returns:
            The news of each run by handle, without the runs that were not found.
        """
        return self._ready().read_inputs(news.read, seen, scope)

    def wait(
        self,
        handle: str,
        timeout: float | timedelta | None = None,
        *,
        job: JobOf[RunT_co] | None = None,
        scope: Scope = "",
    ) -> RunT_co | None:
        """Block until a run has ended and return it, or return None if there is no such run.

        Args:
            handle: The run's handle, from `enqueue`.
            timeout: How long to wait, in seconds, or None for no limit. The run goes on regardless.
            job: The run's job, which gives the input and the results their static types.
            scope: The tenant that the runs belong to, or ALL_SCOPES.

        Raises:
            TimeoutError: The run has not ended in time.
        """
        for pause in pauses_within(timeout):
            if self._has_ended(handle, scope) is not False:
                break
            time.sleep(pause)
        return self.get(handle, job=job, scope=scope)

    def list(
        self,
        *,
        scope: Scope = "",
        after: str | None = None,
        limit: int = 100,
        **only: Unpack[Filter],
    ) -> Page[records.Entry]:
        """Return a page of the matching assignments, with the newest run first.

        Args:
            scope: The tenant that the runs belong to, or ALL_SCOPES.
            after: The `cursor` of the previous page, or None for the first page.
            limit: The most items to return, from 1 to 1,000.
            **only: The filter. `job` is a job or its name, and `version` a number. `target_status`
                and `run_status` are one or several statuses of the assignment and of its whole run.
                `status` is the first here and in `counts`, and the second in every other call.
                `where` matches the job's own fields in any kept version, as a mapping or a
                SQLAlchemy condition. `since` and `until` are aware datetimes or text such as "1h",
                and are compared with when the run ended, or else was created.
                `handle` is a handle or its last characters. `unresolved=True` matches the failed
                assignments of ended runs that are neither dismissed nor retried. `stranded=True`
                matches the runs whose input cannot be upgraded, or cannot be read here. `error` is
                the `key` of a FailureGroup, and `stranded_reason` the `reason` of a Stranded group.

        Raises:
            TypeError: A filter is unknown, or `where` was given without the generated job.
            ValueError: A filter's value, the cursor or the limit is not valid.
        """
        store, which = self._ready_for(only, lists_targets=True)
        return store.read_inputs(reads.list_page, which, scope, after, limit, by_run=False)

    def runs(
        self,
        *,
        scope: Scope = "",
        after: str | None = None,
        limit: int = 100,
        **only: Unpack[Filter],
    ) -> Page[records.RunEntry]:
        """Return a page of the runs that have a matching assignment, newest first.

        Args:
            scope: The tenant that the runs belong to, or ALL_SCOPES.
            after: The `cursor` of the previous page, or None for the first page.
            limit: The most items to return, from 1 to 1,000.
            **only: A filter, as for `list`.

        Raises:
            ValueError: A filter's value, the cursor or the limit is not valid.
        """
        store, which = self._ready_for(only)
        return store.read_inputs(reads.list_page, which, scope, after, limit, by_run=True)

    def counts(self, *, scope: Scope = "", **only: Unpack[Filter]) -> dict[Status, int]:
        """Count the matching assignments by status.

        Args:
            scope: The tenant that the runs belong to, or ALL_SCOPES.
            **only: A filter, as for `list`.
        """
        return reading.count(*self._ready_for(only, lists_targets=True), scope, by_run=False)

    def run_counts(self, *, scope: Scope = "", **only: Unpack[Filter]) -> dict[Status, int]:
        """Count the runs that `runs` would list, by the status of the whole run.

        Args:
            scope: The tenant that the runs belong to, or ALL_SCOPES.
            **only: A filter, as for `list`.
        """
        return reading.count(*self._ready_for(only), scope, by_run=True)

    def feed(
        self, *, after: str | None = None, limit: int = 100, scope: Scope = ""
    ) -> Page[records.Event]:
        """Return a page of the events of all runs, oldest first.

        The page always has a cursor, and a reader that follows it misses no event.

        Args:
            after: The `cursor` of the previous page, or None for the first page.
            limit: The most items to return, from 1 to 1,000.
            scope: The tenant that the runs belong to, or ALL_SCOPES.

        Raises:
            ValueError: The cursor or the limit is not valid.
        """
        return feed.read_page(self._ready().database, scope, after, limit)

    def summary(self, *, scope: Scope = "") -> records.Summary:
        """Count runs by job, version and status, and report stranded runs and callbacks.

        Args:
            scope: The tenant that the runs belong to, or ALL_SCOPES.
        """
        return reading.summarise(self._ready(), scope)

    def failures(
        self, *, scope: Scope = "", limit: int = 50, **only: Unpack[Filter]
    ) -> List[records.FailureGroup]:
        """Group the failed targets by job and error, with the group of the most runs first.

        Errors that differ only in ids, times or values of their own input are one group. To list or
        retry a group's runs, give its `key` as the filter `error`.

        Args:
            scope: The tenant that the runs belong to, or ALL_SCOPES.
            limit: The most groups to return, from 1 to 1,000.
            **only: A filter, as for `list`. `unresolved=True` leaves out what has been dealt with.

        Raises:
            ValueError: A filter's value or the limit is not valid.
        """
        store, which = self._ready_for(only)
        return store.read_inputs(groups.failures, which, scope, limit)

    def endings(
        self, *, scope: Scope = "", since: datetime, buckets: int
    ) -> dict[str, List[dict[records.Ending, int]]]:
        """Count the runs that have ended, by job, by period and by ending.

        Args:
            scope: The tenant that the runs belong to, or ALL_SCOPES.
            since: The start of the first period. The last period ends now.
            buckets: How many equal periods to divide that time into, from 1 to 500.

        Returns:
            The counts of each period, oldest first, for each job that had a run end in that time.

        Raises:
            ValueError: `since` has no time zone, or `buckets` is out of range.
        """
        return reading.read_counts(self._ready(), reading.endings, scope, since, buckets)

    def workers(self) -> List[records.WorkerInfo]:
        """Return the live workers of the database. They serve every scope."""
        return self._ready().read(workers.describe)

    def versions_left_out(
        self, job: Job[Any, Any], where: Mapping[str, Any] | sa.ColumnElement[bool]
    ) -> List[int]:
        """Return the kept versions whose runs a `where` filter cannot match. This uses no database.

        Args:
            job: The job, from the generated jobs.py.
            where: The filter, as for `list`. A version is left out if it lacks one of the fields,
                or if its field cannot hold the value.

        Raises:
            ValueError: No version can be filtered in this way.
        """
        return filters.versions_left_out(job, where)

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

        The result includes each follow-up that is cancelled with them, since it could never start.
        The follow-ups of a running run are decided only when that run ends.

        Args:
            handles: The runs to cancel. Give either these or a filter.
            scope: The tenant that the runs belong to.
            dry_run: Return the handles, but cancel nothing.
            **only: A filter, as for `list`, but `status` is that of the whole run. A run is
                cancelled whole if it matches at the moment when it is locked.

        Raises:
            TypeError: Both handles and a filter were given, or neither. A value that narrows
                nothing, such as `unresolved=False` or every status, is not a filter by itself.
            ValueError: The filter is not valid, or misspells a job's name.
        """
        store, which = self._ready_to_change(handles, only)
        return self._waking(controlling.cancel(store, handles, scope, which, dry_run))

    def retry(
        self,
        handles: str | Iterable[str] | None = None,
        *,
        scope: Scope = "",
        dry_run: bool = False,
        input: Model | Mapping[str, Any] | None = None,
        changes: Mapping[str, Any] | None = None,
        **only: Unpack[Filter],
    ) -> List[records.Enqueued[Any]]:
        """Make a new run of each ended run's undelivered targets.

        With `input` or `changes`, retry one run with a corrected input, in the job's present
        version. The new run has the targets that the corrected input lists. It is validated only
        after the upgrade steps and the changes, so `changes` can repair a stranded input.

        Args:
            handles: The runs to retry. Give either these or a filter. A run that was already
                retried gives the same result again. A filter skips retried and dismissed runs.
                It also skips those that this process cannot read or upgrade, and logs a warning.
            scope: The tenant that the runs belong to, or ALL_SCOPES.
            dry_run: Make no runs, and return the old handles instead.
            input: The whole corrected input, as for `enqueue`. In a mapping, a secret that is left
                as `"<redacted>"` is carried over.
            changes: New values by field, such as `{"options.tone": "formal", "tags.0": REMOVE}`,
                which are applied in order to what `retry_input` gives. Everything else is carried
                over, including secrets. Put a backslash before a dot that is part of a name.
            **only: A filter, as for `list`.

        Returns:
            One item for each retried target, with the handle of its new run.

        Raises:
            TypeError: Both handles and a filter were given, or neither. A value that narrows
                nothing, such as `unresolved=False` or every status, is not a filter by itself.
            GateRefused: A named run belongs to a retired schedule.
            LookupError: This process cannot read or upgrade a named run, or the run to correct is
                unknown.
            RetryRefused: The run to correct is unfinished, delivered or already retried.
            ValueError: The corrected input is rejected, with the same subclasses as in `enqueue`.
        """
        store, which = self._ready_to_change(handles, only)
        refusals = self._schedules.refusals(store)
        if input is None and changes is None:
            return self._waking(controlling.retry(store, handles, scope, which, refusals, dry_run))
        named = [handles] if isinstance(handles, str) else [*(handles or ())]
        if len(named) != 1:
            raise TypeError("a corrected retry takes exactly one handle, and no filter")
        if changes is not None and (input is not None or not isinstance(changes, Mapping)):
            raise TypeError("give either input, or changes as a mapping of fields to values")
        return self._waking(
            controlling.retry_corrected(store, named[0], scope, input, changes, refusals, dry_run)
        )

    def retry_input(self, handle: str, *, scope: Scope = "", reveal: bool = False) -> Any:
        """Return the input from which a corrected retry starts, as the job's present model.

        That is the run's input, upgraded and narrowed to the targets that were not delivered.

        Args:
            handle: The run's handle, from `enqueue`.
            scope: The tenant that the run belongs to, or ALL_SCOPES.
            reveal: Return the exact input, with its `writeOnly` values.

        Raises:
            LookupError: There is no such run, or its input cannot be read or upgraded.
        """
        original = self._ready().read_inputs(retries.read_original, handle, scope)
        model = controlling.present_input(self._catalog, original)
        return model if reveal else redact(model)

    def dismiss(
        self,
        handles: str | Iterable[str] | None = None,
        *,
        scope: Scope = "",
        dry_run: bool = False,
        **only: Unpack[Filter],
    ) -> List[str]:
        """Mark undelivered runs as dealt with, and return the handles of those that changed.

        A dismissed run keeps its ending. It is no longer `unresolved`, and a retry by filter skips
        it, but it can still be retried by its handle. Unfinished runs are left as they are.

        Args:
            handles: The runs to dismiss. Give either these or a filter.
            scope: The tenant that the runs belong to, or ALL_SCOPES.
            dry_run: Return the handles, but dismiss nothing.
            **only: A filter, as for `list`. It skips the runs that were retried.

        Raises:
            TypeError: Both handles and a filter were given, or neither. A value that narrows
                nothing, such as `unresolved=False` or every status, is not a filter by itself.
            ValueError: The filter is not valid, or misspells a job's name.
        """
        store, which = self._ready_to_change(handles, only)
        return controlling.dismiss(store, handles, scope, which, dry_run)

    def run_now(self, handles: str | Iterable[str], *, scope: Scope = "") -> List[str]:
        """End the delay or backoff of runs, and return the handles of those that had one.

        Args:
            handles: One handle or several.
            scope: The tenant that the runs belong to, or ALL_SCOPES.
        """
        store, _ = self._ready_to_change(handles, {})
        return self._waking(controlling.run_now(store, handles, scope))

    def pause(self, job: Job[Any, Any] | str) -> None:
        """Start no more attempts of a job, in any scope, until `resume`. Running attempts go on.

        Args:
            job: The generated job, or its name.

        Raises:
            LookupError: Neither this process nor the database knows a job of that name.
        """
        store = self._ready()
        store.write(control.set_paused, controlling.existing_name(store, job), paused=True)

    def resume(self, job: Job[Any, Any] | str) -> None:
        """Let a paused job run again. For a job that is not paused, do nothing.

        Args:
            job: The generated job, or its name.

        Raises:
            LookupError: Neither this process nor the database knows a job of that name.
        """
        store = self._ready()
        store.write(control.set_paused, controlling.existing_name(store, job), paused=False)
        self._waking(None)

    def paused(self) -> List[str]:
        """Return the names of the paused jobs, in alphabetical order."""
        return self._ready().read(control.paused_jobs)

    def prune(
        self,
        older_than: timedelta,
        *,
        job: Job[Any, Any] | str | None = None,
        scope: Scope = "",
        forget_callbacks: Sequence[str] = (),
        dry_run: bool = False,
    ) -> records.Pruned:
        """Delete runs that ended long ago, with their inputs and events.

        A run is kept while a callback has yet to handle one of its events.

        Args:
            older_than: How long ago a run must have ended.
            job: Prune only this job's runs. Give the generated job or its name.
            scope: The tenant that the runs belong to, or ALL_SCOPES.
            forget_callbacks: The names of callbacks to forget, so that they hold back no runs.
            dry_run: Report what would happen, but change nothing.

        Returns:
            How many runs were deleted, and how many each callback held back.

        Raises:
            ValueError: `older_than` is negative, or the job's name is misspelled.
        """
        controlling.reject_misspelling(store := self._ready(), job)
        name = None if job is None else job_name(job)
        pruned = prune.prune(store, name, scope, older_than, forget_callbacks, dry_run=dry_run)
        for callback in () if dry_run else forget_callbacks:
            self.forget_callback(callback)
        return pruned

    # Callbacks

    def callbacks(self) -> List[records.Callback]:
        """Return the backlog of every callback that any process has registered in the database."""
        return self._ready().read(callbacks.describe)

    def try_callback_now(self, name: str, *, scope: Scope = ALL_SCOPES) -> int:
        """Have workers try a callback's retrying events now, instead of after their backoff.

        Args:
            name: The callback's name, as `callbacks()` lists it.
            scope: Try only the events of this tenant.

        Returns:
            How many events will be tried.

        Raises:
            LookupError: The database knows no such callback.
        """
        return self._waking(self._ready().write(backlog.try_now, name, scope))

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
        return self._waking(self._ready().write(backlog.replay, name, scope))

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
        return self._ready().write(backlog.discard, name, scope)

    def forget_callback(self, name: str) -> bool:
        """Delete a callback's position and backlog, so that it no longer holds back pruning.

        Args:
            name: The callback's name, as `callbacks()` lists it.

        Returns:
            Whether the database knew the callback.
        """
        return self._ready().write(callbacks.forget, name)

    # Schedules and the ledger

    def schedule(
        self,
        name: str,
        job: Job[InputT, Any],
        input: InputT | Mapping[str, Any] | Callable[[datetime], InputT | Mapping[str, Any] | None],
        *,
        cron: str | None = None,
        every: timedelta | None = None,
        at: datetime | None = None,
        timezone: str | tzinfo | None = None,
        retired: str | None = None,
        scope: str = "",
        priority: int = 0,
    ) -> None:
        """Register a schedule, which workers then fire. Give one of `cron`, `every` and `at`.

        Args:
            name: The schedule's name.
            job: The job, from the generated jobs.py.
            input: The input, which is validated now, or a function that makes it from the due time.
                The function can return None to skip that tick.
            cron: A cron expression of five fields, or a nickname such as "@daily".
            every: An interval, counted from the start of 1970 in UTC.
            at: A single moment.
            timezone: The zone of `cron`, of a naive `at` and of the due time. The default is UTC.
            retired: The reason why the schedule no longer fires. It then runs only as a backfill.
            scope: The tenant that its runs belong to.
            priority: The priority of its runs. Higher starts first.

        Raises:
            ValueError: An argument is not valid, or another schedule has this name.
        """
        job, when = self._catalog.register(job), (cron, every, at, timezone)
        self._schedules.add(define(name, job, input, when, retired, scope, priority, self._skew))

    def trigger(
        self,
        name: str,
        *,
        backfill: bool = False,
        force_full: bool = False,
        dry_run: bool = False,
        idempotency_key: str | None = None,
    ) -> List[records.Enqueued[Any]]:
        """Enqueue a schedule's input now, and return what `enqueue` would.

        The list is empty if the schedule's input function returns None.

        Args:
            name: The schedule's name.
            backfill: Run the schedule even though it is retired.
            force_full: Send every record, whatever the ledger says.
            dry_run: Run the handler, but have `ctx.publish` send nothing.
            idempotency_key: A repeat with this key returns the first result, whatever the
                schedule's input is by then.

        Raises:
            GateRefused: The schedule is retired and `backfill` is not set, or the other way round.
            IdempotencyConflict: The key was already used with other options.
            LookupError: This App has no such schedule.
            ValueError: The schedule's input could not be made.
        """
        definition = self._schedules.named(name)
        options = {"backfill": backfill, "force_full": force_full, "dry_run": dry_run}
        store = self._ready(definition.job)
        return self._waking(ticker.trigger(store, definition, idempotency_key, **options))

    def schedules(self, *, scope: Scope = "") -> List[records.Schedule]:
        """Return this App's schedules, each with its next fire and its counts.

        Args:
            scope: The tenant that the schedules belong to, or ALL_SCOPES.
        """
        return self._ready().read(schedule_sql.describe, self._schedules.in_scope(scope))

    def ticks(self, name: str, *, limit: int = 100) -> List[records.Tick]:
        """Return a schedule's latest ticks, newest first. Pruning its runs deletes old ticks too.

        Args:
            name: The schedule's name.
            limit: The most items to return, from 1 to 1,000.

        Raises:
            LookupError: This App has no such schedule.
        """
        definition, limit = self._schedules.named(name), selection.checked_limit(limit)
        return self._ready().read(schedule_sql.latest_ticks, definition, limit)

    def plan(self, day: date, *, scope: Scope = "") -> dict[str, List[datetime]]:
        """Return when each active schedule is due on a day, by name. This uses no database.

        Args:
            day: The day, which each schedule reads in its own time zone.
            scope: The tenant that the schedules belong to, or ALL_SCOPES.

        Raises:
            ValueError: The day is outside the years 2 to 9998.
        """
        if not 1 < day.year < 9999:
            raise ValueError("the day should be in the years 2 to 9998")
        return self._schedules.plan(day, scope)

    def pause_schedule(self, name: str) -> None:
        """Stop a schedule from firing on any worker. `trigger` still runs it.

        Args:
            name: The schedule's name.

        Raises:
            LookupError: This App has no such schedule.
        """
        self._ready().write(schedule_sql.set_paused, self._schedules.named(name), paused=True)

    def resume_schedule(self, name: str) -> None:
        """Let a paused schedule fire again, starting with its next tick.

        Args:
            name: The schedule's name.

        Raises:
            LookupError: This App has no such schedule.
        """
        self._ready().write(schedule_sql.set_paused, self._schedules.named(name), paused=False)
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
        """Enter records in the ledger as already published, so that they are not sent again.

        Args:
            job: The job, from the generated jobs.py.
            records: A mapping of keys to records, or pairs of them.
            target: The target whose ledger to fill, if the job has targets.
            scope: The tenant that the ledger belongs to.
            volatile: The fields that do not count as a change, as given to `ctx.publish`.

        Returns:
            How many of the keys were new to the ledger.

        Raises:
            ValueError: `target` does not suit the job, or a key or record has no stable JSON form.
        """
        if (target is None) != (self._catalog.register(job).targets is None):
            need = "a ledger for each target; give target=" if target is None else "no targets"
            raise ValueError(f"{job.name} has {need}")
        if selection.checked_scope(scope) is ALL_SCOPES:
            raise TypeError("a ledger belongs to one scope, which is a string")
        return ledger.adopt(self._ready(), job, scope, target, records, volatile)

    # Changing schemas

    def migrate(self, *jobs: Job[Any, Any], dry_run: bool = False) -> records.Migrated:
        """Create tables, add columns and relax constraints, in one transaction.

        Args:
            *jobs: The jobs whose tables to migrate. The default is every imported job.
            dry_run: Report what would happen, but change nothing.

        Returns:
            What was changed, with the SQL.

        Raises:
            TableMismatch: A table belongs to an incompatible schema, or an older worker is running.
        """
        return self._store.setup.migrate(self._catalog.named_or_all(jobs), dry_run=dry_run)

    def upgrade_stored(
        self,
        *jobs: Job[Any, Any],
        dry_run: bool = False,
        progress: Callable[[int, int], object] = lambda done, total: None,
    ) -> records.Upgraded:
        """Move the stored inputs of every scope, finished or not, to their job's current version.

        Args:
            *jobs: The jobs whose inputs to upgrade. The default is every imported job.
            dry_run: Report what would happen, but change nothing.
            progress: A function to call after each batch, with the runs done and their total.

        Returns:
            How many runs were moved, left for later or stranded.
        """
        chosen = self._catalog.named_or_all(jobs)
        store = self._ready(*(job for job in chosen if job.older))
        return upgrades.upgrade_all(store, chosen, progress, only_these=bool(jobs), dry_run=dry_run)

    # Working

    def work(
        self,
        *,
        until_idle: bool = False,
        concurrency: int = 10,
        jobs: Iterable[Job[Any, Any] | str] | None = None,
        grace: timedelta = GRACE,
    ) -> None:
        """Run handlers, callbacks and schedules until SIGTERM, SIGINT or `stop()`.

        Args:
            until_idle: Return once no run is due or waits for a retry or a rate, and each callback
                has handled its events or tried them three times. If handlers only raise RetryAfter
                for ten minutes, return and leave their runs pending.
            concurrency: How many attempts may run at once.
            jobs: Run only these jobs' handlers. The default is all of them.
            grace: How long running attempts get to finish after a stop. Keep it below your
                platform's own limit, or each deploy counts as a crash.

        Raises:
            ValueError: An option is not valid, there is nothing to run, or a callback's function
                seems to have been moved or renamed.
            WorkerExhausted: Too many handlers hang, so the process must be replaced.
        """
        config = self._worker_config(
            jobs, concurrency=concurrency, until_idle=until_idle, grace=grace
        )
        with self._worker(config) as worker, calling_on_signal(worker.stop):
            worker.run()

    def stop(self) -> None:
        """Stop this App's workers in this process, as SIGTERM would."""
        for worker in self._workers.copy():
            worker.stop()

    # Helpers, which `AsyncApp`, `testing`, the commands and Celery also use

    @property
    def _store(self) -> Store:
        return self._substitute or self._test_store() or self._own_store

    def _test_store(self) -> Store | None:
        """Return the store in Django's test database, if the App follows Django there now."""
        if (database := self._stand_in()) is None:
            return None
        if database not in self._test_stores:
            self._test_stores[database] = self._open_store(database)
        return self._test_stores[database]

    def _unhandled(self) -> List[str]:
        """Return the names of the imported jobs that have no handler, in alphabetical order."""
        return sorted(self._catalog.jobs.keys() - self._registry.handlers.keys())

    def _open_store(self, database: str | sa.URL | sa.Engine | Database) -> Store:
        paths, observers = self._registry.callback_paths, [schedule_sql.TickKeeper()]
        return Store(database, self._catalog, paths, observers, create_tables=self._create_tables)

    def _skew(self) -> timedelta:
        """Return how far a test has moved the clock of the App's present database."""
        return self._store.database.skew()

    @property
    def _archive(self) -> Archiver | None:
        """The attached archive, unless a test has replaced the database that it belongs to."""
        return self._archiver if self._archiver and self._archiver.store is self._store else None

    def _ready(self, *jobs: Job[Any, Any]) -> Store:
        """Return the store, once its tables, these jobs' tables and the callbacks are set up."""
        archive = self._archive
        self._store.setup.ensure(
            jobs, {**self._registry.wants(), **(archive.wants if archive else {})}
        )
        if archive:
            archive.start()
        return self._store

    def _ready_for(self, only: Filter, lists_targets: bool = False) -> tuple[Store, dict[str, Any]]:
        """Check a filter, and return it with the store, which has set up all that it reads."""
        which = checked(only, lists_targets=lists_targets)
        reading.prepare_filter(store := self._ready(), which)
        return store, which

    def _ready_to_change(self, handles: object, only: Filter) -> tuple[Store, dict[str, Any]]:
        store, which = self._ready_for(only)
        require_handles_or_filter(handles, which, datetime.now(UTC) + self._skew())
        controlling.reject_misspelling(store, which.get("job"))
        return store, which

    def _waking(self, result: T) -> T:
        """Wake this process's workers after a change, and pass on the change's result."""
        for worker in self._workers.copy():
            worker.wake()
        if self._eager:
            self._eager(None)
        return result

    def _request(
        self, job: Job[Any, Any], inputs: Iterable[Any], options: EnqueueOptions, *, joins: bool
    ) -> Request:
        """Check the options and inputs. `joins` says that the caller's transaction will be used."""
        if unknown := options.keys() - EnqueueOptions.__annotations__.keys():
            known = ", ".join(["connection", *EnqueueOptions.__annotations__])
            raise TypeError(f"enqueue has no option {min(unknown)!r}; its options are {known}")
        request = make_request(self._catalog.register(job), inputs, **options)
        # On SQLite, a caller's transaction may hold the one lock.
        if not (joins and self._store.database.dialect.has_one_writer):
            self._ready(job)
        return request

    def _has_ended(self, handle: str, scope: Scope) -> bool | None:
        has_ended = self._ready().read(reads.has_ended, handle, scope)
        if has_ended is None and self._archive:
            return self._archive.reader.has_ended(handle, scope)
        return has_ended

    def _worker_config(
        self, jobs: Any = None, *, fires_schedules: bool = True, **options: Any
    ) -> WorkerConfig:
        jobs = [jobs] if isinstance(jobs, str | Job) else jobs
        names = None if jobs is None else map(job_name, jobs)
        handlers, schedules = self._registry.handlers_for(names), self._schedules.by_name.values()
        if not (handlers or self._registry.callbacks or schedules or self._archive):
            raise ValueError("there is nothing to run; import the module that has the handlers")
        if unhandled := self._unhandled():
            log.info("No handler for %s; those runs wait for another worker", ", ".join(unhandled))
        services: List[Service] = [ticker.Ticker(schedules if fires_schedules else ())]
        services.append(StrandedRetrier())
        if self._keep:
            services.append(Pruner(self._keep))
        if self._archive:
            services.append(self._archive)
        return WorkerConfig(
            store=self._store,
            prepare=partial(self._ready, *(h.job for h in handlers), *(s.job for s in schedules)),
            handlers=handlers,
            callbacks={name: dict(each) for name, each in self._registry.callbacks.items()},
            services=services,
            open_publisher=Sender,
            lease=self._lease,
            around=list(self._registry.around.values()),
            lifespans=list(self._registry.lifespans.values()),
            **options,
        )

    @contextmanager
    def _worker(
        self, config: WorkerConfig, loop: asyncio.AbstractEventLoop | None = None
    ) -> Iterator[Worker]:
        """Yield a polling worker, which `stop` and `_waking` reach until the block ends."""
        config = replace(config, services=[*config.services, Listener()])
        django = django_calls()
        if loan := config.loan or (django.loan_for(config) if django else None):
            config = replace(config, loan=loan, concurrency=1)
        with loan.lasting() if loan else nullcontext(), self._store.with_own_pool() as store:
            self._workers.add(worker := Worker(store, config, Polling(config.concurrency), loop))
            try:
                yield worker
            finally:
                self._workers.discard(worker)
