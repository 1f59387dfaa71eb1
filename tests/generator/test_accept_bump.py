"""`accept --bump` raises the versions that need it, and changes nothing else in a file."""

import codecs
import json
import subprocess

import pytest
from support.projects import closed

TEXT = {"type": "string"}
BODY = "type: object\nproperties:\n  a: {maxLength: LIMIT}  # Größe 1\n"
JSON_BODY = '"type": "object", "properties": {"a": {"maxLength": LIMIT}}'
# In each layout, «old|new» marks what the command changes.
YAML_LAYOUTS = [
    f"# version: 1\nx-job:\n  version: «1|2»   # version: 1\n\n{BODY}",
    f"{BODY}x-job: {{ coalesce: live,  'version' : «9|10» }}",
    f"x-job:\n  version:  # Was 1 in 2026.\n    «1|2»\n{BODY}",
    f"x-job:\n  version: !!int «1|2»\n{BODY}",
    f"x-own: &one 1\nx-job:\n  version: «*one|2»\n{BODY}",
    f"x-own: &base {{version: 1}}\nx-job: «*base|{{<<: *base, version: 2}}»\n{BODY}",
    f"x-own: &b {{version: 1}}\nx-job:\n  <<: *b\n«|  version: 2\n»  coalesce: live\n{BODY}",
    f"x-own: &b {{version: 1}}\nx-job:\n  <<: «*b|{{<<: *b, version: 2}}»\n{BODY}",
    f"x-job:\n«|    version: 2\n»    coalesce: live\n{BODY}",
    f"x-job: {{«|version: 2, »coalesce: live}}\n{BODY}",
    f"x-job: {{«|version: 2»}}\n{BODY}",
    f"%YAML 1.2\n---\n# The title.\ntitle: T\n«|x-job: {{version: 2}}\n»{BODY}...\n",
    f"description: |\n  x-job:\n    version: 1\nx-job:\n  version: «1|2»\n{BODY}",
    "x-job:\n«|\tversion: 2\n»\tcoalesce: live\n" + BODY.replace("\n  ", "\n\t"),
    f"{{\n«|  x-job: {{version: 2}},\n»  {JSON_BODY}\n}}",
]
JSON_LAYOUTS = [
    f'{{"title":"😀 1",{JSON_BODY},"x-job":{{"version":«1|2»}}}}',
    f'{{\n\t"x-job": {{\n\t\t"version" :\n«1.0|2»\n\t}},\n\t{JSON_BODY}\n}}\n',
    f'{{"x-job": {{\n«|    "version": 2,\n»    "coalesce": "live"}}, {JSON_BODY}}}',
    f'{{"x-job": {{«|"version": 2» }}, {JSON_BODY}}}',
    f'{{\n  "$comment": "c",\n«|  "x-job": {{"version": 2}},\n»  {JSON_BODY}\n}}\n',
    f'{{«|"x-job": {{"version": 2}}, »{JSON_BODY}}}',
]


def side(layout, index, limit):
    start, rest = layout.split("«")
    choices, end = rest.split("»")
    return (start + choices.split("|")[index] + end).replace("LIMIT", str(limit))


def assert_bumps(project, name, layout, encode=str.encode):
    project.write(name, encode(side(layout, 0, 9)))
    assert project.run("accept").exit_code == 0
    path = project.write(name, encode(side(layout, 0, 5)))
    result = project.run("accept", "--bump")
    assert result.exit_code == 0, result.output
    assert path.read_bytes() == encode(side(layout, 1, 5))
    assert len(project.files("schema")) == 3
    assert project.run("accept").stdout == "The baselines are already up to date.\n"


def break_jobs(project, *names):
    project.generate(**{name: closed({"a": TEXT}) for name in names})
    assert project.run("accept").exit_code == 0
    for name in names:
        project.write(f"schema/{name}.json", closed({"a": TEXT}, "a"))


def refusal(project):
    before, result = project.files("schema"), project.run("accept", "--bump")
    assert (result.exit_code, project.files("schema")) == (1, before), result.output
    return result.output


@pytest.mark.parametrize("layout", YAML_LAYOUTS)
def test_only_the_version_changes_in_yaml(project, layout):
    assert_bumps(project, "schema/job.yaml", layout)


@pytest.mark.parametrize("layout", JSON_LAYOUTS)
def test_only_the_version_changes_in_json(project, layout):
    assert_bumps(project, "schema/job.json", layout)


@pytest.mark.parametrize(
    ("mark", "encoding", "line_end"),
    [
        (codecs.BOM_UTF8, "utf-8", "\r\n"),
        (b"", "utf-8", "\r"),
        (codecs.BOM_UTF16_LE, "utf-16-le", "\r\n"),
        (codecs.BOM_UTF16_BE, "utf-16-be", "\n"),
        (b"", "utf-16-be", "\n"),
        (codecs.BOM_UTF32_BE, "utf-32-be", "\n"),
    ],
)
def test_the_encoding_and_line_endings_are_kept(project, mark, encoding, line_end):
    def encode(text):
        return mark + text.replace("\n", line_end).encode(encoding)

    assert_bumps(project, "schema/job.yml", f"# é\n\n{YAML_LAYOUTS[8]}", encode)


def test_only_the_jobs_that_need_a_version_get_one(project):
    break_jobs(project, "one", "two", "safe")
    safe = project.write("schema/safe.json", closed({"a": TEXT, "b": TEXT})).read_bytes()
    assert project.run("accept", "--bump").stdout.splitlines() == [
        "raised one to version 2",
        "raised two to version 2",
        "created schema/baseline/one.v2.json",
        "updated schema/baseline/safe.v1.json",
        "created schema/baseline/two.v2.json",
    ]
    assert project.files()["schema/safe.json"] == safe
    assert project.run("accept", "--bump").stdout == "The baselines are already up to date.\n"


def test_a_version_that_went_down_becomes_the_next_free_one(project):
    project.release(closed({"a": TEXT}), version=1)
    project.release(closed({"b": TEXT}), version=2)
    project.write("schema/job.json", closed({"a": TEXT}))
    assert "raised job to version 3" in project.run("accept", "--bump").stdout


def test_a_link_and_the_permissions_are_kept(project):
    break_jobs(project, "job")
    link = project.root / "schema/job.json"
    real = link.rename(project.root / "real.json")
    link.symlink_to(real)
    real.chmod(0o640)
    assert project.run("accept", "--bump").exit_code == 0
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o640)
    assert json.loads(real.read_text())["x-job"] == {"version": 2}


def test_no_version_is_raised_if_the_baselines_are_refused(project):
    break_jobs(project, "one", "gone")
    (project.root / "schema/gone.json").unlink()
    assert "the job gone was removed" in refusal(project)


def test_no_version_is_raised_if_one_would_change_an_alias(project):
    break_jobs(project, "one", "two")
    (project.root / "schema/two.json").unlink()
    project.write("schema/two.yaml", "x-job:\n  version: &v 1\ntype: object\nminProperties: *v\n")
    assert "schema/two.yaml:2:3: this version cannot be raised" in refusal(project)


def test_bump_and_rewrite_exclude_each_other(project):
    assert project.run("accept", "--bump", "--rewrite").exit_code == 2


@pytest.mark.parametrize(("given", "bumps"), [("BUMP=1", True), ("BUMP=0", False), ("A=1", False)])
def test_the_make_target_offers_it(project, given, bumps):
    project.run("init")
    plan = subprocess.check_output(["make", "-n", "accept", given], cwd=project.root, text=True)
    assert ("jobshape accept --generate --bump\n" in plan) == bumps
