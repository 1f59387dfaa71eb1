"""`check --staged` covers all that the generator reads outside the schema folder."""

import pytest
from support.projects import closed

SETTINGS = '[tool.jobshape]\njobs = ["*", "billing/*"]\n'


@pytest.fixture
def staged(project):
    project.commit("start")
    project.root /= "service"
    project.write("common/id.json", {"type": "string"})
    project.write("schema/billing/charge.json", closed({}))
    project.write("pyproject.toml", SETTINGS)
    project.release(closed({"id": {"$ref": "../common/id.json"}}))
    project.git("add", "-A")
    assert project.run("check", "--staged").exit_code == 0
    return project


@pytest.mark.parametrize("name", ["pyproject.toml", "common/id.json"])
def test_an_untracked_input_is_named_until_it_is_added(staged, name):
    staged.git("rm", "--cached", name)
    assert f"{name}:1:1: this is not staged" in staged.run("check", "--staged").stderr
    staged.git("add", name)
    assert staged.run("check", "--staged").exit_code == 0


def test_only_an_edit_to_jobshapes_own_settings_must_be_staged(staged):
    staged.write("pyproject.toml", SETTINGS + "[tool.ruff]\nline-length = 80\n")
    assert staged.run("check", "--staged").exit_code == 0
    staged.write(
        "pyproject.toml", SETTINGS + '[tool.jobshape.vocabulary]\nid = "../common/id.json"'
    )
    assert "pyproject.toml:1:1: this is not staged" in staged.run("check", "--staged").stderr
