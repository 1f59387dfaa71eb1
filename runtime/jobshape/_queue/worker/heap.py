"""Keeps the garbage collector from scanning a worker's start-up objects again and again."""

from __future__ import annotations

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def frozen_heap() -> Iterator[None]:
    """Leave the objects that exist now, such as imported modules, out of collections in the block.

    This affects the whole process. So it does nothing in a worker that runs beside the main thread,
    or if the application has frozen objects itself.
    """
    if threading.current_thread() is not threading.main_thread() or gc.get_freeze_count():
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
