"""`jobshape check --app` finds the inputs that an upgrade step would strand."""

import pytest
from support.projects import closed

TEXT = {"type": "string"}
APP = """
from jobshape import App
from acme.jobs import job
app = App("memory://")

@app.upgrade(job, from_version=1)
def step(d):
    {}
    return d
"""


def check(project, old, new, step):
    project.write("pyproject.toml", '[tool.jobshape]\nout = "acme"\napp = "tasks:app"')
    project.write("tasks.py", APP.format(step))
    for version, each in enumerate((old, new), 1):
        project.write("schema/job.json", {**each, "x-job": {"version": version}})
        assert project.run("accept").exit_code == 0
    assert project.run("generate").exit_code == 0
    result = project.run("check", "--app")
    return result.exit_code, result.stderr


def listing(*values):
    return closed({"x": {"enum": list(values)}}, "x")


def twice(*values):
    shared = {"$ref": "#/$defs/shared"}
    rows = {"type": "array", "items": {"type": "object", "additionalProperties": shared}}
    return closed({"a": shared, "b": rows}, **{"$defs": {"shared": listing(*values)}})


def tagged(*values):
    branches = [closed({"k": {"const": k}, "x": {"enum": list(values)}}, "k", "x") for k in "ab"]
    return closed({"u": {"oneOf": branches}}, "u")


MANY = [f"v{n}" for n in range(400)]
CASES = {
    "one of many removed values": (
        listing(*MANY),
        listing("v0"),
        "d['x'] = 'v0' if d['x'] != 'v377' else d['x']",
        "d['x'] = 'v0'",
        '{"x": "v377"}',
    ),
    "a value of a renamed field": (
        listing("low", "high"),
        closed({"y": {"type": "integer"}}, "y"),
        "d['y'] = {'low': 0, 'hihg': 1}[d.pop('x')]",
        "d['y'] = {'low': 0, 'high': 1}[d.pop('x')]",
        '{"x": "high"}',
    ),
    "the second newly required field": (
        closed({"a": TEXT, "b": TEXT}),
        closed({"a": TEXT, "b": TEXT}, "a", "b"),
        "d.setdefault('a', '')",
        "d = {'a': '', 'b': ''} | d",
        "b: Field required",
    ),
    "the second removed field": (
        closed({"a": TEXT, "b": TEXT}),
        closed({"c": TEXT}),
        "d.pop('a', None); d.pop('bb', None)",
        "d.clear()",
        '{"b": "a"}',
    ),
    "a bound": (
        closed({"n": {"type": "integer", "maximum": 5000}}, "n"),
        closed({"n": {"type": "integer", "minimum": 0, "maximum": 4321}}, "n"),
        "d['n'] = max(d['n'], 0)",
        "d['n'] = min(max(d['n'], 0), 4321)",
        "maximum of 4321",
    ),
    "null": (
        closed({"a": {"type": ["string", "null"]}}, "a"),
        closed({"b": TEXT}, "b"),
        "d['b'] = d.pop('a')",
        "d['b'] = d.pop('a') or ''",
        '{"a": null}',
    ),
    "the second use of a definition": (
        twice("on", "off"),
        twice("on"),
        "d.pop('a', None)",
        "d.clear()",
        '{"b": [{"a": {"x": "off"}}]}',
    ),
    "one branch of a union": (
        tagged(1, 2),
        tagged(1),
        "d['u']['x'] = 1 if d['u']['k'] == 'a' else d['u']['x']",
        "d['u']['x'] = 1",
        '"k": "b"',
    ),
    "a field that did not change": (
        closed({"a": TEXT, "tags": {"type": "array", "items": TEXT}}),
        closed({"tags": {"type": "array", "items": TEXT}}),
        "d.pop('a', None); d['tags'] = [each[0] for each in d.get('tags', [])]",
        "d.pop('a', None)",
        "IndexError",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_step_that_misses_a_case_is_shown_the_input(project, case):
    old, new, wrong, _, shown = CASES[case]
    code, output = check(project, old, new, wrong)
    assert (code, shown in output, "would be stranded" in output) == (1, True, True), output
    assert project.run("check", "--app").stderr == output


@pytest.mark.parametrize("case", CASES)
def test_a_correct_step_passes(project, case):
    old, new, _, right, _ = CASES[case]
    assert check(project, old, new, right) == (0, "")


def test_secrets_of_the_schema_are_not_printed(project):
    key = {**TEXT, "writeOnly": True, "pattern": "^hunter", "examples": ["hunter2"]}
    old = closed({"key": key, "pin": {**key, "default": "hunter3"}}, "key")
    code, output = check(project, old, closed({}), "raise ValueError(d)")
    assert (code, '"key"' in output, "hunter" in output) == (1, True, False), output


def test_a_recursive_schema_is_tried_below_its_top_level(project):
    def tree(*values):
        return closed({"x": {"enum": list(values)}, "next": {"$ref": "#"}}, "x")

    code, output = check(project, tree(1, 2), tree(1), "d['x'] = 1")
    assert (code, "next.x" in output) == (1, True), output
