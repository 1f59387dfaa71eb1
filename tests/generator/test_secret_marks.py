"""Which marks make a secret, and what a credential's name does to a job's options and changes."""

import pytest
from support.projects import closed

TEXT, SECRET = {"type": "string"}, "hunter2"
TEXTS = {"type": "array", "items": TEXT}
MARKS = ["x-secret", "isSensitive", "login_secret", "x-write-only", "write_only", "NoEcho"]
NO_MARKS = ["caseSensitive", "x-case-insensitive", "CASESENSITIVE", "timeSensitive", "notSecret"]


def test_only_a_keyword_that_means_secret_is_a_mark(project):
    marks = [{each: True} for each in MARKS] + [{"inputType": "password"}]
    others = [{each: True} for each in NO_MARKS] + [{"format": "case-sensitive"}]
    properties = {f"p{n}": TEXT | each for n, each in enumerate(marks + others)}
    shown = repr(project.model(closed(properties))(**dict.fromkeys(properties, "a")))
    hidden = [f"{name}=<redacted>" in shown for name in properties]
    assert hidden == [True] * len(marks) + [False] * len(others)


RESOURCE = closed(
    {
        "Name": TEXT,
        "Code": TEXT,
        "Users": {"type": "array", "items": {"$ref": "#/definitions/User"}},
        "Options": {"type": "object"},
    },
    definitions={"User": closed({"Name": TEXT, "Phrase": TEXT})},
    writeOnlyProperties=[
        "/properties/Code",
        "/properties/Users/*/Phrase",
        "/properties/Options/Phrase",
        "/properties/Users/*/Gone",
        "/properties/Gone",
        5,
    ],
)
DATA = {
    "Name": "seen-1",
    "Code": SECRET,
    "Users": [{"Name": "seen-2", "Phrase": SECRET}],
    "Options": {"Phrase": SECRET},
}


@pytest.mark.parametrize("is_nested", [False, True])
def test_cloudformations_list_marks_what_it_points_to(project, is_nested):
    project.write("schema/shared/resource.json", RESOURCE)
    model = project.model(
        closed({"a": {"$ref": "shared/resource.json"}}) if is_nested else RESOURCE
    )
    shown = repr(model.model_validate({"a": DATA} if is_nested else DATA))
    assert (SECRET in shown, "seen-1" in shown, "seen-2" in shown) == (False, True, True)


ACCEPTED = {
    "names": closed(
        {"tokens": TEXTS, "session_id": TEXT, "api_key": TEXT, "password": TEXT},
        "tokens",
        **{
            "x-job": {
                "targets": "tokens",
                "index": [["session_id"]],
                "concurrency": {"by": ["api_key"], "limit": 1},
                "result": closed({"token": TEXT}),
            }
        },
    ),
    "false mark": closed({"a": TEXT | {"caseSensitive": True}}),
    "list": RESOURCE | {"x-job": {"index": [["Code"]]}},
}


@pytest.mark.slow
def test_what_the_release_accepted_keeps_its_digests_and_names(project, release_of):
    for name, schema in ACCEPTED.items():
        project.write(f"schema/{name.replace(' ', '_')}_job.json", schema)
    for command in ("accept", "generate"):
        release_of("0.2.0").run(project.root, "-m", "jobshape", command)

    def stored():
        files = project.files("generated")
        digests = sorted(
            word for text in files.values() for word in text.split() if b"digests=" in word
        )
        classes = [
            line for text in files.values() for line in text.split(b"\n") if b"class " in line
        ]
        ddl = ("/postgresql.sql", "/sqlite.sql")
        return digests, classes, {name: text for name, text in files.items() if name.endswith(ddl)}

    before = stored()
    assert len(before[0]) == 3
    project.generate()
    assert stored() == before
    changes = project.run("diff").stdout
    assert "is no longer writeOnly" in changes and "Phrase" in changes
    assert "password" not in changes and "tokens" not in changes
    assert [project.run(each).exit_code for each in ("accept", "check")] == [0, 0]
    project.generate()
    assert stored() == before


def test_targets_with_a_credentials_name_are_shown_with_a_warning_whose_remedy_works(project):
    for extra, warns in (({}, True), ({"writeOnly": False}, False)):
        schema = closed({"tokens": TEXTS | extra}, "tokens", **{"x-job": {"targets": "tokens"}})
        assert ("looks like a credential" in project.generate(job=schema).output) == warns
        assert "seen" in repr(project.module("job.models").JobInput(tokens=["seen"]))


def diff(project, old, new):
    project.write("old.json", closed(old))
    project.write("new.json", closed(new))
    result = project.run("diff", "old.json", "new.json")
    return result.exit_code, result.output


def test_opting_out_is_a_safe_change_that_diff_reports(project):
    code, said = diff(project, {"token": TEXT}, {"token": TEXT | {"writeOnly": False}})
    assert (code, "any credential in it is shown" in said) == (0, True)


PATTERN = TEXT | {"pattern": "^[a-z]{6}\\d$"}
TOKEN = PATTERN | {"examples": [SECRET]}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"token": TEXT | {"default": SECRET}}, {"token": TEXT | {"default": "hunter3"}}),
        ({}, {"token": TEXT | {"default": SECRET}}),
        ({"a": {}}, {"a": {"default": {"smtp": {"password": SECRET}}}}),
        ({"token": TOKEN, "a": PATTERN}, {"token": TOKEN, "a": PATTERN | {"maxLength": 3}}),
    ],
)
def test_diff_shows_no_credential_from_a_default_or_an_example(project, old, new):
    said = diff(project, old, new)[1]
    assert ("<redacted>" in said, "hunter" in said) == (True, False)


@pytest.mark.parametrize("schema", [{"enum": ["one", "two"]}, TEXT | {"writeOnly": False}])
def test_diff_shows_the_default_of_what_is_no_credential(project, schema):
    old, new = ({"auth": schema | {"default": each}} for each in ("one", "two"))
    assert 'from "one" to "two"' in diff(project, old, new)[1]
