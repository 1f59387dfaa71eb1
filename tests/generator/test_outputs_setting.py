"""`outputs` picks among the built-in emitters, one of which writes each job's schema.json."""

import json
import shutil
import sys
from contextlib import closing
from importlib import invalidate_caches
from pathlib import PurePosixPath

import jobshape
import pytest
from jobshape._cli.settings import OUTPUTS
from jobshape_gen.emit.outputs import BUILT_IN
from jobshape_gen.testing import Generated
from jsonschema import Draft202012Validator
from support.compilers import REPOSITORY
from support.projects import DRAFT_7, closed

ONE = closed({"a": {"type": "string"}}, "a")
FILES = {
    "python": {
        "__init__.py",
        "jobs.py",
        "job.py",
        "models.py",
        "schema.py",
        "table.py",
        "all_versions.py",
    },
    "postgresql": {"postgresql.sql", "all_versions.postgresql.sql"},
    "sqlite": {"sqlite.sql", "all_versions.sqlite.sql"},
    "typescript": {"client.ts", "types.ts"},
    "openapi": {"openapi.json"},
    "schema": {"schema.json"},
}


def choose(project, *outputs):
    project.write("pyproject.toml", f"[tool.jobshape]\noutputs = {json.dumps(outputs)}")
    project.generate()


def test_the_settings_know_every_built_in_emitter():
    assert tuple(BUILT_IN) == OUTPUTS == tuple(FILES)


@pytest.mark.parametrize("output", FILES)
def test_only_the_chosen_output_remains(project, output):
    project.release(ONE)
    choose(project, output)
    assert {PurePosixPath(each).name for each in project.files("generated")} == FILES[output]
    assert project.run("check").exit_code == 0


def test_a_misspelled_output_is_an_error(project):
    project.write("pyproject.toml", '[tool.jobshape]\noutputs = ["python", "postgres"]')
    expected = 'pyproject.toml:2:22: "postgres" is not an output; did you mean "postgresql"?\n'
    assert project.run("generate").output == expected


@pytest.mark.slow
def test_the_snapshots_are_the_same_with_python_alone(project):
    def snapshots():
        generated = Generated(project.root)
        assert generated.stale_diff() == ""
        return {name: generated.vocabulary(name) for name in generated.job_names}

    shutil.copytree(REPOSITORY / "schema", project.root / "schema", dirs_exist_ok=True)
    project.generate()
    expected = snapshots()
    choose(project, "python")
    assert snapshots() == expected
    choose(project, "typescript")
    with pytest.raises(AssertionError, match='Add "python" to `outputs`'):
        snapshots()


@pytest.mark.parametrize("imports", ["from acme.jobs import job", "from acme import jobs", ""])
@pytest.mark.parametrize("command", ["migrate", "check --app", "enqueue job {}"])
def test_a_command_that_needs_the_python_output_says_so(project, monkeypatch, command, imports):
    def run(*outputs):
        settings = f'out = "acme"\napp = "tasks:app"\noutputs = {json.dumps(outputs)}'
        project.write("pyproject.toml", f"[tool.jobshape]\n{settings}")
        project.generate(job=closed({}))
        invalidate_caches()
        try:
            return project.run(*command.split())
        finally:
            for name in [each for each in sys.modules if each.split(".")[0] in ("tasks", "acme")]:
                del sys.modules[name]

    monkeypatch.setattr(sys, "path", [*sys.path])
    project.write("tasks.py", f"import jobshape\n{imports}\napp = jobshape.App('sqlite:///q.db')")
    refused = run("sqlite")
    assert (refused.exit_code, 'add "python" to `outputs`' in refused.stderr) == (1, True)
    assert run("sqlite", "python").exit_code == 0


def test_a_job_runs_with_python_alone(project):
    project.write("schema/job.json", ONE)
    choose(project, "python")
    job, seen = project.module("jobs").job, []
    with closing(jobshape.App(f"sqlite:///{project.root}/queue.db")) as app:
        app.handler(job)(lambda given, context: seen.append(given.a))
        app.enqueue(job, {"a": "x"})
        app.work(until_idle=True)
    assert seen == ["x"]


def test_another_validator_agrees_with_the_model_given_only_schema_json(project):
    price = {"type": "string", "x-type": "decimal", "x-places": 2}
    pair = {"type": "array", "items": [{"type": "integer"}], "additionalItems": False}
    project.write("schema/shared/money.json", closed({"amount": price}, "amount"))
    properties = {"x-a": {"$ref": "shared/money.json"}, "pair": pair}
    options = {"$schema": DRAFT_7, "$comment": "Ours.", "x-job": {"result": {"type": "integer"}}}
    model = project.model(closed(properties, **options))
    text = project.read("generated/job/schema.json")
    Draft202012Validator.check_schema(json.loads(text))
    validator = Draft202012Validator(json.loads(text))

    valid = {"x-a": {"amount": "9.99"}, "pair": [1]}
    model.model_validate(valid)
    assert validator.is_valid(valid)
    for invalid in ({"x-a": {"amount": "9.999"}}, {"x-a": {}}, {"pair": [1, 2]}, {"b": 1}):
        assert not validator.is_valid(invalid)
    assert text.count('"x-') == 1  # The property is kept, but no keyword that Ajv would refuse.
    assert json.loads(project.read("generated/job/result.schema.json"))["type"] == "integer"
