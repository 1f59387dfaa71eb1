"""A class keeps the name that it had when its schema was accepted."""

import json

import pytest
from support.projects import closed


def options(field):
    return closed({field: {"type": "string"}}, title="Options")


def class_names(project, *fields):
    project.generate()
    job = project.module("job.models").JobInput.model_validate({each: {} for each in fields})
    return [type(getattr(job, each)).__name__ for each in fields]


@pytest.mark.parametrize("version", [1, 2])
def test_a_new_property_with_the_same_title_does_not_take_the_name(project, version):
    project.release(closed({"retry": options("a")}))
    schema = closed(
        {"cache": options("b"), "retry": options("a")}, **{"x-job": {"version": version}}
    )
    project.write("schema/job.json", schema)
    assert class_names(project, "retry", "cache") == ["Options", "Cache"]
    assert project.run("accept").exit_code == 0
    assert project.run("check").exit_code == 0
    project.release(closed({"log": options("c"), **schema["properties"]}), version=version)
    assert class_names(project, "retry", "cache", "log") == ["Options", "Cache", "Log"]


def test_a_new_definition_from_another_file_does_not_take_the_name(project):
    for name in "ab":
        project.write(f"schema/{name}/address.json", closed({name: {}}))
    old = {"home": {"$ref": "a/address.json"}}
    project.release(closed(old))
    project.release(closed({"work": {"$ref": "b/address.json"}, **old}))
    assert class_names(project, "home", "work") == ["Address", "BAddress"]


def test_a_property_name_is_preferred_to_a_numbered_title(project):
    project.write("schema/job.json", closed({name: options(name) for name in ("a", "b", "cache")}))
    assert class_names(project, "a", "cache") == ["Options", "Cache"]


def test_changing_a_title_renames_its_class(project):
    project.release(closed({"retry": options("a")}))
    project.release(closed({"retry": options("a") | {"title": "Policy"}}))
    assert class_names(project, "retry") == ["Policy"]


@pytest.mark.parametrize("name", ["Options", "Model", "X(); import os", 1])
def test_a_baseline_with_an_unusable_name_is_refused(project, name):
    project.release(closed({each: options(each) for each in "abc"}))
    baseline = json.loads(project.read("schema/baseline/job.v1.json"))
    stamp = baseline["x-baseline"]
    stamp["names"] = dict.fromkeys(stamp["names"], name)
    project.write("schema/baseline/job.v1.json", baseline)
    result = project.run("generate")
    assert (result.exit_code, "copy from git" in result.output) == (1, True)
