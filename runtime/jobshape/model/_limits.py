"""The limits that a generated job declares on when its runs may start."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Concurrency:
    """A job's `x-job.concurrency`, which limits how many of its runs run at once in a scope.

    Attributes:
        by: The wire names of top-level properties. Runs with equal values share one limit, and
            with no names all the runs of the job in a scope do.
        limit: The most runs that run at once.
    """

    by: tuple[str, ...]
    limit: int


@dataclass(frozen=True, kw_only=True)
class Rate:
    """A job's `x-job.rate`, which limits how often its attempts start in a scope.

    Attributes:
        by: The wire names of top-level properties, as in `Concurrency`.
        limit: The most attempts that start in any one window.
        seconds: The length of the window.
    """

    by: tuple[str, ...]
    limit: int
    seconds: float
