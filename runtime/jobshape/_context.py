"""What a handler is given, and the ways in which it can end an attempt."""

from __future__ import annotations

import math
import sys
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable, Mapping
from copy import copy, deepcopy
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    NoReturn,
    Protocol,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)
from uuid import UUID

from jobshape._job import InputT, Job, TargetT
from jobshape._records import Enqueued, Progress, Run, When
from jobshape._results import InvalidResult, checked_result
from jobshape.model import Result

K = TypeVar("K", bound=str | int | UUID)
R = TypeVar("R")
TargetT_co = TypeVar("TargetT_co", covariant=True)

NOT_AWAITED = (
    "a call was not awaited; in an async handler, write `await ctx.publish(...)` and "
    "`await ctx.source_unchanged(...)`"
)

if TYPE_CHECKING:

    class AwaitableBool(bool, Coroutine[Any, Any, bool]):  # type: ignore[misc]
        """A bool in a plain handler, and an awaitable of a bool in an async handler."""

else:
    AwaitableBool = bool


@dataclass(frozen=True)
class Degraded:
    """A handler's return value for "it ran, but the work did not happen". It is never retried.

    Attributes:
        reason: Why the work did not happen. It is stored as the assignment's reason.
    """

    reason: str


class GiveUp(Exception):
    """Raise this in a handler to fail the current and all remaining targets, with no retry."""


class Fail(Exception):
    """Raise this in a handler to fail the current target, with no retry. Other targets go on."""


class RetryAfter(Exception):
    """Raise this in a handler to try the target again later.

    Attributes:
        delay: How long to wait. The run's other targets wait too.
        counts: Whether this is a failed attempt, so that `max_attempts` limits the retries. By
            default it is not, and there is no limit. `retry_on` and the backoff never apply.
    """

    counts = False

    def __init__(self, delay: timedelta, *, counts: bool = False):
        if not isinstance(delay, timedelta):
            raise TypeError(f"RetryAfter takes a timedelta, not {delay!r}")
        super().__init__(delay)
        self.delay, self.counts = delay, counts


class ChildOptions(TypedDict, total=False):
    """The keyword options of `Context.enqueue`, which mean the same as in `App.enqueue`."""

    run_at: datetime | None
    debounce: timedelta | None
    priority: int
    after: str | Iterable[str] | None
    when: When
    expires_at: datetime | None


class Publisher(Protocol):
    """Does the work of the Context's methods of the same names."""

    def publish(self, key: Any, record: Any, send: Any, volatile: Collection[str]) -> Any: ...
    def source_unchanged(self, token: object) -> Any: ...


def _without_run(*_: object) -> NoReturn:
    raise RuntimeError("this Context belongs to no run; make one with jobshape.testing.context")


class Cancelled(BaseException):
    """Raised to stop a handler that was asked to stop. `except Exception` does not catch it."""


class AttemptState:
    """What a handler and its worker share. The worker never reads the Context itself.

    It holds only checked copies of the handler's values, which are always safe to store.
    """

    def __init__(self) -> None:
        self.cancelled = False
        self.progress: Progress | None = None
        self.result: Any = None
        self.lent_result: Any = None  # The copy that `ctx.result` gave out, which may be changed.
        self.result_schema: Result[Any] | None = None
        self.invalid_result: str | None = None  # Why the latest result was rejected.
        self.publisher: Callable[[], Publisher] = _without_run
        self.unawaited: set[object] = set()  # The calls of the ledger that have yet to start.
        self.predecessors: Callable[[], list[Run]] = list
        self.enqueue: Callable[[Job[Any, Any], Any, Any], list[Enqueued[Any]]] = _without_run

    def set_result(self, result: object) -> None:
        try:
            self.result = checked_result(result, self.result_schema)
        except InvalidResult as error:
            self.result, self.lent_result, self.invalid_result = None, None, str(error)
            raise
        self.lent_result = self.invalid_result = None

    def raise_if_cancelled(self) -> None:
        if self.cancelled:
            raise Cancelled


