"""Times two things in turn, so that a busy machine slows both alike."""

import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

NO_SLOWER = 0.95  # The least ratio to an earlier rate. This leaves room for the noise between runs.


class Result(NamedTuple):
    name: str
    figures: str
    value: float
    limit: float | None
    unit: str = "x"
    is_floor: bool = False  # The value should be at least the limit, not at most.

    @property
    def is_met(self) -> bool:
        return self.limit is None or (
            self.value >= self.limit if self.is_floor else self.value <= self.limit
        )


def medians(*contenders: Callable[[], object], rounds: int) -> list[float]:
    """In seconds, after one round that is not counted."""
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(rounds + 1):
        for contender, taken in zip(contenders, times, strict=True):
            start = time.perf_counter()
            contender()
            taken.append(time.perf_counter() - start)
    return [statistics.median(taken[1:]) for taken in times]


def in_own_process(function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def reported_medians(*contenders: Callable[[], float], rounds: int) -> list[float]:
    """For those that time themselves."""
    taken = [[contender() for contender in contenders] for _ in range(rounds)]
    return [statistics.median(each) for each in zip(*taken, strict=True)]


def peak_megabytes() -> float:
    """Of this process. Unlike getrusage, it does not count the one that started it."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
