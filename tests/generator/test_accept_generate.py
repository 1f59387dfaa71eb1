"""`accept --generate` leaves the files that `accept` and then `generate` would."""

import shutil

import pytest
from support.projects import Project, closed

TEXT = {"type": "string"}
PLACE = {"$ref": "shared/place.json"}
TITLED = closed({"x": TEXT}, title="Part")
EMITTER = """
def digests(project):
    return {"digests.txt": repr([each.digests for each in project.baselines])}
"""
EDITS = {
    "nothing": ({}, []),
    "new field": ({"job.json": closed({"a": TEXT, "b": TITLED, "at": PLACE, "c": TEXT})}, []),
    "new job": ({"other.json": closed({"at": PLACE, "b": TITLED})}, []),
    "shared field": ({"shared/place.json": closed({"city": TEXT, "zip": TITLED})}, []),
    "new version": ({"job.json": closed({"c": TEXT | {"x-renamed-from": "a"}})}, ["--bump"]),
    "rewrite": ({"job.json": closed({"c": TEXT | {"x-renamed-from": "a"}})}, ["--rewrite"]),
}


@pytest.fixture
def released(project):
    project.write("schema/shared/place.json", closed({"city": TEXT}))
    project.release(closed({"a": TEXT, "b": TITLED, "at": PLACE}))
    return project


@pytest.mark.parametrize(("edits", "options"), EDITS.values(), ids=EDITS)
def test_one_command_does_what_the_two_do(released, tmp_path_factory, edits, options):
    for name, schema in edits.items():
        released.write(f"schema/{name}", schema)
    twin = Project(shutil.copytree(released.root, tmp_path_factory.mktemp("twin") / "project"))
    expected = twin.run("accept", *options).output + twin.run("generate").output
    result = released.run("accept", "--generate", *options)
    assert (result.exit_code, result.output) == (0, expected)
    assert released.files() == twin.files()


def test_an_emitter_sees_the_new_baselines(released):
    released.write("baseline_digests.py", EMITTER)
    released.write("pyproject.toml", '[tool.jobshape]\nemitters = ["baseline_digests:digests"]')
    released.write("schema/other.json", closed({"a": TEXT}))
    assert released.run("accept", "--generate").exit_code == 0
    assert released.run("check").exit_code == 0


def test_nothing_is_generated_if_the_change_is_refused(released):
    released.write("schema/job.json", closed({"c": TEXT}, "c"))
    before = released.files()
    assert (released.run("accept", "--generate").exit_code, released.files()) == (1, before)
