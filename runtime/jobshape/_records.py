"""The plain, frozen records that the runtime returns to its callers."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from enum import Enum
from typing import Any, Final, Generic, Literal, TypeAlias, TypeGuard

from typing_extensions import TypeVar

T = TypeVar("T")
InputT_co = TypeVar("InputT_co", covariant=True, default=Any)
ResultT_co = TypeVar("ResultT_co", covariant=True, default=Any)

Target: TypeAlias = str | int | None
Ending: TypeAlias = Literal["failed", "cancelled", "degraded", "delivered"]
Status: TypeAlias = Literal["pending", "running", Ending]
Announcement: TypeAlias = Literal["queued", Ending]
EventKind: TypeAlias = Literal[
    Announcement, "started", "retrying", "crashed", "released", "cancelling"
]
Trigger: TypeAlias = Literal["api", "schedule", "manual", "backfill", "retry"]
When: TypeAlias = Literal["delivered", "failed", "ended"]
Disposition: TypeAlias = Literal["queued", "appended", "covered"]
Waiting: TypeAlias = Literal[
    "paused", "delayed", "limit", "rate", "predecessors", "no worker", "stranded"
]


class AllScopes(Enum):
    """The type of ALL_SCOPES, which selects the runs of every tenant."""

    ALL_SCOPES = "ALL_SCOPES"


ALL_SCOPES: Final = AllScopes.ALL_SCOPES
Scope: TypeAlias = str | AllScopes
MAX_SCOPE_LENGTH = 255
FINISHED_REMEDY = (
    "Workers do not try finished runs again, so their reason may be out of date. "
    "Run `jobshape upgrade` to try them with the present code, or prune them."
)


class Remove(Enum):
    """The type of REMOVE, which takes a field out of the input in `App.retry(changes=...)`."""

    REMOVE = "REMOVE"


REMOVE: Final = Remove.REMOVE


def is_scope(value: object) -> TypeGuard[Scope]:
    """Return whether a value is ALL_SCOPES, or text that can be stored as a scope.

    Args:
        value: Any value. A scope has at most 255 characters, and no U+0000 or lone surrogate.
    """
    if not isinstance(value, str):
        return value is ALL_SCOPES
    return len(value) <= MAX_SCOPE_LENGTH and not re.search("[\0\ud800-\udfff]", value)


@dataclass(frozen=True)
class Enqueued(Generic[T]):
    """Where one requested target will be done.

    Attributes:
        target: The target, or None if the job has no targets.
        handle: The run that will do it.
        disposition: "queued" in a new run, "appended" to an existing run, or "covered" by a run
            that already had it.
    """

    target: T
    handle: str
    disposition: Disposition


@dataclass(frozen=True)
class Progress:
    """What a handler last reported with `ctx.progress`: `done` out of `total`, and a note."""

    done: float
    total: float | None = None
    message: str | None = None


@dataclass(frozen=True)
class Attempt:
    """One call of a handler for one target.

    Attributes:
        number: The attempt's number, from 1. One that crashed or was released shares it with the
            next.
        started_at: When a worker claimed the attempt.
        ended_at: When it ended, or None while it runs.
        outcome: The kind of the event that ended it.
        error: The summary of its error, with secrets redacted.
        traceback: The traceback of its error, with secrets redacted.
        host: The name of the machine that its worker ran on, or None if that was not recorded.
        pid: The process id of its worker, or None if that was not recorded.
    """

    number: int
    started_at: datetime
    ended_at: datetime | None = None
    outcome: EventKind | None = None
    error: str | None = None
    traceback: str | None = field(default=None, repr=False)
    host: str | None = field(default=None, repr=False)
    pid: int | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Assignment(Generic[ResultT_co]):
    """One target of one run, with its history.

    Attributes:
        target: The target, or None if the job has no targets.
        status: "pending", "running" or the assignment's ending.
        reason: Why it degraded or was cancelled, or else its latest error.
        progress: The latest progress that was stored.
        result: The handler's result, or None. If it matches the job's result schema, it has the
            generated type. Otherwise it is plain JSON values.
        attempts: Each attempt, oldest first.
        published: How many records `ctx.publish` sent, over all attempts.
        unchanged: How many records `ctx.publish` skipped, because they were already sent.
        withheld: How many records a dry run would have sent.
    """

    target: Target
    status: Status
    reason: str | None
    progress: Progress | None
    result: ResultT_co
    attempts: tuple[Attempt, ...]
    published: int
    unchanged: int
    withheld: int


@dataclass(frozen=True)
class Run(Generic[InputT_co, ResultT_co]):
    """One stored input of a job, and the state of each of its targets.

    Attributes:
        handle: The run's identifier.
        job: The job's name.
        version: The version in which the input is stored.
        scope: The tenant that the run belongs to.
        status: "pending", "running", or the worst ending among its assignments.
        input: That version's model with secrets redacted, or None if this process cannot read it.
        priority: Higher starts first.
        created_at: When the run was enqueued.
        run_at: The earliest time for its next attempt.
        ended_at: When its last target ended, or None.
        retry_of: The handle of the run that this one retries.
        retried_as: The handle of the run that retries this one.
        stranded: Why its input cannot be upgraded, or None.
        trigger: What made the run.
        schedule: The name of the schedule that made it, or whose run it continues.
        overrode: For a backfill, the reason why its schedule was retired.
        dry_run: Whether `ctx.publish` sends nothing.
        force_full: Whether `ctx.publish` ignores the ledger.
        assignments: One for each target, in the order in which they run.
        after: The handles of its predecessors. If it waits for one's retry, that is listed instead.
        when: How its predecessors must end, or None if it was enqueued without `after`.
        waiting_for: How many predecessors it still waits for.
        expires_at: When it is cancelled if it has not started, or None.
        waiting: Why a pending run does not start, or None if it is simply in line for a free slot.
        held_by: If it waits for a limit, the handles of up to ten runs that use that limit up.
            Runs outside the caller's scope are left out.
        cancelling: Whether it was cancelled, and its running target has yet to stop.
        dismissed: Whether someone has marked its ending as dealt with.
        can_retry: Whether `App.retry` can make a new run of it, with the same input.
        archived: Whether the record came from the archive, since the queue does not have the run.
        interrupted: Whether the run was unfinished when its queue in memory was lost. Its status is
            then "failed".
    """

    handle: str
    job: str
    version: int
    scope: str
    status: Status
    input: InputT_co
    priority: int
    created_at: datetime
    run_at: datetime
    ended_at: datetime | None
    retry_of: str | None
    retried_as: str | None
    stranded: str | None
    trigger: Trigger
    schedule: str | None
    overrode: str | None
    dry_run: bool
    force_full: bool
    assignments: tuple[Assignment[ResultT_co], ...]
    after: tuple[str, ...] = field(default=(), kw_only=True)
    when: When | None = field(default=None, kw_only=True)
    waiting_for: int = field(default=0, kw_only=True)
    expires_at: datetime | None = field(default=None, kw_only=True)
    waiting: Waiting | None = field(default=None, compare=False, kw_only=True)
    held_by: tuple[str, ...] = field(default=(), compare=False, kw_only=True)
    cancelling: bool = field(default=False, kw_only=True)
    dismissed: bool = field(default=False, kw_only=True)
    can_retry: bool = field(default=False, compare=False, kw_only=True)
    archived: bool = field(default=False, compare=False, kw_only=True)
    interrupted: bool = field(default=False, kw_only=True)

    @property
    def published(self) -> int:
        """How many records the run sent, over all its targets."""
        return sum(each.published for each in self.assignments)

    @property
    def unchanged(self) -> int:
        """How many records the run skipped as already sent, over all its targets."""
        return sum(each.unchanged for each in self.assignments)

    @property
    def withheld(self) -> int:
        """How many records a dry run would have sent, over all its targets."""
        return sum(each.withheld for each in self.assignments)


@dataclass(frozen=True)
class Entry:
    """One assignment in `App.list`.

    The fields are as in Run and Assignment, but `attempts` is a count and `after` has only the
    first ten predecessors.
    """

    handle: str
    job: str
    version: int
    scope: str
    target: Target
    status: Status
    input: Any
    reason: str | None
    progress: Progress | None
    attempts: int
    created_at: datetime
    stranded: str | None
    after: tuple[str, ...] = field(default=(), kw_only=True)
    when: When | None = field(default=None, kw_only=True)
    waiting_for: int = field(default=0, kw_only=True)
    expires_at: datetime | None = field(default=None, kw_only=True)
    waiting: Waiting | None = field(default=None, compare=False, kw_only=True)
    dismissed: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class TargetState:
    """An assignment without its history. The fields are as in Assignment; `attempts` is a count."""

    target: Target
    status: Status
    reason: str | None
    progress: Progress | None
    attempts: int


@dataclass(frozen=True)
class RunEntry:
    """One run in `App.runs`.

    The fields are as in Run, but `targets` has each target's state and `after` has only the first
    ten predecessors.
    """

    handle: str
    job: str
    version: int
    scope: str
    status: Status
    input: Any
    created_at: datetime
    ended_at: datetime | None
    stranded: str | None
    targets: tuple[TargetState, ...]
    after: tuple[str, ...] = field(default=(), kw_only=True)
    when: When | None = field(default=None, kw_only=True)
    waiting_for: int = field(default=0, kw_only=True)
    expires_at: datetime | None = field(default=None, kw_only=True)
    waiting: Waiting | None = field(default=None, compare=False, kw_only=True)
    cancelling: bool = field(default=False, kw_only=True)
    dismissed: bool = field(default=False, kw_only=True)
    retried_as: str | None = field(default=None, kw_only=True)
    dry_run: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class Event:
    """One change to one assignment.

    Attributes:
        sequence: A number that rises with each event of a run.
        handle: The run's handle.
        job: The job's name.
        scope: The tenant that the run belongs to.
        target: The assignment's target.
        kind: What happened.
        at: When it happened, by the database's clock.
        attempt: The number of the attempt that the event starts or ends, or None.
        reason: The error, or why the assignment degraded or was cancelled.
    """

    sequence: int
    handle: str
    job: str
    scope: str
    target: Target
    kind: EventKind
    at: datetime
    attempt: int | None
    reason: str | None

    @property
    def error(self) -> str | None:
        """The reason if this event is a failure, a retry or a crash, and otherwise None."""
        return self.reason if self.kind in ("failed", "retrying", "crashed") else None


@dataclass(frozen=True)
class Notice(Event, Generic[T]):
    """An event as a callback receives it.

    Attributes:
        input: The run's input in the current version, not redacted. It is None if this process
            cannot read it.
    """

    input: T


@dataclass(frozen=True)
class News:
    """What has happened to a run since its follower last looked.

    Attributes:
        events: The next events, in order.
        more: Whether further events are already stored.
        running: The target that is running now, if one is.
        ended: Whether the run has ended.
        run_at: The earliest time for its next attempt, which can change without an event.
        waiting: Why a pending run does not start, which can also change without an event.
    """

    events: tuple[Event, ...]
    more: bool
    running: TargetState | None
    ended: bool
    run_at: datetime | None = field(default=None, compare=False, kw_only=True)
    waiting: Waiting | None = field(default=None, compare=False, kw_only=True)


@dataclass(frozen=True)
class Page(Generic[T]):
    """One page of a listing, which you can iterate over.

    Attributes:
        items: The page's records.
        cursor: The value to pass as `after` for the next page, or None at the end of a listing.
    """

    items: list[T]
    cursor: str | None

    def __iter__(self) -> Iterator[T]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)


@dataclass(frozen=True)
class Callback:
    """How far a callback is behind the feed.

    Attributes:
        name: The callback's name.
        waiting: How many events it has yet to try. Each event is waiting, retrying or failed.
        failures: The latest 100 failed events, newest first, each with its error.
        retrying: How many events it has failed on, and will try again.
        failed: How many events were given up on, and can be replayed.
        last_error: The error of the latest retry, or with none retrying, of the newest failure.
        next_try: When the first of the retrying events is due, or None if there is none.
    """

    name: str
    waiting: int
    failures: tuple[tuple[Event, str], ...]
    retrying: int
    failed: int
    last_error: str | None
    next_try: datetime | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Pruned:
    """The result of `App.prune`.

    Attributes:
        runs: How many runs were deleted.
        held_back: How many old runs were kept, by the callback that has yet to handle them.
    """

    runs: int
    held_back: dict[str, int]


@dataclass(frozen=True)
class Migrated:
    """The result of `App.migrate`.

    Attributes:
        created: The names of the jobs' tables that were created.
        altered: The names of the jobs' tables that were changed.
        moved: The number of rows in which a key moved from `_rest` to its new column.
        statements: The SQL that was run, or would be in a dry run.
        runtime: Whether jobshape's own tables were created or changed format.
    """

    created: tuple[str, ...]
    altered: tuple[str, ...]
    moved: int
    statements: tuple[str, ...] = field(repr=False)
    runtime: bool = False


@dataclass(frozen=True)
class Stranded:
    """The runs of one version that are stranded for one reason.

    Attributes:
        job: The job's name.
        version: The version in which their inputs are stored.
        reason: Why they cannot be upgraded or read.
        runs: How many such runs there are.
        unfinished: How many of them have not ended.
        handle: The handle of one of them, as an example.
        is_unknown: Whether this process merely lacks their revision.
    """

    job: str
    version: int
    reason: str
    runs: int
    unfinished: int
    handle: str
    is_unknown: bool = False

    @property
    def remedy(self) -> str | None:
        """What to do about the group's finished runs, or None if the reason says enough."""
        return None if self.is_unknown or self.unfinished == self.runs else FINISHED_REMEDY


