"""The Django project in site/ runs its own tests, under both of Django's test runners."""

import re

import pytest

pytestmark = pytest.mark.slow


def passes(site, *arguments):
    printed = site.manage("test", "--noinput", *arguments)
    assert re.search(r"Ran [1-9]\d+ tests", printed), printed
    assert site.tables() == []


def with_test_file(site):
    if site.url.drivername == "sqlite":  # By default, Django tests SQLite in memory.
        site.database["TEST"] = {"NAME": str(site.root / "test.db")}


def test_plain_tests_pass_and_leave_the_real_database_alone(site):
    passes(site, "shop.plain_checks")


def test_they_pass_in_parallel(site):
    passes(site, "shop.plain_checks", "--parallel", "2")


@pytest.mark.parametrize("site", ["sqlite"], indirect=True)
def test_they_pass_in_parallel_on_copies_of_a_sqlite_file(site):
    with_test_file(site)
    passes(site, "shop.plain_checks", "--parallel", "2")


def test_they_pass_without_the_django_app(site):
    site.environment["SHOP_WITHOUT_THE_APP"] = "1"
    classes = ["RolledBackTests", "NoDatabaseTests", "EnqueueTests", "CallbackTests"]
    classes += ["FlushedTests", "PartlyFlushedTests", "RestoredTests"]
    passes(site, *(f"shop.plain_checks.{each}" for each in classes))


def test_they_pass_under_pytest_django(site):
    files = ["shop/pytest_checks.py", "shop/plain_checks.py"]
    assert " passed" in site.python("-m", "pytest", "-q", "--ds", "shop.settings", *files)
    assert site.tables() == []


def test_use_database_gives_the_app_connections_of_its_own(site):
    with_test_file(site)
    site.environment["SHOP_WITHOUT_THE_APP"] = "1"
    if site.url.username:
        site.database["OPTIONS"] = {"assume_role": site.url.username}
    passes(site, "shop.checks")


ENQUEUE = """
from generated.jobs import harvest
from shop.jobs import app

app.enqueue(harvest, {"source": "tea"})
"""


def test_the_real_database_is_refused_before_the_test_database_exists(site):
    (site.root / "shop/test_early.py").write_text(ENQUEUE)
    assert "has not set up a test database" in site.manage("test", "shop.test_early", status=1)
    assert site.tables() == []
    site.database["TEST"] = {"NAME": site.database["NAME"]}
    site.python("-c", f"{AS_A_RUNNER}{ENQUEUE}")


AS_A_RUNNER = """
import shop.worker
from django.test.runner import DiscoverRunner

DiscoverRunner().setup_test_environment()
"""
IN_A_SHELL = """
from django.core.management import call_command
from django.test.utils import setup_test_environment

setup_test_environment()
app.enqueue(harvest, {"source": "tea"})
call_command("flush", interactive=False)
assert len(app.runs().items) == 1
"""


@pytest.mark.parametrize("site", ["sqlite"], indirect=True)
def test_a_shell_that_sets_up_the_test_client_is_not_taken_for_a_test(site):
    site.manage("migrate", "--run-syncdb")
    site.script(IN_A_SHELL)
