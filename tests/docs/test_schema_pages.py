"""The examples in the pages on schemas, generated code and migrations run as they are written."""

import difflib
import re
import runpy
import shlex
import shutil
import subprocess
import sys

import pytest
import sqlalchemy as sa
from jobshape import App
from support import compilers
from support.alembic_projects import Alembic
from support.compilers import REPOSITORY
from support.pages import DOCS, blocks, run
from support.projects import closed

SCHEMA, TYPES, EXPORT = DOCS / "schema.md", DOCS / "types.md", DOCS / "export.md"
CHANGING, DATABASES = DOCS / "changing.md", DOCS / "databases.md"


def files(page, language):
    """Return the path and text of each example that starts with its path in a comment."""
    found = (re.fullmatch(r"# (\S+)\n.*", each, re.DOTALL) for each in blocks(page, language))
    return [(each[1], each[0]) for each in found if each]


def transcript(project, shown):
    """Run the commands of a console example, and return them with what they print."""
    printed = ""
    for command in re.findall(r"^\$ jobshape (.*)", shown, re.MULTILINE):
        arguments = [sys.executable, "-m", "jobshape", *command.split()]
        done = subprocess.run(
            arguments, cwd=project.root, capture_output=True, text=True, check=False
        )
        printed += f"$ jobshape {command}\n{done.stdout}"
    return printed


def shell_arguments(page, command):
    """Return the arguments of the page's example of a command, without any redirection."""
    [line] = re.findall(rf"^jobshape ({command}[^>\n]*)", "".join(blocks(page, "sh")), re.MULTILINE)
    return shlex.split(line)


@pytest.mark.parametrize("name", ["models", "types"])
def test_a_pages_examples_run(name):
    examples = blocks(DOCS / f"{name}.md", "python")
    assert examples
    run("\n".join(examples), REPOSITORY)


def test_the_example_schemas_generate_without_warnings(project):
    project.write("schema/shared/chunking.schema.json", closed({"size": {"type": "integer"}}))
    order = closed({"item": {"type": "string"}}, "item")
    api = {"openapi": "3.0.3", "components": {"schemas": {"Order": order}}}
    project.write("schema/shared/api.yaml", api)
    for path, text in files(SCHEMA, "yaml")[:-1]:
        project.write(path, text)
    result, concurrency = (each for each in blocks(SCHEMA, "yaml") if each.startswith("x-job"))
    for job, options in (("scan_page", result), ("limited", concurrency)):
        project.write(f"schema/{job}.yaml", options + "properties: {document_id: {type: string}}")

    assert re.fullmatch(r"6 jobs: \d+ files written\.\n", project.generate().output)
    jobs = project.module("jobs")
    assert jobs.send_mail.model.__name__ == "SendMailInput"
    assert jobs.send_mail.storage.table.name == "send_mail_v1"
    assert jobs.translate.targets == "locales"
    assert jobs.scan_page.result.name == "ScanPageResult"


def test_the_schema_with_mistakes_gets_the_messages_shown(project):
    project.write(*files(SCHEMA, "yaml")[-1])
    assert blocks(SCHEMA, "console") == [f"$ jobshape generate\n{project.run('generate').output}"]


def test_the_example_settings_move_the_output(project):
    project.write("pyproject.toml", *blocks(SCHEMA, "toml"))
    project.write(*files(SCHEMA, "yaml")[0])
    assert project.run("generate").exit_code == 0
    written = project.files().keys()
    assert {"src/acme/jobs/send_mail/models.py", "web/src/jobs/send_mail/types.ts"} <= written


def test_the_typescript_type_is_the_generated_one_without_its_comments():
    generated = (REPOSITORY / "generated/harvest/types.ts").read_text(encoding="utf-8")
    assert blocks(TYPES, "ts")[0] in re.sub(r" */\*\*.*?\*/\n", "", generated, flags=re.DOTALL)


def test_the_typescript_clients_example_compiles(project):
    shutil.copytree(REPOSITORY / "generated", project.root / "generated")
    opening = 'import { Client } from "./generated/client";\n'
    opening += "export async function example(client: Client, handle: string) {\n"
    project.write("use.ts", f"{opening}{blocks(TYPES, 'ts')[1]}}}")
    assert compilers.tsc(project.root, "use.ts") == ""


def test_the_exported_package_runs_the_example(project):
    shutil.copy(REPOSITORY / "schema/harvest.schema.json", project.root / "schema")
    arguments = [each.removeprefix("../") for each in shell_arguments(EXPORT, "export")]
    assert project.run(*arguments).exit_code == 0
    run(*blocks(EXPORT, "python"), project.root / "acme-jobs")


def test_the_walk_through_of_a_change_prints_what_the_page_shows(project):
    (path, first), (_, added), (_, renamed) = files(CHANGING, "yaml")
    project.write(path, first)
    for command in ("accept", "generate", "migrate", 'enqueue mail {"user":"ada"}'):
        assert project.run(*command.split()).exit_code == 0
    project.write(*files(CHANGING, "python")[0])

    schemas = [added, renamed, *[renamed + "x-job: {version: 2}\n"] * 2]
    for schema, shown in zip(schemas, blocks(CHANGING, "console"), strict=True):
        project.write(path, schema)
        assert transcript(project, shown) == shown


def test_the_rename_changes_the_snapshot_as_shown(project):
    snapshots = []
    for path, schema in files(CHANGING, "yaml")[1:]:
        project.write(path, schema)
        shutil.rmtree(project.root / "tests", ignore_errors=True)
        assert project.run("init").exit_code == 0
        [snapshot] = project.files("tests/__snapshots__/test_job_vocabulary").values()
        snapshots.append(snapshot.decode().splitlines())

    actual = [line.split() for line in difflib.unified_diff(*snapshots, n=1)]
    shown = [line.split() for line in blocks(CHANGING, "diff")[0].splitlines()]
    assert [line for line in actual if line in shown] == shown


def test_the_page_shows_the_test_that_init_writes(project):
    project.run("init")
    assert project.read("tests/test_job_vocabulary.py").endswith(blocks(CHANGING, "python")[-1])


def test_the_alembic_example_creates_the_tables(project):
    job = project.release(closed({"user": {"type": "string"}}))
    url = f"sqlite:///{project.root / 'jobs.db'}"
    app = App(url, create_tables=False)
    alembic = Alembic(project, url, app)
    ending = """
import sqlalchemy as sa
from alembic import context

given = context.config.attributes
with sa.create_engine(given["url"], poolclass=sa.NullPool).connect() as connection:
    run_migrations(context, connection, given["metadata"], given["app"])
"""
    project.write("migrations/env.py", blocks(DATABASES, "python")[0] + ending)
    alembic.revision()
    alembic.upgrade()
    [answer] = app.enqueue(job, {"user": "ada"})
    assert app.get(answer.handle).input.user == "ada"


def test_the_sql_file_example_creates_the_tables(project, engine):
    project.commit("origin/main")
    job = project.release(closed({"user": {"type": "string"}}))
    arguments = shell_arguments(DATABASES, "migrate --sql")
    printed = project.run(*(engine.name if each == "postgresql" else each for each in arguments))
    example = runpy.run_path(project.write("example.py", blocks(DATABASES, "python")[1]))
    with engine.begin() as connection:
        example["apply"](connection, printed.stdout)
    assert sa.inspect(engine).has_table(job.storage.table.name)
