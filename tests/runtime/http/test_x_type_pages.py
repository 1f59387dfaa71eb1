"""Decimals, durations and times of day in the API and the queue view."""

from html import unescape

import pytest
from jobshape import App
from support.forms import controls_of
from support.projects import closed
from support.serving import client_of, problem
from support.x_types import TIME, TIMEDELTA, decimal

FIELDS = {"amount": decimal(places=2), "wait": TIMEDELTA, "at": TIME}
FIRST = {"amount": "12345678901234567890.10", "wait": "PT90M", "at": "09:30"}
SECOND = {"amount": "12345678901234567890.11", "wait": "P1D"}


@pytest.fixture
def job(job_of):
    return job_of(closed(FIELDS))


@pytest.fixture
def app(url, job):
    made = App(url)
    yield made
    made.close()


@pytest.fixture
def client(app, job):
    return client_of(app, jobs=[job])


@pytest.fixture
def handles(app, job):
    return [run.handle for [run] in app.enqueue_many(job, [FIRST, SECOND])]


def test_the_api_returns_the_text_and_filters_by_value(client, handles):
    assert client.get(f"/runs/{handles[0]}").json()["input"] == FIRST
    same = {"amount": "12345678901234567890.1", "wait": "PT1H30M", "at": "10:30:00+01:00"}
    for name, text in same.items():
        found = client.get("/runs", params={f"job.{name}": text}).json()["items"]
        assert [run["handle"] for run in found] == handles[:1]
        [path] = problem(client.get("/runs", params={f"job.{name}": "P1M"}), 422)
        assert f"job.{name}" in path


def test_the_view_filters_by_what_a_person_types(client, handles):
    def page(name, text):
        return client.get("/queue", params={"job": "job", f"job.{name}": text}).text

    def shown(name, text):
        return [each in page(name, text) for each in handles]

    assert shown("amount", " 12345678901234567890.1 ") == shown("wait", "PT5400S") == [True, False]
    assert shown("at", "null") == [False, True]
    for name, example in (("amount", "9.99"), ("wait", "PT1H30M"), ("at", "09:30")):
        assert f"such as {example}" in page(name, "noon")


def test_the_form_names_each_type_and_keeps_what_was_typed(app, client):
    page = client.get("/queue/jobs/job").text
    assert all(f">{label}</option>" in page for label in ("Decimal", "Duration", "Time of day"))
    assert "Empty text" not in page
    typed = controls_of(page) | {f"input/object/.{k}/text": text for k, text in FIRST.items()}
    wrong = client.post("/queue/jobs/job", data=typed | {"input/object/.amount/text": "1.505"})
    assert "have at most 2 decimal places" in unescape(wrong.text)
    client.post("/queue/jobs/job", data=typed)
    [run] = app.runs()
    assert app.get(run.handle).input.model_dump(mode="json") == FIRST


def test_the_typescript_client_filters_by_text(project, job):
    assert "amount?: Any<string | null>;" in project.read("generated/client.ts")
