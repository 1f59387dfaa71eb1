"""Interprets what a caller passes to an App as its database, and to `enqueue` as `connection=`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from inspect import iscoroutinefunction
from typing import Any

import sqlalchemy as sa

from jobshape._queue.store.connections import urls
from jobshape._queue.store.connections.postgres import PostgresDatabase
from jobshape._queue.store.connections.sqlite import SqliteDatabase
from jobshape._queue.store.db.database import Database


def database_of(given: str | sa.URL | sa.Engine | Database) -> Database:
    """Return the database that a URL or an Engine names. Nothing connects yet."""
    if isinstance(given, Database):
        return given
    if django_alias(given):
        return _django_database(given)
    url = urls.parse(given)
    backend = url.get_backend_name()
    if backend in ("postgres", "postgresql"):
        return PostgresDatabase(given if isinstance(given, sa.Engine) else url)
    if backend not in ("memory", "sqlite"):
        raise ValueError(f"jobshape runs on SQLite and PostgreSQL, not on {backend}")
    is_in_memory = backend == "memory" or url.database in (None, "", ":memory:")
    if is_in_memory and isinstance(given, sa.Engine):
        raise ValueError('an in-memory Engine cannot be shared by threads; use "memory://"')
    return SqliteDatabase(url, is_in_memory=is_in_memory)


def django_alias(given: object) -> str | None:
    """Return the alias of a URL from `jobshape.django.database_url`, or None for anything else."""
    return getattr(given, "django_alias", None)


def _django_database(url: Any) -> Database:
    from jobshape._queue.store.connections.django import in_tests, roles

    if (found := in_tests.database_for(url)) and in_tests.is_private(url):
        return found
    database = database_of(url.without_role() if url.role else sa.URL(*url))
    if url.role:
        roles.assume(database.engine, url.role)
    return database


def stand_in_for(given: Any) -> Callable[[], Database | None]:
    """Return a function that gives the database to use instead while Django is testing."""
    if not django_alias(given):
        return lambda: None
    from jobshape._queue.store.connections.django.in_tests import database_for

    return partial(database_for, given)


def is_async_connection(given: object) -> bool:
    """Recognize SQLAlchemy's async connections and sessions. Importing them would need greenlet."""
    return hasattr(given, "run_sync") or iscoroutinefunction(getattr(given, "connection", None))


def is_django_connection(given: object) -> bool:
    """Recognize `django.db.connection` and `django.db.connections[alias]`."""
    base, proxies = map(sys.modules.get, ("django.db.backends.base.base", "django.db"))
    is_default = proxies is not None and given is proxies.connection
    return is_default or (base is not None and isinstance(given, base.BaseDatabaseWrapper))


def adapters_for(given: Any) -> tuple[AbstractContextManager[None], AbstractContextManager[Any]]:
    """Return two context managers, which do nothing unless the connection is Django's.

    The first raises the exceptions that the connection's users expect. The second gives the
    connection in SQLAlchemy's form.
    """
    if not is_django_connection(given):
        return nullcontext(), nullcontext(given)
    from jobshape._queue.store.connections.django.joining import as_djangos_errors, joined

    return as_djangos_errors(given), joined(given)


def connection_of(given: Any) -> sa.Connection:
    """Return the Connection of a Connection or Session. Raise TypeError for anything else."""
    if is_async_connection(given):
        raise TypeError("an async connection needs `await app.aio.enqueue(...)`")
    is_session = hasattr(given, "get_bind")  # A scoped_session is not a Session, but acts as one.
    connection = given.connection() if is_session else given
    if not isinstance(connection, sa.Connection):
        kind = f"{type(given).__module__}.{type(given).__qualname__}".removeprefix("builtins.")
        raise TypeError(
            f"connection= should be a SQLAlchemy Connection or Session, not {kind}; "
            "get one from `engine.begin()` or `Session(engine)`, or give `django.db.connection`"
        )
    return connection
