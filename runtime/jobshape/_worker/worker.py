"""The loop that claims runs, starts their handlers and records their outcomes, in batches."""

from __future__ import annotations

import asyncio
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from queue import Empty, SimpleQueue

from jobshape._catalog import Catalog
from jobshape._errors import WorkerExhausted
from jobshape._registry import Handler
from jobshape._rules.lifecycle import Outcome, Policy, RunState
from jobshape._schedules.definition import Definition
from jobshape._schedules.ticker import Ticker
from jobshape._store.db.database import Database, Transaction, is_outage, log
from jobshape._store.events import backlog
from jobshape._store.events import callbacks as cursors
from jobshape._store.queue import claims
from jobshape._store.queue.due import ClaimQuery
from jobshape._worker.attempts import Running
from jobshape._worker.background import BackgroundTask
from jobshape._worker.callbacks import CallbackRunner, Functions
from jobshape._worker.calls import Caller
from jobshape._worker.lease import Lease, LeaseLost
from jobshape._worker.listener import listen
from jobshape._worker.outages import ErrorLog
from jobshape._worker.upgrader import Upgrader

POLL_SECONDS = 0.2
_IDLE_POLL_SECONDS = 0.02  # While `until_idle` waits for a backoff, a callback or another worker.
_ABANDONED_PER_SLOT = 4  # With this many hung threads for each slot, a worker claims no more.
_SECONDS_TO_RECOVER = 5  # How long it then waits for one to return, before it gives up.
_BLOCKED_LOOP_SECONDS = 10  # How long an abandoned async call may block the event loop.
_UPGRADE_SECONDS = 5  # How long an upgrade may keep a worker from claiming anything else.
_LAST_WORD_SECONDS = 5  # How long after its grace a stopping worker still tries the database.


@dataclass(frozen=True, kw_only=True)
class Options:
    concurrency: int
    until_idle: bool
    grace: timedelta
    ignore_delays: bool = False
    raise_errors: bool = False


@dataclass(frozen=True, kw_only=True)
class WorkerConfig:
    """What an App gives a worker."""

    catalog: Catalog
    handlers: Sequence[Handler]
    callbacks: Mapping[str, Functions]
    schedules: Sequence[Definition]
    lease: timedelta
    prepare: Callable[[], object]
    shared: Database  # For what handlers do, which must not keep the worker from its lease.


