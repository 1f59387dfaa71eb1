"""Each callback's place in the feed, the worker that feeds it, and what it gave up on."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from jobshape._records import Callback
from jobshape._store import feed
from jobshape._store.database import Transaction, storable
from jobshape._store.filters import Condition
from jobshape._store.reads import EVENTS, SELECT_EVENTS, as_event
from jobshape._store.tables import callback_failures as failures
from jobshape._store.tables import callbacks, events, runs, workers

Want = tuple[str, str | None]
"""An event's kind, and a job's name or None for any job."""

Wants = Mapping[str, frozenset[Want]]

_FAILURES_SHOWN = 100


class Cursor(NamedTuple):
    seen: int
    tries: int = 0
    is_calling: bool = False  # If its worker dies now, the callback may be the cause.


def wanted(wants: Iterable[Sequence[str | None]]) -> Condition:
    """Never a dry run's events, since a callback would act on them as on real ones."""
    return ~runs.c.dry_run & sa.or_(
        sa.false(),
        *(
            (events.c.kind == kind) & (runs.c.job == job if job else sa.true())
            for kind, job in wants
        ),
    )


def unregistered(transaction: Transaction, wants: Wants) -> dict[str, set[Want]]:
    """All that each name would want, where that is more than is stored."""
    rows = transaction.execute(sa.select(callbacks.c.name, callbacks.c.wants))
    stored = {row.name: {(kind, job) for kind, job in row.wants} for row in rows}
    return {
        name: stored.get(name, set()) | each
        for name, each in sorted(wants.items())
        if not each <= stored.get(name, set())
    }


def register(transaction: Transaction, wants: Wants) -> None:
    """A new name starts at the end of the feed. Wants only grow, so older code cannot drop one."""
    transaction.lock_setup()
    insert = transaction.insert(callbacks)
    upsert = insert.on_conflict_do_update(
        index_elements=["name"], set_={"wants": insert.excluded.wants}
    )
    start = Cursor(feed.end(transaction))._asdict()
    new = unregistered(transaction, wants)
    transaction.each(
        upsert, [{"name": name, "wants": list(each), **start} for name, each in new.items()]
    )


def _is_free(names: Collection[str]) -> Condition:
    holder = sa.func.coalesce(callbacks.c.worker, "")
    return callbacks.c.name.in_(names) & holder.not_in(sa.select(workers.c.id))


def any_free(transaction: Transaction, names: Collection[str]) -> bool:
    return (
        transaction.execute(sa.select(callbacks.c.name).where(_is_free(names))).first() is not None
    )


def take(transaction: Transaction, worker: str, names: Collection[str]) -> None:
    """Held for as long as the worker's lease, so that only one worker feeds each."""
    transaction.lock(["callbacks"])
    transaction.execute(
        callbacks.update().where(_is_free(names)).values(worker=worker, is_calling=False)
    )


def hand_over(transaction: Transaction, worker: str, name: str, digest: str) -> bool:
    """To a live worker that has this callback and can read that revision, if there is one."""
    others = workers.select().where(workers.c.id != worker, workers.c.expires_at > transaction.now)
    for other in transaction.execute(others.order_by(workers.c.renewed_at.desc())).all():
        if name in other.callbacks and digest in other.digests:
            mine = callbacks.update().where(callbacks.c.worker == worker, callbacks.c.name == name)
            transaction.execute(mine.values(worker=other.id))
            return True
    return False


def held_by(transaction: Transaction, worker: str) -> dict[str, Cursor]:
    query = callbacks.select().where(callbacks.c.worker == worker).order_by(callbacks.c.name)
    return {
        row.name: Cursor(row.seen, row.tries, row.is_calling) for row in transaction.execute(query)
    }


def advance(
    transaction: Transaction,
    worker: str,
    name: str,
    cursor: Cursor,
    failed: Iterable[tuple[int, str]],
) -> None:
    """`failed` has the sequence number and last error of each event that it gave up on."""
    mine = callbacks.update().where(callbacks.c.worker == worker, callbacks.c.name == name)
    if transaction.execute(mine, cursor._asdict()).rowcount:
        rows = [
            {"name": name, "sequence": n, "error": storable(error, 4000)} for n, error in failed
        ]
        transaction.each(transaction.insert(failures).on_conflict_do_nothing(), rows)


def unseen(transaction: Transaction, *which: Condition) -> dict[str, Condition]:
    """For each callback, which events it has yet to see."""
    rows = transaction.execute(callbacks.select().where(*which).order_by(callbacks.c.name))
    return {row.name: wanted(row.wants) & feed.is_after(transaction, row.seen) for row in rows}


def any_behind(
    transaction: Transaction, worker: str, names: Collection[str], since: datetime
) -> bool:
    """Whether one of them has events to see, and no other worker alive after `since` feeds it."""
    others = sa.select(workers.c.id).where(workers.c.renewed_at > since, workers.c.id != worker)
    holder = sa.func.coalesce(callbacks.c.worker, "")
    mine = unseen(transaction, callbacks.c.name.in_(names), holder.not_in(others))
    logged = sa.select(events.c.sequence).select_from(EVENTS).limit(1)
    return any(transaction.execute(logged.where(which)).first() for which in mine.values())


def describe(transaction: Transaction) -> list[Callback]:
    found = []
    for name, which in unseen(transaction).items():
        waiting = sa.select(sa.func.count()).select_from(EVENTS).where(which)
        failed = (
            SELECT_EVENTS.add_columns(failures.c.error)
            .join(failures, failures.c.sequence == events.c.sequence)
            .where(failures.c.name == name)
            .order_by(events.c.sequence.desc())
            .limit(_FAILURES_SHOWN)
        )
        latest = tuple((as_event(row), row.error) for row in transaction.execute(failed))
        found.append(Callback(name, transaction.execute(waiting).scalar_one(), latest))
    return found


def forget(transaction: Transaction, name: str) -> bool:
    transaction.execute(failures.delete().where(failures.c.name == storable(name)))
    return bool(
        transaction.execute(callbacks.delete().where(callbacks.c.name == storable(name))).rowcount
    )
