"""The commands with which the person on call finds, understands and fixes a failure."""

import json
import re
import shutil
from datetime import timedelta

import pytest
from jobshape import App
from jobshape._queue.rules import requests
from jobshape._queue.store.claiming import leases
from support.compilers import REPOSITORY
from support.projects import closed
from support.runs import HOUR, LEASE, UPLOAD, Hand, reap

from generated.jobs import harvest, ingest


@pytest.fixture
def bare_app(url_of, monkeypatch):
    monkeypatch.setenv("JOBSHAPE_DATABASE_URL", url := url_of("sqlite"))
    made = App(url)
    yield made
    made.close()


@pytest.fixture
def app(project, bare_app):
    shutil.copytree(REPOSITORY / "generated", project.root / "generated")
    return bare_app


def words(done):
    return " ".join(done.output.split())


def test_failures_are_grouped_listed_dismissed_and_retried(app, project):
    hand, made = Hand(app), [reap(app, source) for source in "abc"]
    for error in ("Timeout: 1 s", "Timeout: 20 s", "Denied: \x1b[2J"):
        hand.claim()
        hand.finish("failed", error)
    listed = project.run("failures", "--since", "1h")
    key = listed.stdout.splitlines()[1].split()[0]
    assert re.search(f"{key} harvest 2 2 .* {made[1]} Timeout: … s", words(listed))
    assert "\x1b" not in listed.output
    assert "No failures" in project.run("failures", "--until", "1h").output
    assert project.run("failures", "--since", "yesterday").exit_code == 2

    assert project.run("dismiss").exit_code == 1
    assert project.run("dismiss", f"…{made[0][-8:]}").stdout.split() == [made[0]]
    assert "status failed (dismissed)" in words(project.run("show", made[0][-8:]))
    assert "Retried as 1 run" in project.run("retry", "--error", key).output
    unresolved = json.loads(project.run("runs", "--unresolved", "--json").stdout)
    assert [each["handle"] for each in unresolved["items"]] == [made[2]]


def test_an_ambiguous_handle_changes_nothing(app, project, monkeypatch):
    endings = iter(["1" * 16 + "beef", "2" * 16 + "beef", "3" * 16 + "beef"])
    with monkeypatch.context() as patch:
        patch.setattr(requests.secrets, "token_hex", lambda size: next(endings))
        first, second, theirs = reap(app, "a"), reap(app, "b"), reap(app, "c", scope="theirs")
    done = project.run("cancel", "beef")
    assert (done.exit_code, first in done.output, theirs in done.output) == (1, True, False)
    assert project.run("cancel", "1beef", "3beef").exit_code == 1
    assert app.counts()["pending"] == 2
    follower = project.run(
        "enqueue", "harvest", "--set", "source=true", "--after", "2beef", "--json"
    )
    run = app.get(json.loads(follower.stdout)[0]["handle"])
    assert (run.after, run.input.source) == ((second,), "true")


def test_show_prints_the_traceback_and_a_correction_keeps_the_secret(app, project):
    @app.handler(ingest, max_attempts=2, backoff=timedelta(0))
    def upload(job, ctx):
        raise ValueError(f"refused {job.token}")

    handle = app.enqueue(ingest, UPLOAD)[0].handle
    app.work(until_idle=True)
    shown = project.run("show", handle)
    assert shown.stdout.count("\n  Traceback (most recent call last):\n") == 1
    assert "Attempt 2, and 1 other:" in shown.stdout
    refused = project.run("retry", handle, "--set", "knowledge_base=x", "--set", "token:=1")
    assert (refused.exit_code, "jobshape: knowledge_base: " in refused.output) == (1, True)
    malformed = project.run("retry", handle, "--set", "hunter2")
    done = project.run("retry", handle, "--set", "source.text=12", "--json")
    new = app.get(json.loads(done.stdout)[0]["handle"], reveal=True)
    assert (new.input.source.text, new.input.token) == ("12", UPLOAD["token"])
    again = project.run("retry", handle, "--set", "source.text=13")
    assert (again.exit_code, f"already retried as {new.handle}" in again.output) == (1, True)
    for each in (shown, refused, malformed, done, project.run("failures")):
        assert "hunter2" not in each.output
    app.cancel(new.handle)
    assert project.run("retry", new.handle, "--input", json.dumps(UPLOAD)).exit_code == 0
    assert project.run("retry", "--status", "failed", "--set", "a=1").exit_code == 2


