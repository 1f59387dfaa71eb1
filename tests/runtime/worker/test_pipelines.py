"""Handlers make runs with `ctx.enqueue`, and read the runs before them in `ctx.predecessors`."""

import asyncio
from datetime import timedelta

import pytest
from jobshape import ALL_SCOPES, Degraded, testing
from jobshape._queue.store import Store
from support.projects import closed
from support.runs import SECRET, UPLOAD, reap

from generated.jobs import harvest, ingest, merge_pages, scan_page
from generated.scan_page.models import ScanPageResult

DOCUMENT = {"document_id": "d"}


def as_kind(kind, function):
    async def coroutine(job, ctx):
        return function(job, ctx)

    return {"plain": function, "async": coroutine, "wrapped": lambda *a: coroutine(*a)}[kind]


def split(job, ctx):
    pages = [ctx.enqueue(scan_page, DOCUMENT | {"page": n})[0].handle for n in (2, 1, 3)]
    ctx.set_result(ctx.enqueue(merge_pages, DOCUMENT, after=pages)[0].handle)


def merge(job, ctx):
    return " ".join(run.assignments[0].result.text for run in ctx.predecessors)


@pytest.mark.parametrize("kind", ["plain", "async", "wrapped"])
def test_a_retried_handler_fans_out_and_in_once_without_blocking_the_loop(app, kind, monkeypatch):
    def off_the_loop(method):
        def checked(*arguments, **keywords):
            assert asyncio._get_running_loop() is None
            return method(*arguments, **keywords)

        return checked

    for name in ("read_inputs", "check_children"):
        monkeypatch.setattr(Store, name, off_the_loop(getattr(Store, name)))

    def flaky(job, ctx):
        assert ctx.predecessors == []
        split(job, ctx)
        if ctx.attempt == 1:
            raise OSError

    app.handler(harvest, backoff=timedelta(0))(as_kind(kind, flaky))
    app.handler(scan_page)(lambda job, ctx: {"page": job.page, "text": f"p{job.page}"})
    app.handler(merge_pages)(as_kind(kind, merge))
    handle = reap(app, scope="acme")
    app.work(until_idle=True)
    merged = app.get(app.get(handle, scope="acme").assignments[0].result, scope="acme")
    assert merged.assignments[0].result == "p2 p1 p3"
    assert len(app.runs(scope=ALL_SCOPES)) == 5


def test_a_degraded_attempt_and_a_dry_run_create_no_runs(memory):
    @memory.handler(harvest)
    def handler(job, ctx):
        split(job, ctx)
        return None if ctx.dry_run else Degraded("offline")

    memory.schedule("daily", harvest, {"source": "a"}, cron="0 0 29 2 *")
    memory.trigger("daily", dry_run=True)
    reap(memory)
    testing.drain(memory)
    assert [run.status for run in memory.runs()] == ["degraded", "delivered"]


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_a_predecessor_from_another_scope_fails_the_attempt(memory, kind):
    def handler(job, ctx):
        ctx.enqueue(scan_page, DOCUMENT | {"page": 1})
        ctx.enqueue(merge_pages, DOCUMENT, after=[foreign])

    foreign = memory.enqueue(ingest, UPLOAD, scope="other")[0].handle
    memory.handler(harvest, retry_on=OSError)(as_kind(kind, handler))
    reap(memory)
    testing.drain(memory, raise_errors=False)
    [entry] = memory.list()
    assert (entry.status, entry.attempts, entry.reason[:11]) == ("failed", 1, "LookupError")
    assert foreign in entry.reason


def test_a_context_cannot_enqueue_after_its_handler_has_returned(memory):
    kept = []
    memory.handler(harvest)(lambda job, ctx: kept.append(ctx))
    reap(memory)
    testing.drain(memory)
    with pytest.raises(RuntimeError, match="can no longer enqueue"):
        kept[0].enqueue(merge_pages, DOCUMENT)


def test_the_secrets_of_predecessors_and_children_are_exact_but_never_shown(memory, job_of):
    job = job_of(closed({}), result=closed({"key": {"type": "string", "writeOnly": True}}))
    memory.handler(job)(lambda job, ctx: {"key": "opensesame"})
    seen = []

    @memory.handler(harvest)
    def follow(job, ctx):
        seen.append(ctx.predecessors[0].assignments[0].result.key)
        ctx.enqueue(ingest, UPLOAD)
        return Degraded(f"{seen[0]} and {SECRET}")

    handle = reap(memory, after=[memory.enqueue(job, {})[0].handle])
    testing.drain(memory)
    assert seen == ["opensesame"]
    assert memory.get(handle).assignments[0].reason == "<redacted> and <redacted>"


def test_a_test_context_shows_what_was_enqueued():
    split(None, ctx := testing.context())
    *pages, last = testing.enqueued(ctx)
    assert [each.input.page for each in pages] == [2, 1, 3]
    assert (last.job, last.after) == ("merge_pages", tuple(each.handle for each in pages))
    with pytest.raises(TypeError, match="no option 'connection'"):
        ctx.enqueue(merge_pages, DOCUMENT, connection=None)
    split(None, dry := testing.context(dry_run=True))
    assert testing.enqueued(dry) == []


def test_a_test_context_takes_predecessors_and_checks_results():
    result = ScanPageResult(page=1, text="hello")
    before = testing.ended_run(scan_page, DOCUMENT | {"page": 1}, result=result)
    ctx = testing.context(job=merge_pages, predecessors=[before, before])
    assert merge(None, ctx) == "hello hello"
    with pytest.raises(ValueError, match="not a valid MergePagesResult"):
        ctx.set_result(1)


@pytest.mark.parametrize(
    "wrap",
    [lambda key: key, lambda key: f"the key {key} works", lambda key: {"keys": [{key: [key]}]}],
)
def test_a_secret_stays_hidden_however_far_results_pass_it_on(app, wrap):
    def pass_on(job, ctx):
        ctx.set_result(wrap(job.token if ctx.job == "ingest" else "opensesame"))
        return Degraded("the key is opensesame")

    app.handler(ingest)(pass_on)
    app.handler(harvest)(lambda job, ctx: ctx.predecessors and pass_on(job, ctx))
    handles = [app.enqueue(ingest, {**UPLOAD, "token": "opensesame"})[0].handle]
    for _ in range(3):
        handles.append(reap(app, after=handles[-1], when="ended"))
    testing.drain(app)
    for handle in handles:
        [shown] = app.get(handle).assignments
        assert shown.reason == "the key is <redacted>"
        assert shown.result == wrap("<redacted>")
        assert app.get(handle, reveal=True).assignments[0].result == wrap("opensesame")
