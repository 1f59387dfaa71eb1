"""`diff` shows no writeOnly value from a schema's examples or defaults."""

import pytest
from support.projects import closed

TEXT = {"type": "string"}
TOKEN = TEXT | {"writeOnly": True, "pattern": "^hunter\\d$", "examples": ["hunter2"]}
LOGIN = closed({"token": TEXT | {"writeOnly": True}})
NAME = TEXT | {"pattern": "^[a-z]{6}\\d$"}
PIN = {"type": "integer", "writeOnly": True}
CHANGES = {
    "a secret": ({"token": TOKEN}, {"token": TOKEN | {"oneOf": [TEXT, {"minLength": 2}]}}),
    "another field that the secret fits": (
        {"token": TOKEN, "name": NAME},
        {"token": TOKEN, "name": NAME | {"maxLength": 3}},
    ),
    "a new default": ({"a": LOGIN}, {"a": LOGIN | {"default": {"token": "hunter2"}}}),
    "a new field": ({"n": TEXT}, {"n": TEXT, "a": LOGIN | {"default": {"token": "hunter2"}}}),
    "a number": (
        {"a": closed({"pin": PIN}) | {"default": {"pin": 98765}}},
        {"a": closed({"pin": PIN}) | {"default": {"pin": 98766}}},
    ),
}


@pytest.mark.parametrize(("old", "new"), CHANGES.values(), ids=CHANGES)
def test_a_change_is_described_without_secrets(project, old, new):
    project.write("old.json", closed(old))
    project.write("new.json", closed(new))
    output = project.run("diff", "old.json", "new.json").output
    assert "<redacted>" in output
    assert "hunter2" not in output
    assert "9876" not in output
