"""The handler's side of the ledger: calls `send`, without ever blocking the worker's event loop."""

from __future__ import annotations

import asyncio
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine, Generator
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from jobshape._context import NOT_AWAITED, AttemptState
from jobshape._features.ledger.entries import Publication
from jobshape._features.ledger.ledger import WAIT_SECONDS, Ledger
from jobshape._queue.rules.lifecycle import RunState
from jobshape._queue.store import Store
from jobshape._queue.worker.calls import Call
from jobshape._records import Target
from jobshape._threads import in_thread

T = TypeVar("T")

_MAX_THREADS = 16  # The most plain sends that one attempt can have in progress.


class Unrecorded:
    """Publishes in a test without a database, where every record counts as changed."""

    def __init__(self, *, dry_run: bool):
        self._is_live = not dry_run

    def publish(self, key: Any, record: Any, send: Callable[[Any, Any], Any], volatile: Any) -> Any:
        async def publish_later() -> bool:
            return self._is_live and _is_finished(await send(key, record))

        if inspect.iscoroutinefunction(send):
            return _Pending(publish_later, set())
        return _ready(self._is_live and _is_finished(send(key, record)))

    def source_unchanged(self, token: object) -> Any:
        return _ready(False)


class Sender:
    """One attempt's calls of `ctx.publish` and `ctx.source_unchanged`."""

    def __init__(
        self,
        store: Store,
        run: RunState,
        target: Target,
        input_key: str,
        state: AttemptState,
        call: Call,
    ):
        self._ledger = Ledger(store, run, target, state, input_key)
        self.counts, self.on_delivery = self._ledger.counts, self._ledger.on_delivery
        self._state, self._call = state, call
        self._async_sends: list[tuple[int, str]] = []  # The thread and the key of each.
        self._running_sends: set[Future[bool]] = set()  # Plain sends that are still in a thread.
        self._threads: asyncio.Semaphore | None = None
        call.threads = self._running_sends

    def publish(
        self, key: Any, record: Any, send: Callable[[Any, Any], Any], volatile: Collection[str]
    ) -> Any:
        call, is_async = partial(send, key, record), inspect.iscoroutinefunction(send)

        async def publish_later() -> bool:
            self._state.publisher()  # This raises if the handler has returned in the meantime.
            if (intent := self._ledger.prepare(key, record, volatile)) is None:
                return False
            return await (self._send_async if is_async else self._send_in_thread)(intent, call)

        if is_async or self._is_on_worker_loop():
            return _Pending(publish_later, self._state.unawaited)
        intent = self._ledger.prepare(key, record, volatile)
        return _ready(intent is not None and self._send_blocking(intent, call))

    def source_unchanged(self, token: object) -> Any:
        check = partial(self._ledger.source_unchanged, token)
        if self._is_on_worker_loop():
            return _Pending(partial(_call_in_executor, check), self._state.unawaited)
        return _ready(check())

    def _is_on_worker_loop(self) -> bool:
        task = self._call.task
        return task is not None and task.get_loop() is asyncio._get_running_loop()

    async def _send_async(self, intent: Publication, send: Callable[[], Any]) -> bool:
        self._async_sends.append(here := (threading.get_ident(), intent.key))
        try:
            pause = partial(asyncio.sleep, WAIT_SECONDS)
            return await _send_once(self._ledger, intent, send, _call_in_executor, pause)
        finally:
            self._async_sends.remove(here)

    async def _send_in_thread(self, intent: Publication, send: Callable[[], Any]) -> bool:
        """Run a plain send in a thread, which finishes and records it even after a cancellation."""
        self._threads = self._threads or asyncio.Semaphore(_MAX_THREADS)
        stop = threading.Event()
        async with self._threads:
            try:
                work = partial(self._send_blocking, intent, send, stop)
                self._running_sends.add(sending := in_thread(work))
                sending.add_done_callback(self._running_sends.discard)
                return await asyncio.wrap_future(sending)
            finally:
                stop.set()

    def _send_blocking(
        self, intent: Publication, send: Callable[[], Any], stop: threading.Event | None = None
    ) -> bool:
        async def pause() -> None:
            if (threading.get_ident(), intent.key) in self._async_sends:
                raise TypeError("a plain send would block the async send of this key; use one kind")
            time.sleep(WAIT_SECONDS)  # noqa: ASYNC251 - No event loop runs this coroutine.
            if stop and stop.is_set():
                raise asyncio.CancelledError

        sending = _send_once(self._ledger, intent, partial(_call_here, send), _call_here, pause)
        try:  # Nothing that it awaits ever suspends, so one step runs it to its end.
            sending.send(None)
        except StopIteration as finished:
            return bool(finished.value)
        raise AssertionError("a blocking send was suspended")


