"""The limit on concurrent runs that a generated job declares."""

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
