"""Moves a run from one state to the next, and makes the events that record each move."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal, NamedTuple, get_args

from jobshape._records import Ending, EventKind, Status, Trigger, When

ENDINGS: tuple[Ending, ...] = get_args(Ending)  # Worst first. A run's status is its worst ending.

LONGEST_DELAY = timedelta(days=36_500)  # Anything longer could pass the last representable date.


class Origin(NamedTuple):
    """Who asked for a run, and how. These are also fields of RunState."""

    trigger: Trigger = "api"
    schedule: str | None = None
    overrode: str | None = None  # For a backfill, the reason why its schedule was retired.
    dry_run: bool = False
    force_full: bool = False

    @property
    def may_coalesce(self) -> bool:
        return not (self.dry_run or self.force_full or self.overrode is not None)


class RunState(NamedTuple):
    """A run's row. Targets run in order: those before `position` have ended."""

    handle: str
    job: str
    version: int
    digest: str  # The revision that wrote the input. Only workers that know it may claim the run.
    scope: str
    created_at: datetime
    run_at: datetime
    priority: int = 0
    size: int = 0
    match_key: str | None = None  # Set for as long as a request can join the run.
    retry_of: str | None = None
    retried_as: str | None = None
    status: Status = "pending"
    position: int = 0
    worker: str | None = None
    claims: int = 0  # Counts the claims. Only the latest claim's outcome is accepted.
    failures: int = 0  # The failed attempts at the current target.
    run_failures: int = 0
    crashes: int = 0  # The workers lost since a handler last returned.
    isolations: int = 0  # How often the run has been started alone since a handler last returned.
    max_crashes: int = 0  # Kept here, since the worker that reclaims may have no handler.
    # A cancelled run that is still running has only its current target left.
    cancelled: bool = False
    worst_ending: Ending | None = None
    ended_at: datetime | None = None
    stranded: str | None = None  # Why its input cannot be upgraded.
    is_due: bool = True  # False until a worker has seen `run_at` pass.
    sent_at: datetime | None = None  # When a broker was told of its next attempt.
    trace: str | None = None  # The trace context of the request that made the run.
    start_when: When | None = None  # Set only for a follow-up.
    waiting_for: int = 0  # The predecessors whose endings have not been counted.
    predecessor_failed: bool = False
    has_followers: bool = False  # Whether its ending has yet to be passed on to follow-ups.
    expires_at: datetime | None = None
    concurrency_key: str | None = None
    parked: str | None = None  # The key of the full limit that keeps it out of the queue.
    trigger: Trigger = "api"
    schedule: str | None = None
    overrode: str | None = None
    dry_run: bool = False
    force_full: bool = False

    @property
    def origin(self) -> Origin:
        return Origin._make(self[-len(Origin._fields) :])


class NewEvent(NamedTuple):
    """An event that is yet to be stored, for the assignment at `position`."""

    position: int
    kind: EventKind
    attempt: int | None = None
    reason: str | None = None
    traceback: str | None = None
    worker: str | None = None  # Set only for `started`.


Move = tuple[RunState, list[NewEvent]]


@dataclass(frozen=True, kw_only=True)
class Policy:
    """A handler's retry and timeout options, which `App.handler` explains."""

    max_attempts: int
    max_run_failures: int | None
    max_crashes: int
    timeout: timedelta | None
    backoff: timedelta
    max_backoff: timedelta
    max_running: int | None = None

    def delay(self, failures: int, jitter: float) -> timedelta:
        """Return the backoff after some failures. `jitter`, from 0 to 1, takes off up to half."""
        seconds = self.backoff.total_seconds() * 2.0 ** min(failures - 1, 100)
        longest = min(self.max_backoff, LONGEST_DELAY).total_seconds()
        return timedelta(seconds=min(seconds, longest) * (1 + jitter) / 2)


class Outcome(NamedTuple):
    """How a handler ended an attempt.

    An `error` may be retried. `failed` and `misused` fail the target at once, and `gave up` fails
    the whole run. `deferred` tries again after `delay`, and uses no attempt. An `error` that has a
    `delay` waits that long instead of its backoff.
    """

    kind: Literal[
        "delivered", "degraded", "error", "failed", "misused", "gave up", "deferred", "stopped"
    ]
    reason: str | None = None
    traceback: str | None = None
    delay: timedelta | None = None


def start(run: RunState, worker: str, policy: Policy) -> Move:
    """Claim a run for a worker, which begins an attempt at the current target."""
    started = run._replace(
        status="running",
        worker=worker,
        claims=run.claims + 1,
        sent_at=None,
        max_crashes=policy.max_crashes,
    )
    return started, [NewEvent(run.position, "started", run.failures + 1, None, None, worker)]


def finish(run: RunState, outcome: Outcome, policy: Policy, now: datetime, jitter: float) -> Move:
    """Apply an attempt's outcome: end the target, schedule a retry, or fail the whole run."""
    kind, reason, traceback, delay = outcome
    if kind == "stopped":
        return release(run, now)
    run = _due_by(run._replace(crashes=0, isolations=0) if run.crashes else run, now)
    if kind in ("delivered", "degraded"):
        return _end_target(run, _event(run, kind, reason), now)
    if delay is not None:
        delay = max(timedelta(0), min(delay, LONGEST_DELAY))
    if kind == "deferred":
        delay = delay or timedelta(0)
        reason = reason or f"the handler asked to try again in {delay.total_seconds():g} s"
        return _try_again(run._replace(run_at=now + delay), _event(run, "released", reason), now)

    failed = _event(run, "failed", reason, traceback)
    run = run._replace(failures=run.failures + 1, run_failures=run.run_failures + 1)
    if kind == "gave up":
        return _end_all(run, failed, reason, now)
    if policy.max_run_failures is not None and run.run_failures > policy.max_run_failures:
        why = f"the run passed its limit of {policy.max_run_failures} failures, with {reason}"
        return _end_all(run, failed, why, now)
    if kind in ("failed", "misused") or run.failures >= policy.max_attempts:
        return _end_target(run, failed, now)
    delay = policy.delay(run.failures, jitter) if delay is None else delay
    run = run._replace(run_at=now + delay)
    return _try_again(run, failed._replace(kind="retrying"), now)


