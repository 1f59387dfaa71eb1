"""One Chromium for each module, and a page of the queue view on each kind of database."""

import shutil
from contextlib import ExitStack

import pytest
from jobshape import App
from jobshape.http import mount
from playwright.sync_api import expect, sync_playwright
from starlette.applications import Starlette
from support.missing import unavailable
from support.serving import running


# Playwright keeps an event loop running, so a session-wide browser would break asyncio.run.
@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        unavailable("Chromium is not installed")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        opened = playwright.chromium.launch(executable_path=program, args=quiet)
        yield opened
        opened.close()


class View:
    """A browser's page on an App. The server starts on first use, once the test's jobs exist."""

    def __init__(self, app, page, prefix, stack):
        self.app, self.page, self.prefix, self._stack = app, page, prefix, stack
        self.scope, self.options, self._url = "", {}, None

    def open(self, path=""):
        if self._url is None:
            api = Starlette()
            mount(api, self.app, authorize=lambda _: self.scope, prefix=self.prefix, **self.options)
            self._url = self._stack.enter_context(running(api))
        self.page.goto(f"{self._url}{self.prefix}/queue{path}")
        return self.page

    def stop_checks(self):
        """Keep the pages that open from now on from making their periodic checks."""
        self.page.add_init_script("window.setInterval = (check) => window.check = check")

    def check(self):
        """Make one of the checks that `stop_checks` holds back."""
        self.page.evaluate("window.check()")

    def press(self, name, within=None):
        """Click the button or link of this name, and wait for the page that it leads to."""
        within = within or self.page.locator("main")
        with self.page.expect_navigation():
            within.get_by_role("button", name=name).or_(
                within.get_by_role("link", name=name)
            ).click()


@pytest.fixture(params=[("sqlite", ""), ("postgresql", "/ops/jobs")], ids=["sqlite", "postgresql"])
def view(request, url_of, browser):
    kind, prefix = request.param
    app, page, errors = App(url_of(kind)), browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    with ExitStack() as stack:
        yield View(app, page, prefix, stack)
        page.close()  # The server would wait for an open stream.
    app.close()
    assert errors == []
