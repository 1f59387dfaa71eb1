"""An App's methods for asyncio. They run in threads, so that they never block the loop."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterable, Mapping
from concurrent.futures import Future
from datetime import timedelta
from functools import wraps
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, Unpack

from jobshape._app import App
from jobshape._app.enqueueing import EnqueueOptions, is_async
from jobshape._app.reading import pauses_within
from jobshape._app.working import GRACE
from jobshape._job import InputT, Job, TargetT
from jobshape._records import Enqueued, Run, Scope
from jobshape._store.db.database import log
from jobshape._worker.worker import Options

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession

P = ParamSpec("P")
T = TypeVar("T")


def _in_thread(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        return await asyncio.to_thread(method, *arguments, **keywords)

    return call


class AsyncApp:
    def __init__(self, app: App):
        self._app = app
        self.get = _in_thread(app.get)
        self.events = _in_thread(app.events)
        self.list = _in_thread(app.list)
        self.counts = _in_thread(app.counts)
        self.runs = _in_thread(app.runs)
        self.run_counts = _in_thread(app.run_counts)
        self.news = _in_thread(app.news)
        self.feed = _in_thread(app.feed)
        self.summary = _in_thread(app.summary)
        self.paused = _in_thread(app.paused)
        self.callbacks = _in_thread(app.callbacks)
        self.cancel = _in_thread(app.cancel)
        self.retry = _in_thread(app.retry)
        self.run_now = _in_thread(app.run_now)
        self.pause = _in_thread(app.pause)
        self.resume = _in_thread(app.resume)
        self.prune = _in_thread(app.prune)
        self.forget_callback = _in_thread(app.forget_callback)
        self.migrate = _in_thread(app.migrate)
        self.upgrade_stored = _in_thread(app.upgrade_stored)
        self.trigger = _in_thread(app.trigger)
        self.schedules = _in_thread(app.schedules)
        self.ticks = _in_thread(app.ticks)
        self.pause_schedule = _in_thread(app.pause_schedule)
        self.resume_schedule = _in_thread(app.resume_schedule)
        self.adopt = _in_thread(app.adopt)

    async def enqueue(
        self,
        job: Job[InputT, TargetT],
        input: InputT | Mapping[str, Any],
        *,
        connection: AsyncConnection | AsyncSession | None = None,
        **options: Unpack[EnqueueOptions],
    ) -> list[Enqueued[TargetT]]:
        return (await self.enqueue_many(job, [input], connection=connection, **options))[0]

    async def enqueue_many(
        self,
        job: Job[InputT, TargetT],
        inputs: Iterable[InputT | Mapping[str, Any]],
        *,
        connection: AsyncConnection | AsyncSession | None = None,
        **options: Unpack[EnqueueOptions],
    ) -> list[list[Enqueued[TargetT]]]:
        app = self._app
        given: Any = connection
        if not is_async(given):
            return await asyncio.to_thread(
                lambda: app.enqueue_many(job, inputs, connection=given, **options)
            )
        request = await asyncio.to_thread(app._request, job, inputs, options, joins=True)
        if not hasattr(given, "run_sync"):  # An async_scoped_session does not pass that method on.
            given = await given.connection()
        answers: list[list[Enqueued[TargetT]]] = await given.run_sync(app._enqueue_within, request)
        return answers

    async def wait(
        self, handle: str, timeout: float | timedelta | None = None, *, scope: Scope = ""
    ) -> Run | None:
        for pause in pauses_within(timeout):
            if await asyncio.to_thread(self._app._has_ended, handle, scope) is not False:
                break
            await asyncio.sleep(pause)
        return await self.get(handle, scope=scope)

    async def work(
        self,
        *,
        until_idle: bool = False,
        concurrency: int = 10,
        jobs: Iterable[Job[Any, Any] | str] | None = None,
        grace: timedelta = GRACE,
    ) -> None:
        """Async handlers run on the calling loop. Cancelling it drains, as SIGTERM would."""
        options = Options(concurrency=concurrency, until_idle=until_idle, grace=grace)
        ended: Future[None] = Future()

        def run() -> None:  # Not in the loop's executor, where it would keep a thread for good.
            try:
                worker.run()
            except BaseException as error:  # noqa: BLE001 - It may not be awaited until exit.
                log.exception("The worker has stopped")
                ended.set_exception(error)
            else:
                ended.set_result(None)

        with self._app._worker(jobs, options, asyncio.get_running_loop()) as worker:
            threading.Thread(target=run, name="jobshape-worker", daemon=True).start()
            waiting = asyncio.wrap_future(ended)
            try:
                await asyncio.shield(waiting)
            except asyncio.CancelledError:
                worker.stop()
                await asyncio.shield(waiting)
                raise
