"""The App's methods for asyncio. They run in threads, so that they never block the event loop."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import timedelta
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, Unpack

from jobshape._clock import monotonic
from jobshape._job import InputT, Job, JobOf, RunT_co, TargetT
from jobshape._log import log
from jobshape._queue.rules.requests import EnqueueOptions
from jobshape._queue.store.connections.given import is_async_connection, is_django_connection
from jobshape._queue.worker.config import GRACE
from jobshape._queue.worker.hooks import django_calls
from jobshape._records import Enqueued, Scope
from jobshape._threads import start_thread

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession

    from jobshape._app import App, DjangoConnection

P = ParamSpec("P")
T = TypeVar("T")


def _in_thread(app: App, method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        return await app._store.database.in_thread(partial(method, *arguments, **keywords))

    return call


def pauses_within(timeout: float | timedelta | None) -> Iterator[float]:
    """Yield how long to sleep before each poll, and raise TimeoutError when the time is up."""
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    deadline, pause = monotonic() + (float("inf") if seconds is None else seconds), 0.005
    while (left := deadline - monotonic()) > 0:
        pause = min(pause * 1.5, 0.25)
        yield min(pause, left)
    yield 0
    raise TimeoutError(f"the run did not end within {seconds:g} s")


class AsyncApp:
    """The App's methods as coroutines, with the same arguments. Get it from `app.aio`."""

    def __init__(self, app: App):
        self._app = app
        self.get = _in_thread(app, app.get)
        self.events = _in_thread(app, app.events)
        self.list = _in_thread(app, app.list)
        self.counts = _in_thread(app, app.counts)
        self.runs = _in_thread(app, app.runs)
        self.run_counts = _in_thread(app, app.run_counts)
        self.news = _in_thread(app, app.news)
        self.feed = _in_thread(app, app.feed)
        self.summary = _in_thread(app, app.summary)
        self.failures = _in_thread(app, app.failures)
        self.endings = _in_thread(app, app.endings)
        self.workers = _in_thread(app, app.workers)
        self.retry_input = _in_thread(app, app.retry_input)
        self.dismiss = _in_thread(app, app.dismiss)
        self.versions_left_out = _in_thread(app, app.versions_left_out)
        self.paused = _in_thread(app, app.paused)
        self.callbacks = _in_thread(app, app.callbacks)
        self.cancel = _in_thread(app, app.cancel)
        self.retry = _in_thread(app, app.retry)
        self.run_now = _in_thread(app, app.run_now)
        self.pause = _in_thread(app, app.pause)
        self.resume = _in_thread(app, app.resume)
        self.prune = _in_thread(app, app.prune)
        self.forget_callback = _in_thread(app, app.forget_callback)
        self.try_callback_now = _in_thread(app, app.try_callback_now)
        self.replay_callback = _in_thread(app, app.replay_callback)
        self.discard_callback_failures = _in_thread(app, app.discard_callback_failures)
        self.migrate = _in_thread(app, app.migrate)
        self.upgrade_stored = _in_thread(app, app.upgrade_stored)
        self.trigger = _in_thread(app, app.trigger)
        self.schedules = _in_thread(app, app.schedules)
        self.ticks = _in_thread(app, app.ticks)
        self.pause_schedule = _in_thread(app, app.pause_schedule)
        self.resume_schedule = _in_thread(app, app.resume_schedule)
        self.adopt = _in_thread(app, app.adopt)

    async def _in_thread(self, call: Callable[[], T]) -> T:
        return await self._app._store.database.in_thread(call)

    async def enqueue(
        self,
        job: Job[InputT, TargetT],
        input: InputT | Mapping[str, Any],
        *,
        connection: AsyncConnection | AsyncSession | DjangoConnection | None = None,
        **options: Unpack[EnqueueOptions],
    ) -> list[Enqueued[TargetT]]:
        """Validate an input and store it as a run, with the result and errors of `App.enqueue`.

        Args:
            job: The job, from the generated jobs.py.
            input: The job's model, or a mapping of its wire form.
            connection: Your AsyncConnection, AsyncSession or Django connection. The run is then
                stored when you commit.
            **options: As for `App.enqueue`.
        """
        return (await self.enqueue_many(job, [input], connection=connection, **options))[0]

    async def enqueue_many(
        self,
        job: Job[InputT, TargetT],
        inputs: Iterable[InputT | Mapping[str, Any]],
        *,
        connection: AsyncConnection | AsyncSession | DjangoConnection | None = None,
        **options: Unpack[EnqueueOptions],
    ) -> list[list[Enqueued[TargetT]]]:
        """Enqueue inputs in one transaction, with the result and errors of `App.enqueue_many`.

        Args:
            job: The job, from the generated jobs.py.
            inputs: The inputs, each as for `enqueue`.
            connection: Your AsyncConnection, AsyncSession or Django connection. The runs are then
                stored when you commit.
            **options: As for `App.enqueue`. They apply to the batch as a whole.
        """
        app = self._app
        given: Any = connection
        if is_django_connection(given):  # Django's transaction belongs to the ORM's own thread.
            from asgiref.sync import sync_to_async

            return await sync_to_async(app.enqueue_many)(job, inputs, connection=given, **options)
        if not is_async_connection(given):
            return await self._in_thread(
                lambda: app.enqueue_many(job, inputs, connection=given, **options)
            )
        request = await self._in_thread(partial(app._request, job, inputs, options, joins=True))
        if not hasattr(given, "run_sync"):  # An async_scoped_session does not pass that method on.
            given = await given.connection()
        enqueue, wants = app._store.enqueue_within, app._registry.wants()
        results: list[list[Enqueued[TargetT]]] = await given.run_sync(enqueue, request, wants)
        if app._eager:
            await given.run_sync(app._eager)
        return results

    async def wait(
        self,
        handle: str,
        timeout: float | timedelta | None = None,
        *,
        job: JobOf[RunT_co] | None = None,
        scope: Scope = "",
    ) -> RunT_co | None:
        """Wait until a run has ended and return it, or return None if there is no such run.

        Args:
            handle: The run's handle, from `enqueue`.
            timeout: How long to wait, in seconds, or None for no limit. The run goes on regardless.
            job: The run's job, which gives the input and the results their static types.
            scope: The tenant that the runs belong to, or ALL_SCOPES.

        Raises:
            TimeoutError: The run has not ended in time.
        """
        for pause in pauses_within(timeout):
            if await self._in_thread(partial(self._app._has_ended, handle, scope)) is not False:
                break
            await asyncio.sleep(pause)
        return await self.get(handle, job=job, scope=scope)

    async def work(
        self,
        *,
        until_idle: bool = False,
        concurrency: int = 10,
        jobs: Iterable[Job[Any, Any] | str] | None = None,
        grace: timedelta = GRACE,
    ) -> None:
        """Work as `App.work` does, but run async handlers on the calling event loop.

        Cancelling this call drains the worker, as SIGTERM would.

        Args:
            until_idle: Return as soon as nothing is due or backing off.
            concurrency: How many attempts may run at once.
            jobs: Run only these jobs' handlers. The default is all of them.
            grace: How long running attempts get to finish after a stop.

        Raises:
            WorkerExhausted: Too many handlers hang, so the process must be replaced.
        """
        config = self._app._worker_config(
            jobs, concurrency=concurrency, until_idle=until_idle, grace=grace
        )

        def run() -> None:
            try:
                worker.run()
            except BaseException:  # Log now, since the caller may await much later.
                log.exception("The worker has stopped")
                raise

        if django := django_calls():
            config = replace(config, loan=await django.async_loan_for(config))
        with self._app._worker(config, asyncio.get_running_loop()) as worker:
            waiting = asyncio.wrap_future(start_thread("jobshape-worker", run))
            try:
                await asyncio.shield(waiting)
            except asyncio.CancelledError:
                worker.stop()
                await asyncio.shield(waiting)
                raise
