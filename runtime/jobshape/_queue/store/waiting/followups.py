"""Links follow-ups to their predecessors, and passes each ending on to the runs that wait for it.

A link is added only while its predecessor is locked, and sets `has_followers` there. That flag
stays until the ending has been passed on. So a follow-up can be left for a later transaction, if it
is locked or if one ending affects too many.
"""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterable, Mapping, Sequence

import sqlalchemy as sa

from jobshape._queue.rules import dependencies as rules
from jobshape._queue.rules.dependencies import Dependency
from jobshape._queue.rules.lifecycle import Move, RunState
from jobshape._queue.rules.selection import well_formed
from jobshape._queue.store.db.tables import dependencies, runs
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.dialects.base import Shape, Write
from jobshape._queue.store.query.filters import among
from jobshape._queue.store.queue.changes import SELECT_RUNS, Changes, remember_runs

MOST_ROWS = 2000  # About how many links and events one batch writes.
_ROWS_PER_LEVEL = 20  # Each step down a chain takes two queries, which cost as much as these rows.
_NEW_LINK = Shape(dependencies, Dependency._fields)
_AWAITS = Shape(dependencies, ("awaits", "handle", "number", "retries"), 3)
_MOST = sa.bindparam("most", type_=sa.BigInteger)
_LINKS = sa.select(*dependencies.c[Dependency._fields]).limit(_MOST)
_AWAITING = {each: _LINKS.filter_by(awaits=each) for each in ("ending", "retry")}
_LOCK_FREE = SELECT_RUNS.with_for_update(skip_locked=True)
# Every statement that waits for runs takes them in this order.
_LOCK_ALL = SELECT_RUNS.order_by(runs.c.id).with_for_update()


def conclude(
    changes: Changes, moves: Iterable[Move], *others: Write, notify: bool = False
) -> list[RunState]:
    """Save outcomes, crashes, cancellations or expiries, with what follows from each ending.

    This is the one way to end a run. It returns the runs that the moves have ended.
    """
    ended = changes.record_endings(moves)
    changes.save(*others, notify=notify)
    pass_on(changes.transaction, ended)
    return ended


def pass_on(transaction: Transaction, ended: Iterable[RunState]) -> int:
    """Count the endings of locked runs in one batch of their follow-ups, and on down each chain.

    Returns:
        How many links were counted. `upkeep.catch_up` goes on with any that are left.
    """
    moves, counted, room = dict[str, Move](), list[Dependency](), MOST_ROWS
    while room > 0 and (predecessors := {run.handle: run for run in ended if run.has_followers}):
        links = _links(transaction, "predecessor", predecessors, "ending", limit=room)
        unfinished, ended = set(predecessors if len(links) == room else ()), []
        new = _lock(transaction, {link.handle for link in links} - moves.keys(), skip_locked=True)
        moves |= {handle: (run, []) for handle, run in new.items()}
        for link in links:
            if room <= 0 or link.handle not in moves:
                unfinished.add(link.predecessor)
                continue
            counted.append(link)
            room -= 1
            if not (run := moves[link.handle][0]).ended_at:
                move = rules.count_ending(run, predecessors[link.predecessor], transaction.now)
                del moves[link.handle]  # Its events must come after its predecessor's.
                run, events = moves[link.handle] = move
                room -= len(events)
                ended += [run] if run.ended_at else []
        for handle in predecessors.keys() - unfinished:
            run, events = moves.get(handle) or (transaction.runs[handle], [])
            moves[handle] = run._replace(has_followers=False), events
        room -= _ROWS_PER_LEVEL
    if moves:
        changes = Changes(transaction)
        changes.record_endings(moves.values())
        has_news = any(e or not (r.ended_at or r.waiting_for) for r, e in moves.values())
        changes.save(_cleared(counted), notify=has_news)
    return len(counted)


