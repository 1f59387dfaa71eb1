"""Runs, events, listings and counts."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Unpack

from jobshape._app.base import Base
from jobshape._job import Job
from jobshape._records import (
    Callback,
    Entry,
    Event,
    News,
    Page,
    Run,
    RunEntry,
    Scope,
    Status,
    Summary,
)
from jobshape._store.db.database import Transaction
from jobshape._store.events import callbacks, feed
from jobshape._store.query import news, reads, summary
from jobshape._store.query.filters import (
    Condition,
    Filter,
    among,
    in_scope,
)
from jobshape._store.queue import control

if TYPE_CHECKING:
    from builtins import list as List  # App has a method of that name.


class Reading(Base):
    @property
    def jobs(self) -> dict[str, Job[Any, Any]]:
        """Each job that this process has imported, by name."""
        return dict(sorted(self._catalog.jobs.items()))

    def get(self, handle: str, *, scope: Scope = "", reveal: bool = False) -> Run | None:
        """Return a run with its assignments, or None if there is no such run.

        Args:
            handle: The run's handle, from `enqueue`.
            scope: The tenant that the run belongs to.
            reveal: Return the exact input and results, with their `writeOnly` values. Reasons,
                tracebacks and progress are stored redacted, and stay so.
        """
        which = among([handle], scope)
        return self._read(lambda t: reads.get_run(t, self._catalog, which, reveal=reveal))

    def events(self, handle: str, *, after: int = 0, scope: Scope = "") -> List[Event]:
        """In order, and only those whose sequence number is past `after`."""
        return self._read(lambda t: reads.get_events(t, among([handle], scope), after))

    def news(self, seen: Mapping[str, int], *, scope: Scope = "") -> dict[str, News]:
        """For many runs at once, by handle, what follows the sequence number that was last seen.

        A run that is not found is left out.
        """
        return self._read(lambda t: news.read(t, seen, in_scope(scope)))

    def wait(
        self, handle: str, timeout: float | timedelta | None = None, *, scope: Scope = ""
    ) -> Run | None:
        """The run once it has ended, or None if it is not found. Raises TimeoutError."""
        for pause in pauses_within(timeout):
            if self._has_ended(handle, scope) is not False:
                break
            time.sleep(pause)
        return self.get(handle, scope=scope)

    def _has_ended(self, handle: str, scope: Scope) -> bool | None:
        return self._read(lambda t: reads.has_ended(t, among([handle], scope)))

    def list(
        self,
        *,
        scope: Scope = "",
        after: str | None = None,
        limit: int = 100,
        **only: Unpack[Filter],
    ) -> Page[Entry]:
        """One entry for each assignment, newest run first."""
        which = self._matching(only, scope)
        return self._read(lambda t: reads.list_entries(t, self._catalog, which, after, limit))

    def counts(self, *, scope: Scope = "", **only: Unpack[Filter]) -> dict[Status, int]:
        """Of assignments."""
        which = self._matching(only, scope)
        return self._read(lambda transaction: reads.count(transaction, which))

    def runs(
        self,
        *,
        scope: Scope = "",
        after: str | None = None,
        limit: int = 100,
        **only: Unpack[Filter],
    ) -> Page[RunEntry]:
        """Each run that has a matching assignment, newest first."""
        which = self._matching_runs(only, scope)
        return self._read(lambda t: reads.list_runs(t, self._catalog, which, after, limit))

    def run_counts(self, *, scope: Scope = "", **only: Unpack[Filter]) -> dict[Status, int]:
        """Of the runs that `runs` would list, by their own status."""
        which = self._matching_runs(only, scope)
        return self._read(lambda transaction: reads.count_runs(transaction, which))

    def _matching_runs(self, only: Filter, scope: Scope) -> Condition:
        which = self._matching(only, scope)
        return which if only.get("status") is None else reads.of_some_assignment(which)

    def feed(self, *, after: str | None = None, limit: int = 100, scope: Scope = "") -> Page[Event]:
        """Events across runs. Its cursor always goes on, and never skips one."""
        return feed.read_page(self._prepare(), in_scope(scope), after, limit)

    def summary(self, *, scope: Scope = "") -> Summary:
        """Counts runs by job, version and status, and stranded ones by reason."""
        which = in_scope(scope, by_index=True)

        def summarise(transaction: Transaction) -> Summary:
            return summary.summarise(transaction, self._catalog, which)

        found = self._read(summarise)
        if any(each.is_unknown for each in found.stranded):
            self._read(self._setup.learn_revisions)
            return self._read(summarise)
        return found

    def paused(self) -> List[str]:
        return self._read(control.paused_jobs)

    def callbacks(self) -> List[Callback]:
        """All that the database knows, whichever process registered them."""
        return self._read(callbacks.describe)


def pauses_within(timeout: float | timedelta | None) -> Iterator[float]:
    """How long to sleep between polls. It raises TimeoutError instead of ending."""
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    deadline, pause = time.monotonic() + (float("inf") if seconds is None else seconds), 0.005
    while (left := deadline - time.monotonic()) > 0:
        pause = min(pause * 1.5, 0.25)
        yield min(pause, left)
    yield 0
    raise TimeoutError(f"the run did not end within {seconds:g} s")
