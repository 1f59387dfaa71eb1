"""Runs users' functions: plain ones in threads, async ones on one event loop."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import math
import threading
from collections.abc import Awaitable, Callable, Collection, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

from jobshape._clock import monotonic
from jobshape._log import log

if TYPE_CHECKING:
    from jobshape._queue.store.connections.django.in_tests import Loan

_SECONDS_TO_RETURN = 1.0  # An abandoned call that returns within this time is not worth a warning.
_SECONDS_TO_WAIT = 0.01  # New calls hold up the worker for no longer than this.
_LOST_LOOP_SECONDS = 10  # A hook no longer waits for an event loop that is blocked for this long.

Done = Callable[[Any, BaseException | None], None]
"""A function that receives a call's result and its exception, one of which is None."""


class Call:
    """One call of a user's function. `done` receives its result or its exception."""

    def __init__(self, function: Callable[[], Any], done: Done, *, is_async: bool):
        self.function, self.done, self.is_async = function, done, is_async
        self.task: asyncio.Task[None] | None = None
        self.begun: SimpleQueue[None] | None = None  # Gets an item when the call begins.
        self.ended: SimpleQueue[None] | None = None  # Gets an item after `done` has returned.
        self.is_interrupted = self._has_ended = False
        self.threads: Collection[object] = ()  # Work that the call has running in other threads.

    def begin(self) -> Any:
        if self.begun:
            self.begun.put(None)
        return self.function()

    @property
    def is_running(self) -> bool:
        return not self._has_ended or bool(self.threads)

    def end(self, result: Any, error: BaseException | None) -> None:
        self._has_ended = True
        self.done(result, error)
        if self.ended:
            self.ended.put(None)
        del self.function, self.done  # They form a cycle, which would keep the collector busy.