class Worker:
    def __init__(
        self,
        database: Database,
        duties: WorkerConfig,
        options: Options,
        loop: asyncio.AbstractEventLoop | None = None,
    ):
        catalog, callbacks = duties.catalog, duties.callbacks
        self._database, self._catalog, self._options = database, catalog, options
        self._shared, self._prepare = duties.shared, duties.prepare
        self._ticker = Ticker(database, catalog, duties.schedules)
        self._handlers = {each.job.name: each for each in duties.handlers}
        self._offer = ClaimQuery({}, frozenset())  # Until the database is ready.
        self._callback_names = list(callbacks)
        self._lease, self._caller = Lease(database, duties.lease), Caller(loop)
        self._errors: SimpleQueue[BaseException] = SimpleQueue()
        self._feeder = CallbackRunner(
            database,
            catalog,
            callbacks,
            self._lease,
            self._caller,
            ignore_delays=options.ignore_delays,
            on_error=self._errors.put if options.raise_errors else lambda _: None,
        )
        self._upgrader = Upgrader(database, catalog, self._feeder.closed)
        self._ticking, self._upgrading, self._retrying = (
            BackgroundTask(self._wake_loop) for _ in range(3)
        )
        arguments = (database, self.wake, self._feeder.closed)
        self._listening = threading.Thread(target=listen, args=arguments, daemon=True)
        # Unlike an Event, this queue is safe to use in a signal handler.
        self._wake_ups: SimpleQueue[None] = SimpleQueue()
        self._outcomes: deque[tuple[Running, Outcome]] = deque()
        self._held: dict[str, Running] = {}  # Claimed, with no outcome stored yet.
        self._exhausted: WorkerExhausted | None = None
        self._at_limit_since = math.inf
        self._started_at: datetime | None = None
        self._hand_back_at = math.inf
        self._idle_since: datetime | None = None

    def wake(self) -> None:
        """There may be new work."""
        self._wake_loop()

    def _wake_loop(self) -> None:
        self._wake_ups.put(None)

    def stop(self) -> None:
        """Drains for the grace period. A second call ends that at once."""
        wait = 0 if self._is_stopping else self._options.grace.total_seconds()
        if self._exhausted:  # It was already draining, but must now end rather than be replaced.
            self._exhausted = None
            return
        self._hand_back_at = time.monotonic() + wait
        self._wake_loop()

    @property
    def is_leased(self) -> bool:
        return bool(self._lease.worker)

    @property
    def _is_stopping(self) -> bool:
        return self._hand_back_at < math.inf

    def run(self) -> None:
        """Work until stopped, in another thread so that a hung connection cannot delay a stop."""
        ended: SimpleQueue[BaseException | None] = SimpleQueue()

        def work() -> None:
            try:
                self._run()
                ended.put(None)
            except BaseException as error:  # noqa: BLE001 - The calling thread raises it.
                ended.put(error)

        threading.Thread(target=work, name="jobshape-claims", daemon=True).start()
        try:
            while time.monotonic() < self._hand_back_at + _LAST_WORD_SECONDS:
                with suppress(Empty):
                    error = ended.get(timeout=POLL_SECONDS)
                    break
            else:
                log.warning("Stopped without the database; this worker's lease is left to expire")
                error = None
        finally:
            self._hand_back_at = min(self._hand_back_at, time.monotonic())
        if error := error or self._exhausted:
            raise error

    def _run(self) -> None:
        if self._options.until_idle:  # Such a worker is meant to end, so it waits for no database.
            self._prepare()
        feeding = threading.Thread(target=self._feeder.run, args=[POLL_SECONDS], daemon=True)
        if self._callback_names:
            feeding.start()
        log.info("Working on %s", self._work())
        try:
            self._loop()
        finally:
            self._abandon_all()
            self._feeder.closed.set()
            self._feeder.wake_up.set()
            began = time.monotonic()  # It gets at least a second, to store the callbacks' places.
            while feeding.is_alive() and time.monotonic() < max(
                began + 1, min(self._hand_back_at, began + self._options.grace.total_seconds())
            ):
                feeding.join(0.1)
            for chore in (self._ticking, self._upgrading, self._retrying):
                chore.finish()
            self._caller.close()
            self._close_lease()
        if not self._errors.empty():
            raise self._errors.get()

    def _work(self) -> str:
        return f"{', '.join(self._handlers) or 'no job'}, {self._options.concurrency} at a time"

    def _loop(self) -> None:
        wait: float | None = 0
        is_draining, errors = False, ErrorLog("Claiming")
        self.wake()
        while wait is not None:
            is_woken = self._collect(wait)
            now = time.monotonic()
            if self._is_stopping and not is_draining:
                is_draining = True
                log.info("Stopping; attempts still running: %d", len(self._held))
            for running in self._held.values():
                running.check_deadline(now)
                if now >= self._hand_back_at:
                    running.abandon(Outcome("stopped"))
            self._check_abandoned(now)
            if self._is_stopping and (
                not self._held or now > self._hand_back_at + _LAST_WORD_SECONDS
            ):
                return
            try:
                wait = self._step(is_woken=is_woken)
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
                wait = POLL_SECONDS
                time.sleep(POLL_SECONDS)
                continue
            errors.recovered()

    def _collect(self, wait: float) -> bool:
        """Waits for news, and takes all that there is. Returns whether there was any."""
        is_woken = False
        with suppress(Empty):
            while True:
                self._wake_ups.get(timeout=0 if is_woken else wait)
                is_woken = True
        while self._outcomes:
            running, outcome = self._outcomes.popleft()
            running.outcome, is_woken = running.outcome or outcome, True
        return is_woken

    def _returned(self, running: Running, outcome: Outcome, error: BaseException | None) -> None:
        if self._options.raise_errors and error is not None and outcome.kind == "error":
            self._errors.put(error)
        self._outcomes.append((running, outcome))
        self._caller.after_others(running.call, self.wake)

    def _open(self) -> None:
        self._prepare()
        jobs = [each.job for each in self._handlers.values()]
        self._offer = self._make_offer(
            {name: each.policy for name, each in self._handlers.items()},
            self._catalog.digests(*jobs),
            self._catalog.older_digests(jobs),
        )
        if self._options.ignore_delays:
            self._database.write(partial(backlog.end_backoffs, names=self._callback_names))
        self._started_at = self._database.read(lambda transaction: transaction.now)
        self._lease.open(self._callback_names, self._catalog.all_digests())
        self._listen()  # Not sooner: two pools must not both make the Engine's first connection.

    def _make_offer(
        self, policies: Mapping[str, Policy], present: frozenset[str], older: frozenset[str]
    ) -> ClaimQuery:
        return ClaimQuery(policies, present, older, ignore_delays=self._options.ignore_delays)

    def _listen(self) -> None:
        if self._listening.ident is None and not self._database.is_sqlite:
            self._listening.start()

    def _free_slots(self) -> int:
        return self._options.concurrency - sum(not each.outcome for each in self._held.values())

    def _check_abandoned(self, now: float) -> None:
        """Stop claiming while too many threads hang, and give up if they do not return."""
        count = self._lease.abandoned_threads = self._caller.count_abandoned()
        is_at_limit = count >= _ABANDONED_PER_SLOT * self._options.concurrency
        self._at_limit_since = min(self._at_limit_since, now) if is_at_limit else math.inf
        if self._is_stopping or not count:
            return
        if now - self._at_limit_since >= _SECONDS_TO_RECOVER:
            why = f"{count} abandoned threads are still running"
        elif self._caller.loop_blocked_seconds() >= _BLOCKED_LOOP_SECONDS:
            why = "an async function that timed out is still blocking the event loop"
        else:
            return
        log.error("This worker needs a new process: %s", why)
        self.stop()
        self._exhausted = WorkerExhausted(f"{why}; start a new process")

    def _start_chores(self) -> None:
        if time.monotonic() >= self._ticker.look_at:
            self._ticking.start(self._ticker.tick)
        if time.monotonic() >= self._upgrader.retry_at:
            self._retrying.start(partial(self._upgrader.retry_stranded, self._offer))

    def _step(self, *, is_woken: bool) -> float | None:
        """Returns how long to wait before the next, or None to end."""
        if not self._lease.worker:
            self._open()
        if not self._errors.empty() and not self._is_stopping:
            self.stop()
        if not self._is_stopping:
            self._start_chores()
        is_claiming = not self._is_stopping and self._at_limit_since == math.inf
        slots = self._free_slots() if is_claiming else 0
        if (
            self._upgrading.is_busy()
            and time.monotonic() - self._upgrading.began < _UPGRADE_SECONDS
        ):
            slots = (
                0  # A claim would skip the runs that the upgrade has locked, and take their turn.
            )
        has_news = any(each.outcome or each.has_new_progress for each in self._held.values())
        is_due = has_news or (is_woken and slots) or time.monotonic() >= self._lease.renew_at
        if is_due or (
            (slots or self._held) and self._database.read(lambda t: self._look(t, slots))
        ):
            self._exchange(slots)

        if not self._held and self._is_stopping:
            return None
        if not self._held and self._options.until_idle:
            return self._until_idle()
        self._idle_since = None
        tick_at = math.inf if self._is_stopping or self._ticking.is_busy() else self._ticker.look_at
        deadline = min(
            [self._lease.renew_at, tick_at, *(each.deadline for each in self._held.values())]
        )
        return max(0.0, min(deadline - time.monotonic(), POLL_SECONDS))

    def _look(self, transaction: Transaction, slots: int) -> bool:
        """Whether there is work to claim. An idle worker thus writes only to renew its lease."""
        if self._held:
            for handle in (
                claims.cancelled_handles(transaction, self._lease.worker) & self._held.keys()
            ):
                self._held[handle].ask_to_stop()
        return bool(slots) and self._offer.has_due(transaction)

    def _exchange(self, slots: int) -> None:
        now = time.monotonic()
        reports = {handle: running.report() for handle, running in self._held.items()}

        def exchange(
            transaction: Transaction,
        ) -> tuple[dict[str, RunState], tuple[list[claims.Claim], list[str]]]:
            worker = self._lease.worker
            held = claims.settle(transaction, worker, self._offer, reports)
            if slots <= 0:
                return held, ([], [])
            return held, claims.claim(
                transaction,
                worker,
                self._catalog,
                self._offer,
                slots=slots,
                held=[
                    (run, now - self._held[handle].began if handle in self._held else 0)
                    for handle, run in held.items()
                ],
            )

        held, (claimed, outdated) = self._lease.fenced(exchange)
        for handle in reports:
            running, run = self._held[handle], held.get(handle)
            if run is None or run.claims != running.run.claims:
                self._let_go(self._held.pop(handle)).close()
                self._feeder.wake_up.set()
            elif running.outcome is None:
                running.note_stored()
                if run.cancelled:
                    running.ask_to_stop()
        for each in claimed:
            running = Running(
                each, self._handlers[each.run.job], self._caller, self._shared, self._returned
            )
            self._held[each.run.handle] = running
        self._caller.start([self._held[each.run.handle].call for each in claimed])
        if outdated:
            self._upgrading.start(partial(self._upgrader.upgrade, outdated, self._offer))

    def _until_idle(self) -> float | None:
        def is_idle(transaction: Transaction) -> bool:
            since = self._idle_since = self._idle_since or transaction.now
            worker, names = self._lease.worker, self._callback_names
            return not cursors.any_behind(
                transaction, worker, names, since, self._started_at or since
            ) and self._offer.is_idle(transaction, since)

        self._feeder.wake_up.set()
        has_chores = any(
            each.is_busy() for each in (self._ticking, self._upgrading, self._retrying)
        )
        return None if not has_chores and self._database.read(is_idle) else _IDLE_POLL_SECONDS

    def _abandon_all(self) -> None:
        for running in self._held.values():
            self._let_go(running).abandon(Outcome("stopped"))
        self._held.clear()

    def _let_go(self, running: Running) -> Running:
        if not running.call.has_ended:
            self._caller.abandon(running.call, f"{running.run.job} {running.run.handle}")
        return running

    def _close_lease(self) -> None:
        try:
            self._lease.close()
        except Exception as error:
            if not is_outage(error):
                raise
            log.warning("The database is unavailable, so this worker's lease is left to expire")
