"""Each folder in cases/ is a project whose output, messages included, is pinned."""

import json
import shutil
from pathlib import Path

import pytest
from jobshape_gen.testing import TextSnapshot
from openapi_spec_validator import validate
from support import compilers
from support.projects import Project

CASES = Path(__file__).parent / "cases"
NAMES = sorted(path.name for path in CASES.iterdir())
# These are pinned once, in the repository's own generated/. The tests below check each case's.
MOSTLY_FIXED = ("generated/client.ts", "generated/openapi.json")


def generated(name, folder):
    project = Project(shutil.copytree(CASES / name, folder / name))
    return project, project.run("generate")


@pytest.mark.parametrize("name", NAMES)
def test_output(name, tmp_path, snapshot):
    project, result = generated(name, tmp_path)
    files = project.files("generated")
    assert (result.exit_code, bool(files)) == ((1, False) if name.startswith("bad_") else (0, True))
    parts = [
        f"==== {path} ====\n{content.decode()}"
        for path, content in files.items()
        if path not in MOSTLY_FIXED
    ]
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


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith("bad_")])
def test_the_openapi_document_is_valid(name, tmp_path):
    project, _ = generated(name, tmp_path)
    validate(json.loads(project.read("generated/openapi.json")))
