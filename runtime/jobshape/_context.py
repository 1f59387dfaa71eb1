"""What a handler is given, and the ways in which it can end an attempt."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic_core import to_json

from jobshape._records import Progress
from jobshape.model._wire import to_wire

TargetT_co = TypeVar("TargetT_co", covariant=True)

MAX_RESULT_BYTES = 1024 * 1024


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

    def __init__(self, *, handle: str, target: TargetT_co, attempt: int, scope: str):
        self.handle, self.attempt, self.scope = handle, attempt, scope
        self._target = target
        self._cancelled = False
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
            if not isinstance(number, int | float) or not math.isfinite(number):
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
