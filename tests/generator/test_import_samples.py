"""`jobshape import --samples FILE --name JOB`"""

import json

import pytest
from support.projects import closed

TEXT, INTEGER = {"type": "string"}, {"type": "integer"}


def infer(project, samples):
    project.write("in.json", samples)
    result = project.run("import", "--samples", "in.json", "--name", "job")
    assert result.exit_code == 0, result.output
    validated = project.run("validate", "job", "in.json")
    assert validated.exit_code == 0, validated.output
    schema = json.loads(project.read("schema/job.schema.json"))
    del schema["$schema"], schema["x-job"]
    return schema, result.output


def test_every_object_is_closed_and_only_keys_in_every_sample_are_required(project):
    samples = [
        {"id": 1, "to": [{"name": "Ada", "sha256": "x"}], "note": None},
        {"id": 2, "to": [{"name": "Bo"}], "note": "hi", "First name": "Cy"},
    ]
    person = closed({"name": TEXT, "sha256": TEXT}, "name")
    properties = {
        "id": INTEGER,
        "to": {"type": "array", "items": person},
        "note": {"type": ["null", "string"]},
        "First name": TEXT,
    }
    assert infer(project, samples)[0] == closed(properties, "id", "note", "to")


@pytest.mark.parametrize(
    "keys",
    [
        [["ada@example.com"]],
        [["1042"], ["1042"]],
        [["123e4567-e89b-42d3-a456-426614174000"]],
        [["cus_Nf3k29Lq"]],
        [["SKU-1001", "total"]],
        [["2031-01-01"]],
        [["db.example.com"]],
        [["Ada Lovelace"]],
        [["user_1", "user_2"]],
        [["alice", "bobby"], ["carol"], ["alice", "david"]],
    ],
)
def test_keys_that_are_data_become_a_map_and_are_not_copied(project, keys):
    samples = [{"by": [{key: {"n": 1} for key in each}]} for each in keys]
    schema, output = infer(project, samples)
    by = {"type": "object", "additionalProperties": closed({"n": INTEGER}, "n")}
    assert schema == closed({"by": {"type": "array", "items": by}}, "by")
    assert "by[]: has keys that look like data" in output


def test_a_key_that_is_also_a_value_is_data(project):
    schema, _ = infer(project, [{"owner": "alice", "scores": {"alice": 1}}])
    assert "alice" not in json.dumps(schema)


def test_data_keys_at_the_top_are_left_out_too(project):
    schema, output = infer(project, [{"kind": "a", "ada@example.com": 1}])
    assert schema == closed({"kind": TEXT}, "kind", additionalProperties=INTEGER)
    assert "ada@" not in output


def test_a_field_that_the_samples_say_nothing_about_is_pointed_out(project):
    _, output = infer(project, [{"a": None, "b": [], "c": {}, "d": 0, "e": [{"f": 1}, None]}])
    assert [line.split(":")[0] for line in output.splitlines()[3:]] == ["  a", "  b", "  c"]


def test_a_sample_that_is_not_an_object_is_located_and_nothing_is_written(project):
    project.write("in.jsonl", '{"a": 1}\n["hunter2"]\n')
    result = project.run("import", "--samples", "in.jsonl", "--name", "job")
    assert result.output.startswith("in.jsonl:2:1: an input should be an object")
    assert (result.exit_code, project.files("schema")) == (1, {})


@pytest.mark.parametrize("arguments", [[], ["--samples", "x"], ["a:b", "--samples", "x"]])
def test_samples_need_a_name_and_no_code(project, arguments):
    assert project.run("import", *arguments).exit_code == 2
