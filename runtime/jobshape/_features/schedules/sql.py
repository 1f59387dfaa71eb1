"""Stores each schedule's state and its ticks. A schedule's row is locked while it fires."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from jobshape._features.schedules.definition import Definition, ScheduleState
from jobshape._features.schedules.tables import schedules, ticks
from jobshape._queue.catalog import Catalog
from jobshape._queue.rules.lifecycle import Origin, RunState
from jobshape._queue.rules.requests import Request, digest_of, make_request
from jobshape._queue.store.db.membership import is_one_of
from jobshape._queue.store.db.tables import IS_UNFINISHED, runs
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.observer import Observer
from jobshape._queue.store.query import reads
from jobshape._queue.store.query.filters import Condition, in_scope
from jobshape._queue.store.query.workers import readable_digests
from jobshape._queue.store.queue import answers, control
from jobshape._queue.store.queue.enqueue import EnqueueResult, store_request
from jobshape._records import AllScopes, Schedule, Scope, Tick
from jobshape._text import storable


def states(transaction: Transaction) -> tuple[datetime, dict[str, ScheduleState]]:
    """Return the database's time, and the stored state of every schedule by name."""
    now, rows = transaction.now, transaction.execute(schedules.select())
    return now, {name: ScheduleState(*rest) for name, *rest in rows}


def _lock(transaction: Transaction, definition: Definition) -> ScheduleState:
    first = {"name": definition.name, **definition.current_state(None, transaction.now)._asdict()}
    transaction.execute(transaction.insert(schedules).on_conflict_do_nothing(), first)
    query = schedules.select().where(schedules.c.name == definition.name).with_for_update()
    state = ScheduleState(*transaction.execute(query).one()[1:])
    return state._replace(last_fire=None) if _has_moved(definition, state) else state


def _has_moved(definition: Definition, state: ScheduleState) -> bool:
    """Return whether the stored state is from when the schedule belonged to another tenant."""
    return state.scope not in (None, definition.scope)


def _save(transaction: Transaction, definition: Definition, state: ScheduleState) -> None:
    state = state._replace(job=definition.job.name, scope=definition.scope)
    transaction.execute(schedules.update().filter_by(name=definition.name), state._asdict())


def register(transaction: Transaction, definitions: Iterable[Definition]) -> None:
    """Store a worker's schedules, so that a tick missed from now on is made up for."""
    for each in sorted(definitions, key=lambda each: each.name):
        _save(transaction, each, each.registered(_lock(transaction, each), transaction.now))


def set_paused(transaction: Transaction, definition: Definition, *, paused: bool) -> None:
    """Pause or resume a schedule. The ticks that it missed meanwhile are not made up for."""
    state = _lock(transaction, definition)
    if state.paused != paused:
        _save(transaction, definition, state._replace(paused=paused, active_since=transaction.now))


def rewind(transaction: Transaction, definition: Definition) -> datetime | None:
    """Resume a schedule after the clock was set back, and return the time that it had reached.

    Returns None if there was nothing to do, as when another worker was first.
    """
    state = _lock(transaction, definition)
    if reached := definition.time_ahead(state, transaction.now):
        _save(transaction, definition, _rewound(transaction, definition, state))
        # A run from the future would wait for the clock, and block every tick meanwhile.
        is_ahead = runs.c.created_at > transaction.now
        control.run_now(transaction, _is_own_and_unfinished(definition) & is_ahead)
    return reached


def _rewound(
    transaction: Transaction, definition: Definition, state: ScheduleState
) -> ScheduleState:
    past = sa.select(ticks.c.due).where(_by_cadence(definition), ticks.c.due <= transaction.now)
    latest = transaction.execute(past.order_by(ticks.c.due.desc()).limit(1)).scalar()
    return definition.rewound(state, transaction.now, latest)


def _is_own_and_unfinished(definition: Definition) -> Condition:
    """Match a schedule's runs and their continuations, but not a run that a tick only joined."""
    is_own = (runs.c.scope == definition.scope) & (runs.c.schedule == definition.name)
    return is_own & IS_UNFINISHED & ~runs.c.dry_run


def _by_cadence(definition: Definition) -> Condition:
    return (ticks.c.schedule == definition.name) & (ticks.c.trigger == "schedule")


def _has_fired(
    transaction: Transaction, definition: Definition, state: ScheduleState, due: datetime
) -> bool:
    if state.last_fire is None or state.last_fire < due:  # The usual case reads no history.
        return False
    fired = sa.exists().where(
        _by_cadence(definition), ticks.c.due == due, ticks.c.outcome == "fired"
    )
    return bool(transaction.execute(sa.select(fired)).scalar())


def _with_fire(state: ScheduleState, moment: datetime) -> ScheduleState:
    return state._replace(last_fire=max(moment, state.last_fire or moment))


