"""Times two things in turn, so that a busy machine slows both alike."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple


class Result(NamedTuple):
    name: str
    figures: str
    value: float
    limit: float
    unit: str = "x"


def medians(*contenders: Callable[[], object], rounds: int) -> list[float]:
    """In seconds, after one round that is not counted."""
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(rounds + 1):
        for contender, taken in zip(contenders, times, strict=True):
            start = time.perf_counter()
            contender()
            taken.append(time.perf_counter() - start)
    return [statistics.median(taken[1:]) for taken in times]
