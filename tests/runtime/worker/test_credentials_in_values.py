"""A password in a URL, and the value of a name-and-value pair, are hidden under any name."""

import json

import pytest
from jobshape.model._redaction import redact
from pydantic import ValidationError
from support.projects import closed

TEXT, FREE = {"type": "string"}, {"type": "object"}
TEXTS = {"type": "array", "items": TEXT}
URL = "postgres://ada:hunter2@db.example/shop"
PAIR = closed({"name": TEXT, "value": TEXT})

HIDDEN = {
    "a URL": (TEXT, URL),
    "a URL with a format": (TEXT | {"format": "uri"}, URL),
    "no user": (TEXT, "redis://:hunter2@cache:6379/0"),
    "an address as the user": (TEXT, "smtp://ada@example.com:hunter2@mail"),
    "a parameter": (TEXT, "jdbc:mysql://db/shop?user=ada&password=hunter2&ssl=1"),
    "two in a command": (TEXT, f"copy {URL} {URL}2"),
    "a list": (TEXTS, ["https://example.com", URL]),
    "a nested class": (closed({"a": closed({"b": TEXT})}), {"a": {"b": URL}}),
    "an undeclared property": (FREE | {"properties": {"a": TEXT}}, {"b": URL}),
    "free-form data": (FREE, {"a": [1, URL], "b": URL}),
    "a free-form pair": (FREE, {"a": [{"name": "Secret API key", "value": "hunter2"}]}),
    "a key and a value": ({}, {"Key": "DB_PASSWORD", "Value": ["hunter2"]}),
    "a parameter's pair": ({}, {"ParameterKey": "DBPassword", "ParameterValue": "hunter2"}),
    "a declared pair": ({"type": "array", "items": PAIR}, [{"name": "token", "value": "hunter2"}]),
    "a pair named by an enum": (
        closed({"name": {"enum": ["Authorization", "Accept"]}, "value": TEXT}),
        {"name": "Authorization", "value": "hunter2"},
    ),
    "a pair of which half is declared": (
        FREE | {"properties": {"name": TEXT}},
        {"name": "password", "value": "hunter2"},
    ),
}
VISIBLE = {
    "no password": (TEXTS, ["ssh://git@example.com/a", "https://example.com/a:b@c", "a:b@c"]),
    "a port": (TEXTS, ["http://localhost:8080/@ada", "http://h:80?to=a@b", "http://[::1]/@ada"]),
    "an opt-out": (TEXT | {"writeOnly": False}, URL),
    "an opt-out of a pair": (FREE | {"writeOnly": False}, {"name": "pwd", "value": "x"}),
    "another pair": ({}, [{"name": "Username", "value": "ada"}, {"name": 1, "value": "x"}]),
    "a pair with a number": ({}, {"name": "token", "value": 5}),
}


@pytest.mark.parametrize(("schema", "value"), HIDDEN.values(), ids=HIDDEN)
def test_only_the_credential_is_hidden(project, schema, value):
    job = project.model(closed({"a": schema}))(a=value)
    assert "hunter2" not in repr(job)
    shown = json.loads(json.dumps(value).replace("hunter2", "<redacted>"))
    assert redact(job).model_dump(mode="json") == {"a": shown}
    assert job.model_dump() == {"a": value}


@pytest.mark.parametrize(("schema", "value"), VISIBLE.values(), ids=VISIBLE)
def test_what_holds_no_credential_is_shown(project, schema, value):
    job = project.model(closed({"a": schema}))(a=value)
    assert redact(job) is job


def test_an_error_quotes_neither(project):
    short = TEXT | {"maxLength": 2}
    pairs = {"type": "array", "items": closed({"name": TEXT, "value": short})}
    given = [{"name": "password", "value": "hunter2"}, {"name": "user", "value": "seen"}]
    with pytest.raises(ValidationError) as raised:
        project.model(closed({"a": short, "b": pairs}))(a=URL, b=given)
    assert [each["input"] for each in raised.value.errors()] == ["<redacted>"] * 2 + ["seen"]


@pytest.mark.parametrize("password", ["hunter2", "qz", "a/b#c@qz", "100%25qz"])
@pytest.mark.parametrize("name", ["source", "dsn"])
def test_a_failed_run_shows_the_host_but_not_the_password(memory, job_of, name, password):
    job, url = job_of(closed({name: TEXT})), f"postgres://ada:{password}@db.example/shop"

    @memory.handler(job, max_attempts=1)
    def refused(given, ctx):
        ctx.set_result({"from": getattr(given, name).replace("shop", "copy")})
        raise ValueError(getattr(given, name).replace("db.example", "replica.example"))

    handle = memory.enqueue(job, {name: url})[0].handle
    memory.work(until_idle=True)
    run = memory.get(handle)
    shown = f"{run.input} {run.assignments[0].result} {run.assignments[0].attempts[0].error}"
    assert (password in shown, "replica" in shown) == (False, True), shown
    assert getattr(memory.get(handle, reveal=True).input, name) == url
    with pytest.raises(ValueError, match="give the real one"):
        memory.enqueue(job, run.input.model_dump(mode="json"))


def test_a_target_with_a_password_still_runs_and_is_retried(memory, job_of):
    job, seen = job_of(closed({"urls": TEXTS}, "urls"), targets="urls"), []

    @memory.handler(job, max_attempts=1)
    def refused(given, ctx):
        seen.append(ctx.target)
        raise ValueError(ctx.target)

    handle = memory.enqueue(job, {"urls": [URL]})[0].handle
    memory.work(until_idle=True)
    memory.retry(handle)
    memory.work(until_idle=True)
    assert seen == [URL, URL]
    assert "hunter2" not in memory.get(handle).assignments[0].reason