@dataclass(frozen=True)
class FailureGroup:
    """The failed targets of one job that have the same error.

    Their errors may differ in ids, times, quoted data and values of their own input or target, but
    not in a code such as an HTTP status or an errno.

    Attributes:
        job: The job's name.
        error: What all their errors say, with "…" where they differ, and with secrets redacted.
        key: The value of the `error` filter that selects this group.
        runs: How many runs have such a target.
        targets: How many such targets there are.
        last_at: When the latest of those runs ended, or was created if it has not ended.
        handle: The handle of that run.
    """

    job: str
    error: str
    key: str
    runs: int
    targets: int
    last_at: datetime
    handle: str


@dataclass(frozen=True)
class WorkerInfo:
    """A live worker, as `App.workers` returns it.

    Attributes:
        id: The identifier of the worker's lease.
        host: The name of the machine that it runs on.
        pid: Its process id.
        jobs: The names of the jobs whose handlers it has.
        slots: How many attempts it may run at once, or None if Celery decides that.
        running: How many attempts it is running, in all scopes.
        abandoned_threads: How many calls it has given up on that are still running.
        started_at: When it took its lease.
        renewed_at: When it last renewed its lease.
    """

    id: str
    host: str
    pid: int
    jobs: tuple[str, ...]
    slots: int | None
    running: int
    abandoned_threads: int
    started_at: datetime
    renewed_at: datetime


