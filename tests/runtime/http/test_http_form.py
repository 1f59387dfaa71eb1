"""The form that is built from a schema, and the page that enqueues from it."""

import json
import os
import re
from html import unescape
from urllib.parse import parse_qsl, urlencode

import pytest
from jobshape import ALL_SCOPES, App
from jobshape.http._view.form import Form, redacted_paths
from jobshape.http._view.rendering import _TEMPLATES
from jobshape.model._redaction import redact
from jobshape.openapi import Kept, replaced
from playwright.sync_api import expect
from support.forms import controls_of
from support.projects import closed
from support.random_cases import FORMATS, NUMBERS, TEXTS, random_cases
from support.serving import client_of, listening

from generated.jobs import harvest, ingest, merge_pages, scan_page, translate

BASE = "6f1c2a9e-3b7d-4c58-9a10-52e4d8b7c3f1"
TEXT, SECRET = {"type": "string"}, {"type": "string", "writeOnly": True}
ODD_TEXTS = [
    *TEXTS, "\nfirst", "\n", "a\rb", "a\nb\n", " a ", " ", "\t", "\x85\u2028\ufeff\uffff", "null",
    "</textarea><img src=x>&amp;\"'", "<redacted>", "<unchanged secret a>", "a+b%20&c=d",
]  # fmt: skip
TIMES = [*FORMATS["date-time"], "2031-05-06T07:08:00Z", "2031-05-06T00:00:00.000Z"]
TYPED = {
    "lines": (TEXT, ODD_TEXTS),
    "line": (TEXT | {"maxLength": 99}, ODD_TEXTS),
    "choice": ({"enum": [*ODD_TEXTS, 1, True, None]}, [*ODD_TEXTS, 1, 1.0, True, None]),
    "number": ({"type": ["number", "null"]}, [*NUMBERS, 10**400, None]),
    "time": (TEXT | {"format": "date-time"}, TIMES),
    "date": (TEXT | {"format": "date"}, ["0001-01-01", "0000-01-01", "2032-02-29"]),
    "map": ({"type": "object"}, [{}, *({key: key} for key in ODD_TEXTS)]),
    "list": ({"type": "array", "items": TEXT}, [[], [""], ["a"] * 101]),
}
EDGES = closed({name: {"type": "array", "items": each} for name, (each, _) in TYPED.items()})
EDGE_VALUE = {name: values for name, (_, values) in TYPED.items()}


@pytest.fixture
def app(url_of):
    made = App(url_of("sqlite"))
    yield made
    made.close()


def html_of(root):
    return str(_TEMPLATES.get_template("form.html").module.input_fields(root))


def exact(value):
    return json.dumps(value, sort_keys=True, default=repr)


def resubmitted(schema, value, secrets=(), submit=controls_of):
    form = Form(schema, value, secrets)
    submission = form.read(submit(html_of(form.fields())))
    entered = submission.input()
    assert not submission.has_errors
    return entered


def errors_of(response):
    found = re.findall(r'id="input/?([^"]*):errors">(.*?)</div>', response.text, re.DOTALL)
    return {name: unescape(re.sub("<[^>]*>", "", text)).strip() for name, text in found}


def post(client, job, fields, page=None):
    path = f"/queue/jobs/{job.name}"
    controls = controls_of((page or client.get(path)).text)
    changes = {k if k == "add" else f"input/{k}".rstrip("/"): v for k, v in fields.items()}
    assert changes.keys() - {"add"} <= controls.keys()
    return client.post(path, data=controls | changes)


def test_an_unchanged_form_gives_each_example_and_each_awkward_value():
    jobs = (harvest, ingest, merge_pages, scan_page, translate)
    cases = [(job.schema, each) for job in jobs for each in job.schema["examples"]]
    for schema, value in [*cases, (EDGES, EDGE_VALUE), (EDGES, {})]:
        assert exact(resubmitted(schema, value)) == exact(value)
    for schema, value in cases:
        assert "json" not in controls_of(html_of(Form(schema, value).fields())).values()


