"""A handler's result is checked against the job's result schema, and read back with its type."""

import asyncio
import json

import pytest
from jobshape import Degraded, testing
from jobshape._cli.views import print_json
from jobshape.http._responses import encode
from jobshape.http._view.rendering import as_block
from support.projects import closed

from generated.jobs import merge_pages, scan_page
from generated.scan_page.models import ScanPageResult

PAGE = {"document_id": "d", "page": 1}
TEXT = {"type": "string"}
SECRET = {"type": "string", "writeOnly": True}


def finish(app, job, input=PAGE):
    handle = app.enqueue(job, input)[0].handle
    app.work(until_idle=True)
    return handle


def only(app, handle, **options):
    [assignment] = app.get(handle, **options).assignments
    return assignment


def test_a_result_may_be_returned_or_set_as_a_model_or_as_data(app):
    @app.handler(scan_page)
    def scan(job, ctx):
        data = {"page": job.page, "text": "t"}
        result = ScanPageResult(**data) if job.page % 2 else data
        return result if job.page < 3 else ctx.set_result(result)

    @app.handler(merge_pages)
    async def merge(job, ctx):
        return ""

    pages = [app.enqueue(scan_page, PAGE | {"page": n})[0].handle for n in (1, 2, 3, 4)]
    assert only(app, finish(app, merge_pages, {"document_id": "d"})).result == ""
    expected = [ScanPageResult(page=n, text="t") for n in (1, 2, 3, 4)]
    assert [only(app, each).result for each in pages] == expected
    waited = asyncio.run(app.aio.wait(pages[0], job=scan_page))
    assert waited == app.wait(pages[0], job=scan_page) == app.get(pages[0])
    with pytest.raises(ValueError, match="a run of scan_page, not of merge_pages"):
        app.get(pages[0], job=merge_pages)


def swallow(ctx):
    try:
        ctx.set_result({"page": 0, "text": "t"})
    except ValueError:
        return


def spoil(ctx):
    ctx.set_result({"page": 1, "text": "t"})
    ctx.result["text"] = 5


@pytest.mark.parametrize(
    ("give", "named"),
    [
        (lambda ctx: {"page": 1}, "ScanPageResult: text: "),
        (lambda ctx: ctx.set_result({"page": "1", "text": "t"}), "page: "),
        (lambda ctx: {"page": 1, "text": object()}, "text: "),
        (lambda ctx: {"page": 1, "text": "x" * 2**20}, "past the limit"),
        (lambda ctx: None, "no result; return a ScanPageResult"),
        (swallow, "page: "),
        (spoil, "text: "),
    ],
)
def test_an_invalid_result_fails_without_a_retry_and_names_the_field(memory, give, named):
    memory.handler(scan_page)(lambda job, ctx: give(ctx))
    failed = only(memory, finish(memory, scan_page))
    assert (failed.status, len(failed.attempts), failed.result) == ("failed", 1, None)
    assert named in failed.reason


def test_degraded_needs_no_result_and_keeps_one_that_was_set(memory):
    @memory.handler(scan_page)
    def scan(job, ctx):
        if job.page == 2:
            ctx.set_result({"page": 2, "text": "half"})
        return Degraded("smudged")

    found = [only(memory, finish(memory, scan_page, PAGE | {"page": n})) for n in (1, 2)]
    assert [each.status for each in found] == ["degraded", "degraded"]
    assert [each.result for each in found] == [None, ScanPageResult(page=2, text="half")]


def test_none_is_a_result_if_the_schema_allows_null(memory, job_of):
    job = job_of(closed({}), result={"type": ["string", "null"]})
    memory.handler(job)(lambda job, ctx: None)
    assert only(memory, finish(memory, job, {})).status == "delivered"


def test_a_results_secrets_are_hidden_everywhere_unless_revealed(memory, job_of, capsys):
    pin = {"type": "integer", "writeOnly": True}
    job = job_of(closed({}), result=closed({"key": SECRET, "pin": pin, "url": TEXT}))
    exact = {"key": "opensesame", "pin": 7, "url": "https://a.example/opensesame"}

    @memory.handler(job)
    async def issue(job, ctx):
        ctx.set_result(exact)
        return Degraded("opensesame is weak")

    handle = finish(memory, job, {})
    run, hidden = memory.get(handle), "<redacted>"
    shown = {"key": hidden, "pin": hidden, "url": f"https://a.example/{hidden}"}
    assert only(memory, handle).result.url == shown["url"]
    assert only(memory, handle, reveal=True).result.model_dump() == exact
    print_json(run)
    for text in (capsys.readouterr().out, encode(run)):
        assert json.loads(text)["assignments"][0]["result"] == shown
    assert json.loads(as_block(run.assignments[0].result)) == shown
    with memory.engine.connect() as connection:
        stored = connection.exec_driver_sql("SELECT * FROM jobshape_assignments").all()
    assert "opensesame" not in f"{stored} {run} {memory.events(handle)}"


def test_a_result_that_redaction_made_invalid_keeps_its_type(memory, job_of):
    result = closed({"code": {"type": "string", "pattern": "^[a-z]+$"}})
    job = job_of(closed({"token": SECRET}), result=result)
    memory.handler(job)(lambda job, ctx: {"code": job.token})
    handle = finish(memory, job, {"token": "opensesame"})
    assert only(memory, handle).result.code == "<redacted>"
    assert only(memory, handle, reveal=True).result.code == "opensesame"


def test_results_from_before_the_schema_and_from_older_versions_stay_readable(open_app, project):
    def run(job, input, result):
        app = open_app()
        app.migrate(job)
        app.handler(job)(lambda job, ctx: ctx.set_result(result))
        handle = app.enqueue(job, input)[0].handle
        testing.drain(app)
        return handle

    untyped = run(project.release(closed({"a": TEXT})), {"a": "x"}, [1, 2])
    first = project.release(closed({"a": TEXT}), result=closed({"n": TEXT}, "n"))
    older = run(first, {"a": "y"}, {"n": "one"})
    job = project.release(closed({"b": TEXT}, "b"), version=2, result=closed({"m": TEXT}, "m"))
    app = open_app()
    app.upgrade(job, from_version=1)(lambda old: {"b": old["a"]})
    for options in ({}, {"job": job}):
        assert only(app, untyped, **options).result == [1, 2]
        assert only(app, older, **options).result.n == "one"
    assert (app.get(older).input.a, app.get(older, job=job).input.b) == ("y", "y")
