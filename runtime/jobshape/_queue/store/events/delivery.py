"""Loads the events that callbacks are to be called with, together with their runs' inputs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from jobshape._queue.catalog import Catalog
from jobshape._queue.rules.callbacks import Delivery
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.store.events import backlog, callbacks, feed
from jobshape._queue.store.query.reads import as_event
from jobshape._queue.store.queue import inputs
from jobshape._records import Event
from jobshape.model import Model


class EventWithInput(NamedTuple):
    """An event, with what a worker needs to give a callback the run's input."""

    event: Event
    digest: str
    input: Model | None  # None if this process cannot read the input.


def new_events(
    transaction: Transaction,
    catalog: Catalog,
    wants: Mapping[str, Collection[callbacks.Want]],
    after: int,
    limit: int,
) -> tuple[list[tuple[EventWithInput, feed.Position]], feed.Position, dict[str, set[str]]]:
    """Read the next events that any of these callbacks wants.

    Returns:
        Each event with its position in the feed, the position that the read reached, and for each
        callback the runs whose events must wait behind one in its backlog.
    """
    which = callbacks.wanted(set[callbacks.Want]().union(*wants.values()))
    rows = feed.read_rows(transaction, which, after, limit)
    # Saving a position needs its event, and one that no callback wants may be pruned by then.
    reached = feed.position_of(rows[-1]) if rows else feed.last_event(transaction)
    handles = {row.handle for row in rows}
    blocked = {name: backlog.blocked_runs(transaction, name, handles) for name in wants if rows}
    events = _with_inputs(transaction, catalog, rows)
    return [(event, feed.position_of(row)) for event, row in events], reached, blocked


def due_retries(
    transaction: Transaction, catalog: Catalog, name: str, limit: int
) -> list[tuple[EventWithInput, Delivery]]:
    """Read the events that a callback should try again now, each with the record of its tries."""
    events = _with_inputs(transaction, catalog, backlog.due(transaction, name, limit))
    return [
        (event, Delivery._make(getattr(row, f) for f in Delivery._fields)) for event, row in events
    ]


def _with_inputs(
    transaction: Transaction, catalog: Catalog, rows: Sequence[Any]
) -> list[tuple[EventWithInput, Any]]:
    models = inputs.load_models(transaction, catalog, rows)
    return [(EventWithInput(as_event(r), r.digest, models.get(r.handle)), r) for r in rows]
