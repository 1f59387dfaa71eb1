"""The groups on the page of failures, in a browser."""

import re
from itertools import product

from jobshape import Fail
from playwright.sync_api import expect

from generated.jobs import harvest

SLUGS = [f"{a}-{b}" for a, b in product(("billing", "travel", "leave"), ("policy", "rules"))]


def test_dismissing_one_status_leaves_the_other_and_an_inputs_ids_are_one_group(view):
    app = view.app

    @app.handler(harvest)
    def refuse(job, ctx):
        raise Fail(f"no document {job.source}" if job.source in SLUGS else f"HTTP {job.limit}")

    app.enqueue_many(harvest, [{"source": each} for each in SLUGS])
    app.enqueue_many(harvest, [{"source": "a", "limit": n} for n in (401, 503, 503, 503, 401)])
    app.work(until_idle=True)
    page = view.open("/failures")
    rows, errors = page.locator("tbody tr"), page.locator("tbody .error")
    expect(errors).to_have_text(["no document …", "HTTP 503", "HTTP 401"])
    expect(page.locator("[data-label=Runs]")).to_have_text(["6 runs", "3 runs", "2 runs"])

    view.press("6 runs")
    expect(page.locator("tbody tr:not(.why)")).to_have_count(6)
    page.go_back()
    view.press("Dismiss all", rows.filter(has_text="HTTP 503"))
    view.press(re.compile("Dismiss 3 runs"))
    view.open("/failures")
    expect(errors).to_have_text(["no document …", "HTTP 401"])
    assert [each.input.limit for each in app.runs() if each.dismissed] == [503] * 3
