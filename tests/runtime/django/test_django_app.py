"""With jobshape.django installed, manage.py migrates, checks and runs the App."""

import json
import sqlite3
from contextlib import closing

import pytest
from support.projects import Project

pytestmark = pytest.mark.slow
on_sqlite = pytest.mark.parametrize("site", ["sqlite"], indirect=True)

JOBS = """
from jobshape import App
from jobshape.django import database_url

from generated.jobs import backfill

app = App(database_url())
app.handler(backfill)(lambda job, ctx: print("ran", job.model_dump_json()))
"""
MIGRATION = """
from django.db import migrations
from django.db.models.signals import post_migrate

from generated.jobs import backfill
from shop.jobs import app


def enqueue(apps, schema_editor):
    app.enqueue(backfill, {"table": "during", "size": 1}, connection=schema_editor.connection)
    post_migrate.connect(enqueue_afterwards)


def enqueue_afterwards(**_):
    post_migrate.disconnect(enqueue_afterwards)
    app.enqueue(backfill, {"table": "after", "size": 2})


class Migration(migrations.Migration):
    operations = [migrations.RunPython(enqueue)]
"""
TEST = """
from django.test import TestCase
from jobshape import testing
from shop.jobs import app


class Tests(TestCase):
    def test_it(self):
        testing.drain(app)
"""


def generate_backfill(site, **fields):
    """Give the site one job of its own, in place of the repository's."""
    project = Project(site.root)
    if (site.root / "generated").is_symlink():
        (site.root / "generated").unlink()
        (site.root / "scans/jobs.py").unlink()
        project.write("shop/jobs.py", JOBS)
        project.write("shop/tests.py", TEST)
    properties = {name: {"type": kind} for name, kind in fields.items()}
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    project.generate(backfill=schema)
    return project


def deploy_a_backfill(site):
    project = generate_backfill(site, table="string", size="integer")
    project.write("shop/migrations/__init__.py", "")
    project.write("shop/migrations/0001_backfill.py", MIGRATION)


def has_run_the_backfill(printed):
    return '"table":"during","size":1' in printed and '"table":"after","size":2' in printed


def test_a_migration_can_enqueue_a_field_of_the_same_deploy(site):
    generate_backfill(site, table="string")
    assert "created backfill_v1" in site.manage("migrate")
    deploy_a_backfill(site)
    assert "altered backfill_v1" in site.manage("migrate")
    assert has_run_the_backfill(site.manage("jobshape", "worker", "--until-idle"))


def test_a_kept_test_database_is_migrated_too(site):
    generate_backfill(site, table="string")
    site.database["TEST"] = {"NAME": f"{site.url.database}_kept"}
    site.manage("test", "shop.tests", "--keepdb")
    deploy_a_backfill(site)
    reuse = "-m", "pytest", "-s", "--ds", "shop.settings", "--reuse-db", "shop/tests.py"
    assert has_run_the_backfill(site.python(*reuse))
    generate_backfill(site, table="string", size="integer", more="string")
    assert has_run_the_backfill(site.manage("test", "shop.tests", "--keepdb"))
    assert site.tables() == []


@on_sqlite
def test_an_incompatible_schema_stops_migrate_before_any_migration(site):
    generate_backfill(site, table="integer")
    site.manage("migrate")
    deploy_a_backfill(site)
    printed = site.manage("migrate", status=1)
    assert "CommandError: version 1 of backfill is at odds" in printed
    site.manage("jobshape", "migrate", "--reset", "backfill", "--yes")
    assert "Applying shop.0001_backfill" in site.manage("migrate")


@on_sqlite
def test_a_plan_a_check_and_another_alias_change_nothing(site):
    other = site.database | {"NAME": "other.db"}
    site.environment["SHOP_OTHER_DATABASES"] = json.dumps({"other": other})
    assert "jobshape's tables" in site.manage("migrate", "--plan")
    site.manage("migrate", "--check", status=1)
    site.manage("migrate", "--check", "--database", "other")
    site.manage("migrate", "--database", "other")
    assert site.tables() == []
    with closing(sqlite3.connect(site.root / "other.db")) as connection:
        assert connection.execute("SELECT name FROM sqlite_master").fetchall() == []


def test_a_check_fails_while_a_jobs_table_is_behind(site):
    generate_backfill(site, table="string")
    site.manage("migrate")
    site.manage("migrate", "--check")
    generate_backfill(site, table="string", size="integer")
    assert "jobshape's tables are behind" in site.manage("migrate", "--check", status=1)


@on_sqlite
def test_a_later_apps_migrate_command_still_runs(site):
    with (site.root / "shop/settings.py").open("a") as settings:
        settings.write("INSTALLED_APPS.reverse()\n")
    command = "from django.core.management.commands.migrate import Command as Base\n"
    command += "class Command(Base):\n    def handle(self, **_): return 'the shop migrates'"
    Project(site.root).write("shop/management/commands/migrate.py", command)
    assert "the shop migrates" in site.manage("migrate")


@on_sqlite
def test_the_apps_module_may_set_django_up_itself(site):
    with (site.root / "shop/settings.py").open("a") as settings:
        settings.write("JOBSHAPE_APP = 'shop.worker:app'\n")
    site.script("")


@on_sqlite
def test_tests_do_not_migrate_an_app_that_has_a_database_of_its_own(site):
    jobs = JOBS.replace("database_url())", "'sqlite:///own.db')")
    project = generate_backfill(site, table="string")
    project.write("shop/jobs.py", jobs)
    project.write("shop/tests.py", TEST.replace("testing.drain(app)", "pass"))
    site.manage("test", "shop.tests")
    assert not (site.root / "own.db").exists()
    assert "created backfill_v1" in site.manage("migrate")


def test_commands_use_the_app_and_the_handlers_of_every_installed_app(site):
    site.manage("migrate", "--run-syncdb")
    site.manage("jobshape", "enqueue", "harvest", '{"source": "tea"}', "--settings=shop.settings")
    site.manage("jobshape", "enqueue", "scan_page", '{"document_id": "tea", "page": 1}')
    printed = site.manage("jobshape", "worker", "--until-idle", "--concurrency", "1")
    assert "No handler for charge, ingest, refund" in printed
    call = "from django.core.management import call_command\n"
    call += "call_command('jobshape', 'runs', '--json')"
    assert site.script(f"{call}\nassert names() == ['tea']").count('"delivered"') >= 2


@on_sqlite
def test_the_command_has_jobshapes_help_and_exit_status(site):
    assert "manage.py jobshape [OPTIONS] COMMAND" in site.manage("jobshape", "--help")
    assert "there is no job" in site.manage("jobshape", "enqueue", "nothing", "{}", status=1)


@on_sqlite
def test_a_system_check_names_the_jobs_without_a_handler(site):
    printed = site.manage("check", "--fail-level", "WARNING", status=1)
    assert "(jobshape.W001) No handler for charge, ingest, refund." in printed
    generate_backfill(site, table="string")
    site.manage("check", "--fail-level", "WARNING")
    assert "1 job: up to date" in site.manage("jobshape", "check", "--app")


@on_sqlite
@pytest.mark.parametrize("value", ["None", "'shop.jobs:harvest'", "'shop.jobs:nothing'"])
def test_a_setting_that_names_no_app_is_explained(site, value):
    with (site.root / "shop/settings.py").open("a") as settings:
        settings.write(f"JOBSHAPE_APP = {value}\n")
    assert "JOBSHAPE_APP should name your App" in site.manage("check", status=1)
