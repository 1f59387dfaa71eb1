# mypy: disable-error-code="import-untyped"
"""Runs jobshape in a Django project. docs/django.md shows the set-up."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import sqlalchemy as sa
from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django import db

__all__ = ["database_url"]

# These OPTIONS are Django's or psycopg's own, and PostgreSQL would reject them in a URL.
_NOT_FOR_LIBPQ = {
    "assume_role",
    "context",
    "cursor_factory",
    "isolation_level",
    "pool",
    "prepare_threshold",
    "server_side_binding",
}


def database_url(alias: str = "default") -> sa.URL:
    """Return the URL of one of Django's databases, to give to `App`.

    Args:
        alias: The database's key in the `DATABASES` setting.

    Raises:
        ValueError: The database is neither PostgreSQL nor a SQLite file.
    """
    connection = db.connections[alias]
    settings = connection.settings_dict
    if connection.vendor == "sqlite":
        if connection.is_in_memory_db():
            raise ValueError(
                f"Django's database {alias!r} is in memory, where jobshape cannot share it; "
                'give it a file as its NAME, and for tests as "TEST": {"NAME": ...}'
            )
        return sa.URL.create("sqlite", database=str(settings["NAME"]))
    if connection.vendor != "postgresql":
        raise ValueError(f"jobshape runs on SQLite and PostgreSQL, not on {connection.vendor}")

    options = settings["OPTIONS"]
    query = {k: str(v) for k, v in options.items() if k not in _NOT_FOR_LIBPQ and v is not None}
    if role := options.get("assume_role"):
        escaped = role.replace("\\", "\\\\").replace(" ", "\\ ")
        query["options"] = f"{query.get('options', '')} -c role={escaped}".lstrip()
    host, port = settings["HOST"], str(settings["PORT"] or "")
    if host.startswith(("/", "@")) or "," in host:  # A URL has room for one host's name only.
        query |= {"host": host} | ({"port": port} if port else {})
        host = port = ""
    return sa.URL.create(
        "postgresql",
        username=settings["USER"] or None,
        password=settings["PASSWORD"] or None,
        host=host or None,
        port=int(port) if port else None,
        database=settings["NAME"] or None,
        query=query,
    )


@contextmanager
def request_cleanup() -> Iterator[None]:
    """Close this thread's broken and expired connections before and after the block."""
    db.reset_queries()
    db.close_old_connections()
    try:
        yield
    finally:
        db.close_old_connections()


@asynccontextmanager
async def async_request_cleanup() -> AsyncIterator[None]:
    """Give the block's ORM calls their own thread, as under ASGI, and close its connections."""
    async with ThreadSensitiveContext():  # type: ignore[no-untyped-call,unused-ignore]
        try:
            yield
        finally:
            await sync_to_async(db.connections.close_all)()
