"""The API for operating a queue, and the options that limit what a mount exposes."""

import json
import os
import re
from dataclasses import replace

import pytest
from jobshape import ALL_SCOPES, Fail, UnstorableValue
from jobshape.http import mount
from starlette.applications import Starlette
from support.forms import controls_of
from support.projects import closed
from support.random_cases import random_cases
from support.runs import HOUR, SECRET, UPLOAD, Hand, ask, reap, scan
from support.serving import by_team, client_of, problem

from generated.jobs import harvest, ingest, merge_pages, scan_page, translate


def fail_all(app, *jobs):
    def refuse(job, ctx):
        raise Fail(f"refused in {ctx.scope or 'default'}")

    for job in jobs:
        app.handler(job)(refuse)
    app.work(until_idle=True)


def handles(response, key="items"):
    assert response.status_code in (200, 202), response.text
    return [each["handle"] for each in response.json()[key]]


def test_failures_are_grouped_dismissed_and_retried_by_a_filter(open_app):
    app = open_app()
    first, second, theirs = reap(app), reap(app), reap(app, scope="theirs")
    fail_all(app, harvest)
    client = client_of(app)
    [group] = client.get("/failures?since=2000-01-01T00:00:00Z").json()["groups"]
    assert (group["job"], group["runs"]) == ("harvest", 2)
    assert client.post(f"/runs/{first}/dismiss").json() == {"handles": [first]}
    assert handles(client.get("/runs?unresolved=true")) == [second]
    for action in ("retry", "dismiss"):
        for query in ("", "dry_run=false", "scope="):
            problem(client.post(f"/runs/{action}?{query}"), 403)
    only = {"error": group["key"]}
    assert handles(client.post("/runs/retry", params=only | {"dry_run": True}), "assignments") == [
        second
    ]
    assert handles(client.post("/runs/retry", params=only), "assignments") == [
        app.get(second).retried_as
    ]
    assert client.post("/runs/dismiss?job=harvest&scope=theirs").json() == {"handles": []}
    operator = client_of(app, lambda _: ALL_SCOPES)
    assert operator.post("/runs/dismiss?job=harvest&scope=theirs").json() == {"handles": [theirs]}


def test_a_corrected_retry_keeps_the_secret_and_locates_its_errors(memory):
    [handle] = memory.cancel(memory.enqueue(ingest, UPLOAD)[0].handle)
    client, path = client_of(memory), f"/runs/{handle}/retry"
    wrong = client.post(path, json={"changes": {"chunking.size": 1}})
    assert (problem(wrong, 422), "hunter2" in wrong.text) == (
        [["changes", "chunking", "size"]],
        False,
    )
    problem(client.post(path, json={"changes": {}, "input": UPLOAD}), 422)
    problem(client.post(path, content="{}"), 415)
    [new] = handles(client.post(path, json={"changes": {"source.text": "b"}}), "assignments")
    run = memory.get(new, reveal=True)
    assert (run.retry_of, run.input.source.text, run.input.token) == (handle, "b", SECRET)
    problem(client.post(path, json={"input": UPLOAD}), 409)


def test_an_input_that_was_read_back_does_not_store_redacted_as_its_secret(memory):
    [handle] = memory.cancel(memory.enqueue(ingest, UPLOAD)[0].handle)
    client = client_of(memory)
    input = client.get(f"/runs/{handle}").json()["input"] | {"metadata": {"a": "<redacted>"}}
    [new] = handles(client.post(f"/runs/{handle}/retry", json={"input": input}), "assignments")
    stored = memory.get(new, reveal=True).input
    assert (stored.token, stored.metadata) == (SECRET, {"a": "<redacted>"})


def test_a_correction_cannot_reveal_a_secret_by_choosing_another_branch(memory, job_of):
    def branch(kind, **marks):
        return closed({"kind": {"const": kind}, "key": {"type": "string", **marks}}, "kind", "key")

    job = job_of(closed({"login": {"oneOf": [branch("a", writeOnly=True), branch("b")]}}))
    client = client_of(memory)
    for body in (
        {"changes": {"login.kind": "b"}},
        {"input": {"login": {"kind": "b", "key": "<redacted>"}}},
    ):
        enqueued = memory.enqueue(job, {"login": {"kind": "a", "key": SECRET}})
        client.post(f"/runs/{memory.cancel(enqueued[0].handle)[0]}/retry", json=body)
        assert "hunter2" not in client.get("/runs").text


