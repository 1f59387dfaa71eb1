"""Attaches an App to a Celery app: one task, and a sweep beside each worker."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import Any

from celery import Celery, signals

from jobshape import WorkerExhausted
from jobshape._app import App
from jobshape._job import Job
from jobshape._store.db.database import log
from jobshape._store.query.filters import job_name, well_formed
from jobshape._worker.signals import calling_on_signal
from jobshape.celery._broker import TASK, Broker
from jobshape.celery._supervisor import supervise
from jobshape.celery._workers import Invited, Sweeper

_PATIENCE_SECONDS = 5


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


class Engine:
    def __init__(self, celery: Celery, app: App, broker: Broker):
        self._celery, self._app, self.broker = celery, app, broker
        self._database = app._database
        self._lock = threading.Lock()
        self._invited: tuple[Invited, threading.Thread] | None = None
        self._stop_sweeping: Callable[[], None] | None = None
        self._is_pool_child = False
        app._announce = self._announce

    def _announce(self, handles: list[str]) -> None:
        """Not for a database that a test has swapped in, nor for one that no worker shares."""
        if self._app._database is self._database and not self._database.is_in_memory:
            self.broker.announce(self._database, handles)

    def run(self, handle: object) -> None:
        """One attempt, if the run is due. A message that is late or repeated does nothing."""
        if not isinstance(handle, str) or not well_formed(handle):
            return
        worker, thread = self._started()
        ended = worker.invite(handle)
        # While there is no lease nothing is claimed, and the slot is better left to other tasks.
        while not ended.wait(_PATIENCE_SECONDS):
            if not (thread.is_alive() and worker.is_leased):
                ended.set()
        self._announce([handle])  # Its next target need not wait for a sweep.

    def _started(self) -> tuple[Invited, threading.Thread]:
        def work() -> None:
            with stack:
                try:
                    worker.run()
                except WorkerExhausted:  # Other pools cannot be replaced, and keep their threads.
                    if self._is_pool_child:
                        os.kill(os.getpid(), signal.SIGTERM)
                except Exception:  # noqa: BLE001 - The next message starts another.
                    log.exception("This process could not work on jobshape's runs")

        with self._lock:
            if self._invited is None or not self._invited[1].is_alive():
                duties, stack = self._app._duties(), ExitStack()
                worker = Invited(stack.enter_context(self._database.apart()), duties)
                thread = threading.Thread(target=work, name="jobshape-worker", daemon=True)
                thread.start()
                self._invited = worker, thread
            return self._invited

    def stop(self, **_: Any) -> None:
        with self._lock:
            invited, self._invited = self._invited, None
        if invited:
            invited[0].stop()
            invited[1].join(_PATIENCE_SECONDS)

    @contextmanager
    def sweeper(self) -> Iterator[Sweeper]:
        with self._database.apart() as database:
            yield Sweeper(database, self._app._duties(), self.broker)

    def _sweep(self) -> None:
        signals.worker_process_init.send(sender=None)  # Callbacks run here, and may need that.
        with self.sweeper() as sweeper, calling_on_signal(sweeper.stop):
            sweeper.run()

    def follow_signals(self) -> None:
        """Celery's signals are for all of its apps."""

        def starting(instance: Any, **_: Any) -> None:
            if instance.app is self._celery:
                self._stop_sweeping = supervise(self._sweep)

        def stopping(sender: Any, **_: Any) -> None:
            self.stop()
            if sender.app is self._celery and self._stop_sweeping:
                self._stop_sweeping()

        def forked(**_: Any) -> None:
            self._is_pool_child = True

        options = {"weak": False, "dispatch_uid": f"jobshape {id(self)}"}
        signals.celeryd_after_setup.connect(starting, **options)
        signals.worker_process_init.connect(forked, **options)
        signals.worker_shutdown.connect(stopping, **options)
        signals.worker_process_shutdown.connect(self.stop, **options)
