"""The time and memory that hiding secrets takes, at a tenth of the limits and near them."""

import random
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jobshape._secrets.scrubber import Scrubber
from jobshape.model import WriteOnly
from pydantic import BaseModel

from benchmarks.measure import Result, in_own_process, peak_megabytes

SMALL, LARGE = 100_000, 1_000_000  # Characters.


class Input(BaseModel):
    secret: WriteOnly[Any]


def noise(size: int, seed: int = 0) -> str:
    return random.Random(seed).randbytes(size // 2).hex()


# Each takes a size, and gives the secret and the result that is searched for it.
CASES: dict[str, Callable[[int], tuple[Any, Any]]] = {
    "a large secret, a short text": lambda size: (noise(size), "done"),
    "a token, a large result": lambda size: (noise(40), noise(size, 1)),
    "a large secret, a large result": lambda size: (noise(size), noise(size, 1)),
    "many secrets, many values": lambda size: (
        [noise(4 + n % 20, n) for n in range(size // 100)],
        [noise(10, -n) for n in range(size // 13)],
    ),
    "repetitive text": lambda size: ("a" * size, "a" * size),
    "escapes": lambda size: (noise(size // 2) + "é\\", "%41\\n''x" * (size // 8)),
}


def measure(case: str, size: int) -> tuple[float, float]:
    """Return the processor's seconds, and the growth of peak memory in megabytes."""
    secret, result = CASES[case](size)
    model, before, began = Input(secret=secret), peak_megabytes(), time.process_time()
    Scrubber(model).data(result)
    return time.process_time() - began, peak_megabytes() - before


def run(folder: Path) -> Iterator[Result]:
    for case in CASES:
        (small, _), (large, megabytes) = (in_own_process(measure, case, n) for n in (SMALL, LARGE))
        figures = f"{small:.2f} s, then {large:.2f} s and {megabytes:.0f} MB"
        yield Result(f"Redacting 10x: {case}", figures, large / small, 20)
