"""The loop that claims runs, starts their handlers and records their outcomes, in batches."""

from __future__ import annotations

import asyncio
import math
import time
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from datetime import datetime
from functools import partial
from queue import Empty, SimpleQueue

from jobshape._clock import monotonic
from jobshape._log import log
from jobshape._queue.rules.leases import LeaseLost
from jobshape._queue.rules.lifecycle import Outcome, RunState
from jobshape._queue.rules.starting import Capabilities
from jobshape._queue.store import Claim, Demand, Exchange, Report, Store, is_outage
from jobshape._queue.store.claiming.claims import cancelled_handles
from jobshape._queue.store.events.backlog import end_backoffs
from jobshape._queue.worker.attempts import RunningAttempt
from jobshape._queue.worker.callbacks import CallbackRunner
from jobshape._queue.worker.calls import Caller
from jobshape._queue.worker.config import POLL_SECONDS, WorkerConfig
from jobshape._queue.worker.hooks import around_service_call, django_calls, enter_lifespans
from jobshape._queue.worker.lease import Lease
from jobshape._queue.worker.maintenance import Upgrader
from jobshape._queue.worker.outages import ErrorLog
from jobshape._queue.worker.related import PredecessorReader
from jobshape._queue.worker.services import BackgroundTask, Services, WorkerView
from jobshape._queue.worker.sources import RunSource
from jobshape._queue.worker.stopping import HungThreads, Shutdown

_IDLE_POLL_SECONDS = 0.02  # How often `until_idle` checks at first, while it has to wait.
_MAX_DEFERRALS = 1000
_MAX_DEFERRED_SECONDS = 600  # How long `until_idle` goes on while handlers only raise RetryAfter.


