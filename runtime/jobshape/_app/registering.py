"""Handlers, callbacks and upgrade steps."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any, Protocol, TypeVar, overload

from jobshape._app.base import Base
from jobshape._context import Context, Degraded
from jobshape._job import InputT, Job, TargetT
from jobshape._records import (
    Announcement,
    Notice,
)
from jobshape._registry import ANNOUNCEMENTS, Function, Handler, check_plain, check_policy
from jobshape._rules.lifecycle import Policy
from jobshape._rules.upgrading import Step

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


class Registering(Base):
    def handler(
        self,
        job: Job[InputT, TargetT],
        *,
        max_attempts: int = 3,  # For each target.
        max_run_failures: int | None = None,  # One failed attempt more fails all that is owed.
        max_crashes: int = 3,
        timeout: timedelta | None = None,  # Without one, a hung handler keeps its run for good.
        backoff: timedelta = timedelta(seconds=1),  # The first wait, which then doubles.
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
