"""The same reads, from the queue, from the archive after pruning, and from another App."""

import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from jobshape import ALL_SCOPES, Progress
from jobshape.cassandra import archive
from jobshape.http import mount
from jobshape.testing import advance_clock
from support.cassandra_archive import RESULT, prune
from support.runs import SECRET, UPLOAD, ask, reap

from generated.jobs import harvest, ingest


@pytest.fixture
def app(open_app, url):
    return open_app(url)


@pytest.fixture(params=["queue", "pruned", "another app"])
def source(request, app, open_app):
    """A function that returns the App to read from, once the runs have ended."""

    def moved():
        if request.param == "pruned":
            assert prune(app).held_back == {} and not app.runs(scope=ALL_SCOPES)
        return open_app() if request.param == "another app" else app

    moved.is_archive = request.param != "queue"
    return moved


def test_a_run_reads_back_equal(app, source, scope):
    since = {"mode": "incremental", "since": "2026-03-01T09:30:00.5+01:00"}
    handles = [
        ask(app, "de", "es", "fr", scope=scope, priority=3),
        app.enqueue(ingest, UPLOAD | {"metadata": {"é": "a\0b"}}, scope=scope)[0].handle,
        app.enqueue(harvest, {"source": "a", **since}, scope=scope)[0].handle,
        reap(app, scope=scope, run_at=datetime.now(UTC) + timedelta(days=1)),
    ]
    app.cancel(handles[-1], scope=scope)
    app.work(until_idle=True)
    app.retry(handles[0], scope=scope)
    app.work(until_idle=True)
    before = [(app.get(h, scope=scope), app.events(h, scope=scope)) for h in handles]

    reader = source()
    for run, events in before:
        assert reader.get(run.handle, scope=scope) == run
        assert reader.get(run.handle, scope=scope).archived == source.is_archive
        assert reader.wait(run.handle, 0, scope=scope) == run
        assert asyncio.run(reader.aio.wait(run.handle, 5, scope=scope)) == run
        assert reader.events(run.handle, scope=scope) == events
        assert reader.events(run.handle, after=events[0].sequence, scope=scope) == events[1:]
    run = reader.get(handles[0], scope=scope)
    assert run.retried_as and run.assignments[0].result == RESULT
    assert run.assignments[0].progress == Progress(1, 3, "half é")
    assert [each.outcome for each in run.assignments[1].attempts] == ["retrying", "delivered"]
    assert "RuntimeError" in run.assignments[2].attempts[0].traceback


def test_scopes_stay_apart_in_python_and_over_http(app, source, scope):
    mine, shared = ask(app, "de", "fr", scope=scope), reap(app)
    app.work(until_idle=True)
    reader, api = source(), FastAPI()
    mount(api, reader, authorize=lambda request: scope if "mine" in request.headers else "other")
    client = TestClient(api)

    assert reader.get(mine) is None and reader.get(shared, scope=scope) is None
    assert reader.events(mine) == [] and reader.wait(mine, 0) is None
    assert [reader.get(each, scope=ALL_SCOPES).scope for each in (mine, shared)] == [scope, ""]
    assert reader.get("no handle") is None and reader.get("0" * 32, scope=ALL_SCOPES) is None
    paths = [f"/runs/{mine}", f"/queue/runs/{mine}", f"/runs/{mine}/events"]
    assert [client.get(each).status_code for each in paths] == [404] * 3
    body, page, stream = (client.get(each, headers={"mine": "1"}) for each in paths)
    assert body.json()["assignments"][0]["result"] == RESULT
    assert "no glossary" in page.text and ('id="retry"' in page.text) != source.is_archive
    assert stream.text.count("event: event") == 8 and "event: done" in stream.text


def test_the_archive_lists_what_the_queue_listed(app, session, keyspace, scope):
    for _ in range(3):  # Each batch has one creation time, and its own partition.
        app.enqueue_many(harvest, [{"source": f"s{n}"} for n in range(4)], scope=scope)
        ask(app, "de", "fr", scope=scope), reap(app, scope=scope + "2")
        app.work(until_idle=True)
        advance_clock(app, timedelta(hours=1))
    records, listed, cursor = archive(app, session, keyspace=keyspace), [], None
    for _ in range(5):
        page = records.runs(scope=scope, after=cursor, limit=3)
        listed, cursor = listed + page.items, page.cursor
    assert cursor is None and listed == app.runs(scope=scope).items and len(listed) == 15
    assert records.runs(scope=scope + "3").items == []


def test_secrets_never_reach_cassandra(open_app, session, keyspace, scope):
    app = open_app()
    handle = app.enqueue(ingest, UPLOAD, scope=scope)[0].handle
    app.work(until_idle=True)
    assert app.get(handle, scope=scope, reveal=True).assignments[0].result == {"echo": SECRET}
    tables = session.cluster.metadata.keyspaces[keyspace].tables
    rows = [row for name in tables for row in session.execute(f'SELECT * FROM "{keyspace}".{name}')]
    stored = json.dumps([row for row in rows if row.get("handle") == handle])
    assert "no access with" in stored and "echo" in stored and "hunter2" not in stored
    prune(app)
    assert "hunter2" not in app.get(handle, scope=scope, reveal=True).input.model_dump_json()


def test_a_dismissal_reaches_the_archive_and_adds_no_event(app, source, scope):
    handle = reap(app, scope=scope)
    app.cancel(handle, scope=scope)
    app.work(until_idle=True)
    events = app.events(handle, scope=scope)
    app.dismiss(handle, scope=scope)
    app.work(until_idle=True)

    reader = source()
    run = reader.get(handle, scope=scope)
    assert (run.status, run.dismissed, run.can_retry) == ("cancelled", True, not source.is_archive)
    assert reader.events(handle, scope=scope) == events
