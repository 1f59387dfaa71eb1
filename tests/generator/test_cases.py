"""Each folder in cases/ is a project whose whole output, messages included, is pinned."""

import shutil
from pathlib import Path

import pytest
from jobshape_gen.testing import TextSnapshot
from support import compilers
from support.projects import Project

CASES = Path(__file__).parent / "cases"
NAMES = sorted(path.name for path in CASES.iterdir())


def generated(name, folder):
    project = Project(shutil.copytree(CASES / name, folder / name))
    return project, project.run("generate")


@pytest.mark.parametrize("name", NAMES)
def test_output(name, tmp_path, snapshot):
    project, result = generated(name, tmp_path)
    files = project.files("generated")
    assert (result.exit_code, bool(files)) == ((1, False) if name.startswith("bad_") else (0, True))
    parts = [f"==== {path} ====\n{content.decode()}" for path, content in files.items()]
    assert "\n".join([result.output, *parts]) == snapshot(extension_class=TextSnapshot)


@pytest.fixture
def all_output(tmp_path):
    for name in NAMES:
        generated(name, tmp_path)
    shutil.copytree(CASES.parents[2] / "generated", tmp_path / "real" / "generated")
    return tmp_path


def test_output_passes_ruff_and_mypy(all_output):
    packages = [str(path.relative_to(all_output)) for path in all_output.glob("*/generated")]
    assert len(packages) == 5
    assert compilers.ruff(all_output, *packages) == ""
    assert compilers.mypy(all_output, "--explicit-package-bases", *packages) == ""


def test_output_passes_pyright(all_output):
    assert compilers.pyright(all_output, *all_output.glob("*/generated")) == ""


def test_output_passes_tsc(all_output):
    assert compilers.tsc(all_output, *all_output.rglob("*.ts")) == ""
