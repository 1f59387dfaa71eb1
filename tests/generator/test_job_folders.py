"""The `jobs` setting, which names the files that are jobs."""

import json
import re

import pytest
from jobshape_gen.testing import Generated
from support.projects import closed

TEXT = closed({"text": {"type": "string"}})
MARKED = {"x-job": {"version": 1}, **TEXT}


def set_jobs(project, *patterns):
    project.write("pyproject.toml", f"[tool.jobshape]\njobs = {json.dumps(patterns)}\n")


@pytest.mark.parametrize(
    ("patterns", "names"),
    [
        (["*"], ["top"]),
        (["*", "billing/*"], ["charge", "top"]),
        (["billing/**"], ["charge", "vat"]),
        (["**/*.job.yaml"], ["vat"]),
        (["*/*", "./billing/charge.json"], ["charge"]),
        (["**"], ["charge", "top", "vat"]),
    ],
)
def test_the_patterns_choose_the_jobs(project, patterns, names):
    for path in ("top.json", "billing/charge.json", "billing/eu/vat.job.yaml", ".old/gone.json"):
        project.write(f"schema/{path}", TEXT)
    project.write("schema/billing/README.md", "")
    set_jobs(project, *patterns)
    for command in ("accept", "generate", "check"):  # The baselines must not become jobs.
        result = project.run(command)
        assert (result.exit_code, result.stderr) == (0, "")
    generated = Generated(project.root)
    assert generated.job_names == names
    assert generated.stale_diff() == ""
    assert project.run("validate", names[0], "-", stdin='{"text": 1}').stderr.endswith("invalid.\n")


def test_moving_a_job_to_a_folder_changes_nothing(project):
    project.write("schema/shared/id.json", {"$id": "https://example.com/id", "type": "string"})
    by_id = {"$ref": "https://example.com/id"}
    project.generate(a=closed({"x": {"$ref": "shared/id.json"}, "y": by_id}), b=TEXT)
    project.run("accept")
    project.commit("flat")
    (project.root / "schema/a.json").unlink()
    project.write("schema/z/a.json", closed({"x": {"$ref": "../shared/id.json"}, "y": by_id}))
    set_jobs(project, "*", "z/*")
    assert project.run("check", "--against", "flat").output == "2 jobs: up to date.\n"


def test_a_git_reference_is_read_with_its_own_patterns(project):
    project.write("schema/billing/charge.json", TEXT)
    set_jobs(project, "billing/*")
    project.commit("before")
    (project.root / "schema/billing").rename(project.root / "schema/money")
    project.write("schema/money/charge.json", closed({"text": {"type": "integer"}}))
    set_jobs(project, "money/*")
    assert project.run("diff", "--against", "before").stdout.startswith("charge: breaking")


def test_an_unstaged_job_in_a_folder_fails_the_commit_check(project):
    project.write("schema/billing/charge.json", TEXT)
    set_jobs(project, "billing/*")
    project.run("accept")
    project.generate()
    project.git("init")
    project.git("add", "generated", "schema/baseline", "pyproject.toml")
    assert "billing/charge.json:1:1: this is not staged" in project.run("check", "--staged").stderr


def test_one_name_in_two_folders_is_an_error(project):
    project.write("schema/a/send.json", TEXT)
    project.write("schema/b/send.json", TEXT)
    set_jobs(project, "*/*")
    assert "schema/a/send.json are two jobs with one name" in project.run("generate").stderr


@pytest.mark.parametrize("path", ["billing/charge.json", "shared/charge.json", "[eu]/charge.json"])
def test_an_overlooked_job_is_reported_with_a_setting_that_works(project, path):
    project.write(f"schema/{path}", MARKED)
    project.write("schema/shared/base.json", MARKED)
    project.write("schema/notes/broken.yaml", "x-job: [")
    [warning] = project.generate(top={"$ref": "shared/base.json"}).stderr.splitlines()
    assert warning.startswith(f"schema/{path}:2:")
    assert "has x-job, but is not a job" in project.run("validate", "charge", "-").stderr

    setting = re.search(r"set (jobs = .*) in \[tool", warning)[1]
    project.write("pyproject.toml", f"[tool.jobshape]\n{setting}\n")
    assert project.generate().stderr == ""
    assert Generated(project.root).job_names == ["charge", "top", "_shared"]


def test_a_project_with_only_overlooked_jobs_is_told_of_them(project):
    project.write("schema/billing/charge.json", MARKED)
    assert 'set jobs = ["*", "billing/*"]' in project.run("generate").stderr


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ('"*"', "2:1: jobs should be a list of patterns"),
        ("[]", "2:1: jobs should be a list of patterns"),
        ("[1]", "2:1: jobs should be a list of patterns"),
        ('["*",\n  "../x/*"]', '3:3: the pattern "../x/*" is not inside the schema folder'),
        ('["/x/*"]', '2:9: the pattern "/x/*" is not inside the schema folder'),
        ('[""]', '2:9: the pattern "" is not inside the schema folder'),
        ('["**.json"]', '2:9: the pattern "**.json" has ** inside a name'),
        ('["!shared"]', '2:9: the pattern "!shared" cannot exclude files'),
        (r"['billing\*']", r'2:9: the pattern "billing\\*" has a backslash'),
        ('["*", "biling/*"]', '2:14: the pattern "biling/*" matches no schema in schema; did you'),
        ('["billing"]', '2:9: the pattern "billing" matches no schema in schema; did you mean "b'),
        pytest.param(f'["{"x" * 300}/*"]', "2:9: the ", id="long"),
        ('["*", "baseline/*"]', '2:14: the pattern "baseline/*" matches no schema'),
    ],
)
def test_a_bad_pattern_is_a_located_error(project, value, message):
    project.write("schema/top.json", TEXT)
    project.write("schema/billing/charge.json", TEXT)
    project.write("pyproject.toml", f"[tool.jobshape]\njobs = {value}\n")
    result = project.run("generate")
    assert result.exit_code == 1
    assert result.stderr.startswith(f"pyproject.toml:{message}")


@pytest.mark.parametrize(
    ("patterns", "path"),
    [
        (["billing/*"], "billing/{}.schema.json"),
        (["billing/**", "*"], "{}.schema.json"),
        (["*/*", "jobs/**/*.job.yaml"], "jobs/{}.job.yaml"),
    ],
)
def test_init_and_import_write_files_that_are_jobs(project, patterns, path):
    set_jobs(project, *patterns)
    project.write("inputs.jsonl", '{"a": 1}\n')
    assert f"created schema/{path.format('send_email')}" in project.run("init").stdout
    importing = ("import", "--samples", "inputs.jsonl", "--name", "count")
    assert f"created schema/{path.format('count')}" in project.run(*importing).stdout
    assert Generated(project.root).job_names == ["count", "send_email"]
    assert 'the job "count" exists' in project.run(*importing).stderr


def test_import_writes_nothing_where_no_pattern_has_room(project):
    set_jobs(project, "charge.json")
    project.write("inputs.jsonl", '{"a": 1}\n')
    result = project.run("import", "--samples", "inputs.jsonl", "--name", "count")
    assert result.stderr.startswith("pyproject.toml:2:1: no pattern in jobs would match")
    assert not project.files("schema")
