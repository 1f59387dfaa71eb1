"""Each queue's side of the same measures. Every call has a process and a database of its own.

A drain is timed from the worker's start until it has stored its last outcome.
"""

import statistics
import threading
import time
from collections.abc import Callable

CONCURRENCY, BATCH = 100, 1000


def rate(number: int, work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return number / (time.perf_counter() - start)


def idle_latency(number: int, enqueue: Callable[[], object], started: threading.Event) -> float:
    """In milliseconds, for a worker in this process whose handler sets `started`."""
    taken = []
    for _ in range(number):
        time.sleep(0.03)
        started.clear()
        start = time.perf_counter()
        enqueue()
        assert started.wait(30)
        taken.append(time.perf_counter() - start)
    return 1000 * statistics.median(taken)
