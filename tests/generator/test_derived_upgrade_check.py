"""`jobshape check --app` tries declared renames, and each conversion at each place of use."""

import sys

import pytest
from support.projects import closed

TEXT, INTEGER = {"type": "string"}, {"type": "integer"}
MONEY = {"$ref": "shared/money.json"}
APP = "from jobshape import App\nfrom acme.jobs import job\napp = App('memory://')\n"
CONVERSION = "app.upgrade('shared/money.json', from_version=1)(lambda value: {})"


def accept(project, *options, **schemas):
    project.write("pyproject.toml", '[tool.jobshape]\nout = "acme"\napp = "tasks:app"')
    for name, schema in schemas.items():
        project.write(f"schema/{'shared/' * (name == 'money')}{name}.json", schema)
    for command in (("accept", *options), ("generate",)):
        result = project.run(*command)
        assert result.exit_code == 0, result.output


def check(project, code=""):
    project.write("tasks.py", APP + code)
    for name in [each for each in sys.modules if each.partition(".")[0] in ("tasks", "acme")]:
        del sys.modules[name]
    result = project.run("check", "--app")
    assert result.exit_code == ("warning" not in result.stderr and bool(result.stderr))
    return result.stderr


@pytest.mark.parametrize("rest", [{"additionalProperties": False}, {}])
def test_a_declared_rename_needs_no_step(project, rest):
    accept(project, job={"properties": {"user": TEXT}, "required": ["user"], **rest})
    renamed = {"user_id": {**TEXT, "x-renamed-from": "user"}}
    accept(project, "--bump", job={"properties": renamed, "required": ["user_id"], **rest})
    assert check(project) == ""


def test_a_rare_value_of_a_renamed_field_shows_that_a_step_is_needed(project):
    accept(project, job=closed({"n": INTEGER}))
    rule = {**INTEGER, "not": {"const": 73_219}, "x-renamed-from": "n"}
    accept(project, "--bump", job=closed({"count": rule}))
    report = check(project)
    assert 'the input {"n": 73219} would be stranded' in report
    assert report.endswith("add @app.upgrade(job, from_version=1)\n")
    assert check(project, "app.upgrade(job, from_version=1)(lambda data: {})") == ""


def test_the_remedies_lead_to_one_conversion_for_all_jobs(project):
    accept(project, money=INTEGER, job=closed({"a": MONEY}), other=closed({"b": MONEY}))
    accept(project, "--bump", money=TEXT)
    assert "give it x-shared-version: 2 and run `jobshape accept --rewrite`" in check(project)
    accept(project, "--rewrite", money={**TEXT, "x-shared-version": 2})
    assert check(project) == (
        "schema/shared/money.json:1:1: shared/money.json has no conversion from version 1; "
        'add @app.upgrade("shared/money.json", from_version=1)\n'
    )
    assert check(project, CONVERSION.format("str(value)")) == ""


def test_a_conversion_is_tried_at_each_place_even_if_the_type_is_the_same(project):
    units = {"enum": [f"u{n}" for n in range(150)]}
    job = closed({"net": MONEY, "lines": {"type": "array", "items": closed({"tax": MONEY})}})
    accept(project, money=closed({"unit": units}), job=job)
    accept(project, "--bump", money=closed({"unit": units}, **{"x-shared-version": 2}))
    report = check(project, CONVERSION.format("1 / 0 if value == {'unit': 'u77'} else value"))
    assert '{"net": {"unit": "u77"}} would be stranded: the conversion of' in report
    assert '{"lines": [{"tax": {"unit": "u77"}}]} would be stranded' in report


def test_a_conversion_is_tried_on_results(project):
    accept(project, money=INTEGER, job=closed({}, **{"x-job": {"result": closed({"a": MONEY})}}))
    accept(project, "--bump", money={**TEXT, "x-shared-version": 2})
    assert "would strand its run: the conversion" in check(project, CONVERSION.format("value[0]"))
    assert "would not fit version 2" in check(project, CONVERSION.format("[value]"))
    assert check(project, CONVERSION.format("str(value)")) == ""


@pytest.mark.parametrize(
    ("version", "message"), [(1, "went down from 2 to 1"), ("3", "an integer")]
)
def test_a_wrong_version_of_a_definition_is_a_located_error(project, version, message):
    accept(project, money={**TEXT, "x-shared-version": 2}, job=closed({"a": MONEY}))
    project.write("schema/shared/money.json", {**TEXT, "x-shared-version": version})
    report = project.run("accept").output
    assert report.startswith("schema/shared/money.json:")
    assert message in report