class Worker:
    """Runs what its source asks for. Any thread may call `wake` and `stop`."""

    def __init__(
        self,
        store: Store,
        config: WorkerConfig,
        source: RunSource,
        loop: asyncio.AbstractEventLoop | None = None,
    ):
        self._store, self._config, self._source = store, config, source
        self._handlers = {each.job.name: each for each in config.handlers}
        self._capabilities = Capabilities({}, frozenset())  # Replaced once the database is ready.
        self._lease, self._caller = Lease(store, config.lease), Caller(loop, config.loan)
        self._shutdown = Shutdown(config.grace)
        self._hung = HungThreads(self._caller, config.concurrency)
        self._errors: SimpleQueue[BaseException] = SimpleQueue()
        around = partial(around_service_call, config.loan)
        self._view = view = WorkerView(store, self._lease, self.wake, self._capabilities, around)
        callbacks = CallbackRunner(view, config, self._caller, self._errors.put)
        self._services = Services(view, [callbacks, Upgrader(), *config.services])
        self._settling = BackgroundTask("settling", self.wake)
        # Unlike an Event, this queue is safe to use in a signal handler.
        self._wake_ups: SimpleQueue[None] = SimpleQueue()
        self._outcomes: deque[tuple[RunningAttempt, Outcome]] = deque()
        self._held: dict[str, RunningAttempt] = {}  # The claims whose outcome is not stored yet.
        self._deferrals = Counter[tuple[str, int]]()  # By handle and position, only in `drain`.
        self._deferred_since = math.inf  # Since when every outcome has been a RetryAfter.
        self._started_at: datetime | None = None
        self._idle_since: datetime | None = None
        self._worked_at = monotonic()

    @property
    def is_leased(self) -> bool:
        return bool(self._lease.worker)

    def wake(self) -> None:
        """Have the loop look for work now, instead of at its next poll."""
        self._wake_ups.put(None)

    def stop(self, *, hurry: bool = True) -> None:
        """Stop claiming, and drain for the grace period. With `hurry`, a second call ends that."""
        self._shutdown.request(hurry=hurry)
        self.wake()

    def run(self) -> None:
        """Work until stopped, or until idle if the configuration says so."""
        if django := django_calls():
            django.fit_pools(self._config)
        with ExitStack() as stack:
            stack.callback(self._caller.close)
            hooks, shutdown = self._config.lifespans, self._shutdown
            if not enter_lifespans(stack, hooks, self._caller, lambda: shutdown.is_stopping):
                return
            # A lifespan is not shown the worker's error, so the code after its `yield` always runs.
            try:
                self._shutdown.supervise(self._run)
            finally:
                stack.close()

    def _run(self) -> None:
        if self._config.until_idle:  # Such a worker is meant to end, so it fails rather than wait.
            self._config.prepare()
        jobs = ", ".join(self._handlers) or "no job"
        log.info("Working on %s, %s", jobs, self._source.description)
        try:
            self._loop()
        finally:
            self._abandon_all()
            self._services.close(lambda: self._shutdown.release_at)
            self._settling.wait()
            self._close_lease()
        if not self._errors.empty():
            raise self._errors.get()

    def _loop(self) -> None:
        wait: float | None = 0
        is_draining, errors, shutdown = False, ErrorLog("Claiming"), self._shutdown
        self.wake()
        while wait is not None:
            is_woken, now = self._collect(wait), monotonic()
            if shutdown.is_stopping and not is_draining:
                is_draining = True
                log.info("Stopping; attempts still running: %d", len(self._held))
            for running in self._held.values():
                running.check_deadline(now)
                if now >= shutdown.release_at:
                    running.abandon(Outcome("stopped"))
            if (why := self._hung.check(now)) and not shutdown.is_stopping:
                shutdown.give_up(why)
            if shutdown.is_stopping and (not self._held or shutdown.is_overdue):
                return
            if self._config.loan and any(each.call.is_running for each in self._held.values()):
                wait = _IDLE_POLL_SECONDS  # A step would block, and the handler not time out.
                continue
            try:
                wait = self._step(is_woken=is_woken)
                errors.recovered()
            except LeaseLost:
                log.warning(
                    "This worker's lease expired; others will run its %d claims", len(self._held)
                )
                self._abandon_all()
                wait = 0
            except Exception as error:
                if not is_outage(error):
                    raise
                errors.failed(error)
                time.sleep(wait := POLL_SECONDS)

    def _collect(self, wait: float) -> bool:
        """Wait for a wake-up, and take all finished outcomes. Return whether there was either."""
        is_woken = False
        with suppress(Empty):
            while True:
                self._wake_ups.get(timeout=0 if is_woken else wait)
                is_woken = True
        while self._outcomes:
            running, outcome = self._outcomes.popleft()
            running.outcome, is_woken = running.outcome or outcome, True
            is_deferred = outcome.kind == "deferred"
            self._deferred_since = (
                min(self._deferred_since, monotonic()) if is_deferred else math.inf
            )
        return is_woken

    def _returned(
        self, running: RunningAttempt, outcome: Outcome, error: BaseException | None
    ) -> None:
        """Receive an attempt's outcome from its handler's thread or task."""
        if (
            self._config.raise_errors
            and error is not None
            and running.is_unexpected(outcome, error)
        ):
            self._errors.put(error)
        if self._config.ignore_delays and outcome.kind == "deferred":
            self._count_deferral(running.run)
        self._outcomes.append((running, outcome))
        self.wake()

    def _count_deferral(self, run: RunState) -> None:
        """Stop `drain` if a handler never stops raising RetryAfter, since that uses no attempt."""
        self._deferrals[run.handle, run.position] += 1
        if self._deferrals[run.handle, run.position] == _MAX_DEFERRALS:
            said = f"{run.job} {run.handle} raised RetryAfter {_MAX_DEFERRALS:,} times"
            self._errors.put(RuntimeError(f"{said}, so drain would never end"))

    def _open(self) -> None:
        """Take a lease, at the start and after losing one."""
        config, catalog = self._config, self._store.catalog
        config.prepare()
        self._store.setup.require_callbacks(wants := self._services.wants)
        jobs = [each.job for each in config.handlers]
        policies = {name: each.policy for name, each in self._handlers.items()}
        self._capabilities = self._view.capabilities = Capabilities(
            policies, catalog.digests(*jobs), catalog.older_digests(jobs), config.ignore_delays
        )
        if config.ignore_delays:
            self._store.write(end_backoffs, config.callbacks)
        self._started_at = self._store.now()
        limits = {name: policy.max_running for name, policy in policies.items()}
        self._lease.open(wants, catalog.all_digests(), limits, self._source.slots)

    def _step(self, *, is_woken: bool) -> float | None:
        """Do what is due. Return the seconds to wait before the next step, or None to end."""
        if not self._lease.worker:
            self._open()
        if not self._errors.empty():
            self._shutdown.request(hurry=False)
        now = monotonic()
        reports = {handle: running.report(now) for handle, running in self._held.items()}
        demand = self._source.demand(sum(not e.outcome or e.is_large for e in reports.values()))
        deferred_for = now - self._deferred_since
        is_stuck = self._config.until_idle and deferred_for >= _MAX_DEFERRED_SECONDS
        is_held_back = now < self._view.claim_after or self._hung.is_at_limit
        if self._shutdown.is_stopping or is_held_back or is_stuck:
            demand = Demand()
        is_needed = self._should_exchange(demand, is_woken)
        exchange = self._exchange(reports, demand) if is_needed else None
        self._source.update(exchange, self._held.keys())
        due_at = self._services.poll(exchange, is_stopping=self._shutdown.is_stopping)
        if not self._held and self._shutdown.is_stopping:
            return None
        if not self._held and is_stuck:
            log.warning("Handlers only raised RetryAfter for %d s; runs stay pending", deferred_for)
            return None
        poll = POLL_SECONDS
        if self._held or not self._config.until_idle:
            self._idle_since, self._worked_at = None, monotonic()
        elif self._is_idle():
            return None
        else:  # The wait is usually short, but a rate's window may last a day.
            poll = min(poll, max(_IDLE_POLL_SECONDS, (monotonic() - self._worked_at) / 10))
        if demand.slots:
            due_at = min(due_at, self._store.look_at(self._capabilities))
        deadline = min(self._lease.renew_at, due_at, *(e.deadline for e in self._held.values()))
        return max(0.0, min(deadline - monotonic(), poll))

    def _should_exchange(self, demand: Demand, is_woken: bool) -> bool:
        """Return whether there is something to write. An idle worker only renews its lease."""
        has_news = any(each.outcome or each.has_new_progress for each in self._held.values())
        if has_news or (is_woken and demand.slots) or monotonic() >= self._lease.renew_at:
            return True
        if self._held:
            cancelled = self._store.read(cancelled_handles, self._lease.worker)
            for handle in cancelled & self._held.keys():
                self._held[handle].ask_to_stop()
        return bool(demand.handles or (demand.slots and self._store.has_due(self._capabilities)))

    def _exchange(self, reports: dict[str, Report], demand: Demand) -> Exchange:
        """Store the progress and outcomes of the held attempts, and start newly claimed ones."""
        large = {h: each for h, each in reports.items() if each.is_large}
        # To the exchange, these attempts are still running.
        reports |= {handle: Report(each.run, age=each.age) for handle, each in large.items()}
        may_settle = not self._settling.is_busy()
        result = self._lease.exchange(self._capabilities, reports, demand, self._hung.count)
        for handle in reports:
            running, run = self._held[handle], result.held.get(handle)
            if run is None or run.claims != running.run.claims:
                self._let_go(self._held.pop(handle))
                if handle not in large:  # The thread that stores a large outcome closes that.
                    running.close(result.refused.get(handle))
            elif running.outcome is None:
                running.note_stored()
                if run.cancelled:
                    running.ask_to_stop()
        unsettled = [(each, self._held[h].close) for h, each in large.items() if h in self._held]
        self._start(result.claims)
        if unsettled and may_settle:
            report, close = unsettled[0]
            self._settling.start(
                self._lease.prepare_settling(self._capabilities, report, self._hung.count, close)
            )
        return result

    def _start(self, claims: Sequence[Claim]) -> None:
        """Begin an attempt for each new claim."""
        config, follow_ups = self._config, dict[str, list[str]]()
        for run in (each.run for each in claims if each.run.start_when):
            follow_ups.setdefault(run.job, []).append(run.handle)
        readers = {job: PredecessorReader(config.store, own) for job, own in follow_ups.items()}
        calls, now = [], monotonic()
        for claim in claims:
            handler, reader = self._handlers[claim.run.job], readers.get(claim.run.job)
            running = RunningAttempt(claim, handler, self._caller, config, reader, self._returned)
            self._held[claim.run.handle] = running
            calls.append(running.begin(now))
        # Even quick follow-ups wait for their shared read, and would then end one by one.
        self._caller.let_run(calls, to_end=any(len(own) > 1 for own in follow_ups.values()))

    def _is_idle(self) -> bool:
        if self._services.are_busy():
            return False
        since = self._idle_since = self._idle_since or self._store.now()
        names, started_at = self._config.callbacks, self._started_at or since
        return self._store.is_idle(self._capabilities, self._lease.worker, names, since, started_at)

    def _abandon_all(self) -> None:
        for running in self._held.values():
            self._let_go(running).abandon(Outcome("stopped"))
        self._held.clear()

    def _let_go(self, running: RunningAttempt) -> RunningAttempt:
        """Stop waiting for an attempt's handler, and count its thread if that is still running."""
        if running.call.is_running:
            self._caller.abandon(running.call, f"{running.run.job} {running.run.handle}")
        return running

    def _close_lease(self) -> None:
        try:
            self._lease.close()
        except Exception as error:
            if not is_outage(error):
                raise
            log.warning("The database is unavailable, so this worker's lease is left to expire")
