"""One claimed attempt: its context, its deadlines, and how its handler ended."""

from __future__ import annotations

import asyncio
import inspect
import logging
import math
import threading
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import Any, NoReturn

from pydantic import ValidationError

from jobshape import _results, _tracing
from jobshape._clock import monotonic
from jobshape._context import Context, Degraded, Fail, RetryAfter
from jobshape._job import Job
from jobshape._log import LogFields, current_attempt, log
from jobshape._queue.registry import Handler
from jobshape._queue.rules import lifecycle
from jobshape._queue.rules.lifecycle import Outcome
from jobshape._queue.rules.requests import input_key
from jobshape._queue.store import Claim, Report, is_outage
from jobshape._queue.store.migrate.job_tables import recorded_defaults
from jobshape._queue.worker import sentry
from jobshape._queue.worker.calls import Call, Caller
from jobshape._queue.worker.config import AttemptPublisher, WorkerConfig
from jobshape._queue.worker.hooks import call_inside, django_calls
from jobshape._queue.worker.outcomes import outcome_of
from jobshape._queue.worker.related import PredecessorReader, RelatedRuns
from jobshape._records import Enqueued, Progress
from jobshape._secrets.scrubber import Scrubber
from jobshape._text import storable, summary_of, traceback_of, type_name
from jobshape._threads import in_thread
from jobshape.model._properties import REDACTED

# An async handler gets this long to see `ctx.cancelled` before its task is cancelled.
_SECONDS_TO_STOP = 1.0
_LEVELS = {
    "delivered": logging.DEBUG,
    **dict.fromkeys(("degraded", "deferred", "stopped"), logging.INFO),
}
_MAX_MESSAGE, _MAX_REASON, _MAX_TRACEBACK = 1000, 4000, 20_000  # In characters.


def describe(error: BaseException, scrub: Scrubber) -> tuple[str, str]:
    """Return an error's summary and its traceback, without secrets and fit to store or log."""
    return (
        _clean(summary_of(error), scrub, _MAX_REASON),
        _clean(traceback_of(error), scrub, _MAX_TRACEBACK),
    )


def _clean(text: str, scrub: Scrubber, limit: int) -> str:
    return storable(scrub(text, limit), limit) or ""


def _redacted(progress: Progress | None, scrub: Scrubber) -> Progress | None:
    if progress is None or not progress.message:
        return progress
    return replace(progress, message=_clean(progress.message, scrub, _MAX_MESSAGE))


def _too_late() -> NoReturn:
    raise RuntimeError("the handler has returned, so its attempt can no longer use the ledger")


def _too_late_to_enqueue(*_: object) -> NoReturn:
    raise RuntimeError("the handler has returned, so its attempt can no longer enqueue")


