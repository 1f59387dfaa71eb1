"""The handler's side of the ledger: calls `send`, without ever blocking the worker's event loop."""

from __future__ import annotations

import asyncio
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine, Generator
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar

from jobshape._threads import in_thread

T = TypeVar("T")

WAIT_SECONDS = 0.05  # Between tries at a key that another attempt is sending.
NOT_AWAITED = "ctx.publish was not awaited; in an async handler, write `await ctx.publish(...)`"
_MAX_THREADS = 16  # The most plain sends that one attempt can have in progress.

if TYPE_CHECKING:

    class AwaitableBool(bool, Coroutine[Any, Any, bool]):  # type: ignore[misc]
        """A bool in a plain handler, and an awaitable of a bool in an async handler."""

else:
    AwaitableBool = bool


class Ledger(Protocol):
    """The worker's side of publishing. Only `prepare` and `start_source_check` never block."""

    def prepare(self, key: object, record: object, volatile: Collection[str]) -> Any: ...
    def try_to_begin(self, intent: Any) -> Literal["send", "skip", "wait"]: ...
    def end(self, intent: Any, *, is_sent: bool) -> None: ...
    def source_unchanged(self, token: object) -> bool: ...
    def start_source_check(self, token: object) -> Callable[[bool], bool]: ...


class Publishing:
    """One attempt's calls of `ctx.publish` and `ctx.source_unchanged`."""

    def __init__(self) -> None:
        self.open_ledger: Callable[[], Ledger] | None = None  # None in a test without a database.
        self.is_on_worker_loop: Callable[[], bool] = bool
        self.unawaited: set[object] = set()
        self._async_sends: list[tuple[int, str]] = []  # The thread and the key of each.
        self.running_sends: set[Future[bool]] = set()  # Plain sends that are still in a thread.
        self._threads: asyncio.Semaphore | None = None

    def publish(
        self,
        key: Any,
        record: Any,
        send: Callable[[Any, Any], Any],
        volatile: Collection[str],
        *,
        dry_run: bool,
    ) -> Any:
        call, is_async = partial(send, key, record), inspect.iscoroutinefunction(send)

        def prepare() -> tuple[Ledger, Any]:
            assert self.open_ledger is not None
            ledger = self.open_ledger()
            return ledger, ledger.prepare(key, record, volatile)

        async def publish_later() -> bool:
            if self.open_ledger is None:
                return not dry_run and _is_finished(await call())
            ledger, intent = prepare()
            if intent is None:
                return False
            return await (self._send_async if is_async else self._send_in_thread)(
                ledger, intent, call
            )

        if is_async or self.is_on_worker_loop():
            self.unawaited.add(publish_later)
            return _Pending(publish_later, on_start=partial(self.unawaited.discard, publish_later))
        if self.open_ledger is None:
            return _ready(not dry_run and _is_finished(call()))
        ledger, intent = prepare()
        return _ready(intent is not None and self._send_blocking(ledger, intent, call))

    def source_unchanged(self, token: object) -> Any:
        if self.open_ledger is None or not self.is_on_worker_loop():
            return _ready(bool(self.open_ledger and self.open_ledger().source_unchanged(token)))
        return _SourceCheck(self.open_ledger().start_source_check(token))

    async def _send_async(self, ledger: Ledger, intent: Any, send: Callable[[], Any]) -> bool:
        self._async_sends.append(here := (threading.get_ident(), intent.key))
        try:
            pause = partial(asyncio.sleep, WAIT_SECONDS)
            return await _send_once(ledger, intent, send, _call_in_executor, pause)
        finally:
            self._async_sends.remove(here)

    async def _send_in_thread(self, ledger: Ledger, intent: Any, send: Callable[[], Any]) -> bool:
        """Run a plain send in a thread, which finishes and records it even after a cancellation."""
        self._threads = self._threads or asyncio.Semaphore(_MAX_THREADS)
        stop = threading.Event()
        async with self._threads:
            try:
                work = partial(self._send_blocking, ledger, intent, send, stop)
                self.running_sends.add(sending := in_thread(work))
                sending.add_done_callback(self.running_sends.discard)
                return await asyncio.wrap_future(sending)
            finally:
                stop.set()

    def _send_blocking(
        self,
        ledger: Ledger,
        intent: Any,
        send: Callable[[], Any],
        stop: threading.Event | None = None,
    ) -> bool:
        async def pause() -> None:
            if (threading.get_ident(), intent.key) in self._async_sends:
                raise TypeError("a plain send would block the async send of this key; use one kind")
            time.sleep(WAIT_SECONDS)  # noqa: ASYNC251 - No event loop runs this coroutine.
            if stop and stop.is_set():
                raise asyncio.CancelledError

        try:  # Nothing that it awaits ever suspends, so one step runs it to its end.
            _send_once(ledger, intent, partial(_call_here, send), _call_here, pause).send(None)
        except StopIteration as finished:
            return bool(finished.value)
        raise AssertionError("a blocking send was suspended")


async def _send_once(
    ledger: Ledger,
    intent: Any,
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


class _Awaitable(Coroutine[Any, Any, bool]):
    """A coroutine that is only created when it is awaited."""

    _coroutine: Coroutine[Any, Any, bool] | None = None

    def _create(self) -> Coroutine[Any, Any, bool]:
        return _call_here(partial(bool, self))

    def _start(self) -> Coroutine[Any, Any, bool]:
        self._coroutine = self._coroutine or self._create()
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


class _Pending(_Awaitable):
    """A call of `ctx.publish` that does nothing until it is awaited."""

    def __init__(self, work: Callable[[], Coroutine[Any, Any, bool]], on_start: Callable[[], None]):
        self._work, self._on_start = work, on_start

    def _create(self) -> Coroutine[Any, Any, bool]:
        self._on_start()
        return self._work()

    def __bool__(self) -> bool:
        raise TypeError(NOT_AWAITED)


class _SourceCheck(_Awaitable):
    """A read that has begun in a thread. Using it as a bool, without `await`, waits for it."""

    def __init__(self, wait: Callable[[bool], bool]):
        self._wait = wait

    async def _create(self) -> bool:
        return await asyncio.wrap_future(in_thread(partial(self._wait, True)))

    def __bool__(self) -> bool:
        return self._wait(False)

    def __eq__(self, other: object) -> bool:
        return bool(self) == other

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return repr(bool(self))


class _Ready(int, _Awaitable):
    """A bool that may also be awaited."""

    def __repr__(self) -> str:
        return repr(bool(self))


def _ready(result: bool) -> int:
    """Return a bool that can also be awaited, if the caller is on an event loop of its own.

    Such a loop belongs to a test or to a plain handler, so blocking it holds up no other run.
    """
    return _Ready(result) if asyncio._get_running_loop() else result