def test_an_archived_run_is_marked_and_offers_no_action(memory, monkeypatch):
    [handle] = memory.cancel(reap(memory))
    archived = replace(memory.get(handle), archived=True, interrupted=True)
    monkeypatch.setattr(memory, "get", lambda *arguments, **options: archived)
    client = client_of(memory)
    sent = client.get(f"/runs/{handle}").json()
    assert (sent["archived"], sent["interrupted"]) == (True, True)
    body = client.get(f"/queue/runs/{handle}").text.partition("<main")[2]
    assert ("From the archive" in body, "<form" in body, "/correct" in body) == (True, False, False)
    problem(client.post(f"/runs/{handle}/retry"), 409)


def test_the_retry_form_submitted_unchanged_gives_the_same_input(project, memory):
    cases = random_cases(range(*map(int, os.getenv("JOBSHAPE_TEST_SEEDS", "0:12").split(":"))))
    project.generate(**{f"case{number}": case.schema for number, case in enumerate(cases)})
    examples = (harvest, ingest, merge_pages, scan_page, translate)
    inputs = [(job, json.dumps(each)) for job in examples for each in job.schema["examples"]]
    for number, case in enumerate(cases):
        inputs += [(getattr(project.module("jobs"), f"case{number}"), each) for each in case.valid]
    client, tried = client_of(memory), 0

    def stored(handle):
        return json.dumps(
            memory.get(handle, reveal=True).input.model_dump(mode="json"), sort_keys=True
        )

    for job, text in inputs:
        try:
            [handle] = memory.cancel(
                memory.enqueue(job, job.model.model_validate_json(text))[0].handle
            )
        except UnstorableValue:
            continue
        path = f"/queue/runs/{handle}/correct"
        controls = controls_of(client.get(path).text)
        twice = [client.post(path, data=controls, follow_redirects=False) for _ in range(2)]
        assert [each.status_code for each in twice] == [303, 303], (job.name, text)
        assert stored(memory.get(handle).retried_as) == stored(handle), job.name
        memory.cancel(memory.get(handle).retried_as)
        tried += 1
    assert tried > len(inputs) / 2


def test_only_an_operator_gets_what_all_scopes_share(memory):
    memory.on("failed", name="tell")(lambda notice: None)
    Hand(memory, name="machine-7:1:x")
    shared = [("GET", "/workers"), ("GET", "/callbacks"), ("POST", "/callbacks/replay?name=tell")]
    shared += [("POST", f"/jobs/harvest/{verb}") for verb in ("pause", "resume")]
    shared += [("POST", f"/queue{path}") for method, path in shared if method == "POST"]
    for client, is_operator in (
        (client_of(memory), False),
        (client_of(memory, operator=True), True),
        (client_of(memory, lambda _: ALL_SCOPES), True),
    ):
        assert {client.request(*each).status_code for each in shared} == {
            200 if is_operator else 403
        }
        shown = client.get("/queue/overview").text + client.get("/metrics").text
        for text in ("machine-7", "<bdi>tell", "/pause", "callback_events", "abandoned_threads"):
            assert (text in shown) == is_operator, text


def test_the_new_routes_keep_scopes_apart(memory):
    handle = reap(memory, scope="theirs")
    fail_all(memory, harvest)
    reap(memory, scope="theirs")
    memory.schedule("their-schedule", harvest, {"source": "a"}, every=HOUR, scope="theirs")
    client, theirs = client_of(memory), {"x-team": "theirs"}
    shows = {
        "/failures?scope=theirs": "refused in theirs",
        "/queue/failures": "refused in theirs",
        "/overview": '"failed":1',
        "/queue/overview": "1 failed",
        "/schedules": "their-schedule",
        f"/runs?handle={handle[-8:]}&scope=theirs": handle,
        "/queue/all/retry?job=harvest": handle,
    }
    for path, text in shows.items():
        assert (text in client.get(path, headers=theirs).text, text in client.get(path).text) == (
            1,
            0,
        ), path
    changes = [f"/schedules/{verb}?name=their-schedule" for verb in ("pause", "resume", "run")]
    for path in (*changes, f"/runs/{handle}/dismiss"):
        for address in (path, "/queue" + path.replace("/run?", "/run/token?")):
            assert client.post(address, data={"a": "b"}).status_code == 404, address
    assert client.get(f"/queue/runs/{handle}/correct").status_code == 404
    confirmation = client.get("/queue/all/dismiss?job=harvest", headers=theirs).url
    assert client.post(confirmation).status_code == 404
    assert not memory.get(handle, scope="theirs").dismissed


def test_a_schedule_runs_under_the_backfill_rule(memory):
    memory.schedule("live", harvest, {"source": "a"}, every=HOUR)
    memory.schedule("old", harvest, {"source": "a"}, every=HOUR, retired="gone")
    client = client_of(memory)
    problem(client.post("/schedules/run?name=old"), 409)
    problem(client.post("/schedules/run?name=live&backfill=true"), 409)
    [handle] = handles(client.post("/schedules/run?name=old&backfill=true"), "assignments")
    assert client.post("/schedules/pause?name=live").json() == {"paused": True}
    listed = client.get("/schedules").json()["schedules"]
    assert [(each["paused"], each["last_handle"]) for each in listed] == [
        (True, None),
        (False, handle),
    ]


