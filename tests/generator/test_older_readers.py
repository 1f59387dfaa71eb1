"""`diff` says when a result can no longer be read by code from before the change."""

import json

import pytest
from support.projects import closed

TEXT, INTEGER = {"type": "string"}, {"type": "integer"}
INPUT = closed({"id": TEXT})
STATE = {"enum": ["sent", "held"]}
RECEIPT = closed({"state": STATE, "code": TEXT | {"maxLength": 3}}, "state")


def variant(kind, **properties):
    return closed({"kind": {"const": kind}, **properties}, "kind")


def receipt(*required, **properties):
    return closed(RECEIPT["properties"] | properties, *required)


def change(project, old, new):
    """Release a result schema and change it. Return the older reader and the diff's JSON."""
    reader = project.release(INPUT, result=old).result
    project.write("schema/job.json", INPUT | {"x-job": {"result": new} if new else {}})
    return reader, json.loads(project.run("diff", "--format", "json").stdout)["jobs"][0]


BREAKING = {
    "an optional field": (RECEIPT, receipt(), ".state"),
    "an enum value": (
        RECEIPT,
        receipt("state", state={"enum": ["sent", "held", "lost"]}),
        ".state",
    ),
    "null": (RECEIPT, receipt("state", code={"type": ["string", "null"], "maxLength": 3}), ".code"),
    "a longer text": (RECEIPT, receipt("state", code=TEXT), ".code"),
    "a removed field": (RECEIPT, closed({"code": TEXT | {"maxLength": 3}}), ".state"),
    "both of two fields": (
        closed({"a": TEXT, "b": TEXT}, oneOf=[{"required": ["a"]}, {"required": ["b"]}]),
        closed({"a": TEXT, "b": TEXT}, anyOf=[{"required": ["a"]}, {"required": ["b"]}]),
        "",
    ),
    "a branch": (
        {"oneOf": [variant("a"), variant("b")]},
        {"oneOf": [variant("a"), variant("b"), variant("c")]},
        "",
    ),
    "a value beside a new field": (
        RECEIPT,
        receipt("state", "at", at=TEXT, state={"enum": ["sent", "held", "lost"]}),
        ".state",
    ),
}


@pytest.mark.parametrize(("old", "new", "path"), BREAKING.values(), ids=BREAKING)
def test_the_example_is_one_that_the_older_reader_cannot_type(project, old, new, path):
    reader, diff = change(project, old, new)
    example = diff["readers"]["witness"]
    assert diff["readers"]["verdict"] == "breaking"
    assert [each["path"] for each in diff["changes"] if "readers" in each["affects"]] == [
        f"x-job.result{path}"
    ]
    assert isinstance(reader.read(example), dict)
    project.generate()
    project.module("jobs").job.result.validate(example)


HARMLESS = {
    "an optional field": (RECEIPT, receipt("state", at=TEXT), {"state": "sent", "at": ""}),
    "a required field": (RECEIPT, receipt("state", "at", at=TEXT), {"state": "sent", "at": ""}),
    "undeclared fields": (
        RECEIPT,
        RECEIPT | {"additionalProperties": True},
        {"state": "sent", "x": 1},
    ),
    "a field of a branch": (
        {"oneOf": [variant("a"), variant("b")]},
        {"oneOf": [variant("a"), variant("b", n=INTEGER)]},
        {"kind": "b", "n": 1},
    ),
    "a field that was forbidden": (receipt(at=False), receipt(at=TEXT), {"at": ""}),
    "fewer values": (RECEIPT, receipt("state", state={"const": "sent"}), {"state": "sent"}),
}


@pytest.mark.parametrize(("old", "new", "result"), HARMLESS.values(), ids=HARMLESS)
def test_a_change_that_older_readers_can_read_is_not_reported(project, old, new, result):
    reader, diff = change(project, old, new)
    assert not isinstance(reader.read(result), dict)
    assert diff["readers"]["verdict"] == "compatible"
    assert "readers" not in project.run("diff").stdout


def test_the_break_is_shown_in_each_format_and_needs_no_version(project):
    change(project, RECEIPT, receipt())
    result = project.run("diff")
    assert result.exit_code == 0
    assert result.stdout.splitlines() == [
        "job: compatible, but breaks older readers (version 1)",
        "  x-job.result.state: is no longer required [older readers]",
        "  This result is now valid, and breaks older readers:",
        "    {}",
        "    result.state: Field required",
        "  Deploy the code that reads these results before the code that returns them.",
    ]
    assert "breaks older readers (" in project.run("diff", "--format", "markdown").stdout
    assert "breaks older readers" in project.run("check").stderr
    assert project.run("accept").exit_code == 0


def test_removing_the_result_schema_breaks_older_readers(project):
    _, diff = change(project, RECEIPT, None)
    assert diff["readers"]["verdict"] == "breaking"
    assert "This result is now valid" in project.run("diff").stdout


def test_a_shared_definition_breaks_only_the_readers_of_results(project):
    use = {"$ref": "shared/state.json"}
    project.write("schema/shared/state.json", STATE)
    project.write("schema/asks.json", closed({"state": use}))
    project.release(INPUT, result=closed({"state": use}))
    project.write("schema/shared/state.json", {"enum": ["sent", "held", "lost"]})
    lines = project.run("diff").stdout.splitlines()
    assert lines[0].endswith("compatible, but breaks older readers (2 jobs)")
    assert lines[2:4] == [
        "  This result of job is now valid, and breaks older readers:",
        '    {"state": "lost"}',
    ]


def test_the_example_has_no_secret_from_the_schemas_examples(project):
    key = TEXT | {"writeOnly": True, "pattern": "^(?=h)hunter[0-9]$", "examples": ["hunter2"]}
    change(project, closed({"key": key, "n": INTEGER}, "key", "n"), closed({"key": key}, "key"))
    printed = project.run("diff").stdout
    assert ("breaks older readers" in printed, "hunter2" in printed) == (True, False)
