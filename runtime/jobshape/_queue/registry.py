"""The handlers, hooks and callbacks of one App."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any, get_args

from typing_extensions import Format

from jobshape._job import Job
from jobshape._queue.rules.lifecycle import Policy
from jobshape._records import Announcement

Function = Callable[..., Any]
Functions = Mapping[tuple[str, str | None], Function]
"""One callback's functions, by the event's kind and the job's name, or None for any job."""


ANNOUNCEMENTS: tuple[Announcement, ...] = get_args(Announcement)
# Python 3.14 would evaluate a signature's annotations, whose names may not exist at run time.
_UNEVALUATED: dict[str, Any] = (
    {"annotation_format": Format.STRING} if sys.version_info >= (3, 14) else {}
)


@dataclass(frozen=True)
class Handler:
    """A job's function, with its retry and timeout options."""

    job: Job[Any, Any]
    function: Function
    policy: Policy
    retry_on: tuple[type[BaseException], ...] = (BaseException,)

    @functools.cached_property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.function)


def name_of(function: Function) -> str:
    """Return a function's dotted path, which is the same in every process."""
    while isinstance(function, functools.partial):
        function = function.func
    named = function if hasattr(function, "__qualname__") else type(function)
    module = getattr(named, "__module__", None) or "builtins"
    if module == "__main__":  # The name must not depend on how the module was started.
        main = sys.modules[module]
        module = (
            main.__spec__.name if main.__spec__ else Path(getattr(main, "__file__", module)).stem
        )
    return f"{module}.{named.__qualname__}"


def _check_arguments(function: Function, *names: str) -> None:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{name_of(function)} is a generator, so calling it would run nothing")
    _check_signature(function, names)


def _check_signature(function: Function, names: tuple[str, ...]) -> None:
    try:
        signature = inspect.signature(function, follow_wrapped=False, **_UNEVALUATED)
    except ValueError:  # Some built-in functions have none.
        return
    try:
        signature.bind(*names)
    except TypeError:
        raise TypeError(f"{name_of(function)} should take ({', '.join(names)})") from None


def check_plain(function: Function, argument: str) -> None:
    """Raise TypeError unless the function is synchronous and takes one argument."""
    _check_arguments(function, argument)
    if inspect.iscoroutinefunction(function):
        raise TypeError(f"{name_of(function)} is async; write a plain function of the {argument}")


def as_hook(function: Function, *names: str) -> Function:
    """Return a function that gives a hook's context manager. A bare generator is made into one."""
    if inspect.iscoroutinefunction(function):
        raise TypeError(f"{name_of(function)} should yield once, or return a context manager")
    if inspect.isgeneratorfunction(function):
        function = contextmanager(function)
    elif inspect.isasyncgenfunction(function):
        function = asynccontextmanager(function)
    # Only contextlib's wrappers are known to pass their arguments on unchanged.
    is_wrapper = getattr(function, "__globals__", {}).get("__name__") == "contextlib"
    _check_signature(vars(function)["__wrapped__"] if is_wrapper else function, names)
    return function


def check_policy(policy: Policy) -> None:
    minimums = {"max_attempts": 1, "max_crashes": 1, "max_run_failures": 0, "max_running": 1}
    for name, least in minimums.items():
        value = getattr(policy, name)
        is_unset = value is None and name in ("max_run_failures", "max_running")
        if not (is_unset or (isinstance(value, int) and least <= value < 2**31)):
            raise ValueError(f"{name} should be an integer of at least {least}")
    for name in ("backoff", "max_backoff", "timeout"):
        value = getattr(policy, name)
        is_unset = name == "timeout" and value is None
        if not (is_unset or (isinstance(value, timedelta) and value >= timedelta(0))):
            raise ValueError(f"{name} should be a timedelta that is not negative")


def exception_types(retry_on: object) -> tuple[type[BaseException], ...]:
    """Return the `retry_on` option as a tuple. None stands for every exception."""
    given = BaseException if retry_on is None else retry_on
    types = tuple(given) if isinstance(given, Iterable) else (given,)
    if not all(isinstance(each, type) and issubclass(each, BaseException) for each in types):
        raise TypeError(f"retry_on should be an exception class or several, not {retry_on!r}")
    return types


class Registry:
    """Holds what an App has registered, and rejects conflicting registrations."""

    def __init__(self) -> None:
        self.handlers: dict[str, Handler] = {}
        # The hooks as they were given, each with a function that returns its context manager.
        self.around: dict[Function, Function] = {}
        self.lifespans: dict[Function, Function] = {}
        # Each callback's functions, by the callback's name.
        self.callbacks: dict[str, dict[tuple[str, str | None], Function]] = {}
        self.callback_paths: dict[str, set[str]] = {}  # The dotted paths of those functions.

    def add_handler(self, handler: Handler) -> None:
        _check_arguments(handler.function, "input", "ctx")
        first = self.handlers.setdefault(handler.job.name, handler)
        if first.function != handler.function:
            raise ValueError(f"{handler.job.name} already has a handler, {name_of(first.function)}")
        if replace(first, job=handler.job) != handler or first.job.version != handler.job.version:
            raise ValueError(
                f"{handler.job.name}'s handler is already registered with other options"
            )

    def add_callback(
        self, kind: str, job: str | None, name: str | None, function: Function
    ) -> None:
        _check_arguments(function, "event")
        name = name or name_of(function)
        if self.callbacks.setdefault(name, {}).setdefault((kind, job), function) != function:
            raise ValueError(
                f"another {kind} callback is called {name}; give one a name= of its own"
            )
        self.callback_paths.setdefault(name, set()).add(name_of(function))

    def wants(self) -> dict[str, frozenset[tuple[str, str | None]]]:
        """Return the event kinds and jobs that each callback receives, by the callback's name."""
        return {name: frozenset(functions) for name, functions in self.callbacks.items()}

    def handlers_for(self, names: Iterable[str] | None) -> list[Handler]:
        """Return the named jobs' handlers, or all for None."""
        names = list(self.handlers if names is None else names)
        if unknown := [name for name in names if name not in self.handlers]:
            known = ", ".join(self.handlers) or "no job"
            raise ValueError(f"{unknown[0]} has no handler; this App has one for {known}")
        return [self.handlers[name] for name in names]
