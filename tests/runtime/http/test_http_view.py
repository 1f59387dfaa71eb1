"""The queue view: its pages as text, and in a real browser."""

import re
from datetime import UTC, datetime
from html import unescape

import pytest
from jobshape import App, Degraded, Fail
from playwright.sync_api import expect
from support.processes import processes
from support.projects import closed
from support.runs import HOUR, reap, request
from support.serving import TOKEN, client_of, listening, serve

from generated.jobs import translate

MARKUP = "\"'><img src=x onerror=alert(1)>{{ 7 * 7 }}"


@pytest.fixture
def app(url_of):
    made = App(url_of("sqlite"))
    yield made
    made.close()


def text_of(response):
    body = response.text.partition("<main")[2].partition("<script")[0]
    return " ".join(unescape(re.sub("<[^>]*>", " ", f"<{body}")).split())


def test_what_users_wrote_stays_text(app, job_of):
    text = {"type": "string", "description": MARKUP}
    fields = {MARKUP: text, "kind": {"enum": [MARKUP]}, "to": {"type": "array", "items": text}}
    job = job_of(closed(fields, "to", description=MARKUP), targets="to")

    @app.handler(job)
    def echo(input, ctx):
        ctx.progress(1, message=MARKUP)
        ctx.set_result({MARKUP: MARKUP})
        if ctx.target != MARKUP:
            raise Fail(ctx.target)
        return Degraded(MARKUP)

    given = {MARKUP: MARKUP, "kind": MARKUP, "to": [MARKUP]}
    app.schedule(MARKUP, job, given, every=HOUR, retired=MARKUP, scope=MARKUP)
    handle = app.trigger(MARKUP, backfill=True)[0].handle
    app.work(until_idle=True)
    client = client_of(app, lambda request: MARKUP, tracebacks=True)
    queries = ({}, {"job": "job"}, {f"job.{MARKUP}": MARKUP}, {MARKUP: MARKUP}, {"job": MARKUP})
    pages = [client.get("/queue", params=query) for query in queries]
    pages += [client.get(f"/queue/runs/{handle}"), client.get("/queue/schedules")]
    pages += [client.get(f"/queue/runs/{handle}/correct"), client.get("/queue/overview")]
    pages += [client.get("/queue/schedules/run", params={"name": MARKUP})]
    pages += [client.get("/queue/all/retry", params={f"job.{MARKUP}": MARKUP})]
    pages += [client.get("/queue/failures", params={"job": MARKUP})]
    failed = app.enqueue(job, given | {"to": [MARKUP * 9]}, scope=MARKUP)[0].handle
    app.work(until_idle=True)
    pages += [client.get(f"/queue{path}") for path in ("", "/failures", f"/runs/{failed}")]
    assert [each.status_code for each in pages] == [200, 200, 200, 422, *[200] * 11]
    for each in pages:
        assert ("<img" in each.text, MARKUP in unescape(each.text)) == (False, True)
        policy = each.headers["content-security-policy"]
        assert policy.startswith("default-src 'none';") and "unsafe" not in policy


def test_the_list_has_the_jobs_columns_counts_and_further_pages(app):
    for source in ("first", "second", "third"):
        handle = reap(app, source)
    app.cancel([handle])
    app.pause("harvest")
    client = client_of(app)
    page = client.get("/queue?job=harvest&status=pending&limit=1&harvest.mode=")
    for part in ("3 all 2 pending", "1 cancelled", "Status source mode since limit", "is paused"):
        assert part in text_of(page)
    older = client.get("/queue" + unescape(re.search(r'href="([^"]*)" rel="next"', page.text)[1]))
    assert [re.findall("first|second|third", text_of(p)) for p in (page, older)] == [
        ["second"],
        ["first"],
    ]