def lock_predecessors(
    transaction: Transaction, handles: Collection[str], scope: str, *, wait: bool = True
) -> bool:
    """Lock the runs that `after` names. Without `wait`, return False if one is locked already.

    Raises:
        LookupError: The scope has no run with one of the handles.
    """
    if not handles:
        return True
    found = _lock(transaction, well_formed(handles), skip_locked=not wait)
    missed = [each for each in handles if each not in found or found[each].scope != scope]
    require_stored(transaction, missed, scope)
    return not missed or (wait and lock_predecessors(transaction, missed, scope))


def require_stored(transaction: Transaction, handles: Collection[str], scope: str) -> None:
    """Raise LookupError unless each handle names a run in the scope."""
    if handles:
        query = sa.select(runs.c.handle).where(among(handles, scope))
        found = set(transaction.execute(query).scalars())
        if (unknown := next((each for each in handles if each not in found), None)) is not None:
            raise LookupError(f"after names {unknown[:64]!a}, which is not a run in this scope")


def link(transaction: Transaction, new: Mapping[str, Sequence[Dependency]]) -> None:
    """Store the links of runs that were just written. Their predecessors must be locked."""
    if not new:
        return
    stored, moves, rows = transaction.runs, dict[str, Move](), list[Dependency]()
    for handle, links in new.items():
        moves[handle], counted = rules.begin(stored[handle], links, stored, transaction.now)
        rows += counted
    for handle in {row.predecessor for row in rows if row.awaits == "ending"}:
        run, events = moves.get(handle) or (stored[handle], [])
        moves[handle] = run._replace(has_followers=True), events
    conclude(Changes(transaction), moves.values(), Write(_NEW_LINK, rows))


def link_retries(transaction: Transaction, retried: Mapping[str, str]) -> None:
    """Carry links over to retries that were just written. `retried` maps old handles to new.

    Raises:
        LookupError: A follow-up's predecessor has been pruned.
    """
    if awaiting := _links(transaction, "predecessor", retried, "retry"):
        later = [each.to_retry(retried[each.predecessor]) for each in awaiting]
        changes = Changes(transaction)
        for handle in {each.predecessor for each in later}:
            changes.move(transaction.runs[handle]._replace(has_followers=True))
        changes.save(_cleared(awaiting), Write(_NEW_LINK, later))
    old: dict[str, list[Dependency]] = {h: [] for h in retried if transaction.runs[h].start_when}
    for each in _links(transaction, "handle", old):
        old[each.handle].append(each)
    predecessors: dict[str, RunState] = {}
    wanted = {each.predecessor for links in old.values() for each in links}
    while found := _lock(transaction, wanted - predecessors.keys()):
        predecessors |= found
        wanted = {run.retried_as for run in found.values() if run.retried_as}
    new = {}
    for handle, links in old.items():
        retry = retried[handle]
        new[retry] = rules.for_retry(transaction.runs[handle], retry, links, predecessors)
        if gone := [e.predecessor for e in new[retry] if e.predecessor not in predecessors]:
            raise LookupError(f"{handle} cannot be retried: its predecessor {gone[0]} was pruned")
    link(transaction, new)


def _cleared(links: Iterable[Dependency]) -> Write:
    return Write(_AWAITS, [(None, each.handle, each.number, each.retries) for each in links])


def _links(
    transaction: Transaction,
    by: str,
    handles: Collection[str],
    awaits: str = "",
    limit: int = sys.maxsize,
) -> list[Dependency]:
    """Return the links that have one of the handles in the column `by`."""
    query = _AWAITING[awaits] if awaits else _LINKS
    rows = transaction.select_among(query, dependencies.c[by], handles, most=limit)
    return list(map(Dependency._make, rows))


def _lock(
    transaction: Transaction, handles: Collection[str], *, skip_locked: bool = False
) -> dict[str, RunState]:
    query = _LOCK_FREE if skip_locked else _LOCK_ALL
    rows = transaction.select_among(query, runs.c.handle, handles)
    return {run.handle: run for run in remember_runs(transaction, rows)}
