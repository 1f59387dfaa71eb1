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
from jobshape._registry import Handler
from jobshape._rules.lifecycle import Outcome, Policy, RunState
from jobshape._rules.scheduling import Definition
from jobshape._store import claims, cursors
from jobshape._store.database import Database, Transaction, is_outage, log
from jobshape._store.due import Offer
from jobshape._worker.attempts import Running
from jobshape._worker.calls import Caller
from jobshape._worker.chores import Chore
from jobshape._worker.feeder import Feeder, Functions
from jobshape._worker.lease import Lease, LeaseLost
from jobshape._worker.listener import listen
from jobshape._worker.ticker import Ticker
from jobshape._worker.upgrader import Upgrader

POLL_SECONDS = 0.2
_IDLE_POLL_SECONDS = 0.02  # While `until_idle` waits for a backoff, a callback or another worker.
_WARN_EVERY_SECONDS = 30
_DRAIN_SECONDS = 30  # An attempt older than this is not waited for, to run a suspect alone.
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
class Duties:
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
        duties: Duties,
        options: Options,
        loop: asyncio.AbstractEventLoop | None = None,
    ):
        catalog, callbacks = duties.catalog, duties.callbacks
        self._database, self._catalog, self._options = database, catalog, options
        self._shared, self._prepare = duties.shared, duties.prepare
        self._ticker = Ticker(database, catalog, duties.schedules)
        self._handlers = {each.job.name: each for each in duties.handlers}
        self._offer = Offer({}, frozenset())  # Until the database is ready.
        self._callback_names = list(callbacks)
        self._lease, self._caller = Lease(database, duties.lease), Caller(loop)
        self._errors: SimpleQueue[BaseException] = SimpleQueue()
        self._feeder = Feeder(
            database,
            catalog,
            callbacks,
            self._lease,
            self._caller,
            ignore_delays=options.ignore_delays,
            on_error=self._errors.put if options.raise_errors else lambda _: None,
        )
        self._upgrader = Upgrader(database, catalog, self._feeder.closed)
        self._ticking, self._upgrading, self._retrying = (Chore(self._wake_loop) for _ in range(3))
        arguments = (database, self.wake, self._feeder.closed)
        self._listening = threading.Thread(target=listen, args=arguments, daemon=True)
        # Unlike an Event, this queue is safe to use in a signal handler.
        self._wake_ups: SimpleQueue[None] = SimpleQueue()
        self._outcomes: deque[tuple[Running, Outcome]] = deque()
        self._held: dict[str, Running] = {}  # Claimed, with no outcome stored yet.
        self._busy: set[Running] = set()  # Each takes a slot, even after its timeout.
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
        self._hand_back_at = time.monotonic() + wait
        self._wake_loop()

    @property
    def is_leased(self) -> bool:
        return bool(self._lease.worker)

    @property
    def _is_stopping(self) -> bool:
        return self._hand_back_at < math.inf

    def run(self) -> None:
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
            self._feeder.nudge.set()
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
        is_draining, warn_at = False, 0.0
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
                if now >= warn_at:
                    warn_at = now + _WARN_EVERY_SECONDS
                    log.warning(
                        "The database is away; trying until it is back: %s",
                        getattr(error, "orig", error),
                    )
                wait = POLL_SECONDS
                time.sleep(POLL_SECONDS)
                continue
            if warn_at:
                log.info("The database is back")
            warn_at = 0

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
            self._busy.discard(running)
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
        self._lease.open(self._callback_names, self._catalog.all_digests())
        self._listen()  # Not sooner: two pools must not both make the Engine's first connection.

    def _make_offer(
        self, policies: Mapping[str, Policy], present: frozenset[str], older: frozenset[str]
    ) -> Offer:
        return Offer(policies, present, older, ignore_delays=self._options.ignore_delays)

    def _listen(self) -> None:
        if self._listening.ident is None and not self._database.is_sqlite:
            self._listening.start()

    def _free_slots(self) -> int:
        return self._options.concurrency - len(self._busy)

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
        slots = 0 if self._is_stopping else self._free_slots()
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
        recently = time.monotonic() - _DRAIN_SECONDS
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
                held=list(held.values()),
                can_drain=all(
                    self._held[each].began > recently for each in held if each in self._held
                ),
            )

        held, (claimed, outdated) = self._lease.fenced(exchange)
        for handle in reports:
            running, run = self._held[handle], held.get(handle)
            if run is None or run.claims != running.run.claims:
                self._held.pop(handle).close()
                self._feeder.nudge.set()
            elif running.outcome is None:
                running.note_stored()
                if run.cancelled:
                    running.ask_to_stop()
        for each in claimed:
            running = Running(
                each, self._handlers[each.run.job], self._caller, self._shared, self._returned
            )
            self._held[each.run.handle] = running
            self._busy.add(running)
        self._caller.start([self._held[each.run.handle].call for each in claimed])
        if outdated:
            self._upgrading.start(partial(self._upgrader.upgrade, outdated, self._offer))

    def _until_idle(self) -> float | None:
        def is_idle(transaction: Transaction) -> bool:
            since = self._idle_since = self._idle_since or transaction.now
            worker, names = self._lease.worker, self._callback_names
            return not cursors.any_behind(
                transaction, worker, names, since
            ) and self._offer.is_idle(transaction, since)

        self._feeder.nudge.set()
        has_chores = any(
            each.is_busy() for each in (self._ticking, self._upgrading, self._retrying)
        )
        return None if not has_chores and self._database.read(is_idle) else _IDLE_POLL_SECONDS

    def _abandon_all(self) -> None:
        for running in self._held.values():
            running.abandon(Outcome("stopped"))
        self._held.clear()

    def _close_lease(self) -> None:
        try:
            self._lease.close()
        except Exception as error:
            if not is_outage(error):
                raise
            log.warning("The database is away, so this worker's lease is left to expire")