def test_stranded_runs_are_shown_with_their_reason(app, project):
    old = project.release(closed({"name": {"type": "string"}}))
    handle = app.enqueue(old, {"name": "a"}, scope="theirs")[0].handle
    app.handler(project.release(closed({"title": {"type": "string"}}), version=2))(
        lambda job, ctx: None
    )
    app.work(until_idle=True)
    reason, client = app.get(handle, scope="theirs").stranded, client_of(app)
    for path in ("/queue/stranded", f"/queue/runs/{handle}"):
        assert reason in text_of(client.get(path, headers={"x-team": "theirs"}))
    assert "No run is stranded" in text_of(client.get("/queue/stranded"))


def test_a_run_of_many_targets_is_paged_and_its_buttons_need_no_script(app, job_of):
    job = job_of(
        closed({"to": {"type": "array", "items": {"type": "integer"}}}, "to"), targets="to"
    )
    later = datetime.now(UTC) + HOUR
    handle = app.enqueue(job, {"to": list(range(120))}, run_at=later)[0].handle
    client, path = client_of(app), f"/queue/runs/{handle}"
    assert "Run now Cancel" in text_of(client.get(path))
    assert "101 to 120 of 120" in text_of(client.get(f"{path}?from=999"))
    assert "Run now" not in text_of(client.post(f"{path}/run-now"))
    assert "120 cancelled" in text_of(client.post(f"{path}/cancel"))
    assert client.post(f"{path}/retry").url.path == f"/queue/runs/{app.get(handle).retried_as}"


def test_a_narrow_window_cuts_off_no_schedule_or_stranded_reason(app, project, browser):
    app.enqueue(project.release(closed({"name": {"type": "string"}})), {"name": "a"})
    job = project.release(closed({"title": {"type": "string"}}), version=2)
    app.handler(job)(lambda job, ctx: None)
    app.work(until_idle=True)
    app.schedule("nightly-" * 10, job, {}, every=HOUR, retired="The source was archived.")
    page = browser.new_page(viewport={"width": 360, "height": 640})
    with listening(app) as client:
        for name in ("schedules", "stranded"):
            page.goto(str(client.base_url.join(f"/queue/{name}")))
            hidden = page.locator(".scroll").evaluate("e => e.scrollWidth - e.clientWidth")
            assert hidden == 0, name


def test_in_a_browser_filter_open_watch_and_cancel(app, browser, tmp_path):
    expect.set_options(timeout=30_000)
    app.enqueue(translate, request("de", collection="quick"))
    handle = app.enqueue(translate, request("de", "it", collection="slow"))[0].handle
    with processes(tmp_path, str(app.engine.url)) as group:
        _, url = serve(group, "--worker", JOBSHAPE_TOKEN=TOKEN)
        page = browser.new_page(http_credentials={"username": "me", "password": TOKEN})
        complaints, requested = [], []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("request", lambda each: requested.append(each.url))

        page.goto(url)
        page.get_by_role("navigation", name="Jobs").get_by_text("translate").press("Enter")
        expect(page.locator("tbody tr")).to_have_count(2)
        page.get_by_label("collection").fill("slow")
        page.keyboard.press("Enter")
        expect(page.locator("tbody tr")).to_have_count(1)
        page.locator("tbody a").press("Enter")

        expect(page.locator(".figure")).to_have_text("1 / 3")
        page.get_by_role("button", name="Cancel").focus()
        (tmp_path / "go-1").touch()
        expect(page.locator(".message")).to_have_text("<b>step 2</b>")
        expect(page.get_by_role("progressbar")).to_have_attribute("value", "2")
        app.enqueue(translate, request("es", collection="slow"))
        expect(page.locator("#timeline li")).to_have_count(4)
        page.keyboard.press("Enter")  # The focus has outlived the update.

        expect(page.get_by_role("status")).to_have_text("cancelled")
        expect(page.get_by_role("button", name="Retry")).to_be_visible()
        assert app.get(handle).status == "cancelled"
        assert complaints == []
        assert all(each.startswith(url) for each in requested)
        assert TOKEN not in "".join(requested + group.lines("*.log"))
