"""Lets several emitters share work on one description, although each is a function of its own."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from jobshape_gen.description import JobDescription, SharedDescription

D = TypeVar("D", JobDescription, SharedDescription)
T = TypeVar("T")


def once_per_description(function: Callable[[D], T]) -> Callable[[D], T]:
    """Remember a function's result for as long as the description that it was given exists."""
    results: dict[int, T] = {}  # A description cannot be hashed, since it holds JSON.

    @wraps(function)
    def remembering(description: D) -> T:
        if (key := id(description)) not in results:
            results[key] = function(description)
            weakref.finalize(description, results.pop, key)
        return results[key]

    return remembering
