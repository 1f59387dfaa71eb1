"""In a browser, the enqueue and correction forms neither lose nor change what was typed."""

import json
from contextlib import closing

import pytest
from jobshape import App
from jobshape.http import standalone
from playwright.sync_api import expect
from support.databases import own_database, refusing_connections
from support.projects import closed
from support.serving import running

pytestmark = pytest.mark.slow

TEXT = {"type": "string"}
PEM = "-----BEGIN KEY-----\nhunter2+/A \n\nhunter2==\n-----END KEY-----\n"


def branch(kind, **properties):
    return closed({"kind": {"const": kind}, "token": TEXT, **properties}, "kind")


FIELDS = {
    "name": TEXT | {"maxLength": 99},
    "size": {"type": "number", "maximum": 9},
    "pem": TEXT | {"writeOnly": True},
    "password": TEXT,
    "login": {"oneOf": [branch("basic", user=TEXT), branch("bearer")]},
    "labels": {"type": "object", "additionalProperties": TEXT},
    "hosts": {"type": "array", "items": closed({"host": TEXT, "token": TEXT})},
}
DATA = {
    "name": " first\nsecond \n",
    "size": 1,
    "pem": PEM.replace("\n", "\r\n"),
    "password": " hunter2-a ",
    "login": {"kind": "basic", "token": "hunter2-b", "user": "\r\nada"},
    "labels": {"a\nb": " "},
    "hosts": [{"host": "a", "token": "hunter2-c"}, {"host": "b", "token": "hunter2-d"}],
}


class Operator:
    """Works the form of a page, and checks that no page from the server has a secret."""

    def __init__(self, app, page):
        self.app, self.page = app, page

    def box(self, name):
        return self.page.get_by_role("textbox", name=name, exact=True).first

    def fill(self, **texts):
        for name, text in texts.items():
            self.box(name).fill(text)

    def paste(self, name, text):
        self.box(name).focus()
        self.page.keyboard.insert_text(text)

    def choose(self, name, label):
        self.page.get_by_role("combobox", name=f"{name}, entered as").first.select_option(
            label=label
        )
        self._wait()

    def press(self, name="#enqueue, #retry"):
        """Press a button that does not leave the form."""
        with self.page.expect_request(lambda each: each.method == "POST"):
            self.page.locator(name).press("Enter")
        self._wait()

    def add(self, name):
        self.press(f"button[name=add]:has-text('to {name}')")

    def submit(self):
        """Submit the form, and return the exact input of the run that it leads to."""
        self.page.locator("#enqueue, #retry").press("Enter")
        return self.arrive()

    def arrive(self):
        self.page.wait_for_url(lambda url: "/runs/" in url and "/correct" not in url)
        handle = self.page.url.rpartition("/")[2].partition("?")[0]
        return self.app.get(handle, reveal=True).input.model_dump(mode="json")

    def sees(self, text):
        expect(self.page.locator("form")).to_contain_text(text)

    def _wait(self):
        self.page.wait_for_load_state()
        expect(self.page.locator("form:not([aria-busy])")).to_be_visible()
        assert "hunter2" not in self.page.content()


@pytest.fixture
def job(job_of):
    return job_of(closed(FIELDS))


@pytest.fixture
def new(view, job):
    return Operator(view.app, view.open("/jobs/job"))


def cancelled(app, job, data=DATA):
    return app.cancel(app.enqueue(job, data)[0].handle)[0]


@pytest.fixture
def correction(view, job):
    return Operator(view.app, view.open(f"/runs/{cancelled(view.app, job)}/correct"))


@pytest.fixture
def pages(browser):
    """A function that opens a page, with or without JavaScript."""
    opened = []

    def open_page(has_script):
        opened.append(browser.new_page(java_script_enabled=has_script))
        return opened[-1]

    yield open_page
    for page in opened:
        page.close()


def is_masked(box):
    return box.evaluate("box => getComputedStyle(box).webkitTextSecurity") == "disc"


