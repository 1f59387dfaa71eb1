"""Turns what a handler returned or raised into an outcome, which is not yet redacted."""

from __future__ import annotations

import asyncio
from datetime import timedelta
from typing import Any

from pydantic import ValidationError

from jobshape._context import (
    NOT_AWAITED,
    AttemptState,
    Cancelled,
    Degraded,
    Fail,
    GiveUp,
    RetryAfter,
)
from jobshape._queue.rules.lifecycle import Outcome
from jobshape._results import InvalidResult
from jobshape._text import message_of, summary_of, traceback_of, type_name

_DELIVERED = Outcome("delivered")


def outcome_of(
    state: AttemptState, returned: Any, error: BaseException | None, *, may_retry: bool
) -> tuple[Outcome, str]:
    """Return the outcome and its span's `error.type`. `may_retry` is what `retry_on` says."""
    if state.lent_result is not None:
        try:
            state.set_result(state.lent_result)
        except ValueError as invalid:
            if error is None:
                return _misused(f"ctx.result was changed after set_result: {message_of(invalid)}")
    if error is not None:
        return _outcome_of_error(state, error, may_retry=may_retry)
    if state.unawaited:
        return _misused(NOT_AWAITED)
    if returned is None:
        problem = state.result_schema and _result_problem(state)
        return _misused(problem) if problem else (_DELIVERED, "")
    if isinstance(returned, Degraded):
        return Outcome("degraded", str.__str__(str(returned.reason))), ""
    wrong = f"the handler returned a {type(returned).__name__}, not None or Degraded"
    return _misused(f"{wrong}; store a value with ctx.set_result")


def _outcome_of_error(
    state: AttemptState, error: BaseException, *, may_retry: bool
) -> tuple[Outcome, str]:
    if state.cancelled and isinstance(error, Cancelled | asyncio.CancelledError):
        return Outcome("stopped"), ""
    if isinstance(error, InvalidResult):
        return _misused(message_of(error))
    if isinstance(error, RetryAfter):
        return _retry_after(error)
    trace, name = traceback_of(error), type_name(error)
    if isinstance(error, GiveUp):
        return Outcome("gave up", message_of(error) or "the handler gave up", trace), name
    if isinstance(error, Fail):
        return Outcome("failed", message_of(error) or "the handler failed it", trace), name
    return Outcome("error" if may_retry else "failed", summary_of(error), trace), name


def _retry_after(error: RetryAfter) -> tuple[Outcome, str]:
    delay = timedelta.__pos__(error.delay)  # A subclass must not reach the worker's thread.
    if not error.counts:
        return Outcome("deferred", delay=delay), ""
    cause = error.__cause__ if error.__suppress_context__ else error.__context__
    reason = "RetryAfter: the handler asked to try again" if cause is None else summary_of(cause)
    return Outcome("error", reason, traceback_of(error), delay), type_name(cause or error)


def _misused(reason: str) -> tuple[Outcome, str]:
    return Outcome("misused", reason), "misused"


def _result_problem(state: AttemptState) -> str | None:
    """Return why a handler that has returned cannot count as delivered, or None if it can."""
    schema = state.result_schema
    if state.invalid_result or schema is None or state.result is not None:
        return state.invalid_result
    try:
        schema.validate(None)
    except ValidationError:
        return f"the handler gave no result; return a {schema.name}, or call ctx.set_result"
    return None
