"""`diff`, `accept` and `check` hold each schema to what was accepted."""

import json
import re

import pytest
from jobshape_gen.baselines import describing, files
from jsonschema_rs import is_valid
from markdown_it import MarkdownIt
from support.compilers import mypy, ruff
from support.projects import DRAFT_4, closed

TEXT = {"type": "string"}
FIRST = closed({"user": TEXT}, "user", examples=[{"user": "a"}, {"user": ""}])
WIDER = closed({"user": TEXT, "note": TEXT}, "user")
RENAMED = closed({"user_id": {**TEXT, "minLength": 1}}, "user_id")
BASELINE = "schema/baseline/job.v1.json"


def change(project, schema, **options):
    project.generate(job={**schema, "x-job": options})


def digests(project, name=BASELINE):
    return json.loads(project.read(name))["x-baseline"]["digests"]


def refusal(project, *arguments):
    before, result = project.files("schema"), project.run(*arguments)
    assert (result.exit_code, project.files("schema")) == (1, before), result.output
    return result.output


def test_a_job_with_no_baseline_passes_with_a_hint(project):
    change(project, FIRST)
    result = project.run("check")
    assert (result.exit_code, "run `jobshape accept`" in result.stderr) == (0, True)
    assert project.run("diff").stdout == "job: new, at version 1\n"
    assert not (project.root / "schema/baseline").exists()


def test_a_safe_change_fails_the_check_until_it_is_accepted(project):
    project.release(FIRST)
    first = digests(project)
    change(project, WIDER)
    assert "differs from its baseline" in refusal(project, "check")
    diff = project.run("diff")
    assert (diff.exit_code, diff.stdout.split("\n")[0]) == (0, "job: compatible (version 1)")
    assert "jobshape migrate" in diff.stdout

    assert project.run("accept").stdout == f"updated {BASELINE}\n"
    assert project.run("check").exit_code == 0  # With no need to generate again.
    assert digests(project)[:-1] == first
    assert project.module("jobs").job.digests == tuple(digests(project))


def test_prose_makes_no_new_revision_but_a_property_of_that_name_does(project):
    project.release(FIRST)
    project.release({**FIRST, "description": "New.", "title": "T", "examples": [], "x-own": 1})
    assert len(digests(project)) == 1
    project.release(closed({"user": TEXT, "description": TEXT}, "user"))
    assert len(digests(project)) == 2


def test_a_digest_never_changes(project):
    schema = closed(
        {"to": {"type": "array", "items": TEXT}, "n": {"type": "number", "default": 0.5}}, "to"
    )
    assert project.release(schema, targets="to", index=[["n"]]).digests == ("13b4d4f153291103",)


def test_the_code_of_older_versions_is_clean_and_typed(project):
    for version in (2, 10):
        project.release(FIRST, version=version)
    assert [each.version for each in project.release(RENAMED, version=11).older] == [2, 10]
    assert ruff(project.root, "generated") + mypy(project.root, "generated") == ""


def test_a_baseline_is_self_contained(project):
    shared = project.write("schema/shared/n.json", {"type": "integer"})
    project.release({"$schema": DRAFT_4, **closed({"n": {"$ref": "shared/n.json"}})})
    shared.unlink()
    [old] = project.release(FIRST, version=2).older
    assert old.model.model_validate({"n": 1}).n == 1
    with pytest.raises(ValueError, match="integer"):
        old.model.model_validate_json('{"n": 1.0}')
    assert project.run("diff", BASELINE, BASELINE).exit_code == 0


@pytest.mark.parametrize(
    ("schema", "why"),
    [
        (RENAMED, 'it would refuse the stored input {"user": '),
        (closed({"user": {"type": ["string", "integer"]}}, "user"), "from text to json"),
    ],
)
def test_a_change_that_needs_a_version_is_refused_until_it_has_one(project, schema, why):
    project.release(FIRST)
    project.write("schema/job.json", schema)
    assert why in project.generate().stderr
    for command in ("accept", "check"):
        assert why in refusal(project, command)
        assert "set x-job.version to 2" in refusal(project, command)
    assert "set x-job.version to 2" in refusal(project, "diff")

    change(project, schema, version=2)
    assert project.run("diff").exit_code == 0
    assert "version 2 of job has no baseline" in refusal(project, "check")
    assert project.run("accept").stdout == "created schema/baseline/job.v2.json\n"
    assert project.run("check").exit_code == 0


