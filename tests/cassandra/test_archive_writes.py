"""What is written to the archive, when, and by which process."""

import json
import multiprocessing
import os
import re
import secrets
import subprocess
import sys
from collections import Counter
from datetime import timedelta

import pytest
from cassandra import ConsistencyLevel
from jobshape import ALL_SCOPES, App, ArchiveRefused, Progress
from jobshape._job import IMPORTED
from jobshape.cassandra import archive
from jobshape.testing import advance_clock, drain, use_database
from support.cassandra_archive import connect, is_caught_up, prune
from support.compilers import REPOSITORY
from support.projects import closed
from support.runs import UPLOAD, Hand, ask, eventually, reap, working

from generated.jobs import harvest, ingest


def record_writes(app, monkeypatch):
    """Return a list of the updates that the App writes from now on. They are still written."""
    backend, updates = app._archive.backend, []
    write = backend.write
    monkeypatch.setattr(backend, "write", lambda given: (updates.extend(given), write(given)))
    return updates


def test_attaching_archives_earlier_runs_and_dry_runs_and_holds_back_pruning(
    open_app, url, session, keyspace, scope
):
    app = open_app(url, attach=False)
    app.schedule("nightly", harvest, {"source": "a"}, every=timedelta(days=3000), scope=scope)
    handles = [ask(app, "de", scope=scope), app.trigger("nightly", dry_run=True)[0].handle]
    app.work(until_idle=True)
    before = [app.get(each, scope=scope) for each in handles]
    archive(app, session, keyspace=keyspace), archive(app, session, keyspace=keyspace)
    assert prune(app).held_back == {f"cassandra:{keyspace}": 2}
    assert prune(open_app(url, attach=False)).runs == 0

    only_archives = App(url)
    archive(only_archives, session, keyspace=keyspace)
    only_archives.work(until_idle=True)
    only_archives.close()
    assert prune(app).runs == 2
    assert [app.get(each, scope=scope) for each in handles] == before


def test_a_retried_run_is_kept_until_the_archive_knows_of_its_retry(open_app, url):
    app = open_app(url)
    handle = ask(app, "fr")
    app.work(until_idle=True)
    [retry] = app.retry(handle)
    assert prune(app).runs == 0
    app.work(until_idle=True)
    assert prune(app).runs == 2 and app.get(handle).retried_as == retry.handle


def test_progress_is_archived_while_callbacks_run_beside_it(open_app, url):
    app, reader, queued = open_app(url), open_app(), []
    app.on("queued", name="note")(queued.append)
    handle = reap(app, "slow")

    def progress():
        return (run := reader.get(handle)) and run.assignments[0].progress

    with working(app):
        assert eventually(progress) == Progress(2, 5) and eventually(lambda: queued)
        eventually(lambda: reader.get(handle) == app.get(handle))  # A write has several parts.
        with pytest.raises(TimeoutError):
            reader.wait(handle, 0.05)
        app.cancel(handle)
        assert reader.wait(handle, 30).status == "cancelled"


def test_a_late_or_repeated_write_never_moves_a_record_back(open_app, monkeypatch):
    app, reader = open_app(), open_app()
    backend, updates = app._archive.backend, record_writes(app, monkeypatch)
    handle, hand = ask(app, "de", "es"), Hand(app)
    for step in (hand.claim, hand.finish, hand.claim, hand.finish):
        eventually(lambda: is_caught_up(app))
        step()
        eventually(lambda: is_caught_up(app))
        for each in updates[::-1]:
            backend.write([each])
        assert reader.get(handle) == app.get(handle)
    # A write from before the clock was set back has the later timestamp.
    backend.write([updates[0]._replace(stamp=updates[-1].stamp + 10**9)])
    assert reader.get(handle) == app.get(handle)


