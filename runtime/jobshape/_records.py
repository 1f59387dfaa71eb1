"""What the runtime tells its callers: plain, frozen values."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum
from typing import Any, Final, Generic, Literal, TypeAlias, TypeGuard, TypeVar

T = TypeVar("T")

Target: TypeAlias = str | int | None
Ending: TypeAlias = Literal["failed", "cancelled", "degraded", "delivered"]
Status: TypeAlias = Literal["pending", "running", Ending]
Announcement: TypeAlias = Literal["queued", Ending]
EventKind: TypeAlias = Literal[Announcement, "started", "retrying", "crashed", "released"]
Trigger: TypeAlias = Literal["api", "schedule", "manual", "backfill", "retry"]
Disposition: TypeAlias = Literal["queued", "appended", "covered"]


class AllScopes(Enum):
    ALL_SCOPES = "ALL_SCOPES"


ALL_SCOPES: Final = AllScopes.ALL_SCOPES
Scope: TypeAlias = str | AllScopes
MAX_SCOPE_LENGTH = 255


def is_scope(value: object) -> TypeGuard[Scope]:
    """Whether it is ALL_SCOPES, or text that both databases can hold as a scope."""
    if not isinstance(value, str):
        return value is ALL_SCOPES
    return len(value) <= MAX_SCOPE_LENGTH and not re.search("[\0\ud800-\udfff]", value)


@dataclass(frozen=True)
class Enqueued(Generic[T]):
    """The assignment that answers one requested target."""

    target: T
    handle: str
    disposition: Disposition


@dataclass(frozen=True)
class Progress:
    done: float
    total: float | None = None
    message: str | None = None


@dataclass(frozen=True)
class Attempt:
    number: int  # A try that crashed or was released leaves its number to the next.
    started_at: datetime
    ended_at: datetime | None = None
    outcome: EventKind | None = None  # The event that closed it.
    error: str | None = None
    traceback: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Assignment:
    target: Target
    status: Status
    reason: str | None  # Why it degraded or was cancelled, or its latest error.
    progress: Progress | None
    result: Any
    attempts: tuple[Attempt, ...]
    published: int  # Records that `ctx.publish` sent, over all attempts.
    unchanged: int
    withheld: int  # Those that a dry run would have sent.


@dataclass(frozen=True)
class Run:
    handle: str
    job: str
    version: int
    scope: str
    status: Status
    input: Any  # That version's model with secrets redacted; None if this process cannot read it.
    priority: int
    created_at: datetime
    run_at: datetime
    ended_at: datetime | None
    retry_of: str | None
    retried_as: str | None
    stranded: str | None  # Why its input cannot be upgraded.
    trigger: Trigger
    schedule: str | None
    overrode: str | None  # For a backfill, the reason for which its schedule was retired.
    dry_run: bool
    force_full: bool
    assignments: tuple[Assignment, ...]

    @property
    def published(self) -> int:
        return sum(each.published for each in self.assignments)

    @property
    def unchanged(self) -> int:
        return sum(each.unchanged for each in self.assignments)

    @property
    def withheld(self) -> int:
        return sum(each.withheld for each in self.assignments)


@dataclass(frozen=True)
class Entry:
    """One assignment in a listing."""

    handle: str
    job: str
    version: int
    scope: str
    target: Target
    status: Status
    input: Any  # As in Run.
    reason: str | None
    progress: Progress | None
    attempts: int
    created_at: datetime
    stranded: str | None


@dataclass(frozen=True)
class TargetState:
    """How one assignment stands, without its history."""

    target: Target
    status: Status
    reason: str | None
    progress: Progress | None
    attempts: int


@dataclass(frozen=True)
class RunEntry:
    """One run in a listing."""

    handle: str
    job: str
    version: int
    scope: str
    status: Status
    input: Any  # As in Run.
    created_at: datetime
    ended_at: datetime | None
    stranded: str | None
    targets: tuple[TargetState, ...]


@dataclass(frozen=True)
class Event:
    sequence: int
    handle: str
    job: str
    scope: str
    target: Target
    kind: EventKind
    at: datetime
    attempt: int | None  # None unless it opens or closes one.
    reason: str | None

    @property
    def error(self) -> str | None:
        return self.reason if self.kind in ("failed", "retrying", "crashed") else None


@dataclass(frozen=True)
class Notice(Event, Generic[T]):
    """An event as a callback gets it."""

    input: T  # In the present version, and not redacted. None if this process cannot read it.


@dataclass(frozen=True)
class News:
    """What someone who follows a run has yet to see."""

    events: tuple[Event, ...]
    more: bool  # Further events are stored already.
    running: TargetState | None
    ended: bool


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    cursor: str | None  # Pass it as `after` to go on. None at the end of a listing.

    def __iter__(self) -> Iterator[T]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)


@dataclass(frozen=True)
class Callback:
    """How far a callback is behind."""

    name: str
    waiting: int  # The events that it has yet to handle, without those that have failed.
    failures: tuple[tuple[Event, str], ...]  # The latest 100 failed events, with their errors.
    retrying: int  # The waiting events that are being retried, or wait behind one that is.
    failed: int  # The events that it gave up on, and that can be replayed.
    last_error: str | None  # The error on the newest event that is being retried.


@dataclass(frozen=True)
class Pruned:
    runs: int
    held_back: dict[str, int]  # Old runs that stay, by the callback that has yet to see them.


@dataclass(frozen=True)
class Migrated:
    created: tuple[str, ...]  # Jobs' tables.
    altered: tuple[str, ...]
    moved: int  # Rows in which a key left `_rest` for its new column.
    statements: tuple[str, ...] = field(repr=False)
    runtime: bool = False  # Whether jobshape's own tables were created or changed format.


@dataclass(frozen=True)
class Stranded:
    """The runs of one version that are stranded for one reason."""

    job: str
    version: int
    reason: str
    runs: int
    unfinished: int  # Of those runs.
    handle: str  # Of one of them.
    is_unknown: bool = False  # Only to this process, so the `stranded` filter does not find them.


@dataclass(frozen=True)
class Upgraded:
    moved: int
    left_for_later: int  # Held by a live worker, or changed meanwhile.
    stranded: tuple[Stranded, ...]


@dataclass(frozen=True)
class RunCount:
    job: str
    version: int
    status: Status
    runs: int
    due_since: datetime | None  # Of the pending run that has been due for longest.


@dataclass(frozen=True)
class Summary:
    at: datetime
    tallies: tuple[RunCount, ...]
    stranded: tuple[Stranded, ...]
    callbacks: tuple[Callback, ...]
    abandoned_threads: int  # Calls that live workers have given up on, and that are still running.


@dataclass(frozen=True)
class Tick:
    """One time that a schedule was due or was run by hand, for each run that answered."""

    due: datetime
    trigger: Trigger
    outcome: Literal["fired", "skipped", "error"]
    handle: str | None
    reason: str | None


@dataclass(frozen=True)
class Schedule:
    name: str
    job: str
    scope: str
    cadence: str
    retired: str | None
    paused: bool
    next_fire: datetime | None
    last_fire: datetime | None
    runs: dict[Status, int]  # Dry ones aside.
    skipped: int  # Ticks.
    errors: int  # Ticks whose input could not be made or stored.
    last_tick: Tick | None
