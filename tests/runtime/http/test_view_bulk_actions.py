"""Actions on many runs, and other buttons, in a browser: Back, reload and double submits."""

from datetime import datetime

import pytest
from jobshape import Fail
from playwright.sync_api import expect
from support.runs import HOUR, Hand, ask, reap
from support.submitting import submit, submit_twice

from generated.jobs import harvest


@pytest.fixture
def fail(view):
    """A function that enqueues runs, and has them fail together with every other that is due."""

    @view.app.handler(harvest)
    def refuse(job, ctx):
        raise Fail("the source is closed")

    def failed(number=0):
        handles = [reap(view.app, f"source-{each}") for each in range(number)]
        view.app.work(until_idle=True)
        return handles

    return failed


def stored(app):
    return sum(app.run_counts().values())


def offers(page):
    return page.get_by_role("link", name="all…").all_inner_texts()


def expect_finished(page, text):
    expect(page.get_by_role("heading", level=1)).to_have_text(text)
    expect(page.locator("main").get_by_role("button")).to_have_count(0)


def test_back_after_retry_all_offers_nothing_though_the_retries_have_failed(view, fail):
    handles = fail(3)
    page = view.open("?status=failed")
    view.press("Retry all")
    question = page.url
    submit(page, "Retry 3 runs")
    fail()
    view.press("Overview", page.locator("header"))
    page.go_back()
    expect_finished(page, "All 3 runs have been retried")
    page.goto(question)
    expect_finished(page, "All 3 runs have been retried")
    expect(page.locator("#retries .chip")).to_have_text("3 failed")
    view.press(view.app.get(handles[0]).retried_as[-8:])
    assert page.url.endswith(view.app.get(handles[0]).retried_as)
    assert stored(view.app) == 6


def test_a_confirmation_names_the_same_runs_after_a_reload_and_after_back(view):
    first = [reap(view.app, each) for each in "ab"]
    page = view.open("?status=pending")
    view.press("Cancel all")
    late = reap(view.app, "late")
    page.reload()
    view.press(first[0][-8:])
    page.go_back()
    submit(page, "Cancel 2 runs")
    page.reload()
    expect_finished(page, "All 2 runs have been cancelled")
    assert [view.app.get(each).status for each in (*first, late)] == ["cancelled"] * 2 + ["pending"]


