"""One claimed attempt: its context, its deadlines, and how its handler ended."""

from __future__ import annotations

import asyncio
import logging
import math
import threading
import time
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import ValidationError

from jobshape import _tracing
from jobshape._context import Cancelled, Context, Degraded, GiveUp
from jobshape._records import Progress
from jobshape._registry import Handler
from jobshape._rules.lifecycle import Outcome
from jobshape._store import migration
from jobshape._store.claims import Claim, Report
from jobshape._store.database import Database, log, storable
from jobshape._store.requests import input_key
from jobshape._worker.calls import Call, Caller
from jobshape._worker.publisher import Publisher
from jobshape.model._redaction import Scrubber

# An async handler gets this long to see `ctx.cancelled` before its task is cancelled.
_SECONDS_TO_STOP = 1.0
_NO_SECRETS, _DELIVERED = Scrubber(), Outcome("delivered")
_OPENING = threading.Lock()  # A handler may publish from several threads.
_LEVELS = {"delivered": logging.DEBUG, "degraded": logging.INFO, "stopped": logging.INFO}


def describe(error: BaseException, scrub: Scrubber) -> tuple[str, str]:
    """One line and the traceback, without the input's secrets."""
    summary = "".join(traceback.format_exception_only(error))
    return scrub(summary).strip(), scrub("".join(traceback.format_exception(error)))


def _too_late() -> Publisher:
    raise RuntimeError("the handler has returned, so its attempt can no longer use the ledger")


