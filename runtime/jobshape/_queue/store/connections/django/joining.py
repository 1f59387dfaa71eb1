# mypy: disable-error-code="import-untyped"
"""Presents Django's open connection as a SQLAlchemy Connection, in Django's own transaction."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import date, time
from functools import lru_cache
from typing import Any

import sqlalchemy as sa
from django import db
from django.db import transaction

from jobshape._queue.store.connections import failures, urls
from jobshape._queue.store.connections.django.urls import url_of

_lent: ContextVar[_Lent] = ContextVar("jobshape_django_connection")


class _Lent:
    """Django's driver connection, without the calls that would end or reconfigure it."""

    prepare_threshold = None

    def __init__(self, driver: Any, vendor: str):
        self._driver, self._vendor = driver, vendor

    def __getattr__(self, name: str) -> Any:
        return getattr(self._driver, name)

    def _ignore(self, *arguments: object, **options: object) -> None:
        """Leave the transaction, the SQL functions and the notice handlers to Django."""

    commit = rollback = close = create_function = add_notice_handler = _ignore

    def cursor(self) -> Any:
        """Return a cursor that converts values as the driver does by default."""
        if self._vendor == "sqlite":
            cursor = self._driver.cursor()
            cursor.row_factory = _with_times_as_text
            return cursor
        import psycopg

        cursor = psycopg.Cursor(self._driver)
        for name in ("timestamptz", "jsonb"):
            oid = psycopg.adapters.types[name].oid
            loader: Any = psycopg.adapters.get_loader(oid, psycopg.pq.Format.TEXT)
            cursor.adapters.register_loader(oid, loader)
        return cursor


def _with_times_as_text(_: object, row: tuple[Any, ...]) -> tuple[Any, ...]:
    """Undo Django's SQLite converters, since SQLAlchemy parses dates and times itself."""
    return tuple(str(each) if isinstance(each, date | time) else each for each in row)


def engine_of(django: Any) -> sa.Engine:
    """Return the Engine for a connection's database. It opens nothing, and takes the lent one."""
    return _engine(sa.URL(*url_of(django)))


@lru_cache(maxsize=32)
def _engine(url: sa.URL) -> sa.Engine:
    options: dict[str, Any] = {"creator": lambda: _lent.get(), "poolclass": sa.NullPool}
    if url.drivername != "sqlite":
        url, options["use_native_hstore"] = urls.for_psycopg(url), False
    return sa.create_engine(url, hide_parameters=True, **options)


@contextmanager
def lent(django: Any) -> Iterator[sa.Connection]:
    """Yield Django's open connection as a Connection that can neither commit nor roll back."""
    token = _lent.set(_Lent(django.connection, django.vendor))
    try:
        with engine_of(django).connect() as connection:
            yield connection
    finally:
        _lent.reset(token)


@contextmanager
def joined(django: Any) -> Iterator[sa.Connection]:
    """Yield a Connection inside `atomic`: a savepoint, or a transaction if Django has none open."""
    engine_of(django)  # This rejects an unsupported database.
    django.validate_no_broken_transaction()
    django.cursor().close()  # This makes the checks that Django makes before any query.
    with transaction.atomic(using=django.alias), lent(django) as connection:
        yield connection


@contextmanager
def as_djangos_errors(django: Any) -> Iterator[None]:
    """Raise a database's errors as Django's classes, which have the names of SQLAlchemy's."""
    try:
        yield
    except sa.exc.DBAPIError as error:
        kind = getattr(db, type(error).__name__, db.DatabaseError)
        if kind not in (db.DataError, db.IntegrityError):
            django.errors_occurred = True  # Django then tests the connection before it reuses it.
        if str(error.orig) in error.args[0]:
            raise kind(str(error.orig)) from error.orig
        raise kind(failures.first_line(error)) from None  # The details would show a secret.
