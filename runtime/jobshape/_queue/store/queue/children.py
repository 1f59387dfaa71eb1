"""Stores the runs that a handler asked for, in the transaction that delivers its target."""

from __future__ import annotations

from collections.abc import Sequence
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
    transaction: Transaction, parent: RunState, children: Sequence[Request], delivered: Outcome
) -> Outcome | None:
    """Store all of an attempt's children or none, and return the outcome to record.

    The outcome is an error if the database refuses a child. It is None if another transaction has
    locked a predecessor, so that the worker tries again instead of waiting.
    """
    own = {handle for request in children for handle in request.handles or ()}
    stored = dict.fromkeys(h for request in children for h in request.after or () if h not in own)
    before, run_sql = dict(transaction.runs), transaction.connection.exec_driver_sql
    outcome: Outcome | None = None
    run_sql("SAVEPOINT jobshape_children")
    try:
        if followups.lock_predecessors(transaction, stored, children[0].scope, wait=False):
            enqueue.admit_children(transaction, [_continuing(parent, each) for each in children])
            if not transaction.is_sqlite:  # A deferred constraint would fail the whole exchange.
                run_sql("SET CONSTRAINTS ALL IMMEDIATE")
            outcome = delivered
    except (sa.exc.StatementError, UnstorableValue, LookupError, OverflowError) as error:
        if failures.is_outage(error):
            raise
        scrub = Scrubber(*(item.model for request in children for item in request.items))
        why = scrub(failures.first_line(error))
        outcome = Outcome("error", f"a run from ctx.enqueue could not be stored: {why}")
    if outcome is not delivered:
        run_sql("ROLLBACK TO SAVEPOINT jobshape_children")
        transaction.runs.clear()
        transaction.runs.update(before)
    run_sql("RELEASE SAVEPOINT jobshape_children")
    return outcome
