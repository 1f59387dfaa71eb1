"""Enqueueing, reading and controlling runs over HTTP."""

import json
import shutil
import socket
from datetime import UTC, datetime
from urllib.parse import quote

import pytest
from jobshape import App
from jobshape._job import IMPORTED
from jobshape_gen.packages import open_package
from openapi_spec_validator import validate
from prometheus_client.parser import text_string_to_metric_families
from support.compilers import REPOSITORY
from support.documents import as_served
from support.projects import Project, closed
from support.runs import HOUR, SECRET, UPLOAD, Hand, ask, reap, request
from support.serving import client_of, frames, listening, problem

from generated.jobs import harvest, ingest, translate

JSON = {"content-type": "application/json"}


def listed(client, query):
    response = client.get(f"/runs?{query}")
    assert response.status_code == 200, response.text
    return [each["handle"] for each in response.json()["items"]]


def test_an_input_is_accepted_and_read_back(app):
    client = client_of(app)
    first = client.post("/jobs/translate", json=request("de"))
    handle = first.json()["assignments"][0]["handle"]
    assert first.status_code == 202
    assert client.post("/jobs/translate", json=request("de", "fr")).json()["assignments"] == [
        {"target": "de", "handle": handle, "disposition": "covered"},
        {"target": "fr", "handle": handle, "disposition": "appended"},
    ]
    run, [entry] = client.get(f"/runs/{handle}").json(), client.get("/runs").json()["items"]
    stored = request("de", "fr", strategy="overwrite", publish=False)
    assert (run["input"], entry["input"], entry["handle"]) == (stored, stored, handle)
    assert [each["target"] for each in run["assignments"] + entry["targets"]] == ["de", "fr"] * 2


def test_a_resend_under_a_key_gets_the_first_answer(memory):
    def send(source, key="k"):
        headers = {"Idempotency-Key": key}
        return client_of(memory).post("/jobs/harvest", json={"source": source}, headers=headers)

    assert send("a").json() == send("a").json()
    problem(send("b"), 409)
    assert (
        problem(send("b", ""), 422) == problem(send("b", "k" * 256), 422) == [["Idempotency-Key"]]
    )
    assert len(memory.runs()) == 1


@pytest.mark.parametrize(
    ("bare", "quoted"),
    [("k", '"k"'), ('a"b\\c', r'"a\"b\\c"'), ("k" * 255, f'"{"k" * 255}"')],
    ids=["plain", "escapes", "longest"],
)
def test_a_key_is_the_same_with_or_without_quotes(memory, bare, quoted):
    def send(key):
        headers = {"Idempotency-Key": key}
        return client_of(memory).post("/jobs/harvest", json={"source": "a"}, headers=headers)

    [first] = memory.enqueue(harvest, {"source": "a"}, idempotency_key=bare)
    handles = {send(key).json()["assignments"][0]["handle"] for key in (quoted, bare)}
    assert handles == {first.handle}
    assert problem(send('""'), 422) == [["Idempotency-Key"]]


def test_each_fault_has_its_path(memory):
    wrong = request("de", 5, strategy="merge", extra=1)
    del wrong["collection"]
    paths = problem(client_of(memory).post("/jobs/translate", json=wrong), 422)
    assert sorted(paths) == [["collection"], ["extra"], ["strategy"], ["target_locales", 1]]


def test_the_verdict_on_any_bytes_is_the_models(url, open_app, job_of):
    fields = {"n": {"type": "integer"}, "text": {"type": "string"}, "any": {}}
    job, app = job_of(closed(fields), index=[["text"]]), open_app()
    client = client_of(app)
    valid = [
        b'{"n": 1.0}',
        b'{"n": "first", "n": 2}',
        b'{"text": "a\\u0000b"}',
        b'{"any": %s}' % (b"9" * 400),
        b'{"any": %s}' % (b"[" * 63 + b"]" * 63),
    ]
    for body in valid:
        [answer] = client.post("/jobs/job", content=body, headers=JSON).json()["assignments"]
        stored = client.get(f"/runs/{answer['handle']}").json()["input"]
        assert job.model.model_validate(stored) == job.model.model_validate_json(body)
        assert client.get(f"/queue/runs/{answer['handle']}").status_code == 200
    invalid = [
        *(b"", b"null", b"[]", b"{", b"\xff\xfe{}", b"\xef\xbb\xbf{}", "{}".encode("utf-16")),
        *(b'{"any": %s}' % each for each in (b"NaN", b"-Infinity", b"1e999", b"9" * 5000)),
        *(b'{"n": "1"}', b'{"n": 1, "n": "last"}', b'{"n": %d}' % 2**63),
        *(b'{"text": "\\ud800"}', b'{"\\udc00": 1}', b'{"text": "\xed\xa0\x80"}'),
        b'{"any": %s}' % (b"[" * 100_000 + b"]" * 100_000),
        b'{"text": "%s"}' % (b"x" * 3000),  # Valid, but past what its index holds.
    ]
    for body in invalid:
        assert problem(client.post("/jobs/job", content=body, headers=JSON), 422), body[:50]
    assert len(app.runs()) == len(valid)


