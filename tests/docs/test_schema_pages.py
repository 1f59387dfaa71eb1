"""The examples in the pages on schemas, generated code and migrations run as they are written."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys

import pytest
import sqlalchemy as sa
from jobshape import App
from support.alembic_projects import Alembic
from support.compilers import REPOSITORY
from support.pages import DOCS, blocks, run
from support.projects import closed

SCHEMA, TYPES, EXPORT = DOCS / "schema.md", DOCS / "types.md", DOCS / "export.md"
CHANGING, DATABASES, PIPELINES = DOCS / "changing.md", DOCS / "databases.md", DOCS / "pipelines.md"
WITH_MISTAKES = "schema/mail.yaml"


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


@pytest.mark.parametrize("name", ["models", "shared", "types"])
def test_a_pages_examples_run(name):
    examples = blocks(DOCS / f"{name}.md", "python")
    assert examples
    run("\n".join(examples), REPOSITORY)


def test_the_example_schemas_generate_without_warnings(project):
    project.write("schema/shared/chunking.schema.json", closed({"size": {"type": "integer"}}))
    order = closed({"item": {"type": "string"}}, "item")
    api = {"openapi": "3.0.3", "components": {"schemas": {"Order": order}}}
    project.write("schema/shared/api.yaml", api)
    for path, text in files(SCHEMA, "yaml"):
        if path != WITH_MISTAKES:
            project.write(path, text)
    [amount] = blocks(DOCS / "models.md", "yaml")
    project.write("schema/pay.yaml", f"properties:\n  {amount}")
    [result] = blocks(PIPELINES, "yaml")
    project.write("schema/scan_page.yaml", result + "type: object")
    limits = re.findall(r"`(concurrency: .*?)`", PIPELINES.read_text(encoding="utf-8"))
    for job, limit in zip(("by_document", "by_scope"), limits, strict=True):
        schema = "x-job: {" + limit + "}\nproperties: {document_id: {type: string}}"
        project.write(f"schema/{job}.yaml", schema)

    assert re.fullmatch(r"9 jobs: \d+ files written\.\n", project.generate().output)
    jobs = project.module("jobs")
    assert jobs.send_mail.model.__name__ == "SendMailInput"
    assert jobs.send_mail.storage.table.name == "send_mail_v1"
    [index] = jobs.translate.storage.table.indexes
    assert index.columns.keys() == ["document_id"]
    assert jobs.announce.targets == "channels"
    assert jobs.scan_page.result.name == "ScanPageResult"


def test_the_schema_with_mistakes_gets_the_messages_shown(project):
    project.write(WITH_MISTAKES, dict(files(SCHEMA, "yaml"))[WITH_MISTAKES])
    assert blocks(SCHEMA, "console") == [f"$ jobshape generate\n{project.run('generate').output}"]


def test_the_example_settings_move_the_output(project):
    project.write("pyproject.toml", *blocks(SCHEMA, "toml"))
    project.write("schema/billing/mail/send_mail.yaml", files(SCHEMA, "yaml")[0][1])
    assert project.run("generate").exit_code == 0
    written = project.files().keys()
    assert {"src/acme/jobs/send_mail/models.py", "web/src/jobs/send_mail/types.ts"} <= written


def test_the_typescript_type_is_the_generated_one_without_its_comments():
    generated = (REPOSITORY / "generated/harvest/types.ts").read_text(encoding="utf-8")
    assert blocks(TYPES, "ts")[0] in re.sub(r" */\*\*.*?\*/\n", "", generated, flags=re.DOTALL)


def test_the_exported_package_runs_the_example(project):
    shutil.copy(REPOSITORY / "schema/harvest.schema.json", project.root / "schema")
    arguments = [each.removeprefix("../") for each in shell_arguments(EXPORT, "export")]
    assert project.run(*arguments).exit_code == 0
    run(*blocks(EXPORT, "python"), project.root / "acme-jobs")


def test_the_walk_through_of_a_change_prints_what_the_page_shows(project):
    def succeed(*commands):
        for command in commands:
            done = project.run(*command.split())
            assert done.exit_code == 0, done.output

    path, schema = files(CHANGING, "yaml")[0]
    safe_change = blocks(CHANGING, "console")[0]
    project.write(path, re.sub(r".*# This line is new.\n", "", schema))
    succeed("accept", "generate", "migrate", 'enqueue mail {"user":"Ada"}')
    project.write(path, schema)
    assert transcript(project, safe_change) == safe_change
    succeed("accept", "generate", "migrate")

    [rename] = (each for each in blocks(CHANGING, "yaml") if "x-renamed-from: user" in each)
    renamed = schema.replace("  user: {type: string}\n", rename)
    project.write(path, renamed.replace("[user]", "[user_id]"))
    assert project.run("accept").exit_code == 1
    project.write(*files(CHANGING, "python")[0])
    succeed("accept --bump", "generate")
    deploy = "$ jobshape check --app tasks:app\n"
    deploy += "tasks:app has no handler for mail.\n1 job: up to date.\n"
    deploy += "$ jobshape migrate\ncreated mail_v2\n"
    deploy += "$ jobshape upgrade --app tasks:app\nUpgraded 1 run.\n"
    assert transcript(project, deploy) == deploy
    assert "user_id=ada" in project.run("runs").output


def test_the_conversion_turns_cents_into_a_decimal(project):
    path, money = files(CHANGING, "yaml")[1]
    project.write(path, "properties: {cents: {type: integer}}\nrequired: [cents]")
    old = project.release(schema := closed({"price": {"$ref": "shared/money.yaml"}}))
    project.write(path, money)
    new, app = project.release(schema, version=2), App("memory://")
    exec(blocks(CHANGING, "python")[1], {"app": app, "Any": object})  # noqa: S102
    app.migrate(new)
    [run] = app.enqueue(old, {"price": {"cents": 150}})
    assert str(app.get(run.handle, job=new).input.price.amount) == "1.5"


def test_the_clash_is_listed_as_shown_and_fails_once_its_term_is_pinned(project):
    listing = blocks(CHANGING, "console")[1]
    project.write("schema/shared/customer_id.yaml", "type: integer")
    project.write(
        "schema/charge.yaml", "properties:\n  customer_id: {$ref: shared/customer_id.yaml}"
    )
    project.write("schema/ship.yaml", "properties:\n  customerId: {type: string}")
    assert listing == f"$ jobshape vocabulary\n{project.run('vocabulary').output}"
    project.run("accept")
    project.generate()
    assert project.run("check").exit_code == 0
    project.write("pyproject.toml", *blocks(CHANGING, "toml"))
    checked = project.run("check")
    assert checked.exit_code == 1
    assert checked.output == (
        'schema/ship.yaml:2:3: "customerId" must use the definition pinned for customer_id; '
        'replace its type with {"$ref": "shared/customer_id.yaml"}\n'
    )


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
