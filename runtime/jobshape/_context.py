"""What a handler is given, and the ways in which it can end an attempt."""

from __future__ import annotations

import asyncio
import inspect
import math
import threading
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload
from uuid import UUID

from pydantic_core import to_json

from jobshape._records import Progress
from jobshape.model._wire import to_wire

if TYPE_CHECKING:
    from jobshape._worker.publisher import Publisher

K = TypeVar("K", bound=str | int | UUID)
R = TypeVar("R")
TargetT_co = TypeVar("TargetT_co", covariant=True)

MAX_RESULT_BYTES = 1024 * 1024
WAIT_SECONDS = 0.05  # Between tries at a key that another attempt is sending.
_AWAITED_SENDS: list[tuple[int, str]] = []  # Each by the thread of its loop, and its key.


@dataclass(frozen=True)
class Degraded:
    """Return it when the handler ran but the work did not happen. It is never retried."""

    reason: str


class GiveUp(Exception):
    """Raise it to fail every target that the run still owes, with no more attempts."""


class Cancelled(BaseException):
    """Stops a handler that was asked to stop. Like asyncio's, `except Exception` lets it by."""


class Context(Generic[TargetT_co]):
    """One attempt at one target."""

    def __init__(
        self, *, handle: str, target: TargetT_co, attempt: int, scope: str, dry_run: bool = False
    ):
        self.handle, self.attempt, self.scope, self.dry_run = handle, attempt, scope, dry_run
        self._publisher: Callable[[], Publisher] | None = None  # None in a test without a database.
        self._target = target
        self._cancelled, self._unawaited = False, 0
        self._progress: Progress | None = None
        self._result: Any = None

    @property
    def cancelled(self) -> bool:
        """True after a cancel, a timeout, a lost lease or the end of a shutdown's grace."""
        return self._cancelled

    @property
    def last_progress(self) -> Progress | None:
        return self._progress

    @property
    def result(self) -> Any:
        return self._result

    @property
    def target(self) -> TargetT_co:
        return self._target

    def raise_if_cancelled(self) -> None:
        """The way to stop early: a plain `return` would report the work as delivered."""
        if self.cancelled:
            raise Cancelled

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Cheap to call often, since the worker stores only the latest."""
        for number in (done, 0 if total is None else total):
            if (
                isinstance(number, bool)
                or not isinstance(number, int | float)
                or not math.isfinite(number)
            ):
                raise ValueError(f"progress takes finite numbers, not {number!r}")
        self._progress = Progress(done, total, None if message is None else str(message))

    def set_result(self, result: object) -> None:
        """Stored as JSON when the attempt ends."""
        wire, faults = to_wire(result)
        if faults:
            raise ValueError(faults[0].message.replace("Input", "The result", 1))
        if len(to_json(wire)) > MAX_RESULT_BYTES:
            raise ValueError(f"The result is past the limit of {MAX_RESULT_BYTES:,} bytes")
        self._result = wire

    @overload
    def publish(  # type: ignore[overload-overlap]
        self,
        key: K,
        record: R,
        send: Callable[[K, R], Awaitable[object]],
        volatile: Collection[str] = (),
    ) -> Coroutine[Any, Any, bool]: ...
    @overload
    def publish(
        self, key: K, record: R, send: Callable[[K, R], object], volatile: Collection[str] = ()
    ) -> bool: ...
    def publish(
        self, key: K, record: R, send: Callable[[K, R], Any], volatile: Collection[str] = ()
    ) -> bool | Coroutine[Any, Any, bool]:
        """Calls `send(key, record)` unless the ledger has it unchanged, and says whether it did.

        `send` must be idempotent by key. If it is an `async def`, await this call.
        """
        if inspect.iscoroutinefunction(send):
            self._unawaited += 1
            return self._publish_async(key, record, send, volatile)
        if self._publisher is None:
            return not self.dry_run and _finished(send(key, record))
        publisher, is_sent = self._publisher(), False
        intent = publisher.prepare(key, record, volatile)
        if intent is None:
            return False
        while (verdict := publisher.try_to_begin(intent)) == "wait":
            if (threading.get_ident(), intent.key) in _AWAITED_SENDS:
                raise TypeError("a plain send would block the async send of this key; use one kind")
            time.sleep(WAIT_SECONDS)
        if verdict == "skip":
            return False
        try:
            is_sent = _finished(send(key, record))
        finally:
            publisher.end(intent, is_sent=is_sent)
        return True

    async def _publish_async(
        self,
        key: K,
        record: R,
        send: Callable[[K, R], Awaitable[object]],
        volatile: Collection[str],
    ) -> bool:
        self._unawaited -= 1
        if self._publisher is None:
            return not self.dry_run and _finished(await send(key, record))
        publisher, is_sent = self._publisher(), False
        intent = publisher.prepare(key, record, volatile)
        if intent is None:
            return False
        beginning, here = None, (threading.get_ident(), intent.key)
        _AWAITED_SENDS.append(here)
        try:
            while True:  # Waiting for a key must take no thread, since its holder needs one.
                beginning = asyncio.ensure_future(asyncio.to_thread(publisher.try_to_begin, intent))
                if await asyncio.shield(beginning) != "wait":
                    break
                await asyncio.sleep(WAIT_SECONDS)
            if beginning.result() == "send":
                is_sent = _finished(await send(key, record))
        finally:  # Even if it is cancelled, or the key would stay taken.
            try:
                if beginning and await beginning == "send":
                    await asyncio.to_thread(publisher.end, intent, is_sent=is_sent)
            finally:
                _AWAITED_SENDS.remove(here)
        return is_sent

    def source_unchanged(self, token: object) -> bool:
        """Whether the last delivery of this input, target and version was given the same token."""
        return self._publisher is not None and self._publisher().source_unchanged(token)


def _finished(result: object) -> bool:
    """The ledger must not confirm a send that has only been set up."""
    if inspect.isawaitable(result) or inspect.isgenerator(result):
        getattr(result, "close", lambda: None)()
        raise TypeError(
            "send returned before doing its work; pass an `async def`, and await publish"
        )
    return True