class Context(Generic[TargetT_co]):
    """What a handler is told about its attempt at one target, and how it reports back.

    Attributes:
        job: The job's name.
        handle: The run's handle.
        attempt: The number of this attempt at the target, counted from 1.
        scope: The tenant that the run belongs to.
        dry_run: Whether this is a schedule's dry run, in which `publish` sends nothing.
    """

    def __init__(
        self,
        *,
        handle: str,
        target: TargetT_co,
        attempt: int,
        scope: str,
        dry_run: bool = False,
        job: str = "",
    ):
        self.job = job
        self.handle, self.attempt, self.scope, self.dry_run = handle, attempt, scope, dry_run
        self.__target = target
        self.__state = AttemptState()

    @staticmethod
    def _state_of(context: Context[Any]) -> AttemptState:
        return context.__state

    @property
    def cancelled(self) -> bool:
        """True after a cancel, a timeout, a lost lease or the end of a shutdown's grace."""
        return self.__state.cancelled

    @property
    def last_progress(self) -> Progress | None:
        """The values last given to `progress`, or None."""
        return copy(self.__state.progress)

    @property
    def predecessors(self) -> list[Run]:
        """The runs that this one waited for, in the order of `after=`, with nothing redacted."""
        return self.__state.predecessors()

    @property
    def result(self) -> Any:
        """The value last given to `set_result`, as plain JSON values, or None."""
        state = self.__state
        if state.lent_result is None:
            state.lent_result = deepcopy(state.result)
        return state.lent_result

    @property
    def target(self) -> TargetT_co:
        """The target of this attempt, or None if the job has no targets."""
        return self.__target

    def raise_if_cancelled(self) -> None:
        """Stop the handler if `cancelled` is set. A plain `return` would count as delivered.

        Raises:
            Cancelled: The attempt was asked to stop.
        """
        self.__state.raise_if_cancelled()

    def enqueue(
        self,
        job: Job[InputT, TargetT],
        input: InputT | Mapping[str, Any],
        **options: Unpack[ChildOptions],
    ) -> list[Enqueued[TargetT]]:
        """Ask for a run in this attempt's scope. It is stored only if the attempt is delivered.

        The run never joins an existing one, and a dry run creates none. This call does not block
        an event loop, so an async handler does not await it.

        Args:
            job: The job, from the generated jobs.py.
            input: The job's model, or a mapping of its wire form.
            **options: `run_at`, `debounce`, `priority`, `after`, `when` and `expires_at`, as for
                `App.enqueue`. `after` may have handles from this attempt's earlier calls.

        Returns:
            One item for each distinct target, with the handle that the run will have.

        Raises:
            ValidationError: The input does not match the schema.
            LookupError: `after` has an unknown handle. In an async handler, the attempt fails with
                this error after the handler has returned.
        """
        return self.__state.enqueue(job, input, options)

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Report progress. The worker stores only the latest report, about five times a second.

        Args:
            done: How much of the work is done.
            total: How much there is in all, if that is known.
            message: A note to show. Past 1,000 characters, only its two ends are stored.

        Raises:
            ValueError: `done` or `total` is not a finite number.
        """
        self.__state.progress = Progress(
            _checked_number(done),
            None if total is None else _checked_number(total),
            None if message is None else str.__str__(str(message)),
        )

    def set_result(self, result: object) -> None:
        """Set the result, which is stored as JSON when the attempt ends.

        Args:
            result: A model or plain data. A later call replaces it.

        Raises:
            ValueError: The result has no JSON form, is larger than 1 MiB, or does not match the
                job's result schema. If the job has one, the target then fails without a retry.
        """
        self.__state.set_result(result)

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
    ) -> AwaitableBool: ...
    def publish(
        self, key: K, record: R, send: Callable[[K, R], Any], volatile: Collection[str] = ()
    ) -> Any:
        """Call `send(key, record)`, unless the ledger shows that this record was already sent.

        In an async handler, always await this call. A plain `send` then runs in a thread.

        Args:
            key: The record's stable identity.
            record: JSON values, dataclasses or Pydantic models, compared as canonical JSON.
            send: A plain or async function. It must be idempotent by key.
            volatile: Fields that do not count as a change, such as "meta.fetched_at".

        Returns:
            Whether `send` was called.

        Raises:
            Cancelled: The attempt was asked to stop.
            ValueError: The key or the record has no stable JSON form.
        """
        return self.__state.publisher().publish(key, record, send, volatile)

    def source_unchanged(self, token: object) -> AwaitableBool:
        """Return whether the last delivery of this input, target and version had the same token.

        In an async handler, always await this call. The token is saved only if the target is
        delivered, no send failed, the handler was not asked to stop, and this is no dry run. Any
        later send for the same input discards it.

        Args:
            token: What identifies the state of the source, such as an ETag. None never matches.
        """
        result: AwaitableBool = self.__state.publisher().source_unchanged(token)
        return result


def _checked_number(number: object) -> float:
    """Return a built-in int or float, since a subclass would run its own code in the worker."""
    if isinstance(number, float) and math.isfinite(plain := float.__float__(number)):
        return plain
    if isinstance(number, int) and not isinstance(number, bool):
        if abs(whole := int.__int__(number)) > sys.float_info.max:
            raise ValueError("progress takes finite numbers, not an integer too large for a float")
        return whole
    raise ValueError(f"progress takes finite numbers, not {number!r}")
