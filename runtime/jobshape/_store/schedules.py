"""Each schedule's place in time, and the record of its ticks. Its row is locked to fire it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from jobshape._catalog import Catalog
from jobshape._records import Schedule, Tick
from jobshape._rules.lifecycle import Origin
from jobshape._rules.requests import Request
from jobshape._schedules.definition import Definition, Place
from jobshape._store.db.database import Transaction
from jobshape._store.db.tables import runs, schedules, ticks, workers
from jobshape._store.query import reads
from jobshape._store.query.filters import Condition
from jobshape._store.queue.enqueue import Answer, admit
from jobshape._text import storable


def places(transaction: Transaction) -> dict[str, Place]:
    return {name: Place(*rest) for name, *rest in transaction.execute(schedules.select())}


def _lock(transaction: Transaction, definition: Definition) -> Place:
    first = {"name": definition.name, **definition.placed(None, transaction.now)._asdict()}
    transaction.execute(transaction.insert(schedules).on_conflict_do_nothing(), first)
    query = schedules.select().where(schedules.c.name == definition.name).with_for_update()
    return Place(*transaction.execute(query).one()[1:])


def _save(transaction: Transaction, definition: Definition, place: Place) -> None:
    place = place._replace(job=definition.job.name, scope=definition.scope)
    transaction.execute(schedules.update().filter_by(name=definition.name), place._asdict())


def register(transaction: Transaction, definitions: Iterable[Definition]) -> None:
    """From now on, a tick that no worker is there for is made up for."""
    for each in sorted(definitions, key=lambda each: each.name):
        _save(transaction, each, each.registered(_lock(transaction, each), transaction.now))


def set_paused(transaction: Transaction, definition: Definition, *, paused: bool) -> None:
    place = _lock(transaction, definition)
    if place.paused != paused:
        _save(transaction, definition, place._replace(paused=paused, active_since=transaction.now))


def rewind(transaction: Transaction, definition: Definition) -> datetime | None:
    """Resume a schedule after the clock was set back, and return the time that it had reached.

    Returns None if there was nothing to do, as when another worker was first.
    """
    place = _lock(transaction, definition)
    if reached := definition.time_ahead(place, transaction.now):
        _save(transaction, definition, _rewound(transaction, definition, place))
    return reached


def _rewound(transaction: Transaction, definition: Definition, place: Place) -> Place:
    past = sa.select(ticks.c.due).where(_by_cadence(definition), ticks.c.due <= transaction.now)
    latest = transaction.execute(past.order_by(ticks.c.due.desc()).limit(1)).scalar()
    return definition.rewound(place, transaction.now, latest)


def runs_made_ahead(definition: Definition, now: datetime) -> Condition:
    """Select the runs that a schedule waits for, and that were created later than `now`."""
    awaited = sa.select(ticks.c.awaited).where(
        ticks.c.schedule == definition.name, ticks.c.awaited.is_not(None)
    )
    is_own = runs.c.schedule == definition.name  # A run that a tick joined may have its own delay.
    return runs.c.handle.in_(awaited) & is_own & (runs.c.created_at > now)


def _by_cadence(definition: Definition) -> Condition:
    return (ticks.c.schedule == definition.name) & (ticks.c.trigger == "schedule")


def _has_fired(
    transaction: Transaction, definition: Definition, place: Place, due: datetime
) -> bool:
    if place.last_fire is None or place.last_fire < due:  # The usual case reads no history.
        return False
    fired = sa.exists().where(
        _by_cadence(definition), ticks.c.due == due, ticks.c.outcome == "fired"
    )
    return bool(transaction.execute(sa.select(fired)).scalar())


def _with_fire(place: Place, moment: datetime) -> Place:
    return place._replace(last_fire=max(moment, place.last_fire or moment))


def _last_fire(transaction: Transaction, name: str, place: Place) -> datetime | None:
    """Return the schedule's last fire, leaving out those made while the clock was ahead."""
    if place.last_fire is None or place.last_fire <= transaction.now:
        return place.last_fire
    query = sa.select(ticks.c.due).where(
        ticks.c.schedule == name,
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
    request: Request | str,
) -> str | None:
    """`request` is an error's text if there is none. Returns why this tick made no run."""
    place, origin = _lock(transaction, definition), Origin("schedule", definition.name)
    floor = definition.floor(place, transaction.now)
    if floor is None or due <= floor:  # Another worker was first.
        return None
    place, reason = place._replace(last_due=due), None
    if _has_fired(transaction, definition, place, due):
        reason = "that tick already fired, before the clock was set back"
    elif unfinished := _unfinished(transaction, catalog, definition.name):
        reason = f"the run {unfinished} is unfinished"
        _insert(transaction, origin, due, [{"outcome": "skipped", "reason": reason}])
    elif isinstance(request, str):
        reason = storable(request, 4000)
        _insert(transaction, origin, due, [{"outcome": "error", "reason": reason}])
    else:
        _enqueue(transaction, catalog, request.coming_from(origin), due)
        place = _with_fire(place, due)
    _save(transaction, definition, place)
    return reason


