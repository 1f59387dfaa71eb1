"""The examples in each release's manual still run, once `jobshape generate` has been run.

What they print is not compared, since messages may improve.
"""

import json
import re
import shlex
import shutil
from functools import cache

import pytest
from support.compilers import tsc
from support.pages import blocks, run
from support.projects import Project, closed
from support.reader import Reader
from support.release import COMMITS, unpack
from support.runs import eventually

pytestmark = pytest.mark.external  # The releases come from git's history.

FIRST, SECOND = COMMITS
PAGES_OF_PYTHON = {
    FIRST: "celery http models running schedules tables testing",
    SECOND: (
        "celery http lifecycle models pipelines running schedules secrets testing types workers"
    ),
}
for_each_release = pytest.mark.parametrize("version", COMMITS)
since_the_second = pytest.mark.parametrize("version", list(COMMITS)[1:])


@pytest.fixture(scope="module")
def regenerated(tmp_path_factory):
    @cache
    def folder_of(version):
        project = Project(tmp_path_factory.mktemp("manual"))
        paths = "README.md", "docs", "pyproject.toml", "schema", "examples", "generated"
        snapshots = "tests/test_job_vocabulary.py", "tests/__snapshots__/test_job_vocabulary"
        unpack(version, project.root, *paths, *snapshots)
        project.generate()
        return project.root

    return folder_of


@pytest.fixture
def old(regenerated, version, tmp_path_factory):
    """A copy of the released project, without its generator and runtime."""
    return shutil.copytree(regenerated(version), tmp_path_factory.mktemp("copy") / "project")


def succeed(reader, command):
    printed = reader.type(command)
    assert not reader.failed, printed
    return printed


@pytest.mark.parametrize(
    ("version", "name"),
    [(version, name) for version, names in PAGES_OF_PYTHON.items() for name in names.split()],
)
def test_a_pages_python_runs(old, name):
    examples = blocks(old / "docs" / f"{name}.md", "python")
    assert examples
    run("\n".join(examples), old)


@for_each_release
@pytest.mark.parametrize(
    "command", ["jobshape check --app", "pytest --snapshot-update", "python -m examples.demo"]
)
def test_the_baselines_vocabulary_tests_and_demo_need_no_change(old, command):
    succeed(Reader(old), command)


@for_each_release
def test_the_readme_works_in_an_empty_folder(old, project, version):
    readme = old / "README.md"
    examples = blocks(readme, "python")
    if version == FIRST:
        _install, *commands = blocks(readme, "sh")[0].splitlines()
        succeed(Reader(project.root), "\n".join(commands))
    else:
        del examples[0]  # This one quotes generated code.
    project.write("schema/send_report.yaml", blocks(readme, "yaml")[0])
    project.generate()
    run("\n".join(examples), project.root)


@pytest.mark.parametrize("version", [FIRST])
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


@for_each_release
def test_the_sql_query_and_the_commands_work_on_failed_runs(old):
    docs = old / "docs"
    [query] = blocks(docs / "running.md", "sql")
    program = f"""
from generated.jobs import harvest, translate
from jobshape import App, Degraded

app, wants_degraded = App(), {"degraded" in query}
app.handler(harvest, max_attempts=1)(lambda job, ctx: 1 / 0)
app.handler(translate, max_attempts=1)(lambda job, ctx: Degraded("no") if wants_degraded else 1 / 0)
fields = dict(collection="pages", document_id="1", source_locale="en", target_locales=["de"])
app.enqueue(translate, fields)
app.enqueue(harvest, dict(source="city"))
app.work(until_idle=True)
with app.engine.connect() as connection:
    assert [row[:2] for row in connection.exec_driver_sql({query!r})] == [("1", "de")]
"""
    run(program, old)
    project, printed = Project(old), ""
    [entry] = json.loads(project.run("runs", "--job", "harvest", "--json").stdout)["items"]
    examples = blocks(docs / "commands.md", "sh")
    if (docs / "operating.md").exists():
        examples += blocks(docs / "operating.md", "console")
    for line in re.findall(r"^(?:\$ )?jobshape (.*)", "".join(examples), re.MULTILINE):
        if line.startswith(("worker", "serve")):  # These never end, and other tests run them.
            continue
        done = project.run(*shlex.split(line.replace("$HANDLE", entry["handle"]), comments=True))
        assert done.exit_code == 0, done.output
        printed += done.output
    assert re.search("(Would retry|Retried as) 1 run", printed)


@since_the_second
def test_the_tutorial_fails_only_where_it_means_to(old, project):
    reader = Reader(project.root)
    for command, shown in reader.follow(old / "docs" / "tutorial.md"):
        if shown is not None and command != "jobshape serve":  # The other block installs jobshape.
            reader.type(command)
    assert reader.failed == [
        """jobshape enqueue send_report '{"team": "ops", "format": "doc"}'""",
        "jobshape check --against main --app",
        "jobshape diff",
    ]


@since_the_second
def test_the_example_schemas_generate(old, project):
    project.write("schema/shared/chunking.schema.json", closed({}))
    api = {"openapi": "3.0.3", "components": {"schemas": {"Order": closed({})}}}
    project.write("schema/shared/api.yaml", api)
    *examples, _with_mistakes = blocks(old / "docs" / "schema.md", "yaml")
    for example in [*examples, *blocks(old / "docs" / "changing.md", "yaml")]:
        if named := re.match(r"# (\S+)\n", example):
            project.write(named[1], example)
    project.write("pyproject.toml", *blocks(old / "docs" / "schema.md", "toml"))
    assert re.fullmatch(r"5 jobs: \d+ files written\.\n", project.run("generate").output)


@since_the_second
def test_the_exported_package_runs_its_example(old):
    page = old / "docs" / "export.md"
    succeed(Reader(old), blocks(page, "sh")[0].splitlines()[0])
    run(*blocks(page, "python"), old.parent / "acme-jobs")


@since_the_second
def test_the_django_page_works_as_a_project(old, version, monkeypatch):
    site = "tests/runtime/django/site"
    unpack(version, old, site)
    project = Project(old / site)
    jobs, enqueue, worker, tests = blocks(old / "docs" / "django.md", "python")
    project.write("shop/jobs.py", jobs)
    project.write("shop/worker.py", worker)
    imports = "from django.db import connection\nfrom shop.jobs import *\n"
    project.write("shop/tests.py", imports + tests)
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": "a.db", "TEST": {"NAME": "b.db"}}
    monkeypatch.setenv("SHOP_DATABASE", json.dumps(database))
    monkeypatch.setenv("PYTHONPATH", str(old))
    call = "import shop.worker\nfrom django.core.management import call_command\ncall_command"
    run(f"{call}('test', 'shop.tests')", project.root)
    run(f"{call}('migrate', run_syncdb=True)\n{imports}{enqueue}", project.root)


@for_each_release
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
