"""Retries of runs whose input is old or unreadable, or whose predecessor is gone."""

import re
from datetime import timedelta

from jobshape._job import IMPORTED
from support.forms import controls_of
from support.projects import closed
from support.runs import SECRET, reap
from support.serving import client_of, problem
from support.submitting import listed_runs

from generated.jobs import merge_pages

TEXT = {"type": "string"}
KEY = TEXT | {"writeOnly": True}


def offered(client, handle):
    return re.findall('id="(retry|correct)"', client.get(f"/queue/runs/{handle}").text)


def outdated(app, project, *names):
    """Cancel a run for each name, and then add a version whose step fails for all but "a"."""
    old = project.release(closed({"user": TEXT, "key": KEY}))
    handles = [app.enqueue(old, {"user": name, "key": SECRET})[0].handle for name in names]
    app.cancel(handles)
    new = project.release(closed({"name": TEXT, "key": KEY}), version=2)
    app.upgrade(new, from_version=1)(lambda data: {"name": {"a": "a"}[data["user"]]})
    app.migrate(new)
    return handles


def test_an_input_that_cannot_be_upgraded_is_offered_only_a_correction(memory, project):
    good, bad = outdated(memory, project, "a", "b")
    client = client_of(memory)
    assert [memory.get(each).can_retry for each in (good, bad)] == [True, False]
    assert (offered(client, good), offered(client, bad)) == (["retry", "correct"], ["correct"])
    assert "cannot be upgraded" in client.get(f"/queue/runs/{bad}").text
    problem(client.post(f"/runs/{bad}/retry"), 409)
    assert listed_runs(client.get("/queue/all/retry?job=job").text) == [good]
    is_offered = ["/all/retry" in client.get(f"/queue?handle={each}").text for each in (good, bad)]
    assert is_offered == [True, False]
    path = f"/queue/runs/{bad}/correct"
    client.post(path, data=controls_of(client.get(path).text))
    assert memory.get(memory.get(bad).retried_as).version == 2


def test_redacted_is_refused_where_the_secret_cannot_be_carried_over(memory, project):
    [handle] = outdated(memory, project, "b")
    client, body = client_of(memory), {"input": {"name": "b", "key": "<redacted>"}}
    assert problem(client.post(f"/runs/{handle}/retry", json=body), 422) == [["input"]]
    assert memory.get(handle).retried_as is None
    problem(client.post(f"/runs/{'0' * 32}/retry", json=body), 404)
    body["input"]["key"] = "new"
    assert client.post(f"/runs/{handle}/retry", json=body).status_code == 202


def test_a_follow_up_whose_predecessor_was_pruned_says_why_it_has_no_retry(memory):
    first = reap(memory)
    memory.cancel(first)
    second = memory.enqueue(merge_pages, {"document_id": "7"}, after=[first])[0].handle
    memory.prune(timedelta(0), job="harvest")
    client = client_of(memory)
    assert offered(client, second) == []
    assert "has been pruned" in client.get(f"/queue/runs/{second}").text


def test_a_retry_by_filter_skips_the_runs_that_this_server_cannot_read(project, open_app):
    app, old = open_app(), project.release(closed({"user": TEXT}))
    readable = app.enqueue(old, {})[0].handle
    open_app().enqueue(project.release(closed({"name": TEXT}), version=2), {})
    IMPORTED["job"] = old
    assert len(app.cancel(job="job")) == 2
    client = client_of(app)
    assert listed_runs(client.get("/queue/all/retry?job=job").text) == [readable]
    assert "/all/retry" not in client.get("/queue?version=2").text
    [retried] = client.post("/runs/retry?job=job").json()["assignments"]
    assert retried["handle"] == app.get(readable).retried_as


def test_the_stranded_page_shows_a_remedys_command_as_code(memory, project):
    outdated(memory, project, "b")
    memory.upgrade_stored()
    assert "<code>jobshape upgrade</code>" in client_of(memory).get("/queue/stranded").text


def test_the_error_page_has_a_plain_heading(memory):
    page = client_of(memory).get("/queue/all/retry?colour=red").text
    assert "<h1>Invalid request</h1>" in page
    assert "<code>colour</code>: There is no such parameter" in page
