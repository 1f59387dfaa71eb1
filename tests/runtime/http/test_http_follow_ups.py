"""Runs that wait for others or expire, and their attempts' workers, over HTTP."""

import os
from datetime import timedelta

import pytest
from jobshape import ALL_SCOPES, App
from support.runs import reap
from support.serving import client_of, problem

from generated.jobs import harvest, merge_pages

INPUT, FOLLOW_UP = {"source": "last"}, "/jobs/harvest/follow-up"


@pytest.fixture
def app(url_of):
    made = App(url_of("sqlite"))
    yield made
    made.close()


def handle_of(response):
    assert response.status_code == 202, response.text
    return response.json()["assignments"][0]["handle"]


def test_a_run_says_what_it_waits_for_and_when_it_expires(app):
    client, after = client_of(app), [reap(app, "a"), reap(app, "b")]
    query = {"after": after, "when": "failed", "expires_at": "2100-01-01t00:59:60+01:00"}
    handle = handle_of(client.post("/jobs/harvest", params=query, json=INPUT))
    expected = query | {"waiting_for": 2, "expires_at": "2099-12-31T23:59:59Z"}
    for run in (client.get(f"/runs/{handle}").json(), client.get("/runs").json()["items"][0]):
        assert {name: run[name] for name in expected} == expected
    page = client.get(f"/queue/runs/{handle}").text
    for part in (*after, "for 2 of the 2 runs", "one failed", "2099-12-31 23:59:59 UTC"):
        assert part in page
    assert "waits for 2" in client.get("/queue").text


def test_a_body_names_ten_thousand_predecessors(app):
    after = [each.handle for [each] in app.enqueue_many(harvest, [{"source": "a"}] * 10_000)]
    client = client_of(app)
    handle = handle_of(client.post(FOLLOW_UP, json={"after": after, "input": INPUT}))
    assert app.get(handle).waiting_for == 10_000
    assert "and 9,950 more" in client.get(f"/queue/runs/{handle}").text
    too_many = client.post(FOLLOW_UP, json={"after": [*after, handle], "input": INPUT})
    assert problem(too_many, 422) == [["after"]]


def test_a_predecessor_in_another_scope_looks_like_an_unknown_one(app):
    client, theirs = client_of(app), reap(app, "a", scope="theirs")
    for send in (
        lambda handle: client.post("/jobs/harvest", params={"after": handle}, json=INPUT),
        lambda handle: client.post(FOLLOW_UP, json={"after": [handle], "input": INPUT}),
    ):
        assert send(theirs).text.replace(theirs, "0" * 32) == send("0" * 32).text
        assert [problem(send(each), 422) for each in (theirs, "", "\0")] == [[["after"]]] * 3
    assert app.runs().items == []


def test_each_error_names_its_parameter_or_its_place_in_the_body(app):
    client = client_of(app)
    for name, text in (("when", "ended"), ("expires_at", "2100-01-01T00:00:00")):
        assert problem(client.post("/jobs/harvest", params={name: text}, json=INPUT), 422) == [
            [name]
        ]
    bodies = ({"after": [], "input": {"source": 1}}, {"after": [1], "input": INPUT}, {"after": []})
    paths = [problem(client.post(FOLLOW_UP, json=body), 422) for body in bodies]
    assert paths == [[["input", "source"]], [["after", 0]], [["input"]]]


def test_a_retry_says_that_the_predecessor_was_pruned(app):
    app.cancel([first := reap(app, "a")])
    handle = app.enqueue(merge_pages, {"document_id": "7"}, after=[first])[0].handle
    app.prune(timedelta(0), job="harvest")
    response = client_of(app).post(f"/runs/{handle}/retry")
    assert (response.status_code, f"{first} was pruned" in response.text) == (409, True)


@pytest.mark.parametrize("scope", ["", ALL_SCOPES])
def test_only_an_operator_is_told_where_an_attempt_ran(app, scope):
    handle, is_operator = reap(app, "a"), scope is ALL_SCOPES
    app.handler(harvest)(lambda job, ctx: None)
    app.work(until_idle=True)
    client = client_of(app, lambda request: scope)
    [attempt] = client.get(f"/runs/{handle}").json()["assignments"][0]["attempts"]
    assert (attempt["host"] is not None, attempt["pid"] == os.getpid()) == (is_operator,) * 2
    assert (f'"pid":{os.getpid()}' in client.get(f"/runs/{handle}/events").text) == is_operator
    assert (f"process {os.getpid()}" in client.get(f"/queue/runs/{handle}").text) == is_operator
