"""The API, the view and its forms show no text that is under a credential's name."""

import json

import pytest
from support.forms import controls_of
from support.projects import closed
from support.serving import client_of, problem

TEXT, FREE = {"type": "string"}, {"type": "object"}
SCHEMA = closed(
    {
        "size": {"type": "integer", "maximum": 9},
        "password": TEXT | {"default": "hunter2-default"},
        "token": TEXT | {"writeOnly": False},
        "source": TEXT,
        "auth": closed({"type": {"enum": ["basic"]}, "value": TEXT}),
        "config": FREE | {"default": {"password": "hunter2-default"}},
    }
)
DATA = {
    "size": 1,
    "password": "hunter2-a",
    "token": "seen-token",
    "source": "postgres://ada:hunter2-e@db/shop",
    "auth": {"type": "basic", "value": "hunter2-b"},
    "config": {"host": "seen.example", "secret": "hunter2-c", "smtp": [{"Pass": "hunter2-d"}]},
}


@pytest.fixture
def old(memory, job_of):
    return memory.cancel(memory.enqueue(job_of(SCHEMA), DATA)[0].handle)[0]


def retried(app, handle):
    return app.get(app.get(handle).retried_as, reveal=True).input.model_dump()


def test_no_page_or_response_shows_a_credential(memory, old):
    client = client_of(memory)
    for path in ("/runs", f"/runs/{old}", f"/queue/runs/{old}", f"/queue/runs/{old}/correct"):
        text = client.get(path).text
        assert ("hunter2" in text, "seen-token" in text) == (False, True), path
    listing = client.get("/queue/?job=job").text
    assert ("hunter2" in listing, "seen-token" in listing) == (False, True)


def test_the_form_of_a_corrected_retry_carries_credentials_over(memory, old):
    client, path = client_of(memory), f"/queue/runs/{old}/correct"
    form = controls_of(client.get(path).text)
    refused = client.post(path, data=form | {"input/object/.size/number": "10"})
    assert (refused.status_code, "hunter2" in refused.text) == (422, False)
    client.post(path, data=controls_of(refused.text) | {"input/object/.size/number": "2"})
    assert retried(memory, old) == DATA | {"size": 2}


def test_a_corrected_input_carries_credentials_over(memory, old):
    client = client_of(memory)
    shown = client.get(f"/runs/{old}").json()["input"]
    client.post(f"/runs/{old}/retry", json={"input": shown | {"size": 2}})
    assert retried(memory, old) == DATA | {"size": 2}


def test_a_urls_password_is_not_carried_over_to_another_host(memory, old):
    client = client_of(memory)
    shown = client.get(f"/runs/{old}").json()["input"]
    moved = shown | {"source": shown["source"].replace("@db", "@other")}
    assert "give the real one" in client.post(f"/runs/{old}/retry", json={"input": moved}).text


def test_a_setting_beside_a_credential_can_be_changed_alone(memory, old):
    client_of(memory).post(f"/runs/{old}/retry", json={"changes": {"config.host": "other"}})
    assert retried(memory, old) == DATA | {"config": DATA["config"] | {"host": "other"}}


@pytest.mark.parametrize(
    "typed",
    [
        {"input/object/.password/text": "hunter2"},
        {"input/object/.auth/object/.value/text": "hunter2"},
        {
            "input/object/.config/object/0:key": "pwd",
            "input/object/.config/object/0/json": "hunter2",
        },
        {"input/object/.config": "json", "input/object/.config/json": '{"a": {"pwd": "hunter2"}}'},
        {"input/object/.config": "json", "input/object/.config/json": '{"pwd": "hunter2"'},
        {"input/json": json.dumps(DATA)},
        {"input/object/.source/text": DATA["source"]},
        {"input/json": json.dumps({"config": {"name": "pwd", "value": "hunter2"}})},
    ],
)
def test_a_refused_form_does_not_send_back_a_typed_credential(memory, old, typed):
    client, path = client_of(memory), "/queue/jobs/job"
    blank = client.get(path).text
    assert blank.count('class="text line masked"') == 2
    assert typed.keys() <= controls_of(blank).keys()
    others = {"input/object/.size/number": "10", "input/object/.token/text": "seen-token"}
    refused = client.post(path, data=controls_of(blank) | typed | others)
    assert (refused.status_code, "hunter2" in refused.text) == (422, False)
    assert controls_of(refused.text).items() >= others.items()


def test_a_caller_can_filter_by_a_credential_only_if_it_is_indexed(memory, job_of):
    properties = {"password": TEXT, "session_id": TEXT, "token": TEXT | {"writeOnly": False}}
    job = job_of(closed(properties), index=[["session_id"]])
    handle = memory.enqueue(job, dict.fromkeys(properties, "right"))[0].handle
    client = client_of(memory)
    for name in ("session_id", "token"):
        assert handle in client.get(f"/runs?job.{name}=right").text
        assert handle not in client.get(f"/runs?job.{name}=wrong").text
    for path in ("/runs", "/queue/"):
        right, wrong = (client.get(f"{path}?job.password={each}") for each in ("right", "wrong"))
        assert (right.status_code, wrong.status_code) == (422, 422)
    problem(client.get("/runs?job.password=right"), 422)
