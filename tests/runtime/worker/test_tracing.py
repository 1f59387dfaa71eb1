"""The trace context travels from enqueue to each attempt's span."""

import asyncio
import json
import subprocess
import sys
from datetime import timedelta

import pytest
from jobshape import GiveUp, _tracing
from opentelemetry import trace
from opentelemetry.sdk.trace import Span, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes.messaging_attributes import (
    MESSAGING_OPERATION_NAME,
)
from opentelemetry.semconv.attributes.error_attributes import ERROR_TYPE
from support.compilers import REPOSITORY
from support.runs import SECRET, UPLOAD, ask, eventually, reap, working

from generated.jobs import harvest, ingest, translate


@pytest.fixture
def traced(monkeypatch):
    """A tracer, and a function that gives the ended spans. A provider cannot be unset."""
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    monkeypatch.setattr(_tracing, "_TRACER", trace.ProxyTracer("jobshape"))
    return provider.get_tracer("test"), exporter.get_finished_spans


@pytest.mark.parametrize("style", ["plain", "async", "wrapped"])
def test_each_attempt_is_a_span_under_its_request(app, traced, style):
    tracer, spans = traced

    def plain(job, ctx):
        with tracer.start_as_current_span("inner"):
            pass
        assert (ctx.target, ctx.attempt) != ("de", 1)

    async def awaited(job, ctx):
        plain(job, ctx)

    handlers = {"plain": plain, "async": awaited, "wrapped": lambda job, ctx: awaited(job, ctx)}
    app.handler(translate, backoff=timedelta(0))(handlers[style])
    with tracer.start_as_current_span("request") as request:
        handle = ask(app, "de", "fr")
    app.work(until_idle=True)

    attempts = [each for each in spans() if each.name == "process translate"]
    names = ("messaging.message.id", "jobshape.target", "jobshape.attempt", "jobshape.outcome")
    assert [tuple(each.attributes[name] for name in names) for each in attempts] == [
        (handle, "de", 1, "error"),
        (handle, "de", 2, "delivered"),
        (handle, "fr", 1, "delivered"),
    ]
    assert [each.status.is_ok for each in attempts] == [False, True, True]
    assert {each.parent.span_id for each in attempts} == {request.get_span_context().span_id}
    inner = [each.parent.span_id for each in spans() if each.name == "inner"]
    assert inner == [each.context.span_id for each in attempts]


def test_a_run_with_no_context_starts_a_trace_of_its_own(app, traced):
    tracer, spans = traced
    app.handler(harvest)(lambda job, ctx: None)
    with tracer.start_as_current_span("request"):
        reap(app)
    reap(app)
    with tracer.start_as_current_span("the worker's caller"):
        app.work(until_idle=True, concurrency=1)
    assert sorted(each.parent is None for each in spans() if "harvest" in each.name) == [
        False,
        True,
    ]


def test_a_span_shows_no_secret(app, traced):
    @app.handler(ingest, max_attempts=1)
    def handler(job, ctx):
        raise ValueError(f"refused {job.token}")

    app.enqueue(ingest, UPLOAD)
    app.work(until_idle=True)
    [span] = traced[1]()
    assert span.status.description == "ValueError: refused <redacted>"
    assert SECRET[:7] not in json.dumps(json.loads(span.to_json()))


def gives_up(job, ctx):
    raise GiveUp("no")


@pytest.mark.parametrize(
    ("handler", "error_type"),
    [
        (lambda job, ctx: None, None),
        (lambda job, ctx: 1 / 0, "ZeroDivisionError"),
        (lambda job, ctx: json.loads(""), "json.decoder.JSONDecodeError"),
        (gives_up, "jobshape.GiveUp"),
        (lambda job, ctx: 1, "misused"),
    ],
)
def test_a_span_names_its_operation_and_the_type_of_its_error(memory, traced, handler, error_type):
    memory.handler(harvest, max_attempts=1)(handler)
    reap(memory)
    with working(memory):
        [span] = eventually(traced[1])
    assert span.attributes[MESSAGING_OPERATION_NAME] == "process"
    assert span.attributes.get(ERROR_TYPE) == error_type


def test_the_span_of_an_attempt_that_times_out_names_timeout_error(memory, traced, start_timeout):
    @memory.handler(harvest, max_attempts=1, timeout=timedelta(seconds=0.1))
    async def hang(job, ctx):
        start_timeout(ctx)
        await asyncio.sleep(600)

    reap(memory)
    with working(memory):
        [span] = eventually(traced[1])
    assert span.attributes[MESSAGING_OPERATION_NAME] == "process"
    assert span.attributes[ERROR_TYPE] == "TimeoutError"


def test_a_span_that_cannot_be_ended_does_not_lose_the_outcome(memory, traced, monkeypatch):
    monkeypatch.setattr(Span, "end", lambda span: 1 / 0)
    memory.handler(harvest)(lambda job, ctx: None)
    handle = reap(memory)
    with working(memory):
        assert memory.wait(handle, 30).status == "delivered"


def test_a_run_with_a_context_is_worked_where_the_api_is_not_installed(url, open_app, traced):
    with traced[0].start_as_current_span("request"):
        handle = reap(open_app())
    code = f"""if True:
        import sys
        sys.modules["opentelemetry"] = None
        from generated.jobs import harvest
        from jobshape import App
        app = App({url!r})
        app.handler(harvest)(lambda job, ctx: None)
        app.work(until_idle=True)
    """
    subprocess.run([sys.executable, "-c", code], cwd=REPOSITORY, check=True)
    assert open_app().get(handle).status == "delivered"