@pytest.mark.parametrize("has_script", [True, False], ids=["script", "no script"])
def test_pasted_lines_are_stored_as_they_are(view, job, pages, has_script):
    view.page = pages(has_script)
    form = Operator(view.app, view.open("/jobs/job"))
    pasted = {"pem": PEM, "password": f" {PEM}", "name": "\none\ntwo \n"}
    for name, text in (pasted | {"labels 1, name": "a\nb", "labels 1": "c"}).items():
        form.paste(name, text.replace("\n", "\r\n") if name == "password" else text)
    form.paste("size", ".5\n")
    assert [is_masked(form.box(name)) for name in pasted] == [True, True, False]
    view.page.locator("#enqueue").dblclick()
    assert form.arrive() == pasted | {"size": 0.5, "labels": {"a\nb": "c"}}
    view.page.go_back()
    for name in pasted:
        expect(form.box(name)).to_have_value("")
    assert len(view.app.runs()) == 1
    view.page.close()


def test_enter_submits_a_password_but_not_the_first_line_of_a_key(new):
    new.box("pem").press_sequentially("hunter2\nb\n")
    expect(new.box("pem").locator("..")).to_have_attribute(
        "data-lines", "2 lines. Ends with a line break."
    )
    new.box("password").press_sequentially("hunter2\n")
    assert new.arrive() == {"pem": "hunter2\nb\n", "password": "hunter2"}


def test_errors_and_new_rows_leave_secrets_and_the_position_alone(new):
    page, sent = new.page, []
    page.route("**/jobs/job", lambda r: (sent.append(r.fetch()), r.fulfill(response=sent[-1])))
    page.set_viewport_size({"width": 900, "height": 400})
    new.fill(pem=PEM, password="hunter2-a", size="1,500", host="a", token="hunter2-b")
    new.press()
    expect(page.get_by_text("A comma can mark thousands")).to_be_in_viewport()
    new.fill(size="10")
    new.press()
    new.sees("maximum of 9")
    new.add("hosts")
    expect(page.get_by_role("combobox", name="hosts 2, entered as")).to_be_in_viewport()
    expect(page.locator("h1")).not_to_be_in_viewport()
    page.get_by_role("textbox", name="host", exact=True).nth(1).fill("b")
    new.fill(size="9")
    assert is_masked(new.box("pem")) and not new.box("pem").evaluate("box => box.spellcheck")
    stored = page.evaluate(
        "JSON.stringify([{...localStorage}, {...sessionStorage}, history.state])"
    )
    assert "hunter2" not in "".join([stored, page.url, *(each.text() for each in sent)])
    hosts = [{"host": "a", "token": "hunter2-b"}, {"host": "b"}]
    assert new.submit() == {"pem": PEM, "password": "hunter2-a", "size": 9, "hosts": hosts}


def test_json_with_a_typo_stays_until_it_is_corrected(new):
    new.choose("Input", "JSON")
    new.fill(Input='{"pem": "hunter2", "size": 1,}')
    new.press()
    new.sees("This is not JSON")
    expect(new.box("Input")).to_have_value('{"pem": "hunter2", "size": 1,}')
    new.fill(Input='{"pem": "<redacted>"}')
    new.press()
    new.sees("give the real one")
    new.fill(Input='{"pem": "hunter2"}')
    assert new.submit() == {"pem": "hunter2"}


def test_a_double_submit_enqueues_once_and_back_does_not_repeat_it(new):
    new.fill(name="a", password="hunter2")
    new.page.evaluate("() => [1, 2].forEach(() => document.forms[0].requestSubmit())")
    assert new.arrive() == {"name": "a", "password": "hunter2"}
    new.page.go_back()
    for name in ("name", "password"):  # A new form must not look like the one that was sent.
        expect(new.box(name)).to_have_value("")
    new.fill(name="b")
    new.page.locator("#enqueue").dblclick()
    assert new.arrive() == {"name": "b"}
    assert len(new.app.runs()) == 2


