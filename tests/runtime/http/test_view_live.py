"""Pages that stay open: in a run of many targets, and through outages."""

import re
import signal
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime, timedelta
from queue import SimpleQueue

import pytest
from jobshape import App
from jobshape.http import standalone
from playwright.sync_api import expect
from support.databases import cluster, free_port
from support.processes import processes
from support.projects import closed
from support.runs import HOUR, Hand, eventually, reap, working
from support.servers import Proxy
from support.serving import by_team, connect, running, serve

from generated.jobs import harvest

CHECK_MILLISECONDS = 5000
SINCE = r"since (\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) UTC"


@pytest.fixture
def large_run(view, job_of):
    """The handle of a run of 2,000 targets, and a worker that has delivered 60 of them."""
    schema = closed({"to": {"type": "array", "items": {"type": "integer"}}}, "to")
    job = job_of(schema, targets="to")
    handle = view.app.enqueue(job, {"to": list(range(2000))})[0].handle
    hand = Hand(view.app, jobs=[job])
    hand.attempt(*["delivered"] * 60)
    return handle, hand


def test_later_problems_are_listed_and_the_page_does_not_grow(view, large_run):
    handle, hand = large_run
    page = view.open(f"/runs/{handle}")
    rows = page.locator(".targets > li")
    expect(page.locator("#connection")).to_have_text("Live")
    hand.attempt("failed")
    expect(rows.first).to_have_text(re.compile(r"60\s+failed"))
    hand.attempt("delivered", "retrying")
    expect(rows.first).to_have_text(re.compile(r"62\s+pending\s+retrying!"))

    hand.attempt(*["failed"] * 55)  # These are more than a page holds.
    expect(page.locator(".targets > .failed .target").first).to_have_text("116")
    hand.claim(), view.app.cancel(handle), hand.finish("cancelled")
    expect(rows.first).to_have_text(re.compile(r"117\s+cancelled"))
    expect(page.locator("#connection")).to_contain_text("As of")
    expect(rows).to_have_count(50)


def test_a_list_of_one_status_follows_the_run(view, large_run):
    handle, hand = large_run
    targets = view.open(f"/runs/{handle}?status=pending").locator(".target")
    hand.attempt("delivered", "failed")
    expect(targets.first).to_have_text("62")
    expect(targets).to_have_count(50)


def test_the_target_that_is_being_read_stays_in_its_place(view, large_run):
    handle, hand = large_run
    page = view.open(f"/runs/{handle}")
    row = page.locator(".targets > li").filter(has=page.get_by_text("20", exact=True))
    row.evaluate("row => row.scrollIntoView()")
    before = row.bounding_box()["y"]
    hand.attempt("failed", "failed")
    expect(page.locator(".targets > .failed")).to_have_count(2)
    assert row.bounding_box()["y"] == pytest.approx(before, abs=1)


def test_many_events_cause_one_more_reading_of_the_run(view, large_run):
    (handle, hand), page, held = large_run, view.page, []
    page.clock.install()
    page.add_init_script("""window.EventSource = class extends EventSource {
        constructor(url) {
            super(url);
            this.addEventListener("event", (event) => window.last = event.data);
        }
    }""")
    page.route(re.compile("keep="), lambda route: held.append(route))
    page.clock.pause_at(datetime.now(UTC) + HOUR)
    view.open(f"/runs/{handle}")
    hand.attempt(*["delivered"] * 20, "failed")
    eventually(lambda: "failed!" in page.evaluate("window.last ?? ''") and held)
    assert len(held) == 1
    held[0].continue_()
    expect(page.locator(".targets > .failed")).to_have_count(1)
    eventually(lambda: page.clock.run_for(100) or len(held) == 2)
    with page.expect_response(re.compile("keep=")):
        held[1].continue_()
    page.clock.run_for(2000)
    assert len(held) == 2


@contextmanager
def open_pages(browser, url, *paths):
    """Pages whose timers a test can hurry."""
    with browser.new_context() as context:
        context.clock.install()
        pages = [context.new_page() for _ in paths]
        for page, path in zip(pages, paths, strict=True):
            page.goto(f"{url}/queue{path}")
        yield pages


def hurry_until(locator, pattern):
    """Skip from one of a page's checks to the next until the locator has this text."""
    for _ in range(100):
        locator.page.clock.fast_forward(CHECK_MILLISECONDS / 2)
        try:
            expect(locator).to_contain_text(re.compile(pattern), timeout=500)
        except AssertionError:
            continue
        return
    pytest.fail(f"{locator.inner_text()!r} never matched {pattern!r}")


