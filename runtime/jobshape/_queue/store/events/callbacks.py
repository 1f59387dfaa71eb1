"""Each callback's position in the feed, the worker that calls it, and its next events."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from itertools import product
from typing import Any, NamedTuple

import sqlalchemy as sa

from jobshape._queue.catalog import Catalog
from jobshape._queue.rules.callbacks import Delivery, backoff, may_have_been
from jobshape._queue.store.db.database import Database
from jobshape._queue.store.db.tables import callback_backlog, callbacks, events, runs, workers
from jobshape._queue.store.db.transaction import Query, Transaction
from jobshape._queue.store.events import backlog, feed
from jobshape._queue.store.query.filters import Condition
from jobshape._queue.store.query.reads import EVENTS, as_event
from jobshape._queue.store.queue import inputs
from jobshape._records import Callback, Event
from jobshape._text import storable
from jobshape.model import Model

Want = tuple[str, str | None]
"""An event's kind, and a job's name or None for any job."""

Wants = Mapping[str, frozenset[Want]]

Paths = Mapping[str, Collection[str]]
"""The dotted paths of each callback's functions, by the callback's name."""

EVERY_EVENT: Want = "*", None
"""What an archive wants: all events, including those of dry runs and those already stored."""

_FAILURES_SHOWN = 100
_ANY_SCOPE = sa.true()


def wanted(wants: Collection[Sequence[str | None]]) -> Condition:
    """Match the events of these kinds and jobs. Callbacks never get a dry run's events."""
    if EVERY_EVENT in map(tuple, wants):
        return sa.true()
    return ~runs.c.dry_run & sa.or_(
        sa.false(),
        *(
            (events.c.kind == kind) & (runs.c.job == job if job else sa.true())
            for kind, job in wants
        ),
    )


def _stored_wants(transaction: Transaction) -> dict[str, set[Want]]:
    rows = transaction.execute(sa.select(callbacks.c.name, callbacks.c.wants).order_by("name"))
    return {row.name: {(kind, job) for kind, job in row.wants} for row in rows}


def unregistered(transaction: Transaction, wants: Wants) -> dict[str, set[Want]]:
    """Return the full set of wants for each callback that wants more than the database records."""
    stored = _stored_wants(transaction)
    return {
        name: stored.get(name, set()) | each
        for name, each in sorted(wants.items())
        if not each <= stored.get(name, set())
    }


def _former_names(transaction: Transaction, wants: Wants, paths: Paths) -> dict[str, str]:
    """Return the stored name that each new callback may have had, if there is one."""
    stored = _stored_wants(transaction)
    return {
        name: old
        for name, old in product(sorted(wants.keys() - stored.keys()), stored)
        if old not in wants
        and may_have_been(name, paths.get(name, ()), old)
        and any(
            kind == old_kind and (job == old_job or None in (job, old_job))
            for (kind, job), (old_kind, old_job) in product(wants[name], stored[old])
        )
    }


def register(transaction: Transaction, wants: Wants, paths: Paths) -> dict[str, str]:
    """Store callbacks. A new one starts at the feed's end, and older code cannot remove a want.

    Returns:
        The callbacks that were left out because they may have moved, each with its stored name.
    """
    transaction.lock_setup()
    moved = _former_names(transaction, wants, paths)
    insert = transaction.insert(callbacks)
    upsert = insert.on_conflict_do_update(
        index_elements=["name"], set_={"wants": insert.excluded.wants}
    )
    end = feed.end(transaction)
    rows = [
        {"name": name, "wants": list(each), "seen": 0 if EVERY_EVENT in each else end}
        for name, each in unregistered(transaction, wants).items()
        if name not in moved
    ]
    transaction.each(upsert, [each | {"is_calling": False} for each in rows])
    return moved


def take_free(
    database: Database, worker: str, names: Collection[str]
) -> tuple[datetime, dict[str, tuple[int, bool]]]:
    """Give a worker the free callbacks, which it holds for as long as its lease lasts.

    Returns:
        The time, and for each callback that it holds, the position and whether a retry is due.
    """
    holder = sa.func.coalesce(callbacks.c.worker, "")
    is_free = callbacks.c.name.in_(names) & holder.not_in(sa.select(workers.c.id))

    def take(transaction: Transaction) -> None:
        transaction.lock(["callbacks"])
        free = callbacks.update().where(is_free)
        transaction.execute(free.values(worker=worker, is_calling=False))

    def held(transaction: Transaction) -> tuple[datetime, dict[str, tuple[int, bool]]]:
        is_own = callback_backlog.c.name == callbacks.c.name
        has_retries = sa.exists().where(is_own, backlog.is_due(transaction.now))
        query = sa.select(callbacks.c.name, callbacks.c.seen, has_retries)
        rows = transaction.execute(query.where(callbacks.c.worker == worker).order_by("name"))
        return transaction.now, {name: (seen, is_due) for name, seen, is_due in rows}

    if database.read(lambda t: t.execute(sa.select(callbacks.c.name).where(is_free)).first()):
        database.write(take)
    return database.read(held)