def test_an_unchanged_form_gives_each_valid_input_of_random_schemas(project):
    cases = random_cases(range(*map(int, os.getenv("JOBSHAPE_TEST_SEEDS", "0:30").split(":"))))
    project.generate(**{f"case{number}": case.schema for number, case in enumerate(cases)})
    for number, case in enumerate(cases):
        job = getattr(project.module("jobs"), f"case{number}")
        for text in case.valid:
            shown = redact(model := job.model.model_validate_json(text))
            original, secrets = model.model_dump(mode="json"), redacted_paths(shown)
            entered = resubmitted(job.schema, shown.model_dump(mode="json"), secrets)
            kept = replaced(original, {path: Kept(path) for path in secrets}.get)
            assert exact(entered) == exact(kept), case.name
            assert exact(resubmitted(job.schema, json.loads(text))) == exact(json.loads(text))


def test_text_of_only_spaces_does_not_look_blank():
    controls = controls_of(html_of(Form(closed({"a": TEXT}), {"a": " "}).fields()))
    assert (controls["input/object/.a"], controls["input/object/.a/json"]) == ("json", '" "')


def test_a_secret_follows_its_item_and_cannot_move_to_another_field():
    schema = closed({"hosts": {"type": "array", "items": closed({"name": TEXT, "key": SECRET})}})
    value = {"hosts": [{"name": name, "key": f"hunter-{name}"} for name in "abc"]}
    form = Form(schema, value, [("hosts", index, "key") for index in range(3)])
    html, row = html_of(form.fields()), "input/object/.hosts/list"
    assert "hunter" not in html
    edits = {f"{row}/0": "absent", f"{row}/2/object/.key": "text", f"{row}/2/object/.key/text": "x"}
    entered = form.read(controls_of(html) | edits).input()
    assert [each["key"] for each in entered["hosts"]] == [Kept(("hosts", 1, "key")), "x"]
    for name, path in (("name", "hosts/0/key"), ("key", "hosts/7/key")):
        field, text = f"{row}/0/object/.{name}", f"<unchanged secret {path}>"
        moved = form.read(controls_of(html) | {field: "text", f"{field}/text": text})
        assert (moved.input()["hosts"][0][name], moved.has_errors) == (text, True)


def test_absent_empty_and_null_stay_distinct(app, job_of):
    job, client = job_of(closed({"a": {"type": ["string", "null"]}})), client_of(app)
    for editor, expected in (("text", {}), ("no-text", {"a": ""}), ("null", {"a": None})):
        handle = post(client, job, {"object/.a": editor}).url.path.rpartition("/")[2]
        assert app.get(handle).input.model_dump() == expected


def test_errors_are_beside_their_fields_and_only_secrets_are_cleared(app):
    client = client_of(app)
    fields = {"object/.token/text": "hunter-22", "object/.chunking/object/.size/number": "7"}
    page = post(client, ingest, fields | {"object/.knowledge_base/text": BASE})
    assert (page.status_code, "hunter" in page.text, BASE in page.text) == (422, False, True)
    errors = errors_of(page)
    assert errors.keys() == {"object/.source", "object/.chunking/object/.size", "object/.token"}
    assert "50" in errors["object/.chunking/object/.size"]

    fixed = {"object/.source": "object%20file", "object/.source/object%20file/.path/text": "a"}
    page = post(client, ingest, fixed | {"object/.chunking/object/.size/number": "70"}, page)
    assert list(errors_of(page)) == ["object/.token"]  # The secret is not dropped in silence.
    assert not app.runs().items
    assert "/queue/runs/" in post(client, ingest, {"object/.token/text": "new"}, page).url.path

    for text in ('{"token": "hunter-22", "source": 1}', '{"token": "hunter-22'):
        page = post(client, ingest, {"": "json", "json": text})
        assert (page.status_code, "hunter" in page.text) == (422, False)


def test_json_that_was_redacted_is_not_enqueued_as_it_stands(app, job_of):
    job = job_of(closed({"key": SECRET, "rest": {}, "count": {"type": "integer"}}, "count"))
    client, rest, size = client_of(app), "object/.rest/json", "object/.count/number"
    page = post(client, job, {rest: '{"key": "public"}', size: "many"})
    assert errors_of(page)["object/.count"] == "Write a number, such as 42 or -0.5"
    page = post(client, job, {size: "1"}, page)
    assert (list(errors_of(page)), app.runs().items) == (["object/.rest"], [])
    post(client, job, {rest: '{"key": "public"}'}, page)
    assert app.runs().items[0].input.rest == {"key": "public"}


def test_an_error_in_a_list_is_beside_its_own_row_after_a_blank_one(app):
    client, rows = client_of(app), "object/.target_locales/list"
    page = post(client, translate, {"add": f"input/{rows}"})
    assert (page.status_code, errors_of(page)) == (200, {})
    errors = errors_of(post(client, translate, {f"{rows}/1/text": "German"}, page))
    assert f"{rows}/1" in errors and f"{rows}/0" not in errors