def go_through_an_outage(browser, url, app, outage, reason):
    """Check that the pages admit the outage, and afterwards show what they have missed."""
    handle = reap(app)
    app.schedule("nightly", harvest, {"source": "a"}, every=24 * HOUR)
    with open_pages(browser, url, f"/runs/{handle}", "/overview", "") as (run, overview, runs):
        notes = [page.locator("#connection") for page in (run, overview, runs)]
        for note, text in zip(notes, ("Live", "Live", "As of"), strict=True):
            hurry_until(note, text)
        began = datetime.fromtimestamp(run.evaluate("Date.now()") / 1000, UTC)
        with outage():
            for note in notes:
                hurry_until(note, f"{reason}.*{SINCE}")
                expect(note).to_be_in_viewport()
            said = re.search(SINCE, notes[0].inner_text())[1]
            assert abs(datetime.fromisoformat(f"{said}Z") - began) < timedelta(minutes=1)
            run.clock.fast_forward(3_600_000)
            hurry_until(notes[0], f"{reason}.*since {said}")
        app.cancel(handle)
        hurry_until(run.locator("#status"), "cancelled")
        hurry_until(overview.locator("main"), "1 cancelled")
        for note, text in zip(notes, ("^As of", "^Live$", "^As of"), strict=True):
            hurry_until(note, text)


def test_pages_go_through_an_outage_of_the_database(browser):
    @contextmanager
    def outage():
        with browser.new_context() as context:
            context.clock.install()
            late = context.new_page()
            with crashed():
                assert late.goto(f"{url}/queue/failures").status == 503
                yield
            hurry_until(late.locator("h1"), "Failures")

    with (
        cluster() as (database, crashed),
        closing(App(database)) as app,
        running(standalone(app, authorize=by_team)) as url,
    ):
        go_through_an_outage(browser, url, app, outage, "The database is unreachable")


def test_pages_go_through_a_silence_of_the_database(browser, url_of):
    @contextmanager
    def silence():
        proxy.is_hung = True
        proxy.silence()
        yield
        proxy.is_hung = False
        proxy.disconnect()

    with (
        closing(App(url_of("postgresql"))) as app,
        Proxy(app.engine.url) as proxy,
        closing(App(proxy.url)) as served,
        running(standalone(served, authorize=by_team)) as url,
    ):
        go_through_an_outage(browser, url, app, silence, "(not responding|unreachable)")


@pytest.mark.parametrize("is_silent", [False, True], ids=["killed", "frozen"])
def test_pages_go_through_an_outage_of_the_server(browser, url_of, tmp_path, is_silent):
    @contextmanager
    def outage():
        server.send_signal(signal.SIGSTOP if is_silent else signal.SIGKILL)
        yield
        if is_silent:
            server.send_signal(signal.SIGCONT)
        else:
            serve(group, port=port)

    with closing(App(url_of("sqlite"))) as app, processes(tmp_path, str(app.engine.url)) as group:
        server, url = serve(group, port=(port := free_port()))
        reason = "not responding" if is_silent else "The server is unreachable"
        go_through_an_outage(browser, url, app, outage, reason)


def test_a_404_from_a_proxy_is_an_outage_and_not_a_pruned_run(view):
    view.page.clock.install()
    page = view.open(f"/runs/{reap(view.app)}")
    page.route("**/*", lambda route: route.fulfill(status=404, body="no such service"))
    hurry_until(page.locator("#connection"), f"error 404.*{SINCE}")
    page.unroute("**/*")
    hurry_until(page.locator("#connection"), "^Live$")


def test_serve_does_not_log_the_checks_of_open_pages(url_of, tmp_path):
    with processes(tmp_path, url_of("sqlite")) as group, connect(serve(group)[1]) as client:
        for path in ("/queue/health", "/queue/stranded"):
            assert client.get(path).status_code == 200
        eventually(lambda: "/queue/stranded" in "".join(group.lines("*.log")))
        assert "/queue/health" not in "".join(group.lines("*.log"))


def test_a_run_whose_stream_has_gone_silent_is_read_at_the_next_check(view):
    handle, page, steps = reap(view.app), view.page, SimpleQueue()

    @view.app.handler(harvest)
    def report(job, ctx):
        for done in iter(steps.get, None):
            ctx.progress(done, total=3)

    view.stop_checks()
    page.add_init_script("""window.EventSource = class extends EventSource {
        addEventListener(name, act) {
            super.addEventListener(name, (event) => window.isSilent || act(event));
        }
    }""")
    with working(view.app), ExitStack() as stack:
        stack.callback(steps.put, None)
        figure = view.open(f"/runs/{handle}").locator(".figure")
        steps.put(1)
        expect(figure).to_have_text("1 / 3")
        page.evaluate("window.isSilent = true")
        steps.put(2)
        eventually(lambda: view.app.get(handle).assignments[0].progress.done == 2)
        view.check()
        expect(figure).to_have_text("2 / 3")


def test_an_update_keeps_the_focus_and_what_was_opened(view):
    view.app.schedule("old", harvest, {"source": "a"}, every=HOUR, retired="gone " * 40 + "why")
    view.page.clock.install()
    page = view.open("/schedules")
    page.locator("tbody summary").click()
    view.app.trigger("old", backfill=True)
    hurry_until(page.locator("tbody"), "1 pending")
    expect(page.locator("tbody summary")).to_be_focused()
    assert "why" in page.locator("tbody").inner_text()
