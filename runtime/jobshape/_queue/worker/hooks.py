"""Enters `around` and `lifespan` hooks, so that plain and async ones work with any handler."""

from __future__ import annotations

import asyncio
import contextvars
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    nullcontext,
)
from functools import partial
from inspect import isawaitable
from typing import TYPE_CHECKING, Any

from jobshape._log import log
from jobshape._queue.registry import Function, name_of
from jobshape._queue.worker.config import POLL_SECONDS
from jobshape._queue.worker.signals import Interrupted, interrupting

if TYPE_CHECKING:
    from jobshape._queue.store.connections.django.in_tests import Loan
    from jobshape._queue.worker.calls import Call, Caller
    from jobshape._queue.worker.django import DjangoCalls

_SECONDS_TO_CANCEL = 5  # How long a cancelled lifespan gets to clean up.


def django_calls(loan: Loan | None = None) -> DjangoCalls | None:
    """Return what looks after Django's connections, or None unless Django is set up by now."""
    registry = getattr(sys.modules.get("django.apps"), "apps", None)
    if registry is None or not registry.ready:
        return None
    from jobshape._queue.worker.django import DjangoCalls

    return DjangoCalls(loan)


def around_service_call(loan: Loan | None) -> AbstractContextManager[object]:
    """Return the context manager for a user's function that a service calls in its own thread."""
    django = django_calls(loan)
    return django.around_call(ends_thread=True) if django else nullcontext()


def _manager_of(hook: Function, *arguments: Any) -> Any:
    manager = hook(*arguments)
    if not isinstance(manager, AbstractContextManager | AbstractAsyncContextManager):
        kind = type(manager).__name__
        raise TypeError(f"the hook {name_of(hook)} returned {kind}, not a context manager")
    return manager


def _call_in_thread(
    function: Callable[[], Any],
    hooks: Sequence[Function],
    argument: Any,
    caller: Caller,
    call: Call,
) -> Any:
    """Call a plain function inside hooks. Return None if a hook suppresses its exception."""
    django = django_calls(caller.loan)
    with django.around_call() if django else nullcontext(), ExitStack() as stack:
        for hook in hooks:
            manager = _manager_of(hook, argument)
            if not isinstance(manager, AbstractContextManager):
                manager = _OnLoop(django.around_async_call(manager) if django else manager, caller)
            stack.enter_context(manager)
        result = function()
        if isawaitable(result):  # An async function behind a plain decorator.
            return caller.wait_for(call, partial(_call_on_loop, lambda: result, (), None, caller))
        return result
    return None


async def _call_on_loop(
    function: Callable[[], Any], hooks: Sequence[Function], argument: Any, caller: Caller
) -> Any:
    """Await an async function inside hooks. Return None if a hook suppresses its exception."""
    django = django_calls(caller.loan)
    async with django.around_async_call() if django else nullcontext(), AsyncExitStack() as stack:
        for hook in hooks:
            manager = _manager_of(hook, argument)
            if django and django.is_atomic(manager):  # It belongs in the thread of the ORM's calls.
                await stack.enter_async_context(django.in_orm_thread(manager))
            elif isinstance(manager, AbstractAsyncContextManager):
                await stack.enter_async_context(manager)
            else:
                stack.enter_context(manager)
        return await function()
    return None


def call_inside(
    hooks: Sequence[Function],
    argument: Any,
    caller: Caller,
    call: Call,
    function: Callable[[], Any],
) -> Any:
    """Call a user's function inside hooks, and inside Django's clean-up if Django is set up.

    For an async call, this returns an awaitable.
    """
    if not (hooks or django_calls()):
        return function()
    if call.is_async:
        return _call_on_loop(function, hooks, argument, caller)
    return _call_in_thread(function, hooks, argument, caller, call)


def enter_lifespans(
    stack: ExitStack, hooks: Sequence[Function], caller: Caller, is_stopping: Callable[[], bool]
) -> bool:
    """Enter each lifespan, and return False if the worker was stopped meanwhile.

    Async lifespans run on the same event loop as async handlers.
    """
    try:
        for hook in hooks:
            with interrupting(is_stopping):
                manager = _manager_of(hook)
                if not isinstance(manager, AbstractAsyncContextManager):
                    stack.enter_context(manager)
                    continue
            stack.enter_context(_OnLoop(manager, caller, is_stopping))
    except Interrupted:
        log.info("Stopped while a lifespan was starting")
        return False
    return True


class _OnLoop:
    """Lets a thread use an async context manager, which runs in one task on the worker's loop.

    The thread sees the context variables that the manager sets.
    """

    def __init__(
        self,
        manager: AbstractAsyncContextManager[Any],
        caller: Caller,
        is_stopping: Callable[[], bool] = bool,
    ):
        self._manager, self._caller, self._is_stopping = manager, caller, is_stopping
        self._entered: Future[contextvars.Context] = Future()
        self._block_ended: Future[BaseException | None] = Future()
        self._exited: Future[bool] = Future()  # Its result says whether to suppress the exception.
        self._tokens: list[contextvars.Token[Any]] = []

    async def _hold(self) -> None:
        is_suppressed = True
        try:
            async with self._manager:
                self._entered.set_result(contextvars.copy_context())
                if error := await asyncio.shield(asyncio.wrap_future(self._block_ended)):
                    raise error
                is_suppressed = False
        except BaseException as raised:  # noqa: BLE001 - The waiting thread raises it.
            (self._exited if self._entered.done() else self._entered).set_exception(raised)
        else:
            self._exited.set_result(is_suppressed)

    def __enter__(self) -> None:
        self._task = asyncio.run_coroutine_threadsafe(self._hold(), self._caller.loop())
        if not self._wait(self._entered, self._is_stopping):
            if self._is_stopping():
                self._task.cancel()
                wait([self._entered], _SECONDS_TO_CANCEL)
                raise Interrupted
            raise RuntimeError("the event loop does not respond, so an async hook cannot start")
        changed = self._entered.result().items()
        self._tokens = [each.set(value) for each, value in changed if _is_shared(each, value)]

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        for token in self._tokens:
            token.var.reset(token)
        self._block_ended.set_result(error)
        if self._wait(self._exited):
            return self._exited.result()
        log.warning("The event loop does not respond, so an async hook was left unfinished")
        return False

    def _wait(self, future: Future[Any], gives_up: Callable[[], bool] = bool) -> bool:
        while not wait([future], POLL_SECONDS).done:
            if gives_up() or self._caller.is_loop_lost():
                return False
        return True


def _is_shared(variable: contextvars.ContextVar[Any], value: object) -> bool:
    """Return whether the thread lacks a value, unless it only describes the hook's own task."""
    is_about_task = variable.name in ("thread_sensitive_context", "current_async_library_cvar")
    return not is_about_task and variable.get(None) is not value
