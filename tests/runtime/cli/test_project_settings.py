"""The commands that work on a database read only the settings that they need."""

from dataclasses import fields

import pytest
from jobshape._cli.settings import SETTINGS
from jobshape_gen.settings import Settings
from support.projects import closed


@pytest.fixture(autouse=True)
def database(project, monkeypatch):
    monkeypatch.setenv("JOBSHAPE_DATABASE_URL", f"sqlite:///{project.root / 'queue.db'}")


def test_a_setting_that_only_the_generator_reads_does_not_stop_them(project):
    project.write("pyproject.toml", "[tool.jobshape]\nout = 'src\\jobs'")
    project.write("schema/job.json", closed({}))
    assert project.run("generate").exit_code == 0
    project.write("pyproject.toml", "[tool.jobshape]\nout = 'src\\jobs'\nemitters = 1")
    assert project.run("pause", "job").output == "Paused: job.\n"


@pytest.mark.parametrize(
    "line", ["app = 1", "app = ''", "out = []", 'out = "src\\new"', "outputs = 1", "out = src\n"]
)
def test_a_bad_setting_that_they_read_names_the_command_that_locates_it(project, line):
    project.write("pyproject.toml", f"[tool.jobshape]\n{line}")
    refused = project.run("status")
    assert (refused.exit_code, "run `jobshape generate`" in refused.output) == (1, True)
    assert project.run("generate").output.startswith("pyproject.toml:2:")


def test_a_misspelled_app_stops_them_before_they_use_another_database(project):
    project.write("pyproject.toml", "[tool.jobshape]\nApp = 'acme.worker:app'")
    refused = project.run("migrate")
    assert (refused.exit_code, 'did you mean "app"?' in refused.output) == (1, True)
    assert not (project.root / "queue.db").exists()


def test_they_know_the_name_of_every_setting():
    assert set(SETTINGS) == {each.name for each in fields(Settings)} - {"root"}