def test_a_body_must_be_declared_as_json(memory):
    for headers in ({}, {"content-type": "text/plain"}, {"content-type": "application/jsonp"}):
        problem(client_of(memory).post("/jobs/harvest", content="{}", headers=headers), 415)


@pytest.mark.parametrize(
    "framing",
    [b"Content-Length: 1048577\r\n\r\n", b"Transfer-Encoding: chunked\r\n\r\n200000\r\n"],
    ids=["declared", "chunked"],
)
def test_a_large_body_is_refused_before_its_end_is_sent(memory, framing):
    head = b"POST /jobs/harvest HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    with (
        listening(memory) as client,
        socket.create_connection(("127.0.0.1", client.base_url.port), timeout=10) as raw,
    ):
        raw.sendall(head + framing + (b" " * (2**20 + 1) if b"chunked" in framing else b""))
        assert raw.recv(100).startswith(b"HTTP/1.1 413")


def test_an_older_versions_input_is_taken_and_upgraded(project, memory):
    project.release(closed({"name": {"type": "string"}}, "name"))
    job = project.release(closed({"title": {"type": "string"}}, "title"), version=2)
    memory.upgrade(job, from_version=1)(lambda old: {"title": old["name"]})
    titles = []
    memory.handler(job)(lambda input, ctx: titles.append(input.title))
    client = client_of(memory)
    assert problem(client.post("/jobs/job?version=3", json={}), 422) == [["version"]]
    assert ["title"] in problem(client.post("/jobs/job", json={"name": "old"}), 422)
    assert client.post("/jobs/job?version=1", json={"name": "old"}).status_code == 202
    assert (len(listed(client, "version=1")), listed(client, "job.title=old")) == (1, [])
    memory.work(until_idle=True)
    assert titles == ["old"]


def test_filters_are_typed_by_the_jobs_columns(url, open_app, job_of):
    uuid = "6f1c2a9e-3b7d-4c58-9a10-52e4d8b7c3f1"
    cases = {
        "user id": ({"type": "string"}, "a&b", "a%26b"),
        "count": ({"type": "integer"}, -7, "-7"),
        "wide": ({"type": "integer", "maximum": 10**30}, 10**25, str(10**25)),
        "ratio": ({"type": "number"}, 0.5, "5e-1"),
        "flag": ({"type": "boolean"}, False, "false"),
        "at": (
            {"type": "string", "format": "date-time"},
            "2027-01-01T01:00:00+01:00",
            "2027-01-01T00:00:00Z",
        ),
        "day": ({"type": "string", "format": "date"}, "2027-01-01", "2027-01-01"),
        "id": ({"type": "string", "format": "uuid"}, uuid, uuid.upper()),
        "who": ({"type": ["string", "integer"]}, 42, "42"),
    }
    job, app = job_of(closed({name: case[0] for name, case in cases.items()})), open_app()
    client = client_of(app)
    handles = {name: app.enqueue(job, {name: case[1]})[0].handle for name, case in cases.items()}
    for name, (_, _, text) in cases.items():
        assert listed(client, f"job.{name}={text}") == [handles[name]], name

    hostile = ["", "%00", "%ff%ed%a0%80", "9" * 30, "9" * 5000, "1e999", "-1e308", "NaN", "1%0a"]
    hostile += ["0000-01-01", "0001-01-01T00:00:00%2B23:59", "9999-12-31T23:59:60Z", "%d9%a3"]
    names = ["job", "status", "version", "stranded", "limit", "after", *(f"job.{n}" for n in cases)]
    for query in (f"{name}={text}" for name in names for text in hostile):
        assert client.get(f"/runs?{query}").status_code in (200, 422), query
    for text in hostile:
        assert client.get(f"/queue?job={text}&job.at={text}&{text}=1").status_code in (200, 422)


