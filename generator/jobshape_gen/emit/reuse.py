"""Lets several emitters share work on one job, although each is a function of its own."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from jobshape_gen.description import JobDescription

T = TypeVar("T")


def once_per_job(function: Callable[[JobDescription], T]) -> Callable[[JobDescription], T]:
    """Remember a function's result for as long as its job's description exists."""
    results: dict[int, T] = {}  # A description cannot be hashed, since it holds JSON.

    @wraps(function)
    def remembering(job: JobDescription) -> T:
        if id(job) not in results:
            results[id(job)] = function(job)
            weakref.finalize(job, results.pop, id(job))
        return results[id(job)]

    return remembering