def test_a_confirmation_outlasts_a_relative_filter(view, fail, monkeypatch):
    handles = fail(2)
    page = view.open("?since=15m")
    view.press("Retry all")

    class Later(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + HOUR

    monkeypatch.setattr("jobshape._operate.times.datetime", Later)
    page.reload()
    submit(page, "Retry 2 runs")
    expect_finished(page, "All 2 runs have been retried")
    assert all(view.app.get(each).retried_as for each in handles)
    view.press("Back to the list")
    expect(page.get_by_label("Since")).to_have_value("15m")
    expect(page.locator(".empty")).to_contain_text("No run matches")


@pytest.mark.parametrize(("action", "done"), [("Retry", "retried"), ("Dismiss", "dismissed")])
def test_two_submits_act_once_and_show_the_whole_outcome(view, fail, action, done):
    fail(3)
    page = view.open("/failures")
    view.press(f"{action} all")
    submit_twice(page)
    expect_finished(page, f"All 3 runs have been {done}")
    assert stored(view.app) == (6 if action == "Retry" else 3)


def test_an_address_cannot_claim_an_outcome(view, fail):
    fail(2)
    assert "Retried" not in view.open("?done=retry-9-9").inner_text("main")
    page = view.open("/all/dismiss?job=harvest")
    submit(page, "Dismiss 2 runs")
    outcome = page.url
    for old, new in (("dismiss", "retry"), ("harvest", "translate"), ("runs=", "runs=0")):
        assert page.goto(outcome.replace(old, new)).status == 404
    view.scope = "another"
    assert page.goto(outcome).status == 404


def test_retry_all_leaves_cancelled_runs_out_until_they_are_asked_for(view, fail):
    [cancelled] = view.app.cancel(reap(view.app, "unwanted"))
    fail(2)
    page = view.open("?job=harvest")
    view.press("Retry all")
    expect(page.locator("#statuses .chip")).to_have_text(["2 failed"])
    expect(page.locator("main")).to_contain_text("This leaves out 1 run that was cancelled")
    view.press("Include")
    expect(page.locator("#statuses .chip")).to_have_text(["2 failed", "1 cancelled"])
    page.go_back()
    submit(page, "Retry 2 runs")
    assert view.app.get(cancelled).retried_as is None
    view.open("/all/retry?job=harvest")
    expect(page.locator("#statuses .chip")).to_have_text(["1 cancelled"])
    expect(page.locator(".notice")).to_contain_text("1 run that was cancelled")


def test_a_group_is_named_by_its_error(view, fail):
    fail(2)
    [group], page = view.app.failures(), view.open("/failures")
    for name in ("2 runs", "Dismiss all", "Dismiss 2 runs"):
        submit(page, name) if name == "Dismiss 2 runs" else view.press(name)
        expect(page.locator("#group")).to_contain_text("the source is closed")
        assert group.key not in page.inner_text("main")


def test_no_page_offers_an_action_that_has_nothing_to_act_on(view, fail):
    app, (first, second) = view.app, fail(2)
    app.dismiss(first)
    assert offers(view.open("?status=failed")) == ["Retry all…", "Dismiss all…"]
    assert offers(view.open("/failures?resolved=too")) == ["Retry all…", "Dismiss all…"]
    app.retry(second)
    assert offers(view.open("?job=harvest")) == ["Cancel all…"]
    assert offers(view.open("/failures?resolved=too")) == []
    Hand(app).claim(), app.cancel(status="running")
    assert offers(view.open("?job=harvest")) == []
    expect_finished(view.open("/all/cancel?job=harvest"), "Nothing to cancel")


def test_a_group_of_a_retired_schedule_is_offered_no_retry(view, fail):
    view.app.schedule("old", harvest, {"source": "a"}, every=HOUR)
    view.app.trigger("old"), fail()
    del view.app._schedules.by_name["old"]
    view.app.schedule("old", harvest, {"source": "a"}, every=HOUR, retired="gone")
    assert offers(view.open("/failures")) == offers(view.open("?job=harvest")) == ["Dismiss all…"]


def test_a_cancel_says_which_runs_it_left_and_which_are_still_stopping(view):
    app, hand = view.app, Hand(view.app)
    started, waiting = ask(app, "de"), reap(app, debounce=HOUR)
    page = view.open("/all/cancel?status=pending")
    hand.claim()
    submit(page, "Cancel 2 runs")
    expect_finished(page, "1 of 2 runs has been cancelled")
    expect(page.locator("main")).to_contain_text("1 run is left alone")
    assert (app.get(started).cancelling, app.get(waiting).status) == (False, "cancelled")

    view.open("/all/cancel?status=running")
    submit(page, "Cancel 1 run")
    expect(page.locator("#statuses .chip")).to_have_text(["1 cancelling"])
    hand.finish()
    page.reload()
    expect_finished(page, "Nothing to cancel")
    expect(page.locator("#statuses .chip")).to_have_text(["1 delivered"])


def test_two_submits_run_a_schedule_once_and_back_offers_nothing(view):
    app = view.app
    app.schedule(
        "nightly", harvest, lambda due: {"source": f"at-{due.timestamp() * 1000:.0f}"}, every=HOUR
    )
    page = view.open("/schedules")
    view.press("Run")
    submit_twice(page)
    [run] = app.runs()
    assert page.url.endswith(run.handle)
    assert len(app.ticks("nightly")) == 1
    page.go_back()
    expect(page.locator("main")).to_contain_text(f"already enqueued …{run.handle[-8:]}")
    expect(page.locator("main").get_by_role("button")).to_have_count(0)
    view.press("Run it again")
    submit(page, "Run it")
    assert stored(app) == 2


def test_a_schedule_with_no_input_says_that_it_made_no_run(view):
    view.app.schedule("nightly", harvest, lambda due: None, every=HOUR)
    page = view.open("/schedules/run?name=nightly")
    submit(page, "Run it")
    expect(page.get_by_role("alert")).to_contain_text("made no run")


def test_a_second_run_now_does_not_end_the_next_backoff(view):
    app, hand = view.app, Hand(view.app, backoff=HOUR)
    handle = reap(app, debounce=HOUR)
    page = view.open(f"/runs/{handle}")
    sent = page.locator("form:has(#run-now)").evaluate("form => form.action")
    submit(page, "Run now")
    hand.attempt("error")
    assert page.request.post(sent).url == page.url
    assert hand.claim() == {}
    page.reload()
    submit(page, "Run now")
    assert hand.claim() == {handle: None}


def test_two_submits_of_one_runs_retry_lead_to_one_new_run(view, fail):
    [handle] = fail(1)
    page = view.open(f"/runs/{handle}")
    submit_twice(page)
    assert page.url.endswith(view.app.get(handle).retried_as)
    page.go_back()
    expect(page.locator("#retry")).to_have_count(0)
    assert stored(view.app) == 2
