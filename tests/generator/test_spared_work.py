"""The commands do not do the work that would make them slow in a project of many jobs."""

import gc
import subprocess
import sys
from collections import Counter

import jsonschema_rs
import pytest
import sqlalchemy as sa
from support.projects import closed

JOB = closed(
    {
        "size": {"type": "integer", "minimum": 1, "default": 3},
        "colour": {"$ref": "shared/colour.json", "default": "red"},
    }
)


@pytest.fixture
def generated(project):
    project.write("schema/shared/colour.json", {"enum": ["red", "blue"]})
    project.generate(one=JOB, two=JOB)
    return project


def audited(project, event, command):
    """Run a command in a new process, and count the subjects of one kind of audit event."""
    code = f"""
import sys
sys.addaudithook(lambda event, details: event == {event!r} and print(details[0]))
from jobshape._cli.main import app
app([{command!r}])
"""
    output = subprocess.check_output([sys.executable, "-c", code], cwd=project.root, text=True)
    return Counter(output.splitlines())


@pytest.mark.slow
def test_check_opens_each_generated_file_once(generated):
    opened = audited(generated, "open", "check")
    assert {opened[str(generated.root / name)] for name in generated.files("generated")} == {1}


@pytest.mark.slow
def test_an_idle_migrate_loads_neither_the_emitters_nor_the_solver(generated):
    assert generated.run("migrate").exit_code == 0
    imported = audited(generated, "import", "migrate")
    assert "jobshape_gen.load.sources" in imported
    assert imported.keys().isdisjoint({"jobshape_gen.emit.outputs", "jobshape_gen.compare"})


def test_check_builds_no_table_and_no_validator_for_every_subschema(generated, monkeypatch):
    monkeypatch.delattr(sa, "Table")
    monkeypatch.delattr(jsonschema_rs, "validator_map_for")
    assert generated.run("check").exit_code == 0


def test_a_command_restores_the_garbage_collector_s_settings(generated):
    before = gc.get_threshold()
    assert generated.run("check").exit_code == 0
    assert gc.get_threshold() == before