@dataclass(frozen=True)
class Upgraded:
    """The result of `App.upgrade_stored`.

    Attributes:
        moved: How many inputs were moved to their job's current version.
        left_for_later: How many runs were skipped, since a worker held them or they had changed.
        stranded: The runs that could not be moved, grouped by reason.
    """

    moved: int
    left_for_later: int
    stranded: tuple[Stranded, ...]


@dataclass(frozen=True)
class RunCount:
    """The number of `runs` that have one `job`, `version` and `status`.

    `due_since` is when the longest-waiting pending run became due, or None if none is due.
    `without_worker` counts the pending runs that no live worker has a handler for, or can read.
    """

    job: str
    version: int
    status: Status
    runs: int
    due_since: datetime | None
    without_worker: int = field(default=0, kw_only=True)


@dataclass(frozen=True)
class Summary:
    """The state of the queue, as `App.summary` returns it.

    Attributes:
        at: The database's time when the summary was made.
        tallies: The number of runs by job, version and status.
        stranded: The stranded runs, grouped by reason.
        callbacks: How far each callback is behind.
        abandoned_threads: How many calls live workers have given up on that are still running.
    """

    at: datetime
    tallies: tuple[RunCount, ...]
    stranded: tuple[Stranded, ...]
    callbacks: tuple[Callback, ...]
    abandoned_threads: int


