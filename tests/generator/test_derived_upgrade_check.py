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


def refusal(project, *arguments):
    result = project.run(*arguments)
    assert result.exit_code == 1, result.output
    return result.stderr


@pytest.mark.parametrize("is_accepted", [True, False])
def test_renaming_a_definitions_file_cannot_drop_its_conversion(project, is_accepted):
    raised, cash = {**INTEGER, "x-shared-version": 2}, {"$ref": "shared/cash.json"}
    accept(project, money=INTEGER, job=closed({"a": MONEY}), other=closed({"b": MONEY}))
    if is_accepted:
        accept(project, "--bump", money=raised)
    project.write("schema/shared/cash.json", raised)
    for name in ("job", "other"):
        text = project.read(f"schema/{name}.json")
        project.write(f"schema/{name}.json", text.replace(MONEY["$ref"], cash["$ref"]))
    [error] = refusal(project, "accept", "--bump").splitlines()
    assert error.startswith("schema/shared/cash.json:")
    assert 'give it "title": "Money"' in error

    project.write("schema/shared/cash.json", {**raised, "title": "Money"})
    accept(project, "--bump")
    assert "shared/cash.json has no conversion from version 1" in check(project)


def test_a_definition_cannot_be_extracted_and_converted_at_once(project):
    raised = {**INTEGER, "x-shared-version": 2}
    accept(project, job=closed({"a": INTEGER}))
    project.write("schema/shared/money.json", raised)
    project.write("schema/job.json", closed({"a": MONEY}))
    assert "accept the definition without the keyword" in refusal(project, "accept", "--bump")
    accept(project, money=INTEGER)
    accept(project, "--bump", money=raised)
    assert "shared/money.json has no conversion from version 1" in check(project)


def test_a_definition_with_no_conversion_to_lose_can_be_renamed_or_adopted(project):
    raised = {**INTEGER, "x-shared-version": 2}
    accept(project, money=raised, job=closed({"a": MONEY}), other=closed({"b": TEXT}))
    accept(project, "--bump", other=closed({"b": MONEY}))
    project.write("schema/shared/cash.json", raised)
    for name in ("job", "other"):
        text = project.read(f"schema/{name}.json")
        project.write(f"schema/{name}.json", text.replace("money", "cash"))
    accept(project)


def test_a_failed_upgrade_is_reported_at_the_schema(project):
    accept(project, job=closed({"n": INTEGER}))
    accept(project, "--bump", job=closed({"n": TEXT}))
    lines = project.read("schema/job.json").splitlines()
    line = next(n for n, text in enumerate(lines, 1) if '"version"' in text)
    for code in ("", "app.upgrade(job, from_version=1)(lambda data: 1 / 0)"):
        errors = check(project, code).splitlines()
        assert errors
        assert all(each.startswith(f"schema/job.json:{line}:") for each in errors), errors
        assert all("version 1" in each for each in errors), errors


LINE = closed({"net": MONEY})


def tagged(kind):
    return closed({"kind": {"const": kind}, "net": MONEY}, required=["kind"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"price": MONEY}, {"cost": MONEY}),
        ({"line": LINE}, {"item": LINE}),
        ({"price": MONEY}, {"price": {"type": "array", "items": MONEY}}),
        ({"line": LINE}, {"line": {"type": "array", "items": LINE}}),
        ({"price": {"type": "array", "items": MONEY}}, {"price": MONEY}),
        ({"price": MONEY, "tax": MONEY}, {"price": MONEY}),
        ({"a": {"oneOf": [tagged("x"), tagged("y")]}}, {"a": tagged("x")}),
        ({"a": {"type": "object", "additionalProperties": MONEY}}, {"a": LINE}),
        ({"a": {"type": "object", "patternProperties": {"^n": MONEY}}}, {"a": LINE}),
        ({"a": {"type": "array", "items": MONEY}}, {"a": {"type": "array"}, "b": MONEY}),
    ],
)
def test_a_step_never_gets_a_value_that_missed_its_conversion(project, old, new):
    raised = {**INTEGER, "x-shared-version": 2}
    accept(project, money=INTEGER, job=closed(old))
    project.write("schema/shared/money.json", raised)
    project.write("schema/job.json", closed(new))
    [error] = refusal(project, "accept", "--bump").splitlines()
    assert "would not be converted" in error
    accept(project, "--bump", job=closed(old))
    accept(project, "--bump", job=closed(new, **{"x-job": {"version": 3}}))


