"""The Django project in site/ runs its own tests, and a worker, on SQLite and on PostgreSQL."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.compilers import REPOSITORY
from support.databases import own_database

SITE = Path(__file__).parent / "site"


@pytest.fixture(params=["sqlite", "postgresql"])
def run(request, tmp_path):
    def run(*arguments):
        path = os.pathsep.join(map(str, [SITE, REPOSITORY]))
        environment = os.environ | {"SHOP_DATABASE": json.dumps(database), "PYTHONPATH": path}
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(
            command, cwd=REPOSITORY, env=environment, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    database = {"ENGINE": f"django.db.backends.{request.param}"}
    if request.param == "sqlite":
        database |= {"ENGINE": "django.db.backends.sqlite3", "NAME": f"{tmp_path}/shop.db"}
        database["TEST"] = {"NAME": f"{tmp_path}/test.db"}
        yield run
        return
    with own_database(request.getfixturevalue("postgres")) as url:
        database |= {"NAME": url.database, "USER": url.username, "PASSWORD": url.password}
        database |= {"HOST": url.host, "PORT": url.port, "OPTIONS": {"assume_role": url.username}}
        yield run


def test_the_projects_own_tests_pass(run):
    assert "Ran 7 tests" in run(SITE / "manage.py", "test", "shop.checks", "--noinput")


def test_the_commands_migrate_and_work_with_djangos_settings(run):
    app = ("--app", "shop.worker:app")
    run(SITE / "manage.py", "migrate", "--run-syncdb")
    run("-m", "jobshape", "migrate", *app)
    run("-c", "import shop.worker, shop.checks; shop.checks.order('tea')")
    run("-m", "jobshape", "worker", "--until-idle", *app)
    assert "['tea']" in run("-c", "import shop.worker, shop.checks; print(shop.checks.names())")
