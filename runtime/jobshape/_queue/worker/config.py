"""The settings that an App gives a worker."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from jobshape._features.archive.archiver import Archiver
from jobshape._features.schedules.definition import Definition
from jobshape._queue.catalog import Catalog
from jobshape._queue.registry import Function, Functions, Handler
from jobshape._queue.store import Store

GRACE = timedelta(seconds=20)
POLL_SECONDS = 0.2


@dataclass(frozen=True, kw_only=True)
class WorkerConfig:
    """What a worker runs, and how. `App.work` explains the options that users can set."""

    store: Store  # Handlers use this one. The worker makes a copy with a pool of its own.
    catalog: Catalog
    prepare: Callable[[], object]  # Checks or creates the tables.
    handlers: Sequence[Handler]
    callbacks: Mapping[str, Functions]
    schedules: Collection[Definition]  # A live view, which shows those that are added later.
    lease: timedelta
    around: Sequence[Function] = ()
    lifespans: Sequence[Function] = ()
    archiver: Archiver | None = None
    keep: timedelta | None = None
    concurrency: int = 10
    until_idle: bool = False
    grace: timedelta = GRACE
    retry_stranded: bool = True
    ignore_delays: bool = False
    raise_errors: bool = False

    def __post_init__(self) -> None:
        if type(self.concurrency) is not int or self.concurrency < 1:
            raise ValueError("concurrency should be an integer of at least 1")
        if not isinstance(self.grace, timedelta) or self.grace < timedelta(0):
            raise ValueError("grace should be a timedelta that is not negative")