def test_a_listing_is_paged_and_filtered(app):
    client = client_of(app)
    pages, posts = (
        app.enqueue(translate, request("de", collection=c))[0].handle for c in ("a", "b")
    )
    harvested = reap(app)
    app.cancel([pages])
    first = client.get("/runs?limit=2").json()
    assert [each["handle"] for each in first["items"]] == [harvested, posts]
    assert listed(client, f"limit=2&after={first['cursor']}") == [pages]
    assert listed(client, "job=translate&status=pending&status=failed") == [posts]
    assert listed(client, "translate.collection=a&translate.collection=b") == [posts, pages]
    assert listed(client, "translate.collection=a&translate.publish=true") == []
    assert listed(client, "job=harvest&translate.collection=a") == []
    assert listed(client, "harvest.source=a&translate.collection=a") == []
    wrong = "status=done&limit=1&limit=2&translate.publish=1&ingest.token=guess"
    paths = problem(client.get(f"/runs?{wrong}"), 422)
    assert sorted(paths) == [["ingest.token"], ["limit"], ["status"], ["translate.publish"]]


def test_cancel_retry_and_run_now(app):
    client, handle = client_of(app), ask(app, "de", "fr", run_at=datetime.now(UTC) + HOUR)
    problem(client.post(f"/runs/{handle}/retry"), 409)
    for action in ("run-now", "cancel"):
        assert client.post(f"/runs/{handle}/{action}").json() == {"handles": [handle]}
        assert client.post(f"/runs/{handle}/{action}").json() == {"handles": []}
    retried = client.post(f"/runs/{handle}/retry")
    assert retried.status_code == 202
    assert [(each["target"], each["handle"]) for each in retried.json()["assignments"]] == [
        (target, app.get(handle).retried_as) for target in ("de", "fr")
    ]


def test_a_change_is_refused_rather_than_made_without_an_option_that_it_was_given(memory):
    waiting, ended = ask(memory, "de", run_at=datetime.now(UTC) + HOUR), reap(memory)
    memory.cancel([ended])
    client, before = client_of(memory), [memory.get(waiting), memory.get(ended)]
    for path in (f"{waiting}/cancel", f"{waiting}/run-now", f"{ended}/retry"):
        assert problem(client.post(f"/runs/{path}?dry_run=true"), 422) == [["dry_run"]]
    assert [memory.get(waiting), memory.get(ended)] == before
    assert client.get(f"/runs/{ended}/events?for_the_hook=1").status_code == 200


def test_a_retry_does_not_get_round_a_retired_schedules_gate(open_app):
    older, newer = open_app(), open_app()
    older.schedule("s", harvest, {"source": "a"}, every=HOUR)
    [handle] = older.cancel(older.trigger("s")[0].handle)
    newer.schedule("s", harvest, {"source": "a"}, every=HOUR, retired="archived")
    problem(client_of(newer).post(f"/runs/{handle}/retry"), 409)


def test_cancel_by_filter_cancels_what_the_listing_shows_and_never_everything(memory):
    running, waiting, kept = ask(memory, "de", "fr"), reap(memory, "a"), reap(memory, "b")
    Hand(memory).claim()
    client = client_of(memory)
    for query, status in {
        "": 403,
        "dry_run=false": 403,
        "job=harvest&harvest.sauce=a": 422,
    }.items():
        problem(client.post(f"/runs/cancel?{query}"), status)
    would = client.post("/runs/cancel?status=pending&dry_run=true").json()["handles"]
    assert sorted(would) == sorted(listed(client, "status=pending")) == sorted([waiting, kept])
    assert client.post("/runs/cancel?harvest.source=a").json() == {"handles": [waiting]}
    assert [memory.get(each).status for each in (running, kept)] == ["running", "pending"]


def test_unknown_malformed_and_other_scope_handles_get_the_same_404(app):
    client, theirs = client_of(app), reap(app, scope="theirs")
    bodies = set()
    for handle in (
        theirs,
        "0" * 32,
        "%00",
        "%ff",
        "9" * 5000,
        quote("' OR 1=1 --"),
        f"{theirs}%0a",
    ):
        for suffix in ("", "/events", "/cancel", "/retry", "/run-now"):
            method = "GET" if suffix in ("", "/events") else "POST"
            response = client.request(method, f"/runs/{handle}{suffix}")
            problem(response, 404)
            bodies.add(response.text)
    assert len(bodies) == 1
    problem(client.get("/runs/a%2Fb"), 404)
    problem(client.post("/jobs/unknown", json={}), 404)
    assert app.get(theirs, scope="theirs").status == "pending"


