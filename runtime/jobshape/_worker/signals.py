"""Turns SIGTERM and SIGINT into a graceful stop."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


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
