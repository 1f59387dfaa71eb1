"""The commands that work on a database read only the settings that they need."""

import pytest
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