def test_rewrite_replaces_a_version_that_was_never_deployed(project):
    project.release(FIRST)
    project.release(WIDER, version=2)
    change(project, RENAMED)
    for command in ("check", "accept"):
        assert "went down from 2 to 1" in refusal(project, command)
    first = digests(project)
    assert project.run("accept", "--rewrite").exit_code == 0
    assert list(project.files("schema/baseline")) == [BASELINE]
    assert set(digests(project)).isdisjoint(first)
    assert project.run("check").exit_code == 0


def test_a_removed_job_fails_until_its_baseline_goes_too(project):
    project.release(FIRST)
    (project.root / "schema/job.json").unlink()
    project.generate(other=FIRST)
    for command in (["check"], ["accept"], ["accept", "--rewrite"]):
        assert "the job job was removed" in refusal(project, *command)
    assert "job: removed" in project.run("diff").stdout
    (project.root / BASELINE).unlink()
    assert project.run("check").exit_code == 0


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text.replace('"string"', '"integer"'), "edited or merged by hand"),
        (lambda text: text.replace('"properties"', '"allOf"'), "edited or merged by hand"),
        (lambda text: "[]", "edited or merged by hand"),
        (lambda text: f"<<<<<<< HEAD\n{text}", "merge conflict"),
        (lambda text: text.replace('"format": 1', '"format": 4'), "format 4; upgrade jobshape"),
    ],
)
def test_a_spoiled_baseline_is_refused_with_its_cause(project, edit, message):
    project.release(FIRST)
    project.write(BASELINE, edit(project.read(BASELINE)))
    assert message in refusal(project, "accept", "--rewrite")


