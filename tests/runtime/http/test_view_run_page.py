"""A run's page, in a browser."""

import re
import threading
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from jobshape import App, Fail
from jobshape.model import Rate
from playwright.sync_api import expect
from support.databases import free_port
from support.processes import processes
from support.projects import closed
from support.proxying import through_nginx
from support.runs import HOUR, LEASE, SECRET, UPLOAD, Hand, ask, reap, request, scan, working
from support.serving import TOKEN, serve

from generated.jobs import harvest, ingest, scan_page, translate


def failed(app, reason="refused"):
    handle = reap(app)
    hand = Hand(app, max_attempts=1)
    hand.claim()
    hand.finish("failed", reason)
    return handle


def click_twice(page, name):
    """Click a button, and click the same place again once the next page has loaded."""
    box = page.get_by_role("button", name=name).bounding_box()
    place = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    with page.expect_navigation():
        page.mouse.click(*place)
    assert not page.evaluate("([x, y]) => document.elementFromPoint(x, y).closest('button')", place)
    page.mouse.click(*place)


def test_a_repeated_click_never_does_another_action(view):
    for width in (1280, 360):
        view.page.set_viewport_size({"width": width, "height": 700})
        handle = reap(view.app, run_at=datetime.now(UTC) + HOUR)
        click_twice(view.open(f"/runs/{handle}"), "Cancel")
        assert (view.app.get(handle).status, view.app.get(handle).retried_as) == ("cancelled", None)
        click_twice(view.page, "Retry")
        assert view.app.get(view.app.get(handle).retried_as).status == "pending"


def test_the_second_half_of_a_double_click_presses_nothing(view):
    page = view.open(f"/runs/{failed(view.app)}")
    page.clock.set_fixed_time(datetime.now(UTC))
    view.press("Retry", page.locator("#actions > div").first)
    hand = Hand(view.app, name="second", max_attempts=1)
    [again] = hand.claim()
    hand.finish("failed", "refused")
    page.get_by_role("button", name="Retry").click()  # The new run's button is in the same place.
    page.reload()
    assert view.app.get(again).retried_as is None


def test_failures_come_first_and_targets_keep_their_order_while_live(view, job_of):
    job = job_of(
        closed({"to": {"type": "array", "items": {"type": "integer"}}}, "to"), targets="to"
    )
    handle = view.app.enqueue(job, {"to": list(range(2000))})[0].handle
    hand = Hand(view.app, jobs=[job], max_attempts=1)
    hand.attempt(*["delivered"] * 51, "failed")
    page = view.open(f"/runs/{handle}")
    before = page.locator(".target").all_inner_texts()
    assert before == ["51", *map(str, range(49))]

    hand.attempt("failed")
    expect(page.locator("#only-failed")).to_have_text("2 failed")
    assert page.locator(".target").all_inner_texts() == ["52", *before[:-1]]
    view.press("2 failed")
    expect(page.locator(".target")).to_have_text(["52", "51"])


def test_cancelling_a_running_target_shows_at_once(view):
    handle = reap(view.app)
    Hand(view.app).claim()
    page = view.open(f"/runs/{handle}")
    view.press("Cancel")
    expect(page.get_by_role("status")).to_have_text("cancelling")
    expect(page.locator("#timeline")).to_contain_text("cancelling")
    expect(page.get_by_role("button")).to_have_count(0)


def test_long_errors_and_tracebacks_can_be_opened(view):
    @view.app.handler(harvest, backoff=timedelta(0))
    def reap_badly(job, ctx):
        raise RuntimeError(f"{'context ' * 50}cause {ctx.attempt}")

    handle, view.options = reap(view.app), {"tracebacks": True}
    view.app.work(until_idle=True)
    page = view.open(f"/runs/{handle}")
    first = page.locator(".attempts li").first
    expect(first.locator(".more > .exact")).to_be_hidden()
    for summary in first.locator("summary").all():
        summary.click()
    assert re.search("cause 1.*reap_badly", first.inner_text(), re.DOTALL)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_an_opened_error_stays_open_while_live(view):
    handle, hand = reap(view.app), Hand(view.app)
    hand.claim(), hand.finish("retrying", "context " * 50 + "cause"), hand.claim()
    page = view.open(f"/runs/{handle}")
    page.locator(".attempts summary").click()
    hand.finish()
    expect(page.get_by_role("status")).to_have_text("delivered")
    assert "cause" in page.locator(".attempts").inner_text()


def test_the_page_follows_a_run_now_a_crash_and_a_prune(view):
    app, handle = view.app, reap(view.app, run_at=datetime.now(UTC) + HOUR)
    view.stop_checks()  # Only the stream may tell the page.
    with view.page.expect_response(re.compile("keep=")):  # The page reloads once when it connects.
        page = view.open(f"/runs/{handle}")
    expect(page.locator("#notices")).to_contain_text("delayed until")
    expect(page.locator("#connection")).to_have_text("Live")
    app.run_now(handle)
    expect(page.locator("#facts")).not_to_contain_text("Due")

    lost = Hand(app, name="lost")
    (
        lost.claim(),
        lost.exchange(columns={"progress": {"done": 7, "total": 9, "message": "lost work"}}),
    )
    expect(page.locator(".message")).to_have_text("lost work")
    app._store.database.advance_clock(2 * LEASE)
    other = Hand(app)
    assert other.reclaim() == [handle]
    app.run_now(handle), other.claim()
    expect(page.locator(".attempts li")).to_have_count(2)
    expect(page.locator("#targets")).not_to_contain_text("lost work")

    page.context.set_offline(True)
    other.finish()
    assert app.prune(timedelta(0)).runs == 1
    page.context.set_offline(False)
    view.check()
    expect(page.locator("#connection")).to_contain_text("no longer available")
    expect(page.get_by_role("button")).to_have_count(0)