def test_values_take_the_type_that_the_schema_expects(bare_app, project):
    text, nullable = {"type": "string"}, {"type": ["string", "null"]}
    fields = {"code": text, "count": {"type": "integer"}, "on": {"type": "boolean"}, "gone": text}
    fields |= {"a": nullable, "b": nullable, "c": nullable, "inner": {"$ref": "#/$defs/inner"}}
    fields |= {"tags": {"type": "array", "items": text}}
    inner = {"oneOf": [closed({"zip": text}, "zip"), closed({"n": {"type": "number"}}, "n")]}
    project.generate(job=closed(fields) | {"$defs": {"inner": inner}})
    job = project.module("jobs").job
    handle = bare_app.enqueue(job, {"gone": "x", "tags": ["p", "q", "r"]})[0].handle
    bare_app.cancel(handle)
    settings = [
        "code=true",
        "count=3",
        "on=true",
        "a=null",
        'b:="null"',
        "c=",
        "inner.zip=123",
        "tags.3=4",
    ]
    options = [f"--set={each}" for each in settings]
    options += [f"--unset={each}" for each in ("tags.0", "tags.1", "gone")]
    done = project.run("retry", handle, *options, "--json")
    assert bare_app.get(json.loads(done.stdout)[0]["handle"]).input.model_dump(mode="json") == {
        "code": "true",
        "count": 3,
        "on": True,
        "a": None,
        "b": "null",
        "c": "",
        "inner": {"zip": "123"},
        "tags": ["r", "4"],
    }


def test_status_and_show_say_what_holds_runs_back(app, project):
    hand = Hand(app)
    reap(app, "a")
    hand.attempt("failed")
    running = reap(app, "b")
    hand.claim()
    app.cancel(running)
    waiting, _ = reap(app, "c"), reap(app, "d", debounce=HOUR)
    assert "status running (cancelling)" in words(project.run("show", running))
    assert "waiting no live worker has a handler" in words(project.run("show", waiting))
    assert "(delayed) source=d" in project.run("runs").stdout

    app._store.write(
        leases.open_lease, "box:41:x", LEASE, (), harvest.digests, {"harvest": None}, 8
    )
    app.pause(harvest)
    overview = words(project.run("status"))
    assert re.search(r"harvest 2 0:0\d:\d\d paused", overview)
    assert "harvest failed 1 " + "·" * 11 + "█" in overview
    assert re.search(r"box 41 0 8 \S+ \S+ harvest", overview)
    as_json = json.loads(project.run("status", "--json").stdout)
    assert (as_json["paused"], as_json["endings"]["harvest"][-1]["failed"]) == (["harvest"], 1)


def test_schedules_are_listed_in_their_own_zone_with_the_last_run(app, project):
    (project.root / "nightly.py").write_text(
        "from generated.jobs import harvest\nfrom jobshape import App\napp = App()\n"
        "app.schedule('n', harvest, {'source': 'a'}, cron='0 3 * * *', timezone='Asia/Tokyo')\n"
    )
    named = ("--app", "nightly:app")
    handle = json.loads(project.run("schedule", "run", "n", "--json", *named).stdout)[0]["handle"]
    app.cancel(handle)
    listed = words(project.run("schedule", "list", *named))
    assert re.search(f"03:00:00 JST .* JST cancelled {handle[-8:]}", listed)
    [as_json] = json.loads(project.run("schedule", "list", "--json", *named).stdout)
    assert (as_json["timezone"], as_json["last_handle"]) == ("Asia/Tokyo", handle)