def test_a_run_of_10000_targets_is_written_in_linear_work(project, open_app, monkeypatch, scope):
    numbers = {"type": "array", "items": {"type": "integer"}, "minItems": 1}
    project.generate(job=closed({"each": numbers}, "each") | {"x-job": {"targets": "each"}})
    job, app = project.module("jobs").job, open_app()
    updates = record_writes(app, monkeypatch)

    @app.handler(job)
    def produce(input, ctx):
        ctx.set_result(str(ctx.target) + "é" * (2**19 - 10))
        if ctx.target == 11:
            app.cancel(ctx.handle, scope=scope)

    handle = app.enqueue(job, {"each": list(range(10_000))}, scope=scope)[0].handle
    app.work(until_idle=True, grace=timedelta(0))
    before = app.get(handle, scope=scope)
    assert prune(app).runs == 1 and app.get(handle, scope=scope) == before
    assert sum(len(each.result or "") > 500_000 for each in before.assignments) >= 11
    assert max(Counter(p for each in updates for p in each.assignments).values()) <= 4
    assert sum(len(each.events) for each in updates) == len(app.events(handle, scope=scope))


def test_nested_secrets_read_back_as_the_queue_shows_them(project, open_app):
    secret = {"type": "integer", "minimum": 1, "writeOnly": True}
    kinds = [closed({"kind": {"const": k}, "pin": secret}, "kind", "pin") for k in ("a", "b")]
    properties = {
        "cards": {"type": "array", "items": {"oneOf": kinds}},
        "keys": {"type": "object", "additionalProperties": secret},
        "by-name": {"type": "object", "additionalProperties": kinds[0]},
        "next": {"$ref": "#"},
        "count": {"type": "integer"},
    }
    project.generate(job=closed(properties))
    job, app = project.module("jobs").job, open_app()
    cards = [{"kind": "b", "pin": 1}, {"kind": "a", "pin": 2}]
    inner = {"cards": cards, "keys": {"x": 3}, "by-name": {"y": cards[1]}, "count": 10**18}
    handle = app.enqueue(job, inner | {"next": inner})[0].handle
    eventually(lambda: is_caught_up(app))
    assert open_app().get(handle).input == app.get(handle).input is not None


def test_the_archive_passes_to_a_worker_that_can_read_the_input(project, open_app, url):
    project.generate(job=closed({"name": {"type": "string"}}))
    job, older, newer = project.module("jobs").job, open_app(url), open_app(url)
    del IMPORTED[job.name]
    newer.handler(job)(lambda input, ctx: None)
    with working(older):
        reap(older)
        eventually(lambda: is_caught_up(older))
        with working(newer):
            warm_up = newer.enqueue(job, {"name": "first"})[0].handle
            newer.wait(warm_up, 30)  # The newer worker now has its lease.
            handle = newer.enqueue(job, {"name": "second"})[0].handle
            before = newer.wait(handle, 30)
            eventually(lambda: is_caught_up(newer))
    assert prune(newer).runs == 3 and newer.get(handle) == before and before.input.name == "second"


def test_statements_stay_within_astras_limits(open_app, session, keyspace, scope, request):
    app, sent = open_app(), []
    session.add_request_init_listener(sent.append)
    request.addfinalizer(lambda: session.remove_request_init_listener(sent.append))
    source = {"kind": "inline", "text": "😀" * 100_000 + "a" * 300_000}
    handle = app.enqueue(ingest, UPLOAD | {"source": source}, scope=scope)[0].handle
    app.work(until_idle=True)
    before, records = app.get(handle, scope=scope), archive(app, session, keyspace=keyspace)
    assert prune(app).runs == 1 and app.get(handle, scope=ALL_SCOPES) == before
    assert len(records.runs(scope=scope)) == 1

    assert {each.message.consistency_level for each in sent} == {ConsistencyLevel.LOCAL_QUORUM}
    assert 250_000 < max(len(value) for each in sent for value in each.query.values) <= 1_000_000
    for cql in {each.query.prepared_statement.query_string for each in sent}:
        assert re.match("INSERT|SELECT|DELETE", cql) and not re.search(" (IF|IN|ALLOW) ", cql)


