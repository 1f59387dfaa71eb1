"""Stores the runs that a handler asked for, in the transaction that delivers its target."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate

import sqlalchemy as sa

from jobshape._errors import UnstorableValue
from jobshape._queue.rules.lifecycle import Origin, Outcome, RunState
from jobshape._queue.rules.requests import Request
from jobshape._queue.store.connections import failures
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.queue import enqueue
from jobshape._queue.store.waiting import followups
from jobshape._secrets.scrubber import Scrubber

MOST_ROWS = 500  # The most targets and links of one attempt's children that an exchange stores.


def are_many(children: Sequence[Request]) -> bool:
    """Return whether storing these children would hold up an exchange."""
    rows = (len(item.targets) + len(each.after or ()) for each in children for item in each.items)
    return any(total > MOST_ROWS for total in accumulate(rows))


def _continuing(parent: RunState, child: Request) -> Request:
    """Give a child of its parent's own job the parent's schedule, whose ticks then wait for it."""
    if parent.schedule is None or child.job.name != parent.job:
        return child
    return child.coming_from(Origin(schedule=parent.schedule, overrode=parent.overrode))


def store(
    transaction: Transaction, children: Mapping[str, Sequence[Request]]
) -> dict[str, Outcome | None]:
    """Store the children of locked runs, given by the parent's handle. Each has all stored or none.

    Returns:
        The parents whose children were not stored. Each has the error to record if the database
        refused a child, or None if another transaction has locked a predecessor. The worker then
        tries again instead of waiting.
    """
    if not children:
        return {}
    before, run_sql = dict(transaction.runs), transaction.connection.exec_driver_sql
    requests = [_continuing(before[h], each) for h, own in children.items() for each in own]
    is_stored, refusal = False, None
    run_sql("SAVEPOINT jobshape_children")
    try:
        if all(_lock_predecessors(transaction, own) for own in children.values()):
            enqueue.store_children(transaction, requests)
            transaction.check_constraints()
            is_stored = True
    except (sa.exc.StatementError, UnstorableValue, LookupError, OverflowError) as error:
        if failures.is_outage(error):
            raise
        scrub = Scrubber(*(item.model for request in requests for item in request.items))
        why = scrub(failures.first_line(error))
        refusal = Outcome("error", f"a run from ctx.enqueue could not be stored: {why}")
    if not is_stored:
        run_sql("ROLLBACK TO SAVEPOINT jobshape_children")
        transaction.runs.clear()
        transaction.runs.update(before)
    run_sql("RELEASE SAVEPOINT jobshape_children")
    if is_stored or len(children) == 1:
        return {} if is_stored else dict.fromkeys(children, refusal)
    # One parent's children must not hold back the others, so try each parent alone.
    return {h: why for h, own in children.items() for why in store(transaction, {h: own}).values()}


def _lock_predecessors(transaction: Transaction, siblings: Sequence[Request]) -> bool:
    """Lock the stored runs that one attempt's children follow, or return False if one is locked."""
    own = {handle for request in siblings for handle in request.handles or ()}
    stored = dict.fromkeys(h for request in siblings for h in request.after or () if h not in own)
    return followups.lock_predecessors(transaction, stored, siblings[0].scope, wait=False)