class Caller:
    """Runs calls in daemon threads or on an event loop. A hung call cannot block an exit."""

    def __init__(self, loop: asyncio.AbstractEventLoop | None = None, loan: Loan | None = None):
        self._loop, self.loan = loop, loan
        self._closed: asyncio.Future[None] | None = None
        self._lock = threading.Lock()
        self._waiting: SimpleQueue[Call | None] = SimpleQueue()
        self._threads = self._idle = 0
        self._tasks: dict[Call, asyncio.Task[None]] = {}  # A loop keeps only weak references.
        self._abandoned: dict[Call, tuple[str | None, float]] = {}  # A name to log, and since when.
        self._loop_silent_since = math.inf

    def start(self, calls: Sequence[Call]) -> None:
        """Start several calls at once, since waking the event loop costs more than a task does."""
        if on_loop := [call for call in calls if call.is_async]:
            self._on_loop(on_loop)
        for call in (each for each in calls if not each.is_async):
            with self._lock:
                if self._idle:
                    self._idle -= 1
                else:
                    self._threads += 1
                    threading.Thread(
                        target=self._serve, name="jobshape-handler", daemon=True
                    ).start()
            self._waiting.put(call)

    def let_run(self, calls: Sequence[Call], *, to_end: bool = False) -> None:
        """Start calls, and wait briefly until each of them has begun, or with `to_end` has ended.

        Python runs one thread at a time, so each call has by then either ended or is waiting for
        something. The outcomes of quick calls are therefore stored together.
        """
        signal, until = SimpleQueue[None](), monotonic() + _SECONDS_TO_WAIT
        awaited = calls if to_end else {call.is_async: call for call in calls}.values()
        for call in awaited:
            call.begun, call.ended = (None, signal) if to_end else (signal, None)
        self.start(calls)
        with suppress(Empty):
            for _ in awaited:
                signal.get(timeout=max(0, until - monotonic()))

    def interrupt(self, call: Call) -> None:
        """Cancel an async call. A call in a thread cannot be stopped, and is only marked."""
        if not call.is_interrupted:
            call.is_interrupted = True
            if self._loop is not None:
                with suppress(RuntimeError):  # The loop is closed, and its tasks with it.
                    self._loop.call_soon_threadsafe(lambda: call.task and call.task.cancel())

    def abandon(self, call: Call, name: str) -> None:
        """Interrupt a call that nobody waits for any more, and count it until it returns."""
        self.interrupt(call)
        with self._lock:
            self._abandoned.setdefault(call, (name, monotonic()))

    def count_abandoned(self) -> int:
        """Count the abandoned calls that are still running, and warn once about each."""
        if not self._abandoned:
            return 0
        with self._lock:
            running = self._abandoned = {
                call: each for call, each in self._abandoned.items() if call.is_running
            }
            for call, (name, since) in running.items():
                if name and monotonic() - since >= _SECONDS_TO_RETURN:
                    running[call] = None, since
                    log.warning(
                        "Abandoned the thread of %s, which did not stop; %d such are running",
                        name,
                        len(running),
                    )
            return len(running)

    def loop_blocked_seconds(self) -> float:
        """Return how long an abandoned async call has kept the event loop from responding."""
        with self._lock:
            if self._loop is None or not any(call.task for call in self._abandoned):
                return 0
        if self._loop_silent_since == math.inf:
            self._loop_silent_since = monotonic()
            with suppress(RuntimeError):  # The loop is closed.
                self._loop.call_soon_threadsafe(setattr, self, "_loop_silent_since", math.inf)
        return max(0, monotonic() - self._loop_silent_since)

    def close(self) -> None:
        for _ in range(self._threads):
            self._waiting.put(None)
        if self._loop is not None and self._closed is not None:
            self._loop.call_soon_threadsafe(self._closed.set_result, None)

    def _serve(self) -> None:
        while call := self._waiting.get():
            result, error = None, None
            context = contextvars.Context()  # Nothing leaks between jobs.
            try:
                result = context.run(call.begin)
            except BaseException as raised:  # noqa: BLE001 - Even SystemExit only fails the attempt.
                error = raised
            with self._lock:
                self._idle += 1
            if inspect.isawaitable(result):  # An async function behind a plain decorator.
                call.function = partial(lambda awaitable: awaitable, result)
                context.run(self._on_loop, [call])
            else:
                call.end(result, error)

    def loop(self) -> asyncio.AbstractEventLoop:
        """Return the event loop of async calls, and start it if this is its first use."""
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                if isinstance(self._loop, asyncio.BaseEventLoop):  # freezegun would stop its clock.
                    self._loop.time = monotonic  # type: ignore[method-assign]
                self._closed = self._loop.create_future()
                threading.Thread(target=self._run_loop, name="jobshape-async", daemon=True).start()
        return self._loop

    def is_loop_lost(self) -> bool:
        """Return whether the event loop is closed, or blocked by a call that was abandoned."""
        return self.loop().is_closed() or self.loop_blocked_seconds() >= _LOST_LOOP_SECONDS

    def wait_for(self, call: Call, function: Callable[[], Awaitable[Any]]) -> Any:
        """Run the async part of a plain call on the event loop, while the call's thread waits."""
        ended: Future[tuple[Any, BaseException | None]] = Future()

        async def run() -> None:
            call.task = asyncio.current_task()
            try:
                if call.is_interrupted:
                    raise asyncio.CancelledError
                outcome: tuple[Any, BaseException | None] = await function(), None
            except BaseException as error:  # noqa: BLE001 - The waiting thread raises it.
                outcome = None, error
            call.task = None
            ended.set_result(outcome)

        asyncio.run_coroutine_threadsafe(run(), self.loop())
        result, error = ended.result()
        if error is not None:
            raise error
        return result

    def _on_loop(self, calls: Sequence[Call]) -> None:
        self.loop().call_soon_threadsafe(self._create_tasks, calls)

    def _run_loop(self) -> None:
        assert self._closed is not None
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:  # type: ignore[arg-type,return-value]
            while not self._closed.done():
                try:
                    runner.get_loop().run_until_complete(self._closed)
                except (SystemExit, KeyboardInterrupt, RuntimeError) as error:
                    # A handler's own task exited, or the handler called `loop.stop()`.
                    log.warning("Restarting the event loop after %s", type(error).__name__)

    def _create_tasks(self, calls: Sequence[Call]) -> None:
        create_task = asyncio.get_running_loop().create_task
        for call in calls:
            self._tasks[call] = create_task(self._await(call))

    async def _await(self, call: Call) -> None:
        # The task is recorded here, since one cancelled before its first step would never report.
        call.task = asyncio.current_task()
        try:
            if call.is_interrupted:
                raise asyncio.CancelledError
            result = await call.begin()
        except BaseException as error:  # noqa: BLE001 - Even SystemExit only fails the attempt.
            call.end(None, error)
        else:
            call.end(result, None)
        finally:
            self._tasks.pop(call, None)