def test_a_record_from_another_release_is_read(open_app, monkeypatch):
    app = open_app()
    updates, handle = record_writes(app, monkeypatch), reap(app)
    app.work(until_idle=True)
    expected, last = app.get(handle), updates[-1]
    fields = json.loads(last.run) | {"added_later": [1]}
    del fields["force_full"], fields["schedule"]
    app._archive.backend.write([last._replace(run=json.dumps(fields), stamp=last.stamp + 1)])
    assert open_app().get(handle) == expected


def test_a_record_can_be_read_while_its_write_is_half_done(open_app, monkeypatch):
    app = open_app()
    updates, handle = record_writes(app, monkeypatch), reap(app)
    app.work(until_idle=True)
    # The event that ended the attempt has arrived, but not the one that started it.
    last, other = updates[-1], secrets.token_hex(16)
    ending = dict([max(last.events.items())])
    app._archive.backend.write([last._replace(handle=other, events=ending)])
    assert app.get(other).assignments[0].status == app.get(handle).status == "delivered"


def test_the_example_in_the_docs_runs(address, keyspace):
    page = (REPOSITORY / "docs" / "cassandra.md").read_text()
    example = re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)[0]
    host, _, port = address.partition(":")
    example = example.replace('["127.0.0.1"]', f"[{host!r}], port={port or 9042}")
    command = [sys.executable, "-c", example.replace('"jobs"', repr(keyspace))]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=False)
    assert done.stdout.splitlines()[:2] == ["delivered True", "harvest delivered"], done.stderr


def test_a_record_expires_whole(open_app, session, keyspace, scope):
    ttl = timedelta(hours=1)
    app = open_app(ttl=ttl)
    advance_clock(app, -ttl + timedelta(seconds=6))
    handle = ask(app, "de", scope=scope)
    app.work(until_idle=True)
    before, records = (
        app.get(handle, scope=scope),
        archive(app, session, keyspace=keyspace, ttl=ttl),
    )
    assert prune(app).runs == 1 and len(records.runs(scope=scope)) == 1

    def has_expired():
        run = app.get(handle, scope=scope)
        assert run in (before, None)
        return run is None

    eventually(has_expired)
    assert records.runs(scope=scope).items == [] and app.get(handle, scope=ALL_SCOPES) is None


def test_a_database_for_tests_is_not_archived(open_app):
    with use_database(open_app()) as app:
        handle = reap(app)
        drain(app)
        assert prune(app).runs == 1 and app.get(handle) is None


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_needs_its_own_session(open_app, address, keyspace, tmp_path):
    inherited, own = open_app(), open_app(f"sqlite:///{tmp_path}/jobs.db", attach=False)
    archive(own, lambda: connect(address), keyspace=keyspace)
    handle = reap(own)

    def child():
        with pytest.raises(ArchiveRefused, match="forked"):
            inherited.get(handle)
        own.work(until_idle=True)
        os._exit(0)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0 and inherited.get(handle).status == "delivered"


def test_bad_arguments_are_refused_and_no_keyspace_is_created(open_app, session, keyspace):
    app = open_app(attach=False)
    for options in (
        {},
        {"keyspace": "missing"},
        {"keyspace": 'a".b'},
        {"keyspace": keyspace, "ttl": 60},
        {"keyspace": keyspace, "ttl": timedelta(0)},
    ):
        with pytest.raises(ValueError, match=r"keyspace|ttl"):
            archive(app, session, **options)
    with pytest.raises(TypeError, match="Session"):
        archive(app, "localhost", keyspace=keyspace)
    assert "missing" not in session.cluster.metadata.keyspaces and app.callbacks() == []

    records = archive(app, session, keyspace=keyspace)
    with pytest.raises(ValueError, match="already"):
        archive(app, session, keyspace=keyspace, ttl=timedelta(days=1))
    for options in ({"after": "1"}, {"limit": 0}, {"scope": "\0"}, {"scope": ALL_SCOPES}):
        with pytest.raises((ValueError, TypeError), match=next(iter(options))):
            records.runs(**options)
