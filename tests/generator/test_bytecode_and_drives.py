"""The generator works wherever Python keeps its bytecode, and across Windows' drives."""

import ntpath
import os
import sys
from pathlib import Path

import pytest
from support.projects import closed

ONE, TWO = closed({"a": {"type": "string"}}), closed({"b": {"type": "string"}})


@pytest.fixture(params=["__pycache__", "prefix"])
def bytecode(request, monkeypatch, tmp_path_factory):
    prefix = str(tmp_path_factory.mktemp("bytecode")) if request.param == "prefix" else None
    monkeypatch.setattr(sys, "pycache_prefix", prefix)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)


@pytest.fixture
def in_one_second(monkeypatch):
    """Give every file that is written the same time, as a fast enough machine would."""
    write = Path.write_bytes

    def write_bytes(path, data):
        write(path, data)
        os.utime(path, (1e9, 1e9))

    monkeypatch.setattr(Path, "write_bytes", write_bytes)


def fields(project):
    return list(project.module("job.models").JobInput.model_fields)


@pytest.mark.usefixtures("bytecode", "in_one_second")
def test_a_rewritten_module_is_not_read_from_bytecode_that_another_process_cached(
    project, monkeypatch, tmp_path_factory
):
    project.generate(job=ONE)
    assert fields(project) == ["a"]
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(sys, "pycache_prefix", str(tmp_path_factory.mktemp("other")))
        project.generate(job=ONE | {"required": ["a"]})
        project.generate(job=TWO)
    assert fields(project) == ["b"]


@pytest.mark.usefixtures("bytecode", "in_one_second")
def test_a_job_that_was_removed_and_added_again_is_not_read_from_its_old_bytecode(project):
    project.generate(job=ONE, other=ONE)
    assert fields(project) == ["a"]
    (project.root / "schema/job.json").unlink()
    project.generate()
    project.generate(job=TWO)
    assert fields(project) == ["b"]


@pytest.fixture
def on_its_own_drive(project, monkeypatch):
    """Have Windows' `relpath` see the project on D:, and everything else on C:."""

    def on_drive(path):
        path = Path(path).resolve()
        return ("D:" if path.is_relative_to(project.root) else "C:") + str(path)

    def relpath(path, start="."):
        return ntpath.relpath(on_drive(path), on_drive(start)).replace("\\", "/")

    monkeypatch.setattr(os.path, "relpath", relpath)


@pytest.mark.usefixtures("on_its_own_drive")
def test_against_works_with_the_temporary_folder_on_another_drive(project):
    project.write("schema/job.json", "{")
    project.commit("broken")
    project.release(ONE)
    project.commit("base")
    for command in ("check", "diff", "migrate --sql --dialect sqlite"):
        assert project.run(*command.split(), "--against", "base").exit_code == 0
    assert project.run("diff", "--against", "broken").output.startswith("broken:schema/job.json:1")


@pytest.mark.usefixtures("on_its_own_drive")
def test_an_output_folder_may_be_on_another_drive(project, tmp_path_factory):
    web = tmp_path_factory.mktemp("web")
    project.write("pyproject.toml", f"[tool.jobshape]\ntypescript_out = '{web}'")
    project.generate(job=ONE)
    assert list(web.glob("*.ts"))
    assert project.run("check").exit_code == 0