async def _send_once(
    ledger: Ledger,
    intent: Publication,
    send: Callable[[], Awaitable[object]],
    call: Callable[[Callable[[], object]], Awaitable[object]],
    pause: Callable[[], Awaitable[object]],
) -> bool:
    """Take the key, send, and record the outcome. `call` runs each step that uses the database."""
    decision, is_sent = "wait", False

    def begin() -> None:
        nonlocal decision
        decision = ledger.try_to_begin(intent)

    try:
        await call(begin)
        while decision == "wait":
            await pause()
            await call(begin)
        is_sent = decision == "send" and _is_finished(await send())
    finally:  # Record it even after a cancellation, or the key would stay taken.
        if decision == "send":
            await call(partial(ledger.end, intent, is_sent=is_sent))
    return is_sent


async def _call_here(function: Callable[[], T]) -> T:
    return function()


async def _call_in_executor(function: Callable[[], T]) -> T:
    """Run a function in a thread. A cancellation takes effect only when it has returned."""
    running = asyncio.ensure_future(asyncio.to_thread(function))
    try:
        return await asyncio.shield(running)
    finally:
        if not running.done():
            await asyncio.wait([running])


def _is_finished(result: object) -> bool:
    """Reject a send that has only been set up, which the ledger must not confirm."""
    if inspect.isawaitable(result) or inspect.isgenerator(result):
        getattr(result, "close", lambda: None)()
        raise TypeError(
            "send returned before doing its work; pass an `async def`, and await publish"
        )
    return True


class _Pending(Coroutine[Any, Any, bool]):
    """A call of the ledger that does nothing until it is awaited, and is `unawaited` until then."""

    _coroutine: Coroutine[Any, Any, bool] | None = None

    def __init__(self, work: Callable[[], Coroutine[Any, Any, bool]], unawaited: set[object]):
        self._work, self._unawaited = work, unawaited
        unawaited.add(self)

    def _start(self) -> Coroutine[Any, Any, bool]:
        self._unawaited.discard(self)
        self._coroutine = self._coroutine or self._work()
        return self._coroutine

    def __await__(self) -> Generator[Any, None, bool]:
        return self._start().__await__()

    def send(self, value: Any) -> Any:
        return self._start().send(value)

    def throw(self, *error: Any) -> Any:
        return self._start().throw(*error)

    def close(self) -> None:
        if self._coroutine:
            self._coroutine.close()

    def __bool__(self) -> bool:
        raise TypeError(NOT_AWAITED)


class _Ready(int, _Pending):
    """A bool that may also be awaited."""

    def __init__(self, result: bool):
        _Pending.__init__(self, partial(_call_here, lambda: result), set())

    def __repr__(self) -> str:
        return repr(bool(self))


def _ready(result: bool) -> int:
    """Return a bool that can also be awaited, if the caller is on an event loop of its own.

    Such a loop belongs to a test or to a plain handler, so blocking it holds up no other run.
    """
    return _Ready(result) if asyncio._get_running_loop() else result