def test_a_declared_rename_takes_the_conversion_along(project):
    accept(project, money=INTEGER, job=closed({"price": MONEY}))
    job = closed({"cost": {**MONEY, "x-renamed-from": "price"}})
    accept(project, "--bump", money={**INTEGER, "x-shared-version": 2}, job=job)
    assert "has no conversion" in check(project)


def test_inlining_a_definition_cannot_drop_an_accepted_conversion(project):
    accept(project, money=INTEGER, job=closed({"a": MONEY}))
    accept(project, "--bump", money={**INTEGER, "x-shared-version": 2})
    project.write("schema/job.json", closed({"a": INTEGER}, **{"x-job": {"version": 2}}))
    assert "raise x-job.version" in refusal(project, "accept")
    accept(project, job=closed({"a": INTEGER}, **{"x-job": {"version": 3}}))
    assert "shared/money.json has no conversion from version 1" in check(project)


CASH = {"$ref": "shared/cash.json"}
RAISED = {**INTEGER, "x-shared-version": 2}


def version(number, properties):
    return closed(properties, **{"x-job": {"version": number}})


@pytest.mark.parametrize(
    ("first", "second"),
    [({"a": MONEY}, {"a": CASH}), ({"a": INTEGER}, {"a": CASH}), ({"a": CASH}, {"b": CASH})],
    ids=["the file was renamed", "the definition was extracted", "a step moves the value"],
)
def test_a_rewrite_cannot_raise_a_version_that_older_runs_would_miss(project, first, second):
    project.write("schema/shared/cash.json", INTEGER)
    accept(project, money=INTEGER, job=closed(first))
    accept(project, job=version(2, second))
    project.write("schema/shared/cash.json", RAISED)
    [error] = refusal(project, "accept", "--rewrite").splitlines()
    assert error.startswith("schema/shared/cash.json:")
    assert "set the x-job.version of job to 3" in error
    accept(project, "--rewrite", job=version(3, second))
    assert "shared/cash.json has no conversion from version 1" in check(project)


@pytest.mark.parametrize("moved", [{"b": MONEY}, {"b": INTEGER}])
def test_a_rewrite_cannot_move_a_value_away_from_its_accepted_conversion(project, moved):
    accept(project, money=INTEGER, job=closed({"a": MONEY}))
    accept(project, "--bump", money=RAISED)
    project.write("schema/job.json", version(2, moved))
    assert "set the x-job.version of job to 3" in refusal(project, "accept", "--rewrite")
    accept(project, job=version(3, moved))
    assert "shared/money.json has no conversion from version 1" in check(project)


def test_a_job_whose_step_already_gives_the_new_values_can_be_accepted_afresh(project):
    accept(project, money=INTEGER, job=closed({"a": MONEY}), other=closed({"b": {"type": "null"}}))
    accept(project, "--bump", money=TEXT, other=closed({"b": MONEY}))
    project.write("schema/shared/money.json", {**TEXT, "x-shared-version": 2})
    assert "delete other.v2.json" in refusal(project, "accept", "--rewrite")
    (project.root / "schema/baseline/other.v2.json").unlink()
    accept(project, "--rewrite")
    assert "shared/money.json has no conversion from version 1" in check(project)


@pytest.mark.parametrize("without", [{"a": INTEGER}, {"b": INTEGER}, {}])
def test_a_job_cannot_give_up_a_definition_in_the_change_that_converts_it(project, without):
    accept(project, money=INTEGER, job=closed({"a": MONEY}), other=closed({"b": MONEY}))
    project.write("schema/shared/money.json", RAISED)
    project.write("schema/job.json", closed(without))
    [error] = refusal(project, "accept", "--bump").splitlines()
    assert error.startswith("schema/shared/money.json:")
    assert 'in job, the values under "a" would not be converted' in error
    accept(project, "--bump", money=INTEGER)
    accept(project, "--bump", money=RAISED)
    accept(project, "--rewrite", job=version(2, without | {"c": TEXT}))
    accept(project, "--rewrite", job=version(2, without))