class RunningAttempt:
    """One attempt in progress. The worker's thread sets `outcome`; the handler's calls `returned`.

    The worker's thread renews the lease, so it never runs user code and never searches for secrets.
    The one exception is Sentry's event, whose breadcrumbs it searches with the index already built.
    """

    # Most attempts never set most of these, and class-level defaults make starting one cheaper.
    outcome: Outcome | None = None  # The first outcome counts, so a late result changes nothing.
    _publisher: AttemptPublisher | None = None
    _related: RelatedRuns | None = None
    _is_abandoned = _has_returned = _is_redacting = False
    _results: Mapping[str, Any] = MappingProxyType({})  # The result's columns, once redacted.
    _progress: Progress | None = None  # The latest progress that has been redacted.
    _progress_source: Progress | None = None
    _final_progress: Progress | None = None
    _stored: tuple[Progress | None, dict[str, int] | None] = None, None
    _reported: tuple[Progress | None, dict[str, int] | None] = None, None
    _sentry: sentry.SentryAttempt | None = None
    began = _interrupt_at = _times_out = math.inf
    _end_span: Callable[[Outcome, str], None] | None = None

    def __init__(
        self,
        claim: Claim,
        handler: Handler,
        caller: Caller,
        config: WorkerConfig,
        reader: PredecessorReader | None,  # Any follow-up has one.
        returned: Callable[[RunningAttempt, Outcome, BaseException | None], None],
    ):
        run = self.run = claim.run
        self._context = Context(
            job=run.job,
            handle=run.handle,
            target=claim.target,
            attempt=run.failures + 1,
            scope=run.scope,
            dry_run=run.dry_run,
        )
        self._state = Context._state_of(self._context)
        self._state.publisher = self._open_publisher
        self._state.result_schema = handler.job.result
        self._config, self._store, self._target = config, config.store, claim.target
        self._log_fields = LogFields(run.job, run.handle, claim.target, run.failures + 1)
        self._opening = threading.Lock()  # A handler may publish or enqueue from several threads.
        self._row, self._handler, self._caller = claim.row, handler, caller
        self._scrub, self._reader = Scrubber(), reader
        self._hooks = config.around
        if sentry.is_set_up():
            self._sentry = sentry.SentryAttempt(self._log_fields, self._scrub)
            self._hooks = (self._sentry.hook, *config.around)
        self._state.enqueue = self._enqueue
        if run.start_when:
            self._state.predecessors = self._open_related().predecessors
        self._returned = returned
        self.call = Call(self._invoke, self._done, is_async=handler.is_async)

    def begin(self, now: float) -> Call:
        """Start the attempt's clock, and return the call to make."""
        self.began, timeout = now, self._handler.policy.timeout
        if timeout is not None:
            self._times_out = now + timeout.total_seconds()
        return self.call

    def _invoke(self) -> Any:
        current_attempt.set(self._log_fields)
        if _tracing.is_wanted(self.run):
            self._end_span = _tracing.begin(self.run, self._target)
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
            defaults = self._store.read(recorded_defaults, job)
            self._row = {k: None if defaults.get(k, ...) == v else v for k, v in self._row.items()}
            model = job.storage.from_row(self._row)
        self._scrub.add(model)
        if not (self._hooks or job.result or self.run.start_when or django_calls()):
            return self._handler.function(model, self._context)
        handle = partial(self._call_handler, model)
        call = partial(call_inside, self._hooks, self._context, self._caller, self.call, handle)
        return self._after_loading(call) if self.run.start_when and self.call.is_async else call()

    async def _after_loading(self, call: Callable[[], Awaitable[Any]]) -> Any:
        """Read the predecessors in a thread first, so that `ctx.predecessors` blocks no loop."""
        await asyncio.wrap_future(in_thread(self._state.predecessors))
        return await call()

    def _call_handler(self, model: Any) -> Any:
        returned = self._handler.function(model, self._context)
        if self.run.start_when and inspect.isawaitable(returned):
            self._state.predecessors()  # A plain decorator has hidden an async handler.
        if self._handler.job.result is None:
            return returned
        if inspect.isawaitable(returned):
            return self._await_result(returned)
        return self._take_result(returned)

    async def _await_result(self, returned: Awaitable[Any]) -> Degraded | None:
        return self._take_result(await returned)

    def _take_result(self, returned: Any) -> Degraded | None:
        """Set a returned value as the result. This runs inside the hooks, so that they see it."""
        if returned is None or isinstance(returned, Degraded):
            return returned
        self._state.set_result(returned)
        return None

    def _open_related(self) -> RelatedRuns:
        with self._opening:
            if self._related is None:
                self._related = RelatedRuns(self.run, self._config, self._scrub, self._reader)
            return self._related

    def _enqueue(self, job: Job[Any, Any], input: Any, options: Any) -> list[Enqueued[Any]]:
        return (self._related or self._open_related()).enqueue(job, input, options)

    def _open_publisher(self) -> AttemptPublisher:
        with self._opening:
            if self._publisher is None:
                job, run, row = self._handler.job, self.run, self._row or {}
                # Read the row again, since the handler may have changed its own copy.
                key = input_key(job, run.scope, job.storage.from_row(row))
                self._publisher = self._config.open_publisher(
                    self._store, run, self._target, key, self._state, self.call
                )
            return self._publisher

    def _done(self, result: Any, error: BaseException | None) -> None:
        """Take what the handler left, in its own thread or task, and then finish the attempt."""
        state = self._state
        state.publisher, state.enqueue = _too_late, _too_late_to_enqueue
        try:
            outcome, error_type = self._outcome_of(result, error)
        except BaseException as raised:  # noqa: BLE001 - Reading a returned value runs user code.
            outcome = Outcome("error", summary_of(raised), traceback_of(raised))
            error_type = type_name(raised)
        self._has_returned = True  # The time that redaction takes must not cause a timeout.
        kept = state.result
        has_secrets = _results.needs_redacting(state.result_schema, kept)
        finish = partial(
            self._finish, outcome, error, error_type, state.progress, kept, has_secrets
        )

        has_text = outcome.reason or state.progress or kept is not None
        is_slow = (
            has_secrets
            or (has_text and self._scrub.has_secrets)
            or (self._related and self._related.unchecked)
        )
        if is_slow and (loop := asyncio._get_running_loop()):
            with suppress(RuntimeError):  # If no thread can be started, finish on the loop.
                in_thread(lambda: loop.call_soon_threadsafe(self._returned, self, finish(), error))
                return
        self._returned(self, finish(), error)

    def _outcome_of(self, result: Any, error: BaseException | None) -> tuple[Outcome, str]:
        """Return the outcome, which is not yet redacted, and the `error.type` for its span."""
        if monotonic() >= self._times_out:  # The worker's thread may have been kept waiting.
            self._is_abandoned = True
            return self._timeout(), "TimeoutError"
        may_retry = error is not None and (
            isinstance(error, self._handler.retry_on)
            or bool(self._related and error is self._related.outage)
        )
        return outcome_of(self._state, result, error, may_retry=may_retry)

    def _with_children_checked(self, outcome: Outcome) -> Outcome:
        """Return an error instead of `delivered` if an async handler's child cannot be stored."""
        if outcome.kind == "delivered":
            try:
                self._open_related().check_the_rest()
            except Exception as error:  # noqa: BLE001 - A plain handler would have raised it.
                may_retry = isinstance(error, self._handler.retry_on) or is_outage(error)
                return outcome_of(self._state, None, error, may_retry=may_retry)[0]
        return outcome

    def _finish(
        self,
        outcome: Outcome,
        error: BaseException | None,
        error_type: str,
        progress: Progress | None,
        result: Any,
        result_has_secrets: bool,
    ) -> Outcome:
        """Redact everything that the attempt leaves, end its span, and return its outcome."""
        if self._related and self._related.unchecked:
            outcome = self._with_children_checked(outcome)
        scrub, (kind, reason, trace, delay) = self._scrub, outcome
        shown: Any = REDACTED
        try:
            hidden = result
            if result_has_secrets:
                hidden = _results.without_secrets(self._handler.job.result, result, scrub)
            if reason or trace:
                reason = reason and _clean(reason, scrub, _MAX_REASON)
                trace = trace and _clean(trace, scrub, _MAX_TRACEBACK)
                outcome = Outcome(kind, reason, trace, delay)
            self._final_progress = _redacted(progress, scrub)
            shown = result if result is None else scrub.data(hidden)
        except Exception as failure:  # noqa: BLE001 - Such as MemoryError. The run must still end.
            log.error("Could not redact run %s: %s", self.run.handle, type_name(failure))
            outcome = Outcome(kind, reason and REDACTED, delay=delay)
        if result is not None:
            exact = {} if shown is result else {"exact_result": result}
            self._results = {"result": shown, **exact}
        if self._sentry and error is not None and self._is_final_failure(outcome):
            self._sentry.note(error)
        if self._end_span:
            try:  # The worker sets an error as the outcome before this point only for a timeout.
                self._end_span(
                    self.outcome or outcome, "TimeoutError" if self.outcome else error_type
                )
            except Exception as failure:  # noqa: BLE001 - The outcome must not be lost.
                # With `exc_info`, an error tracker would read this frame's unredacted variables.
                said = describe(failure, scrub)[1]
                log.error("Could not end the span of %s:\n%s", self._log_fields, said)
        return outcome

    def _is_final_failure(self, outcome: Outcome) -> bool:
        """Return whether the target fails with this outcome, and so gets no other attempt."""
        run, policy = self.run, self._handler.policy
        return lifecycle.finish(run, outcome, policy, run.run_at, 0)[1][0].kind == "failed"

    def is_unexpected(self, outcome: Outcome, error: BaseException) -> bool:
        """Return whether the handler ended with an exception that `drain` should raise."""
        return outcome.kind in ("error", "failed") and not (
            self._is_abandoned or isinstance(error, Fail | RetryAfter)
        )

    @property
    def deadline(self) -> float:
        """The monotonic time at which `check_deadline` next has something to do."""
        has_ended = self.outcome or self._has_returned
        return math.inf if has_ended else min(self._times_out, self._interrupt_at)

    def ask_to_stop(self) -> None:
        """Set `ctx.cancelled`. An async handler that goes on is interrupted a second later."""
        if not self._state.cancelled:
            self._state.cancelled = True
            self._interrupt_at = monotonic() + _SECONDS_TO_STOP

    def abandon(self, outcome: Outcome) -> None:
        """End the attempt with this outcome, without waiting for the handler."""
        if self.outcome is None:
            self.outcome, self._is_abandoned = outcome, True
        self._state.cancelled = True
        self._caller.interrupt(self.call)

    def _timeout(self) -> Outcome:
        seconds = self._times_out - self.began
        reason = f"TimeoutError: the attempt took more than {seconds:g} s"
        return Outcome(
            "error" if issubclass(TimeoutError, self._handler.retry_on) else "failed", reason
        )

    def check_deadline(self, now: float) -> None:
        """Time the attempt out, or interrupt a handler that ignores a request to stop."""
        if self._has_returned:
            return
        if self.outcome is None and now >= self._times_out:
            self.abandon(self._timeout())
        elif now >= self._interrupt_at:
            self._interrupt_at = math.inf
            self._caller.interrupt(self.call)

    def _latest_progress(self) -> Progress | None:
        """Return the latest progress that is fit to store, and start to redact a newer one."""
        if self._final_progress:
            return self._final_progress
        latest = self._state.progress
        if latest != self._progress_source and not self._is_redacting:
            if latest and latest.message and self._scrub.has_secrets:
                self._is_redacting = True
                try:
                    in_thread(partial(self._redact_progress, latest))
                except RuntimeError:  # No thread can be started now, so the next look tries again.
                    self._is_redacting = False
            else:
                self._redact_progress(latest)
        return self._progress

    def _redact_progress(self, progress: Progress | None) -> None:
        self._progress, self._progress_source = _redacted(progress, self._scrub), progress
        self._is_redacting = False

    @property
    def has_new_progress(self) -> bool:
        counts = self._publisher.counts if self._publisher else None
        return (self._latest_progress(), counts) != self._stored

    def report(self, now: float) -> Report:
        """Return what the store should save of this attempt now."""
        progress = self._latest_progress()
        columns: dict[str, Any] = {}
        if progress and (self.outcome or progress != self._stored[0]):
            columns["progress"] = dict(vars(progress))
        if self.outcome and not self._is_abandoned:
            columns |= self._results
        counts, on_delivery = None, None
        if self._publisher:
            counts, on_delivery = dict(self._publisher.counts), self._publisher.on_delivery()
            columns |= counts
        self._reported = progress, counts
        children = self._related.children if self._related and self.outcome else ()
        age = now - self.began
        return Report(self.run, columns, self.outcome, on_delivery, age, children)

    def note_stored(self) -> None:
        """Mark the last report as saved."""
        self._stored = self._reported

    def close(self, recorded: Outcome | None) -> None:
        """Log and report the outcome, or the one that the store `recorded` in its place."""
        if self.outcome is None:  # Someone changed the run by hand.
            self.abandon(Outcome("stopped"))
            return
        outcome = recorded or self.outcome
        (kind, reason, trace, delay), fields = outcome, self._log_fields
        if self._sentry and self._is_final_failure(outcome):
            error_type = "TimeoutError" if self._is_abandoned else kind
            self._sentry.report(error_type, reason or "", has_returned=not self._is_abandoned)
        if not log.isEnabledFor(level := _LEVELS.get(kind, logging.WARNING)):
            return
        if delay is not None and not self._is_final_failure(outcome):
            trace = None  # The handler asked for this retry, so its reason says enough.
        detail = f": {trace or reason}" if trace or reason else ""
        log.log(level, "%s: %s%s", fields, kind, detail, extra={"jobshape_fields": fields})
