"""Traces each attempt as an OpenTelemetry span under its request, if that API is installed."""

from __future__ import annotations

import json
from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jobshape._queue.rules.lifecycle import Outcome, RunState
    from jobshape._records import Target

_IS_INSTALLED = bool(find_spec("opentelemetry") and find_spec("opentelemetry.trace"))
if _IS_INSTALLED:
    from opentelemetry import context, propagate, trace

    _TRACER = trace.get_tracer("jobshape")


def current() -> str | None:
    """Return the caller's trace context as text to store with a run, or None if it has none."""
    if not _IS_INSTALLED or not trace.get_current_span().get_span_context().is_valid:
        return None
    propagate.inject(carrier := dict[str, str]())
    return json.dumps(carrier)


def is_wanted(run: RunState) -> bool:
    """Return whether a span is of use: the run has a trace context, or a provider is set."""
    return _IS_INSTALLED and (
        run.trace is not None
        or not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    )


def begin(run: RunState, target: Target) -> Callable[[Outcome, str], None]:
    """Start an attempt's span and make it current. Call this in the attempt's own context.

    Returns a function that ends the span. It takes the outcome and the type of any error, and
    not the exception, whose text may hold secrets.
    """
    parent = propagate.extract(json.loads(run.trace or "{}"), context.Context())
    attributes: dict[str, str | int] = {
        "messaging.system": "jobshape",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": run.job,
        "messaging.message.id": run.handle,
        "jobshape.version": run.version,
        "jobshape.attempt": run.failures + 1,
        **({} if target is None else {"jobshape.target": str(target)}),
    }
    span = _TRACER.start_span(f"process {run.job}", parent, trace.SpanKind.CONSUMER, attributes)
    context.attach(trace.set_span_in_context(span, parent))

    def end(outcome: Outcome, error_type: str) -> None:
        span.set_attribute("jobshape.outcome", outcome.kind)
        if outcome.kind in ("error", "failed", "misused", "gave up"):
            span.set_attribute("error.type", error_type)
            span.set_status(trace.StatusCode.ERROR, outcome.reason)
            said = {"exception.message": outcome.reason, "exception.stacktrace": outcome.traceback}
            span.add_event("exception", {key: text for key, text in said.items() if text})
        span.end()

    return end
