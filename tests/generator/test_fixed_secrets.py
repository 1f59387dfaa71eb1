"""No command prints a value that a `const` or an `enum` gives only to a secret."""

import json
import re

import pytest
from support.projects import closed

TEXT = {"type": "string"}
LONG = "hunter" + "2" * 200


def secret(**keywords):
    return {"writeOnly": True, **keywords}


def tagged(*tags):
    return secret(oneOf=[closed({"kind": {"const": each}}, "kind") for each in tags])


def required(**properties):
    return closed(properties, *properties)


CHANGES = {
    "another const": (required(a=secret(const="hunter1")), required(a=secret(const="hunter2"))),
    "another number": (required(a=secret(const=73219)), required(a=secret(const=73218))),
    "a new limit": (required(a=secret(**TEXT)), required(a=secret(enum=["hunter1", "hunter2"]))),
    "a lost limit": (required(a=secret(enum=["hunter1", "hunter2"])), required(a=secret(**TEXT))),
    "a witness of another field": (
        required(a=secret(const="hunter1")),
        required(a=secret(const="hunter1"), b=TEXT),
    ),
    "a field that becomes secret": (
        required(a={"const": "hunter1"}),
        required(a=secret(const="hunter1"), b=TEXT),
    ),
    "items": (
        required(a={"type": "array", "items": secret(enum=["hunter1", "hunter2"])}),
        required(a={"type": "array", "items": secret(enum=["hunter1"])}),
    ),
    "a tag": (required(a=tagged("hunter1", "hunter2")), required(a=tagged("hunter1", "hunter3"))),
    "a rule that a message cuts short": (
        required(a=secret(const=LONG)),
        required(a=secret(const=LONG, **{"not": {"const": LONG, "minLength": 1}})),
    ),
    "a result": (
        closed({}) | {"x-job": {"result": secret(enum=["hunter1", "hunter2"])}},
        closed({}) | {"x-job": {"result": secret(enum=["hunter1", "hunter3"])}},
    ),
}


def leaks(output):
    return re.findall(r".*(?:hunter|7321).*", output)


@pytest.mark.parametrize(("old", "new"), CHANGES.values(), ids=CHANGES)
def test_a_change_is_reported_without_them(project, old, new):
    project.write("schema/job.json", old)
    project.run("accept")
    project.write("schema/job.json", new)
    for command in ("diff", "diff --format json", "diff --format markdown"):
        output = project.run(*command.split()).output
        assert (leaks(output), "redacted" in output) == ([], True)
    assert leaks(project.run("accept").output) == []


def test_a_definition_that_is_also_public_keeps_its_values_where_it_is_public(project):
    colour = {"$ref": "shared/colour.json"}
    project.write("schema/shared/colour.json", {"enum": ["red", "blue"]})
    project.write("schema/job.json", required(a=colour, b=secret(**colour)))
    project.run("accept")
    project.write("schema/shared/colour.json", {"enum": ["red"]})
    assert 'no longer allows "blue"' in project.run("diff").output
    sample = project.run("sample", "job")
    assert (json.loads(sample.stdout), sample.stderr) == ({"a": "red", "b": "red"}, "")


def test_the_vocabulary_and_its_clashes_leave_them_out(project):
    project.write("schema/one.json", required(pin=secret(enum=["hunter1", "hunter2"])))
    project.write("schema/two.json", required(pin={"type": "integer"}, mode={"enum": ["a", "b"]}))
    assert leaks(project.run("diff").output) == []
    output = project.run("vocabulary").output
    assert (leaks(output), '"a" | "b"' in output) == ([], True)


def test_a_sample_has_a_gap_for_a_required_one_and_says_so(project):
    project.write("schema/job.json", required(key=secret(const="hunter1"), mode={"const": "a"}))
    done = project.run("sample", "job", "-n", "2")
    assert (done.exit_code, done.stdout) == (0, '{"key": "<redacted>", "mode": "a"}\n' * 2)
    assert done.stderr.count("Replace each <redacted>") == 1
    filled = done.stdout.replace("<redacted>", "hunter1")
    assert project.run("validate", "job", "-", stdin=filled).exit_code == 0
