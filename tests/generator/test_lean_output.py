"""Generated files do not repeat themselves, and git can merge changes to different jobs."""

import json
import subprocess
from itertools import combinations

import pytest
from jobshape_gen.emit.json_text import JsonFormatter
from jobshape_gen.project import load_project, render
from jobshape_gen.settings import Settings
from support.projects import Project, closed

from benchmarks.shop import write_shop

TEXT = {"type": "string"}
MONEY = closed({"cents": {"type": "integer"}, "currency": {"enum": ["EUR", "USD"]}})


@pytest.mark.slow
def test_a_job_of_ten_fields_adds_at_most_twelve_times_the_lines_of_its_plain_models(tmp_path):
    def lines(jobs):
        files = render(load_project(Settings(write_shop(tmp_path / str(jobs), jobs))))
        return sum(text.count("\n") for text in files.values())

    plain_models = 35  # What datamodel-code-generator writes for each of these jobs.
    assert (lines(30) - lines(20)) / 10 <= 12 * plain_models


def test_a_job_imports_the_shared_definitions_and_its_schema_is_still_whole(project):
    project.write("schema/shared/money.json", MONEY)
    fields = {"price": {"$ref": "shared/money.json"}, "note": {"$ref": "#/$defs/Note"}}
    project.generate(job=closed(fields) | {"$defs": {"Note": {"enum": ["gift"]}}})
    for name in ("schema.py", "types.ts"):
        text = project.read(f"generated/job/{name}")
        assert "gift" in text
        assert "cents" not in text
    [job] = load_project(Settings(project.root)).jobs
    document = project.storage("job").model.__schema__.schema.document
    assert json.dumps(document) == json.dumps(job.input.document)


def test_an_older_version_keeps_its_own_copy_of_a_definition_that_has_changed(project):
    job = closed({"flag": {"$ref": "shared/flag.json"}})
    project.write("schema/shared/flag.json", {"const": 1})
    project.release(job)
    project.write("schema/shared/flag.json", {"const": True})  # In Python, True equals 1.
    project.generate(job=job | {"x-job": {"version": 2}})
    assert '"const": 1' in project.read("generated/job/v1/schema.py")
    assert '"const"' not in project.read("generated/job/schema.py")


@pytest.mark.parametrize("width", [1, 30, 200])
def test_formatted_json_has_the_same_value_at_any_width(width):
    value = {
        "": [[], {}, [1, [2.5, None]], {"$ref": "a"}, {"$ref": {"schema": {}}}],
        'a "key"\n': {"first": {"x": [True] * 9}, "schema": {"schema": {"é": "text, " * 9}}},
    }
    text = JsonFormatter(width, open_depth=1, joined={"schema"})(value)
    assert json.dumps(json.loads(text)) == json.dumps(value)


BEFORE = {"b": closed({"x": TEXT}), "c": {"type": "object"}, "d": closed({"x": TEXT})}
EDITS = {
    "gains fields": lambda job: closed({"a": TEXT, **job.get("properties", {}), "z": TEXT}),
    "loses its fields": lambda job: closed({}),
    "gains a version and a result": lambda job: job | {"x-job": {"version": 2, "result": TEXT}},
}


@pytest.mark.slow
@pytest.mark.external
def test_git_merges_changes_to_different_jobs_into_what_generate_writes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("merges")

    def generated(*changes):
        project = Project(tmp_path_factory.mktemp("branch"))
        for name, schema in (BEFORE | dict(changes)).items():
            project.write(f"schema/{name}.json", schema)
        files = render(load_project(Settings(project.root)))
        return [text for path, text in files.items() if path.name in ("client.ts", "openapi.json")]

    def merged(*texts):
        for name, text in zip(("ours", "base", "theirs"), texts, strict=True):
            (folder / name).write_text(text)
        command = ["git", "merge-file", "--stdout", "ours", "base", "theirs"]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)

    edits = [(name, edit(job)) for name, job in BEFORE.items() for edit in EDITS.values()]
    new = [(name, closed({"y": TEXT})) for name in ("a", "bb", "cc", "e")]
    pairs = [(one, other) for one, other in combinations(edits, 2) if one[0] != other[0]]
    pairs += combinations(new, 2)
    # A new job's lines touch those of its neighbours in alphabetical order, which git refuses.
    neighbours = {"a": "b", "bb": "bc", "cc": "cd", "e": "d"}
    pairs += ((one, other) for one in new for other in edits if other[0] not in neighbours[one[0]])
    base, alone = generated(), {repr(each): generated(each) for each in edits + new}
    failed = []
    for one, other in pairs:
        versions = zip(alone[repr(one)], base, alone[repr(other)], strict=True)
        if [merged(*each).stdout for each in versions] != generated(one, other):
            failed.append((one, other))
    assert failed == []