@dataclass(frozen=True)
class Tick:
    """One time that a schedule was due or was run by hand. A tick with several runs has one each.

    Attributes:
        due: When the schedule was due.
        trigger: What caused the tick.
        outcome: Whether a run was enqueued, the tick was skipped, or its input had an error.
        handle: The handle of the run, if there is one.
        reason: Why there is no run.
    """

    due: datetime
    trigger: Trigger
    outcome: Literal["fired", "skipped", "error"]
    handle: str | None
    reason: str | None


@dataclass(frozen=True)
class Schedule:
    """A schedule and its state, as `App.schedules` returns it.

    Attributes:
        name: The schedule's name.
        job: The name of the job that it enqueues.
        scope: The tenant that its runs belong to.
        cadence: When it is due, as text.
        retired: The reason why it is retired, or None.
        paused: Whether it is paused.
        next_fire: When it fires next, or None if it will not.
        last_fire: When it last enqueued a run.
        runs: The number of its runs by status, without dry runs.
        skipped: How many ticks were skipped because an earlier run was unfinished.
        errors: How many ticks had an input that could not be made or stored.
        last_tick: The most recent tick.
        timezone: The schedule's own time zone. Use `next_fire.astimezone(timezone)` to show a time.
        last_handle: The handle of its latest run that is still stored, without dry runs.
        last_status: The status of that run.
        last_created_at: When that run was enqueued. For a retry, that is not `last_fire`.
    """

    name: str
    job: str
    scope: str
    cadence: str
    retired: str | None
    paused: bool
    next_fire: datetime | None
    last_fire: datetime | None
    runs: dict[Status, int]
    skipped: int
    errors: int
    last_tick: Tick | None
    timezone: tzinfo = field(default=UTC, kw_only=True)
    last_handle: str | None = field(default=None, kw_only=True)
    last_status: Status | None = field(default=None, kw_only=True)
    last_created_at: datetime | None = field(default=None, kw_only=True)
