"""Every page and command says which scope it covers, and the default scope can be chosen."""

import re
import shutil

import pytest
from jobshape import ALL_SCOPES, App
from playwright.sync_api import expect
from support.compilers import REPOSITORY
from support.processes import processes
from support.runs import Hand, reap
from support.serving import client_of, connect, serve

PAGES = ("", "/overview", "/failures", "/schedules", "/stranded", "/runs/unknown", "?bad=1")


def label_of(response):
    [label] = re.findall('<p id="scope".*?</p>', response.text, re.DOTALL)
    return " ".join(re.sub("<[^>]*>", "", label).split())


@pytest.mark.parametrize(
    ("scope", "label"), [("", "Default scope"), ("acme", "Scope acme"), (ALL_SCOPES, "All scopes")]
)
def test_every_page_names_its_scope(memory, scope, label):
    client = client_of(memory, lambda request: scope)
    assert {label_of(client.get(f"/queue{path}")) for path in PAGES} == {label}


def test_a_caller_who_is_refused_is_told_no_scope(memory):
    assert 'id="scope"' not in client_of(memory, lambda request: None).get("/queue").text


def test_plain_serve_says_how_to_see_the_tenants_runs(url_of, tmp_path):
    app = App(url_of("sqlite"))
    handle = reap(app, scope="acme")
    with processes(tmp_path, str(app.engine.url)) as group:
        with connect(serve(group)[1]) as client:
            missing = client.get(f"/queue/runs/{handle}")
        [option] = re.findall("--[a-z-]+", label_of(missing))
        with connect(serve(group, option)[1]) as client:
            found = client.get(f"/queue/runs/{handle}")
    app.close()
    assert (missing.status_code, found.status_code, label_of(found)) == (404, 200, "All scopes")


def test_the_api_filters_to_the_default_scope(memory):
    plain, _ = reap(memory), reap(memory, scope="acme")
    client = client_of(memory, lambda request: ALL_SCOPES)
    assert [each["handle"] for each in client.get("/runs?scope=").json()["items"]] == [plain]
    assert client.post("/runs/cancel?job=harvest&scope=").json() == {"handles": [plain]}


def test_links_and_bulk_actions_keep_to_the_default_scope(view):
    app, view.scope = view.app, ALL_SCOPES
    plain, theirs = reap(app), reap(app, scope="acme")
    hand = Hand(app, max_attempts=1)
    hand.attempt("failed", "failed")
    page = view.open()
    view.press("default", page.locator("tbody"))
    view.press("harvest", page.get_by_role("navigation", name="Jobs"))
    view.press("1 failed", page.get_by_role("navigation", name="Statuses"))
    view.press("Filter")
    expect(page.locator("#scope")).to_contain_text("Default scope")
    expect(page.locator("tbody a[title]")).to_have_attribute("title", plain)

    view.open("/failures").get_by_label("Scope").fill('""')
    view.press("Filter")
    view.press("Dismiss all")
    expect(page.locator("#scope")).to_contain_text("Default scope")
    view.press("Dismiss 1 run")
    assert [app.get(each, scope=ALL_SCOPES).dismissed for each in (plain, theirs)] == [True, False]


@pytest.mark.parametrize("scope", ["", '""', '"a"', " a ", "null", "a\nb"])
def test_a_runs_scope_links_to_that_scope_alone(memory, scope):
    others = {"", "a", '""'} - {scope}
    handle, client = reap(memory, scope=scope), client_of(memory, lambda request: ALL_SCOPES)
    [link] = re.findall('href="([^"]*scope=[^"]*)"', client.get("/queue").text)
    for each in others:
        reap(memory, scope=each)
    assert re.findall("/runs/([0-9a-f]{32})", client.get(f"/queue{link}").text) == [handle]


@pytest.mark.parametrize(
    "command",
    [
        "runs",
        "failures",
        *(f"{action} --job harvest" for action in ("cancel", "dismiss", "retry")),
        "prune --older-than 1d",
    ],
)
def test_a_command_says_when_it_leaves_out_the_tenants_runs(project, url_of, monkeypatch, command):
    shutil.copytree(REPOSITORY / "generated", project.root / "generated")
    monkeypatch.setenv("JOBSHAPE_DATABASE_URL", url := url_of("sqlite"))
    app = App(url)

    def says_so(*options):
        done = project.run(*command.split(), *options)
        assert done.exit_code == 0, done.output
        return "--all-scopes" in done.output

    reap(app)
    assert not says_so()
    reap(app, scope="acme")
    assert [says_so(), says_so("--all-scopes"), says_so("--scope", "acme")] == [True, False, False]
    app.close()
