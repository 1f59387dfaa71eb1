"""The hook, the token, other sites, and a host application."""

from contextlib import asynccontextmanager
from functools import partial

import pytest
from fastapi import APIRouter, FastAPI, HTTPException
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from fastapi.testclient import TestClient
from jobshape import ALL_SCOPES, App
from jobshape.http import mount, require_token, standalone
from support.compilers import REPOSITORY
from support.documents import as_served
from support.runs import HOUR, reap
from support.serving import TOKEN, by_team, client_of, problem

from generated.jobs import harvest

INPUT = {"source": "a"}


@pytest.fixture
def app(memory):
    return memory


def requests_of(client, handle):
    """One for each route that needs the hook, so that a new route is held to it too."""
    routes = [r for r in client.app.routes if r.path not in ("/", "/healthz")]
    assert len(routes) > 15
    return [
        (max(route.methods - {"HEAD"}), route.path.format(handle=handle, token="0"))
        for route in routes
    ]


@pytest.mark.parametrize("returned", [None, False, True, 0, b"a", ["a"], "a" * 256, "\0", "\ud800"])
def test_anything_but_a_scope_refuses_every_route(app, returned):
    client, handle = client_of(app, lambda request: returned), reap(app)
    for method, path in requests_of(client, handle):
        response = client.request(method, path, json=INPUT)
        assert (response.status_code, handle in response.text) == (403, False), path
    assert [each.status for each in app.runs(scope=ALL_SCOPES)] == ["pending"]
    assert client.get("/healthz").text == "ok\n"


async def later(request, scope="a"):
    return scope


class Hook:
    async def __call__(self, request):
        return "a"


@pytest.mark.parametrize("hook", [lambda r: "a", later, partial(later), Hook(), lambda r: later(r)])
def test_a_hook_may_be_sync_or_async(app, hook):
    client_of(app, hook).post("/jobs/harvest", json=INPUT)
    assert len(app.runs(scope="a")) == 1


def test_a_hook_that_fails_lets_nobody_in_and_tells_nothing(app):
    api = standalone(app, authorize=lambda request: {}["inner detail"], loopback=False)
    response = TestClient(api, raise_server_exceptions=False).post("/jobs/harvest", json=INPUT)
    problem(response, 500)
    assert ("inner detail" in response.text, len(app.runs())) == (False, 0)


def test_a_scope_partitions_everything(app):
    handle = reap(app, "their-source", scope="theirs")
    app.schedule("their-schedule", harvest, INPUT, every=HOUR, scope="theirs")
    client, theirs = client_of(app), {"x-team": "theirs"}
    shows = {
        "/runs": handle,
        "/queue": "their-source",
        f"/queue/runs/{handle}": "their-source",
        "/queue/schedules": "their-schedule",
        "/metrics": 'status="pending"} 1.0',
    }
    for path, text in shows.items():
        assert text in client.get(path, headers=theirs).text
        assert text not in client.get(path).text
    assert client.post("/runs/cancel?job=harvest").json() == {"handles": []}
    assert client.post(f"/queue/runs/{handle}/cancel").status_code == 404
    key = {"Idempotency-Key": "k"}
    answers = [client.post("/jobs/harvest", json=INPUT, headers=key | h) for h in ({}, theirs)]
    assert answers[0].json() != answers[1].json()


def test_all_scopes_reads_across_them_but_cannot_enqueue(app):
    reap(app, scope="a"), reap(app, scope="b")
    client = client_of(app, lambda request: ALL_SCOPES)
    assert [each["scope"] for each in client.get("/runs").json()["items"]] == ["b", "a"]
    assert "All scopes" in client.get("/queue").text
    problem(client.post("/jobs/harvest", json=INPUT), 403)


def test_a_token_is_a_bearer_or_a_password(app):
    client = client_of(app, require_token(TOKEN, scope="a"))
    assert client.get("/runs", headers={"Authorization": f"bearer {TOKEN}"}).status_code == 200
    assert client.get("/queue", auth=("anyone", TOKEN)).status_code == 200
    for wrong in (
        b"",
        b"Bearer",
        b"Bearer \xff",
        b"Basic \xff",
        b"Basic a",
        b"Other " + TOKEN.encode(),
    ):
        problem(client.get("/runs", headers={"Authorization": wrong}), 401)
    problem(client.get(f"/runs?token={TOKEN}", auth=(TOKEN, "")), 401)
    assert client.get("/queue").headers["www-authenticate"].startswith("Basic ")
    with pytest.raises(ValueError, match="at least 16"):
        require_token("")


def host_of(app, **options):
    api = FastAPI()
    mount(api, app, authorize=by_team, **options)
    return TestClient(api, base_url="https://app.example.com")


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Origin": "https://blog.example.com"},
        {"Origin": "https://app.example.com:8443"},
        {"Origin": "null"},
    ],
)
def test_another_sites_page_changes_nothing(app, headers):
    client, handle = client_of(app, loopback=False), reap(app)
    client.base_url = "https://app.example.com"
    for method, path in requests_of(client, handle):
        if method == "POST":
            assert client.post(path, json=INPUT, headers=headers).status_code == 403, path
    assert [each.status for each in app.runs()] == ["pending"]


