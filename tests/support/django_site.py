"""Runs the commands of a Django project, on a database of its own."""

import json
import shutil
from contextlib import contextmanager

import sqlalchemy as sa

from support.compilers import REPOSITORY
from support.databases import own_database
from support.processes import run_python


class Site:
    """A copy of the project in tests/runtime/django/site, with the repository's jobs."""

    def __init__(self, root, url):
        self.root, self.url, self.database, self.environment = root, url, settings_of(url), {}
        shutil.copytree(REPOSITORY / "tests/runtime/django/site", root, dirs_exist_ok=True)
        (root / "generated").symlink_to(REPOSITORY / "generated")

    def python(self, *arguments, status=0):
        variables = {"SHOP_DATABASE": json.dumps(self.database)} | self.environment
        return run_python(self.root, arguments, variables, status)

    def manage(self, *arguments, status=0):
        return self.python("manage.py", *arguments, status=status)

    def script(self, code, status=0):
        """Run code after Django's set-up, with the names of the project's tests."""
        return self.python(
            "-c", f"import shop.worker\nfrom shop.checks import *\n{code}", status=status
        )

    def tables(self):
        """Return the tables of the database that Django uses outside tests."""
        return sa.inspect(sa.create_engine(self.url, poolclass=sa.NullPool)).get_table_names()


def settings_of(url):
    """Return the entry of `DATABASES` for a URL."""
    if url.get_backend_name() == "sqlite":
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": url.database}
    return {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": url.database,
        "USER": url.username,
        "PASSWORD": url.password,
        "HOST": url.host,
        "PORT": url.port,
    }


@contextmanager
def site_on(kind, request, root):
    if kind == "sqlite":
        yield Site(root, sa.URL.create("sqlite", database=str(root / "shop.db")))
        return
    with own_database(request.getfixturevalue("postgres")) as url:
        yield Site(root, url)
