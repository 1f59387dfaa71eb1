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
from django.db import transaction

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


@lru_cache(maxsize=32)
def _engine(vendor: str, name: str, host: str, port: str) -> sa.Engine:
    """Return the Engine for one database. It opens no connection, and takes the lent one."""
    options: dict[str, Any] = {"creator": lambda: _lent.get(), "poolclass": sa.NullPool}
    if vendor == "sqlite":
        url = sa.URL.create("sqlite", database=name)
    else:
        place = {"host": host, "port": port}
        query = {key: value for key, value in place.items() if value}
        url = sa.URL.create("postgresql+psycopg", database=name, query=query)
        options["use_native_hstore"] = False
    return sa.create_engine(url, hide_parameters=True, **options)


@contextmanager
def joined(django: Any) -> Iterator[sa.Connection]:
    """Yield a Connection inside `atomic`: a savepoint, or a transaction if Django has none open."""
    vendor, settings = django.vendor, django.settings_dict
    if vendor not in ("postgresql", "sqlite"):
        raise ValueError(f"jobshape runs on SQLite and PostgreSQL, not on {vendor}")
    django.validate_thread_sharing()
    django.validate_no_broken_transaction()
    django.close_if_health_check_failed()
    engine = _engine(vendor, *(str(settings[key] or "") for key in ("NAME", "HOST", "PORT")))
    with transaction.atomic(using=django.alias):
        token = _lent.set(_Lent(django.connection, vendor))
        try:
            with engine.connect() as connection:
                yield connection
        finally:
            _lent.reset(token)