def _last_fire(
    transaction: Transaction, definition: Definition, state: ScheduleState
) -> datetime | None:
    """Return the schedule's last fire, leaving out those made while the clock was ahead."""
    if _has_moved(definition, state):
        return None
    if state.last_fire is None or state.last_fire <= transaction.now:
        return state.last_fire
    query = sa.select(ticks.c.due).where(
        _is_own_tick(definition),
        ticks.c.outcome == "fired",
        ticks.c.trigger != "retry",
        ticks.c.due <= transaction.now,
    )
    return transaction.execute(query.order_by(ticks.c.id.desc()).limit(1)).scalar()


def fire(
    transaction: Transaction,
    catalog: Catalog,
    definition: Definition,
    due: datetime,
    request: Request | str | None,
) -> str | None:
    """Enqueue a tick's request unless another worker has, and return why it made no run, if so.

    `request` is the error's text if the input could not be made. It is None if the input function
    skips the tick, which needs no warning and so returns no reason.
    """
    state, origin = _lock(transaction, definition), Origin("schedule", definition.name)
    floor = definition.floor(state, transaction.now)
    if floor is None or due <= floor:  # Another worker was first.
        return None
    state, scope, reason = state._replace(last_due=due), definition.scope, None
    if _has_fired(transaction, definition, state, due):
        reason = "that tick already fired, before the clock was set back"
    elif request is None:
        _record_skip(transaction, origin, scope, due)
    elif unfinished := _unfinished(transaction, catalog, definition):
        reason = f"the run {unfinished} is unfinished"
        _insert(transaction, origin, scope, due, [{"outcome": "skipped", "reason": reason}])
    elif isinstance(request, str):
        reason = storable(request, 4000)
        _insert(transaction, origin, scope, due, [{"outcome": "error", "reason": reason}])
    else:
        _enqueue(transaction, catalog, request.coming_from(origin), due)
        state = _with_fire(state, due)
    _save(transaction, definition, state)
    return reason


def _record_skip(transaction: Transaction, origin: Origin, scope: str, due: datetime) -> None:
    """Record a tick for which the input function returned None, unless it is a dry run."""
    if not origin.dry_run:
        row = {"outcome": "skipped", "reason": "its input function returned None"}
        _insert(transaction, origin, scope, due, [row])


def answer_key(definition: Definition, idempotency_key: str) -> str:
    """Return the key under which a manual run's result is stored, or raise ValueError."""
    own = make_request(definition.job, [], scope=definition.scope, idempotency_key=idempotency_key)
    return digest_of("trigger", definition.name, own.key)


def trigger(
    transaction: Transaction,
    catalog: Catalog,
    definition: Definition,
    origin: Origin,
    request: Request | None,
    key: str | None,
) -> EnqueueResult:
    """Enqueue a schedule's request by hand and record it as a tick, unless the key has a result.

    The input may depend on the time, so only the options must be the same for a repeated key.
    """
    state = _lock(transaction, definition)
    options = [digest_of(origin.trigger, origin.dry_run, origin.force_full)]
    if key and (first := answers.load(transaction, key, options)):
        return first[0]
    if request is None:
        _record_skip(transaction, origin, definition.scope, transaction.now)
        return []
    if not origin.dry_run:
        _save(transaction, definition, _with_fire(state, transaction.now))
    enqueued = _enqueue(transaction, catalog, request.coming_from(origin), transaction.now)
    if key:
        answers.save(transaction, key, options, [enqueued])
    return enqueued


def _enqueue(
    transaction: Transaction, catalog: Catalog, request: Request, due: datetime
) -> EnqueueResult:
    [enqueued] = store_request(transaction, catalog, request)
    handles = list(dict.fromkeys(each.handle for each in enqueued))
    _record(transaction, request.origin, request.scope, due, handles)
    return enqueued


def _record(
    transaction: Transaction, origin: Origin, scope: str, due: datetime, handles: Sequence[str]
) -> None:
    """Record a fired tick for each run. A dry run is left out, so it holds back no later tick."""
    if not origin.dry_run:
        rows = [{"outcome": "fired", "handle": each, "awaited": each} for each in handles]
        rows = rows or [{"outcome": "fired", "reason": "no targets"}]
        _insert(transaction, origin, scope, due, rows)


def _insert(
    transaction: Transaction,
    origin: Origin,
    scope: str,
    due: datetime,
    rows: Sequence[dict[str, Any]],
) -> None:
    common = {"schedule": origin.schedule, "trigger": origin.trigger, "scope": scope, "due": due}
    transaction.each(ticks.insert(), [common | row for row in rows])


