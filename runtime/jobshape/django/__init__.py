# mypy: disable-error-code="import-untyped"
"""Runs jobshape in a Django project. This package is also the app for `INSTALLED_APPS`."""

from __future__ import annotations

import sqlalchemy as sa
from django import db

from jobshape._queue.store.connections.django.urls import url_of

__all__ = ["database_url"]


def database_url(alias: str = "default") -> sa.URL:
    """Return the URL of one of Django's databases, to give to `App`.

    An App that has this URL follows Django to its test database.

    Args:
        alias: The database's key in the `DATABASES` setting.

    Raises:
        ValueError: The database is neither PostgreSQL nor SQLite.
    """
    return url_of(db.connections[alias])
