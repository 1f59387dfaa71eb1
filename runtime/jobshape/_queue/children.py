"""Collects the runs that a handler asks for with `ctx.enqueue`, until its attempt ends."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

from jobshape._context import ChildOptions
from jobshape._job import Job
from jobshape._queue.rules.lifecycle import RunState
from jobshape._queue.rules.requests import EnqueueOptions, Request, child_request
from jobshape._records import Enqueued

Check = Callable[[Request, Collection[str]], None]
"""Checks a request against the database, given the handles of the attempt's other children."""


class Children:
    """One attempt's requests. A dry run's are validated and answered, and then dropped."""

    def __init__(self, parent: RunState):
        self._parent = parent
        self.requests: list[Request] = []
        self.handles: set[str] = set()

    def add(
        self, job: Job[Any, Any], input: Any, options: Mapping[str, Any], check: Check | None = None
    ) -> list[Enqueued[Any]]:
        """Validate a request and keep it. Return its assignments, as `App.enqueue` does."""
        if not isinstance(job, Job):
            raise TypeError(f"expected a job from the generated jobs.py, not {job!r}")
        if unknown := options.keys() - EnqueueOptions.__annotations__.keys():
            known = ", ".join(ChildOptions.__annotations__)
            raise TypeError(f"ctx.enqueue has no option {min(unknown)!r}; its options are {known}")
        request, [assignments] = child_request(job, [input], self._parent, **options)
        if check:
            check(request, self.handles)
        self.handles.update(each.handle for each in assignments)
        if assignments and not self._parent.dry_run:
            self.requests.append(request)
        return assignments
