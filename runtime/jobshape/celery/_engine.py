"""Attaches an App to a Celery app: one task, and the threads behind it in each worker process."""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import IO, Any

from celery import Celery, current_app, signals
from celery.concurrency.prefork import TaskPool

from jobshape._app import App
from jobshape._job import Job
from jobshape._store.database import Database, log
from jobshape._store.filters import job_name, well_formed
from jobshape._worker.worker import Worker
from jobshape.celery._broker import TASK, Broker
from jobshape.celery._workers import Invited, Requests, Sweeper

_SECONDS_TO_RESTART, _SECONDS_TO_STOP = 5, 3


def attach(
    celery: Celery,
    app: App,
    *,
    queues: Mapping[Job[Any, Any], str] | Mapping[str, str] | None = None,
    resend_after: timedelta = timedelta(seconds=10),  # How long a lost message may go unnoticed.
) -> None:
    """Has the Celery app's workers run the App's jobs, each from its queue or the default one."""
    if not isinstance(resend_after, timedelta) or resend_after <= timedelta(0):
        raise ValueError("resend_after should be a positive timedelta")
    routes = {job_name(job): queue for job, queue in (queues or {}).items()}
    if unknown := routes.keys() - app._catalog.jobs.keys():
        raise ValueError(f"queues names {min(unknown)!r}, which is not an imported job")
    wanted = app, routes, resend_after
    if (attached := getattr(celery, "_jobshape", None)) is not None or app._announce is not None:
        if attached != wanted:
            raise ValueError("one App attaches to one Celery app, with one set of options")
        return
    celery._jobshape = wanted
    engine = Engine(celery, app, Broker(celery, app._catalog, routes, resend_after))

    def run(handle: str) -> None:
        engine.run(handle)

    celery.task(
        run,
        name=TASK,
        shared=False,
        max_retries=0,
        autoretry_for=(),
        ignore_result=True,
        store_errors_even_if_ignored=False,
    )
    engine.follow_signals()


class _Kept:
    """Keeps a worker running in a thread."""

    def __init__(
        self,
        database: Database,
        make: Callable[[Database], Worker],
        first: Callable[[], object] = tuple,
    ):
        self.worker: Worker | None = None
        self.stopped = threading.Event()
        self._thread = threading.Thread(
            target=self._keep, args=(database, make, first), name="jobshape-worker", daemon=True
        )
        self._thread.start()

    def _keep(
        self, shared: Database, make: Callable[[Database], Worker], first: Callable[[], object]
    ) -> None:
        first()
        while not self.stopped.is_set():
            try:
                with shared.apart() as database:
                    self.worker = make(database)
                    if not self.stopped.is_set():
                        self.worker.run()
            except Exception:  # noqa: BLE001 - As for a table that is behind, someone may mend it.
                log.exception("jobshape has stopped in this process, and will start again")
                self.stopped.wait(_SECONDS_TO_RESTART)

    def stop(self) -> None:
        self.stopped.set()
        if self.worker:
            self.worker.stop()
            self._thread.join(_SECONDS_TO_STOP)


class Engine:
    def __init__(self, celery: Celery, app: App, broker: Broker):
        self._celery, self._app, self.broker = celery, app, broker
        self._database = app._database
        self._lock, self._requests = threading.Lock(), Requests()
        self._invited: _Kept | None = None
        self._sweeper: _Kept | None = None
        self._election: IO[bytes] | None = None
        app._announce = self._announce

    def _announce(self, handles: list[str]) -> None:
        """Not for a database that a test has swapped in, nor for one that no worker shares."""
        if self._app._database is self._database and not self._database.is_in_memory:
            self.broker.announce(self._database, handles)

    def run(self, handle: object) -> None:
        """One attempt, if the run is due. A message that is late or repeated does nothing."""
        if not isinstance(handle, str) or not well_formed(handle):
            return
        ended = threading.Event()
        self._requests.put((handle, ended))
        with self._lock:
            kept = self._invited = self._invited or _Kept(
                self._database, lambda own: Invited(own, self._app._duties(), self._requests)
            )
        if kept.worker:
            kept.worker.wake()
        # While there is no lease nothing is claimed, and the slot is better left to other tasks.
        while not ended.wait(_SECONDS_TO_RESTART):
            if not (kept.worker and kept.worker.is_leased):
                ended.set()
        self._announce([handle])  # Its next target need not wait for a sweep.

    def sweep(self, first: Callable[[], object] = tuple) -> None:
        with self._lock:
            self._sweeper = self._sweeper or _Kept(
                self._database, lambda own: Sweeper(own, self._app._duties(), self.broker), first
            )

    def stop(self, **_: Any) -> None:
        with self._lock:
            kept, self._invited, self._sweeper = (self._invited, self._sweeper), None, None
        for each in filter(None, kept):
            each.stop()

    def follow_signals(self) -> None:
        """Celery's signals are for all of its apps."""
        connect: dict[Any, Callable[..., None]] = {
            signals.worker_init: self._before_forking,
            signals.worker_process_init: self._in_child,
            signals.worker_ready: self._when_ready,
            signals.worker_process_shutdown: self.stop,
            signals.worker_shutdown: self.stop,
        }
        for signal, receiver in connect.items():
            signal.connect(receiver, weak=False, dispatch_uid=f"jobshape {id(self)}")

    def _before_forking(self, sender: Any, **_: Any) -> None:
        if sender.app is self._celery:
            self._election = tempfile.TemporaryFile()  # noqa: SIM115 - It lasts as the node does.

    def _in_child(self, **_: Any) -> None:
        """One child of a node sweeps. Its lock passes to another however it dies."""
        if current_app._get_current_object() is self._celery:
            self.sweep(self._be_elected)

    def _be_elected(self) -> None:
        if self._election and hasattr(os, "lockf"):
            os.lockf(self._election.fileno(), os.F_LOCK, 0)

    def _when_ready(self, sender: Any, **_: Any) -> None:
        """A parent that forks must have no threads."""
        if sender.app is self._celery and not isinstance(sender.pool, TaskPool):
            self.sweep()