def hand_over(transaction: Transaction, worker: str, name: str, digest: str) -> bool:
    """Pass a callback to a live worker that can read a revision. Return whether there was one."""
    others = workers.select().where(workers.c.id != worker, workers.c.expires_at > transaction.now)
    for other in transaction.execute(others.order_by(workers.c.renewed_at.desc())).all():
        if name in other.callbacks and digest in other.digests:
            mine = callbacks.update().where(callbacks.c.worker == worker, callbacks.c.name == name)
            transaction.execute(mine.values(worker=other.id))
            return True
    return False


class CallbackProgress(NamedTuple):
    """What a worker has done for a callback since it last saved the callback's position."""

    name: str
    saved: int  # The position that it saved then.
    position: feed.Position
    changed: Mapping[Delivery, bool]  # The changes to the backlog.
    is_calling: bool


def advance(
    transaction: Transaction, worker: str, progress: Iterable[CallbackProgress]
) -> set[str]:
    """Save the progress of a worker's callbacks, and return the names of those that it cannot.

    Another worker has taken those over, or the database has lost commits that they build on.
    """
    refused = set()
    for name, saved, position, changed, is_calling in progress:
        mine = callbacks.update().filter_by(worker=worker, name=name, seen=saved)
        if position.number != saved:
            mine = mine.where(feed.is_intact(transaction, position))
        if transaction.execute(mine.values(seen=position.number, is_calling=is_calling)).rowcount:
            backlog.save(transaction, name, changed)
        else:
            refused.add(name)
    return refused


def _ahead(transaction: Transaction, *which: Condition) -> dict[str, list[Condition]]:
    """Return each callback's conditions for its unread events, one for each index range."""
    rows = transaction.execute(callbacks.select().where(*which).order_by(callbacks.c.name))
    return {
        row.name: [wanted(row.wants) & each for each in feed.ranges_after(transaction, row.seen)]
        for row in rows
    }


def unseen(transaction: Transaction, ignored: Collection[str]) -> dict[str, Condition]:
    """Return a condition for each callback, by name, that matches the events it has not handled.

    Failed events count as unhandled. The callbacks named in `ignored` are left out.
    """
    in_backlog = sa.exists().where(callback_backlog.c.sequence == events.c.sequence)
    found: dict[str, Condition] = {
        name: sa.or_(*ranges, in_backlog.where(callback_backlog.c.name == name))
        for name, ranges in _ahead(transaction, callbacks.c.name.not_in(ignored)).items()
    }
    for row in transaction.execute(callbacks.select().where(callbacks.c.name.in_(found))):
        if EVERY_EVENT in map(tuple, row.wants):  # An archive learns of a retry from the new run.
            is_new = events.c.handle == runs.c.retried_as, feed.is_after(transaction, row.seen)
            found[row.name] |= sa.exists().where(*is_new).correlate(runs)
    return found


def any_behind(
    transaction: Transaction,
    worker: str,
    names: Collection[str],
    since: datetime,
    started_at: datetime,
    *,
    only_due: bool,
) -> bool:
    """Return whether a worker that started at `started_at` must still wait for a callback.

    The worker does not wait for a callback whose holder is another worker, alive after `since`.
    """
    others = sa.select(workers.c.id).where(workers.c.renewed_at > since, workers.c.id != worker)
    holder = sa.func.coalesce(callbacks.c.worker, "")
    mine = _ahead(transaction, callbacks.c.name.in_(names), holder.not_in(others))
    logged = sa.select(events.c.sequence).select_from(EVENTS)
    awaited = callback_backlog.select().where(backlog.is_awaited(started_at))
    awaited = awaited.where(backlog.is_due(transaction.now)) if only_due else awaited
    queries = [logged.where(each) for ranges in mine.values() for each in ranges]
    queries.append(awaited.where(callback_backlog.c.name.in_(mine)))
    return any(transaction.execute(each.limit(1)).first() for each in queries)


