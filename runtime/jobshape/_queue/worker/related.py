"""Gives an attempt its predecessors and checks its children, without blocking an event loop."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from jobshape import _results
from jobshape._job import Job
from jobshape._queue.children import Children
from jobshape._queue.rules.lifecycle import RunState
from jobshape._queue.rules.requests import Request
from jobshape._queue.store import Store, is_outage
from jobshape._queue.store.query import predecessors
from jobshape._queue.store.query.predecessors import Predecessors
from jobshape._queue.typed import upgraded_input, with_typed_results
from jobshape._queue.worker.config import WorkerConfig
from jobshape._records import Enqueued, Run
from jobshape._secrets.scrubber import Scrubber


class PredecessorReader:
    """Reads the predecessors of the follow-ups that start together, when the first of them asks.

    Each job has its own, so that a large fan-in cannot make another job's attempts time out.
    """

    def __init__(self, store: Store, handles: Sequence[str]):
        self._store, self._handles = store, handles
        self._reading = threading.Lock()
        self._found: dict[str, Predecessors] = {}

    def read(self, handle: str) -> Predecessors:
        """Return one run's predecessors. If the shared read has failed, read them alone."""
        # The cause of an error may be one run, which must not fail the others.
        with self._reading, suppress(Exception):
            handles, self._handles = self._handles, ()
            if len(handles) > 1:
                read = self._store.read_inputs(predecessors.read, handles)
                self._found = dict(zip(handles, read, strict=True))
        own = self._found.pop(handle, None)
        return own or self._store.read_inputs(predecessors.read, [handle])[0]


class RelatedRuns:
    """The runs before and after one attempt. Their secrets are hidden like its input's own."""

    def __init__(
        self,
        run: RunState,
        config: WorkerConfig,
        scrubber: Scrubber,
        reader: PredecessorReader | None,
    ):
        self._run, self._store, self._catalog = run, config.store, config.store.catalog
        self._scrubber, self._reader = scrubber, reader
        self._predecessors: list[Run] | None = None if run.start_when else []
        self._children = Children(run)
        self.children = self._children.requests
        self.unchecked: list[Request] = []  # The requests that were made on an event loop.
        self.outage: Exception | None = None  # It is worth a retry, whatever `retry_on` says.

    def predecessors(self) -> list[Run]:
        """Return the predecessors with their exact results. The first call reads the database."""
        if self._predecessors is None:
            assert self._reader is not None
            with self._noting_outage():
                found = self._reader.read(self._run.handle)
            # A result may hold a secret of a run further up the chain, or of an unknown job.
            for exact, shown in found.redacted:
                self._scrubber.add_removed(exact, shown)
            self._predecessors = list(map(self._typed, found.runs))
        return self._predecessors

    def _typed(self, run: Run) -> Run:
        job, scrub = self._catalog.jobs.get(run.job), self._scrubber
        upgraded = upgraded_input(run, self._catalog)
        scrub.add(run.input, upgraded)
        for schema in (each.result for each in (job.versions if job else ())):
            if schema and _results.has_secrets(schema):
                scrub.add(*(_results.held(schema, each.result) for each in run.assignments))
        run = replace(run, input=upgraded)
        run = with_typed_results(run, job, self._catalog, upgrade=True, reveal=True)
        if job and job.result and run.version < job.version and _results.has_secrets(job.result):
            scrub.add(*(job.result.hold(each.result) for each in run.assignments))
        return run

    def enqueue(self, job: Job[Any, Any], input: Any, options: Any) -> list[Enqueued[Any]]:
        return self._children.add(job, input, options, self._check)

    def check_the_rest(self) -> None:
        """Check the requests that were made on an event loop. Call this in a thread."""
        for request in self.unchecked:
            self._store.check_children(request, self._children.handles)

    def _check(self, request: Request, handles: Collection[str]) -> None:
        self._catalog.register(request.job)
        self._scrubber.add(*(each.model for each in request.items))
        if asyncio._get_running_loop():
            self.unchecked.append(request)
        else:
            with self._noting_outage():
                self._store.check_children(request, handles)

    @contextmanager
    def _noting_outage(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.outage = error if is_outage(error) else self.outage
            raise
