"""Turns SIGTERM and SIGINT into a graceful stop."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def calling_on_signal(stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` on SIGTERM or SIGINT within the block. This works only in the main thread."""
    is_main, owner = threading.current_thread() is threading.main_thread(), os.getpid()

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def handle(number: int, _: object) -> None:
        if os.getpid() == owner:
            stop()
        else:  # A child that a handler forked must still end when it is terminated.
            restore()
            signal.raise_signal(number)

    numbers = (signal.SIGTERM, signal.SIGINT) if is_main else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        restore()


class Interrupted(BaseException):
    """Raised in code that is still starting up when the worker is stopped."""


@contextmanager
def interrupting(is_stopping: Callable[[], bool]) -> Iterator[None]:
    """Raise Interrupted in the block if a signal stops the worker, in the main thread only."""
    previous: dict[int, Any] = {}
    is_inside = True

    def handle(number: int, frame: object) -> None:
        previous[number](number, frame)
        if is_inside and is_stopping():
            raise Interrupted

    try:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                if callable(signal.getsignal(number)):
                    previous[number] = signal.getsignal(number)
                    signal.signal(number, handle)
        if is_stopping():
            raise Interrupted
        yield
    finally:
        is_inside = False
        for changed, handler in previous.items():
            if signal.getsignal(changed) is handle:  # The block may have set a handler of its own.
                signal.signal(changed, handler)