def describe(transaction: Transaction, in_scope: Condition = _ANY_SCOPE) -> list[Callback]:
    """Return how far each callback is behind, counting only the events that match `in_scope`."""
    found = []
    counting = sa.select(sa.func.count()).select_from(EVENTS).where(in_scope)
    for name, ranges in _ahead(transaction).items():
        ahead = sum(transaction.execute(counting.where(each)).scalar_one() for each in ranges)
        own = backlog.WITH_EVENTS.where(callback_backlog.c.name == name, in_scope)
        found.append(_describe_backlog(transaction, name, own, ahead))
    return found


def _describe_backlog(transaction: Transaction, name: str, own: Query, unread: int) -> Callback:
    """Describe a callback, given the query for its backlog and its number of unread events."""
    failed, tries, retry_at, error = callback_backlog.c["failed", "tries", "retry_at", "error"]
    totals = sa.func.count().label("number"), sa.func.min(retry_at).label("first")
    query = own.with_only_columns(failed, tries, *totals, sa.func.max(retry_at).label("last"))
    groups = transaction.execute(query.group_by(failed, tries)).all()
    retried = [each for each in groups if each.tries and each.last]
    with_errors = own.add_columns(error).order_by(events.c.sequence.desc())
    latest = with_errors.where(error.is_not(None))
    if retried:  # The time of a try is not stored, but it is one backoff before the next.
        group = max(retried, key=lambda each: each.last - backoff(each.tries))
        latest = latest.where(tries == group.tries, retry_at == group.last)
    last = transaction.execute(latest.limit(1)).first()
    failures = transaction.execute(with_errors.where(failed).limit(_FAILURES_SHOWN))
    retrying = sum(each.number for each in retried)
    return Callback(
        name=name,
        waiting=unread + sum(each.number for each in groups if not each.failed) - retrying,
        failures=tuple((as_event(row), row.error) for row in failures),
        retrying=retrying,
        failed=sum(each.number for each in groups if each.failed),
        last_error=last.error if last else None,
        next_try=min((each.first for each in retried), default=None),
    )


def forget(transaction: Transaction, name: str) -> bool:
    """Delete a callback's position and backlog, and return whether it existed."""
    known = transaction.execute(callbacks.delete().filter_by(name=storable(name))).rowcount
    transaction.execute(callback_backlog.delete().filter_by(name=storable(name)))
    return bool(known)


class EventWithInput(NamedTuple):
    """An event, with what a worker needs to give a callback the run's input."""

    event: Event
    digest: str
    input: Model | None  # None if this process cannot read the input.


def new_events(
    transaction: Transaction,
    catalog: Catalog,
    wants: Mapping[str, Collection[Want]],
    after: int,
    limit: int,
) -> tuple[list[tuple[EventWithInput, feed.Position]], feed.Position, dict[str, set[str]]]:
    """Read the next events that any of these callbacks wants.

    Returns:
        Each event with its position in the feed, the position that the read reached, and for each
        callback the runs whose events must wait behind one in its backlog.
    """
    which = wanted(set[Want]().union(*wants.values()))
    rows = feed.read_rows(transaction, which, after, limit)
    # Saving a position needs its event, and one that no callback wants may be pruned by then.
    reached = feed.position_of(rows[-1]) if rows else feed.last_event(transaction)
    handles = {row.handle for row in rows}
    blocked = {name: backlog.blocked_runs(transaction, name, handles) for name in wants if rows}
    loaded = _with_inputs(transaction, catalog, rows)
    return [(event, feed.position_of(row)) for event, row in loaded], reached, blocked


def due_retries(
    transaction: Transaction, catalog: Catalog, name: str, limit: int
) -> list[tuple[EventWithInput, Delivery]]:
    """Read the events that a callback should try again now, each with the record of its tries."""
    loaded = _with_inputs(transaction, catalog, backlog.due(transaction, name, limit))
    return [
        (event, Delivery._make(getattr(row, f) for f in Delivery._fields)) for event, row in loaded
    ]


def _with_inputs(
    transaction: Transaction, catalog: Catalog, rows: Sequence[Any]
) -> list[tuple[EventWithInput, Any]]:
    models = inputs.load_models(transaction, catalog, rows)
    return [(EventWithInput(as_event(r), r.digest, models.get(r.handle)), r) for r in rows]
