"""A corrected retry keeps the secrets that are left as `<redacted>`, and keeps them hidden."""

import json
import sys
from contextlib import closing

import pytest
from jobshape import App
from pydantic import ValidationError
from support.projects import closed
from support.serving import client_of

TEXT, MARK = {"type": "string"}, "<redacted>"
SCHEMA = closed(
    {
        "size": {"type": "integer"},
        "code": {"type": "integer", "writeOnly": True},
        "source": TEXT,
        "hosts": {"type": "array", "items": closed({"name": TEXT, "port": {}, "password": TEXT})},
        "tokens": {"type": "array", "items": TEXT},
        "header": closed({"name": TEXT, "value": TEXT}),
        "note": TEXT,
    }
)
A, B = ({"name": name, "password": f"hunter2-{name}"} for name in "ab")
HIDDEN_A, HIDDEN_B = (each | {"password": MARK} for each in (A, B))
DATA = {
    "size": 1,
    "code": 4711,
    "source": "postgres://ada:hunter2-c@db/shop",
    "hosts": [A, B],
    "tokens": ["hunter2-d", "hunter2-e"],
    "header": {"name": "Authorization", "value": "https://ada:hunter2-f@example.com/hunter2-g"},
}


@pytest.fixture(params=["python", "http", "command"])
def correct(request, project, job_of, url_of, monkeypatch):
    """A function that corrects a run of DATA, and returns its new input or else the error."""
    job, app = job_of(SCHEMA), App(url := url_of("sqlite"))
    monkeypatch.setenv("JOBSHAPE_DATABASE_URL", url)
    monkeypatch.setattr(sys, "path", list(sys.path))
    [old] = app.cancel(app.enqueue(job, DATA)[0].handle)

    def send(body):
        if request.param == "http":
            return client_of(app).post(f"/runs/{old}/retry", json=body).text
        if request.param == "command":
            options = [f"--set={k}:={json.dumps(v)}" for k, v in body.get("changes", {}).items()]
            options = options or ["--input", json.dumps(body["input"])]
            return project.run("retry", old, *options).output
        try:
            return app.retry(old, **body)
        except ValidationError as error:
            return str(error)

    def corrected(how, fields):
        shown = app.get(old).input.model_dump(mode="json")
        answer = send({how: shown | fields if how == "input" else fields})
        assert "hunter2" not in f"{answer} {app.runs().items}"
        new = app.get(old).retried_as
        return app.get(new, reveal=True).input.model_dump(mode="json") if new else answer

    yield corrected
    app.close()


KEPT = {
    "another field": ({"size": 2}, {"size": 2}),
    "spaces around it": ({"code": f" {MARK}\n"}, {}),
    "an item removed": ({"hosts": [HIDDEN_B]}, {"hosts": [B]}),
    "items swapped": ({"hosts": [HIDDEN_B, HIDDEN_A]}, {"hosts": [B, A]}),
    "an item edited": (
        {"hosts": [HIDDEN_A | {"name": "c"}, HIDDEN_B]},
        {"hosts": [A | {"name": "c"}, B]},
    ),
    "an item added": ({"tokens": [MARK, MARK, "new"]}, {"tokens": [*DATA["tokens"], "new"]}),
}
REFUSED = {
    "moved to a visible field": ({"hosts": [], "note": MARK}, "give the real one"),
    "swapped and edited": (
        {"hosts": [HIDDEN_B | {"port": 1}, HIDDEN_A | {"port": 1}]},
        "give the real one",
    ),
    "edited to look like another": ({"hosts": [HIDDEN_B, HIDDEN_B]}, "give the real one"),
    "one of two alike removed": ({"tokens": [MARK]}, "give the real one"),
    "removed and edited": ({"hosts": [HIDDEN_B | {"name": "c"}]}, "give the real one"),
    "another host": ({"source": f"postgres://ada:{MARK}@other/shop"}, "give the real one"),
    "a pair renamed": ({"header": {"name": "Accept", "value": MARK}}, "no longer be hidden"),
}


@pytest.mark.parametrize("how", ["input", "changes"])
@pytest.mark.parametrize("case", KEPT)
def test_redacted_text_keeps_its_own_secret(correct, how, case):
    given, expected = KEPT[case]
    assert correct(how, given) == DATA | expected


@pytest.mark.parametrize("how", ["input", "changes"])
def test_redacted_text_is_refused_if_its_secret_is_unknown_or_would_show(correct, how):
    for case, (given, message) in REFUSED.items():
        assert message in correct(how, given), case


def test_renaming_a_pair_needs_a_new_value(correct):
    assert "no longer be hidden" in correct("changes", {"header.name": "Accept"})
    changed = correct("changes", {"header.name": "Accept", "header.value": "text/html"})
    assert changed == DATA | {"header": {"name": "Accept", "value": "text/html"}}


def test_renaming_a_pair_does_not_show_the_secret_of_a_stranded_run(memory, project):
    old = project.release(SCHEMA)
    [handle] = memory.cancel(memory.enqueue(old, DATA)[0].handle)
    memory.migrate(project.release(SCHEMA | {"required": ["note"]}, version=2))
    with pytest.raises(ValueError, match="no longer be hidden"):
        memory.retry(handle, changes={"note": "a", "header.name": "Accept"})
    [new] = memory.retry(handle, changes={"note": "a"})
    assert memory.get(new.handle, reveal=True).input.model_dump() == DATA | {"note": "a"}


def test_the_command_locates_the_errors_of_a_whole_input(project, job_of, url_of, monkeypatch):
    monkeypatch.setenv("JOBSHAPE_DATABASE_URL", url := url_of("sqlite"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    with closing(App(url)) as app:
        [old] = app.cancel(app.enqueue(job_of(SCHEMA), DATA)[0].handle)
    project.write("new.json", f'{{\n  "code": "{MARK}",\n  "size": "large"\n}}')
    refused = project.run("retry", old, "--input", "new.json")
    assert (refused.exit_code, refused.output.count("\n")) == (1, 1)
    assert refused.output.startswith("new.json:3:3: size: ")


def test_visible_text_that_says_redacted_is_not_in_the_way(memory, job_of):
    data = DATA | {"note": MARK}
    [handle] = memory.cancel(memory.enqueue(job_of(SCHEMA), data)[0].handle)
    [new] = memory.retry(handle, input=memory.get(handle).input.model_dump(mode="json"))
    assert memory.get(new.handle, reveal=True).input.model_dump() == data


def test_redacted_text_with_a_line_break_is_not_enqueued_as_a_secret(memory, job_of):
    with pytest.raises(ValueError, match="give the real one"):
        memory.enqueue(job_of(SCHEMA), {"tokens": [f"{MARK}\n"]})


def test_a_url_with_a_redacted_password_is_not_stored(correct):
    assert "give the real one" in correct("changes", {"note": f"postgres://ada:{MARK}@db/shop"})