def test_an_empty_list_of_targets_is_marked_and_can_be_corrected(app, job_of):
    job = job_of(closed({"to": {"type": "array", "items": TEXT}}, "to"), targets="to")
    client = client_of(app)
    page = post(client, job, {"": "json", "json": '{"to": []}'})
    assert page.status_code == 422
    assert "at least one" in "".join(errors_of(page).values())
    assert "/queue/runs/" in post(client, job, {"json": '{"to": ["a"]}'}, page).url.path
    page = post(client, job, {})
    assert (page.status_code, list(errors_of(page))) == (422, ["object/.to"])


def test_a_form_enqueues_once_however_often_it_is_submitted(app):
    client, source = client_of(app), "object/.source/text"
    page = client.get("/queue/jobs/harvest")
    assert len({post(client, harvest, {source: "a"}, page).url for _ in range(2)}) == 1
    changed = post(client, harvest, {source: "b"}, page)
    assert (changed.status_code, len(app.runs().items)) == (409, 1)
    post(client, harvest, {}, changed)
    assert [run.input.source for run in app.runs()] == ["b", "a"]


def test_the_form_is_refused_across_origins_for_all_scopes_and_when_malformed(app):
    client, path = client_of(app), "/queue/jobs/harvest"
    good = controls_of(client.get(path).text) | {"input/object/.source/text": "a"}
    operator, form = client_of(app, lambda _: ALL_SCOPES), "application/x-www-form-urlencoded"
    responses = [
        client.post(path, data=good, headers={"Sec-Fetch-Site": "cross-site"}),
        operator.post(path, data=good),
        client.post(path, json=good),
        client.post(path, data=good | {"token": ""}),
        client.post(path, data=good | {"revision": "older"}),
        client.post(path, content=urlencode(good) + "&a=%ff", headers={"Content-Type": form}),
        client.post(path, content="&" * 100_000, headers={"Content-Type": form}),
    ]
    assert [each.status_code for each in responses] == [403, 403, 415, 422, 409, 422, 413]
    assert "New run" not in operator.get("/queue?job=harvest").text
    assert not app.runs(scope=ALL_SCOPES).items


def test_an_input_at_the_size_limit_fits_through_the_form(app, job_of):
    job, client = job_of(closed({"a": TEXT})), client_of(app)
    text = "\u00e9" * ((job.max_input_bytes - len('{"a":""}')) // 2)
    assert post(client, job, {"object/.a/text": text}).status_code == 200
    assert app.runs().items[0].input.a == text
    assert "past the limit" in errors_of(post(client, job, {"object/.a/text": text + "a"}))[""]


def test_in_a_browser_values_survive_and_a_run_is_enqueued(app, browser):
    with listening(app) as client:
        page = browser.new_page()
        url = str(client.base_url.join("/filled"))

        def submit(html):
            body = f'<!doctype html><form method="post">{html}<button id="go">Go</button></form>'
            page.route(url, lambda r: r.fulfill(body=body, content_type="text/html; charset=utf-8"))
            page.goto(url)
            with page.expect_request(lambda each: each.method == "POST") as sent:
                page.click("#go")
            page.wait_for_load_state()
            return dict(parse_qsl(sent.value.post_data, keep_blank_values=True))

        assert exact(resubmitted(EDGES, EDGE_VALUE, submit=submit)) == exact(EDGE_VALUE)

        page.goto(str(client.base_url.join("/queue?job=ingest")))
        page.get_by_role("link", name="New run").click()
        page.get_by_role("textbox", name="knowledge_base").fill(BASE)
        expect(page.get_by_role("textbox", name="path")).to_have_count(0)
        page.get_by_label("source, entered as").select_option("file")
        page.get_by_role("textbox", name="path").fill("a.md")
        page.get_by_role("button", name="Add a field to metadata").click()
        page.get_by_role("textbox", name="metadata 2", exact=True).fill("support")
        page.get_by_label("metadata 2, name").fill("team")
        page.keyboard.press("Enter")
        page.wait_for_url("**/queue/runs/*")
        page.close()  # The server would wait for the run's stream.
    [run] = app.runs()
    assert (run.input.source.path, run.input.metadata) == ("a.md", {"team": "support"})