def trigger(
    transaction: Transaction, catalog: Catalog, definition: Definition, request: Request
) -> Answer:
    place = _lock(transaction, definition)
    if not request.origin.dry_run:
        _save(transaction, definition, _with_fire(place, transaction.now))
    return _enqueue(transaction, catalog, request, transaction.now)


def _enqueue(transaction: Transaction, catalog: Catalog, request: Request, due: datetime) -> Answer:
    [answer] = admit(transaction, catalog, request)
    record(transaction, request.origin, due, list(dict.fromkeys(each.handle for each in answer)))
    return answer


def record(transaction: Transaction, origin: Origin, due: datetime, handles: Sequence[str]) -> None:
    """A dry run neither counts nor holds back a tick."""
    if not origin.dry_run:
        rows = [{"outcome": "fired", "handle": each, "awaited": each} for each in handles]
        _insert(transaction, origin, due, rows or [{"outcome": "fired", "reason": "no targets"}])


def _insert(
    transaction: Transaction, origin: Origin, due: datetime, rows: Sequence[dict[str, Any]]
) -> None:
    common = {"schedule": origin.schedule, "trigger": origin.trigger, "due": due}
    transaction.each(ticks.insert(), [common | row for row in rows])


def _unfinished(transaction: Transaction, catalog: Catalog, name: str) -> str | None:
    """One that is stranded, or that no worker can read, holds nothing back."""
    awaited = (ticks.c.schedule == name) & ticks.c.awaited.is_not(None)
    is_open = (runs.c.handle == ticks.c.awaited) & runs.c.ended_at.is_(None)
    transaction.execute(
        ticks.update().where(awaited, ~sa.exists().where(is_open)).values(awaited=None)
    )
    query = sa.select(runs.c.handle, runs.c.digest).where(
        awaited, is_open, runs.c.stranded.is_(None)
    )
    alive = sa.select(workers.c.digests).where(workers.c.expires_at > transaction.now)
    readable = catalog.all_digests().union(*transaction.execute(alive).scalars())
    found = transaction.execute(query).all()
    return next((handle for handle, digest in found if digest in readable), None)


def latest_ticks(transaction: Transaction, name: str, limit: int) -> list[Tick]:
    query = sa.select(*ticks.c["due", "trigger", "outcome", "handle", "reason"])
    query = query.where(ticks.c.schedule == name).order_by(ticks.c.id.desc()).limit(limit)
    return [Tick(*row) for row in transaction.execute(query)]


def describe(transaction: Transaction, definitions: Iterable[Definition]) -> list[Schedule]:
    stored, found = places(transaction), []
    for each in definitions:
        place = each.placed(stored.get(each.name), transaction.now)
        if each.time_ahead(place, transaction.now):
            place = _rewound(transaction, each, place)
        own = ticks.c.schedule == each.name
        by_outcome = (
            sa.select(ticks.c.outcome, sa.func.count()).where(own).group_by(ticks.c.outcome)
        )
        fired = runs.c.handle.in_(sa.select(ticks.c.handle).where(own))
        outcomes = dict(transaction.execute(by_outcome).all())
        found.append(
            Schedule(
                name=each.name,
                job=each.job.name,
                scope=each.scope,
                cadence=place.cadence,
                retired=each.retired or place.retired,
                paused=place.paused,
                next_fire=each.next_fire(place, transaction.now),
                last_fire=_last_fire(transaction, each.name, place),
                runs=reads.count(transaction, fired, by_run=True),
                skipped=outcomes.get("skipped", 0),
                errors=outcomes.get("error", 0),
                last_tick=next(iter(latest_ticks(transaction, each.name, 1)), None),
            )
        )
    return found
