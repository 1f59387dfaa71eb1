# mypy: disable-error-code="import-untyped, misc"
"""The Django app, which finds the App and its handlers, checks them and migrates their tables."""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial
from importlib import import_module
from operator import attrgetter
from typing import Any

from django import db
from django.apps import AppConfig
from django.conf import settings
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError
from django.db.models.signals import post_migrate, pre_migrate
from django.utils.module_loading import autodiscover_modules

from jobshape import App, TableMismatch
from jobshape._queue.store.connections.django.in_tests import DjangoDatabase, is_testing
from jobshape._queue.store.migrate import reset


class JobshapeConfig(AppConfig):
    name, label = "jobshape.django", "jobshape"

    def ready(self) -> None:
        self.queue = _configured_app()
        autodiscover_modules("jobs")
        checks.register(partial(_check_handlers, self.queue), "jobshape")
        pre_migrate.connect(self._migrate, sender=self)
        post_migrate.connect(self._flush, sender=self)

    def _migrate(self, using: str, verbosity: int, stdout: Any = None, **_: object) -> None:
        """Bring the App's tables up to date, before any of Django's migrations can enqueue."""
        from jobshape_gen.cli.services import is_compatible

        from jobshape._cli.views import migration_lines

        app, alias = self.queue, self.queue._django_alias
        # An App with a database of its own does not follow the tests, which must leave it alone.
        if using != (alias or db.DEFAULT_DB_ALIAS) or (alias is None and is_testing()):
            return
        is_djangos = isinstance(app._store.database, DjangoDatabase)
        jobs = list(app.jobs.values())
        try:
            # On Django's connection, SQLite's rebuild of a table would cascade to users' tables.
            with (
                db.connections[using].constraint_checks_disabled() if is_djangos else nullcontext()
            ):
                done = app._store.setup.migrate(jobs, dry_run=False, prove=is_compatible)
            if is_djangos:  # Each test would otherwise register the callbacks again.
                app._ready(*jobs)
        except TableMismatch as error:
            raise CommandError(str(error)) from None
        for line in migration_lines(done) if verbosity and stdout else ():
            stdout.write(f"jobshape: {line}\n")

    def _flush(self, using: str, plan: object = None, **_: object) -> None:
        """Empty the queue when a test empties Django's tables, which signals without a plan."""
        if plan is None and is_testing() and using == self.queue._django_alias:
            store = self.queue._test_store()
            assert store is not None and isinstance(store.database, DjangoDatabase)
            store.write(reset.empty, store.catalog)
            store.database.reset_clock()


def _check_handlers(app: App, **_: object) -> list[Any]:
    if not (names := app._unhandled()):
        return []
    hint = "Register one in an installed app's jobs.py, unless another service runs the job."
    return [checks.Warning(f"No handler for {', '.join(names)}.", hint, id="jobshape.W001")]


def _configured_app() -> App:
    reference = getattr(settings, "JOBSHAPE_APP", None)
    found = None
    if isinstance(reference, str) and reference:
        name, _, attribute = reference.partition(":")
        module = import_module(name)
        try:
            found = attrgetter(attribute or "app")(module)
        except AttributeError:
            found = None
    if not isinstance(found, App):
        raise ImproperlyConfigured(
            f'JOBSHAPE_APP should name your App, as in "shop.jobs:app", but it is {reference!r}'
        )
    return found
