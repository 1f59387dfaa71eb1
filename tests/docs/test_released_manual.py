"""The examples in the manual of 0.1.0 still run, once `jobshape generate` has been run."""

import re
import shutil

import pytest
from support.compilers import tsc
from support.pages import blocks, run
from support.projects import Project
from support.reader import Reader
from support.release import unpack
from support.runs import eventually

pytestmark = pytest.mark.external  # The release comes from git's history.


@pytest.fixture(scope="module")
def regenerated(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("manual"))
    paths = "README.md", "docs", "pyproject.toml", "schema", "examples", "generated"
    snapshots = "tests/test_job_vocabulary.py", "tests/__snapshots__/test_job_vocabulary"
    unpack("0.1.0", project.root, *paths, *snapshots)
    project.generate()
    return project.root


@pytest.fixture
def old(regenerated, tmp_path_factory):
    """A copy of the released project, without its generator and runtime."""
    return shutil.copytree(regenerated, tmp_path_factory.mktemp("copy") / "project")


def succeed(reader, command):
    printed = reader.type(command)
    assert not reader.failed, printed
    return printed


@pytest.mark.parametrize(
    "name", ["celery", "http", "models", "running", "schedules", "tables", "testing"]
)
def test_a_pages_python_runs(old, name):
    examples = blocks(old / "docs" / f"{name}.md", "python")
    assert examples
    run("\n".join(examples), old)


@pytest.mark.parametrize("command", ["jobshape check --app", "pytest", "python -m examples.demo"])
def test_the_baselines_snapshots_and_demo_need_no_change(old, command):
    succeed(Reader(old), command)


def test_the_readme_works_in_an_empty_folder(old, project):
    readme = old / "README.md"
    _install, *commands = blocks(readme, "sh")[0].splitlines()
    succeed(Reader(project.root), "\n".join(commands))
    project.write("schema/send_report.yaml", blocks(readme, "yaml")[0])
    project.generate()
    run("\n".join(blocks(readme, "python")), project.root)


def test_the_walk_through_of_a_change_ends_with_the_run_upgraded(old, project):
    page, reader = old / "docs" / "changing.md", Reader(project.root)
    first, added, renamed = blocks(page, "yaml")
    project.write("schema/mail.yaml", first)
    for command in ("accept", "generate", "migrate", 'enqueue mail {"user":"ada"}'):
        assert project.run(*command.split()).exit_code == 0
    project.commit("origin/main")
    project.write("tasks.py", "\n".join(blocks(page, "python")))

    schemas = [added, renamed, *[renamed + "x-job: {version: 2}\n"] * 2]
    for schema, shown in zip(schemas, blocks(page, "console"), strict=True):
        project.write("schema/mail.yaml", schema)
        for command in re.findall(r"^\$ (.*)", shown, re.MULTILINE):
            reader.type(command)
    (project.root / "migrations").mkdir()
    reader.type(blocks(page, "sh")[0])
    assert reader.failed == ["jobshape diff"]  # The page shows it failing on the rename.
    assert "user_id=ada" in project.run("runs").output
    assert 'CREATE TABLE "mail_v2"' in project.read("migrations/jobs_0007.sql")


def test_the_sql_query_and_the_retry_command_find_a_failed_run(old):
    [query] = blocks(old / "docs" / "running.md", "sql")
    program = f"""
from generated.jobs import translate
from jobshape import App

app = App()
app.handler(translate, max_attempts=1)(lambda job, ctx: 1 / 0)
fields = dict(collection="pages", document_id="1", source_locale="en", target_locales=["de"])
app.enqueue(translate, fields)
app.work(until_idle=True)
with app.engine.connect() as connection:
    assert [row[:2] for row in connection.exec_driver_sql({query!r})] == [("1", "de")]
"""
    run(program, old)
    [retry] = blocks(old / "docs" / "commands.md", "sh")
    assert "Would retry 1 run" in succeed(Reader(old), retry)


def test_the_typescript_client_follows_a_run_to_its_ending(old, tmp_path):
    [example] = blocks(old / "docs" / "http.md", "ts")
    reader, log = Reader(old), tmp_path / "serve.log"
    with reader.running("jobshape serve --app examples.app:app --worker --port 0", log):
        address = eventually(lambda: re.search(r"Serving (.*)/queue", log.read_text()), 300)[1]
        imports, body = example.replace("http://localhost:8000", address).split("\n", 1)
        # The example awaits at the top level, which CommonJS does not allow.
        (old / "main.ts").write_text(f"{imports}\n(async () => {{{body}}})();\n")
        assert tsc(old, "main.ts", emit=True) == ""
        assert succeed(reader, "node built/main.js").split()[-1] == "delivered"
