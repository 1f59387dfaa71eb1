"""The view of a project that has more jobs than fit on a screen."""

import pytest
import sqlalchemy as sa
from jobshape import ALL_SCOPES, Fail
from playwright.sync_api import expect
from support.projects import closed
from support.runs import eventually, reap, working
from support.serving import client_of

pytestmark = pytest.mark.slow

NAMES = [f"synchronise_the_accounts_of_region_{number:02}" for number in range(30)]


@pytest.fixture
def jobs(project):
    project.generate(**dict.fromkeys(NAMES, closed({"name": {"type": "string"}})))
    return [getattr(project.module("jobs"), name) for name in NAMES]


def refuse(*_):
    raise Fail("closed")


def test_the_jobs_do_not_push_the_runs_or_the_workers_off_the_screen(view, jobs):
    app, view.scope = view.app, ALL_SCOPES
    for job in jobs:
        app.handler(job)(refuse)
    [failed], _ = app.enqueue(jobs[-1], {}), app.enqueue(jobs[0], {})
    with working(app):
        eventually(lambda: app.run_counts()["failed"] == 2)
        page = view.open("/overview")
        expect(page.locator("#workers tbody tr")).to_be_in_viewport(ratio=1, timeout=1000)

    view.open("?status=failed&since=1h")
    expect(page.locator("tbody tr").last).to_be_in_viewport(timeout=1000)
    page.get_by_role("combobox", name="Job").select_option(NAMES[-1])
    view.press("Show")
    expect(page.locator("tbody td:first-child > a")).to_have_text([f"…{failed.handle[-8:]}"])
    expect(page.get_by_role("combobox", name="Job")).to_have_value(NAMES[-1])
    expect(page.get_by_label("Since")).to_have_value("1h")
    expect(page.locator(".counts [aria-current]")).to_contain_text("failed")


def test_no_page_sends_a_statement_for_each_job(open_app, jobs):
    app, statements = open_app(), []
    app.migrate(*jobs)
    app.handler(jobs[0])(refuse)
    app.enqueue(jobs[0], {}), reap(app)
    app.work(until_idle=True)
    client, [group] = client_of(app, lambda _: ALL_SCOPES), app.failures()
    sa.event.listen(app.engine, "before_cursor_execute", lambda *given: statements.append(given[2]))
    paths = ("?status=failed", f"?error={group.key}", "/failures", "/all/retry?status=failed")
    for path in (*paths, "/overview", "/stranded"):
        client.get(f"/queue{path}")
        statements.clear()
        assert client.get(f"/queue{path}").status_code == 200
        assert not [each for each in statements if NAMES[-1] in each], path