def test_a_baseline_may_be_reformatted(project):
    project.release(FIRST)
    text = json.dumps(json.loads(project.read(BASELINE)), indent="\t", sort_keys=True)
    project.write(BASELINE, text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert project.run("check").exit_code == 0


def test_two_pull_requests_cannot_both_claim_a_version(project):
    project.release(FIRST)
    project.commit("base")
    project.release(RENAMED, version=2)
    project.commit("merged")
    assert project.run("check", "--against", "base").exit_code == 0
    project.git("checkout", "base")
    assert "whose baseline is missing here" in refusal(project, "check", "--against", "merged")

    project.release(closed({"login": TEXT}), version=2)
    assert project.run("check").exit_code == 0
    assert "merged has accepted another version 2" in refusal(
        project, "check", "--against", "merged"
    )
    assert "set x-job.version to 3" in refusal(project, "diff", "--against", "merged")


def test_a_branch_may_add_revisions_and_retire_versions_but_not_forge_one(project):
    project.release(RENAMED)
    project.release(FIRST, version=2)
    project.commit("base")
    (project.root / BASELINE).unlink()
    project.release(WIDER, version=2)
    assert project.run("check", "--against", "base").exit_code == 0

    name = "schema/baseline/job.v2.json"
    listed = digests(project, name)
    change(project, RENAMED, version=2)
    project.run("accept", "--rewrite")
    project.write(name, project.read(name).replace('"digests": [', f'"digests": ["{listed[0]}",'))
    project.generate()
    assert "does not build on" in refusal(project, "check", "--against", "base")


def test_a_reference_is_read_from_a_subfolder_with_the_files_that_it_names(project):
    project.write("common/user.json", TEXT)
    project.write("svc/schema/job.json", closed({"user": {"$ref": "../../common/user.json"}}))
    project.commit("base")
    project.write("common/user.json", {**TEXT, "minLength": 1})
    project.root /= "svc"
    assert '{"user": ""}' in refusal(project, "diff", "--against", "base")
    assert "no such reference" in refusal(project, "diff", "--against", "--all")


APP = """
from jobshape import App
from acme.jobs import job
app = App("memory://")
"""
STEP = "app.upgrade(job, from_version=1)(lambda data: {'user_id': data['user'] %s})"


@pytest.mark.parametrize(
    ("schema", "step", "fault"),
    [
        (RENAMED, "", "no upgrade step from version 1, but version 2 does not declare user"),
        ({"type": "object"}, "", "does not declare user"),
        (closed({"user": {**TEXT, "maxLength": 5}}), "", 'but version 2 refuses {"user": "'),
        (RENAMED, STEP % "", "example 2 would be stranded"),
        (RENAMED, STEP % "or 'nobody'", None),
        (WIDER, "", None),
    ],
)
def test_the_apps_steps_are_checked(project, schema, step, fault):
    project.write("pyproject.toml", '[tool.jobshape]\nout = "acme"\napp = "tasks:app"')
    project.write("tasks.py", APP + step)
    for version, each in enumerate((FIRST, schema), 1):
        project.write("schema/job.json", {**each, "x-job": {"version": version}})
        assert [project.run(command).exit_code for command in ("generate", "accept")] == [0, 0]
    for arguments in (["--app"], ["--app", "tasks:app"]):
        result = project.run("check", *arguments)
        assert (result.exit_code, (fault or "") in result.stderr) == (bool(fault), True)


def test_two_files_give_one_json_object_with_a_confirmed_witness(project):
    project.write("a.json", FIRST)
    project.write("b.yaml", RENAMED)
    result = project.run("diff", "a.json", "b.yaml", "--format", "json")
    found = json.loads(result.stdout)
    assert (result.exit_code, found["verdict"]) == (1, "breaking")
    assert [is_valid(each, found["witness"]) for each in (FIRST, RENAMED)] == [True, False]
    assert {each["path"] for each in found["changes"]} == {"user", "user_id"}
    assert "No such file" in project.run("diff", "a.json", "c.json").stderr


def test_users_text_stays_text_in_a_comment(project):
    name, value = "a|b`c", "<img src=x> @team [x](y)\n```"
    project.release(closed({name: {"enum": [value, "ok"]}}))
    change(project, closed({name: {"enum": ["ok"]}}))
    html = (
        MarkdownIt("commonmark")
        .enable("table")
        .render(refusal(project, "diff", "--format", "markdown"))
    )
    assert "<td><code>" in html
    assert "a|b`c" in html.partition("</td>")[0]
    outside = re.sub("<code.*?</code>", "", html, flags=re.DOTALL)
    assert [each for each in ("img", "@team", "<a ", "```") if each in outside] == []


def test_a_comment_lists_only_the_jobs_that_changed(project):
    project.generate(same=FIRST, bumped=FIRST)
    project.release(FIRST)
    assert project.run("diff", "--format", "markdown").stdout == "No job has changed.\n"
    project.generate(job=WIDER, added=FIRST, bumped={**FIRST, "x-job": {"version": 2}})
    comment = project.run("diff", "--format", "markdown").stdout
    assert re.findall(r"### `(\w+)`", comment) == ["added", "bumped", "job"]


def test_a_secrets_default_is_not_printed(project):
    secret = {**TEXT, "writeOnly": True}
    project.release(closed({"a": {**secret, "default": "hunter1"}}))
    change(project, closed({name: {**secret, "default": "hunter2"} for name in "ab"}))
    printed = project.run("diff").stdout
    assert ("default" in printed, "hunter" in printed) == (True, False)


def test_a_job_that_equals_its_baseline_is_described_once(project, monkeypatch):
    project.write("schema/other.json", closed({"a": {}}))
    project.release(closed({"a": {}, "b": {}}))
    described, real = [], describing.describe
    for module in (describing, files):
        monkeypatch.setattr(
            module, "describe", lambda s, *a, **k: described.append(s.name) or real(s, *a, **k)
        )
    assert project.run("check").exit_code == 0
    assert sorted(described) == ["job", "other"]
    project.write("schema/job.json", closed({"b": {}, "a": {}}, required=["a"]))
    assert "needs a new version" in project.run("check").output