def test_its_own_and_trusted_origins_may_change_things(app):
    client = host_of(app, origins=["https://front.example.com"])
    for headers in (
        {"Origin": "https://app.example.com"},
        {"Origin": "https://public.example.com", "Sec-Fetch-Site": "same-origin"},
        {"Origin": "https://front.example.com", "Sec-Fetch-Site": "same-site"},
    ):
        assert client.post("/jobs/harvest", json=INPUT, headers=headers).status_code == 202
    for unsent in ("*", "https://a.example:443", "http://a.example:80", "http://a.example:080"):
        with pytest.raises(ValueError, match="write an origin like"):
            host_of(app, origins=[unsent])
    host_of(app, origins=["http://a.example:443", "http://a.example:8080"])


def test_on_loopback_only_its_own_names_are_answered(app):
    client = client_of(app, origins=["https://jobs.example.com"])
    for host in ("localhost:8000", "127.0.0.1", "[::1]:1", "jobs.example.com"):
        assert client.get("/runs", headers={"Host": host}).status_code == 200
    for host in ("example.com", "localhost.example.com", "127.0.0.1.example.com:80", ""):
        problem(client.get("/runs", headers={"Host": host}), 403)
    problem(client.get("/runs", headers={"Origin": "https://example.com"}), 403)
    assert client.get("/", headers={"Sec-Fetch-Site": "cross-site"}).url.path == "/queue"


def test_a_host_keeps_its_lifespan_routes_handlers_and_document(app):
    lived = []

    @asynccontextmanager
    async def lifespan(api):
        lived.append("start")
        yield
        lived.append("stop")

    def authorize(request):
        if "x-team" not in request.headers:
            raise HTTPException(401)
        return 1 / 0 if request.headers["x-team"] == "bug" else "a"

    api = FastAPI(lifespan=lifespan)
    for kind in (401, 404, RequestValidationError, ZeroDivisionError):
        api.add_exception_handler(kind, lambda request, error: PlainTextResponse("host's", 418))
    api.get("/healthz")(lambda: "host's")
    mount(api, app, authorize=authorize)
    routes = len(api.routes)
    mount(api, app, authorize=authorize)
    assert len(api.routes) == routes

    @api.delete("/runs/{number}")
    def added_later(number: int):
        return "host's"

    with TestClient(api, headers={"x-team": "a"}) as client:
        assert client.get("/healthz").json() == client.delete("/runs/1").json() == "host's"
        assert client.delete("/runs/x").text == client.get("/other").text == "host's"
        assert client.get("/runs", headers={"x-team": "bug"}).text == "host's"
        assert list(client.get("/openapi.json").json()["paths"]) == ["/healthz", "/runs/{number}"]
        assert problem(client.post("/jobs/harvest", json={}), 422) == [["source"]]
    assert TestClient(api).get("/queue").text == "host's"
    assert lived == ["start", "stop"]


def test_a_host_keeps_what_it_answered_through_a_trailing_slash(app):
    api, router = FastAPI(), APIRouter(prefix="/runs")
    api.mount("/metrics", PlainTextResponse('"theirs"'))  # As Prometheus's own client advises.
    router.get("/")(lambda: "theirs")
    router.get("/{name}/")(lambda name: "theirs")
    api.include_router(router)
    mount(api, app, authorize=by_team)
    client = TestClient(api)
    assert [client.get(each).text for each in ("/metrics", "/runs", "/runs/a")] == ['"theirs"'] * 3
    assert client.post("/runs/cancel?job=harvest").json() == {"handles": []}


def test_mounting_needs_a_hook_and_a_prefix_of_its_own(app):
    api = FastAPI()
    with pytest.raises(TypeError, match="authorize"):
        mount(api, app, authorize=None)
    mount(api, app, authorize=by_team)
    with pytest.raises(ValueError, match="another App"):
        mount(api, App("memory://"), authorize=by_team)
    with pytest.raises(ValueError, match="like /api"):
        mount(api, app, authorize=by_team, prefix="api")


def test_links_and_the_document_follow_a_prefix_a_mount_and_a_root_path(app):
    outer, inner = FastAPI(), FastAPI()
    mount(inner, app, authorize=by_team, prefix="/work/")
    outer.mount("/v1", inner)
    client, handle, base = TestClient(outer, root_path="/proxy"), reap(app), "/proxy/v1/work"
    generated = as_served((REPOSITORY / "generated" / "openapi.json").read_text())
    assert client.get(f"{base}/openapi.json").json() == generated | {"servers": [{"url": base}]}
    assert f'href="{base}/queue/runs/{handle}"' in client.get(f"{base}/queue").text
    assert f'"{base}/runs/{handle}/events"' in client.get(f"{base}/queue/runs/{handle}").text
    cancelled = client.post(f"{base}/queue/runs/{handle}/cancel")
    assert (cancelled.status_code, cancelled.url.path) == (200, f"{base}/queue/runs/{handle}")