def test_other_jobs_are_hidden_everywhere(open_app):
    app = open_app()
    hidden = ask(app, "de")
    fail_all(app, translate)
    waiting = ask(app, "fr")
    served = [make(app) for make in (reap, reap, scan, reap, scan)]
    app.schedule("s", translate, app.get(hidden).input, every=HOUR), app.pause(translate)
    Hand(app)
    client = client_of(app, jobs=[harvest, "scan_page"], operator=True)
    pages = ("", "/overview", "/failures", "/schedules", "/stranded", "/all/cancel?status=pending")
    reads = (
        "/runs",
        "/failures",
        "/overview",
        "/workers",
        "/schedules",
        "/metrics",
        "/openapi.json",
    )
    for path in (*reads, *(f"/queue{each}" for each in pages), f"/runs?handle={hidden}"):
        response = client.get(path)
        assert response.status_code == 200, path
        assert not re.search(f"translate|{hidden}|{waiting}", response.text), path
    assert "<b>5</b> all" in client.get("/queue").text
    assert handles(client.get("/runs?job=translate")) == []
    for suffix in ("", "/events", "/cancel", "/retry", "/dismiss", "/run-now"):
        for handle in (hidden, waiting):
            problem(
                client.request(
                    "GET" if suffix in ("", "/events") else "POST", f"/runs/{handle}{suffix}"
                ),
                404,
            )
    problem(client.post("/schedules/run?name=s"), 404)
    problem(client.get("/callbacks"), 403)
    after = [
        client.post(f"/jobs/harvest?after={h}", json={"source": "a"}) for h in (hidden, "0" * 32)
    ]
    assert (after[0].status_code, after[0].text) == (422, after[1].text)

    for limit in (1, 2, 5):
        listed, query = [], {"limit": limit}
        while query.get("after", "first"):
            response = client.get("/runs", params=query)
            assert 0 < len(handles(response)) <= limit
            listed, query["after"] = listed + handles(response), response.json()["cursor"]
        assert listed == served[::-1]
    assert sorted(client.post("/runs/cancel?status=pending").json()["handles"]) == sorted(served)


def test_a_read_only_mount_serves_no_action(memory):
    failed = reap(memory)
    fail_all(memory, harvest)
    memory.schedule("s", harvest, {"source": "a"}, every=HOUR)
    client = client_of(memory, read_only=True, operator=True)
    assert {method for route in client.app.routes for method in route.methods} == {"GET", "HEAD"}
    assert '"post"' not in client.get("/openapi.json").text
    pages = (
        "?job=harvest",
        "/overview",
        "/failures",
        "/schedules",
        f"/runs/{failed}",
        f"/runs/{reap(memory)}",
    )
    for path in pages:
        body = client.get(f"/queue{path}").text.partition("<main")[2]
        assert not re.search('method="post"|class="button', body), path


def test_no_text_in_a_query_breaks_a_page(open_app):
    app = open_app()
    handle = ask(app, "de", "fr")
    fail_all(app, translate)
    client = client_of(app, lambda _: ALL_SCOPES)
    texts = ["%00", "%20", "9999w", "9999-12-31", "0000-01-01", "%22%5Cud800%22", "null", "9" * 30]
    names = ["since", "handle", "scope", "error", "stranded_reason", "unset", "translate.requester"]
    paths = [f"?{name}=" for name in (*names, "harvest.since", "harvest.mode")]
    paths += ["/failures?until=", "/all/retry?job=", "/schedules/run?name=", "/overview?hours="]
    paths += [f"/all/retry?job=translate&{name}=" for name in ("runs", "left_out", "from")]
    paths += [f"/runs/{handle}?{name}=" for name in ("status", "keep", "from")]
    for path in (f"/queue{each}{text}" for each in paths for text in texts):
        assert client.get(path).status_code in (200, 404, 422), path


def test_the_jobs_to_serve_are_checked(memory):
    for jobs, message in ((["harvst"], "there is no job 'harvst'"), ([], "jobs is empty")):
        with pytest.raises(ValueError, match=message):
            mount(Starlette(), memory, authorize=by_team, jobs=jobs)
    mount(api := Starlette(), memory, authorize=by_team)
    for options in ({"read_only": True}, {"jobs": [harvest]}):
        with pytest.raises(ValueError, match="other options"):
            mount(api, memory, authorize=by_team, **options)