class Running:
    """Only the worker's thread sets `outcome`. The handler's hands its own to `returned`."""

    def __init__(
        self,
        claim: Claim,
        handler: Handler,
        caller: Caller,
        database: Database,
        returned: Callable[[Running, Outcome, BaseException | None], None],
    ):
        run = self.run = claim.run
        self.context = Context(
            handle=run.handle,
            target=claim.target,
            attempt=run.failures + 1,
            scope=run.scope,
            dry_run=run.dry_run,
        )
        self.context._publisher = self._open_publisher
        self._database = database
        self._publisher: Publisher | None = None
        # The first one counts, so a late result changes nothing.
        self.outcome: Outcome | None = None
        self._row, self._handler, self._caller = claim.row, handler, caller
        self._scrub = _NO_SECRETS
        self._is_abandoned = False
        self._stored: tuple[Progress | None, dict[str, int] | None] = None, None
        self._reported: tuple[Progress | None, dict[str, int] | None] = None, None
        self.began, timeout = time.monotonic(), handler.policy.timeout
        self._times_out = math.inf if timeout is None else self.began + timeout.total_seconds()
        self._interrupt_at = math.inf
        self._returned = returned
        self._end_span: Callable[[Outcome], None] | None = None
        self.call = Call(self._invoke, self._done, is_async=handler.is_async)

    def _done(self, result: Any, error: BaseException | None) -> None:
        self.context._publisher = _too_late
        try:
            outcome = self._outcome_of(result, error)
        except Exception as unprintable:  # noqa: BLE001 - Its str() is the user's code too.
            outcome = Outcome("error", *describe(unprintable, self._scrub))
        if self._end_span:
            self._end_span(self.outcome or outcome)
        self._returned(self, outcome, error)

    def _invoke(self) -> Any:
        if _tracing.is_wanted(self.run):
            self._end_span = _tracing.begin(self.run, self.context.target)
        if self._row is None:
            raise LookupError(
                f"the input's row is missing or spoiled in {self._handler.job.storage.table.name}"
            )
        job = self._handler.job
        try:
            model = job.storage.from_row(self._row)
        except ValidationError:
            if self.run.digest == job.digest:
                raise
            # An earlier revision wrote it, and a later one's DEFAULT filled what that left out.
            defaults = self._database.read(partial(migration.recorded_defaults, job=job))
            self._row = {k: None if defaults.get(k, ...) == v else v for k, v in self._row.items()}
            model = job.storage.from_row(self._row)
        self._scrub = Scrubber(model)
        return self._handler.function(model, self.context)

    def _open_publisher(self) -> Publisher:
        with _OPENING:
            if self._publisher is None:
                job, row = self._handler.job, self._row or {}
                key = input_key(job, self.run.scope, job.storage.from_row(row))
                self._publisher = Publisher(self._database, self.run, self.context, key)
            return self._publisher

    def _outcome_of(self, result: Any, error: BaseException | None) -> Outcome:
        if time.monotonic() >= self._times_out:  # The worker's thread may have been kept waiting.
            self._is_abandoned = True
            return self._timeout()
        if error is None and self.context._unawaited:
            return Outcome("misused", "ctx.publish was given an async send, but was not awaited")
        if error is None and result is None:
            return _DELIVERED
        if isinstance(result, Degraded):
            return Outcome("degraded", self._scrub(str(result.reason)))
        if error is None:
            wrong = f"the handler returned a {type(result).__name__}, not None or Degraded"
            return Outcome("misused", f"{wrong}; store a value with ctx.set_result")
        if self.context.cancelled and isinstance(error, Cancelled | asyncio.CancelledError):
            return Outcome("stopped")
        summary, trace = describe(error, self._scrub)
        if isinstance(error, GiveUp):
            return Outcome("gave up", self._scrub(str(error)) or "the handler gave up", trace)
        return Outcome("error", summary, trace)

    @property
    def deadline(self) -> float:
        return math.inf if self.outcome else min(self._times_out, self._interrupt_at)

    def ask_to_stop(self) -> None:
        if not self.context.cancelled:
            self.context._cancelled = True
            self._interrupt_at = time.monotonic() + _SECONDS_TO_STOP

    def abandon(self, outcome: Outcome) -> None:
        """Ends the attempt without waiting for the handler."""
        if self.outcome is None:
            self.outcome, self._is_abandoned = outcome, True
        self.context._cancelled = True
        self._caller.interrupt(self.call)

    def _timeout(self) -> Outcome:
        seconds = self._times_out - self.began
        return Outcome("error", f"TimeoutError: the attempt took more than {seconds:g} s")

    def check_deadline(self, now: float) -> None:
        if self.outcome is None and now >= self._times_out:
            self.abandon(self._timeout())
        elif now >= self._interrupt_at:
            self._interrupt_at = math.inf
            self._caller.interrupt(self.call)

    @property
    def has_new_progress(self) -> bool:
        counts = self._publisher.counts if self._publisher else None
        return (self.context.last_progress, counts) != self._stored

    def report(self) -> Report:
        progress, columns = self.context.last_progress, dict[str, Any]()
        if progress and (self.outcome or progress != self._stored[0]):
            columns["progress"] = vars(progress) | {
                "message": storable(progress.message and self._scrub(progress.message), 1000)
            }
        if self.outcome and not self._is_abandoned and self.context.result is not None:
            columns["result"] = self._scrub.data(self.context.result)
        counts, source = None, None
        if self._publisher:
            counts, source = dict(self._publisher.counts), self._publisher.source
            columns |= counts
        self._reported = progress, counts
        return Report(self.run, columns, self.outcome, source)

    def note_stored(self) -> None:
        """Its latest report is."""
        self._stored = self._reported

    def close(self) -> None:
        """The store no longer has it as this worker's claim."""
        if self.outcome is None:  # Someone changed the run by hand.
            self.abandon(Outcome("stopped"))
            return
        (kind, reason, trace), context = self.outcome, self.context
        if not log.isEnabledFor(level := _LEVELS.get(kind, logging.WARNING)):
            return
        target = "" if context.target is None else f" {context.target!r}"
        which = f"{self.run.job} {context.handle}{target}, attempt {context.attempt}"
        detail = f": {trace or reason}" if trace or reason else ""
        log.log(level, "%s: %s%s", which, kind, detail)
