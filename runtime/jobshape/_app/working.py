"""Running workers in this process."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from typing import Any

from jobshape._app.base import Base
from jobshape._job import Job
from jobshape._store.query.filters import (
    job_name,
)
from jobshape._worker.signals import calling_on_signal
from jobshape._worker.worker import Options, Worker, WorkerConfig

GRACE = timedelta(seconds=20)


class Working(Base):
    def work(
        self,
        *,
        until_idle: bool = False,
        concurrency: int = 10,
        jobs: Iterable[Job[Any, Any] | str] | None = None,
        grace: timedelta = GRACE,  # Past your platform's own wait, a deploy is a crash.
    ) -> None:
        """Runs handlers, callbacks and schedules until SIGTERM, SIGINT or `stop()`.

        With `until_idle`, it returns once nothing is due or backing off.
        """
        options = Options(concurrency=concurrency, until_idle=until_idle, grace=grace)
        with self._worker(jobs, options) as worker, calling_on_signal(worker.stop):
            worker.run()

    def stop(self) -> None:
        """Does to this App's workers in this process what SIGTERM does."""
        for worker in self._workers.copy():
            worker.stop()

    @contextmanager
    def _worker(
        self, jobs: Any, options: Options, loop: asyncio.AbstractEventLoop | None = None
    ) -> Iterator[Worker]:
        if type(options.concurrency) is not int or options.concurrency < 1:
            raise ValueError("concurrency should be an integer of at least 1")
        if not isinstance(options.grace, timedelta) or options.grace < timedelta(0):
            raise ValueError("grace should be a timedelta that is not negative")
        duties = self._duties(jobs)
        with self._database.apart() as database:
            worker = Worker(database, duties, options, loop)
            self._workers.add(worker)
            try:
                yield worker
            finally:
                self._workers.discard(worker)

    def _duties(self, jobs: Any = None) -> WorkerConfig:
        jobs = [jobs] if isinstance(jobs, str | Job) else jobs
        handlers = self._registry.handlers_for(None if jobs is None else map(job_name, jobs))
        schedules = list(self._registry.schedules.values())
        return WorkerConfig(
            catalog=self._catalog,
            handlers=handlers,
            callbacks={name: dict(each) for name, each in self._registry.callbacks.items()},
            schedules=schedules,
            lease=self._lease,
            prepare=partial(self._prepare, *(h.job for h in handlers), *(s.job for s in schedules)),
            shared=self._database,
        )