def test_a_server_that_cannot_be_reached_or_refuses_loses_nothing(view, new):
    page = new.page
    new.fill(name="a", pem=PEM)
    page.context.set_offline(True)
    new.press()
    new.sees("The server cannot be reached")
    page.context.set_offline(False)
    view.scope = None
    new.press()
    new.sees("not authorized")
    view.scope = ""
    for response, message in (
        ({"status": 502, "body": "Bad Gateway"}, "status 502"),
        ({"status": 302, "headers": {"Location": "/login"}}, "Sign in again"),
    ):
        page.route("**/jobs/job", lambda route, _, r=response: route.fulfill(**r), times=1)
        new.press()
        new.sees(message)
    page.route("**/jobs/job", lambda route: (route.fetch(), route.abort()), times=1)
    new.press()  # The run is enqueued, but the response is lost.
    new.sees("The server cannot be reached")
    assert new.submit() == {"name": "a", "pem": PEM}
    assert len(new.app.runs()) == 1


def test_leaving_an_edited_form_asks_first(new):
    new.box("name").click()
    new.fill(name="a")
    new.page.on("dialog", lambda dialog: dialog.dismiss())
    with new.page.expect_event("dialog"):
        new.page.get_by_role("link", name="Overview").click(no_wait_after=True)
    assert new.submit() == {"name": "a"}


def test_a_correction_keeps_what_was_not_touched_and_acts_once(correction):
    correction.add("hosts")
    correction.fill(size="10")
    correction.press()
    correction.fill(size="2")
    correction.page.locator("#retry").dblclick()
    assert correction.arrive() == DATA | {"size": 2}
    correction.page.go_back()
    expect(correction.page.locator("main")).to_contain_text("already been retried")
    assert len(correction.app.runs()) == 2


def test_a_correction_that_comes_second_stays_on_the_page(correction):
    correction.fill(name="typed")
    correction.app.retry(correction.app.runs().items[0].handle)
    correction.add("hosts")
    correction.press()
    correction.sees("already been retried")
    expect(correction.box("name")).to_have_value("typed")
    correction.page.get_by_role("link", name="Go to the retry").click()
    assert correction.arrive() == DATA


def test_a_value_and_its_secrets_follow_the_dropdown(correction):
    correction.fill(size="2")
    correction.choose("Input", "JSON")
    value = json.loads(correction.box("Input").input_value())
    assert (value["size"], value["name"]) == (2, DATA["name"])
    correction.fill(Input=json.dumps(value | {"size": 3, "hosts": value["hosts"][1:]}))
    correction.choose("Input", "Fields")
    expect(correction.box("size")).to_have_value("3")
    correction.choose("name", "JSON")
    expect(correction.box("name")).to_have_value(json.dumps(DATA["name"]))
    correction.choose("login", "bearer")
    login = {"kind": "bearer", "token": "hunter2-b"}
    assert correction.submit() == DATA | {"size": 3, "hosts": DATA["hosts"][1:], "login": login}


def test_what_cannot_follow_the_dropdown_is_not_dropped(correction):
    correction.choose("pem", "Text")
    correction.press()
    correction.sees('This is blank, but "Unchanged" holds a value')
    correction.fill(pem="hunter2-new")
    correction.choose("Input", "JSON")  # The JSON would show the typed secret.
    expect(correction.box("Input")).to_have_value("")
    correction.press()
    correction.sees('This is blank, but "Fields" holds a value')
    correction.fill(Input="{typo")
    correction.choose("Input", "Fields")
    correction.choose("Input", "JSON")
    expect(correction.box("Input")).to_have_value("{typo")
    correction.choose("Input", "Fields")
    correction.choose("password", "Not set")
    rest = {name: value for name, value in DATA.items() if name != "password"}
    assert correction.submit() == rest | {"pem": "hunter2-new"}


def test_the_runs_own_json_keeps_its_secrets(correction):
    shown = correction.app.runs().items[0].input.model_dump(mode="json")
    correction.choose("Input", "JSON")
    for text, message in (
        (
            json.dumps(shown | {"hosts": [], "name": "<redacted>"}),
            "name: It is not clear",
        ),
        ("null", "should be an object"),
    ):
        correction.fill(Input=text)
        correction.press()
        correction.sees(message)
    correction.fill(Input=json.dumps(shown | {"hosts": shown["hosts"][::-1]}))
    assert correction.submit() == DATA | {"hosts": DATA["hosts"][::-1]}


