"""What an archive must store and return. To an archive, each part of a record is just JSON text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal, NamedTuple, Protocol, TypeAlias

from jobshape._records import Scope

# How much of a record to read. "entry" adds the input and the assignments' states to the run's own
# fields, "events" adds the events to those, and "all" also adds the results.
Detail: TypeAlias = Literal["run", "entry", "events", "all"]


class SavedAssignment(NamedTuple):
    """One assignment. Its result is separate, so that a listing need not read it."""

    state: str
    result: str | None
    has_ended: bool


class Update(NamedTuple):
    """The parts of one run's record that have changed."""

    handle: str
    scope: str
    created_at: datetime
    number: int  # Orders the runs that were created at the same time.
    stamp: int  # When the queue was read, in microseconds. A later stamp has newer parts.
    run: str
    has_ended: bool
    input: str | None  # None leaves the archived input as it is.
    assignments: Mapping[int, SavedAssignment]  # By position.
    events: Mapping[int, str]  # By sequence number.
    owner: str | None  # For a queue in memory, the process with which it will be lost.


class Saved(NamedTuple):
    """A run's record, with the parts that were asked for."""

    run: str
    input: str | None
    assignments: Sequence[SavedAssignment]
    events: Sequence[str]
    lost_at: datetime | None  # If the run is unfinished and its owner is gone, its last update.


class Backend(Protocol):
    """An archive. Threads share it, and it may raise ArchiveUnavailable or ArchiveRefused."""

    name: str  # The name of the archive's position in the feed, which `App.callbacks` lists.

    def write(self, updates: Sequence[Update]) -> None:
        """Store updates, which may be repeated or late. What has ended must stay ended."""

    def keep_alive(self, owner: str, seconds: int) -> None:
        """Record that an owner counts as alive for this long from now. 0 says that it is gone."""

    def read(self, handle: str, scope: Scope, detail: Detail) -> Saved | None:
        """Return a run's record, or None if the scope has no such run."""
