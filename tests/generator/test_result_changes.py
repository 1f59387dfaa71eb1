"""Results and concurrency limits are gated by the baseline, and stay out of the digests."""

import json

import pytest
from support.projects import closed

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
INPUT = closed(
    {
        "document_id": TEXT,
        "locales": {"type": "array", "items": TEXT},
        "login": closed({"token": TEXT | {"writeOnly": True}}),
    },
    "locales",
)
LIMIT = {"by": ["document_id"], "limit": 1}
BASELINE = "schema/baseline/job.v1.json"


def change(project, schema=INPUT, **options):
    project.write("schema/job.json", {**schema, "x-job": options})
    project.generate()
    return json.loads(project.run("diff", "--format", "json").stdout)["jobs"][0]


def test_safe_changes_must_be_accepted_and_change_no_digest(project):
    digests = project.release(INPUT).digests
    assert json.loads(project.read(BASELINE))["x-baseline"]["format"] == 1
    for options, path in [
        ({"result": closed({"n": NUMBER})}, "x-job.result"),
        ({"result": closed({"n": NUMBER, "m": TEXT})}, "x-job.result.m"),
        ({}, "x-job.result"),
        ({"concurrency": LIMIT}, "x-job.concurrency"),
        ({"concurrency": {"by": [], "limit": 5}}, "x-job.concurrency"),
    ]:
        diff = change(project, **options)
        assert (diff["verdict"], diff["needs_version"]) == ("compatible", False)
        assert diff["changes"][0]["path"] == path
        how = "safely" if options else "in a way that breaks older readers"
        assert f"differs from its baseline, {how}" in project.run("check").output
        job = project.release(INPUT, **options)
        assert (job.digests, project.run("check").exit_code) == (digests, 0)
    assert diff["changes"][0]["affects"] == ["behaviour"]
    assert (job.concurrency.by, job.concurrency.limit) == ((), 5)


def test_a_change_that_rejects_a_stored_result_needs_a_new_version(project):
    project.release(INPUT, result={"type": ["integer", "null"]})
    diff = change(project, result=NUMBER)
    assert (diff["verdict"], diff["subject"], diff["witness"]) == ("breaking", "result", None)
    assert diff["lacks_version"]
    text = project.run("diff").output
    assert "x-job.result: no longer allows null [stored results; needs a new version]" in text
    assert "This result was valid, and would be refused:\n    null\n" in text
    assert "```json\nnull\n```" in project.run("diff", "--format", "markdown").output
    for command in ("check", "accept"):
        outcome = project.run(command)
        assert (outcome.exit_code, "refuse the stored result null" in outcome.output) == (1, True)

    job = project.release(INPUT, version=2, result=NUMBER)
    assert [each.result.schema["type"] for each in job.versions] == [["integer", "null"], "integer"]
    assert {"JobResult", "JobResultV1"} < set(
        json.loads(project.read("generated/openapi.json"))["components"]["schemas"]
    )
    project.write("tasks.py", "import jobshape\napp = jobshape.App('sqlite:///jobs.db')")
    assert project.run("check", "--app", "tasks:app").exit_code == 0


def test_removing_a_result_that_has_secrets_needs_a_new_version(project):
    project.release(INPUT, result=closed({"key": TEXT | {"writeOnly": True}}))
    assert change(project)["lacks_version"]
    assert "writeOnly values would be shown" in project.run("accept").output


def test_a_secret_of_a_later_version_is_hidden_in_older_results(project):
    project.release(INPUT, result=closed({"key": TEXT}))
    job = project.release(INPUT, version=2, result=closed({"key": TEXT | {"writeOnly": True}}))
    assert "hunter2" not in repr(job.older[0].result.read({"key": "hunter2"}))


def test_a_result_that_another_branch_accepted_must_be_built_on(project):
    project.release(INPUT, result=TEXT)
    project.commit("theirs")
    change(project, result=NUMBER)
    assert project.run("accept", "--rewrite").exit_code == 0
    assert project.run("check").exit_code == 0
    assert "does not build on" in project.run("check", "--against", "theirs").output


@pytest.mark.parametrize("edited", [{}, {"result": True}, {"result": NUMBER}])
def test_a_result_that_was_edited_in_the_baseline_is_noticed(project, edited):
    project.release(INPUT, result=TEXT)
    project.write(BASELINE, json.loads(project.read(BASELINE)) | {"x-job": edited})
    assert "edited or merged by hand" in project.run("check").output


def test_a_witness_does_not_show_a_secret_from_the_examples(project):
    token = TEXT | {"writeOnly": True, "pattern": "^(?=.*2)(hunter)\\d$", "examples": ["hunter2"]}
    old = closed({"token": token, "n": NUMBER}, "token", examples=[{"token": "hunter2"}])
    project.release(old)
    diff = change(project, old | {"required": ["token", "n"]})
    assert diff["witness"] == {"token": "<redacted>"}
    assert "hunter2" not in project.run("check").output


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        (LIMIT | {"by": ["document"]}, 'did you mean "document_id"?'),
        (LIMIT | {"by": ["locales"]}, "which lists the targets"),
        (LIMIT | {"by": ["login"]}, "is or holds a writeOnly value"),
        (LIMIT | {"by": "document_id"}, "x-job.concurrency is not valid"),
        (LIMIT | {"limit": 0}, "x-job.concurrency is not valid"),
        ({"by": []}, 'it needs "limit"'),
        (LIMIT | {"max": 1}, 'it has no "max"'),
    ],
)
def test_an_unsuitable_limit_is_an_error(project, limit, message):
    options = {"targets": "locales", "concurrency": limit}
    project.write("schema/job.json", {**INPUT, "x-job": options})
    outcome = project.run("generate")
    assert (outcome.exit_code, message in outcome.output) == (1, True), outcome.output


@pytest.mark.parametrize("text", ["Here it is:\n```json\n{}\n```\n", "{}\n```\n"])
def test_json_in_a_markdown_fence_is_told_so(project, text):
    project.write("schema/job.json", text)
    assert "Markdown code fence" in project.run("generate").output