def test_a_retired_schedules_run_offers_a_backfill_and_no_retry(view):
    older = App(view.app.engine.url)
    older.schedule("old", harvest, {"source": "a"}, every=HOUR)
    [handle] = older.cancel(older.trigger("old")[0].handle)
    older.close()
    page = view.open(f"/runs/{handle}")
    view.app.schedule("old", harvest, {"source": "a"}, every=HOUR, retired="archived")
    view.press("Retry", page.locator("#actions > div").first)  # The page is out of date.
    view.press("Back to the run")
    expect(page.locator("#actions")).to_have_text("Dismiss")
    view.press("Backfill the schedule")
    page.get_by_label("Backfill").check()
    view.press("Run it")
    expect(page.locator("#facts")).to_contain_text("backfill")


def test_a_dry_run_is_marked_with_what_it_would_have_published(view):
    @view.app.handler(harvest)
    def publish(job, ctx):
        for key in "abc":
            ctx.publish(key, {"key": key}, lambda key, record: None)

    view.app.schedule("nightly", harvest, {"source": "a"}, cron="0 3 1 1 *")
    page = view.open("/schedules")
    view.press("Run… nightly")
    page.get_by_label("Dry run").check()
    view.press("Run it")
    view.app.work(until_idle=True)
    expect(page.locator("#notices")).to_contain_text("would have published 3 records")
    expect(view.open().locator("tbody")).to_contain_text("dry run")


def test_a_failure_is_corrected_with_its_secret_or_dismissed(view):
    @view.app.handler(ingest)
    def refuse(job, ctx):
        raise Fail("too short")

    first, second = (view.app.enqueue(ingest, UPLOAD)[0].handle for _ in range(2))
    view.app.work(until_idle=True)
    page = view.open(f"/runs/{first}")
    view.press("Correct and retry")
    assert "hunter2" not in page.content()
    page.get_by_role("textbox", name="text", exact=True).fill("longer")
    view.press("Retry with this input")
    run = view.app.get(page.url.rpartition("/")[2], reveal=True)
    assert (run.retry_of, run.input.source.text, run.input.token) == (first, "longer", SECRET)

    view.open(f"/runs/{second}")
    view.press("Dismiss")
    expect(page.get_by_role("status")).to_have_text("failed dismissed")


def test_a_pending_run_says_why_it_waits(view):
    app, handle = view.app, ask(view.app, "de")
    notices = view.open(f"/runs/{handle}").locator("#notices")
    expect(notices).to_contain_text("no live worker has a handler")
    app.pause(translate)
    view.open(f"/runs/{handle}")
    expect(notices).to_contain_text("translate is paused")
    view.open(f"/runs/{reap(app, after=[handle], run_at=datetime.now(UTC) + HOUR)}")
    expect(notices).to_contain_text("1 of the 1 run before it")
    view.press("Run now")
    expect(view.page.locator("#facts")).not_to_contain_text("Due")


def test_a_run_over_a_rate_says_so(view):
    job = replace(harvest, rate=Rate(by=(), limit=1, seconds=3600))
    view.app.handler(job)(lambda given, ctx: None)
    *_, [last] = view.app.enqueue_many(job, [{"source": "a"}, {"source": "b"}])
    with working(view.app):
        notices = view.open(f"/runs/{last.handle}").locator("#notices")
        expect(notices).to_contain_text("rate limit")


def test_a_run_over_a_limit_says_so(view):
    *_, third = [scan(view.app) for _ in range(3)]
    release = threading.Event()
    view.app.handler(scan_page)(lambda job, ctx: release.wait(30) and None)
    with working(view.app):
        expect(view.open(f"/runs/{third}").locator("#notices")).to_contain_text("concurrency limit")
        release.set()


def test_the_live_page_works_through_nginx_with_tls(url_of, browser, tmp_path):
    app, port = App(url_of("sqlite")), free_port()
    handle = app.enqueue(translate, request("de", collection="slow"))[0].handle
    origin = f"https://localhost:{port}"
    with processes(tmp_path, str(app.engine.url)) as group:
        _, url = serve(group, "--worker", "--origin", origin, JOBSHAPE_TOKEN=TOKEN)
        credentials = {"username": "me", "password": TOKEN}
        with (
            through_nginx(port, url),
            browser.new_page(http_credentials=credentials, ignore_https_errors=True) as page,
        ):
            page.goto(f"{origin}/queue/")
            page.locator("tbody a").click()
            expect(page.locator(".figure")).to_have_text("1 / 3")
            (tmp_path / "go-1").touch()
            expect(page.locator(".figure")).to_have_text("2 / 3")
            page.get_by_role("button", name="Cancel").click()
            expect(page.get_by_role("status")).to_have_text("cancelled")
            assert page.url == f"{origin}/queue/runs/{handle}"
    app.close()
