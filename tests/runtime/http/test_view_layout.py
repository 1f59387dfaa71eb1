"""Every page, with long names and errors, from a phone's width to a monitor's."""

from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from jobshape import ALL_SCOPES, Fail
from jobshape.http import standalone
from playwright.sync_api import expect
from starlette.routing import Match
from support.projects import closed
from support.runs import HOUR, Hand, ask, eventually, reap, working
from support.serving import by_team

from generated.jobs import translate

WIDTHS = (360, 390, 861, 950, 1050, 1200, 1440)
LONG_JOB = "reconcile_customer_invoices"
FORMS = ("ingest", LONG_JOB)
ERROR = (
    "ConnectionError: the upstream service responded unexpectedly to "
    f"https://billing.internal.example.com/{'invoices/' * 20} with "
    + "another unhelpful explanation " * 60
    + "ultimately"
)

# Returns what sticks out, and the words that are split. A word of over 30 characters may be split.
FIND_MISFITS = r"""() => {
    const misfits = new Set();
    // A list of runs has a column for each field, and code keeps its lines, so these may scroll.
    const scrolls = ".scroll:has(.runs), .traceback pre, textarea, select";
    for (const box of document.querySelectorAll("html, .card, .scroll, td, button, .button")) {
        const isOut = box.scrollWidth > box.clientWidth + 1 && box.checkVisibility();
        if (isOut && !box.matches(scrolls)) misfits.add(`overflows: ${box.innerText.slice(0, 40)}`);
    }
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    const range = new Range();
    for (let text; (text = texts.nextNode()); ) {
        const parent = text.parentElement;
        if (!parent.checkVisibility() || parent.closest(".unseen, .skip, textarea")) continue;
        for (const { 0: word, index } of text.data.matchAll(/(?<!\S)\S{2,30}(?!\S)/g)) {
            for (const part of word.matchAll(/[\w()]+/g)) {
                range.setStart(text, index + part.index);
                range.setEnd(text, index + part.index + part[0].length);
                const lines = new Set([...range.getClientRects()].map((each) => each.top));
                if (lines.size > 1) misfits.add(`split: ${word}`);
            }
        }
    }
    return [...misfits];
}"""


@contextmanager
def filled(app, project):
    """Give each page something long to show, and yield the pages' paths."""
    text = {"type": "string"}
    fields = {"destination_account_number": text, "include_archived_items": {"type": "boolean"}}
    project.generate(**{LONG_JOB: closed(fields)})
    job = getattr(project.module("jobs"), LONG_JOB)
    app.enqueue(project.release(closed({"name": text})), {"name": "a"})
    stranding = project.release(closed({"title": text}), version=2)

    def refuse(*_):
        raise Fail(ERROR)

    for each in (job, stranding, translate):
        app.handler(each)(refuse)
    app.on("failed", name="billing.notifications.tell_the_account_owner")(refuse)
    given = {"destination_account_number": "international " * 8, "include_archived_items": True}
    name = "nightly-reconciliation-of-international-invoices"
    app.schedule(name, job, given, cron="0,15,30,45 3 1 1 *", timezone="Australia/Adelaide")
    app.schedule("superseded_reconciliation", job, given, every=HOUR, retired=ERROR)
    failed = app.trigger(name)[0].handle
    app.enqueue(job, given, scope="northwind-traders-international")
    translated, waiting = ask(app, "de", "pt-BR", "zh-Hans", "fr", "it"), reap(app)
    with working(app):
        eventually(lambda: app.get(translated).ended_at and app.callbacks()[0].retrying)
        yield [
            *("", f"?job={LONG_JOB}&status=failed&since=1h", "?job=translate", "?since=never"),
            *("/overview", "/failures", "/schedules", "/stranded", "/runs/unknown"),
            *(f"/runs/{each}" for each in (failed, translated, waiting)),
            *(f"/all/{each}?job={LONG_JOB}" for each in ("retry", "dismiss")),
            *("/all/cancel?job=harvest", f"/runs/{failed}/correct", f"/schedules/run?name={name}"),
            *(f"/jobs/{each}" for each in FORMS),
        ]


def test_no_page_overflows_or_splits_a_word(view, project):
    misfits, reached = {}, set()
    with filled(view.app, project) as paths:
        for path in paths:
            view.scope = "" if path.startswith("/jobs") else ALL_SCOPES
            page = view.open(path)
            reached.add(urlsplit(page.url).path.removeprefix(view.prefix))  # It may redirect.
            is_wrong = path in ("?since=never", "/runs/unknown")
            expect(page.locator("main [role=alert]")).to_have_count(int(is_wrong))
            for width in WIDTHS:
                page.set_viewport_size({"width": width, "height": 700})
                if found := page.evaluate(FIND_MISFITS):
                    misfits[path, width] = found
    assert misfits == {}

    addresses = {f"/queue{each}" for each in paths} | reached
    requests = [{"type": "http", "method": "GET", "path": urlsplit(a).path} for a in addresses]
    unvisited = {
        route.path
        for route in standalone(view.app, authorize=by_team, jobs=FORMS).routes
        if route.path.startswith("/queue") and "GET" in route.methods
        if all(route.matches(each)[0] is not Match.FULL for each in requests)
    }
    assert unvisited == {"/queue/", "/queue/health"}  # Neither is a page.


@pytest.mark.parametrize("path", ["?job=translate", "?job=translate&since=1h", "/failures"])
def test_a_phones_first_screen_shows_a_run_and_the_filters_still_work(view, path):
    ask(view.app, "de")
    Hand(view.app).attempt("failed")
    view.page.set_viewport_size({"width": 360, "height": 640})
    page = view.open(path)
    expect(page.locator("tbody td").first).to_be_in_viewport(ratio=1, timeout=1000)
    page.locator(".fold").click()
    page.get_by_label("Until").fill("2d")
    view.press("Filter", page.get_by_role("search"))
    expect(page.locator("tbody tr")).to_have_count(0)
    expect(page.locator(".fold")).to_contain_text("until")


def test_a_long_final_error_is_folded(view):
    handle, hand = reap(view.app), Hand(view.app)
    hand.claim(), hand.finish("failed", ERROR)
    reason = view.open(f"/runs/{handle}").locator("#targets .reason")
    assert "ultimately" not in reason.inner_text()
    reason.locator("summary").click()
    assert "ultimately" in reason.inner_text()
