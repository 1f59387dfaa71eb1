"""Runs a function in a thread of its own."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

T = TypeVar("T")


def start_thread(name: str, function: Callable[[], T]) -> Future[T]:
    """Start a function in a new daemon thread, and return the future of its result or error.

    A shared executor would not do: slow or hung calls could take all of its threads.
    """
    future = Future[T]()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except BaseException as error:  # noqa: BLE001 - The future's reader raises it.
                future.set_exception(error)

    threading.Thread(target=run, name=name, daemon=True).start()
    return future


def in_thread(function: Callable[[], T]) -> Future[T]:
    """Start part of an attempt's work in a new thread, with the caller's context variables."""
    return start_thread("jobshape-attempt", partial(contextvars.copy_context().run, function))
