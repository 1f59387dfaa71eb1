# mypy: disable-error-code="import-untyped, misc"
"""The Django app, which finds the App and its handlers, checks them and migrates their tables."""

from __future__ import annotations

from contextlib import nullcontext, suppress
from functools import cached_property
from importlib import import_module
from operator import attrgetter
from typing import Any

from django import db
from django.apps import AppConfig, apps
from django.conf import settings
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError
from django.db.models.signals import pre_migrate
from django.utils.module_loading import autodiscover_modules

from jobshape import App, TableMismatch
from jobshape._queue.store.connections.django.in_tests import DjangoDatabase, is_testing


class JobshapeConfig(AppConfig):
    name, label = "jobshape.django", "jobshape"

    def ready(self) -> None:
        # The module may be the one that is setting Django up, so its App is looked up later.
        import_module(_reference().partition(":")[0])
        autodiscover_modules("jobs")
        checks.register(_check_handlers, "jobshape")
        pre_migrate.connect(self._migrate, sender=self)

    @cached_property
    def queue(self) -> App:
        name, _, attribute = _reference().partition(":")
        with suppress(AttributeError):
            if isinstance(found := attrgetter(attribute or "app")(import_module(name)), App):
                return found
        raise _misconfigured()

    def is_behind(self, using: str) -> bool:
        """Return whether migrating one of Django's databases would change the App's tables."""
        return self._goes_with(using) and bool(self._changes(dry_run=True))

    def _goes_with(self, using: str) -> bool:
        if alias := self.queue._django_alias:
            return using == alias
        # An App with a database of its own does not follow the tests, which must leave it alone.
        return using == db.DEFAULT_DB_ALIAS and not is_testing()

    def _changes(self, *, dry_run: bool) -> list[str]:
        """Migrate the App's tables, and return a line for each change."""
        from jobshape_gen.cli.services import is_compatible

        from jobshape._cli.views import migration_lines

        setup, jobs = self.queue._store.setup, list(self.queue.jobs.values())
        try:
            return migration_lines(setup.migrate(jobs, dry_run=dry_run, prove=is_compatible))
        except TableMismatch as error:
            raise CommandError(str(error)) from None

    def _migrate(self, using: str, verbosity: int, stdout: Any = None, **_: object) -> None:
        """Bring the App's tables up to date, before any of Django's migrations can enqueue."""
        if not self._goes_with(using):
            return
        app = self.queue
        is_djangos = isinstance(app._store.database, DjangoDatabase)
        # On Django's connection, SQLite's rebuild of a table would cascade to users' tables.
        with db.connections[using].constraint_checks_disabled() if is_djangos else nullcontext():
            lines = self._changes(dry_run=False)
        if is_djangos:  # Each test would otherwise register the callbacks again.
            app._ready(*app.jobs.values())
        for line in lines if verbosity and stdout else ():
            stdout.write(f"jobshape: {line}\n")


def _check_handlers(**_: object) -> list[Any]:
    if not apps.is_installed(JobshapeConfig.name):  # A test can hide the app.
        return []
    if not (names := apps.get_app_config(JobshapeConfig.label).queue._unhandled()):
        return []
    hint = "Register one in an installed app's jobs.py, unless another service runs the job."
    return [checks.Warning(f"No handler for {', '.join(names)}.", hint, id="jobshape.W001")]


def _reference() -> str:
    reference = getattr(settings, "JOBSHAPE_APP", None)
    if not (isinstance(reference, str) and reference):
        raise _misconfigured()
    return reference


def _misconfigured() -> Exception:
    reference = getattr(settings, "JOBSHAPE_APP", None)
    said = f'JOBSHAPE_APP should name your App, as in "shop.jobs:app", but it is {reference!r}'
    error: Exception = ImproperlyConfigured(said)
    return error
