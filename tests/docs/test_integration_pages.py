"""The examples in the pages on HTTP, Celery and Django run as they are written."""

import json

import pytest
from support.compilers import REPOSITORY
from support.pages import DOCS, blocks, run


@pytest.mark.parametrize("name", ["celery", "http"])
def test_a_pages_examples_run(name):
    examples = blocks(DOCS / f"{name}.md", "python")
    assert examples
    run("\n".join(examples), REPOSITORY)


def test_the_django_page_works_as_a_project(project, monkeypatch):
    jobs, enqueue, worker, tests = blocks(DOCS / "django.md", "python")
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
