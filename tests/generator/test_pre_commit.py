"""The hook, run by the real pre-commit on a commit in a local repository."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.compilers import REPOSITORY
from support.projects import Project, closed

FIRST = closed({"a": {"type": "string"}})
WIDER = closed({"a": {"type": "string"}, "b": {"type": "string"}})


@pytest.fixture
def commit(project, tmp_path_factory, monkeypatch):
    """Return a function that stages some paths, tries to commit, and returns any complaint."""
    hooks = Project(tmp_path_factory.mktemp("hooks"))
    hooks.write(".pre-commit-hooks.yaml", (REPOSITORY / ".pre-commit-hooks.yaml").read_bytes())
    hooks.commit("v1")
    repository = {"repo": str(hooks.root), "rev": "v1", "hooks": [{"id": "jobshape-check"}]}
    project.write(".pre-commit-config.yaml", {"repos": [repository]})
    project.commit("start")
    monkeypatch.setenv("PRE_COMMIT_HOME", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    subprocess.run(["pre-commit", "install"], cwd=project.root, check=True, capture_output=True)

    def run(*paths):
        project.git("add", *paths)
        try:
            project.git("commit", "-m", "change")
        except subprocess.CalledProcessError as error:
            return error.stderr.decode()
        return None

    return run


def test_a_schema_cannot_be_committed_without_its_generated_files(project, commit):
    project.release(FIRST)
    assert "generated/job/models.py:1:1: this is not staged" in commit("schema")
    assert commit("generated") is None

    project.release(WIDER)
    assert "out of date" in commit("schema")


def test_an_untracked_baseline_and_an_ignored_file_are_named(project, commit):
    project.release(FIRST)
    project.write(".gitignore", "*.sql\n")
    project.write("generated/notes.txt", "")
    complaint = commit("schema/job.json", "generated/*.py", "generated/*.ts", "generated/*.json")
    assert "job.v1.json:1:1: this is not staged for the commit; run `git add`" in complaint
    assert "sqlite.sql:1:1: this is not staged for the commit; stop ignoring it" in complaint
    assert "notes.txt" not in complaint


def test_a_plain_git_hook_sees_unstaged_edits_in_a_subfolder(project):
    project.commit("start")
    project.root /= "service"
    project.release(FIRST)
    project.git("add", "-A")
    assert project.run("check", "--staged").exit_code == 0
    project.release(WIDER)
    project.git("add", "schema")
    assert project.run("check").exit_code == 0
    assert "generated/job/models.py:1:1: this is not" in project.run("check", "--staged").stderr
