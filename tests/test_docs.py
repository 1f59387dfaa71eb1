"""The examples in the README and the docs run as they are written."""

import json
import re
import subprocess
import sys

import pytest
from support.compilers import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    )


def run(code, cwd):
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=cwd, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr


def test_the_readme_works_in_an_empty_folder(project):
    project.write("schema/send_report.yaml", blocks(PAGES[0], "yaml")[0])
    assert f"$ jobshape generate\n{project.generate().output}" == blocks(PAGES[0], "console")[0]
    run("\n".join(blocks(PAGES[0], "python")), project.root)


@pytest.mark.parametrize(
    "name",
    ["celery", "hooks", "http", "models", "pipelines", "running", "schedules", "tables", "testing"],
)
def test_a_pages_examples_run(name):
    examples = blocks(REPOSITORY / "docs" / f"{name}.md", "python")
    assert examples
    run("\n".join(examples), REPOSITORY)


def test_the_django_page_works_as_a_project(project, monkeypatch):
    jobs, enqueue, worker, tests = blocks(REPOSITORY / "docs" / "django.md", "python")
    site = REPOSITORY / "tests" / "runtime" / "django" / "site"
    for name in ("manage.py", "shop/__init__.py", "shop/settings.py", "shop/models.py"):
        project.write(name, (site / name).read_text(encoding="utf-8"))
    project.write("shop/jobs.py", jobs)
    project.write("shop/worker.py", worker)
    project.write(
        "shop/tests.py", f"from django.db import connection\nfrom shop.jobs import *\n{tests}"
    )
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": "a.db", "TEST": {"NAME": "b.db"}}
    monkeypatch.setenv("SHOP_DATABASE", json.dumps(database))
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY))
    setup = "import shop.worker\nfrom django.core.management import call_command\n"
    run(f"{setup}call_command('test', 'shop.tests')", project.root)
    migrate = "call_command('migrate', run_syncdb=True)\nfrom shop.jobs import *\n"
    run(f"{setup}{migrate}{enqueue}assert app.counts()['pending'] == 1", project.root)


def test_the_walk_through_of_a_change_prints_what_the_page_shows(project):
    page = REPOSITORY / "docs" / "changing.md"
    first, added, renamed = blocks(page, "yaml")
    project.write("schema/mail.yaml", first)
    for command in ("accept", "generate", "migrate", 'enqueue mail {"user":"ada"}'):
        assert project.run(*command.split()).exit_code == 0
    project.write("tasks.py", "\n".join(blocks(page, "python")))

    schemas = [added, renamed, *[renamed + "x-job: {version: 2}\n"] * 2]
    for schema, shown in zip(schemas, blocks(page, "console"), strict=True):
        project.write("schema/mail.yaml", schema)
        printed = ""
        for command in re.findall(r"^\$ jobshape (.*)", shown, re.MULTILINE):
            arguments = [sys.executable, "-m", "jobshape", *command.split()]
            done = subprocess.run(
                arguments, cwd=project.root, capture_output=True, text=True, check=False
            )
            printed += f"$ jobshape {command}\n{done.stdout}"
        assert printed == shown


def test_the_workflow_page_shows_the_test_that_init_writes(project):
    project.run("init")
    [shown] = blocks(REPOSITORY / "docs" / "workflow.md", "python")
    assert project.read("tests/test_job_vocabulary.py").endswith(shown)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w/.-]+)[#)]", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