def release(run: RunState, now: datetime) -> Move:
    """Return a claimed run to the queue without using up an attempt."""
    return _try_again(_due_by(run, now), _event(run, "released"), now)


def crash(run: RunState, now: datetime, *, alone: bool) -> Move:
    """Take back a run whose worker was lost. It can fail only if it ran `alone` on that worker."""
    was_spent = run.crashes >= run.max_crashes
    crashes = run.crashes + 1 if alone else min(run.crashes + 1, max(1, run.max_crashes - 1))
    run = _due_by(run._replace(crashes=crashes), now)
    if not alone or crashes < run.max_crashes:
        return _try_again(run, _event(run, "crashed", "its worker's lease expired"), now)
    reason = (
        f"its worker was lost {crashes} times in a row" if crashes > 1 else "its worker was lost"
    )
    run, failed = run._replace(isolations=0), _event(run, "failed", reason)
    # The next target gets one try, in case only this one kills workers.
    if was_spent and run.worst_ending == "failed":
        return _end_all(run, failed, reason, now)
    return _end_target(run, failed, now)


def cancel(run: RunState, now: datetime, reason: str | None = None) -> Move:
    """Cancel a run's remaining targets. A running target keeps the run open until it returns."""
    if run.ended_at or run.cancelled:
        return run, []
    is_running = run.status == "running"
    remaining = range(run.position + is_running, run.size)
    events = [NewEvent(each, "cancelled", None, reason) for each in remaining]
    if is_running:
        events.insert(0, NewEvent(run.position, "cancelling", None, reason))
    worst = _worst(run, events)
    run = run._replace(cancelled=True, match_key=None, stranded=None, worst_ending=worst)
    return (run if is_running else _close(run, worst, now)), events


def has_expired(run: RunState, now: datetime) -> bool:
    """Return whether it is too late for a run's first attempt."""
    return run.expires_at is not None and run.claims == 0 and run.expires_at <= now


def expire(run: RunState, now: datetime) -> Move:
    """Cancel a run that has not started in time."""
    assert run.expires_at is not None
    deadline = run.expires_at.isoformat(timespec="seconds")
    return cancel(run, now, f"it expired: it had not started by its expires_at, {deadline}")


def strand(run: RunState, reason: str) -> RunState:
    """Mark a run whose input cannot be upgraded, so that no worker claims it."""
    return run._replace(stranded=reason, match_key=None, sent_at=None, parked=None)


def upgrade(
    run: RunState, version: int, digest: str, match_key: str | None, concurrency_key: str | None
) -> RunState:
    """Return a run's state after its input has moved to another version."""
    is_closed = run.ended_at or run.cancelled or run.start_when or run.expires_at
    return run._replace(
        version=version,
        digest=digest,
        stranded=None,
        match_key=None if is_closed or not run.origin.may_coalesce else match_key,
        concurrency_key=concurrency_key,
        parked=run.parked if concurrency_key == run.concurrency_key else None,
    )


def _due_by(run: RunState, now: datetime) -> RunState:
    """Keep a run that has started from looking delayed after the clock was set back."""
    return run._replace(run_at=now) if run.run_at > now else run


def _event(
    run: RunState, kind: EventKind, reason: str | None = None, traceback: str | None = None
) -> NewEvent:
    return NewEvent(run.position, kind, run.failures + 1, reason, traceback)


def _try_again(run: RunState, event: NewEvent, now: datetime) -> Move:
    if run.cancelled:
        return _end_target(run, event._replace(kind="cancelled"), now)
    return run._replace(status="pending", worker=None), [event]


def _end_target(run: RunState, event: NewEvent, now: datetime) -> Move:
    worst = _worst(run, [event])
    if run.cancelled or run.position + 1 == run.size:
        return _close(run, worst, now), [event]
    moved_on = run._replace(
        status="pending", worker=None, position=run.position + 1, failures=0, worst_ending=worst
    )
    return moved_on, [event]


def _end_all(run: RunState, event: NewEvent, reason: str | None, now: datetime) -> Move:
    remaining = () if run.cancelled else range(run.position + 1, run.size)
    events = [event, *(NewEvent(each, "failed", None, reason) for each in remaining)]
    return _close(run, _worst(run, events), now), events


def _worst(run: RunState, events: list[NewEvent]) -> Ending | None:
    if run.worst_ending is None and len(events) == 1 and events[0].kind in ENDINGS:
        return events[0].kind
    kinds = {run.worst_ending, *(event.kind for event in events)}
    return next(filter(kinds.__contains__, ENDINGS), None)


def _close(run: RunState, worst: Ending | None, now: datetime) -> RunState:
    assert worst is not None
    return run._replace(
        status=worst,
        worst_ending=worst,
        worker=None,
        position=run.size,
        match_key=None,
        ended_at=now,
        parked=None,
    )
