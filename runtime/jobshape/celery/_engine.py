"""Attaches an App to a Celery app: one task, and a sweep beside each worker."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from celery import Celery, signals

from jobshape import WorkerExhausted
from jobshape._app import DEFAULT_URL, App
from jobshape._log import log
from jobshape._queue.registry import check_plain
from jobshape._queue.rules.selection import job_name, well_formed
from jobshape._queue.store.connections.urls import parse
from jobshape._queue.worker.maintenance import Listener
from jobshape._queue.worker.signals import calling_on_signal
from jobshape._queue.worker.sources import Polling
from jobshape._queue.worker.worker import Worker
from jobshape.celery._broker import Broker
from jobshape.celery._routes import TASK, QueueOption, is_function
from jobshape.celery._sources import Messages
from jobshape.celery._supervisor import supervise

_WAIT_SECONDS = 5
_NOMINAL_SLOTS = 5  # Celery limits the attempts, so this only sets the limit on hung threads.


def attach(
    celery: Celery,
    app: App,
    *,
    queues: Mapping[Any, QueueOption] | None = None,
    resend_after: timedelta = timedelta(seconds=10),
) -> None:
    """Have a Celery app's workers run an App's jobs. Attaching again changes nothing.

    Args:
        celery: The Celery app.
        app: The App whose handlers, callbacks and schedules to run.
        queues: The Celery queue of each job, or a plain function that takes the job's input and
            returns one. Other jobs use Celery's default queue, as does a run whose function
            returns None or fails.
        resend_after: How long a lost message may go unnoticed.

    Raises:
        ValueError: The App is on the default SQLite file, an option is not valid, or either app is
            already attached in another way.
        TypeError: A queue's function is async, or does not take an input.
    """
    default = parse(DEFAULT_URL)
    if app.engine.url == default.set(database=str(Path(str(default.database)).absolute())):
        raise ValueError(
            "this App is on the default database, ./jobshape.db, which Celery's workers may not "
            "share; set JOBSHAPE_DATABASE_URL to your PostgreSQL database, or to memory:// where "
            "no worker is needed, as in tests"
        )
    if not isinstance(resend_after, timedelta) or resend_after <= timedelta(0):
        raise ValueError("resend_after should be a positive timedelta")
    routes = {job_name(job): queue for job, queue in (queues or {}).items()}
    if unknown := routes.keys() - app._catalog.jobs.keys():
        raise ValueError(f"queues names {min(unknown)!r}, which is not an imported job")
    for function in filter(is_function, routes.values()):
        check_plain(function, "input")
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
    """Runs the built-in worker inside Celery's processes, and the sweep beside them."""

    def __init__(self, celery: Celery, app: App, broker: Broker):
        self._celery, self._app, self.broker = celery, app, broker
        self._store = app._store
        self._lock = threading.Lock()
        self._running: tuple[Worker, threading.Thread, Messages] | None = None
        self._stop_sweeping: Callable[[], None] | None = None
        self._main_pid: int | None = None  # The process of the Celery worker itself.
        self._is_pool_child = False
        app._announce = self._announce

    def _announce(self, handles: list[str]) -> None:
        """Tell the broker of runs, unless the database is in memory or a test has replaced it."""
        if self._app._store is self._store and not self._store.database.is_in_memory:
            self.broker.announce(self._store, handles)

    def run(self, handle: object) -> None:
        """Make one attempt at a run, if it is due. A late or repeated message does nothing."""
        if not isinstance(handle, str) or not well_formed(handle):
            return
        worker, thread, messages = self._started()
        request = messages.request(handle)
        worker.wake()
        # While there is no lease nothing is claimed, and the slot is better left to other tasks.
        while not request.done.wait(_WAIT_SECONDS):
            if not (thread.is_alive() and worker.is_leased):
                request.done.set()
        if not request.has_run_ended:
            self._announce([handle])  # The run's next target need not wait for a sweep.

    def _started(self) -> tuple[Worker, threading.Thread, Messages]:
        """Return this process's worker, its thread and its source, starting them if necessary."""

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
            if self._running is None or not self._running[1].is_alive():
                # A process that cannot be replaced has no limit on hung threads. Stopping its
                # worker would free none of them, and would repeat the healthy attempts beside them.
                slots = _NOMINAL_SLOTS if self._is_pool_child else sys.maxsize
                config = self._app._worker_config(concurrency=slots, grace=timedelta(0))
                config = replace(config, callbacks={}, services=())  # The sweep has those.
                stack, messages = ExitStack(), Messages()
                worker = Worker(stack.enter_context(self._store.with_own_pool()), config, messages)
                thread = threading.Thread(target=work, name="jobshape-worker", daemon=True)
                thread.start()
                self._running = worker, thread, messages
            return self._running

    def stop(self, **_: Any) -> None:
        with self._lock:
            running, self._running = self._running, None
        if running:
            running[0].stop()
            running[1].join(_WAIT_SECONDS)

    @contextmanager
    def sweeper(self) -> Iterator[Worker]:
        """Yield the worker that runs beside Celery's, and does everything but run handlers."""
        config, sweep = self._app._worker_config(concurrency=_NOMINAL_SLOTS), self.broker
        config = replace(config, services=[*config.services, sweep, Listener(sweep.wake)])
        with self._store.with_own_pool() as store:
            yield Worker(store, config, Polling(None, "as the sweep for Celery"))

    def _sweep(self) -> None:
        signals.worker_process_init.send(sender=None)  # Callbacks run here, and may need that.
        # A signal to the whole group comes again from the supervisor, and must not hurry the stop.
        with self.sweeper() as sweeper, calling_on_signal(partial(sweeper.stop, hurry=False)):
            sweeper.run()

    def follow_signals(self) -> None:
        """Start and stop with this Celery app's workers. Celery signals every app's listeners."""

        def starting(instance: Any, **_: Any) -> None:
            if instance.app is self._celery:
                self._stop_sweeping = supervise(self._sweep)
                refuse_new_schedules()

        def refuse_new_schedules(**_: Any) -> None:
            # A pool's process may define them before its first task, as the sweep then does too.
            if self._stop_sweeping:
                self._app._schedules.late_pid = os.getpid()

        def stopping(sender: Any, **_: Any) -> None:
            self.stop()
            if sender.app is self._celery and self._stop_sweeping:
                self._stop_sweeping()

        def created(**_: Any) -> None:
            self._main_pid = os.getpid()

        def process_started(**_: Any) -> None:
            self._is_pool_child = os.getpid() != self._main_pid  # The solo pool signals this too.

        options = {"weak": False, "dispatch_uid": f"jobshape {id(self)}"}
        signals.worker_init.connect(created, **options)
        signals.celeryd_after_setup.connect(starting, **options)
        signals.worker_process_init.connect(process_started, **options)
        signals.task_prerun.connect(refuse_new_schedules, **options)
        signals.worker_shutdown.connect(stopping, **options)
        signals.worker_process_shutdown.connect(self.stop, **options)
