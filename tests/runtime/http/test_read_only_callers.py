"""A caller whom `authorize` makes read-only can change nothing, and is offered no way to."""

import re
from datetime import UTC, datetime

import pytest
from jobshape import ALL_SCOPES, Fail
from jobshape._operate.operations import operations
from jobshape.http import ReadOnly, _reauthorizing, standalone
from support import serving
from support.runs import HOUR, eventually, reap
from support.serving import client_of, frames, listening, problem

from generated.jobs import harvest

VIEWER = {"x-role": "viewer"}


def by_role(scope):
    return lambda request: ReadOnly(scope) if "x-role" in request.headers else scope


def routes_of(api):
    return {(method, each.path) for each in api.routes for method in each.methods - {"HEAD"}}


@pytest.fixture
def handles(memory):
    """A failed run and a delayed one, beside a schedule, so that every page has its buttons."""

    @memory.handler(harvest)
    def refuse(job, ctx):
        raise Fail("refused")

    failed = reap(memory)
    memory.work(until_idle=True)
    memory.schedule("nightly", harvest, {"source": "a"}, every=HOUR)
    return failed, reap(memory, run_at=datetime.now(UTC) + HOUR)


@pytest.mark.slow
@pytest.mark.parametrize("scope", ["", ALL_SCOPES])
def test_every_route_that_a_read_only_site_lacks_is_forbidden(memory, handles, scope):
    client = client_of(memory, by_role(scope), operator=True)
    reading = routes_of(standalone(memory, authorize=by_role(scope), read_only=True))
    acting = routes_of(client.app) - reading
    changes = [each for each in operations(memory.jobs, read_only=False) if each.method != "get"]
    assert acting > {("POST", each.path) for each in changes}
    assert {method for method, _ in reading} == {"GET"}
    before = memory.feed().items
    for method, path in acting:
        for handle in handles:
            address = re.sub("{[a-z]+}", handle, path)
            response = client.request(method, address, headers=VIEWER, json={"source": "a"})
            assert (response.status_code, "read-only" in response.text) == (403, True), path
    assert (memory.feed().items, memory.paused()) == (before, [])
    assert client.post(f"/runs/{handles[1]}/cancel").json() == {"handles": [handles[1]]}


@pytest.mark.slow
@pytest.mark.parametrize("scope", ["", ALL_SCOPES])
def test_a_viewer_can_open_every_link_and_is_offered_no_action(memory, handles, scope):
    client = client_of(memory, by_role(scope), operator=True)
    paths = ["", "?job=harvest", "/overview", "/failures", "/schedules"]
    for path in [*paths, *(f"/runs/{each}" for each in handles)]:
        seen = client.get(f"/queue{path}", headers=VIEWER).text
        assert 'method="post"' not in seen and "Read-only" in seen
        assert "Read-only" not in client.get(f"/queue{path}").text
        for link in set(re.findall('href="(/[^"?]*)', seen)):
            assert client.get(link, headers=VIEWER).status_code == 200, link


def test_a_viewer_keeps_to_its_scope(memory):
    mine, theirs = reap(memory, scope="mine"), reap(memory, scope="theirs")

    async def viewer(request):
        return ReadOnly("mine")

    client = client_of(memory, viewer)
    assert [each["handle"] for each in client.get("/runs").json()["items"]] == [mine]
    problem(client.get(f"/runs/{theirs}"), 404)
    problem(client.get("/workers"), 403)


@pytest.mark.parametrize("scope", [None, True, "\0", ReadOnly("")])
def test_read_only_access_to_what_is_no_scope_is_refused(memory, scope):
    problem(client_of(memory, lambda request: ReadOnly(scope)).get("/runs"), 403)


def test_a_viewers_stream_lasts_until_its_scope_changes(memory, monkeypatch):
    handle, answers, calls = reap(memory), [ReadOnly("")], []
    monkeypatch.setattr(_reauthorizing, "INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(serving, "by_team", lambda request: calls.append(1) or answers[-1])
    with listening(memory) as client, client.stream("GET", f"/runs/{handle}/events") as response:
        eventually(lambda: len(calls) > 3)
        answers.append(ReadOnly("other"))
        assert "done" not in [each["event"] for each in frames(response)]
