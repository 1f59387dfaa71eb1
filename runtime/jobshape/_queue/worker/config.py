"""The settings that an App gives a worker."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Protocol

from jobshape._context import AttemptState, Publisher
from jobshape._queue.registry import Function, Functions, Handler
from jobshape._queue.rules.lifecycle import RunState
from jobshape._queue.store import Store
from jobshape._queue.store.db.transaction import Transaction
from jobshape._queue.worker.calls import Call
from jobshape._queue.worker.services import Service
from jobshape._records import Target

if TYPE_CHECKING:
    from jobshape._queue.store.connections.django.in_tests import Loan

GRACE = timedelta(seconds=20)
POLL_SECONDS = 0.2


class AttemptPublisher(Publisher, Protocol):
    """A Publisher as its attempt's worker sees it. It is opened when the handler first uses it."""

    counts: dict[str, int]  # Columns of the assignment, which are stored as progress is.

    def on_delivery(self) -> Callable[[Transaction], None] | None:
        """Return a write to make in the transaction that records a delivery, if any."""


@dataclass(frozen=True, kw_only=True)
class WorkerConfig:
    """What a worker runs, and how. `App.work` explains the options that users can set."""

    store: Store  # Handlers use this one. The worker makes a copy with a pool of its own.
    prepare: Callable[[], object]  # Checks or creates the tables.
    handlers: Sequence[Handler]
    callbacks: Mapping[str, Functions]
    services: Sequence[Service]  # The worker adds those for its callbacks and its own upgrades.
    # The text is the key of the attempt's input.
    open_publisher: Callable[[Store, RunState, Target, str, AttemptState, Call], AttemptPublisher]
    lease: timedelta
    around: Sequence[Function] = ()
    lifespans: Sequence[Function] = ()
    concurrency: int = 10
    until_idle: bool = False
    grace: timedelta = GRACE
    ignore_delays: bool = False
    raise_errors: bool = False
    loan: Loan | None = None  # The connections of a Django test, which the worker then shares.

    def __post_init__(self) -> None:
        if type(self.concurrency) is not int or self.concurrency < 1:
            raise ValueError("concurrency should be an integer of at least 1")
        if not isinstance(self.grace, timedelta) or self.grace < timedelta(0):
            raise ValueError("grace should be a timedelta that is not negative")