def test_without_a_script_the_form_says_what_to_type_again(view, job, pages):
    view.page = pages(has_script=False)
    view.page.set_viewport_size({"width": 900, "height": 400})
    form = Operator(view.app, view.open(f"/runs/{cancelled(view.app, job)}/correct"))
    form.choose("name", "JSON")
    form.choose("login", "bearer")
    form.choose("pem", "Text")
    form.fill(pem="hunter2-new")
    form.add("hosts")
    expect(view.page.get_by_role("combobox", name="hosts 3, entered as")).to_be_in_viewport()
    form.press()
    for message in ("Enter this again", 'but "Text" holds a value', 'but "basic" holds a value'):
        form.sees(message)

    shown = view.app.runs().items[0].input.model_dump(mode="json")
    form.choose("Input", "JSON")
    form.fill(Input=(typo := json.dumps(shown) + ","))
    form.press()
    expect(form.box("Input")).to_have_value(typo)
    form.fill(Input=json.dumps(shown | {"size": 10, "password": "hunter2-new"}))
    form.press()
    form.fill(Input=form.box("Input").input_value().replace("10", "2"))
    form.press()  # This must not fall back on the stored password.
    form.sees("Replace each <enter again>")
    form.fill(Input=form.box("Input").input_value().replace("<enter again>", "hunter2-new"))
    assert form.submit() == DATA | {"size": 2, "password": "hunter2-new"}
    view.page.close()


@pytest.mark.parametrize("has_script", [True, False], ids=["script", "no script"])
@pytest.mark.parametrize("is_correction", [False, True], ids=["enqueue", "correction"])
def test_a_database_outage_loses_nothing(postgres, job, pages, is_correction, has_script):
    with (
        own_database(postgres) as url,
        closing(App(url.render_as_string(hide_password=False))) as app,
        running(standalone(app, authorize=lambda _: "")) as address,
        closing(pages(has_script)) as page,
    ):
        form, old = Operator(app, page), cancelled(app, job)
        page.goto(f"{address}/queue/{f'runs/{old}/correct' if is_correction else 'jobs/job'}")
        form.choose("pem", "Text")
        form.fill(name="typed", pem=PEM)
        with refusing_connections(url):
            form.press()
            form.sees("The database is unreachable")
        if not has_script:
            form.sees("Enter this again")
            form.fill(pem=PEM)
        assert form.submit() == (DATA if is_correction else {}) | {"name": "typed", "pem": PEM}


@pytest.mark.parametrize("has_script", [True, False], ids=["script", "no script"])
def test_a_new_schema_keeps_what_fits_and_names_what_does_not(open_app, project, pages, has_script):
    before = {"name": TEXT, "note": TEXT, "tone": {"enum": ["a", "b"]}, "token": TEXT}
    after = {"api_key": TEXT, "token": TEXT, "name": TEXT, "tone": {"enum": ["a"]}}
    app, data = open_app(), {"name": "a", "token": "hunter2-a"}
    old = cancelled(app, project.release(closed(before)), data)
    sites = [standalone(app, authorize=lambda _: "")]

    async def newest(scope, receive, send):
        await sites[-1](scope, receive, send)

    with running(newest) as address, closing(pages(has_script)) as page:
        page.goto(f"{address}/queue/runs/{old}/correct")
        form = Operator(app, page)
        form.fill(name="typed", note="hunter2, perhaps")
        page.get_by_role("combobox", name="tone", exact=True).select_option("b")
        project.release(closed(after), version=2)
        form.app = open_app()
        form.app.migrate()
        form.app.upgrade(form.app.jobs["job"], from_version=1)(lambda v: v | {"api_key": "hunter2"})
        sites.append(standalone(form.app, authorize=lambda _: ""))
        form.press()
        form.sees("schema has changed")
        expect(page.locator(".left-over code")).to_have_text(["note"])
        if has_script:
            expect(form.box("note")).to_have_value("hunter2, perhaps")
        form.press()
        expect(page.locator(".reason")).to_have_count(1)
        page.get_by_role("combobox", name="tone", exact=True).select_option("a")
        assert form.submit() == data | {"name": "typed", "tone": "a", "api_key": "hunter2"}
