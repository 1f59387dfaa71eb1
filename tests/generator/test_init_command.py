"""`jobshape init`, and the pull-request workflow that it sets up."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from jobshape_gen.testing import Generated
from support.projects import Project, closed

SCHEMA = "schema/send_email.schema.json"


def shell(project, *command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": project.root, "env": {**os.environ, "PATH": path}, "text": True}
    return subprocess.run(command, capture_output=True, check=False, **options)


@pytest.fixture
def fresh(tmp_path):
    project = Project(tmp_path)
    assert project.run("init").exit_code == 0
    assert "warning" not in project.generate().output
    return project


def test_the_first_snapshots_include_the_shared_types(project):
    project.write("schema/shared/money.json", closed({"amount": {"type": "integer"}}))
    project.write("schema/charge.json", closed({"price": {"$ref": "shared/money.json"}}))
    project.run("init")
    project.generate()
    assert "2 snapshots passed" in shell(project, "pytest").stdout


def test_a_changed_field_fails_the_tests_until_it_is_accepted(fresh):
    assert shell(fresh, "make", "check").returncode == shell(fresh, "pytest").returncode == 0
    fresh.write(SCHEMA, fresh.read(SCHEMA).replace("subject", "topic"))
    assert "Run `jobshape generate`" in shell(fresh, "pytest").stdout
    assert shell(fresh, "make", "generate").returncode == 0
    failed = shell(fresh, "pytest")
    assert (failed.returncode, "1 snapshot failed" in failed.stdout) == (1, True)

    theirs = fresh.write("tests/__snapshots__/test_other/test_theirs.txt", "kept")
    assert shell(fresh, "make", "accept").returncode == 0
    assert theirs.read_text() == "kept"
    theirs.unlink()
    assert shell(fresh, "pytest").returncode == 0


def test_the_snapshot_test_reports_a_changed_and_a_removed_job_under_xdist(fresh):
    fresh.write("schema/old.json", closed({}))
    assert shell(fresh, "make", "accept").returncode == 0
    (fresh.root / "schema" / "old.json").unlink()
    fresh.write(SCHEMA, fresh.read(SCHEMA).replace("subject", "topic"))
    fresh.generate()
    failed = shell(fresh, "pytest", "-n", "2")
    assert failed.returncode == 1
    assert "1 snapshot failed. 1 snapshot unused." in failed.stdout
    assert re.search(r"^E +\+ topic ", failed.stdout, re.MULTILINE), failed.stdout


@pytest.mark.parametrize(
    ("name", "schema"),
    [
        ("cc", {"type": "string"}),
        ("subject", {"type": "string", "format": "uri"}),
        ("subject", {"type": "integer"}),
        ("priority", {"enum": ["normal"], "default": "normal"}),
    ],
)
def test_one_changed_field_is_one_changed_line(fresh, name, schema):
    before = Generated(fresh.root).vocabulary("send_email").splitlines()
    document = json.loads(fresh.read(SCHEMA))
    document["properties"][name] = schema
    fresh.write(SCHEMA, document)
    fresh.generate()
    after = Generated(fresh.root).vocabulary("send_email").splitlines()
    assert [line.split()[0] for line in after if line not in before] == [name]


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("send_email/types.ts", "subject: string", "subject: number"),
        ("send_email/types.ts", "subject: string", "subject?: string"),
        ("send_email/types.ts", "subject: string", "topic: string"),
        ("send_email/models.py", "subject: str", "subject: int"),
        ("send_email/table.py", '"subject"', '"topic"'),
        ("send_email/sqlite.sql", '"subject" TEXT NOT NULL', '"subject" TEXT'),
        ("send_email/postgresql.sql", "<= 200", "<= 20"),
        ("openapi.json", '"default": "normal"', '"default": "high"'),
    ],
)
def test_the_vocabulary_fails_where_artefacts_disagree(fresh, file, old, new):
    fresh.write(f"generated/{file}", fresh.read(f"generated/{file}").replace(old, new))
    with pytest.raises(AssertionError, match=Path(file).name):
        Generated(fresh.root).vocabulary("send_email")


def test_a_second_init_changes_nothing(fresh):
    before = fresh.files()
    assert fresh.run("init").exit_code == 0
    assert fresh.files() == before


def test_an_existing_project_keeps_all_that_it_has(project):
    theirs = {
        "pyproject.toml": b'[project]\r\nname = "acme"  # Ours.',
        "Makefile": b"all:\n\t@echo theirs\nlint check: all\n",
        "schema/Gr\u00f6\u00dfe.json": json.dumps(closed({})).encode(),
    }
    for name, content in theirs.items():
        project.write(name, content)
    assert "(generate, jobshape-check, accept)" in project.run("init").output
    files = project.files()
    assert all(files[name].startswith(content) for name, content in theirs.items())
    assert SCHEMA not in files
    assert tomllib.loads(project.read("pyproject.toml"))["tool"]["jobshape"]["out"] == "generated"
    assert (
        shell(project, "make", "-s").stdout
        == shell(project, "make", "-s", "check").stdout
        == "theirs\n"
    )
    assert shell(project, "make", "generate", "jobshape-check").returncode == 0
    assert shell(project, "pytest").returncode == 0


@pytest.mark.parametrize(
    "makefile",
    [
        "NAME = check\n$(NAME):\n\t@echo theirs\n",
        ".RECIPEPREFIX = >\ncheck:\n>@echo theirs\n",
        "check:\n\t@echo theirs\nbuild:\n\tjobshape generate\n",
    ],
)
def test_an_unusual_makefile_keeps_working(project, makefile):
    project.write("Makefile", makefile)
    project.write("tests/schema/fixture.json", "[]")
    project.run("init")
    project.generate()
    assert shell(project, "make", "-s", "check").stdout == "theirs\n"
    assert shell(project, "make", "jobshape-check").returncode == 0
    assert Generated(project.root / "tests/test_job_vocabulary.py").job_names == ["send_email"]


def test_retyping_a_field_in_one_branch_changes_the_vocabulary(project):
    def vocabulary(first, second):
        branches = [
            closed({"tag": {"const": n}, "x": {"type": t}}, "tag")
            for n, t in enumerate([first, second])
        ]
        project.generate(job={"type": "object", "oneOf": branches})
        return Generated(project.root).vocabulary("job")

    assert vocabulary("string", "integer") != vocabulary("integer", "string")


def test_init_stops_at_a_broken_pyproject(project):
    project.write("pyproject.toml", "[project")
    assert (project.run("init").exit_code, list(project.files())) == (1, ["pyproject.toml"])


@pytest.mark.parametrize("line", ["", "jobshape.db", "/jobshape.db*", "# jobshape.db*"])
def test_the_default_database_stays_out_of_git(project, line):
    project.write(".gitignore", f"{line}\n.env")
    project.run("init")
    assert "kept .gitignore" in project.run("init").output
    project.git("init")
    ignored = [".env", "jobshape.db", "jobshape.db-wal", "tests/jobshape.db"]
    assert shell(project, "git", "check-ignore", SCHEMA, *ignored).stdout.split() == ignored


def collapsed(project, *paths):
    project.git("init")
    marks = shell(project, "git", "check-attr", "linguist-generated", *paths).stdout
    return [line.endswith(": set") for line in marks.splitlines()]


def test_generated_files_are_marked_once_and_no_others(tmp_path):
    project = Project(tmp_path)
    project.write(".gitattributes", "*.png binary")
    project.write("pyproject.toml", '[tool.jobshape]\ntypescript_out = "web app/[id]"')
    project.run("init")
    project.generate()
    generated = [*project.files("generated"), *project.files("web app")]
    assert set(collapsed(project, *generated)) == {True}
    assert collapsed(project, SCHEMA, "web app/[id]/page.ts") == [False, False]
    before = project.read(".gitattributes")
    project.run("init")
    assert before.startswith("*.png binary\n")
    assert project.read(".gitattributes") == before


@pytest.mark.parametrize(
    ("files", "out"),
    [
        (["src/shop/__init__.py", "src/shop.egg-info/PKG-INFO"], "src/shop/generated"),
        (["src/my_shop/__init__.py", "src/tools/__init__.py"], "src/my_shop/generated"),
        (["src/a/__init__.py", "src/b/__init__.py"], "src/generated"),
        (["src/main.py"], "src/generated"),
        (["src/components/index.ts"], "generated"),
    ],
)
def test_the_output_goes_inside_a_src_layout(tmp_path, files, out):
    project = Project(tmp_path)
    project.write("pyproject.toml", '[project]\nname = "My-Shop"\n')
    for name in files:
        project.write(name, "")
    assert project.run("init").exit_code == project.run("generate").exit_code == 0
    assert (tmp_path / out / "jobs.py").exists()
    assert collapsed(project, f"{out}/jobs.py", files[0]) == [True, False]