def _unfinished(transaction: Transaction, catalog: Catalog, definition: Definition) -> str | None:
    """Return an unfinished run that a tick made or joined, or that continues one.

    A run that is stranded, unreadable or a former tenant's does not count.
    """
    transaction.prefer_indexes()
    readable = catalog.all_digests() | readable_digests(transaction)
    is_awaited = (ticks.c.schedule == definition.name) & ticks.c.awaited.is_not(None)
    query = sa.select(*runs.c["id", "handle", "scope", "digest", "stranded", "ended_at"])
    awaited = transaction.execute(query.where(is_awaited, runs.c.handle == ticks.c.awaited)).all()
    left = (run for run in awaited if not run.ended_at and run.stranded is None)
    found = next((r for r in left if r.digest in readable and r.scope == definition.scope), None)
    # A continuation is newer than its tick's run, so the older backlog need not be read.
    later = query.where(runs.c.id > min((run.id for run in awaited), default=0))
    later = later.where(_is_own_and_unfinished(definition), runs.c.stranded.is_(None))
    later = later.where(runs.c.digest.in_(readable)).limit(1)
    if found := found or transaction.execute(later).first():
        return str(found.handle)
    is_done = is_one_of(ticks.c.awaited, [run.handle for run in awaited if run.ended_at])
    transaction.execute(ticks.update().where(is_awaited, is_done).values(awaited=None))
    return None


def _is_own_run(definition: Definition) -> Condition:
    return in_scope(definition.scope) & (runs.c.job == definition.job.name)


def _is_own_tick(definition: Definition) -> Condition:
    """Match a schedule's ticks, except those from when it had another tenant or job."""
    has_other_run = sa.exists().where(runs.c.handle == ticks.c.handle, ~_is_own_run(definition))
    is_in_scope = (ticks.c.scope == definition.scope) | ticks.c.scope.is_(None)
    return (ticks.c.schedule == definition.name) & is_in_scope & ~has_other_run


def latest_ticks(transaction: Transaction, definition: Definition, limit: int) -> list[Tick]:
    """Return a schedule's latest ticks, newest first."""
    query = sa.select(*ticks.c["due", "trigger", "outcome", "handle", "reason"])
    query = query.where(_is_own_tick(definition)).order_by(ticks.c.id.desc()).limit(limit)
    return [Tick(*row) for row in transaction.execute(query)]


def describe(transaction: Transaction, definitions: Iterable[Definition]) -> list[Schedule]:
    """Return the public record of each schedule, with its next fire and its counts."""
    stored, found = states(transaction)[1], []
    for each in definitions:
        state = each.current_state(stored.get(each.name), transaction.now)
        if each.time_ahead(state, transaction.now):
            state = _rewound(transaction, each, state)
        by_outcome = sa.select(ticks.c.outcome, sa.func.count()).group_by(ticks.c.outcome)
        by_outcome = by_outcome.where(ticks.c.handle.is_(None), _is_own_tick(each))
        outcomes = dict(transaction.execute(by_outcome).all())
        is_named, is_own = ticks.c.schedule == each.name, _is_own_run(each)
        fired = runs.c.handle.in_(sa.select(ticks.c.handle).where(is_named)) & is_own
        last = sa.select(*runs.c["handle", "status", "created_at"]).where(is_named, is_own)
        last = last.join_from(ticks, runs, runs.c.handle == ticks.c.handle)
        last_run = transaction.execute(last.order_by(ticks.c.id.desc()).limit(1)).first()
        last_handle, last_status, last_created_at = last_run or (None, None, None)
        found.append(
            Schedule(
                name=each.name,
                job=each.job.name,
                scope=each.scope,
                cadence=state.cadence,
                retired=each.retired or state.retired,
                paused=state.paused,
                next_fire=each.next_fire(state, transaction.now),
                last_fire=_last_fire(transaction, each, state),
                runs=reads.count_by_status(transaction, fired, by_run=True),
                skipped=outcomes.get("skipped", 0),
                errors=outcomes.get("error", 0),
                last_tick=next(iter(latest_ticks(transaction, each, 1)), None),
                timezone=each.cadence.zone,
                last_handle=last_handle,
                last_status=last_status,
                last_created_at=last_created_at,
            )
        )
    return found


class TickKeeper(Observer):
    """Keeps the ticks in step with the runs that they made."""

    def on_retry(self, transaction: Transaction, retry: RunState) -> None:
        if retry.schedule is not None:
            _record(transaction, retry.origin, retry.scope, transaction.now, [retry.handle])

    def on_prune(
        self, transaction: Transaction, job: str | None, scope: Scope, cutoff: datetime
    ) -> None:
        named = sa.select(schedules.c.name)  # A job or scope that is not recorded matches no name.
        if job is not None:
            named = named.where(schedules.c.job == job)
        if not isinstance(scope, AllScopes):
            its_scope = sa.func.coalesce(ticks.c.scope, schedules.c.scope)
            named = named.where(its_scope == scope).correlate(ticks)
        # A tick goes with its run, even if its schedule has since changed its job or scope.
        which = ticks.c.schedule.in_(named) | ticks.c.handle.is_not(None)
        has_run = sa.exists().where(runs.c.handle == ticks.c.handle)
        transaction.execute(ticks.delete().where(which, ticks.c.due <= cutoff, ~has_run))

    def on_reset(self, transaction: Transaction, handles: sa.Select[Any]) -> None:
        transaction.execute(ticks.delete().where(ticks.c.handle.in_(handles)))