def test_no_answer_has_a_secret_or_a_traceback(memory):
    @memory.handler(ingest, max_attempts=1)
    def leak_everywhere(job, ctx):
        ctx.progress(1, message=job.token)
        ctx.set_result({"used": job.token})
        raise RuntimeError(f"refused {job.token}")

    client = client_of(memory)
    handle = client.post("/jobs/ingest", json=UPLOAD).json()["assignments"][0]["handle"]
    memory.work(until_idle=True)
    assert "leak_everywhere" in memory.get(handle).assignments[0].attempts[0].traceback
    paths = ["/runs", "/metrics", "/queue", "/queue?job=ingest", f"/queue/runs/{handle}"]
    answers = [client.get(each) for each in (*paths, f"/runs/{handle}", f"/runs/{handle}/events")]
    assert {each.status_code for each in answers} == {200}
    assert list(frames(answers[-1]))[-1]["data"]["input"]["token"] == "<redacted>"
    for body in (UPLOAD | {"source": 1}, UPLOAD | {"token": [SECRET]}, {"tokn": SECRET}):
        answers.append(client.post("/jobs/ingest", json=body))
    answers.append(client.post("/jobs/ingest", content=json.dumps(UPLOAD)[:-1], headers=JSON))
    assert {each.status_code for each in answers[-4:]} == {422}
    for each in answers:
        assert "hunter2" not in each.text
        assert "leak_everywhere" not in each.text


def samples(response):
    families = text_string_to_metric_families(response.text)
    return {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}


def test_metrics_give_depth_age_endings_and_stranded_runs(project, open_app):
    app = open_app()
    reap(app), reap(app), app.cancel([ask(app, "de")])
    app.enqueue(project.release(closed({"a": {"type": "string"}})), {})
    del IMPORTED["job"]
    later = open_app()
    later._store.database.advance_clock(HOUR)
    found = samples(client_of(later).get("/metrics"))
    assert found["jobshape_unfinished_runs", "harvest", "pending"] == 2
    assert found["jobshape_unfinished_runs", "ingest", "pending"] == 0
    assert 3600 <= found["jobshape_oldest_waiting_seconds", "harvest"] < 3700
    assert found["jobshape_ended_runs", "cancelled", "translate"] == 1
    assert found["jobshape_stranded_runs", "job"] == 1


def test_everything_answers_503_while_the_database_is_away():
    with socket.socket() as closed_port:  # Bound, and not listening.
        closed_port.bind(("127.0.0.1", 0))
        app = App(f"postgresql://someone@127.0.0.1:{closed_port.getsockname()[1]}/jobs")
        client, handle = client_of(app), "0" * 32
        answers = [client.post("/jobs/harvest", json={"source": "a"})]
        answers += map(client.get, ("/healthz", "/metrics", "/runs", f"/runs/{handle}/events"))
        for each in answers:
            problem(each, 503)
            assert (each.headers["retry-after"], "127.0.0.1" in each.text) == ("1", False)
        assert client.get("/queue").status_code == 503
        app.close()


@pytest.mark.parametrize("case", ["real", "versions", "awkward_names", "composition", "scalars"])
def test_the_served_document_is_the_generated_one(case, tmp_path, project, memory):
    IMPORTED.clear()
    if case == "real":
        project = Project(REPOSITORY)
        open_package(REPOSITORY / "generated")("jobs")
    elif case == "versions":
        project.release(closed({"a": {"$ref": "#/$defs/a"}}, **{"$defs": {"a": {"enum": ["x"]}}}))
        project.release(
            closed({"a": {"type": "integer", "writeOnly": True}, "é": {"enum": ["y"]}}), version=2
        )
    else:
        shutil.copytree(
            REPOSITORY / "tests" / "generator" / "cases" / case, tmp_path, dirs_exist_ok=True
        )
        project.generate()
        project.module("jobs")
    served = client_of(memory).get("/openapi.json").json()
    assert served == as_served(project.read("generated/openapi.json"))
    validate(served)
    assert case != "versions" or {"JobInput", "JobInputV1"} < served["components"]["schemas"].keys()


def test_an_input_past_a_limit_of_the_store_is_refused_with_its_path(memory):
    locales = [f"de-{n:05}" for n in range(10_001)]
    refused = client_of(memory).post("/jobs/translate", json=request(*locales))
    assert [each["path"] for each in refused.json()["errors"]] == [["target_locales"]]
